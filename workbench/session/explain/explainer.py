"""Puts an explanation together: the sites, their remedies, and what earlier steps did to them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from dataclasses import replace

from workbench.check.feeds.maker import FeedMaker
from workbench.check.feeds.variations import Feed
from workbench.errors import StaleError, WorkbenchError
from workbench.graph.data import sizes
from workbench.graph.nodes import Node
from workbench.passes import catalogue
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Pass
from workbench.rules.rewrite import Rule
from workbench.session.agenda import Agenda
from workbench.session.explain.absence import absence
from workbench.session.explain.attempt import Attempt, attempt_at
from workbench.session.explain.blocked import blocked_sites
from workbench.session.explain.equivalence import Referee, judged, waived
from workbench.session.explain.events import find_events
from workbench.session.explain.explanation import Equivalence, Explanation, Move, Remedy, Site
from workbench.session.explain.gathering import Gathering, concerns, ranked
from workbench.session.explain.hidden.frozen import frozen_sites
from workbench.session.explain.hidden.interposed import interposed_sites
from workbench.session.explain.hidden.lookahead import Lookahead
from workbench.session.explain.remedies import RemedySearch
from workbench.session.explain.site_search import find_sites, is_fusion
from workbench.session.explain.sites import nodes_near, reexamine, successors
from workbench.session.explain.spellings.recognition import Recogniser
from workbench.session.history import Decision
from workbench.words import did_you_mean
from workbench.worker.client import Runtime

_MAX_SUGGESTIONS = 20_000
#: In a larger model, a question about one node does not run the other passes ahead, since that takes a whole run.
_MAX_NODES_AHEAD = 5000


def _quietly(_: str) -> None:
    pass


def _with(remedy: Remedy | None, site: Site) -> Site:
    """Return the site with its remedy. Sound steps that make a near miss match also show that it is the pattern."""
    proves = remedy and remedy.verified and not remedy.changes_interface and site.equivalence and not site.prepare
    if proves and site.equivalence is not Equivalence.SAME:
        site = replace(site, equivalence=Equivalence.SAME, check=None)
    return replace(site, remedy=remedy)


class Explainer:
    def __init__(self, agenda: Agenda, given: Sequence[Feed]) -> None:
        assert isinstance(agenda.runtime, Runtime)
        self.agenda, self.model, self.given, self._runtime = agenda, agenda.model, given, agenda.runtime
        self._recogniser = Recogniser(agenda, self._runtime)
        self._ahead: tuple[Hashable, Lookahead] | None = None

    @property
    def known_passes(self) -> dict[str, Pass]:
        """The session's passes and the shipped ones. Any of them may match a site better, or be part of a remedy."""
        return {owner.name: owner for owner in (*catalogue.PASSES, *self.agenda.passes)}

    def explain(
        self,
        named: Sequence[Pass] = (),
        at: str | None = None,
        node: Node | None = None,
        remedied: bool = True,
        progress: Callable[[str], None] = _quietly,
    ) -> Explanation:
        """Explain the named passes, or all.

        `at` is the name that was asked about, and `node` its node in the current graph. Remedies take much of the time,
        so a view that shows one site leaves them out and asks `with_remedy`. `progress` is told what is being done, and
        may raise to stop it.
        """
        asked, sites, absences = named or self.agenda.passes, list[Site](), dict[str, str]()
        with self.model.unnoticed():
            if node or at is None:
                sites, absences = self._sites(asked, bool(named), node, progress)
            if remedied:
                sites = self._remedied(sites, progress)
            sites = ranked(sites, [owner.name for owner in asked])
            found = [(site.owner, site.finding) for site in sites]
            events, gone = find_events(self.agenda, found, named if at is None else (), None if node else at)
        sites = [replace(site, events=past) for site, past in zip(sites, events)]
        return Explanation(tuple(sites), tuple(owner.name for owner in named), at, gone, absences)

    def _sites(
        self, asked: Sequence[Pass], is_named: bool, at: Node | None, progress: Callable[[str], None]
    ) -> tuple[list[Site], dict[str, str]]:
        """Return the sites that any search finds, and for each named pass without one what the searches establish."""
        agenda, state = self.agenda, self.model.state
        among = nodes_near([at]) if at else self.model.ordered()
        rules = [owner for owner in asked if isinstance(owner, Rule)]
        seen = find_sites(agenda, asked, is_named, list(self.known_passes.values()), at, progress)
        gathering = Gathering(Site(*pair, state) for pair in seen.sites)
        is_too_large = at and self.model.node_count > _MAX_NODES_AHEAD
        ahead = None if is_too_large else self._lookahead(rules, is_named, seen.exact, progress)
        later = [*frozen_sites(agenda, asked, at), *(ahead.sites(asked) if ahead else ())]
        for site in (*interposed_sites(agenda, asked, among, is_named), *later):
            gathering.add(site)
        with closing(Referee(self.model, self._runtime, self.given)) as referee:
            known = [*seen.exact, *(site.finding for site in later if site.equivalence)]
            recognised = self._recogniser.search(rules, known, among, is_named, referee, progress)
            for site in recognised.sites:
                gathering.add(site)
            if not is_named:
                gathering.drop_unasked()
            sites = [site for site in gathering.sites if at is None or concerns(site, at)]
            sites += self._remote(seen.remote, sites, at, progress) if is_named else []
            sites = judged(sites, agenda, referee, progress)
        silent = [owner for owner in asked if is_named and not any(site.owner is owner for site in sites)]
        return sites, {
            owner.name: absence(owner, at, self._recogniser, recognised, None if at else ahead) for owner in silent
        }

    def _remote(
        self,
        remote: Sequence[tuple[Pass, Finding]],
        sites: Sequence[Site],
        at: Node | None,
        progress: Callable[[str], None],
    ) -> list[Site]:
        """Return the findings that are far from a match, but were asked about or have a remedy."""
        taken = {(site.owner, node) for site in sites for node in site.finding.nodes}
        left = [Site(owner, f, self.model.state) for owner, f in remote if (owner, f.anchor) not in taken]
        if at is not None:
            return [site for site in left if site.anchor is at]
        return [site for site in self._remedied(left, progress) if site.remedy and site.remedy.verified]

    def _lookahead(
        self, rules: Sequence[Rule], is_named: bool, exact: Sequence[Finding], progress: Callable[[str], None]
    ) -> Lookahead:
        own = [rule for rule in rules if rule not in catalogue.PASSES]
        named = [rule for rule in rules if is_named and rule.exact]
        key = self.model.state, tuple(map(id, self.agenda.history.steps)), *own, *named
        if self._ahead is None or self._ahead[0] != key:
            self._ahead = key, Lookahead(self.agenda, own, named, exact, progress)
        return self._ahead[1]

    def attempt(self, owner: Pass, name: str) -> Attempt:
        if (node := self.node_named(name)) is None:
            raise WorkbenchError(f"A step has removed {name!r}. `explain(at=...)` says which, and `goto` goes back.")
        return attempt_at(self.agenda, owner, node)

    def held_back(self) -> Explanation:
        return blocked_sites(self.agenda)

    def _remedied(self, sites: Sequence[Site], progress: Callable[[str], None] = _quietly) -> list[Site]:
        search = RemedySearch(self.agenda, list(self.known_passes.values()), self._sample_shapes, progress)
        remedies = iter(search.remedies([site for site in sites if not site.remedy]))
        return [site if site.remedy else _with(self._unless_taken(next(remedies), site), site) for site in sites]

    def _unless_taken(self, remedy: Remedy | None, site: Site) -> Remedy | None:
        """Take back "verified" for a clean-up whose nodes an earlier pass removes in a whole run.

        The remedy was tried with the passes near the site. Clean-ups come late, when distant steps have reached it too.
        """
        ahead = self._ahead[1] if self._ahead and self._ahead[1].state is self.model.state else None
        if ahead is None or remedy is None or not remedy.verified or is_fusion(site.owner):
            return remedy
        earlier = set(itertools.takewhile(lambda other: other is not site.owner, self.agenda.passes))
        extra = {blocker.at.id for blocker in site.blockers if blocker.at and blocker.kind is Kind.INTERPOSED}
        takers = (ahead.taken_by.get(node.id) for node in site.finding.nodes if node.id not in extra)
        if taker := next((owner for owner in takers if owner and owner in earlier), None):
            return replace(
                remedy, shortfall=f"The site is then ready, but in a run {taker.name} may take its nodes first."
            )
        return remedy

    def with_remedy(self, site: Site) -> Site:
        with self.model.unnoticed():
            return self._remedied([site])[0]

    def _sample_shapes(self) -> dict[str, tuple[int, ...]]:
        size_of = FeedMaker(self.model, self.given).plausible_sizes().__getitem__
        inputs = [v for v in self.model.main.inputs if v.shape is not None and sizes.static(v.shape) is None]
        return {v.name: tuple(sizes.evaluate(size, size_of) for size in v.shape or ()) for v in inputs}

    def now(self, site: Site) -> Site:
        """Return the site as it is in the current graph."""
        anchor, found = site.anchor, None
        if anchor is None or anchor.graph.model is self.model:
            finding = reexamine(self.agenda, site.owner, site.finding)
            is_seen = finding is not None and (not finding.blockers or not (site.hidden or site.prepare))
            if finding and is_seen:
                found = Site(site.owner, finding, self.model.state)
            elif site.state is self.model.state:
                found = replace(site, remedy=None)
            elif anchor and (node := next(successors(self.model, anchor, site.owner.ops or ()), None)):
                found = next(iter(self.explain([site.owner], node.label, node, remedied=False)), None)
        if found is None:
            raise StaleError("This site is gone, or belongs to another session. Call `explain` again.")
        return found

    def moves(self, site: Site) -> Sequence[Move]:
        """Return the decisions of a site's remedy for the current graph, or () if it is ready."""
        now, remedy = self.now(site), site.remedy
        if not now.blockers:
            return ()
        # Only accepted proposals change the model's state, so it cannot show that another kind of move is current.
        if site.state is not self.model.state or remedy is None or remedy.moves[0].decision is not Decision.ACCEPT:
            remedy = self.with_remedy(now).remedy
        if remedy is None:
            why = site.diagnosis or "Nothing that was tried makes it ready."
            raise WorkbenchError(f"This site has no remedy. {why}")
        return remedy.moves

    def waived_proposal(self, site: Site, blocker: Blocker | None) -> Proposal:
        """Return the proposal of a site's rule with this blocker waived, or with all of them waived."""
        now = self.now(site)
        if not now.blockers:
            raise WorkbenchError("This site is ready, so there is nothing to waive. Accept its proposal.")
        if now.hidden:
            way_on = " Apply the remedy instead." if site.remedy else ""
            raise WorkbenchError(f"The pass does not match these nodes as they are, so it cannot fire there.{way_on}")
        chosen = [b for b in now.blockers if blocker is None or (b.kind, b.node) == (blocker.kind, blocker.node)]
        if others := [b for b in now.blockers if b not in chosen]:
            raise WorkbenchError(
                f"The site has a further blocker. Resolve it, or waive all blockers: {others[0].message}"
            )
        if (proposal := waived(self.agenda, site.owner, now.finding)) is None:
            # An operator that is not there to use is the cause, whatever else is wrong.
            cause = next((b for b in chosen if b.opset or b.other_target), chosen[0])
            way_on = f" Raise the opset to {cause.opset} first." if cause.opset else ""
            raise WorkbenchError(
                f"The rule cannot build a replacement with this blocker waived: {cause.message}{way_on}"
            )
        return replace(proposal, waived=tuple(chosen))

    def node_named(self, name: str) -> Node | None:
        """Return the node with this label or output, or else the first that reads it.

        Return None if a step has removed it.
        """
        nodes = self.model.ordered()[::-1]
        names = {value.name: node for node in nodes for value in node.operands}
        names |= {value.name: node for node in nodes for value in node.results}
        names |= {node.label: node for node in nodes}
        gone = (node for step in self.agenda.history.steps if step.applied for node in step.proposal.patch.deleted)
        if name in names or any(name in (node.label, *(value.name for value in node.results)) for node in gone):
            return names.get(name)
        nearest = did_you_mean(name, list(names)[:_MAX_SUGGESTIONS])
        raise WorkbenchError(f"The model has no node or value {name!r}.{nearest}")
