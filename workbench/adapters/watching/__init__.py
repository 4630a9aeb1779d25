"""Watches a hand-written matcher at work, to find the line at which it gave up and the reason."""
