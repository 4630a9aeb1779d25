"""onnxruntime in a child process, so that no model can take the caller down."""
