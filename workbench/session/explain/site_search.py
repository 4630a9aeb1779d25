"""Finds every site of some passes, ready or blocked, and assigns each near miss to the rule that it is closest to."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from workbench.graph.nodes import Node
from workbench.rules.blockers import Kind
from workbench.rules.findings import Finding
from workbench.rules.flattening import INTERPOSERS
from workbench.rules.pattern import commonness
from workbench.rules.protocol import Pass
from workbench.rules.rewrite import Rule
from workbench.session.agenda import Agenda
from workbench.session.explain.sites import examine, nodes_near, with_rejection

_TELLING = (Kind.OPERATOR, Kind.WIRING, Kind.CONSTANT, Kind.ATTRIBUTE)
_MISMATCHES = (*_TELLING, Kind.DTYPE)
_MAX_DEPTH = 4


class Seen(NamedTuple):
    """What the passes themselves find."""

    sites: list[tuple[Pass, Finding]]
    #: The findings of the asked passes that are too far off to be sites.
    remote: list[tuple[Pass, Finding]]
    #: The exact matches of the asked rules and of their rivals.
    exact: list[Finding]


class _Search:
    """Collects the findings of the asked passes among some nodes."""

    def __init__(self, agenda: Agenda, asked: Sequence[Pass], at: Node | None = None) -> None:
        self.agenda, self.asked, self.at = agenda, asked, at
        self._nodes = nodes_near([at]) if at else agenda.model.ordered()
        self._by_op: defaultdict[str, list[Node]] = defaultdict(list)
        for node in self._nodes:
            self._by_op[node.op].append(node)
        self._found: list[tuple[Pass, Finding]] = []
        #: The exact matches of every rule that has looked, and the findings that are too far off to be sites.
        self.exact: list[Finding] = []
        self.remote: list[tuple[Pass, Finding]] = []
        #: For each node, the rules that have explained it, and the size of the largest match that it is part of.
        self._claimed: defaultdict[Node | None, set[Pass]] = defaultdict(set)
        self._placed: dict[Node | None, int] = {}
        self._ops_around = cache(lambda node: {other.op for other in nodes_near([node], 2)})

    @property
    def found(self) -> list[tuple[Pass, Finding]]:
        """The findings, by the order of passes and then of nodes."""
        return sorted(self._found, key=lambda p: (self.asked.index(p[0]), p[1].anchor.order if p[1].anchor else ()))

    def at_own_operators(self, owner: Pass, near_misses: bool) -> None:
        if owner.whole_model:
            self.look(owner, [] if self.at else [None], near_misses)
        else:
            self.look(owner, self._nodes if owner.ops is None else self._having(owner.ops), near_misses)

    def after_extra_nodes(self, rule: Rule) -> None:
        """Look for near misses only where an Identity or a Cast that does nothing is close above."""
        self.look(rule, [node for node in self._having(rule.ops or ()) if node in self._after_extra], True)

    @cached_property
    def _after_extra(self) -> set[Node]:
        found = [
            node for node in self._having(INTERPOSERS) if node.results and node.input.element == node.output.element
        ]
        latest = found
        for _ in range(_MAX_DEPTH):
            latest = list({reader: None for node in latest for value in node.results for reader in value.readers})
            found = found + latest
        return set(found)

    def at_lookalikes(self, rule: Rule) -> None:
        """Look for near misses in which a similar operator replaces the one at the rule's anchor."""
        nodes = self._having(rule.suspects - (rule.ops or set()))
        # A node with none of the pattern's operators around it is not a near miss, and is quick to rule out.
        wanted = frozenset().union(*(pattern.ops for pattern in rule.patterns))
        unplaced = (node for node in nodes if node not in self._placed)
        self.look(rule, [node for node in unplaced if node is self.at or wanted & self._ops_around(node)], True)

    def _having(self, ops: Iterable[str]) -> list[Node]:
        return [node for op in sorted(ops, key=lambda op: (commonness(op), op)) for node in self._by_op[op]]

    def look(self, owner: Pass, places: Iterable[Node | None], near_misses: bool) -> None:
        size = min(pattern.size for pattern in owner.patterns) if isinstance(owner, Rule) else math.inf
        for place in places:
            # A near miss inside a larger match would be left out in the end.
            is_inside = place is not self.at and self._placed.get(place, 0) > size
            if near_misses and (owner in self._claimed[place] or is_inside):
                continue
            finding = examine(self.agenda, owner, place, near_misses)
            if finding is None:
                continue
            self._note(owner, finding)
            if isinstance(owner, Rule) and not finding.distance:
                for sibling in owner.siblings(finding, self.agenda.context):
                    self._note(owner, with_rejection(self.agenda, sibling))

    def _note(self, owner: Pass, finding: Finding) -> None:
        is_exact = finding.pattern is not None and not finding.distance
        if owner in self.asked:
            # That a rule's filter refuses a single node says little: any node of that operator would be listed.
            is_listed = finding.near or (is_exact and len(finding.nodes) > 1)
            (self._found if is_listed else self.remote).append((owner, finding))
        if is_exact and is_fusion(owner):
            self.exact.append(finding)
            for node in finding.nodes if finding.near else ():
                self._placed[node] = max(self._placed.get(node, 0), len(finding.nodes))
        if is_exact or (finding.near and is_only_cluttered(finding)):
            for node in _pattern_nodes(finding):
                self._claimed[node].add(owner)


