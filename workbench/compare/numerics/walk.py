"""Walks through the second model on one feed, and measures each value that has a counterpart in the first.

The value is then replaced by that counterpart, so no node inherits an error.
"""

from __future__ import annotations

import math
from collections import ChainMap, defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.compare.numerics.distance import factor_between, form
from workbench.compare.numerics.encodings import decoded, encoded, is_conversion, quantisation_of
from workbench.compare.numerics.half import is_half, narrowed, too_large
from workbench.compare.numerics.lineup import CLEARLY, Lineup, Runs, rounding
from workbench.compare.numerics.runner import Data, is_random, obstacle
from workbench.graph.data.dtypes import Array
from workbench.graph.nodes import Node, Value
from workbench.worker.process import RunError

#: A smaller error needs no explanation.
_NOTABLE = 1e-2
#: How many walks are made at most, each with what the last has shown.
_WALKS = 3
#: How many values a difference is followed through, to see whether a later node takes it back.
_FOLLOWED = 12
#: A node takes a difference back if, given that difference, it has at most this share of its error without it.
_TAKEN_BACK = 0.9


@dataclass(frozen=True)
class Measurement:
    """What some nodes do to a value when their inputs are right."""

    original: Value
    nodes: list[Node]
    error: float
    factor: float | None


def walk(runs: Runs) -> Walk:
    """Walk through the model, and do so again if the result shows that some values were lined up wrongly."""
    mistaken: set[tuple[Value, Value]] = set()
    lone: set[Value] = set()
    for _ in range(_WALKS):
        result = Walk(runs, mistaken, lone)
        pairs, values = set(result.mistaken()) - mistaken, set(result.misleading())
        if not pairs and not values:
            break
        mistaken |= pairs
        lone |= set() if pairs else values
    return result


