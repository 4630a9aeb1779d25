"""Passes that fuse a reduction with the nodes after it, including a Softmax that is written out."""

from __future__ import annotations

import math

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, type_name
from workbench.graph.nodes import Value
from workbench.graph.operands import maker, varies
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Scalar, Term, like, op


@rule
def keep_dims(x: Term, axes: Term, keeps: Term) -> Rewrite:
    """Fold an Unsqueeze, Squeeze or Reshape into the `keepdims` of the reduction before it.

    The elements and their order are the same either way. The pass holds back if another node reads the reduction.
    """

    def toggles(y: Value, x: Value, axes: tuple[int, ...] | None, keeps: int) -> bool:
        """The shape that the reduction has with the other `keepdims`."""
        other = (
            1 if n in (axes or ()) else size
            for n, size in enumerate(x.shape or ())
            if not (keeps and n in (axes or ()))
        )
        return bool(axes and x.shape) and y.shape == tuple(other) and varies(y)

    reduced = op.one_of(*operators.REDUCTIONS, called="reduce")(x, axes=axes, keepdims=keeps).named("reduced")
    find = op.one_of(*operators.RESHAPES, called="reshape")(reduced, ...).where(toggles)
    return Rewrite(find, lambda reduced, keeps: like(maker(reduced), keepdims=int(not keeps)), exact=True)


@rule
def sum_to_mean(x: Term, axes: Term, keepdims: Term, count: Scalar) -> Rewrite:
    """Fuse a ReduceSum and the division by its number of terms into ReduceMean. JAX and NumPy code has this form.

    That is the definition of the mean. The rule holds back unless the reduced axes have static sizes and the data is of
    a float type.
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
    """Fuse a written-out Softmax over one axis, and remove the subtraction of the maximum before a Softmax.

    Subtracting the maximum only keeps Exp from overflowing, and the operator does that itself. The rule holds back if
    the subtraction is missing, because the nodes may then overflow where the operator does not.
    """

    def is_last(x: Value, axis: int) -> bool:
        return axis in (-1, (x.rank or 0) - 1)

    def one_axis(x: Value, axes: tuple[int, ...] | None, axis: int | None) -> Blocker | bool:
        if not axes or axes[1:] or axis not in (None, axes[0]):
            found = f"axes={list(axes or ())}" + ("" if axis is None else f" and axis={axis}")
            return Blocker(Kind.ATTRIBUTE, None, "one axis throughout", found)
        # Before opset 13, Softmax takes all axes from the given one on.
        opset, expected = x.graph.model.opset, "opset 13 or later, for a Softmax over an inner axis"
        return is_last(x, axes[0]) or opset >= 13 or Blocker(Kind.OPSET, None, expected, f"opset {opset}", opset=13)

    def fused(x: Value, axes: tuple[int, ...]) -> Term:
        return op.Softmax(x, axis=-1 if is_last(x, axes[0]) else axes[0])

    shifted = x - op.ReduceMax(x, axes=axes, keepdims=1)
    powers = op.Exp(shifted)
    return Rewrite(
        find=[powers / op.ReduceSum(powers, axes=axes, keepdims=1), op.Softmax(shifted, axis=axis)],
        where=one_axis,
        replace=fused,
    )
