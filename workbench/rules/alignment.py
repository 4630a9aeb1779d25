"""The record of a partial or complete match: which nodes and values the parts of a pattern stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from workbench.graph.nodes import Node, Value
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.terms import Term


class Alignment(NamedTuple):
    """One state of the matcher's search. It is a tuple because the matcher creates very many."""

    bindings: dict[str, Any]
    placed: dict[Term, Value]
    nodes: tuple[Node, ...] = ()
    #: The nodes that may have readers outside the pattern.
    shared: tuple[Node, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    cost: int = 0
    #: How many operators, constants and repeated variables match the pattern.
    evidence: int = 0
    #: The nodes of each run, in the order in which they are computed.
    runs: Mapping[Term, tuple[Node, ...]] = MappingProxyType({})
    #: The values that a pattern with several roots replaces.
    roots: tuple[Value, ...] = ()

    @property
    def rank(self) -> tuple[int, int, int, int]:
        """Return a sort key: fewest mismatches first, then most matched parts, then the simplest kinds of blocker."""
        complexity = sum({Kind.INTERPOSED: 0, Kind.OPERATOR: 1}.get(blocker.kind, 2) for blocker in self.blockers)
        return self.cost, -self.evidence, -len(self.nodes), complexity

    # These build the tuple by position, which spares the matcher the cost of `_replace`.

    def bound(self, name: str, value: Any) -> Alignment:
        return tuple.__new__(Alignment, ({**self.bindings, name: value}, *self[1:]))

    def placing(self, term: Term, value: Value) -> Alignment:
        return tuple.__new__(Alignment, (self.bindings, {**self.placed, term: value}, *self[2:]))

    def credited(self) -> Alignment:
        return tuple.__new__(Alignment, (*self[:6], self.evidence + 1, *self[7:]))

    def covering(self, nodes: Sequence[Node], faults: int = 0) -> Alignment:
        new = [node for node in dict.fromkeys(nodes) if node not in self.nodes]
        evidence = self.evidence + max(len(new) - faults, 0)
        return tuple.__new__(Alignment, (*self[:2], (*self.nodes, *new), *self[3:6], evidence, *self[7:]))
