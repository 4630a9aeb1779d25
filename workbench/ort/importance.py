"""Ranks the nodes of a group by how well each one stands for the whole group."""

from __future__ import annotations

from workbench.graph.data.facts import COUNTING
from workbench.graph.nodes import Node

#: Operators that only move data about.
_MOVING = frozenset({"Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})
_ARITHMETIC = frozenset({"Add", "Div", "Mul", "Sub", "Sum"})


def importance(node: Node) -> tuple[bool, bool, int]:
    """Return a sort key: other operators first, then plain arithmetic, then what moves data or works out sizes."""
    is_about_sizes = all(value.raw_fact.element in COUNTING for value in node.results)
    return node.op in _MOVING or is_about_sizes, node.op in _ARITHMETIC, node.id
