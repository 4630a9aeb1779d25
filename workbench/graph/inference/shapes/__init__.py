"""Shape rules for the operators whose symbolic sizes onnx's own inference cannot follow."""

from workbench.graph.inference.shapes import general, slices, windows
from workbench.graph.inference.shapes.registry import RULES

# Importing a family registers its rules.
__all__ = ["RULES", "general", "slices", "windows"]
