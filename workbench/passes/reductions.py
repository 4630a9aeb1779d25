"""Reductions, and the nodes after them that they can stand in for."""

from __future__ import annotations

import math

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, type_name
from workbench.graph.nodes import Node, Value
from workbench.rules.blockers import Blocker, Kind, escape
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Scalar, Term, like, op
from workbench.rules.visit import Answer, visit


@visit(*operators.RESHAPES, exact=True)
def keep_dims(node: Node) -> Answer:
    """Let a reduction keep or drop its axes itself, in place of the Unsqueeze, Squeeze or Reshape after it.

    The elements and their order are the same either way. It holds back where something else reads the reduction.
    """
    reduction = node.input.source(*operators.REDUCTIONS)
    if reduction is None or node.output.fact.fixed:
        return None
    shape, axes, keeps = reduction.input.shape, reduction.attribute("axes"), reduction.attribute("keepdims")
    if shape is None or not isinstance(axes, tuple) or not axes:
        return None
    other = tuple(1 if axis in axes else size for axis, size in enumerate(shape) if not (keeps and axis in axes))
    if node.output.shape != other:
        return None
    return escape(node.input, [node]) or like(reduction, keepdims=int(not keeps))


@rule
def sum_to_mean(x: Term, axes: Term, keepdims: Term, count: Scalar) -> Rewrite:
    """Fuse a ReduceSum and the division by its number of terms into ReduceMean, as JAX and NumPy code needs.

    The reduced axes must have static sizes, and the data must be floats.
    """

    def divides_by_count(x: Value, axes: tuple[int, ...] | None, count: float) -> bool:
        reduced = sizes.static(tuple(n for axis, n in enumerate(x.shape) if axis in axes)) if x.shape and axes else None
        return reduced is not None and math.isclose(math.prod(reduced), count, rel_tol=1e-6)

    def floats(x: Value) -> Blocker | bool:
        return x.element in FLOATS or Blocker(Kind.DTYPE, None, "floats", type_name(x.element))

    return Rewrite(
        find=op.ReduceSum(x, axes=axes, keepdims=keepdims) / count,
        only=divides_by_count,
        where=floats,
        replace=op.ReduceMean(x, axes=axes, keepdims=keepdims),
    )


@rule
def softmax(x: Term, axes: Term, axis: Term) -> Rewrite:
    """Fuse a spelled-out Softmax over the last axis, and drop the subtraction of the maximum before one.

    Subtracting the maximum changes nothing but keeps Exp from overflowing, and the operator does it by itself.
    Without that subtraction the nodes may overflow where the operator does not, and they stay.
    """

    def last_axis(x: Value, axes: tuple[int, ...] | None, axis: int | None) -> Blocker | bool:
        last = -1 if x.rank is None else x.rank - 1
        found = f"axes={list(axes or ())}" if axis is None else f"axes={list(axes or ())} and axis={axis}"
        return (axes == (last,) and axis in (None, last)) or Blocker(Kind.ATTRIBUTE, None, "the last axis", found)

    shifted = x - op.ReduceMax(x, axes=axes, keepdims=1)
    powers = op.Exp(shifted)
    return Rewrite(
        find=[powers / op.ReduceSum(powers, axes=axes, keepdims=1), op.Softmax(shifted, axis=axis)],
        where=last_axis,
        replace=op.Softmax(x, axis=-1),
    )
