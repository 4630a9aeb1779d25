"""Decides whether a rewrite kept the results, by running the graph before and after it in onnxruntime."""
