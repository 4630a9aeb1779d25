"""Passes that rewrite elementwise arithmetic with fewer nodes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, INTEGERS, Array, type_name
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import operand_orders
from workbench.passes.fills import fill_of
from workbench.rules.blockers import Blocker, Kind, escape
from workbench.rules.protocol import Context
from workbench.rules.terms import Operand, formula, like, op
from workbench.rules.visit import Answer, Remote, SameRounding, visit

#: A factor beyond this, or below its inverse, may be meant to overflow or underflow.
_LARGEST_SCALE = 2.0**20
#: Models add a large constant and subtract it again in order to round, so constants beyond this are not merged.
_LARGEST_SHIFT = 16
#: A constant this many times smaller than the other one is an epsilon, which would be lost in their sum.
_SHIFT_RATIO = 64


class _WithConstant(NamedTuple):
    """A node that computes `x * k` or `x + k` for a constant k. A sign of -1 means `x / k` or `x - k`."""

    x: Value
    k: Array
    sign: int


def _with_constant(node: Node | None, direct: str, inverse: str) -> _WithConstant | None:
    if node is None or node.op not in (direct, inverse) or node.output.fact.fixed:
        return None
    for x, other in operand_orders(node):
        if (k := other.constant) is not None:
            return _WithConstant(x, k, 1 if node.op == direct else -1) if k.size else None
    return None


def _merge_blocker(node: Node, first: _WithConstant, second: _WithConstant) -> Blocker | None:
    element = node.output.element
    if element not in (TensorProto.FLOAT, TensorProto.DOUBLE) and (element not in INTEGERS or _divides(node, second)):
        return Blocker(Kind.DTYPE, node, "float32, float64, or integers that are not divided", type_name(element))
    if not (sizes.fits(first.k.shape, second.k.shape) or sizes.fits(second.k.shape, first.k.shape)):
        found = f"{show(first.k.shape)} and {show(second.k.shape)}"
        return Blocker(Kind.SHAPE, node, "two constants of which one broadcasts to the shape of the other", found)
    return escape(second.x, [node])


def _divides(node: Node, link: _WithConstant) -> bool:
    return node.op == "Div" or link.x.source("Div") is not None


def _is_power_of_two(k: Array) -> bool:
    return bool((np.frexp(abs(k))[0] == 0.5).all())


@visit("Mul", "Div")
def merge_scales(node: Node) -> Answer:
    """Merge two consecutive multiplications or divisions by constants into one.

    Multiplication is associative up to rounding. If one constant is a power of two, the other keeps its operator and
    even the rounding stays. The pass holds back for integer division, which truncates, for float16, which rounds after
    each node, and for constants so large or small that the first product might overflow or underflow.
    """
    second = _with_constant(node, "Mul", "Div")
    first = second and _with_constant(second.x.producer, "Mul", "Div")
    if not (first and second):
        return None
    if blocker := _merge_blocker(node, first, second):
        return blocker
    if node.output.element in INTEGERS:
        return op.Mul(first.x, np.asarray(np.multiply(first.k, second.k)))
    for link in (first, second):
        if not ((abs(link.k) >= 1 / _LARGEST_SCALE) & (abs(link.k) <= _LARGEST_SCALE)).all():
            return Blocker(Kind.CONSTANT, node, "constants with a magnitude between 2**-20 and 2**20", formula(link.k))
    a, b = (link.k.astype(np.float64) ** link.sign for link in (first, second))
    for power, other in ((first, second), (second, first)):
        if _is_power_of_two(power.k):
            if other.sign < 0 and not _is_power_of_two(other.k):
                return SameRounding(op.Div(first.x, np.asarray(other.k / power.k.astype(np.float64) ** power.sign)))
            return SameRounding(op.Mul(first.x, np.asarray(a * b)))
    return op.Mul(first.x, np.asarray(a * b))


@visit("Add", "Sub")
def merge_shifts(node: Node) -> Answer:
    """Merge two consecutive additions or subtractions of constants into one Add.

    Addition is associative up to rounding. With floats the pass holds back where the order matters: for large
    constants, as in rounding by `x + 2**23 - 2**23`, for constants that nearly cancel, and for a tiny constant next to
    a larger one, as in `x - 1 + 1e-9`.
    """
    second = _with_constant(node, "Add", "Sub")
    first = second and _with_constant(second.x.producer, "Add", "Sub")
    if not (first and second):
        return None
    if blocker := _merge_blocker(node, first, second):
        return blocker
    total = np.asarray(np.add(*(link.k if link.sign > 0 else np.negative(link.k) for link in (first, second))))
    if node.output.element in FLOATS:
        largest = np.array([abs(part).max() for part in (first.k, second.k, total)])
        if not largest.max() <= min(_LARGEST_SHIFT, largest.min() * _SHIFT_RATIO):
            found = f"{formula(first.k)} and {formula(second.k)}"
            return Blocker(Kind.CONSTANT, node, "small constants of similar size that do not cancel", found)
    return op.Add(first.x, total)


def _inverted(value: Value) -> Value | None:
    """Return y if the value is the float `1 / y`."""
    node = value.source("Reciprocal", "Div")
    if node is None or value.element not in FLOATS:
        return None
    one = node.op == "Reciprocal" or (node.input.scalar == 1 and sizes.fits(node.input.shape, node.operands[1].shape))
    return node.operands[-1] if one else None


def _negated(value: Value, negation: str) -> Value | None:
    node = value.source(negation)
    return node.input if node else None


@visit("Mul", "Add", "Sub", "Where", "Neg", "Not")
def absorb_inverse(node: Node) -> Answer:
    """Fold a Reciprocal, Neg or Not into the operator that reads it.

    `x * (1 / y)` is `x / y`, `x + (-y)` is `x - y`, a Where on `Not(c)` swaps its choices, and two Neg or two Not
    cancel. The pass holds back if another node also reads the inverted value.
    """
    if node.op in ("Neg", "Not"):
        twice = _negated(node.input, node.op)
        return twice and SameRounding(twice)
    for index, value in enumerate(node.operands):
        others = node.operands[:index] + node.operands[index + 1 :]
        result: Operand = None
        if node.op == "Mul" and (y := _inverted(value)):
            result = op.Div(*others, y)
        elif (node.op == "Add" or (node.op, index) == ("Sub", 1)) and (y := _negated(value, "Neg")):
            result = (op.Sub if node.op == "Add" else op.Add)(*others, y)
        elif (node.op, index) == ("Where", 0) and (y := _negated(value, "Not")):
            result = op.Where(y, *others[::-1])
        if result is not None and not value.fact.fixed and value not in others:
            if blocker := escape(value, [node]):
                return Remote([blocker])
            return result if node.op == "Mul" else SameRounding(result)
    return None


def _before_broadcast(value: Value) -> tuple[Operand, sizes.Shape | None] | None:
    """If the value only broadcasts a smaller operand, return that operand and its shape."""
    node = value.source("Expand", "Unsqueeze", "ConstantOfShape")
    if node is None or value.fact.fixed:
        return None
    if node.op == "ConstantOfShape":
        return None if (fill := fill_of(value)) is None else (fill, ())
    shape = node.input.shape
    leading = shape is not None and value.shape == sizes.padded(shape, value.rank or 0)
    return (node.input, shape) if node.op == "Expand" or leading else None


@visit(*operators.BROADCASTING, exact=True)
def remove_broadcast(node: Node, context: Context) -> Answer:
    """Skip an Expand, or an Unsqueeze of leading axes, before an operator that broadcasts by itself.

    The operator then does the same broadcast. The pass holds back unless the remaining operands still give the result
    its full shape. The exponent of a Pow stays as it is, because a single exponent may round differently.
    """
    # Before opset 8 some of these operators do not broadcast.
    if context.model.opset < 8 or node.output.shape is None:
        return None
    # Runtimes compute a power in another way if the exponent is a single number.
    for index, value in enumerate(node.operands[:1] if node.op == "Pow" else node.operands):
        if found := _before_broadcast(value):
            others = [other.shape for place, other in enumerate(node.operands) if place != index]
            if sizes.broadcast(found[1], *others) == node.output.shape:
                return like(node, *node.operands[:index], found[0])
    return None
