"""Finds the values and the sizes at which nodes start to behave differently, so that feeds can be aimed at them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter

import numpy as np

from workbench.check import flow
from workbench.check.verdict import SizeLimit
from workbench.graph import operators
from workbench.graph.data.dtypes import INTEGERS, NATIVE, numpy_type
from workbench.graph.data.facts import Fact
from workbench.graph.data.sizes import Size
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value

#: No axis is made longer than this to get past a limit.
LONGEST = 4100
#: Operators that compare their data with a bound.
BOUNDING = operators.COMPARISONS | {"Clip", "Max", "Min", "Shrink", "ThresholdedRelu"}

FactOf = Callable[[Value], Fact]
_known: FactOf = attrgetter("raw_fact")


def thresholds(nodes: Iterable[Node], fact_of: FactOf = _known) -> list[float]:
    """Return the numbers that these nodes compare with, clip to or overflow at, the smallest first."""
    numbers = (number for node in nodes for number in _thresholds(node, fact_of))
    return sorted({n for n in numbers if isinstance(n, int | float) and math.isfinite(n)}, key=lambda n: (abs(n), n))


def _thresholds(node: Node, fact_of: FactOf) -> Iterator[object]:
    if node.op in BOUNDING:
        yield from node.attributes.values()
        for tensor in (fact_of(value).tensor for value in node.operands):
            if tensor and tensor.size and tensor.element in NATIVE:
                yield from (tensor.array.min().item(), tensor.array.max().item())
    elif node.op == "Cast":
        types = fact_of(node.input).element, node.attributes.get("to")
        if set(types) <= INTEGERS & NATIVE:
            before, after = (np.iinfo(numpy_type(element or 0)).max for element in types)
            yield from [after] if after < before else []


def tested_for_nan(nodes: Sequence[Node]) -> set[Value]:
    """Return the values whose elements these nodes, in running order, test one by one for NaN or infinity."""
    tested: set[Value] = set()
    for node in reversed(nodes):
        is_test = node.op in ("IsInf", "IsNaN") or (node.op == "Equal" and len(set(node.operands)) == 1)
        hands_on = node.op in operators.ELEMENTWISE or node.op in flow.MOVING
        if is_test or (hands_on and not tested.isdisjoint(node.results)):
            tested.update(node.operands)
    return tested


def size_limits(model: Model) -> list[SizeLimit]:
    """Return the numbers that the model compares a dynamic size with, or at which it cuts an axis."""
    nodes = (node for op in (*BOUNDING, "Slice", "Trilu") for node in model.by_op[op].values())
    limits = (limit for node in nodes for limit in _size_limits(node))
    return [limit for limit in limits if 1 < limit.number < LONGEST and not isinstance(limit.size, int)]


def changed_limits(first: Sequence[SizeLimit], second: Sequence[SizeLimit]) -> tuple[SizeLimit, ...]:
    """Return the limits whose number one model has more often than the other, the largest first."""
    before, after = (Counter(limit.number for limit in limits) for limits in (first, second))
    changed = {limit for limit in (*first, *second) if before[limit.number] != after[limit.number]}
    return tuple(sorted(changed, key=lambda limit: (-limit.number, str(limit.size))))


def _size_limits(node: Node) -> Iterator[SizeLimit]:
    shape = node.input.raw_fact.shape or ()
    if node.op == "Slice":
        for bounds in (_numbers(node, "starts"), _numbers(node, "ends")):
            for axis, bound in zip(_numbers(node, "axes") or range(len(bounds)), bounds):
                if axis is not None and bound is not None:
                    yield SizeLimit(shape[axis] if -len(shape) <= axis < len(shape) else None, abs(bound))
    elif node.op == "Trilu":
        diagonals = filter(None, _numbers(node, "k"))
        yield from (SizeLimit(size, abs(k) + 1) for k in diagonals for size in shape[-2:] or [None])
    elif node.input.raw_fact.element in INTEGERS:
        numbers = [abs(int(number)) for number in thresholds([node]) if 1 < abs(number) < LONGEST]
        for value in (value for value in node.operands if numbers and not value.raw_fact.fixed):
            known = [size for size in value.raw_fact.content or () if isinstance(size, Size)]
            # Positions, as in a sliding window, have no formula here, but they grow with some axis.
            counts = not known and not any(source.is_input for source in flow.upstream([value]))
            yield from (SizeLimit(size, number) for size in ([None] if counts else known) for number in numbers)


def _numbers(node: Node, name: str) -> list[int | None]:
    """Return the integers of an input or an attribute, with None for each that is not a constant."""
    value = node.operand(name)
    items = value.raw_fact.content if value else node.attributes.get(name)
    return [item if isinstance(item, int) else None for item in items or ()]
