"""Passes that merge two consecutive nodes of the same kind into one."""

from __future__ import annotations

import math

from onnx import TensorProto

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, INTEGERS, holds_all, type_name
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import operand_orders
from workbench.passes.reshapes import reshaped
from workbench.rules.blockers import Blocker, Kind, collect_blockers, computed_settings, escape
from workbench.rules.terms import like, op
from workbench.rules.visit import Answer, visit

_CLIPS = ("Relu", "Clip", "Min", "Max")


@visit(*operators.RESHAPES, exact=True)
def merge_reshapes(node: Node) -> Answer:
    """Merge two consecutive nodes among Reshape, Flatten, Squeeze and Unsqueeze into one, or remove both.

    None of them reorders elements, so only the final shape matters. The pass holds back if that shape depends on the
    intermediate one, as a 0 in a Reshape's target does, and cannot be written without it.
    """
    first = node.input.source(*operators.RESHAPES)
    if first is None or node.output.fact.fixed:
        return None
    if (merged := reshaped(first.input, first.input.shape, node.output.shape)) is not None:
        return merged
    if node.op == "Reshape":
        target = node.operands[1].fact.content
        if node.attribute("allowzero"):
            return like(node, first.input)
        if target is not None and None not in target and 0 not in target:
            # Without allowzero, a computed size that is 0 at run time would now copy a size from another tensor.
            literal = node.graph.model.opset >= 14 and -1 not in target
            return like(node, first.input, allowzero=1) if literal else like(node, first.input)
    found = f"{show(first.input.shape)} to {show(node.input.shape)} to {show(node.output.shape)}"
    return Blocker(Kind.SHAPE, node, "a final shape that does not depend on the intermediate one", found, node.input)


@visit("Cast", exact=True)
def merge_casts(node: Node) -> Answer:
    """Skip a lossless Cast that is followed by another Cast.

    The second Cast then sees the same numbers. The pass holds back if the first Cast's type cannot hold every value,
    because that Cast rounds, wraps or truncates.
    """
    first = node.input.source("Cast")
    if first is None or node.output.fact.fixed:
        return None
    source, middle, target = first.input.element, node.input.element, node.output.element
    if not holds_all(middle, source):
        return Blocker(Kind.DTYPE, first, f"a type that holds every {type_name(source)}", type_name(middle))
    # A Cast to string depends on its input type. An integer out of range wraps, but the same number as a float may not.
    ordinary = target in FLOATS | INTEGERS | {TensorProto.BOOL}
    may_wrap = source in INTEGERS and middle in FLOATS and target in INTEGERS and not holds_all(target, source)
    if not ordinary or may_wrap:
        expected = f"a type to which {type_name(source)} and {type_name(middle)} convert alike"
        return Blocker(Kind.DTYPE, node, expected, type_name(target))
    return first.input if source == target else like(node, first.input)


def _cuts(node: Node) -> dict[int, tuple[int, int, int]]:
    starts, ends = node.attribute("starts"), node.attribute("ends")
    axes, steps = node.attribute("axes") or range(len(starts)), node.attribute("steps") or [1] * len(starts)
    return dict(zip(axes, zip(starts, ends, steps)))


@visit("Slice", exact=True)
def merge_slices(node: Node) -> Answer:
    """Merge two consecutive Slices with constant bounds into one.

    Slices along different axes are independent. Along the same axis, the pass holds back unless both have step 1 and no
    negative bounds.
    """
    first = node.input.source("Slice")
    if first is None or node.output.fact.fixed:
        return None
    names = ("starts", "ends", "axes", "steps")
    if blockers := collect_blockers(
        escape(first.output, [node]), *computed_settings(first, *names), *computed_settings(node, *names)
    ):
        return blockers
    cuts, further = _cuts(first), _cuts(node)
    if min([*cuts, *further], default=0) < 0:
        return Blocker(Kind.SHAPE, node, "a known rank, to compare negative axes", show(node.input.shape), node.input)
    for axis, (start, end, step) in further.items():
        offset, limit, stride = cuts.get(axis, (0, 0, 1))
        if axis in cuts and (min(start, end, offset, limit) < 0 or (step, stride) != (1, 1)):
            return Blocker(
                Kind.ATTRIBUTE, node, f"step 1 and no negative bounds along axis {axis}", "other steps or bounds"
            )
        cuts[axis] = (min(offset + start, limit), min(offset + end, limit), 1) if axis in cuts else (start, end, step)
    starts, ends, steps = zip(*cuts.values())
    return op.Slice(first.input, starts=starts, ends=ends, axes=list(cuts), steps=steps if set(steps) != {1} else None)


