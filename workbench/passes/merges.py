"""Passes that merge two consecutive nodes of the same kind into one."""

from __future__ import annotations

import math

from onnx import TensorProto

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, INTEGERS, holds_all, type_name
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import maker, varies
from workbench.passes.reshapes import reshaped
from workbench.rules.blockers import Blocker, Kind, computed_settings
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Operand, Scalar, Term, either, like, op
from workbench.rules.visit import Answer, visit


@rule
def merge_reshapes(x: Term) -> Rewrite:
    """Merge two consecutive nodes among Reshape, Flatten, Squeeze and Unsqueeze into one, or remove both.

    None of them reorders elements, so only the final shape matters. The pass holds back if that shape depends on the
    intermediate one, as a 0 in a Reshape's target does, and cannot be written without it.
    """

    def merged(x: Value, root: Node) -> Operand | Blocker:
        if (shorter := reshaped(x, x.shape, root.output.shape)) is not None:
            return shorter
        target = root.operands[1].fact.content if root.op == "Reshape" else None
        if root.attribute("allowzero") or (target is not None and None not in target and 0 not in target):
            # Without allowzero, a computed size that is 0 at run time would now copy a size from another tensor.
            is_literal = x.graph.model.opset >= 14 and -1 not in (target or ())
            return like(root, x, allowzero=1) if is_literal else like(root, x)
        found = f"{show(x.shape)} to {show(root.input.shape)} to {show(root.output.shape)}"
        return Blocker(Kind.SHAPE, root, "a final shape that does not depend on the middle one", found, root.input)

    reshape = op.one_of(*operators.RESHAPES, called="reshape")
    return Rewrite(find=reshape(reshape(x, ...).shared(), ...).where(varies), replace=merged, exact=True)


@rule
def merge_casts(x: Term) -> Rewrite:
    """Skip a lossless Cast that is followed by another Cast.

    The second Cast then sees the same numbers. The pass holds back if the first Cast's type cannot hold every value,
    because that Cast rounds, wraps or truncates.
    """

    def loses_nothing(x: Value, first: Value, root: Value) -> Blocker | bool:
        source, middle, target = x.element, first.element, root.element
        if not holds_all(middle, source):
            return Blocker(Kind.DTYPE, maker(first), f"a type that holds every {type_name(source)}", type_name(middle))
        # A Cast to string depends on its input type. An integer out of range wraps, but the same float may not.
        may_wrap = source in INTEGERS and middle in FLOATS and target in INTEGERS and not holds_all(target, source)
        alike = target in FLOATS | INTEGERS | {TensorProto.BOOL} and not may_wrap
        expected = f"a type to which {type_name(source)} and {type_name(middle)} convert alike"
        return alike or Blocker(Kind.DTYPE, None, expected, type_name(target))

    return Rewrite(
        find=op.Cast(op.Cast(x).shared().named("first")).where(varies),
        where=loses_nothing,
        replace=lambda x, root: x if x.element == root.element else like(maker(root), x),
        exact=True,
    )


def _cuts(node: Node) -> dict[int, tuple[int, int, int]]:
    starts, ends = node.attribute("starts"), node.attribute("ends")
    axes, steps = node.attribute("axes") or range(len(starts)), node.attribute("steps") or [1] * len(starts)
    return dict(zip(axes, zip(starts, ends, steps)))


@rule
def merge_slices(x: Term) -> Rewrite:
    """Merge two consecutive Slices with constant bounds into one.

    Slices along different axes are independent. Along the same axis, the pass holds back unless both have step 1 and no
    negative bounds.
    """

    def merged(x: Value, first: Node, root: Node) -> Term | Blocker:
        for computed in (
            b for node in (first, root) for b in computed_settings(node, "starts", "ends", "axes", "steps")
        ):
            return computed
        cuts, further = _cuts(first), _cuts(root)
        if min([*cuts, *further], default=0) < 0:
            return Blocker(Kind.SHAPE, root, "a known rank, to compare negative axes", show(x.shape), x)
        for axis in [axis for axis in further if axis in cuts]:
            (offset, limit, stride), (start, end, step) = cuts[axis], further[axis]
            if min(start, end, offset, limit) < 0 or (step, stride) != (1, 1):
                return Blocker(Kind.ATTRIBUTE, root, f"step 1 and no negative bounds along axis {axis}", "others")
            further[axis] = min(offset + start, limit), min(offset + end, limit), 1
        starts, ends, steps = zip(*(cuts := cuts | further).values())
        return op.Slice(x, starts=starts, ends=ends, axes=list(cuts), steps=steps if set(steps) != {1} else None)

    return Rewrite(op.Slice(op.Slice(x, ...).named("first"), ...).where(varies), merged, exact=True)


