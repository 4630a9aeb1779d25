"""Recognises by its results a region that computes what a rule's pattern does, however it is spelled."""
