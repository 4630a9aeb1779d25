"""Infers the type, shape and contents of each value without running the model."""
