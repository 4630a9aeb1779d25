"""Walks through the second model on one feed, and lines its values up with those of the first.

Each value that is lined up is measured and then replaced by the first model's, so no node inherits an error. Names
are only hints: a quantiser that drops a Relu gives its name to the value before it. The numbers decide.
"""

from __future__ import annotations

import math
from collections import ChainMap, Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.compare.numerics.distance import factor_between, form
from workbench.compare.numerics.encodings import decoded, encoded, family, is_conversion, quantisation_of
from workbench.compare.numerics.reference import Reference, Steps
from workbench.compare.numerics.runner import Data, NodeRunner, is_random, obstacle
from workbench.graph.data.dtypes import Array
from workbench.graph.nodes import Node, Value
from workbench.worker.process import RunError

#: The error up to which two arrays are the same but for rounding, by the bytes of the second one's elements.
_ROUNDING = {1: 3e-2, 2: 2e-3}
_FINE_ROUNDING = 1e-5
#: Values that nothing but their numbers ties together must be at least this close.
_ALIKE = 0.5
#: One explanation replaces another only if it leaves at most this share of the error.
_CLEARLY = 0.5
#: A smaller error needs no explanation.
_NOTABLE = 1e-2
#: How many walks are made at most, each with what the last has shown.
_WALKS = 3
#: How many values a difference is followed through, to see whether a later node takes it back.
_FOLLOWED = 12


class _Match(NamedTuple):
    original: Value
    error: float
    #: Whether the graph or a name supports it, and not only the numbers.
    is_backed: bool


@dataclass(frozen=True)
class Measurement:
    """What some nodes do to a value when their inputs are right."""

    original: Value
    nodes: list[Node]
    error: float
    factor: float | None


def walk(reference: Reference, runner: NodeRunner, feed: Data, hints: Mapping[Value, list[Value]]) -> Walk:
    """`hints` has for values of the second model those of the first that their names or places suggest.

    A value that is far off may be taken for its sibling, such as a query for a key. That shows once the sibling is
    reached, and the walk is then made again.
    """
    mistaken: set[tuple[Value, Value]] = set()
    for _ in range(_WALKS):
        result = Walk(reference, runner, feed, hints, mistaken)
        if not (found := set(result.mistaken()) - mistaken):
            break
        mistaken |= found
    return result


