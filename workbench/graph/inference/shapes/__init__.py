"""Shape rules for the operators whose symbolic sizes onnx's own inference cannot follow."""

from workbench.graph.inference.shapes import attention, general, slices, windows
from workbench.graph.inference.shapes.registry import OUTPUTS_RULES, RULES

# Importing a family registers its rules.
__all__ = ["OUTPUTS_RULES", "RULES", "attention", "general", "slices", "windows"]