@visit("Concat", exact=True)
def merge_concats(node: Node) -> Answer:
    """Merge a Concat into the Concat that reads it, if both join along the same axis.

    Concatenation is associative, so the elements keep their order. An inner Concat with another reader stays, because
    its work would be done twice. It is a visitor because it opens all inner Concats in one step, of which there may be
    thousands.
    """
    axis = node.attribute("axis")

    def opened(value: Value) -> list[Value]:
        inner = value.source("Concat")
        return inner.operands if inner and inner.attribute("axis") == axis and value.uses == 1 else [value]

    operands = [part for value in node.operands for part in opened(value)]
    return op.Concat(*operands, axis=axis) if operands != node.operands else None


@rule
def merge_expands(x: Term, target: Term) -> Rewrite:
    """Skip an Expand that is followed by another Expand which reaches the same shape without it.

    Both only repeat elements, so only the final shape matters. The pass holds back if the second target is unknown, or
    relies on the first Expand for a size.
    """

    def suffices(x: Value, target: Value, root: Value) -> Blocker | bool:
        known = tuple(size for size in target.fact.content or () if size is not None)
        alone = known == target.fact.content and sizes.broadcast(x.shape, known) == root.shape
        return alone or Blocker(Kind.SHAPE, None, "a target that gives the final shape", "one that may not", target)

    twice = op.Expand(op.Expand(x, ...).shared(), target).where(lambda y: varies(y) and y.shape is not None)
    return Rewrite(find=twice, where=suffices, replace=op.Expand(x, target), exact=True)


def _bounds(node: Node, number: float | None) -> tuple[float | None, float | None]:
    """Return the lower and the upper bound, or None for one that is absent. `number` is that of a Min or a Max."""
    if node.op != "Clip":
        return {"Relu": (0, None), "Max": (number, None), "Min": (None, number)}[node.op]
    low, high = (bound[0] if isinstance(bound, tuple) else bound for bound in map(node.attribute, ("min", "max")))
    return low, high


def _clipped(bound: float, least: float | None, most: float | None) -> float:
    bound = bound if least is None else max(bound, least)
    return bound if most is None else min(bound, most)


@rule
def merge_clips(x: Term, a: Scalar, b: Scalar) -> Rewrite:
    """Merge two consecutive nodes among Relu, Clip, and Min or Max with a number into one.

    The first node's bounds are clipped by the second's, which is also right for ranges that do not overlap. An absent
    bound stays absent. The pass holds back if a bound is computed or NaN, if an infinite bound meets a Clip that lacks
    one, or if the first result has another reader.
    """

    def merged(x: Value, first: Node, root: Node, a: float | None, b: float | None) -> Term | Blocker:
        for computed in (each for node in (first, root) for each in computed_settings(node, "min", "max")):
            return computed
        (low, high), (floor, ceiling) = inner, outer = _bounds(first, a), _bounds(root, b)
        if any(bound != bound for bound in (*inner, *outer)):
            return Blocker(Kind.CONSTANT, root, "bounds that are numbers", "NaN")
        has_open_clip = (first.op == "Clip" and None in inner) or (root.op == "Clip" and None in outer)
        if has_open_clip and {math.inf, -math.inf} & {*inner, *outer}:
            return Blocker(Kind.CONSTANT, root, "finite bounds next to a Clip that lacks one", "an infinite bound")
        least = floor if low is None else _clipped(_clipped(low, None, high), floor, ceiling)
        most = ceiling if high is None else _clipped(high, floor, ceiling)
        # A Clip takes an absent bound for the largest finite number, where the others let an infinity through.
        if "Clip" in (first.op, root.op) or None not in (least, most):
            return op.Clip(x, min=least, max=most)
        if least == 0 and "Relu" in (first.op, root.op):
            return op.Relu(x)
        return op.Min(x, most) if least is None else op.Max(x, least)

    clip, limit = op.one_of("Relu", "Clip"), op.one_of("Min", "Max")
    first = either(clip(x, ...), limit(x, a)).named("first")
    twice = either(clip(first, ...), limit(first, b)).where(lambda y: varies(y) and not y.fact.content)
    return Rewrite(find=twice, replace=merged, exact=True)
