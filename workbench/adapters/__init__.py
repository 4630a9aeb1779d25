"""Wraps other tools' rules and optimizers as passes."""
