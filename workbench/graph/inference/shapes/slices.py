"""The shape rule for Slice, which clamps its bounds as ONNX does."""

from __future__ import annotations

from workbench.graph.data import sizes
from workbench.graph.data.facts import Fact
from workbench.graph.data.sizes import Dim
from workbench.graph.inference.shapes.registry import Facts, known_axes, numbers, shape_rule, shaped
from workbench.graph.nodes import Node

#: A Slice bound this far out means "to the end".
FAR = 2**31 - 1


def _bound(index: Dim | None, size: Dim) -> Dim | None:
    """A forward Slice's start or end, counted from the front and clamped to the axis."""
    if index is None:
        return None
    if isinstance(index, int) and abs(index) >= FAR:
        return size if index > 0 else 0
    if index == size or index == 0:
        return index
    if index == -size:
        return 0
    if sizes.non_negative(index):
        return sizes.minimum(index, size)
    return sizes.maximum(size + index, 0) if isinstance(index, int) else None


def cuts_of(node: Node, given: Facts) -> list[tuple[int, Dim | None, Dim | None, Dim | None]] | None:
    """A Slice's axis, start, end and step for each axis that it cuts."""
    starts, ends, shape = numbers(node, given, "starts"), numbers(node, given, "ends"), given[0].shape
    if shape is None or starts is None or ends is None:
        return None
    axes = known_axes(numbers(node, given, "axes", range(len(starts))), len(shape))
    steps = numbers(node, given, "steps", (1,) * len(starts))
    return None if axes is None or steps is None else list(zip(axes, starts, ends, steps, strict=True))


def python_slice(start: int, end: int, step: int, size: int) -> slice:
    """ONNX clamps a backward Slice's start to the first element, where Python would give nothing."""
    if step < 0 and end >= FAR:
        raise ValueError("runtimes disagree about a backward Slice to the largest integer")
    return slice(max(start, -size) if step < 0 else start, end, step)


@shape_rule("Slice")
def _slice(node: Node, given: Facts) -> Fact:
    shape, cuts = given[0].shape, cuts_of(node, given)
    if shape is None or cuts is None:
        return shaped(node, given[0].element, shape and [None] * len(shape))
    result: list[Dim | None] = list(shape)
    for axis, start, end, step in cuts:
        size, result[axis] = shape[axis], None
        if isinstance(start, int) and isinstance(end, int) and isinstance(step, int) and (step > 0 or end < FAR):
            if isinstance(size, int):
                result[axis] = len(range(size)[python_slice(start, end, step, size)])
                continue
            if step == -1 and (start == -1 or start >= FAR) and end <= -FAR:
                result[axis] = size
        low, high = _bound(start, size), _bound(end, size)
        if isinstance(step, int) and step > 0 and low is not None and high is not None:
            length = high if low == 0 else sizes.maximum(high - low, 0)
            result[axis] = sizes.quotient(length + (step - 1), step)
    return shaped(node, given[0].element, result)
