"""Describes the data of values: element types, symbolic sizes, tensors and inferred facts."""
