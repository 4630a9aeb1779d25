"""Finds every site of some passes, ready or blocked, and gives each to the rule that it is closest to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from workbench.graph.nodes import Node
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.pattern import commonness
from workbench.rules.protocol import Pass
from workbench.rules.rewrite import Rule
from workbench.rules.sites import Finding
from workbench.session.agenda import Agenda
from workbench.session.history import Decision

_NEIGHBOURHOOD = 10


def examine(agenda: Agenda, owner: Pass, node: Node | None, near_misses: bool = True) -> Finding | None:
    """What a pass makes of a node, the user's decisions included."""
    ops = owner.suspects if near_misses else owner.ops
    if node is not None and (not node.results or (ops is not None and node.op not in ops)):
        return None
    finding = (owner.examine if near_misses else owner.look)(node, agenda.context)
    step = finding and agenda.history.holding(owner.name, node)
    if not finding or not step:
        return finding
    rejected = step.decision is Decision.REJECT
    found = (
        f"a rejection at step {step.number}"
        if rejected
        else f"a failed check at step {step.number}: {step.check.reason}"
    )
    blocker = Blocker(Kind.REJECTED, node, "a site that is still open", found)
    return replace(finding, proposal=None, blockers=(*finding.blockers, blocker))


def again(agenda: Agenda, owner: Pass, finding: Finding) -> Finding | None:
    """The same site in the model as it is now, whatever has been rewritten around it."""
    anchor = finding.anchor
    if anchor is None:
        return examine(agenda, owner, None)
    node = agenda.model.nodes.get(anchor.id)
    if node is None or not node.origins & anchor.origins:
        heirs = (n for n in agenda.model.by_op[anchor.op].values() if n.origins & anchor.origins)
        node = next(heirs, None)
    return examine(agenda, owner, node) if node else None


def around(nodes: Iterable[Node], distance: int = _NEIGHBOURHOOD, limit: int = 150) -> list[Node]:
    """The nodes within a distance, nearest first. Constants connect nothing."""
    found = dict.fromkeys(nodes, 0)
    for node in (todo := list(found)):
        if found[node] < distance and len(found) < limit:
            above = [value.raw_producer for value in node.operands if value.raw_fact.tensor is None]
            below = [reader for value in node.results for reader in list(value.raw_readers.values())[:16]]
            for other in (*above, *below):
                if other is not None and other not in found:
                    found[other] = found[node] + 1
                    todo.append(other)
    return list(found)


def survey(
    agenda: Agenda, asked: Sequence[Pass], rivals: Sequence[Pass], at: Node | None = None, near_misses: bool = True
) -> list[tuple[Pass, Finding]]:
    """The findings of the asked passes, everywhere or at one node. `rivals` may take near misses from them."""
    nodes = around([at]) if at else agenda.model.ordered()
    by_op: defaultdict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        by_op[node.op].append(node)
    found: list[tuple[Pass, Finding]] = []

    #: For each node, the rules that have a place for it; and the nodes that have one in a whole pattern.
    claimed: defaultdict[Node | None, set[Pass]] = defaultdict(set)
    placed: set[Node] = set()

    def search(owner: Pass, places: Iterable[Node | None], deep: bool) -> None:
        for place in places:
            finding = None if deep and owner in claimed[place] else examine(agenda, owner, place, deep)
            if finding is None or not (finding.near or (at and finding.anchor is at)):
                continue
            if owner in asked:
                found.append((owner, finding))
            for node in finding.nodes if finding.pattern is not None else ():
                claimed[node].add(owner)
                if not finding.distance:
                    placed.add(node)

    def having(ops: Iterable[str]) -> list[Node]:
        return [node for op in sorted(ops, key=lambda op: (commonness(op), op)) for node in by_op[op]]

    # Whole matches are quick to find, and spare the search for near misses most of its work.
    rules = [owner for owner in asked if isinstance(owner, Rule)] if near_misses else []
    for owner in dict.fromkeys([*asked, *(rival for rival in rivals if rules and isinstance(rival, Rule))]):
        everywhere = [None] * (at is None) if owner.whole_model else nodes
        search(
            owner, everywhere if owner.ops is None else having(owner.ops), near_misses and not isinstance(owner, Rule)
        )
    for rule in rules:
        search(rule, having(rule.ops or ()), True)
        search(rule, [node for node in having(rule.suspects - (rule.ops or set())) if node not in placed], True)
    found.sort(key=lambda pair: (asked.index(pair[0]), pair[1].anchor.order if pair[1].anchor else ()))
    doubtful = dict.fromkeys(node for _, finding in found if finding.distance for node in finding.nodes)
    others = [
        finding
        for rival in rivals
        if isinstance(rival, Rule) and rival not in asked
        for node in doubtful
        if (finding := examine(agenda, rival, node)) and finding.near
    ]
    covering: defaultdict[Node, list[Finding]] = defaultdict(list)
    for finding in [*(finding for _, finding in found), *others]:
        for node in finding.nodes if finding.pattern is not None else ():
            covering[node].append(finding)

    def outdone(finding: Finding) -> bool:
        contenders = {other for node in finding.nodes for other in covering[node]} if finding.distance else ()
        return any(_closer(other, finding) for other in contenders if other is not finding)

    return [(owner, f) for owner, f in found if not outdone(f) and (at is None or at in f.nodes or _concerns(f, at))]


def _concerns(finding: Finding, node: Node) -> bool:
    return any(b.value is not None and b.value.raw_producer is node for b in finding.blockers)


def _closer(other: Finding, finding: Finding) -> bool:
    """Whether the other finding accounts better for most of this one's nodes, or for all that do not fit it."""
    wrong = {blocker.at for blocker in finding.blockers if blocker.kind not in (Kind.ESCAPES, Kind.OPSET)}
    if not other.distance and other.evidence > finding.evidence and wrong <= set(other.nodes):
        return True
    shared = len(set(other.nodes) & set(finding.nodes))
    same_pass = other.pass_name == finding.pass_name
    if shared * (2 if same_pass else 4) < len(finding.nodes) * (1 if same_pass else 3):
        return False
    if not same_pass and other.evidence < finding.evidence:
        return False

    def rank(f: Finding) -> tuple[object, ...]:
        return f.distance, -f.evidence, f.anchor.order if same_pass and f.anchor else ()

    return rank(other) < rank(finding)
