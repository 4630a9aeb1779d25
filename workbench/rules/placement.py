"""One match of a rule's spelling, and what follows from it before any guard is asked."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from workbench.graph.nodes import Node, Value
from workbench.graph.operands import maker
from workbench.rules.alignment import Alignment
from workbench.rules.blockers import Blocker, Kind, escape
from workbench.rules.pattern import Pattern, similar_ops
from workbench.rules.terms import Call, Copy, Output, Spread, Term, Tested, Together, like


class Placement(NamedTuple):
    """One match of one spelling, with the nodes at its anchor and its root."""

    pattern: Pattern
    anchor: Node
    root: Node
    alignment: Alignment

    @property
    def results(self) -> tuple[Value, ...]:
        """The values that are replaced."""
        return self.alignment.roots or (self.pattern.result_of(self.root) or self.root.output,)


def escapes(placement: Placement) -> Iterator[Blocker]:
    """Return a blocker for each inner value that is also used outside the match."""
    nodes, shared, results = placement.alignment.nodes, placement.alignment.shared, placement.results
    inner = (v for node in sorted(nodes, key=lambda n: n.position) if node not in shared for v in node.results)
    return filter(None, (escape(value, nodes) for value in inner if value not in results))


def filled_in(term: Any, alignment: Alignment, done: dict[Term, Any]) -> Any:
    """Return a replacement with the matched nodes for each `like`, and the matched inputs for each `*variable`."""
    if not isinstance(term, Call | Output | Together):
        return term
    if term not in done:
        parts: list[Any] = []
        for part in term.parts:
            if isinstance(part, Spread) and part.variable is not None:
                parts += alignment.bindings[part.variable.name]
            else:
                parts.append(filled_in(part, alignment, done))
        if isinstance(term, Copy) and term.part is not None:
            nodes = alignment.runs.get(term.part) or maker(alignment.placed[term.part])
            done[term] = like(nodes, *parts, **term.attributes)
        elif isinstance(term, Call):
            done[term] = replace(term, operands=tuple(parts))
        else:
            done[term] = Output(parts[0], term.index) if isinstance(term, Output) else Together(tuple(parts))
    return done[term]


def most_mismatches(pattern: Pattern) -> int:
    """A pattern with families and conditions fits many nodes already, so it gets fewer mismatches than a formula."""
    return pattern.size if pattern.is_formula else max(pattern.size // 2, 1)


def is_near(pattern: Pattern, anchor: Node, alignment: Alignment, objected: bool) -> bool:
    """Return True if far more of the pattern matches than differs. Whether a rare operator is there weighs most."""
    swaps = [blocker for blocker in alignment.blockers if blocker.kind is Kind.OPERATOR]
    if not pattern.is_formula:
        is_doubtful = (alignment.cost and objected) or any(isinstance(b.term, Tested) for b in alignment.blockers)
        return not is_doubtful and alignment.evidence >= 2 * (alignment.cost + len(swaps))
    if anchor.op in pattern.anchor_ops:
        # One rare operator is half of a small pattern. That is too little if the other half is something unrelated.
        is_related = all(blocker.found in similar_ops(blocker.expected) for blocker in swaps)
        is_enough = pattern.is_rare and pattern.size <= 2 and alignment.cost == 1 and is_related
        return alignment.evidence >= alignment.cost * (1 if is_enough else 2)
    return not objected and alignment.evidence >= 2 * alignment.cost + (pattern.size > 3)
