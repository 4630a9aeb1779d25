"""Finds tensors whose elements all have one value, even if their shape is dynamic, and simplifies their readers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.graph import operators
from workbench.graph.data.dtypes import NATIVE, Array, numpy_type
from workbench.graph.data.tensors import all_equal
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import varies
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Term, either, like, op
from workbench.rules.visit import Answer, visit

_MAX_DEPTH = 8
#: Operators whose result holds only elements of their first input.
_PICKING = operators.RESHAPES | {"Expand", "Gather", "Identity", "Slice", "Tile", "Transpose"}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Not": np.logical_not,
    "Equal": np.equal,
}


def fill_of(value: Value, depth: int = _MAX_DEPTH) -> Array | None:
    """Return the number that every element of the value provably equals, as an array of rank 0, or None."""
    if value.element not in NATIVE:
        return None
    if (tensor := value.fact.tensor) is not None:
        return tensor.fill
    node = value.producer
    fill = _filled_by(node, depth - 1) if node and depth else None
    # Calling `source` tells the check that the result depends on this producer.
    return np.asarray(fill) if node and fill is not None and value.source(node.op) else None


def _filled_by(node: Node, depth: int) -> Any:
    if node.op == "ConstantOfShape":
        return np.reshape(node.attributes.get("value", np.float32(0)), ())
    if node.op in _PICKING:
        return fill_of(node.input, depth)
    if node.op == "GreaterOrEqual":
        return _range_is_at_least(node) or None
    if node.op not in ("Cast", "Concat", "Where", *_ARITHMETIC) or (first := fill_of(node.input, depth)) is None:
        return None
    if node.op == "Where":
        return fill_of(node.operands[1 if first else 2], depth)
    if node.op == "Concat":
        uniform = all(value is node.input or all_equal(fill_of(value, depth // 2), first) for value in node.operands)
        return first if uniform else None
    with np.errstate(all="ignore"):
        if node.op == "Cast":
            cast = first.astype(numpy_type(node.output.element))
            return cast if cast.item() == first.item() else None
        others = [fill_of(value, depth) for value in node.operands[1:]]
        return None if any(other is None for other in others) else _ARITHMETIC[node.op](first, *others)


def _range_is_at_least(node: Node) -> bool:
    """Return True for `arange(n) >= 0`, which is how exporters write a mask that hides nothing."""
    positions, bound = node.input, node.operands[1].scalar
    for _ in range(_MAX_DEPTH):
        positions = above.input if (above := positions.source(*_PICKING)) else positions
    if (counter := positions.source("Range")) is None or bound is None:
        return False
    start, step = counter.operands[0].scalar, counter.operands[2].scalar
    return start is not None and step is not None and step > 0 and start >= bound


@rule
def fold_fills(x: Term, shape: Term) -> Rewrite:
    """Replace arithmetic on a tensor whose elements are all equal by one ConstantOfShape.

    This is constant folding for tensors whose shape is known only at run time. The pass holds back if another node also
    reads that tensor, because no node would be saved.
    """
    expanded = op.Expand(x, shape).where(lambda y, x, shape: x.rank == 0 or shape.fact.content == y.shape)
    filled = either(op.ConstantOfShape(shape), expanded).named("filled")
    arithmetic = op.one_of("Cast", "Where", *_ARITHMETIC, called="compute")(..., filled, ...)
    uniform = arithmetic.where(lambda y, filled: _is_fill(y) and y.shape == filled.shape)
    return Rewrite(uniform, lambda shape, root: op.ConstantOfShape(shape, value=np.array([fill_of(root)])), exact=True)


def _is_fill(value: Value) -> bool:
    return varies(value) and value.shape is not None and fill_of(value) is not None


@visit("LSTM", "GRU", "RNN", exact=True)
def zero_state(node: Node) -> Answer:
    """Leave out a recurrent layer's initial state where it is all zeros, which is the default.

    The zeros must be provable, as for a constant or a ConstantOfShape. A state that is an input stays. It is a visitor
    because it keeps whichever outputs the layer has.
    """
    zeros = [name for name in ("initial_h", "initial_c") if (state := node.operand(name)) and fill_of(state) == 0]
    return {node.outputs: like(node, **dict.fromkeys(zeros))} if zeros else None
