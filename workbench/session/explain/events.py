"""Finds the earlier steps that enabled, broke or removed a site, by examining it at earlier points of the history."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from workbench.graph.nodes import Node
from workbench.rules.blockers import Kind
from workbench.rules.findings import Finding
from workbench.rules.protocol import Pass
from workbench.session.agenda import Agenda
from workbench.session.explain.explanation import Event
from workbench.session.explain.sites import nodes_near, reexamine
from workbench.session.history import SiteKey, Step, site_keys
from workbench.words import some


def find_events(
    agenda: Agenda, sites: Sequence[tuple[Pass, Finding]], asked: Sequence[Pass], at: str | None = None
) -> tuple[list[tuple[Event, ...]], dict[str, tuple[Event, ...]]]:
    """Return the step that gave each site its current status, and for each asked pass the sites that are gone.

    If `at` names a node or value that the graph no longer has, return only the step that removed it.
    """
    history = agenda.history
    events: list[tuple[Event, ...]] = [() for _ in sites]
    gone: defaultdict[str, list[Event]] = defaultdict(list)
    sites_by_origin: defaultdict[int, list[int]] = defaultdict(list)
    for index, (_, finding) in enumerate(sites):
        for node in [*finding.nodes, *_producers(finding.nodes)]:
            for origin in node.origins:
                sites_by_origin[origin].append(index)
    present = {key for owner, finding in sites for key in site_keys(owner.name, finding.anchor)}
    steps = [step for step in history.steps if step.applied] if sites or asked or at else []
    with history.restoring_position():
        for step in reversed(steps):
            patch = step.proposal.patch
            history.goto(step.number)
            if at is not None and any(at in (node.label, *(v.name for v in node.results)) for node in patch.deleted):
                taken = Event(step.number, f"`{step.pass_name}` removed {at} at step {step.number}")
                return events, {step.pass_name: (taken,)}
            changed = [*patch.removed, *patch.added, *_producers(patch.deleted)]
            changed += [reader for item in patch.added_initializers for reader in item.value.raw_readers.values()]
            affected = {i for node in changed for origin in node.origins for i in sites_by_origin.get(origin, ())}
            indices = [i for i in (range(len(sites)) if patch.header else sorted(affected)) if not events[i]]
            if not indices and not asked:
                continue
            history.goto(step.number - 1)
            for index in indices:
                events[index] = _status_change(step, sites[index][1], reexamine(agenda, *sites[index]))
            for owner in asked:
                gone[owner.name] += _removed_sites(agenda, owner, step, present)
    return events, {name: tuple(reversed(found)) for name, found in gone.items() if found}


def _producers(nodes: Sequence[Node]) -> list[Node]:
    return [value.raw_producer for node in nodes for value in node.operands if value.raw_producer]


def _status_change(step: Step, now: Finding, before: Finding | None) -> tuple[Event, ...]:
    """Return an event if the step changed the site from blocked to ready, or from ready to blocked."""
    was_ready = before is not None and not before.blockers
    # A site that the user rejected was not blocked by this step.
    if was_ready == (not now.blockers) or any(blocker.kind is Kind.REJECTED for blocker in now.blockers):
        return ()
    what = "broke this match" if was_ready else "enabled this site"
    return (Event(step.number, f"step {step.number} (`{step.pass_name}`) {what}"),)


def _removed_sites(agenda: Agenda, owner: Pass, step: Step, present: set[SiteKey]) -> list[Event]:
    """Return an event for each site of a pass that existed just before the step, and that the step removed."""
    if step.pass_name == owner.name:
        present.update(site_keys(owner.name, step.proposal.anchor))
        return [Event(step.number, f"the pass fired at step {step.number}")]
    deleted: set[Node] = set(step.proposal.patch.deleted)
    found = []
    for node in nodes_near(() if owner.whole_model else deleted, 6, 60):
        keys = set(site_keys(owner.name, node))
        if (owner.ops is None or node.op in owner.ops) and node.results and not keys & present:
            finding = owner.look(node, agenda.context)
            if finding and finding.near and (taken := [n.label for n in finding.nodes if n in deleted]):
                present |= keys
                text = f"`{step.pass_name}` removed these nodes at step {step.number}: {some(taken)}"
                found.append(Event(step.number, text))
    return found
