"""Reports what onnxruntime's own optimizer does to a model, what it leaves, and what would make it fuse more."""
