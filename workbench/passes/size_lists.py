"""Builds a list of run-time sizes. It reads each from an earlier tensor, so that a fusion can remove the later ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.graph.data import sizes
from workbench.graph.data.sizes import Dim
from workbench.graph.nodes import Value
from workbench.passes.attention_operators import REPEATING, ROTARIES
from workbench.rules.terms import Operand, op

#: The operators that split, join, repeat or rotate attention heads.
_LAYOUT = ("Concat", "Gather", "Slice", "Split", "Transpose", *ROTARIES, *REPEATING)


def sizes_of(wanted: Sequence[Dim], *values: Value) -> Operand:
    """Return the list of these sizes, each of which is static or that of an axis of one of the values."""
    if (known := sizes.static(tuple(wanted))) is not None:
        return np.array(known, np.int64)
    parts = [np.array([size], np.int64) if isinstance(size, int) else _size(size, values) for size in wanted]
    return op.Concat(*parts, axis=0) if parts[1:] else parts[0]


def _size(size: Dim, values: Sequence[Value]) -> Operand:
    value = next(value for value in values if size in (value.shape or ()))
    while (node := value.producer) and node.op in _LAYOUT and size in (node.input.shape or ()):
        value = node.input
    axis = (value.shape or ()).index(size)
    parts = node.operands if node and node.op == "Concat" and node.attribute("axis") == axis else []
    if len(parts) == 2 and all(part.rank == value.rank for part in parts):
        return op.Add(*(sizes_of((part.shape or ())[axis : axis + 1], part) for part in parts))
    if value.graph.model.opset >= 15:
        return op.Shape(value, start=axis, end=axis + 1)
    return op.Gather(op.Shape(value), np.array([axis], np.int64))
