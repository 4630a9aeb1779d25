"""Passes that rewrite elementwise arithmetic with fewer nodes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, INTEGERS, Array, type_name
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import maker, varies
from workbench.passes.fills import fill_of
from workbench.rules.blockers import Blocker, Kind, escape
from workbench.rules.replacement import SameRounding
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Constant, OneOf, Operand, Term, either, formula, like, op

#: A factor beyond this, or below its inverse, may be meant to overflow or underflow.
_LARGEST_SCALE = 2.0**20
#: Models add a large constant and subtract it again in order to round, so constants beyond this are not merged.
_LARGEST_SHIFT = 16
#: A constant this many times smaller than the other one is an epsilon, which would be lost in their sum.
_SHIFT_RATIO = 64


def _twice(kinds: OneOf, x: Term, a: Term, b: Term) -> Term:
    return kinds(kinds(x, a).where(varies).named("first"), b).where(lambda y, a, b: a.size and b.size)


def mergeable(first: Node, root: Node, a: Array, b: Array) -> Blocker | bool:
    element, divides = root.output.element, "Div" in (first.op, root.op)
    if element not in (TensorProto.FLOAT, TensorProto.DOUBLE) and (element not in INTEGERS or divides):
        return Blocker(Kind.DTYPE, None, "float32, float64, or integers that are not divided", type_name(element))
    fits, found = sizes.fits(a.shape, b.shape) or sizes.fits(b.shape, a.shape), f"{show(a.shape)} and {show(b.shape)}"
    return fits or Blocker(Kind.SHAPE, None, "two constants of which one broadcasts to the shape of the other", found)


@rule
def merge_scales(x: Term, a: Constant, b: Constant) -> Rewrite:
    """Merge two consecutive multiplications or divisions by constants into one.

    Multiplication is associative up to rounding. If one constant is a power of two, the other keeps its operator and
    even the rounding stays. The pass holds back for integer division, which truncates, for float16, which rounds after
    each node, and for constants so large or small that the first product might overflow or underflow.
    """

    def merged(x: Value, first: Node, root: Node, a: Array, b: Array) -> Term | SameRounding | Blocker:
        if x.element in INTEGERS:
            return op.Mul(x, np.asarray(np.multiply(a, b)))
        for k in (
            k
            for k in (a.astype(np.float64), b.astype(np.float64))
            if not ((abs(k) >= 1 / _LARGEST_SCALE) & (abs(k) <= _LARGEST_SCALE)).all()
        ):
            return Blocker(Kind.CONSTANT, None, "constants with a magnitude between 2**-20 and 2**20", formula(k))
        pairs = [(k.astype(np.float64), -1 if node.op == "Div" else 1) for k, node in ((a, first), (b, root))]
        (power, sign), (other, its_sign) = sorted(pairs, key=lambda pair: not _is_power_of_two(pair[0]))
        if _is_power_of_two(power) and its_sign < 0 and not _is_power_of_two(other):
            return SameRounding(op.Div(x, np.asarray(other / power**sign)))
        product = op.Mul(x, np.asarray(power**sign * other**its_sign))
        return SameRounding(product) if _is_power_of_two(power) else product

    return Rewrite(find=_twice(op.one_of("Mul", "Div"), x, a, b), where=mergeable, replace=merged)


def _is_power_of_two(k: Array) -> bool:
    return bool((np.frexp(abs(k))[0] == 0.5).all())


@rule
def merge_shifts(x: Term, a: Constant, b: Constant) -> Rewrite:
    """Merge two consecutive additions or subtractions of constants into one Add.

    Addition is associative up to rounding. With floats the pass holds back where the order matters: for large
    constants, as in rounding by `x + 2**23 - 2**23`, for constants that nearly cancel, and for a tiny constant next to
    a larger one, as in `x - 1 + 1e-9`.
    """

    def merged(x: Value, first: Node, root: Node, a: Array, b: Array) -> Term | Blocker:
        total = np.asarray(np.add(*(np.negative(k) if node.op == "Sub" else k for k, node in ((a, first), (b, root)))))
        largest = np.array([abs(part).max() for part in (a, b, total)])
        if x.element in FLOATS and not largest.max() <= min(_LARGEST_SHIFT, largest.min() * _SHIFT_RATIO):
            found = f"{formula(a)} and {formula(b)}"
            return Blocker(Kind.CONSTANT, None, "small constants of similar size that do not cancel", found)
        return op.Add(x, total)

    return Rewrite(find=_twice(op.one_of("Add", "Sub"), x, a, b), where=mergeable, replace=merged)


@rule
def absorb_inverse(x: Term, y: Term, z: Term) -> list[Rewrite]:
    """Fold a Reciprocal, Neg or Not into the operator that reads it.

    `x * (1 / y)` is `x / y`, `x + (-y)` is `x - y`, a Where on `Not(c)` swaps its choices, and two Neg or two Not
    cancel. The pass holds back if another node also reads the inverted value.
    """

    def goes(value: Value) -> Blocker | bool:
        return varies(value) and (escape(value, value.readers[:1]) or True)

    mul, add, div = op.one_of("Mul"), op.one_of("Add"), op.one_of("Div")  # as written, and not regrouped
    inverse = either(op.one_of("Reciprocal")(y), div(1, y)).where(lambda v: v.element in FLOATS and goes(v))
    return [
        Rewrite(mul(x, inverse), x / y),
        Rewrite(add(x, op.Neg(y).where(goes)), SameRounding(x - y)),
        Rewrite(x - op.Neg(y).where(goes), SameRounding(x + y)),
        Rewrite(op.Where(op.Not(z).where(goes), x, y), SameRounding(op.Where(z, y, x))),
        Rewrite([-op.Neg(x).shared(), op.Not(op.Not(x).shared())], SameRounding(x)),
    ]


@rule
def remove_broadcast(x: Term, before: Term, after: Term) -> Rewrite:
    """Skip an Expand, or an Unsqueeze of leading axes, before an operator that broadcasts by itself.

    The operator then does the same broadcast. The pass holds back unless the remaining operands still give the result
    its full shape. The exponent of a Pow stays as it is, because a single exponent may round differently.
    """

    def narrow(wide: Value, x: Value) -> Operand:
        return fill_of(wide) if wide.source("ConstantOfShape") else x

    def is_needless(y: Value, wide: Value, x: Value, before: Sequence[Value], after: Sequence[Value]) -> bool:
        """Operands that give the full shape by themselves. Before opset 8 some of these operators do not broadcast."""
        if y.graph.model.opset < 8 or y.shape is None or narrow(wide, x) is None or (before and y.source("Pow")):
            return False
        own = () if wide.source("ConstantOfShape") else x.shape
        return sizes.broadcast(own, *(value.shape for value in (*before, *after) if value)) == y.shape

    leading = op.Unsqueeze(x, ...).where(
        lambda y, x: x.shape is not None and y.shape == sizes.padded(x.shape, y.rank or 0)
    )
    wide = either(op.one_of("Expand", "ConstantOfShape")(x, ...), leading).where(varies).shared().named("wide")
    find = op.one_of(*operators.BROADCASTING, called="broadcasting")(*before, wide, *after).where(is_needless)
    return Rewrite(find, lambda root, before, wide, x: like(maker(root), *before, narrow(wide, x)), exact=True)