class Walk:
    """One walk and its measurements.

    Earlier walks have shown that the pairs in `mistaken` are wrong, and that the values in `lone` have no counterpart.
    """

    def __init__(self, runs: Runs, mistaken: Container[tuple[Value, Value]], lone: Container[Value]) -> None:
        self._lone = lone
        self._runs, self._reference, self._steps = runs, runs.reference, runs.steps
        self._lineup, self._data = Lineup(runs, mistaken), dict(runs.feed)
        #: A value that differs may have been lined up wrongly. So it and the next few are also computed without
        #: being replaced. `_doubts` has for each of those the values that it rests on, with their errors.
        self._unreplaced: Data = {}
        self._doubts: dict[Value, dict[Value, float]] = {}
        self.measured: dict[Value, Measurement] = {}
        #: Why a node could not be measured.
        self.obstacles: dict[Node, str] = {}
        for value in runs.feed:
            for original in runs.hints(value):
                self._replace(value, original)
        for node in self._steps.nodes:
            self._visit(node)

    def mistaken(self) -> Iterator[tuple[Value, Value]]:
        """Yield the pairs whose original is also taken by a value that is closer to it, and no mere copy.

        A value that is far off is easily taken for its sibling, such as a query for a key.
        """
        claims: defaultdict[Value, dict[Value, float]] = defaultdict(dict)
        for value, found in self.measured.items():
            if not self._is_copy(value):
                claims[found.original][value] = found.error
        for original, errors in claims.items():
            allowed = max(min(errors.values()), _NOTABLE)
            yield from ((value, original) for value, error in errors.items() if error > allowed)

    def misleading(self) -> Iterator[Value]:
        """Yield the values whose replacement made a later one wrong, which is right when the model runs by itself."""
        for end, found in self.measured.items():
            if found.error > _NOTABLE and self._drift(end) < (allowed := found.error * CLEARLY**2):
                met = {end}
                for value in (todo := [end]):
                    starts = set(self._lineup.piece(value)[1]) - met
                    met |= starts
                    todo += [
                        each for each in starts if each in self.measured and allowed < self._drift(each) < math.inf
                    ]
                yield from todo[1:]

    def _drift(self, value: Value) -> float:
        found = self._runs.accumulated(value, self.measured[value].original)
        return math.inf if found is None else found

    def _is_copy(self, value: Value) -> bool:
        found, starts = self.measured[value], map(self._lineup.originals.get, self._lineup.piece(value)[1])
        is_idle = found.error <= rounding(self._data[value]) and found.original in starts
        return is_idle or all(map(is_conversion, found.nodes))

    def _visit(self, node: Node) -> None:
        try:
            results = self._steps.run(node, self._data)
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
                unreplaced = self._steps.run(node, ChainMap(self._unreplaced, self._data))
        for value, data in results.items():
            if form(data):
                self._settle(node, value, unreplaced.get(value), doubts)

    def _skip(self, node: Node, reason: str) -> None:
        """Go on after a node that cannot be measured, with the first model's results if those are known."""
        self.obstacles[node] = reason
        for value in node.results:
            for original in self._runs.hints(value):
                numbers = self._reference.numbers[original]
                if form(numbers) and (value not in self._data or form(self._data[value]) == form(numbers)):
                    self._data.setdefault(value, np.empty(0, value.dtype or numbers.dtype))
                    self._replace(value, original)
                    break

    def _settle(self, node: Node, value: Value, unreplaced: Any, doubts: dict[Value, float]) -> None:
        own = self._data[value]
        match = None if value in self._lone else self._lineup.match(node, value, own)
        error = match.error if match else math.inf
        if form(unreplaced) and error > rounding(own) and value not in self._lone:
            other = self._lineup.match(node, value, unreplaced, doubts)
            if other and other.error < min(_TAKEN_BACK * error, CLEARLY * max(doubts.values())):
                self._withdraw(doubts)
                match, own, unreplaced = other, unreplaced, None
        self._data[value], error = own, 0.0
        if match:
            error = self._measure(value, match.original)
            self._replace(value, match.original)
        if error > rounding(own):
            self._unreplaced[value], self._doubts[value] = own, {value: error}
        elif unreplaced is not None:
            self._unreplaced[value], self._doubts[value] = unreplaced, doubts | {value: 0.0}

    def _withdraw(self, values: Iterable[Value]) -> None:
        """Stop taking these values for the first model's. Their difference cancels, as when a scale was moved."""
        for value in values:
            if value in self._unreplaced:
                self._data[value] = self._unreplaced.pop(value)
                del self._doubts[value]
                self.measured.pop(value, None)
                self._lineup.remove(value)

    def _measure(self, value: Value, original: Value) -> float:
        """Compare a value with what the first model makes of the same inputs, which the second has had to round."""
        reference, originals = self._reference, self._lineup.originals
        nodes, starts = self._lineup.piece(value)
        got, want = decoded(value, self._data[value]), reference.numbers[original]
        given = {originals[each]: decoded(each, self._data[each]) for each in starts if form(self._data[each])}
        with suppress(RunError):
            again = reference.recomputed(original, given, self._lineup.taken)
            want = again if form(again) == form(got) else want
        if is_half(got) and np.isinf(got).any() and any(map(self._has_overflowed, starts)):
            # A result that is too large because an operand is only inherits that.
            got = np.where(np.isinf(got) & (got == narrowed(want)), want, got)
        error = reference.distance(original, got, want)
        factor = factor_between(want, got) if error > _NOTABLE else None
        is_cancelled = factor is not None and reference.is_normalised(original, want, factor)
        if is_cancelled or (error > _NOTABLE and self._is_below_resolution(value, original, want)):
            error, factor = reference.remainder(original, want, got), None
        elif (
            math.isinf(error)
            and is_half(self._data[value])
            and (left := reference.remainder(original, want, got)) < _NOTABLE
        ):
            # An overflow that a clamp or a Tanh absorbs.
            error = left
        self.measured[value] = Measurement(original, nodes, error, factor)
        return error

    def _has_overflowed(self, value: Value) -> bool:
        """Return True if a value is float16, and its counterpart does not fit in that."""
        return is_half(self._data[value]) and bool(too_large(self._reference.numbers[self._lineup.originals[value]]))

    def _is_below_resolution(self, value: Value, original: Value, want: Array) -> bool:
        """Return True if the error comes of numbers too small for their type: in float16, or quantised with a mask.

        Such a value may be lost entirely and to no effect, as a tiny variance is beside its epsilon.
        """
        data, reference = self._data[value], self._reference
        is_tiny = data.dtype == np.float16 and np.abs(want).max() < 1
        if not is_tiny and not (original in reference.masks and quantisation_of(value)):
            return False
        nearest = decoded(value, encoded(value, want, data.dtype))
        return reference.distance(original, decoded(value, data), nearest) < _NOTABLE

    def _replace(self, value: Value, original: Value) -> None:
        self._lineup.add(value, original)
        if form(self._data[value]):
            self._data[value] = encoded(value, self._reference.numbers[original], self._data[value].dtype)
