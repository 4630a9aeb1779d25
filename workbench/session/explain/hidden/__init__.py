"""Finds the sites that a pass cannot see yet, by making steps, looking again, and taking the steps back."""
