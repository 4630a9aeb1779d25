"""Tells whether a blocked site computes what its rule's pattern does, by firing the rule anyway and checking that."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.check import store
from workbench.check.captured import Activations
from workbench.check.feeds.maker import FeedMaker
from workbench.check.feeds.variations import Feed
from workbench.check.regions.runner import RegionRunner
from workbench.check.regions.sides import sides_of
from workbench.check.verdict import Check, Verdict
from workbench.errors import RuleError
from workbench.graph.model import Model
from workbench.graph.nodes import Value
from workbench.passes.opset import raise_opset
from workbench.rules.blockers import Kind
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Pass
from workbench.rules.rewrite import Rule
from workbench.session.agenda import Agenda
from workbench.session.explain.explanation import Equivalence, Site, overflows
from workbench.session.explain.site_search import is_plain_match
from workbench.session.explain.sites import move_of, play, reexamine, retarget
from workbench.worker.client import Runtime


class Referee:
    """Runs region checks for one explanation, whether or not the session's own check is on."""

    def __init__(self, model: Model, runtime: Runtime, given: Sequence[Feed]) -> None:
        self._model, self._runtime, self._has_run = model, runtime, False
        self._activations = Activations(
            model, runtime, lambda: FeedMaker(model, given), lambda: runtime.programs.whole(model), "the model"
        )
        self._regions = RegionRunner(self._activations)

    def compare(self, proposal: Proposal, data: Mapping[Value, Sequence[Any]] | None = None) -> Check:
        """Check a proposal on this data or on made-up inputs, and on real activations if those settle nothing."""
        self._has_run = True
        sides = sides_of(proposal.patch, proposal.nodes + proposal.consulted, self._model.header)
        check = self._regions.check_on(sides, data or {}).check
        if check.verdict is Verdict.FAIL and _has_tied_inputs(proposal, sides.old.variables):
            # Made-up data is drawn for each input by itself, while the model may compute one from another.
            if not self._activations.have(sides.old.variables):
                return Check(Verdict.UNCHECKED, "their inputs may depend on each other, and real ones cannot be had")
            real = self._regions.check(sides)
            reason = "they agree on the model's own activations, which may not show every difference"
            return real.check if real.differs_on_sample else Check(Verdict.UNCHECKED, reason)
        return self._regions.check(sides).check if check.verdict is Verdict.UNCHECKED else check

    def close(self) -> None:
        if self._has_run and not self._runtime.programs.closed:
            self._runtime.worker.later(store.forget, self._activations.owner)


def _has_tied_inputs(proposal: Proposal, inputs: Sequence[Value]) -> bool:
    """Return True if the pattern wants one value or a constant where the nodes have a value that is computed."""
    is_open = any(blocker.kind in (Kind.WIRING, Kind.NOT_CONSTANT) for blocker in proposal.waived)
    return is_open and len(inputs) > 1 and any(value.producer for value in inputs)


def equivalence_of(check: Check) -> Equivalence:
    """A failure counts as a difference only if both sides ran and gave other results, and not by an overflow."""
    if check.verdict is Verdict.PASS:
        return Equivalence.SAME
    is_open = all(output.agrees for output in check.outputs) or overflows(check)
    return Equivalence.UNKNOWN if is_open else Equivalence.DIFFERENT


def judged(sites: Sequence[Site], agenda: Agenda, referee: Referee, progress: Callable[[str], None]) -> list[Site]:
    """Return the sites, with an equivalence for each one of a formula rule."""
    result = {site: site for site in sites}
    waiting = []
    for site in sites:
        if isinstance(site.owner, Rule) and site.equivalence is None:
            if is_plain_match(site.finding):
                result[site] = replace(site, equivalence=Equivalence.SAME)
            else:
                waiting.append(site)
    for group in _with_replacement_allowed(waiting, agenda):
        for site in group:
            progress(f"checking {site.pass_name} at {site.anchor and site.anchor.label}")
            now = None if site.hidden else reexamine(agenda, site.owner, site.finding)
            proposal = now and waived(agenda, site.owner, now)
            check = referee.compare(proposal) if proposal else Check(Verdict.UNCHECKED, "no replacement can be built")
            result[site] = replace(site, equivalence=equivalence_of(check), check=check)
    return list(result.values())


def _with_replacement_allowed(sites: Sequence[Site], agenda: Agenda) -> Iterator[list[Site]]:
    """Yield the sites in groups, each while the opset or the target is the one that their replacements need."""
    groups: dict[tuple[int, bool], list[Site]] = {}
    for site in sites:
        opset = max((blocker.opset or 0 for blocker in site.blockers), default=0)
        groups.setdefault((opset, any(blocker.other_target for blocker in site.blockers)), []).append(site)
    for (opset, other_target), group in groups.items():
        with agenda.history.temporary_steps():
            # Switching the target costs nothing, while raising the opset rewrites the whole model.
            if move := retarget() if other_target else opset and move_of(agenda, raise_opset(opset), None, ""):
                play(agenda.history, move)
            yield group


def waived(agenda: Agenda, owner: Pass, blocked: Finding) -> Proposal | None:
    """Return the proposal that a pass makes if all of a finding's blockers are overlooked, or None if it cannot."""
    try:
        own = [blocker for blocker in blocked.blockers if blocker.kind is not Kind.REJECTED]
        finding = owner.examine(blocked.anchor, agenda.context, own)
    except RuleError:
        return None
    return finding.proposal if finding else None
