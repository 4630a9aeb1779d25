"""Compares two models: their interfaces, their graphs, and where their values first differ."""
