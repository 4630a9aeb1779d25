"""Two like operators in a row, made one."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from workbench.graph import operators, sizes
from workbench.graph.dtypes import FLOATS, INTEGERS, holds_all, type_name
from workbench.graph.facts import show
from workbench.graph.nodes import UNKNOWN, Node, Value
from workbench.passes.shapes import constant_target
from workbench.rules.chains import origin_of
from workbench.rules.sites import Blocker, Kind, escape
from workbench.rules.terms import Operand, like, op
from workbench.rules.visit import Answer, visit


def reshaped(value: Operand, old: sizes.Shape | None, new: sizes.Shape | None) -> Operand:
    """At most one node that takes a value from one shape to the other, or None if it needs a computed target."""
    if new is None:
        return None
    if old is not None and [size for size in old if size != 1] == [size for size in new if size != 1]:
        longer, shorter = (new, list(old)) if len(new) > len(old) else (old, list(new))
        axes = [
            axis
            for axis, size in enumerate(longer)
            if not (shorter and shorter[0] == size and shorter.pop(0) is not None)
        ]
        if not shorter:
            return value if not axes else (op.Unsqueeze if longer is new else op.Squeeze)(value, axes=axes)
    target = constant_target(old, new)
    return None if target is None else op.Reshape(value, np.array(target, np.int64))


@visit(*operators.RESHAPES)
def merge_reshapes(node: Node) -> Answer:
    """Make one node, or none, of two in a row among Reshape, Flatten, Squeeze and Unsqueeze.

    None of them reorders elements, so only the last shape matters. It holds back where that shape depends on the one
    between, as a 0 in a target does, and cannot be had otherwise.
    """
    first = node.input.source(*operators.RESHAPES)
    if first is None or node.output.fact.fixed:
        return None
    if (merged := reshaped(first.input, first.input.shape, node.output.shape)) is not None:
        return merged
    if node.op == "Reshape":
        target = node.operands[1].fact.content
        # A computed size that is 0 at run time copies too, but from a tensor that then has no elements.
        if node.attribute("allowzero") or (target is not None and None not in target and 0 not in target):
            return like(node, first.input)
    found = f"{show(first.input.shape)} to {show(node.input.shape)} to {show(node.output.shape)}"
    return Blocker(Kind.SHAPE, node, "a last shape that can be named without the one between", found, node.input)


@visit("Cast")
def merge_casts(node: Node) -> Answer:
    """Skip a Cast that loses nothing when another Cast follows it.

    A Cast to a type that cannot hold every value rounds, wraps or truncates, and stays.
    """
    first = node.input.source("Cast")
    if first is None or node.output.fact.fixed:
        return None
    source, middle, target = first.input.element, node.input.element, node.output.element
    if not holds_all(middle, source):
        return Blocker(Kind.DTYPE, first, f"a type that holds every {type_name(source)}", type_name(middle))
    # Text depends on the type that is printed, and an integer wraps where the same number as a float does not.
    ordinary = target in FLOATS | INTEGERS | {TensorProto.BOOL}
    if not ordinary or (
        source in INTEGERS and middle in FLOATS and target in INTEGERS and not holds_all(target, source)
    ):
        return Blocker(
            Kind.DTYPE,
            node,
            f"a type to which {type_name(source)} and {type_name(middle)} convert alike",
            type_name(target),
        )
    return first.input if source == target else like(node, first.input)


def _computed(node: Node, *names: str) -> list[Blocker]:
    values = (node.operand(name) for name in names if node.attribute(name) is UNKNOWN)
    return [Blocker(Kind.NOT_CONSTANT, node, "a constant", origin_of(value), value) for value in values if value]


def _cuts(node: Node) -> dict[int, tuple[int, int, int]]:
    starts, ends = node.attribute("starts"), node.attribute("ends")
    return dict(
        zip(
            node.attribute("axes") or range(len(starts)),
            zip(starts, ends, node.attribute("steps") or [1] * len(starts)),
        )
    )


@visit("Slice")
def merge_slices(node: Node) -> Answer:
    """Make one Slice of two with constant bounds.

    Cuts along different axes are independent. Along one axis they combine when both go forward, by single steps, and
    count from the front.
    """
    first = node.input.source("Slice")
    if first is None or node.output.fact.fixed:
        return None
    names = ("starts", "ends", "axes", "steps")
    if blockers := list(
        filter(None, [escape(first.output, [node]), *_computed(first, *names), *_computed(node, *names)])
    ):
        return blockers
    cuts, further = _cuts(first), _cuts(node)
    if min([*cuts, *further], default=0) < 0:
        return Blocker(Kind.SHAPE, node, "a known rank, to compare negative axes", show(node.input.shape), node.input)
    for axis, (start, end, step) in further.items():
        offset, limit, stride = cuts.get(axis, (0, 0, 1))
        if axis in cuts and (min(start, end, offset, limit) < 0 or (step, stride) != (1, 1)):
            return Blocker(
                Kind.ATTRIBUTE, node, f"plain forward cuts along axis {axis}", "steps or bounds from the end"
            )
        cuts[axis] = (min(offset + start, limit), min(offset + end, limit), 1) if axis in cuts else (start, end, step)
    starts, ends, steps = zip(*cuts.values())
    return op.Slice(first.input, starts=starts, ends=ends, axes=list(cuts), steps=steps if set(steps) != {1} else None)


@visit("Concat")
def merge_concats(node: Node) -> Answer:
    """Let a Concat take over the operands of another along the same axis that only it reads."""
    axis = node.attribute("axis")

    def opened(value: Value) -> list[Value]:
        inner = value.source("Concat")
        return inner.operands if inner and inner.attribute("axis") == axis and value.uses == 1 else [value]

    operands = [part for value in node.operands for part in opened(value)]
    return op.Concat(*operands, axis=axis) if operands != node.operands else None


def _bounds(node: Node) -> tuple[float | None, float | None]:
    found = (0, None) if node.op == "Relu" else (node.attribute("min"), node.attribute("max"))
    low, high = (bound[0] if isinstance(bound, tuple) else bound for bound in found)
    return low, high


@visit("Relu", "Clip")
def merge_clips(node: Node) -> Answer:
    """Make one node of two in a row among Relu and Clip.

    The first one's bounds are clipped by the second's, so ranges that do not overlap come out right too. An absent
    bound stays absent.
    """
    first = node.input.source("Relu", "Clip")
    if first is None:
        return None
    computed = [blocker for each in (first, node) if each.op == "Clip" for blocker in _computed(each, "min", "max")]
    if blockers := list(filter(None, [escape(first.output, [node]), *computed])):
        return blockers
    (low, high), (floor, ceiling) = _bounds(first), _bounds(node)
    if any(bound != bound for bound in (low, high, floor, ceiling)):
        return Blocker(Kind.CONSTANT, node, "bounds that are numbers", "NaN")

    def clipped(bound: float, least: float | None, most: float | None) -> float:
        bound = bound if least is None else max(bound, least)
        return bound if most is None else min(bound, most)

    new_low = floor if low is None else clipped(clipped(low, None, high), floor, ceiling)
    new_high = ceiling if high is None else clipped(high, floor, ceiling)
    return (
        op.Relu(first.input)
        if (new_low, new_high) == (0, None) and "Relu" in (first.op, node.op)
        else op.Clip(first.input, min=new_low, max=new_high)
    )