def is_fusion(owner: Pass) -> bool:
    """Return True if a match says what its nodes compute. A clean-up also matches inside other passes' sites."""
    return isinstance(owner, Rule) and owner.is_formula


def is_plain_match(finding: Finding) -> bool:
    """Return True if the nodes are the pattern. A guard that names a wrong axis, type or number says they are not."""
    return not finding.distance and not any(b.source and b.kind in _MISMATCHES for b in finding.blockers)


def is_only_cluttered(finding: Finding) -> bool:
    """Return True if no mismatch says that the nodes compute something other than the pattern."""
    return all(blocker.source or blocker.kind not in _TELLING for blocker in finding.blockers)


def _pattern_nodes(finding: Finding) -> Sequence[Node]:
    return () if finding.pattern is None else finding.nodes


def matches(agenda: Agenda, asked: Sequence[Pass], at: Node | None = None) -> list[tuple[Pass, Finding]]:
    """Return the matches of some passes. It may leave out those that a rule's filter refuses."""
    search = _Search(agenda, asked, at)
    for owner in asked:
        if at is None and (candidates := agenda.candidates(owner)) is not None:
            search.look(owner, candidates, near_misses=False)
        else:
            search.at_own_operators(owner, near_misses=False)
    return search.found


def find_sites(
    agenda: Agenda,
    asked: Sequence[Pass],
    is_named: bool,
    rivals: Sequence[Pass],
    at: Node | None,
    progress: Callable[[str], None],
) -> Seen:
    """Return the findings of the asked passes, everywhere or around one node.

    A near miss is left out if one of `rivals` matches its nodes better. The shipped clean-ups match at very many
    nodes, so unless they were named, their near misses are only those with an extra node inside.
    """
    rules = [owner for owner in asked if isinstance(owner, Rule)]
    others = [rival for rival in rivals if rules and is_fusion(rival) and rival not in asked]
    search = _Search(agenda, asked, at)
    # Whole matches are quick to find, and spare the search for near misses most of its work.
    for owner in (*asked, *others):
        progress(f"matching {owner.name}")
        search.at_own_operators(owner, near_misses=not isinstance(owner, Rule))
    for rule in rules:
        progress(f"looking for near misses of {rule.name}")
        if is_named or rule.is_formula or not rule.is_shipped:
            search.at_own_operators(rule, near_misses=True)
            search.at_lookalikes(rule)
        else:
            search.after_extra_nodes(rule)
    return Seen(_closest(agenda, search.found, others), search.remote, search.exact)


def _closest(
    agenda: Agenda, found: Sequence[tuple[Pass, Finding]], rivals: Sequence[Pass]
) -> list[tuple[Pass, Finding]]:
    """Return the findings without the near misses whose nodes another finding, or a rival pass, matches better."""
    findings = [finding for _, finding in found]
    fusions = {owner.name for owner in (*rivals, *(owner for owner, _ in found)) if is_fusion(owner)}
    doubtful = dict.fromkeys(node for finding in findings if finding.distance for node in finding.nodes)
    findings += [f for rival in rivals for node in doubtful if (f := examine(agenda, rival, node)) and f.near]
    covering: defaultdict[Node, set[Finding]] = defaultdict(set)
    for finding in (finding for finding in findings if finding.near):
        for node in _pattern_nodes(finding):
            covering[node].add(finding)

    def outdone(finding: Finding) -> bool:
        contenders = {other for node in finding.nodes for other in covering[node]} - {finding}
        rivalling = (each for each in contenders if each.pass_name == finding.pass_name or each.pass_name in fusions)
        return any(_closer(other, finding) for other in rivalling)

    return [(owner, finding) for owner, finding in found if not (finding.distance and outdone(finding))]


def _closer(other: Finding, finding: Finding) -> bool:
    """Return True if `other` is a better match for most of the finding's nodes, or for all of its mismatches."""
    wrong = {blocker.at for blocker in finding.faults}
    if not other.distance and other.evidence > finding.evidence and wrong <= set(other.nodes):
        return True
    shared = len(set(other.nodes) & set(finding.nodes))
    same_pass = other.pass_name == finding.pass_name
    if shared < len(finding.nodes) * (0.5 if same_pass else 0.75):
        return False
    if not same_pass and other.evidence < finding.evidence:
        return False

    def rank(f: Finding) -> tuple[object, ...]:
        return not is_only_cluttered(f), f.distance, -f.evidence, f.anchor.order if same_pass and f.anchor else ()

    return rank(other) < rank(finding)
