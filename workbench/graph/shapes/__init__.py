"""Output shapes of the operators that compute with sizes, where onnx's inference cannot follow them."""

from workbench.graph.shapes import general, slices, windows
from workbench.graph.shapes.rules import RULES

# Importing a family registers its rules.
__all__ = ["RULES", "general", "slices", "windows"]
