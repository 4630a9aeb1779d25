"""Runs two models one node at a time, to find which node adds an error and which value overflows."""
