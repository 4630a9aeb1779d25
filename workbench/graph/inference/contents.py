"""Tracks the elements of small integer tensors, with which exporters compute shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import Array, numpy_type
from workbench.graph.data.facts import COUNTING, Fact
from workbench.graph.data.sizes import Dim
from workbench.graph.data.tensors import SMALL
from workbench.graph.inference.shapes.slices import cuts_of, python_slice
from workbench.graph.nodes import Node


def _less(a: Dim, b: Dim) -> int | None:
    return 1 if sizes.non_negative(b - a - 1) else 0 if sizes.non_negative(a - b) else None


def _equal(a: Dim, b: Dim) -> int | None:
    return 1 if a == b else 0 if _less(a, b) or _less(b, a) else None


def _modulo(a: Dim, b: Dim) -> Dim | None:
    return a - sizes.quotient(a, b) * b if sizes.non_negative(a) and sizes.non_negative(b) else None


_ELEMENTWISE: dict[str, Callable[..., Dim | None]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": sizes.quotient,
    "Mod": _modulo,
    "Neg": lambda a: -a,
    "Abs": lambda a: sizes.maximum(a, -a),
    "Min": sizes.minimum,
    "Max": sizes.maximum,
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: _less(a, b + 1),
    "GreaterOrEqual": lambda a, b: _less(b, a + 1),
    "Not": lambda a: 1 - a,
    "And": lambda a, b: a * b,
    "Or": lambda a, b: a | b,
    "Where": lambda condition, a, b: a if condition else b,
}


def followed(node: Node, given: Sequence[Fact], fact: Fact) -> Fact:
    """Return the output's fact, with as many of its elements as can be inferred."""
    if fact.element not in COUNTING or fact.content is not None:
        return fact
    shape = sizes.static(fact.shape)
    if shape is None or math.prod(shape) > SMALL or all(operand.content is None for operand in given):
        return fact
    try:
        found = _elements(node, given, shape, fact.element)
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return fact
    if found is None or len(found) != math.prod(shape):
        return fact
    return fact._replace(content=tuple(_representable(item, fact.element) for item in found))


def _representable(item: Dim | None, element: int) -> Dim | None:
    """The element, unless it may wrap around in its type. Run-time sizes are taken to fit 32 bits."""
    if not isinstance(item, int):
        return item if element in (TensorProto.INT32, TensorProto.INT64) else None
    if element == TensorProto.BOOL:
        return item
    limits = np.iinfo(numpy_type(element))
    return item if limits.min <= item <= limits.max else None


def _array(fact: Fact) -> Array:
    shape = sizes.static(fact.shape)
    if shape is None or math.prod(shape) > SMALL:
        raise ValueError("too large to follow")
    array = np.empty(math.prod(shape), object)
    if fact.content is not None:
        array[:] = fact.content
    return array.reshape(shape)


def _elements(node: Node, given: Sequence[Fact], shape: tuple[int, ...], element: int) -> Sequence[Any] | None:
    op, first = node.op, given[0].content
    if op in operators.RESHAPES:
        return first
    if op in ("Cast", "CastLike"):
        if first is None or element != TensorProto.BOOL:
            return first
        return [int(item != 0) if isinstance(item, int) else None for item in first]
    if op == "ConstantOfShape":
        return [int(node.attributes["value"].item())] * math.prod(shape)
    if op == "Range" and first and given[2].content:
        start, step = first[0], given[2].content[0]
        return None if start is None or step is None else [start + step * index for index in range(shape[0])]
    if op == "ReduceProd" and first is not None and math.prod(shape) == 1:
        return None if None in first else [sizes.product(item for item in first if item is not None)]
    if op in _ELEMENTWISE:
        columns = (np.broadcast_to(_array(fact), shape).flat for fact in given)
        return [None if None in row else _ELEMENTWISE[op](*row) for row in zip(*columns)]
    moved = _moved(node, given, shape)
    return None if moved is None else list(np.asarray(moved, object).flat)


def _moved(node: Node, given: Sequence[Fact], shape: tuple[int, ...]) -> Array | None:
    """The result of an operator that only picks and arranges elements."""
    if node.op == "Concat":
        return np.concatenate([_array(fact) for fact in given], node.attributes.get("axis", 1))
    if node.op == "Gather":
        picked: Array = _array(given[0]).take(_array(given[1]).astype(np.int64), node.attributes.get("axis", 0))
        return picked
    if node.op == "Transpose":
        return _array(given[0]).transpose(node.attributes.get("perm"))
    if node.op == "Expand":
        return np.broadcast_to(_array(given[0]), shape)
    if node.op == "Slice" and (cuts := cuts_of(node, given)) is not None:
        array = _array(given[0])
        for axis, start, end, step in cuts:
            if not (isinstance(start, int) and isinstance(end, int) and isinstance(step, int)):
                return None
            array = array[(slice(None),) * axis + (python_slice(start, end, step, array.shape[axis]),)]
        return array
    return None
