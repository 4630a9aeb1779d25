"""Reads and writes traces, which hold a model's fingerprint and each step with its patch. See docs/trace-format.md."""
