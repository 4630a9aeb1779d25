"""Matches a pattern against the graph, allowing a budget of mismatches.

With a budget of zero it finds the sites where a rule fires. With more it finds near misses, and each mismatch becomes a
blocker.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from workbench.graph import operators
from workbench.graph.data.dtypes import FLOATS
from workbench.graph.data.facts import show
from workbench.graph.nodes import UNKNOWN, Node, Value
from workbench.graph.operands import same_operand
from workbench.rules.alignment import Alignment
from workbench.rules.blockers import Blocker, Kind, computed_settings, interposed, not_constant, origin_of
from workbench.rules.constants import MISSING, Leftovers, same_number, same_setting
from workbench.rules.flattening import INTERPOSERS, Flattening, Leaf, flattenings
from workbench.rules.guards import call_with, parameters
from workbench.rules.pattern import Chain, Pattern
from workbench.rules.source_lines import expectation, returning_line
from workbench.rules.terms import (
    Call,
    Either,
    Family,
    Named,
    Operand,
    Output,
    Role,
    Shared,
    Spread,
    Term,
    Tested,
    Together,
    Variable,
    bare,
    formula,
    is_condition,
    is_optional,
)

#: After this many steps for one spelling at one anchor, no further mismatches are tried.
_MAX_EFFORT = 4000
#: A further root is looked for among this many nodes below what has been matched.
_MAX_BELOW = 64
#: Stands for the first input of a node inside a run.
_ANYTHING = Spread()
_NEWER_NAMES = {(op, old): new for (op, new), old in operators.RENAMED.items()}


class Matcher:
    """Matches one pattern, with the pattern's key operator on the node `anchor`.

    `below` holds the nodes that may lie between the key and the root. `reserved` is the part of the budget that the key
    and its operands need.
    """

    def __init__(
        self, pattern: Pattern, anchor: Node, budget: int, below: Container[Node] | None = None, reserved: int = 0
    ) -> None:
        self.pattern, self.anchor, self.budget, self.reserved = pattern, anchor, budget, reserved
        self._below = (anchor,) if below is None else below
        self._effort = 0
        self._flattenings: dict[tuple[Term, Value, Node | None, int], list[Flattening]] = {}

    def align(self, term: Operand, value: Value) -> Iterator[Alignment]:
        return self._term(term, value, None, Alignment({}, {}))

    def _budget_left(self, state: Alignment) -> int:
        """Return how many more mismatches are allowed here, which is 0 once the search has taken too long."""
        reserved = 0 if self.pattern.key in state.placed else self.reserved
        return self.budget - state.cost - reserved if self._effort < _MAX_EFFORT else 0

    def _mismatch_fits(self, state: Alignment) -> bool:
        """Return True if another mismatch still fits the budget, or may be one that is already counted."""
        return state.cost < self.budget or bool(state.blockers)

    def _with_mismatch(self, state: Alignment, blocker: Blocker, term: Operand, cost: int = 1) -> Iterator[Alignment]:
        if any(known.kind is blocker.kind and known.at is blocker.at for known in state.blockers):
            yield state
        elif cost <= self._budget_left(state):
            blocker = replace(blocker, term=term) if isinstance(term, Term) else blocker
            yield state._replace(blockers=(*state.blockers, blocker), cost=state.cost + cost)

    def _with_mismatches(self, state: Alignment, blockers: Sequence[Blocker], term: Operand) -> Alignment | None:
        result: Alignment | None = state
        for blocker in blockers:
            result = result and next(self._with_mismatch(result, blocker, term), None)
        return result

    def _term(self, term: Operand, value: Value | None, reader: Node | None, state: Alignment) -> Iterator[Alignment]:
        self._effort += 1
        if isinstance(term, Variable) and value is not None:
            yield from self._variable(term, value, reader, state)
        elif not self._can_be(term, value):
            return
        elif isinstance(term, Call) and value is not None:
            if term in self.pattern.around_key and value.producer not in self._below:
                return
            if state.placed.get(term) is value:
                yield state
            elif term in state.placed and not self.pattern.is_formula and not _is_behind_extra(reader, state):
                # What `...` or a family leaves open could differ between two nodes.
                expected = f"{state.placed[term].name!r}, as elsewhere in the pattern"
                yield from self._with_mismatch(state, Blocker(Kind.WIRING, reader, expected, repr(value.name)), term)
            elif isinstance(term, Family) and term.repeats:
                yield from self._run(term, value, reader, state.placing(term, value))
            # Integer division truncates, so it is no product and matches only as it is written.
            elif (chain := self.pattern.chains.get(term)) and (not chain.divides or value.element in FLOATS):
                yield from self._chain(term, value, reader, state.placing(term, value))
            else:
                yield from self._call(term, value, reader, state.placing(term, value))
        elif isinstance(term, Either):
            for choice in term.choices:
                yield from self._term(choice, value, reader, state)
        elif value is None or term is None:
            yield from self._absent(term, value, reader, state)
        elif isinstance(term, Named):
            for found in self._term(term.inner, value, reader, state):
                meant = found.runs.get(bare(term)) or _value_of(term, found, value)
                yield found.bound(term.name, found.bindings.get(term.name, meant))
        elif isinstance(term, Shared):
            for found in self._term(term.inner, value, reader, state):
                yield found._replace(shared=found.shared + found.nodes[len(state.nodes) :])
        elif isinstance(term, Tested):
            for found in self._term(term.inner, value, reader, state):
                yield from self._test(term, value, found)
        elif isinstance(term, Output):
            if (node := value.producer) and node.outputs[term.index : term.index + 1] == (value,):
                yield from self._term(term.inner, node.output, reader, state)
        elif isinstance(term, Together):
            for found in self._term(term.roots[0], value, reader, state):
                yield from self._further_roots(term.roots[1:], found._replace(roots=(value,)))
        elif term is _ANYTHING:
            yield state
        else:
            yield from self._literal(term, value, reader, state)

    def _can_be(self, term: Operand, value: Value | None) -> bool:
        """Return False if the value's operator rules out a match. This shortcut applies only with a budget of zero."""
        ops = None if self.budget or not isinstance(term, Term) else self.pattern.producer_ops.get(term)
        return ops is None or (value is not None and (node := value.producer) is not None and node.op in ops)

    def _test(self, term: Tested, value: Value, state: Alignment) -> Iterator[Alignment]:
        own, *names = parameters(term.test)
        arguments = {name: given(self.pattern.variables.get(name), state.bindings.get(name)) for name in names}
        ask = partial(call_with, term.test, {**arguments, own: (value := _value_of(term, state, value))})
        try:
            answer = ask()
        except Exception:
            # In a near miss the test may meet nodes that it was not written for.
            if state.cost:
                return
            raise
        if answer and not isinstance(answer, Blocker):
            yield state
        elif self._mismatch_fits(state):
            if not isinstance(answer, Blocker):
                line = returning_line(term.test, ask)
                answer = Blocker(Kind.GUARD, None, expectation(term.test), repr(value), value, source=line)
            yield from self._with_mismatch(state, replace(answer, at=answer.at or value.producer or self.anchor), term)

    def _further_roots(self, roots: Sequence[Operand], state: Alignment) -> Iterator[Alignment]:
        """Match the other roots at the results of matched nodes, or at nodes that read what has been matched."""
        if not roots:
            yield state
            return
        values = [value for node in state.nodes for value in (*node.results, *node.operands) if not value.is_constant]
        nodes = dict.fromkeys(state.nodes)
        for value in values:
            fresh = [r for r in value.readers if r not in nodes and r.graph is self.anchor.graph]
            nodes |= dict.fromkeys(fresh := fresh[: max(len(state.nodes) + _MAX_BELOW - len(nodes), 0)])
            values += [result for node in fresh if node.op in self.pattern.ops for result in node.results]
        for value in (result for node in nodes for result in node.results if result not in state.roots):
            for found in self._term(roots[0], value, None, state) if self._is_like(roots[0], value, state) else ():
                yield from self._further_roots(roots[1:], found._replace(roots=(*state.roots, value)))

    def _is_like(self, root: Operand, value: Value, state: Alignment) -> bool:
        """Return False if a root cannot be this value: its operator is another, or it has been placed elsewhere."""
        if not isinstance(root, Term) or value.producer is None:
            return False
        placed = state.placed.get(bare(root), value)
        return placed.producer is value.producer and value.producer.op in self.pattern.producer_ops.get(root, ())

    def _run(self, term: Family, value: Value, reader: Node | None, state: Alignment) -> Iterator[Alignment]:
        """Yield the matches in which the run has one node, then two, and so on."""
        link = replace(term, operands=(_ANYTHING, *term.operands[1:]))
        while (node := value.producer) and node.op in term.ops:
            state = state._replace(runs={**state.runs, term: (node, *state.runs.get(term, ()))})
            yield from self._call(term, value, reader, state)
            longer = next((found for found in self._call(link, value, reader, state) if found.cost == state.cost), None)
            if longer is None:
                return
            state, value, reader = longer, node.input, node
        if term not in state.runs or (node and node.op in INTERPOSERS):
            yield from self._call(term, value, reader, state)

    def _absent(self, term: Operand, value: Value | None, reader: Node | None, state: Alignment) -> Iterator[Alignment]:
        if value is None and term is None:
            yield state
        elif value is None and isinstance(term, Variable) and term.optional:
            yield state.bound(term.name, term.default)
        else:
            expected = "no further input" if term is None else f"an input for {formula(term)}"
            yield from self._with_mismatch(
                state, Blocker(Kind.WIRING, reader, expected, repr(value.name) if value else "none"), term
            )

    def _literal(self, term: Any, value: Value, reader: Node | None, state: Alignment) -> Iterator[Alignment]:
        data, expected = value.constant, np.asarray(term)
        if data is None:
            blocker = not_constant(reader, value, f"the constant {formula(term)}")
        elif (
            data.size == expected.size
            and (data.size == 1 or data.shape == expected.shape)
            and all(same_number(a, b, value.element) for a, b in zip(data.ravel().tolist(), expected.ravel().tolist()))
        ):
            yield state.credited()
            return
        else:
            blocker = Blocker(
                Kind.CONSTANT, reader, formula(term), formula(data.item() if data.size == 1 else data), value
            )
        yield from self._with_mismatch(state, blocker, None)

    def _variable(self, term: Variable, value: Value, reader: Node | None, state: Alignment) -> Iterator[Alignment]:
        if term.role is not Role.ANY and not value.is_constant:
            blocker = not_constant(reader, value, f"a constant for {term.name}")
            yield from self._with_mismatch(state, blocker, term, MISSING if _is_activation(value) else 1)
        elif term.role is Role.SCALAR and value.scalar is None:
            blocker = Blocker(Kind.SHAPE, reader, f"one number for {term.name}", f"shape {show(value.shape)}", value)
            yield from self._with_mismatch(state, blocker, term)
        elif term.role is Role.SCALAR:
            yield from self._setting(term, value.scalar, Kind.CONSTANT, reader, state)
        elif term.name not in state.bindings:
            yield state.bound(term.name, value)
        elif isinstance(known := state.bindings[term.name], Value) and same_operand(known, value):
            yield state.credited()
        elif self._mismatch_fits(state):
            yield from self._other_value(term, known, value, reader, state)

    def _other_value(
        self, term: Variable, known: Any, value: Value, reader: Node | None, state: Alignment
    ) -> Iterator[Alignment]:
        """Handle a variable that meets a second value, which may differ from the first only by a Cast or Identity."""
        ours, theirs = _ancestry(value), _ancestry(known) if isinstance(known, Value) else []
        common = next((ancestor for ancestor in ours if ancestor in theirs), None)
        if common is None:
            expected = f"{formula(known)!r}, as elsewhere in the pattern"
            blocker = Blocker(Kind.WIRING, reader, expected, repr(value.name), value)
            # A small pattern says little more than that two operands are the same, so this mismatch costs more there.
            yield from self._with_mismatch(state, blocker, term, MISSING if self.pattern.size <= 3 else 1)
            return
        between = [v.producer for v in ours[: ours.index(common)] + theirs[: theirs.index(common)] if v.producer]
        if found := self._with_mismatches(state.bound(term.name, common), [interposed(node) for node in between], term):
            yield found.covering(between, len(between)).credited()

    def _setting(
        self, term: Variable, found: Any, kind: Kind, node: Node | None, state: Alignment
    ) -> Iterator[Alignment]:
        """Bind a variable to a number or an attribute."""
        if term.name not in state.bindings:
            yield state.bound(term.name, found)
        elif same_setting(known := state.bindings[term.name], found):
            yield state
        else:
            expected = f"{term.name}={formula(known)}, as elsewhere in the pattern"
            yield from self._with_mismatch(state, Blocker(kind, node, expected, f"{term.name}={formula(found)}"), term)

    def _call(self, term: Call, value: Value, reader: Node | None, state: Alignment) -> Iterator[Alignment]:
        node, spare = value.producer, self._budget_left(state)
        if node is not None and (node.output is not value or (reader is not None and node.graph is not reader.graph)):
            node = None
        placeable = node is not None and (term is not self.pattern.key or node is self.anchor)
        if node and placeable and node.op in term.ops:
            states: Iterator[Alignment] = iter((state.covering([node]),))
            for name, wanted in term.attributes.items():
                states = self._attribute(term, name, wanted, node, states)
            for found in states:
                yield from self._operands(term, node, found)
            return
        if not spare and not state.blockers:
            return
        if node and reader and node.op in INTERPOSERS and not value.is_constant:
            for found in self._with_mismatch(state.covering([node], 1), interposed(node), term):
                yield from self._term(term, node.input, node, found)
        needed = sum(
            part is not None and not is_optional(part) and not isinstance(part, Spread) for part in term.operands
        )
        if node and placeable and len(node.operands) >= needed and not value.is_constant:
            for found in self._with_mismatch(
                state.covering([node], 1), Blocker(Kind.OPERATOR, node, term.op, node.op), term
            ):
                yield from self._operands(term, node, found)
        if reader and term is not self.pattern.key and term.operands and spare >= MISSING and not _starts_open(term):
            blocker = Blocker(
                Kind.OPERATOR, reader, f"{term.op} before it", node.op if node else origin_of(value), value
            )
            for found in self._with_mismatch(state, blocker, term, MISSING):
                yield from self._term(term.operands[0], value, reader, found)

    def _attribute(
        self, term: Call, name: str, wanted: Any, node: Node, states: Iterator[Alignment]
    ) -> Iterator[Alignment]:
        found = _attribute_of(node, name)
        for state in states:
            if found is UNKNOWN:
                yield from self._with_mismatch(state, computed_settings(node, name)[0], term)
            elif isinstance(wanted, Variable):
                yield from self._setting(
                    wanted, wanted.default if found is None else found, Kind.ATTRIBUTE, node, state
                )
            elif _setting_fits(node, name, wanted, found):
                yield state
            else:
                expected = f"{name}{': ' if is_condition(wanted) else '='}{formula(wanted)}"
                blocker = Blocker(Kind.ATTRIBUTE, node, expected, f"{name}={formula(found)}")
                yield from self._with_mismatch(state, blocker, term)

    def _operands(self, term: Call, node: Node, state: Alignment) -> Iterator[Alignment]:
        """Inputs that the pattern does not mention must be absent, unless they are attributes at some opset."""
        if any(isinstance(part, Spread) and part is not _ANYTHING for part in term.operands):
            yield from self._spread(term.operands, node, 0, state)
            return
        count = len(term.operands)
        pairs = list(zip(term.operands, node.inputs + (None,) * count))
        if len(node.inputs) > count and node.op in term.ops:
            pairs += [(None, value) for value in _unmentioned_inputs(term, node)]
        yield from self._pairs(pairs, node, state)
        if (node.op if isinstance(term, Family) else term.op) in operators.COMMUTATIVE and len(pairs) == 2:
            yield from self._pairs([(pairs[0][0], pairs[1][1]), (pairs[1][0], pairs[0][1])], node, state)

    def _spread(self, parts: Sequence[Operand], node: Node, start: int, state: Alignment) -> Iterator[Alignment]:
        """Match the inputs from `start` on, in order. Each spread takes as many of them as the other parts leave."""
        inputs = node.inputs
        if not parts:
            yield from [state] if start >= len(inputs) else []
        elif not isinstance(first := parts[0], Spread) or first is _ANYTHING:
            for found in self._term(first, inputs[start] if start < len(inputs) else None, node, state):
                yield from self._spread(parts[1:], node, start + 1, found)
        else:
            for end in range(start, len(inputs)) if parts[1:] else [len(inputs)]:
                for found in self._spread(parts[1:], node, end, state):
                    if first.variable is None:
                        yield found
                    elif found.bindings.get(first.variable.name, inputs[start:end]) == inputs[start:end]:
                        yield found.bound(first.variable.name, inputs[start:end])

    def _pairs(
        self, pairs: Sequence[tuple[Operand, Value | None]], node: Node, state: Alignment
    ) -> Iterator[Alignment]:
        if not pairs:
            yield state
            return
        (term, value), *rest = pairs
        for found in self._term(term, value, node, state):
            yield from self._pairs(rest, node, found) if rest else (found,)

    def _chain(self, term: Call, value: Value, reader: Node | None, state: Alignment) -> Iterator[Alignment]:
        chain = self.pattern.chains[term]
        # A fault that is already counted costs nothing when it is met again.
        key = (term, value, reader, max(self._budget_left(state), bool(state.blockers)))
        if key not in self._flattenings:
            self._flattenings[key] = list(flattenings(chain, *key[1:]))
        for flattening in self._flattenings[key]:
            self._effort += 1
            if not all(self._has_candidate(item, sign, flattening) for item, sign in chain.items):
                continue
            start = self._with_mismatches(state, flattening.blockers, term)
            if start is not None:
                start = start.covering(flattening.nodes, len({blocker.at for blocker in flattening.blockers}))
                top = flattening.nodes[0] if flattening.nodes else reader
                yield from self._items(term, chain, chain.items, flattening.leaves, top, start)

    def _has_candidate(self, item: Operand, sign: int, flattening: Flattening) -> bool:
        return is_optional(item) or any(
            leaf.sign == sign and self._can_be(item, leaf.value) for leaf in flattening.leaves
        )

    def _items(
        self,
        term: Call,
        chain: Chain,
        items: Sequence[tuple[Operand, int]],
        leaves: tuple[Leaf, ...],
        top: Node | None,
        state: Alignment,
    ) -> Iterator[Alignment]:
        if not items:
            yield from self._numbers(term, chain, leaves, top, state)
            return
        item, sign = items[0]
        if len(leaves) < len(items) and len(leaves) < sum(not is_optional(other) for other, _ in items):
            return
        for index, leaf in enumerate(leaves):
            if leaf.sign == sign and leaf not in leaves[:index]:
                for found in self._term(item, leaf.value, leaf.reader, state):
                    yield from self._items(term, chain, items[1:], leaves[:index] + leaves[index + 1 :], top, found)
        if isinstance(item, Variable) and item.optional:
            yield from self._items(term, chain, items[1:], leaves, top, state.bound(item.name, item.default))

    def _numbers(
        self, term: Call, chain: Chain, leaves: tuple[Leaf, ...], top: Node | None, state: Alignment
    ) -> Iterator[Alignment]:
        rest = Leftovers(chain, leaves)
        if chain.scalar and rest.numbers and not rest.strays:
            variable, sign = chain.scalar
            if (found := rest.scalar(sign)) is not None:
                yield from self._setting(variable, found, Kind.CONSTANT, top, state.credited())
        elif chain.scalar and chain.scalar[0].optional and not leaves:
            yield state.bound(chain.scalar[0].name, chain.scalar[0].default)
        elif rest.equal_coefficient:
            yield state.credited() if leaves else state
        elif self._mismatch_fits(state) and (mismatch := rest.mismatch(top)):
            yield from self._with_mismatch(state, mismatch[0], term, mismatch[1])


