"""Finds the sites that only weights which are also listed as inputs keep from matching."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from workbench.graph.nodes import Node, Value
from workbench.passes import constant_inputs
from workbench.rules.blockers import not_constant
from workbench.rules.findings import Finding
from workbench.rules.protocol import Pass
from workbench.rules.rewrite import Rule
from workbench.session.agenda import Agenda
from workbench.session.explain.explanation import Equivalence, Move, Site
from workbench.session.explain.site_search import is_plain_match, matches
from workbench.session.explain.sites import freezing, play, reexamine
from workbench.words import some


def frozen_sites(agenda: Agenda, asked: Sequence[Pass], at: Node | None = None) -> list[Site]:
    """Return the sites that match once those weights are constants. Some of them may match now too."""
    weights = constant_inputs.to_freeze(True, agenda.model)
    if not weights or (move := freezing(agenda, weights)) is None:
        return []
    with agenda.history.temporary_steps():
        play(agenda.history, move)
        found = matches(agenda, [owner for owner in asked if not owner.whole_model], at)
    return [site for owner, finding in found if finding.near and (site := _site(agenda, owner, finding))]


def _site(agenda: Agenda, owner: Pass, frozen: Finding) -> Site | None:
    read = {
        node: {value: found for value in node.operands if (found := constant_inputs.overridable_sources(value))}
        for node in frozen.nodes
    }
    blockers = []
    for node, values in read.items():
        names = [repr(value.name) for value in values]
        if values:
            blocker = replace(not_constant(node, next(iter(values))), overridable=True)
            several = f"{some(names, 5)}, which callers can override"
            blockers.append(replace(blocker, expected="constants", found=several) if names[1:] else blocker)
    if not blockers:
        return None
    weights = list(dict.fromkeys(weight for values in read.values() for found in values.values() for weight in found))
    finding = replace(frozen, proposal=None, blockers=(*blockers, *frozen.blockers))
    same = Equivalence.SAME if isinstance(owner, Rule) and is_plain_match(frozen) else None
    prepare = partial(_freeze, agenda, owner, finding, weights)
    return Site(owner, finding, agenda.model.state, equivalence=same, hidden=True, prepare=prepare)


def _freeze(agenda: Agenda, owner: Pass, finding: Finding, weights: list[Value]) -> tuple[list[Move], Finding] | None:
    if (move := freezing(agenda, weights)) is None:
        return None
    play(agenda.history, move)
    after = reexamine(agenda, owner, finding)
    return ([move], after) if after else None
