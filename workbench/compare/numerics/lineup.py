"""Decides which value of the first model a value of the second stands for.

The graph and the names suggest candidates, and the numbers choose among them. A name alone would mislead: a quantiser
that drops a Relu gives the Relu's name to the value before it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from workbench.compare.numerics.distance import Neighbours, form
from workbench.compare.numerics.encodings import decoded, family, is_conversion, quantisation_of
from workbench.compare.numerics.reference import Reference
from workbench.compare.numerics.runner import Data
from workbench.compare.numerics.steps import Steps
from workbench.graph.data.dtypes import Array
from workbench.graph.nodes import Node, Value

#: The error up to which two arrays are the same but for rounding, by the bytes of the second one's elements.
_ROUNDING = {1: 3e-2, 2: 2e-3}
_FINE_ROUNDING = 1e-5
#: Arrays that are further apart than this have nothing to do with each other, as far as their numbers show.
_ALIKE = 0.5
#: One explanation replaces another only if it leaves at most this share of the error.
CLEARLY = 0.5


class Match(NamedTuple):
    original: Value
    error: float


def rounding(data: Array) -> float:
    return 0.0 if data.dtype == bool else _ROUNDING.get(data.dtype.itemsize, _FINE_ROUNDING)


class Runs:
    """What is known of the two models on one feed before anything is lined up.

    `hints` has for values of the second model those of the first that their names or places suggest.
    """

    def __init__(self, reference: Reference, steps: Steps, feed: Data, hints: Mapping[Value, list[Value]]) -> None:
        self.reference, self.steps, self.feed, self._hints = reference, steps, feed, hints
        self._alone = {value: decoded(value, data) for value, data in steps.run_all(feed).items()}
        self._neighbours = Neighbours(self._alone)

    def hints(self, value: Value) -> list[Value]:
        return [hint for hint in self._hints.get(value, ()) if hint in self.reference.numbers]

    def accumulated(self, value: Value, original: Value) -> float | None:
        """Return how far apart two values are when each model runs by itself."""
        numbers = self._alone.get(value)
        is_comparable = numbers is not None and form(numbers) == form(self.reference.numbers[original])
        return self.reference.distance(original, self._alone[value]) if is_comparable else None

    def is_outdone(self, value: Value, original: Value, within: float) -> bool:
        """Return True if a later value of the second model comes closer to the original, and within this error."""
        rival = self._neighbours.nearest(self.reference.numbers[original])
        if rival is None or self.steps.depths[rival] <= self.steps.depths[value]:
            return False
        mine, theirs = (self.accumulated(each, original) for each in (value, rival))
        return mine is not None and theirs is not None and theirs < min(0.95 * mine, within)


class Lineup:
    """The pairs that are settled so far. `mistaken` has pairs that an earlier attempt has shown to be wrong."""

    def __init__(self, runs: Runs, mistaken: Container[tuple[Value, Value]]) -> None:
        self._runs, self._reference, self._mistaken = runs, runs.reference, mistaken
        #: The first model's value for each of the second's, and how many are lined up with each of the first's.
        self.originals: dict[Value, Value] = {}
        self.taken: Counter[Value] = Counter()

    def add(self, value: Value, original: Value) -> None:
        self.originals[value] = original
        self.taken[original] += 1

    def remove(self, value: Value) -> None:
        if original := self.originals.pop(value, None):
            self.taken -= Counter([original])

    def piece(self, value: Value) -> tuple[list[Node], list[Value]]:
        """Return the nodes that compute a value from those that are lined up, and which of those they read."""
        return self._runs.steps.between(self.originals, value)

    def match(self, node: Node, value: Value, data: Array, doubted: Container[Value] = ()) -> Match | None:
        """Find the counterpart of a node's result. `doubted` has earlier values that may be lined up wrongly."""
        reference, numbers = self._reference, decoded(value, data)
        best = self._nearest_of(self._suggested(node, value), value, numbers)
        if best and (best.error <= rounding(data) or value.is_output):
            return best
        nearest = self._nearest_of(filter(None, [reference.neighbours.nearest(numbers)]), value, numbers)
        if numbers.dtype.kind != "f":
            # Sizes are computed in many ways, and the wrong ones would stop the nodes that use them.
            is_size = value.raw_fact.content is not None or numbers.size <= 1
            return nearest if nearest and not nearest.error else None if is_size else best
        if best is None:
            best = self._nearest_of(self._in_same_place(node, value), value, numbers)
        if nearest and nearest.error <= max(rounding(data), rounding(reference.numbers[nearest.original])):
            # A node that does nothing where the first model's does something is at fault.
            return best if best and self._repeats(value, nearest.original, doubted) else nearest
        if nearest and nearest.error < _ALIKE and self._is_plausible(value, nearest.original, doubted):
            # The node may do the work of the next few too, as a Conv does that of a BatchNormalization.
            is_merged = best and reference.follows(nearest.original, best.original)
            if best is None or nearest.error < best.error * (CLEARLY if is_merged else CLEARLY**4):
                return nearest
        return best

    def _nearest_of(self, candidates: Iterator[Value], value: Value, numbers: Array) -> Match | None:
        reference = self._reference
        fitting = [each for each in dict.fromkeys(candidates) if form(reference.numbers.get(each)) == form(numbers)]
        fitting = [each for each in fitting if (value, each) not in self._mistaken] or fitting
        matches = (Match(each, reference.distance(each, numbers)) for each in fitting)
        # Among values that are all far off, the nearest is no more likely than the first.
        return min(matches, key=lambda match: min(match.error, _ALIKE), default=None)

    def _is_plausible(self, value: Value, original: Value, doubted: Container[Value]) -> bool:
        """Judge a pair that only resemblance speaks for."""
        if (value, original) in self._mistaken or self._repeats(value, original, doubted):
            return False
        return not self._runs.is_outdone(value, original, _ALIKE)

    def _repeats(self, value: Value, original: Value, doubted: Container[Value]) -> bool:
        """Return True if the original comes no later than what the value is computed from."""
        depths, source = self._reference.steps.depths, self._reference.source
        # The original of a doubted value may in truth belong to this one.
        earliest = (depths[source(self.originals[start])] + (start not in doubted) for start in self.piece(value)[1])
        return depths[source(original)] < max(earliest, default=0)

    def _suggested(self, node: Node, value: Value) -> Iterator[Value]:
        """Yield what a name suggests, and the results of the same operator on the same values."""
        reference, hints = self._reference, self._runs.hints(value)
        yield from hints
        if value.is_output and hints:
            return
        if is_conversion(node):
            found = reference.copies(self.originals[node.input]) if node.input in self.originals else []
        else:
            position = node.outputs.index(value)
            alike = (peer for peer in self._peers(node) if family(peer) == family(node))
            found = [result for peer in alike for result in peer.outputs[position : position + 1] if result]
        yield from found
        if quantisation_of(value):
            found = [each for each in found if each in reference.numbers]
            found += [clamped for each in found for clamped in reference.clamped(each)]
            yield from (copy for each in found for copy in reference.copies(each))

    def _in_same_place(self, node: Node, value: Value) -> Iterator[Value]:
        """Yield the results of other operators that read the same values and have the same kinds of reader."""
        if all(each in self.originals for each in self._runs.steps.variables(node)):
            for result in (peer.output for peer in self._peers(node) if peer.output in self._reference.numbers):
                is_free = (value, result) not in self._mistaken and _read_by(result) == _read_by(value)
                if is_free and not self._runs.is_outdone(value, result, CLEARLY * _ALIKE):
                    yield result

    def _peers(self, node: Node) -> list[Node]:
        """Return the first model's nodes that read what this one does, first those that have no counterpart yet."""
        known = [self.originals[each] for each in self._runs.steps.variables(node) if each in self.originals]
        return sorted(self._reference.readers(known), key=lambda peer: peer.output in self.taken) if known else []


def _read_by(value: Value) -> set[str]:
    """Return the operators that read a value, also behind conversions."""
    readers = value.raw_readers.values()
    return {op for node in readers for op in (_read_by(node.output) if is_conversion(node) else [family(node)])}
