"""Rewrites a model into equal spellings until onnxruntime's optimizer fuses more of it."""
