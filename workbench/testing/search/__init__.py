"""Searches for a small graph on which a pass changes the results."""
