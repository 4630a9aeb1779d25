"""Pending sites, decisions, history, explanations and traces."""
