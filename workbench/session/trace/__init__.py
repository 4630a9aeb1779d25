"""Traces: a model's fingerprint and each decision with its patch, as plain data. See docs/trace-format.md."""