def _unmentioned_inputs(term: Call, node: Node) -> list[Value]:
    """Return the inputs after the term's operands, except for those that are attributes at some opset."""
    names = node.signature.inputs if node.signature else ()
    settings = operators.ever_attributes(node.op) | term.attributes.keys()
    later = enumerate(node.inputs[len(term.operands) :], len(term.operands))
    return [value for index, value in later if value and (index >= len(names) or names[index] not in settings)]


def _attribute_of(node: Node, name: str) -> Any:
    """Return an attribute in the form that a pattern compares, in which equal values mean the same."""
    name = _NEWER_NAMES.get((node.op, name), name)
    found = node.attribute(name)
    if name == "axes" and node.op in operators.REDUCTIONS and found in (None, ()):
        # Without axes one reduction covers all of them, and another none.
        return () if node.attribute("noop_with_empty_axes") else None
    if found is None and node.signature is None and (spec := operators.first_signature(node.op)):
        return node.from_front(name, spec.defaults.get(name))
    return found


def _is_activation(value: Value, depth: int = 3) -> bool:
    """Return True if the value is computed so deep in the model that nobody would expect it to be a constant."""
    node = None if value.fact.fixed or value.shape in ((), (1,)) else value.producer
    return node is not None and (not depth or any(_is_activation(operand, depth - 1) for operand in node.operands))


