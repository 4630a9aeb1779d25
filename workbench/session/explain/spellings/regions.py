"""Lists the regions that compute a function of one tensor: what lies between two values and reads only constants."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from workbench.check import flow
from workbench.check.feeds.limits import BOUNDING, LONGEST
from workbench.check.regions.sides import Side, cut
from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, NATIVE, Array, holds_all
from workbench.graph.nodes import Graph, Node, Value

#: The most nodes that are followed from one value.
MAX_NODES = 32
#: A region that cannot run on a small part of its input is left out if that has more elements than this.
_MAX_ELEMENTS = 2**21
#: The most inputs next to bounds on which a fit is confirmed.
_MAX_NEAR = 6
#: Operators that usually hold learned weights, where a formula ends.
LAYERS = frozenset({"Attention", "Conv", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN"})

#: Operators whose result has a size that depends on the data.
_SELECTING = ("Compress", "NonMaxSuppression", "NonZero", "Unique")
_BY_ELEMENT = operators.ELEMENTWISE | {"CastLike", "Constant", "Dropout", "PRelu"}
_APART = _BY_ELEMENT | flow.MOVING | flow.MEASURING | {"ConstantOfShape", "Pad"}
_LINEAR = flow.MOVING | flow.MEASURING | {"Add", "Cast", "CastLike", "Dropout", "Mean", "Neg", "Pad", "Sub", "Sum"}
_LINEAR |= {"AveragePool", "BatchNormalization", "ConstantOfShape", "GlobalAveragePool", "ReduceMean", "ReduceSum"}


class Character(NamedTuple):
    """What kind of function some operators compute. It rules out most rules without a run."""

    curved: bool
    #: Whether an element of the result can depend on several elements of the input.
    mixes: bool

    @classmethod
    def of(cls, calls: Sequence[tuple[str, Sequence[bool]]]) -> Character:
        """Each call is an operator, and says for each of its operands whether that depends on the input."""
        live = [(op, varying) for op, varying in calls if any(varying)]
        return cls(any(_is_curved(*call) for call in live), any(op not in _APART for op, _ in live))


def _is_curved(op: str, varying: Sequence[bool]) -> bool:
    if op == "Mul" or op in LAYERS:
        return sum(varying) > 1
    return varying[1] if op == "Div" else op not in _LINEAR


@dataclass(frozen=True, eq=False)
class Region:
    x: Value
    y: Value
    #: The nodes that depend on x, in order. The last one computes y.
    nodes: tuple[Node, ...]

    @property
    def root(self) -> Node:
        return self.nodes[-1]

    @cached_property
    def character(self) -> Character:
        varying = {self.x, *(value for node in self.nodes for value in node.results)}
        return Character.of([(node.op, [value in varying for value in node.operands]) for node in self.nodes])

    @property
    def size(self) -> int:
        """The number of its nodes, without those that take only a type from x."""
        return sum(node.op != "CastLike" or not node.input.fact.fixed for node in self.nodes)

    @property
    def changes_shape(self) -> bool:
        return sizes.clash(self.x.shape, self.y.shape) or self.x.rank != self.y.rank

    @cached_property
    def side(self) -> Side:
        """The nodes as a graph of their own, together with those that compute its constants."""

        def producer(value: Value) -> Node | None:
            return None if value is self.x or value.is_constant else value.producer

        return cut(self.x.graph.model.header, [self.y], producer)

    @cached_property
    def tensors(self) -> list[Value]:
        """The float constants of more than one element that may be a scale or a bias."""
        floats = (value for value in self.side.inputs if value.is_constant and value.element in FLOATS & NATIVE)
        found: list[Value] = []
        for value in (v for v in floats if v.scalar is None and sizes.fits(v.shape, self.y.shape) is not False):
            # A weight for each channel, as a BatchNormalization has, does not line up with one for the last axis.
            pairs = (pair for other in found for pair in zip((value.shape or ())[::-1], (other.shape or ())[::-1]))
            found += [value] if all(a == b or 1 in (a, b) for a, b in pairs) else []
        return found

    @cached_property
    def numbers(self) -> list[float]:
        """The float constants of one element, those in attributes included."""
        written = [value.scalar for value in self.side.inputs]
        written += [setting for node in self.nodes for setting in node.attributes.values()]
        return list(dict.fromkeys(number for number in written if isinstance(number, float) and math.isfinite(number)))

    @cached_property
    def reduced_axes(self) -> set[int] | None:
        """The axes along which it mixes elements, counted from the end, or None if that is not plain to see."""
        found: set[int] = set()
        for node in self.nodes:
            axes, rank = node.attribute("axes"), self.x.rank
            if node.op in operators.REDUCTIONS and axes and isinstance(axes, tuple) and node.input.rank == rank:
                found.update(axis - (rank or 0) if axis >= 0 else axis for axis in axes)
            elif node.op not in _BY_ELEMENT:
                return None
        return found

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """A shape that x can have."""
        shapes = [sizes.static(value.shape) or () for value in self.tensors]
        spanned = np.broadcast_shapes(*(shape for shape in shapes if len(shape) == 1 or self.x.rank is not None))
        declared = self.x.shape if self.x.shape is not None else (2, 3, *(spanned or [8]))
        hints = (1,) * len(declared) + (spanned if self.reduced_axes is not None else ())
        return tuple(
            size if isinstance(size, int) else hints[axis] if hints[axis] > 1 else sizes.evaluate(size, _small_size)
            for axis, size in enumerate(declared, -len(declared))
        )

    @property
    def narrower_type(self) -> int | None:
        """A float type with fewer bits than x, to which it rounds on the way."""
        casts = (
            node.output for node in self.nodes if node.op in ("Cast", "CastLike") and node.output.element in FLOATS
        )
        return next((v.element for v in casts if not holds_all(v.element, self.x.element)), None)

    def samples(self, spread: float) -> list[Array]:
        """Return inputs on which to confirm a fit, which was made at one size and on ordinary numbers.

        They have other sizes, one past each integer that the nodes name, and values next to their bounds.
        """
        random, dtype = np.random.default_rng(1), self.x.dtype
        named = [n for v in self.side.inputs for n in v.fact.content or () if isinstance(n, int) and 8 < n < LONGEST]
        is_open = [not isinstance(size, int) for size in self.x.shape or ()]
        is_open = [
            free and not any(_spans(v, axis) for v in self.tensors) for axis, free in enumerate(is_open, -len(is_open))
        ]
        shapes = [self.shape, tuple(size + free for size, free in zip(self.shape, is_open or itertools.repeat(0)))]
        for axis in (axis for axis, free in enumerate(is_open) if free and named):
            shapes.append((*self.shape[:axis], max(named) + 1, *self.shape[axis + 1 :]))
        data = [random.standard_normal(shape) for shape in dict.fromkeys(shapes) if math.prod(shape) <= _MAX_ELEMENTS]
        data.append(random.standard_normal(self.shape) * spread)
        if any(node.op in BOUNDING for node in self.nodes):
            near = [n * factor for n in self.numbers if abs(n) < 3e4 for factor in (0.999, 1.001, -0.999, -1.001, 0.5)]
            size = math.prod(self.shape) or 1
            data += [np.resize(near[start:], self.shape) for start in range(0, len(near), size)][:_MAX_NEAR]
        return [np.asarray(each, dtype) for each in data]

    @property
    def probe_shape(self) -> tuple[int, ...] | None:
        """A shape on which it is quick to run and computes the same function, or None if there is none."""
        shape, reduced = self.shape, self.reduced_axes
        if reduced is not None:
            spans = (enumerate(value.shape or (), -(value.rank or 0)) for value in self.tensors)
            kept = reduced | {axis for span in spans for axis, size in span if size != 1}
            side = 64 if len(shape) == 1 else 8 if len(shape) == 2 else 3
            shape = tuple(size if axis in kept else side for axis, size in enumerate(shape, -len(shape)))
        return shape if 0 < math.prod(shape) <= _MAX_ELEMENTS else None


def _spans(tensor: Value, axis: int) -> bool:
    """Return True if a constant has several elements along this axis, which counts from the end."""
    return (tensor.shape or ())[axis:][:1] not in ((), (1,)) and -axis <= (tensor.rank or 0)


def _small_size(name: str) -> int:
    """Give each axis name a size from 3 to 6, so that different axes are seldom mistaken for each other."""
    return 3 + sum(name.encode(errors="replace")) % 4


def regions_from(x: Value, graph: Graph) -> Iterator[Region]:
    """Yield the region from x to each value of its type that this graph computes from x and constants alone."""
    if x.element not in FLOATS & NATIVE or x.fact.fixed:
        return
    above: dict[Value, dict[Node, None]] = {x: {}}
    waiting = _queued(x.readers, graph)
    seen, data = set[Node](), {x}
    while waiting and len(seen) < MAX_NODES:
        node = heapq.heappop(waiting)[2]
        if node in seen or not all(v in above or v.fact.fixed for v in node.operands) or not _is_formula(node):
            continue
        # Data that decides a size could take any amount of memory, and is no part of a formula.
        if node.op in _SELECTING or not data.isdisjoint(flow.size_operands(node)):
            continue
        seen.add(node)
        if node.op not in flow.MEASURING and not data.isdisjoint(node.operands):
            data.update(node.results)
        nodes = {earlier: None for value in node.operands for earlier in above.get(value, ())} | {node: None}
        for value in node.results:
            above[value] = nodes
            waiting = sorted(waiting + _queued(value.readers, graph))
        if node.output.element == x.element and node.output in data:
            yield Region(x, node.output, tuple(sorted(nodes, key=lambda each: each.position)))


def _queued(nodes: Iterable[Node], graph: Graph) -> list[tuple[tuple[int, ...], int, Node]]:
    return sorted((node.position, node.id, node) for node in nodes if node.graph is graph and node.results)


def _is_formula(node: Node) -> bool:
    """Return False for a layer with learned weights. A matrix that takes a mean has at most two distinct numbers."""
    if node.bodies or not (node.is_pure or node.op.startswith("com.microsoft.") or node.op == "LayerNormalization"):
        return False
    weights = (value for value in node.operands if value.fact.fixed and value.element in FLOATS)
    is_layer = node.op in LAYERS or "." in node.op
    return not is_layer or all(v.constant is not None and len(set(v.constant.flat[:64])) <= 2 for v in weights)
