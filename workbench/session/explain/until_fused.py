"""Tests whether a site that a remedy has made ready stays so in a run, in which earlier passes come first."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from workbench.graph.nodes import Node
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Pass
from workbench.session.agenda import Agenda
from workbench.session.explain.explanation import Move, Remedy
from workbench.session.explain.sites import nodes_near, pending, play, reexamine
from workbench.session.history import Decision

_MAX_STEPS = 24
_MAX_REJECTIONS = 4


def until_fused(agenda: Agenda, owner: Pass, ready: Finding, moves: tuple[Move, ...]) -> Remedy | None:
    """Return the remedy of these moves, which have been made, or None if a run would undo them.

    The remedy also rejects the pending proposals that would block the site again.
    """
    earlier = list(itertools.takewhile(lambda other: other.name != owner.name, agenda.passes))
    with agenda.history.temporary_steps():
        for rejections in range(_MAX_REJECTIONS + 1):
            if (spoiled := _first_spoiler(agenda, owner, ready, earlier)) is None:
                return Remedy(moves)
            spoiler, is_gone = spoiled
            name, anchor = spoiler.pass_name, spoiler.anchor
            if is_gone or spoiler.state is not agenda.model.state or rejections == _MAX_REJECTIONS or anchor is None:
                break
            move = Move(f"reject {name} at {anchor.label}, which would undo that", Decision.REJECT, spoiler)
            moves += (play(agenda.history, move),)
    taken = f"The site is then ready, but in a run {name} comes first and takes these nodes."
    return Remedy(moves, taken) if is_gone else None


def _first_spoiler(agenda: Agenda, owner: Pass, ready: Finding, passes: Sequence[Pass]) -> tuple[Proposal, bool] | None:
    """Run the passes around a site. Return the proposal after which it is not ready, and whether it is gone."""
    # A spoiler can be rejected only if it is pending now, so each is first tried by itself.
    for proposal in list(_proposals(agenda, passes, ready)):
        with agenda.history.temporary_steps():
            if (after := _after(agenda, owner, ready, proposal)) and after.blockers and not after.distance:
                return proposal, False
    with agenda.history.temporary_steps():
        for _ in range(_MAX_STEPS):
            if (next_proposal := next(_proposals(agenda, passes, ready), None)) is None:
                break
            after = _after(agenda, owner, ready, next_proposal)
            if after is None or after.blockers:
                return next_proposal, after is None or bool(after.distance)
            ready = after
    return None


def _after(agenda: Agenda, owner: Pass, ready: Finding, proposal: Proposal) -> Finding | None:
    play(agenda.history, Move("", Decision.ACCEPT, proposal))
    return reexamine(agenda, owner, ready, near_misses=False)


def _proposals(agenda: Agenda, passes: Sequence[Pass], site: Finding) -> Iterator[Proposal]:
    """Yield the proposals that remove a node of the site, or give one of its values another reader."""
    nodes: list[Node] = nodes_near(site.nodes, 1, 4 * len(site.nodes))
    nodes += [twin for node in site.nodes for twin in list(agenda.model.alike(node))[:4] if twin not in nodes]
    inside = {node.id for node in site.nodes}
    values = {value for node in site.nodes[:-1] for value in node.results}
    for helper in (helper for helper in passes if not helper.whole_model):
        for node in nodes:
            if proposal := pending(agenda, helper, node):
                patch = proposal.patch
                reads = (value for new in patch.added if new.id not in inside for value in new.operands)
                if any(old.id in inside for old in patch.deleted) or not values.isdisjoint(reads):
                    yield proposal
