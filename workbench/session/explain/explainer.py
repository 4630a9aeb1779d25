"""Puts an explanation together: the sites, their remedies, and what earlier steps did to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from workbench.check.feeds.maker import FeedMaker
from workbench.check.feeds.variations import Feed
from workbench.errors import RuleError, StaleError, WorkbenchError
from workbench.graph.data import sizes
from workbench.graph.nodes import Node
from workbench.passes import catalogue
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Pass
from workbench.session.agenda import Agenda
from workbench.session.explain.events import find_events
from workbench.session.explain.explanation import Explanation, Move, Remedy, Site
from workbench.session.explain.remedies import RemedySearch
from workbench.session.explain.site_search import find_sites, matches
from workbench.session.explain.sites import reexamine
from workbench.session.history import Decision
from workbench.words import did_you_mean

_MAX_SUGGESTIONS = 20_000


class Explainer:
    def __init__(self, agenda: Agenda, given: Sequence[Feed]) -> None:
        self.agenda, self.model, self.given = agenda, agenda.model, given

    @property
    def known_passes(self) -> dict[str, Pass]:
        """The session's passes and the shipped ones. Any of them may match a site better, or be part of a remedy."""
        return {owner.name: owner for owner in (*catalogue.PASSES, *self.agenda.passes)}

    def explain(
        self, named: Sequence[Pass] = (), at: str | None = None, node: Node | None = None, remedied: bool = True
    ) -> Explanation:
        """Explain the named passes, or all.

        `at` is the name that was asked about, and `node` its node in the current graph.

        Remedies take most of the time, so a view that shows one site leaves them out and asks `with_remedy`.
        """
        rivals = list(self.known_passes.values())
        found = find_sites(self.agenda, named or self.agenda.passes, rivals, node) if node or at is None else []
        remedies = self.remedies(found) if remedied else [None] * len(found)
        events, gone = find_events(self.agenda, found, named if at is None else (), None if node else at)
        sites = (Site(*pair, self.model.state, remedy, past) for pair, remedy, past in zip(found, remedies, events))
        return Explanation(tuple(sites), tuple(owner.name for owner in named), at, gone)

    def held_back(self) -> Explanation:
        """Return the sites that match their pattern but are blocked. This is quick, as it looks for no near misses."""
        found = matches(self.agenda)
        return Explanation(tuple(Site(*pair, self.model.state) for pair in found if pair[1].blockers))

    def remedies(self, found: Sequence[tuple[Pass, Finding]]) -> list[Remedy | None]:
        return RemedySearch(self.agenda, list(self.known_passes.values()), self._sample_shapes).remedies(found)

    def with_remedy(self, site: Site) -> Site:
        return replace(site, remedy=self.remedies([(site.owner, site.finding)])[0])

    def _sample_shapes(self) -> dict[str, tuple[int, ...]]:
        size_of = FeedMaker(self.model, self.given).plausible_sizes().__getitem__
        inputs = [v for v in self.model.main.inputs if v.shape is not None and sizes.static(v.shape) is None]
        return {v.name: tuple(sizes.evaluate(size, size_of) for size in v.shape or ()) for v in inputs}

    def now(self, site: Site) -> Finding:
        """Return the site's finding in the current graph."""
        ours = site.anchor is None or site.anchor.graph.model is self.model
        finding = reexamine(self.agenda, site.owner, site.finding) if ours else None
        if finding is None:
            raise StaleError("This site is gone, or belongs to another session. Call `explain` again.")
        return finding

    def moves(self, site: Site) -> Sequence[Move]:
        """Return the decisions that make a site ready in the current graph, or () if it is ready."""
        now, remedy = self.now(site), site.remedy
        if not now.blockers:
            return ()
        # Only accepted proposals change the model's state, so it cannot show that another kind of move is current.
        if site.state is not self.model.state or remedy is None or remedy.moves[0].decision is not Decision.ACCEPT:
            remedy = self.remedies([(site.owner, now)])[0]
        if remedy is None:
            raise WorkbenchError(f"This site has no remedy. {replace(site, finding=now, remedy=None).advice}")
        return remedy.moves

    def waived_proposal(self, site: Site, blocker: Blocker | None) -> Proposal:
        """Return the proposal of a site's rule with this blocker waived, or with all of them waived."""
        now = self.now(site)
        if not now.blockers:
            raise WorkbenchError("This site is ready, so there is nothing to waive. Accept its proposal.")
        chosen = [b for b in now.blockers if blocker is None or (b.kind, b.node) == (blocker.kind, blocker.node)]
        if others := [b for b in now.blockers if b not in chosen]:
            raise WorkbenchError(
                f"The site has a further blocker. Resolve it, or waive all blockers: {others[0].message}"
            )
        own = [b for b in chosen if b.kind is not Kind.REJECTED]
        try:
            finding = site.owner.examine(now.anchor, self.agenda.context, own)
        except RuleError:
            finding = None
        if finding is None or finding.proposal is None:
            raise WorkbenchError(f"The rule cannot build a replacement with this blocker waived: {chosen[0].message}")
        return replace(finding.proposal, waived=tuple(chosen))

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
