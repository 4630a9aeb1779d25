"""Output shapes of the operators that compute with sizes, where onnx's inference cannot follow them."""

from workbench.graph.inference.shapes import general, slices, windows
from workbench.graph.inference.shapes.registry import RULES

# Importing a family registers its rules.
__all__ = ["RULES", "general", "slices", "windows"]
