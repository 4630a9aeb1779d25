"""A matcher that writes down each comparison that it makes, so that a person can follow its work."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.graph.nodes import Node, Value
from workbench.rules.alignment import Alignment
from workbench.rules.blockers import Blocker, origin_of
from workbench.rules.flattening import Flattening, Leaf
from workbench.rules.matcher import Matcher
from workbench.rules.pattern import Chain, Pattern
from workbench.rules.source_lines import expectation
from workbench.rules.terms import Call, Either, Named, Operand, Term, Tested, Variable, Wrapper, formula
from workbench.words import clip, listed

_WIDTH = 60


class Outcome(enum.StrEnum):
    YES = "yes"
    NO = "no"
    #: The matcher takes back its latest choice, and tries the next.
    BACK = "back"


@dataclass(frozen=True)
class Comparison:
    """One thing that the matcher or a guard did, with what was matched and bound after it."""

    outcome: Outcome
    text: str
    #: How deep in the pattern it is.
    depth: int = 0
    term: Term | None = None
    at: Node | None = None
    bindings: Mapping[str, str] = field(default_factory=dict)
    matched: tuple[Node, ...] = ()
    #: "file.py:LINE" of the guard or the `return` that said no.
    source: str | None = None


@dataclass
class Try:
    """The comparisons of one spelling, or of its key operator alone, with the graph from one node upwards."""

    pattern: Pattern
    term: Operand
    start: Value
    comparisons: list[Comparison] = field(default_factory=list)
    #: Each complete match, with the number of comparisons that had been made by then.
    matches: list[tuple[Alignment, int]] = field(default_factory=list)

    @property
    def progress(self) -> tuple[int, int]:
        """The most nodes and variables that matched at one time."""
        return max(((len(each.matched), len(each.bindings)) for each in self.comparisons), default=(0, 0))


def outline(term: Operand, width: int = _WIDTH) -> str:
    """Return a formula in about this many characters, with its deepest parts left out if need be."""
    texts = (formula(_pruned(term, depth)) for depth in range(12, 1, -1))
    return next((text for text in texts if len(text) <= width), clip(formula(_pruned(term, 1)), width))


def _pruned(term: Operand, depth: int) -> Operand:
    if not isinstance(term, Term) or not term.parts:
        return term
    if not depth:
        return Variable(term.name if isinstance(term, Named) else "…")
    if isinstance(term, Call):
        return Call(
            term.op, tuple(_pruned(part, depth - 1) for part in term.parts), term.attributes if depth > 3 else {}
        )
    if isinstance(term, Either):
        return Either(tuple(_pruned(part, depth - 1) for part in term.parts))
    return _pruned(term.inner, depth) if isinstance(term, Wrapper) else term


def _seen(value: Value) -> str:
    node = value.producer
    if value.is_constant:
        return f"the constant {outline(value.constant if value.scalar is None else value.scalar)}"
    return f"{node.op} ({node.label})" if node else origin_of(value)


class _Everywhere:
    def __contains__(self, _: object) -> bool:
        return True


class TracingMatcher(Matcher):
    """Adds a `Try` to `tries` for each place at which it is started. It allows no mismatch."""

    def __init__(self, tries: list[Try], pattern: Pattern, anchor: Node, *_: object) -> None:
        # It takes no shortcut past nodes that cannot lead to the anchor, since the mismatch may lie behind them.
        super().__init__(pattern, anchor, 0, _Everywhere())
        self._tries, self._depth = tries, 0
        #: The parts of a sum or product for which a reading of the graph had no operand.
        self._lacking: list[tuple[Operand, Flattening]] = []

    def align(self, term: Operand, value: Value) -> Iterator[Alignment]:
        current = Try(self.pattern, term, value)
        self._tries.append(current)
        self._depth = 0
        for found in super().align(term, value):
            current.matches.append((found, len(current.comparisons)))
            yield found

    def _note(self, outcome: Outcome, text: str, term: Operand, at: Node | None, state: Alignment) -> None:
        log = self._tries[-1].comparisons
        bindings = {name: "absent" if bound is None else outline(bound) for name, bound in state.bindings.items()}
        if log and log[-1].outcome is Outcome.NO:
            undone = [name for name, bound in log[-1].bindings.items() if bindings.get(name) != bound]
            back = "try the next choice" + (f", and forget {listed(undone)}" if undone else "")
            kept = {name: bound for name, bound in log[-1].bindings.items() if name not in undone}
            nodes = tuple(node for node in log[-1].matched if node in state.nodes)
            log.append(Comparison(Outcome.BACK, back, self._depth, None, None, kept, nodes))
        part = term if isinstance(term, Term) else None
        log.append(Comparison(outcome, text, self._depth, part, at, bindings, state.nodes))

    def _deeper(self, found: Iterator[Alignment]) -> Iterator[Alignment]:
        """Yield the same, with the comparisons that lead to each one level deeper."""
        outer = self._depth
        self._depth = outer + 1
        for state in found:
            self._depth = outer
            yield state
            self._depth = outer + 1
        self._depth = outer

    def _term(self, term: Operand, value: Value | None, reader: Node | None, state: Alignment) -> Iterator[Alignment]:
        log = self._tries[-1].comparisons
        before, matched = len(log), False
        for found in super()._term(term, value, reader, state):
            if len(log) == before and term is not None:
                self._note(Outcome.YES, self._agreement(term, value, state), term, reader, found)
            matched = True
            yield found
            before = len(log)
        if not matched and len(log) == before:
            seen, node = _seen(value) if value else "no input", value.producer if value else None
            if isinstance(term, Call) and node and node.op == term.op and term is self.pattern.key:
                seen += f", and not {self.anchor.label}, at which this try started"
            self._note(Outcome.NO, f"expected {outline(term)}, found {seen}", term, node or reader, state)

    def _agreement(self, term: Operand, value: Value | None, state: Alignment) -> str:
        if value is None:
            return f"{outline(term)} is absent, as it may be"
        if not isinstance(term, Term):
            return f"the constant is {outline(term)}"
        is_new = isinstance(term, Variable) and term.name not in state.bindings
        return f"bind {outline(term)} to {value.name}" if is_new else f"{outline(term)} is {value.name} again"

    def _call(self, term: Call, value: Value, reader: Node | None, state: Alignment) -> Iterator[Alignment]:
        node = value.producer
        if node and node.op in term.ops and (term is not self.pattern.key or node is self.anchor):
            self._note(Outcome.YES, f"{term.op} is {node.label}", term, node, state.covering([node]))
        return self._deeper(super()._call(term, value, reader, state))

    def _test(self, term: Tested, value: Value, state: Alignment) -> Iterator[Alignment]:
        for found in super()._test(term, value, state):
            self._note(
                Outcome.YES, f"{value.name} passes the test: {expectation(term.test)}", term, value.producer, found
            )
            yield found

    def _attribute(
        self, term: Call, name: str, wanted: Any, node: Node, states: Iterator[Alignment]
    ) -> Iterator[Alignment]:
        for found in super()._attribute(term, name, wanted, node, states):
            self._note(Outcome.YES, f"its {name} is {formula(node.attribute(name))}", term, node, found)
            yield found

    def _chain(self, term: Call, value: Value, reader: Node | None, state: Alignment) -> Iterator[Alignment]:
        log, lacking = self._tries[-1].comparisons, list[tuple[Operand, Flattening]]()
        before, self._lacking = len(log), lacking
        yield from super()._chain(term, value, reader, state)
        if len(log) == before and lacking and (closest := max(lacking, key=lambda pair: len(pair[1].nodes)))[1].nodes:
            item, flattening = closest
            operands = listed([_seen(leaf.value) for leaf in flattening.leaves])
            text = f"expected {outline(item)} among the operands of {outline(term)}, found {operands}"
            self._note(Outcome.NO, text, term, flattening.nodes[0], state.covering(flattening.nodes))

    def _has_candidate(self, item: Operand, sign: int, flattening: Flattening) -> bool:
        if not (found := super()._has_candidate(item, sign, flattening)):
            self._lacking.append((item, flattening))
        return found

    def _items(
        self,
        term: Call,
        chain: Chain,
        items: Sequence[tuple[Operand, int]],
        leaves: tuple[Leaf, ...],
        top: Node | None,
        state: Alignment,
    ) -> Iterator[Alignment]:
        found = super()._items(term, chain, items, leaves, top, state)
        if items is not chain.items:
            return found
        if len(leaves) < sum(not (isinstance(item, Variable) and item.optional) for item, _ in items):
            return found
        names = [("1 / " if leaf.sign < 0 else "") + outline(leaf.value.scalar or leaf.value) for leaf in leaves]
        kind = "product" if chain.is_product else "sum"
        reading = f"the {kind} of {listed(names)}" if names[1:] else f"{names[0]} alone"
        self._note(Outcome.YES, f"for {outline(term)}, read {reading}", term, top, state)
        return self._deeper(found)

    def _numbers(
        self, term: Call, chain: Chain, leaves: tuple[Leaf, ...], top: Node | None, state: Alignment
    ) -> Iterator[Alignment]:
        log = self._tries[-1].comparisons
        before = len(log)
        for found in super()._numbers(term, chain, leaves, top, state):
            if chain.scalar:
                name = chain.scalar[0].name
                self._note(Outcome.YES, f"{name} is {formula(found.bindings[name])}", term, top, found)
            elif leaves:
                self._note(Outcome.YES, f"its numbers make {formula(chain.coefficient)}", term, top, found)
            before = -1
            yield found
        if len(log) == before:
            left = listed([_seen(leaf.value) for leaf in leaves])
            self._note(Outcome.NO, f"expected only numbers to be left over, found {left}", term, top, state)

    def _mismatch_fits(self, state: Alignment) -> bool:
        """Have every mismatch put into words, though none fits."""
        return True

    def _with_mismatch(self, state: Alignment, blocker: Blocker, term: Operand, cost: int = 1) -> Iterator[Alignment]:
        self._note(Outcome.NO, f"expected {blocker.expected}, found {blocker.found}", term, blocker.at, state)
        return iter(())
