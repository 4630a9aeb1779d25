"""Runs the region check on each place where two models differ, to learn what equal outputs would leave open.

Two models can agree on every feed because no feed reaches a change. If a region differs, that does not make the second
model wrong, since it may never get such inputs. It is a doubt: the model check then searches harder, and cannot pass.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from workbench.check import flow
from workbench.check.feeds.limits import thresholds
from workbench.check.regions.runner import RegionRunner
from workbench.check.regions.sides import Sides, cut
from workbench.check.regions.trial import Outcome
from workbench.check.verdict import Check, Clues, Verdict
from workbench.graph import operators
from workbench.graph.correspondence import Change, Correspondence
from workbench.graph.data.dtypes import FLOATS
from workbench.graph.model import Model
from workbench.graph.nodes import Graph, Node, Value

#: A difference is followed through this many later regions, any of which may make up for it.
_LATER_REGIONS = 3
#: Operators whose results have a limited range, on which a tool may rely.
_LIMITING = operators.UNARY | flow.MOVING | {"Cast", "Max", "MaxPool", "Min", "Softmax"}
#: How many nodes upstream are searched for a second input that the first is computed from.
_SEARCHED = 96
#: After this many doubts no further region is run.
_ENOUGH_DOUBTS = 4


@dataclass(frozen=True)
class Doubt:
    """A reason why equal outputs do not show that two models are equal."""

    text: str
    clues: Clues
    #: Whether the changed nodes give other values on the samples themselves. Then rounding is not what moved an output.
    differs_on_sample: bool = False


@dataclass
class Findings:
    doubts: list[Doubt] = field(default_factory=list)
    #: Bodies with changes that no region check has settled, so that a feed has to run them.
    bodies: list[Graph] = field(default_factory=list)


def examine_changes(runner: RegionRunner, first: Model, pairs: Correspondence, relative: float) -> Findings:
    return _Examination(runner, first, pairs, relative).findings()


class _Examination:
    def __init__(self, runner: RegionRunner, first: Model, pairs: Correspondence, relative: float) -> None:
        self._runner, self._first, self._pairs, self._relative = runner, first, pairs, relative
        self._backward = {theirs: ours for ours, theirs in pairs.forward.items()}
        self._used = flow.upstream(first.main.outputs, shapes_too=True)
        self._found = Findings()
        #: Paired values that are known to differ, with the doubt that this raises and how many regions have had it.
        self._unequal: dict[Value, tuple[Doubt, int]] = {}
        self._queue: list[tuple[object, int, Change]] = []
        self._waiting: set[Node] = set()
        self._numbers = itertools.count()

    def findings(self) -> Findings:
        for change in self._pairs.changes:
            self._enqueue(change)
        while self._queue and len(self._found.doubts) < _ENOUGH_DOUBTS:
            change = heapq.heappop(self._queue)[2]
            self._waiting.difference_update(change[0])
            self._examine(change)
        return self._found

    def _given(self, change: Change) -> list[Value]:
        """Return the paired values of the first model that a change computes, and that its outputs depend on."""
        ours = [value for node in change[0] for value in node.results if value in self._pairs.forward]
        theirs = [self._backward[value] for node in change[1] for value in node.results if value in self._backward]
        return [value for value in dict.fromkeys([*ours, *theirs]) if value in self._used]

    def _enqueue(self, change: Change) -> None:
        if given := self._given(change):
            order = max(value.raw_producer.order if value.raw_producer else () for value in given)
            heapq.heappush(self._queue, (order, next(self._numbers), change))
            self._waiting.update(change[0])

    def _examine(self, change: Change) -> None:
        given, nodes = self._given(change), {*change[0], *change[1]}
        outputs = [v for v in given if _is_read_outside(v, nodes) or _is_read_outside(self._pairs.forward[v], nodes)]
        if not outputs:
            return
        opened = set(given)
        sides = self._sides(outputs, opened)
        outcome = self._runner.check(sides, self._relative)
        if outcome.check.verdict is Verdict.FAIL and not outcome.differs_on_sample and self._open_ranges(sides, opened):
            wider = self._runner.check(self._sides(outputs, opened), self._relative)
            outcome = wider if wider.check.verdict is Verdict.PASS else outcome
        check, graph = outcome.check, outputs[0].graph
        if check.verdict is Verdict.PASS:
            return
        if graph.parent:
            self._found.bodies.append(graph)
        # A difference from an earlier region stands unless this one is seen to make up for it.
        inherited = [self._unequal[v] for node in sides.old.nodes for v in node.results if v in self._unequal]
        if check.verdict is Verdict.UNCHECKED:
            self._add([doubt for doubt, _ in inherited] or [_doubt(outcome, sides)] * _is_blind(check))
            return
        doubt, regions = max(inherited, key=lambda pair: pair[1], default=(_doubt(outcome, sides), 0))
        if not outcome.differs_on_sample or regions >= _LATER_REGIONS:
            self._add([doubt])
            return
        wrong = {found.name for found in check.outputs if not found.agrees}
        self._follow([value for value in outputs if value.name in wrong] or outputs, doubt, regions + 1)

    def _add(self, doubts: Iterable[Doubt]) -> None:
        self._found.doubts += [doubt for doubt in dict.fromkeys(doubts) if doubt not in self._found.doubts]

    def _follow(self, values: Sequence[Value], doubt: Doubt, regions: int) -> None:
        """Mark what is computed from unequal values, up to the regions that are still to be examined."""
        for value in (todo := list(values)):
            if value in self._unequal:
                continue
            self._unequal[value] = doubt, regions
            if value.exits:
                self._add([doubt])
            for reader in (reader for reader in value.raw_readers.values() if reader not in self._waiting):
                twin = self._pairs.forward.get(reader.output) if reader.results else None
                # Other numbers can mean the same shape, as 0 and -1 do for Reshape.
                steers = reader.op in flow.MEASURING or value in flow.size_operands(reader)
                if twin and twin.raw_producer and (steers or value in flow.index_operands(reader)):
                    self._enqueue(([reader], [twin.raw_producer]))
                else:
                    todo += [result for result in reader.results if result in self._used]

    def _sides(self, outputs: Sequence[Value], opened: set[Value]) -> Sides:
        """Cut both models at the nearest paired values that are not opened, and not known to differ."""
        forward, backward = self._pairs.forward, self._backward

        def producer(value: Value, ours: Value | None) -> Node | None:
            is_input = ours is not None and ours not in opened and ours not in self._unequal
            return None if is_input or value.raw_fact.tensor else value.raw_producer

        while True:
            old = cut(self._first.header, outputs, lambda v: producer(v, v if v in forward else None))
            header = self._pairs.second.model.header
            new = cut(header, [forward[v] for v in outputs], lambda v: producer(v, backward.get(v)))
            mine, theirs = set(old.variables), {backward.get(value, value) for value in new.variables}
            # An input that only one side reads must not be varied apart from others that it is related to.
            sources = mine | theirs | {value for node in old.nodes for value in node.results}
            related = {found for value in mine ^ theirs for found in _path_from(sources, value)} - opened
            if not related and (lonely := {value for value in mine ^ theirs if value.element in FLOATS}):
                related = {found for value in mine & theirs for found in _path_from(lonely, value)} - opened
            if not related:
                counterparts = {value: backward[value] for value in new.variables if value in backward}
                return Sides(old, new, counterparts, held=frozenset(filter(flow.is_fill, mine | theirs)))
            opened |= related

    def _open_ranges(self, sides: Sides, opened: set[Value]) -> bool:
        """Open the float inputs that come from a Sigmoid or the like. Return True if there are any."""
        count, todo = len(opened), list(sides.old.variables)
        for value in todo:
            node = value.raw_producer
            if node and node.op in _LIMITING - flow.SELECTING and node.input.element in FLOATS and len(todo) < 32:
                opened.add(value)
                todo += [operand for operand in node.operands if operand.raw_fact.tensor is None]
        return len(opened) > count


def _is_read_outside(value: Value, nodes: set[Node]) -> bool:
    readers = value.raw_readers.values()
    return bool(value.exits) or any(reader not in nodes for reader in readers)


def _path_from(sources: set[Value], value: Value) -> set[Value]:
    """Return the values by which one is computed from other sources, or from constants alone; none if it is not."""
    if value.raw_fact.fixed:
        return {value}
    above = {value: None}
    for current in (todo := [value]):
        node = current.raw_producer
        if node and node.op not in flow.MEASURING and node.is_pure and (current is value or current not in sources):
            fresh = [read for read in node.reads if read not in above and read.raw_fact.tensor is None]
            above |= dict.fromkeys(fresh)
            todo += fresh[: max(_SEARCHED - len(todo), 0)]
    reached = [found for found in above if found in sources and found is not value]
    path = flow.downstream(reached, lambda node, _: any(result in above for result in node.results))
    return set(path) - set(reached)


def _is_blind(check: Check) -> bool:
    """Return True if a region ran and showed nothing. One that draws at random is left to the model check."""
    return check.inconclusive and not any(found.random for found in check.outputs)


def _doubt(outcome: Outcome, sides: Sides) -> Doubt:
    check, nodes = outcome.check, [*sides.old.nodes, *sides.new.nodes]
    # Where a whole table is computed from constants, the place of the difference tells the row.
    rows = [] if sides.old.variables else [i for found in check.outputs if not found.agrees for i in found.index]
    clues = check.clues + Clues(tuple(sorted(rows, reverse=True)), tuple(thresholds(nodes)), insistent=True)
    if check.verdict is Verdict.FAIL:
        text = f"no input showed the effect of a change. With the changed nodes alone, {check.reason}"
    else:
        text = f"with the changed nodes alone, {check.reason}"
    return Doubt(text, clues, outcome.differs_on_sample)
