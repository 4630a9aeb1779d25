"""Runs a model in true float16 arithmetic on one feed, and notes the values that do not fit.

A value that does not fit is kept in float32, so that one overflow hides no other. What float16 would have made of it
is followed beside it, until a node absorbs the infinity or turns it into a wrong result.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.compare.numerics.runner import Data, NodeRunner, is_random, obstacle, stored_array
from workbench.graph.data.dtypes import Array
from workbench.graph.nodes import Node, Value
from workbench.worker.process import RunError

LARGEST = float(np.finfo(np.float16).max)
#: Operators that make an inf or a NaN of a zero, and the input where it does harm.
_DIVISORS = {"Div": 1, "Log": 0, "Pow": 0, "Reciprocal": 0}
#: How many nodes back from a division the cause of a zero is looked for.
_LOOK_BACK = 8
#: Two results are the same up to this share of their size.
CLOSE = 1e-2


@dataclass(eq=False)
class Escape:
    """A value that leaves the range of float16 although what it is computed from does not."""

    value: Value
    #: Its producer, or for an input or a constant its first reader.
    node: Node
    is_underflow: bool
    #: The largest magnitude that became inf, or that became zero.
    magnitude: float
    #: The nodes that had to run in float32 because of it.
    widened: set[Node] = field(default_factory=set)
    #: The nodes that gave the right result in spite of it.
    absorbers: set[Node] = field(default_factory=set)
    #: The first value that it makes wrong, and what that then holds.
    harm: tuple[Value, str] | None = None
    #: For a constant that was clamped, the magnitude that it has instead.
    stored: float | None = None


def is_half(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype == np.float16


def narrowed(data: Array) -> Array:
    with np.errstate(over="ignore"):
        return data.astype(np.float16)


def too_large(data: Array) -> float:
    """Return the largest finite magnitude that float16 makes infinite, or 0."""
    return float(np.abs(data[np.isinf(narrowed(data)) & np.isfinite(data)]).max(initial=0))


def wrong_elements(want: Any, got: Any) -> Array:
    """Return the elements of `got` that are not close to those of `want`."""
    if not isinstance(got, np.ndarray):
        return np.empty(0)
    if got.shape != want.shape:
        return np.ones(1)
    if got.dtype.kind != "f":
        return np.asarray(got[got != want] != 0)
    x, y = want.astype(np.float64), got.astype(np.float64)
    sizes = np.abs(x[np.abs(x) <= LARGEST])
    return np.asarray(y[~np.isclose(y, x, CLOSE, CLOSE * sizes.mean() if sizes.size else 0, equal_nan=True)])


class Arithmetic:
    """The values of one run. Those in `wide` are declared float16 and hold float32."""

    def __init__(self, runner: NodeRunner, feed: Data) -> None:
        self._runner, self.data, self.wide = runner, dict(feed), set[Value]()
        for value in (value for value in feed if value.element == TensorProto.FLOAT16 and not is_half(feed[value])):
            self.widen(value, np.asarray(feed[value], np.float32))

    def widen(self, value: Value, data: Array) -> None:
        self.data[value] = data
        self.wide.add(value)

    def narrow(self, value: Value) -> Any:
        """Return a value in its declared type."""
        return narrowed(self.data[value]) if value in self.wide else self.data.get(value)

    def held(self, value: Value) -> Any:
        return self.data[value] if value in self.data else stored_array(value)

    def in_float16(self, node: Node, instead: Mapping[Value, Any] | None = None) -> Data:
        halves = {value: self.narrow(value) for value in node.reads if value in self.wide}
        return self._runner.run(node, ChainMap(dict(instead or {}), halves, self.data))

    def in_float32(self, node: Node, instead: Mapping[Value, Any] | None = None) -> Data:
        given = dict(instead or {})
        halves = (value for value in node.reads if value not in given and is_half(self.held(value)))
        data = ChainMap(given, {value: self.held(value).astype(np.float32) for value in halves}, self.data)
        if node.op == "Cast" and node.attributes.get("to") == TensorProto.FLOAT16:
            with np.errstate(over="ignore"):
                return {node.output: data.get(node.input, self.held(node.input)).astype(np.float32)}
        return self._runner.run(node, data)

    def run(self, kept: Collection[Node]) -> None:
        """Run every node in float16, apart from those that are kept in float32."""
        for node in self._runner.nodes:
            with suppress(RunError):
                results = self.in_float16(node)
                for value, data in (self.in_float32(node) if node in kept else {}).items():
                    if is_half(results.pop(value)):
                        self.widen(value, data)
                    else:
                        self.data[value] = data
                self.data |= results


class Search(Arithmetic):
    """A run that finds the escapes, and follows what each does to later values.

    `unconverted` gives the float32 data from which a float16 constant was made, or None.
    """

    def __init__(self, runner: NodeRunner, feed: Data, unconverted: Callable[[Value], Array | None]) -> None:
        super().__init__(runner, feed)
        self._unconverted = unconverted
        self.escapes: list[Escape] = []
        #: Why a node could not be examined.
        self.obstacles: dict[Node, str] = {}
        #: What float16 gives where that is a wrong infinity, and the escapes behind such values and the wide ones.
        self._spoiled: Data = {}
        self._causes: dict[Value, list[Escape]] = {}
        for value in [value for value in feed if value in self.wide and value.raw_readers]:
            self._store(value, self.data[value], next(iter(value.raw_readers.values())), [])
        for node in runner.nodes:
            try:
                self._visit(node)
            except RunError as error:
                self.obstacles[node] = obstacle(error)

    def _visit(self, node: Node) -> None:
        results = self.in_float16(node, {v: self._spoiled[v] for v in node.reads if v in self._spoiled})
        self.data |= results
        halves = [value for value, data in results.items() if is_half(data)]
        is_finite = all(np.isfinite(results[value]).all() for value in halves)
        if not is_finite:
            self._restore_constants(node)
        causes = self._causes_of(node.reads)
        if (causes or not is_finite) and not is_random(node):
            if node.bodies:
                right = self.in_float16(node)
                self.obstacles[node] = "an inf or a NaN goes in or comes out, and it cannot be run in float32"
            else:
                right = self.in_float32(node)
            if self._rescue_divisor(node, right):
                right, causes = self.in_float32(node), self._causes_of(node.reads)
            widening = self._causes_of(value for value in node.reads if value in self.wide)
            for escape in widening:
                escape.widened.add(node)
            for value, data in right.items():
                if value in halves:
                    self._store(value, data, node, widening)
                else:
                    self.data[value] = data
                self._follow(node, value, results[value], causes)

    def _causes_of(self, values: Iterable[Value]) -> list[Escape]:
        return list(dict.fromkeys(escape for value in values for escape in self._causes.get(value, ())))

    def _store(self, value: Value, data: Array, node: Node, causes: list[Escape]) -> None:
        """Round a float32 result to float16 if it fits."""
        self.wide.discard(value)
        self.data[value] = narrowed(data)
        if magnitude := too_large(data):
            self.widen(value, data)
            self._causes[value] = causes or [self._escape(value, node, False, magnitude)]
            if value.is_output:
                self._harm(self._causes[value], value, "inf")

    def _escape(self, value: Value, node: Node, is_underflow: bool, magnitude: float) -> Escape:
        self.escapes.append(Escape(value, node, is_underflow, magnitude, {node}))
        return self.escapes[-1]

    def _follow(self, node: Node, value: Value, got: Any, causes: list[Escape]) -> None:
        """Judge what float16 makes of a result, given inputs that are spoiled by these escapes."""
        wrong = wrong_elements(self.data[value], got)
        causes = list(dict.fromkeys([*self._causes.get(value, ()), *causes]))
        if not wrong.size or node.op == "IsInf":
            for escape in causes:
                escape.absorbers.add(node)
        elif not causes:
            self.obstacles[node] = "it gives an inf or a NaN in float16 only, so something inside it overflows"
        elif np.isinf(wrong).all() and not value.is_output and not any(escape.is_underflow for escape in causes):
            self._spoiled[value], self._causes[value] = got, causes
        else:
            kinds = {"NaN": np.isnan(wrong).any(), "inf": np.isinf(wrong).any(), "zeros": not wrong.any()}
            self._harm(causes, value, next((kind for kind, holds in kinds.items() if holds), "wrong numbers"))

    @staticmethod
    def _harm(causes: list[Escape], value: Value, kind: str) -> None:
        for escape in causes:
            escape.harm = escape.harm or (value, kind)

    def _restore_constants(self, node: Node) -> None:
        """Find the constants that were finite until they were converted."""
        for value in node.operands:
            data = None if value in self.data else self._unconverted(value)
            if data is not None and np.isinf(stored_array(value)).any() and too_large(data):
                self._store(value, data, node, [])

    def _rescue_divisor(self, node: Node, results: Data) -> bool:
        """Return True if the node divides by a number that is zero only in float16. The divisor is then widened."""
        divisor = node.operand(_DIVISORS[node.op]) if node.op in _DIVISORS else None
        if divisor is None or np.isfinite(results[node.output]).all():
            return False
        return self._rescue(divisor, node, _LOOK_BACK)

    def _rescue(self, value: Value, reader: Node, steps: int) -> bool:
        """Compute a value that holds zeros again in float32, and those before it. Return True if a zero goes away."""
        before, producer = self.held(value), value.raw_producer
        if value in self.wide:
            return any(escape.is_underflow for escape in self._causes.get(value, ()))
        if not steps or not isinstance(before, np.ndarray) or before.dtype.kind != "f" or before.all():
            return False
        if producer is None or producer.op == "Constant":
            data, node, causes = self._unconverted(value), reader, []
        elif producer.bodies or is_random(producer):
            return False
        else:
            rescued = [each for each in producer.operands if self._rescue(each, producer, steps - 1)]
            data, node, causes = self.in_float32(producer)[value], producer, self._causes_of(rescued)
        if data is None or not (lost := np.abs(data[before == 0])).any():
            return False
        if is_half(before):
            self.widen(value, data)
        else:
            self.data[value] = data
        self._causes[value] = causes or [self._escape(value, node, True, float(lost.max()))]
        for escape in self._causes[value]:
            escape.widened.add(node)
        return True
