"""Makes up feeds that go looking for a difference between two models."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from workbench.check import samples
from workbench.check.feeds import Feed
from workbench.errors import FeedError
from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, INTEGERS, Array
from workbench.graph.model import Model
from workbench.graph.nodes import Value

#: What a feed is after, in words, and the feed.
Probe = tuple[str, Feed]

#: Functions of standard normal draws, and how far each takes them.
_FLOATS: tuple[tuple[str, float, Callable[[Array], Array]], ...] = (
    ("negative values", 2, lambda draws: -np.abs(draws)),
    ("positive values", 2, np.abs),
    ("zeros", 0, np.abs),
    ("small values", 1e-2, np.positive),
    ("tiny values", 1e-9, np.positive),
    ("large values", 30, np.positive),
    ("huge values", 1e5, np.positive),
    ("whole numbers and halves", 0.5, lambda draws: np.round(draws * 4)),
)
#: Small inputs get further draws, until about this many elements have been tried.
_ENOUGH_ELEMENTS = 512
#: For each operator, the inputs whose values decide how much memory or time it takes.
_SIZE_INPUTS = {
    "Range": (0, 1, 2),
    "ConstantOfShape": (0,),
    "Loop": (0, 1),
    "Resize": (1, 2, 3),
    **dict.fromkeys(["Expand", "Tile", "Pad", "Upsample", "OneHot"], (1,)),
}
_MOST = 6
_LARGEST_SIZE = 256


def _sources(values: Sequence[Value]) -> set[Value]:
    """The values whose elements, and not merely their shapes, go into these."""
    found = set(values)
    for value in (todo := list(found)):
        node = value.raw_producer or (value.graph.owner if value.is_input else None)
        if node is not None and node.op not in ("Shape", "Size"):
            fresh = [read for read in node.reads if read not in found]
            found.update(fresh)
            todo += fresh
    return found


def _thresholds(models: Sequence[Model]) -> list[float]:
    """The numbers that conditions compare with. Inputs on either side of one take different branches."""
    conditions = [node.input for model in models for node in model.by_op["If"].values()]
    tests = (value.raw_producer for value in _sources(conditions))
    compared = (v.scalar for node in tests if node and node.op in operators.COMPARISONS for v in node.operands)
    return sorted({number for number in compared if number is not None and np.isfinite(number)}, key=abs)[:_MOST]


class Probes:
    """Variations of feeds that the first model runs on. The caller drops those that it does not run on."""

    def __init__(self, models: Sequence[Model], bases: Sequence[Feed]) -> None:
        self._bases, self._base = bases, bases[0]
        self._inputs = models[0].main.inputs
        self._required = [value for value in self._inputs if value.initializer is None]
        self._random = np.random.default_rng(0)
        self._thresholds = _thresholds(models)
        nodes = [node for model in models for node in model.nodes.values()]
        sizing = [value for node in nodes for i in _SIZE_INPUTS.get(node.op, ()) if (value := node.operand(i))]
        indices = [node.operands[1] for node in nodes if node.op.startswith(("Gather", "Scatter")) and node.inputs[1:]]
        # A large number in one of these would exhaust the machine's memory.
        self._sizing = {value.name for value in _sources(sizing)}
        self._indexing = {value.name for value in _sources(indices)}

    def __iter__(self) -> Iterator[Probe]:
        yield from (("ordinary values", feed) for feed in self._bases)
        for kind in (self._floats, self._integers, self._flags, self._branches, self._defaults, self._sizes):
            yield from kind()

    def _named(self, elements: frozenset[int]) -> list[str]:
        return [value.name for value in self._required if value.element in elements and not samples.is_mask(value)]

    def _with(self, names: Sequence[str], make: Callable[[Array], Any]) -> Feed:
        with np.errstate(all="ignore"):
            made = {name: np.asarray(make(self._base[name])).astype(self._base[name].dtype) for name in names}
        return self._base | made

    def _drawn(self, names: Sequence[str], scale: float, shaped: Callable[[Array], Array]) -> Feed:
        return self._with(names, lambda data: shaped(np.asarray(self._random.standard_normal(data.shape))) * scale)

    def _floats(self) -> Iterator[Probe]:
        names = self._named(FLOATS)
        for label, scale, shaped in _FLOATS:
            safe = [name for name in names if scale <= 2 or name not in self._sizing]
            if chosen := [name for name in safe if scale < 1e3 or self._base[name].itemsize > 2]:
                yield label, self._drawn(chosen, scale, shaped)
        if names[1:]:
            for name in names[:_MOST]:
                yield f"zeros in {name!r}", self._with([name], np.zeros_like)
        size = max((self._base[name].size for name in names), default=0)
        for number in range(min(_ENOUGH_ELEMENTS // size, 24) if size else 0):
            yield "random values", self._drawn(names, 1 + 2 * (number % 2), np.positive)

    def _filled(self, names: Sequence[str], number: float) -> Feed:
        return self._with(names, lambda data: np.full(data.shape, number))

    def _integers(self) -> Iterator[Probe]:
        names = self._named(INTEGERS)
        if names:
            for number in (0, 1, 5):
                yield f"integers that are all {number}", self._filled(names, number)
        if free := [name for name in names if name not in self._indexing and name not in self._sizing]:
            for label, low, high in (("negative", -9, 0), ("small", -4, 5), ("large", -(2**26), 2**26)):
                drawn = {name: self._random.integers(low, high, self._base[name].shape) for name in free}
                yield (
                    f"{label} integers",
                    self._base | {n: np.array(drawn[n]).astype(self._base[n].dtype) for n in free},
                )

    def _flags(self) -> Iterator[Probe]:
        names = [value.name for value in self._required if value.dtype == np.bool_ and not samples.is_mask(value)]
        if not names:
            return
        choices = itertools.product((False, True), repeat=len(names))
        for choice in dict.fromkeys([*itertools.islice(choices, 16), (True,) * len(names)]):
            flags = {name: np.full_like(self._base[name], flag) for name, flag in zip(names, choice)}
            label = ", ".join(f"{name}={flag}" for name, flag in zip(names, choice))
            yield label, self._drawn(self._named(FLOATS), 1, np.positive) | flags

    def _branches(self) -> Iterator[Probe]:
        for threshold in self._thresholds:
            names = [name for name in self._named(FLOATS | INTEGERS) if abs(threshold) < 99 or name not in self._sizing]
            if names:
                for number in (threshold, threshold + 1 + abs(threshold), threshold - 1 - abs(threshold)):
                    yield f"values that are all {number:g}", self._filled(names, number)

    def _defaults(self) -> Iterator[Probe]:
        """Initializers that are also inputs: all at once, then the first few alone."""
        others: Feed = {}
        for value in self._inputs:
            if value.initializer and value.initializer.tensor and value.element:
                data = value.initializer.tensor.array
                if value.element in FLOATS:
                    others[value.name] = np.asarray(
                        data * 1.25 + self._random.uniform(0.1, 0.5, data.shape), data.dtype
                    )
                elif data.dtype.kind in "biu":
                    others[value.name] = np.asarray(~data if data.dtype == np.bool_ else data + 1, data.dtype)
        if len(others) > 1:
            yield "overridden initializers", self._base | others
        for name in list(others)[: 2 * _MOST]:
            yield f"the initializer {name!r} overridden", self._base | {name: others[name]}

    def _sizes(self) -> Iterator[Probe]:
        names = sorted({name for value in self._required for size in value.shape or () for name in sizes.symbols(size)})
        usual = samples.sizing(self._required, 2, 7, self._base)
        edges = [
            int(n) + more for n in self._thresholds for more in (0, 1) if 0 < n < _LARGEST_SIZE / len(names or "1")
        ]
        choices = [
            *(dict.fromkeys(names, size) for size in (1, 2, 3, *edges)),
            {name: 2 + index for index, name in enumerate(names)},
            {name: 1 + len(names) - index for index, name in enumerate(names)},
            *({name: 1} for name in names[:_MOST]),
            *({name: 2 * usual(name) + 3} for name in names[:_MOST]),
        ]
        distinct = dict.fromkeys(tuple(choice.get(name, usual(name)) for name in names) for choice in choices)
        for number, chosen in enumerate(distinct if names else ()):
            size_of = dict(zip(names, chosen)).__getitem__
            try:
                feed = {v.name: samples.sample(v, size_of, number, min(chosen)) for v in self._required}
            except FeedError:
                continue
            shapes = [f"{v.name} {list(feed[v.name].shape)}" for v in self._required if v.element]
            yield f"other sizes ({', '.join(shapes[:3])})", feed