class Walk:
    """`mistaken` has pairs of values that an earlier walk lined up wrongly."""

    def __init__(
        self,
        reference: Reference,
        runner: NodeRunner,
        feed: Data,
        hints: Mapping[Value, list[Value]],
        mistaken: Container[tuple[Value, Value]],
    ) -> None:
        self._reference, self._hints, self._mistaken = reference, hints, mistaken
        self.steps = Steps(runner, feed)
        self._data = dict(feed)
        #: The first model's value for each one that is lined up, and how many values are lined up with each.
        self._originals: dict[Value, Value] = {}
        self._taken: Counter[Value] = Counter()
        #: A value that differs may have been lined up wrongly. So it and the next few are also computed without
        #: being replaced. `_doubts` has for each of those the values that it rests on, with their errors.
        self._unreplaced: Data = {}
        self._doubts: dict[Value, dict[Value, float]] = {}
        self.measured: dict[Value, Measurement] = {}
        #: Why a node could not be measured.
        self.obstacles: dict[Node, str] = {}
        for value in feed:
            if original := next((hint for hint in hints.get(value, ()) if hint in reference.numbers), None):
                self._line_up(value, original)
        for node in self.steps.nodes:
            self._visit(node)

    def mistaken(self) -> Iterator[tuple[Value, Value]]:
        """Yield the pairs whose original is also taken by a value that is closer to it, and no mere copy."""
        claims: defaultdict[Value, list[Value]] = defaultdict(list)
        for value, found in self.measured.items():
            if not all(map(is_conversion, found.nodes)):
                claims[found.original].append(value)
        for original, values in claims.items():
            for value in (value for value in values if self.measured[value].error > _NOTABLE):
                rivals = (each for each in values if self.measured[each].error < self.measured[value].error)
                if any(not self._is_copy(rival) for rival in rivals):
                    yield value, original

    def _is_copy(self, value: Value) -> bool:
        found, starts = self.measured[value], self.steps.between(self._originals, value)[1]
        return found.error <= _rounding(self._data[value]) and found.original in map(self._originals.get, starts)

    def _visit(self, node: Node) -> None:
        try:
            results = self.steps.run(node, self._data)
        except RunError as error:
            self._skip(node, obstacle(error))
            return
        self._data |= results
        if is_random(node):
            self._skip(node, "its results are random")
            return
        doubts = {key: error for value in node.reads for key, error in self._doubts.get(value, {}).items()}
        unreplaced: Data = {}
        if 0 < len(doubts) < _FOLLOWED:
            with suppress(RunError):
                unreplaced = self.steps.run(node, ChainMap(self._unreplaced, self._data))
        for value, data in results.items():
            if form(data):
                self._settle(node, value, unreplaced.get(value), doubts)

    def _skip(self, node: Node, reason: str) -> None:
        """Go on after a node that cannot be measured, with the first model's results if those are known."""
        self.obstacles[node] = reason
        for value in node.results:
            for original in self._hints.get(value, ()):
                numbers = self._reference.numbers.get(original)
                if form(numbers) and (value not in self._data or form(self._data[value]) == form(numbers)):
                    self._data.setdefault(value, np.empty(0, value.dtype or np.asarray(numbers).dtype))
                    self._line_up(value, original)
                    break

    def _settle(self, node: Node, value: Value, unreplaced: Any, doubts: dict[Value, float]) -> None:
        own = self._data[value]
        match, rounding = self._match(node, value, own), _rounding(own)
        error = match.error if match else math.inf
        if form(unreplaced) and error > rounding:
            other = self._match(node, value, unreplaced)
            if other and other.error < _CLEARLY * min(error, max(doubts.values())):
                self._withdraw(doubts)
                match, own, unreplaced = other, unreplaced, None
        if match and not match.is_backed and match.error > rounding and self._repeats(value, match.original):
            match = None
        self._data[value], error = own, 0.0
        if match:
            error = self._measure(value, match.original)
            self._line_up(value, match.original)
        if error > rounding:
            self._unreplaced[value], self._doubts[value] = own, {value: error}
        elif unreplaced is not None:
            self._unreplaced[value], self._doubts[value] = unreplaced, doubts | {value: 0.0}

    def _withdraw(self, values: Mapping[Value, float]) -> None:
        """Stop taking these values for the first model's. Their difference cancels, as when a scale was moved."""
        for value in values:
            if value in self._unreplaced:
                self._data[value] = self._unreplaced.pop(value)
                del self._doubts[value]
                self.measured.pop(value, None)
                if original := self._originals.pop(value, None):
                    self._taken -= Counter([original])

    def _repeats(self, value: Value, original: Value) -> bool:
        """Return True if this is no later than what the value is computed from, which it merely resembles."""
        depths, starts = self._reference.steps.depths, self.steps.between(self._originals, value)[1]
        source = self._reference.source
        return any(depths[source(self._originals[start])] >= depths[source(original)] for start in starts)

    def _match(self, node: Node, value: Value, data: Array) -> _Match | None:
        reference, numbers = self._reference, decoded(value, data)
        fitting = (each for each in self._candidates(node, value) if form(reference.numbers.get(each)) == form(numbers))
        matches = [_Match(each, reference.distance(each, numbers), True) for each in dict.fromkeys(fitting)]
        matches = [match for match in matches if (value, match.original) not in self._mistaken] or matches
        # Among values that are all far off, the nearest is no more likely than the others.
        best = min(matches, key=lambda match: min(match.error, _ALIKE), default=None)
        if best and best.error <= _rounding(data):
            return best
        nearest = reference.neighbours.nearest(numbers)
        if nearest is None or (value, nearest) in self._mistaken:
            return best
        error = reference.distance(nearest, numbers)
        if best is None:
            is_close = error < _ALIKE if numbers.dtype.kind == "f" else not error
            return _Match(nearest, error, False) if is_close else None
        is_better = error < min(_CLEARLY * best.error, _ALIKE) and numbers.dtype.kind == "f" and not value.is_output
        is_likely = is_better and (error <= _rounding(data) or reference.follows(nearest, best.original))
        return _Match(nearest, error, False) if is_likely and not self._repeats(value, nearest) else best

    def _candidates(self, node: Node, value: Value) -> Iterator[Value]:
        """Yield the first model's values that the graph or a name suggests, the most likely first."""
        reference = self._reference
        hints = [hint for hint in self._hints.get(value, ()) if hint in reference.numbers]
        yield from hints
        if value.is_output and hints:
            return
        operands = [self._originals.get(each) for each in self.steps.variables(node)]
        known = [each for each in operands if each]
        if is_conversion(node):
            found = reference.copies(known[0]) if operands and operands[0] else []
        else:
            position = node.outputs.index(value)
            peers = [peer for peer in reference.readers(known) if peer.outputs[position:]] if known else []
            alike = [peer for peer in peers if family(peer) == family(node)]
            if not alike and len(known) == len(operands):
                alike = [peer for peer in peers if _read_by(peer.output) == _read_by(value)]
            alike.sort(key=lambda peer: peer.output in self._taken)
            found = [result for peer in alike if (result := peer.outputs[position]) in reference.numbers and result]
        yield from found
        if quantisation_of(value):
            yield from (clamped for each in found for clamped in reference.clamped(each))

    def _measure(self, value: Value, original: Value) -> float:
        """Compare a value with what the first model makes of the same inputs, which the second has had to round."""
        reference, (nodes, starts) = self._reference, self.steps.between(self._originals, value)
        got, want = decoded(value, self._data[value]), reference.numbers[original]
        given = {self._originals[each]: decoded(each, self._data[each]) for each in starts if form(self._data[each])}
        with suppress(RunError):
            again = reference.recomputed(original, given, self._taken)
            want = again if form(again) == form(got) else want
        error = reference.distance(original, got, want)
        factor = factor_between(want, got) if error > _NOTABLE else None
        if error > _NOTABLE and self._is_below_resolution(value, original, want):
            error, factor = reference.remainder(original, want, got), None
        self.measured[value] = Measurement(original, nodes, error, factor)
        return error

    def _is_below_resolution(self, value: Value, original: Value, want: Array) -> bool:
        """Return True if the error comes of numbers too small for their type: in float16, or quantised with a mask.

        Such a value may be lost entirely and to no effect, as a tiny variance is beside its epsilon.
        """
        data = self._data[value]
        if data.dtype != np.float16 and not (original in self._reference.masks and quantisation_of(value)):
            return False
        nearest = decoded(value, encoded(value, want, data.dtype))
        is_held = data.dtype != np.float16 or np.abs(want).max() < 1
        return bool(is_held) and self._reference.distance(original, decoded(value, data), nearest) < _NOTABLE

    def _line_up(self, value: Value, original: Value) -> None:
        self._originals[value] = original
        self._taken[original] += 1
        if form(self._data[value]):
            self._data[value] = encoded(value, self._reference.numbers[original], self._data[value].dtype)


def _rounding(data: Array) -> float:
    return 0.0 if data.dtype == bool else _ROUNDING.get(data.dtype.itemsize, _FINE_ROUNDING)


def _read_by(value: Value) -> set[str]:
    """Return the operators that read a value, also behind conversions."""
    readers = value.raw_readers.values()
    return {op for node in readers for op in (_read_by(node.output) if is_conversion(node) else [family(node)])}
