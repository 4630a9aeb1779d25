"""Measures where a model spends its time, and what each pass that fired has gained or lost."""
