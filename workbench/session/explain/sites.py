"""Examines a single site, finds it again after other steps, and lists the nodes near it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from workbench.graph.nodes import Node
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Finding
from workbench.rules.protocol import Pass
from workbench.session.agenda import Agenda
from workbench.session.history import Decision

_NEIGHBOURHOOD = 10


def examine(agenda: Agenda, owner: Pass, node: Node | None, near_misses: bool = True) -> Finding | None:
    """Return a pass's finding at a node, with a blocker added if the site was rejected or failed its check."""
    ops = owner.suspects if near_misses else owner.ops
    if node is not None and (not node.results or (ops is not None and node.op not in ops)):
        return None
    finding = (owner.examine if near_misses else owner.look)(node, agenda.context)
    step = finding and agenda.history.blocking_step(owner.name, node)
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


def reexamine(agenda: Agenda, owner: Pass, finding: Finding) -> Finding | None:
    """Return the finding at the same site in the current graph, even if steps have replaced its anchor."""
    anchor = finding.anchor
    if anchor is None:
        return examine(agenda, owner, None)
    node = agenda.model.nodes.get(anchor.id)
    if node is None or not node.origins & anchor.origins:
        successors = (n for n in agenda.model.by_op[anchor.op].values() if n.origins & anchor.origins)
        node = next(successors, None)
    return examine(agenda, owner, node) if node else None


def nodes_near(nodes: Iterable[Node], distance: int = _NEIGHBOURHOOD, limit: int = 150) -> list[Node]:
    """Return the nodes within a distance, nearest first. Paths through constants do not count."""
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
