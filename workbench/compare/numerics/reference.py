"""Holds what the first model computes on one feed, and finds the values that a node of the second may stand for."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from workbench.check.flow import MEASURING
from workbench.compare.numerics.distance import Neighbours, distance, form, scores_and_masks
from workbench.compare.numerics.encodings import decoded, encoded, family, is_conversion
from workbench.compare.numerics.runner import Data, NodeRunner
from workbench.compare.numerics.steps import Steps
from workbench.graph.data.dtypes import Array
from workbench.graph.nodes import Node, Value
from workbench.worker.process import RunError

#: How many nodes count as a few. They reach from a square through a mean to the sum with an epsilon.
_AHEAD = 4
#: A node is compared with this many earlier readers of its operands, to see whether it repeats one.
_SIBLINGS = 16


class Reference:
    def __init__(self, runner: NodeRunner, feed: Data) -> None:
        self.steps = Steps(runner, feed)
        self._data = self.steps.run_all(feed)
        #: What each value stands for, which for a quantised one is floats.
        self.numbers = {value: decoded(value, data) for value, data in self._data.items()}
        self.neighbours = Neighbours(self.numbers)
        self.masks = scores_and_masks(runner.model)
        self._sources: dict[Value, Value] = {}
        self._copies: defaultdict[Value, list[Value]] = defaultdict(list)
        self._readers: defaultdict[frozenset[Value], list[Node]] = defaultdict(list)
        for node in self.steps.nodes:
            operands = [value for value in self.steps.variables(node) if value in self.numbers]
            peers = self._readers[self._place(operands)]
            twins = [peer.output for peer in peers[-_SIBLINGS:] if peer.op == node.op and peer.output in self.numbers]
            peers.append(node)
            if original := next((value for value in (*operands, *twins) if self._passes_on(node, value)), None):
                self._sources[node.output] = self.source(original)
                self._copies[self.source(original)].append(node.output)

    def _passes_on(self, node: Node, operand: Value) -> bool:
        before, after = self.numbers[operand], self.numbers.get(node.output)
        if form(before) is None or form(before) != form(after):
            return False
        return (is_conversion(node) and operand is node.input) or np.array_equal(before, self.numbers[node.output])

    def source(self, value: Value) -> Value:
        """Look through conversions, and through nodes that change nothing or repeat another on this feed."""
        return self._sources.get(value, value)

    def copies(self, value: Value) -> list[Value]:
        """Return the values that have the same source, this one first."""
        return [value, self.source(value), *self._copies[self.source(value)]]

    def _place(self, operands: list[Value]) -> frozenset[Value]:
        # Tools compute shapes and indices in many ways, so floats say more about where a node is.
        floats = [value for value in operands if form(data := self.numbers[value]) and data.dtype.kind == "f"]
        return frozenset(map(self.source, floats or operands))

    def readers(self, operands: list[Value]) -> list[Node]:
        """Return the nodes that read just these values."""
        return self._readers.get(self._place(operands), [])

    def clamped(self, value: Value) -> list[Value]:
        """Return the results of the Relu and Clip nodes that read a value. A quantiser's range may replace them."""
        return [node.output for node in self.readers([value]) if family(node) in ("Relu", "Clip")]

    def follows(self, later: Value, earlier: Value) -> bool:
        """Return True if a few nodes lead from one value to the other, so that a tool may have merged them."""
        values = {later}
        for _ in range(_AHEAD):
            values |= {read for value in values if value.raw_producer for read in value.raw_producer.operands}
        return earlier in values

    def distance(self, value: Value, got: Array, want: Array | None = None) -> float:
        return distance(self.numbers[value] if want is None else want, got, value in self.masks)

    def remainder(self, value: Value, want: Array, got: Array) -> float:
        """Return the least that is left of a difference in the next few values that all of it has to go through."""
        sides = [ChainMap({value: encoded(value, each, self._data[value].dtype)}, self._data) for each in (want, got)]
        least = self.distance(value, got, want)
        with suppress(RunError):
            for _ in range(_AHEAD):
                readers = [node for node in value.raw_readers.values() if node.op not in MEASURING]
                if value.is_output or len(readers) != 1 or readers[0].graph.parent or len(readers[0].results) != 1:
                    break
                value = readers[0].output
                want, got = (decoded(value, self._advance(readers[0], side)) for side in sides)
                if not form(want) or form(want) != form(got):
                    break
                least = min(least, self.distance(value, got, want))
        return least

    def _advance(self, node: Node, data: ChainMap[Value, Any]) -> Any:
        data.update(self.steps.run(node, data))
        return data[node.output]

    def recomputed(self, value: Value, given: Mapping[Value, Array], known: Container[Value]) -> Array:
        """Return what a value would be if these earlier ones held the given numbers, and the `known` stayed."""
        if value in given:
            return given[value]
        changed: Data = {}
        for operand, numbers in given.items():
            if not np.array_equal(numbers, self.numbers[operand]):
                changed[operand] = encoded(operand, numbers, self._data[operand].dtype)
        for node in self.steps.between(known, value)[0] if changed else ():
            if any(operand in changed for operand in node.reads):
                changed |= self.steps.run(node, ChainMap(changed, self._data))
        result: Array = decoded(value, changed[value]) if value in changed else self.numbers[value]
        return result
