"""Whether a rewrite kept the results, as onnxruntime sees it."""