@visit("Concat", exact=True)
def merge_concats(node: Node) -> Answer:
    """Merge a Concat into the Concat that reads it, if both join along the same axis.

    Concatenation is associative, so the elements keep their order. An inner Concat with another reader stays, because
    its work would be done twice.
    """
    axis = node.attribute("axis")

    def opened(value: Value) -> list[Value]:
        inner = value.source("Concat")
        return inner.operands if inner and inner.attribute("axis") == axis and value.uses == 1 else [value]

    operands = [part for value in node.operands for part in opened(value)]
    return op.Concat(*operands, axis=axis) if operands != node.operands else None


@visit("Expand", exact=True)
def merge_expands(node: Node) -> Answer:
    """Skip an Expand that is followed by another Expand which reaches the same shape without it.

    Both only repeat elements, so only the final shape matters. The pass holds back if the second target is unknown, or
    relies on the first Expand for a size.
    """
    first, target = node.input.source("Expand"), node.operands[1].fact.content
    if first is None or node.output.fact.fixed or node.output.shape is None:
        return None
    known = tuple(size for size in target or () if size is not None)
    if known == target and sizes.broadcast(first.input.shape, known) == node.output.shape:
        return like(node, first.input)
    return Blocker(
        Kind.SHAPE, node, "a target that gives the final shape by itself", "one that may not", node.operands[1]
    )


def _bounds(node: Node | None) -> tuple[Value, float | None, float | None] | None:
    """Return the node's data and the lower and upper bounds that it clips to. A computed bound is UNKNOWN."""
    if node is None:
        return None
    if node.op in ("Min", "Max"):
        for x, bound in operand_orders(node):
            if bound.scalar is not None and bound.rank is not None and bound.rank <= (x.rank or 0):
                return (x, bound.scalar, None) if node.op == "Max" else (x, None, bound.scalar)
        return None
    found = (0, None) if node.op == "Relu" else (node.attribute("min"), node.attribute("max"))
    low, high = (bound[0] if isinstance(bound, tuple) else bound for bound in found)
    return node.input, low, high


def _clipped(bound: float, least: float | None, most: float | None) -> float:
    bound = bound if least is None else max(bound, least)
    return bound if most is None else min(bound, most)


@visit(*_CLIPS, exact=True)
def merge_clips(node: Node) -> Answer:
    """Merge two consecutive nodes among Relu, Clip, and Min or Max with a number into one.

    The first node's bounds are clipped by the second's, which is also right for ranges that do not overlap. An absent
    bound stays absent. The pass holds back if a bound is computed or NaN, if an infinite bound meets a Clip that lacks
    one, or if the first result has another reader.
    """
    outer = _bounds(node)
    first = outer and outer[0].source(*_CLIPS)
    inner = _bounds(first)
    if not (outer and first and inner) or node.output.fact.fixed or node.output.fact.content:
        return None
    unknown = (
        blocker for each in (first, node) if each.op == "Clip" for blocker in computed_settings(each, "min", "max")
    )
    if blockers := collect_blockers(escape(first.output, [node]), *unknown):
        return blockers
    (x, low, high), (_, floor, ceiling) = inner, outer
    if any(bound != bound for bound in (low, high, floor, ceiling)):
        return Blocker(Kind.CONSTANT, node, "bounds that are numbers", "NaN")
    has_open_clip = any(each.op == "Clip" and None in bounds for each, bounds in ((first, inner), (node, outer)))
    if has_open_clip and any(bound in (math.inf, -math.inf) for bound in (low, high, floor, ceiling)):
        return Blocker(Kind.CONSTANT, node, "finite bounds next to a Clip that lacks one", "an infinite bound")
    least = floor if low is None else _clipped(_clipped(low, None, high), floor, ceiling)
    most = ceiling if high is None else _clipped(high, floor, ceiling)
    # A Clip takes an absent bound for the largest finite number, where the others let an infinity through.
    if "Clip" in (first.op, node.op) or None not in (least, most):
        return op.Clip(x, min=least, max=most)
    if least == 0 and "Relu" in (first.op, node.op):
        return op.Relu(x)
    return op.Min(x, most) if least is None else op.Max(x, least)
