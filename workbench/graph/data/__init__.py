"""What a value can hold, apart from any graph: element types, symbolic sizes, tensors and inferred facts."""