def given(variable: Variable | None, bound: Any) -> Any:
    """Return what a guard gets for a variable: for one that is annotated with `Constant`, its data."""
    return (
        bound.constant
        if variable is not None and variable.role is Role.CONSTANT and isinstance(bound, Value)
        else bound
    )


def _setting_fits(node: Node, name: str, wanted: Any, found: Any) -> bool:
    if (node.op, found) == ("Pad", None) and name in ("constant_value", "value"):
        found = 0
    if isinstance(wanted, int | float) and isinstance(found, tuple) and len(found) == 1 and node.op in ("Pad", "TopK"):
        # One number became a tensor of one element when it became an input.
        (found,) = found
    if isinstance(wanted, Set):
        return any(_setting_fits(node, name, choice, found) for choice in wanted)
    if callable(wanted):
        return bool(wanted(found))
    return same_setting(node.from_front(name, tuple(wanted) if isinstance(wanted, list) else wanted), found)


def _is_behind_extra(reader: Node | None, state: Alignment) -> bool:
    return any(blocker.kind is Kind.INTERPOSED and blocker.at is reader for blocker in state.blockers)


def _starts_open(term: Call) -> bool:
    return isinstance(term.operands[0], Spread)


def _value_of(term: Term, state: Alignment, reached: Value) -> Value:
    """Return the value that a part stands for. Past an interposed node, that is the value behind it."""
    placed = state.placed.get(bare(term), reached)
    return reached if placed.raw_producer is reached.raw_producer else placed


def _ancestry(value: Value) -> list[Value]:
    chain = [value]
    while len(chain) < 4 and (node := chain[-1].source(*INTERPOSERS)):
        chain.append(node.input)
    return chain
