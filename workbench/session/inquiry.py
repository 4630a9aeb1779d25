"""Puts an explanation together: the sites, their remedies, and what earlier steps did to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from workbench.check import samples
from workbench.check.feeds import Feed
from workbench.errors import StaleError, WorkbenchError
from workbench.graph import sizes
from workbench.graph.nodes import Node
from workbench.passes import catalogue
from workbench.rules.protocol import Pass
from workbench.rules.sites import Finding
from workbench.session.agenda import Agenda
from workbench.session.explanation import Explanation, Remedy, Site
from workbench.session.hindsight import hindsight
from workbench.session.remedies import Healer
from workbench.session.survey import again, survey
from workbench.words import did_you_mean

_MAX_SUGGESTIONS = 20_000


class Inquiry:
    def __init__(self, agenda: Agenda, given: Sequence[Feed]) -> None:
        self.agenda, self.model, self.given = agenda, agenda.model, given

    @property
    def known_passes(self) -> dict[str, Pass]:
        """The session's passes and the shipped ones, any of which may be a rival or a remedy."""
        return {owner.name: owner for owner in (*catalogue.PASSES, *self.agenda.passes)}

    def explain(
        self, pass_name: str | Pass | None, at: str | None, node: Node | None, remedied: bool = True
    ) -> Explanation:
        """`at` is the name that was asked about, and `node` the live node that it means, if any.

        Remedies take most of the time, so a view that shows one site leaves them out and asks `with_remedy`.
        """
        named = catalogue.resolve([pass_name], self.agenda.passes) if pass_name is not None else ()
        rivals = list(self.known_passes.values())
        found = survey(self.agenda, named or self.agenda.passes, rivals, node) if node or at is None else []
        remedies = self.remedies(found) if remedied else [None] * len(found)
        events, gone = hindsight(self.agenda, found, named if at is None else (), None if node else at)
        sites = (Site(*pair, self.model.state, remedy, past) for pair, remedy, past in zip(found, remedies, events))
        return Explanation(tuple(sites), tuple(owner.name for owner in named), at, gone)

    def held_back(self) -> Explanation:
        """The sites that match and are blocked all the same. It looks for no near misses, and so is quick."""
        found = survey(self.agenda, self.agenda.passes, (), near_misses=False)
        return Explanation(tuple(Site(*pair, self.model.state) for pair in found if pair[1].blockers))

    def remedies(self, found: Sequence[tuple[Pass, Finding]]) -> list[Remedy | None]:
        return Healer(self.agenda, list(self.known_passes.values()), self._sample_shapes).remedies(found)

    def with_remedy(self, site: Site) -> Site:
        return replace(site, remedy=self.remedies([(site.owner, site.finding)])[0])

    def _sample_shapes(self) -> dict[str, tuple[int, ...]]:
        inputs = [v for v in self.model.main.inputs if v.shape is not None and sizes.static(v.shape) is None]
        size_of = samples.sizing(inputs, 1, 8, self.given[0] if self.given else None, spread=0)
        return {v.name: tuple(sizes.evaluate(size, size_of) for size in v.shape or ()) for v in inputs}

    def now(self, site: Site) -> Finding:
        """A site as it is in the present graph."""
        if not isinstance(site, Site):
            raise WorkbenchError(
                f"Expected one site of an explanation, such as `explain()[0]`, not {type(site).__name__}."
            )
        ours = site.anchor is None or site.anchor.graph.model is self.model
        finding = again(self.agenda, site.owner, site.finding) if ours else None
        if finding is None:
            raise StaleError("This site is gone, or is in another session. Call `explain` again.")
        return finding

    def node_named(self, name: str) -> Node | None:
        """The node with this label or output, else the first that reads it. None where a step has removed it."""
        nodes = self.model.ordered()[::-1]
        names = {value.name: node for node in nodes for value in node.operands}
        names |= {value.name: node for node in nodes for value in node.results}
        names |= {node.label: node for node in nodes}
        gone = (node for step in self.agenda.history.steps if step.applied for node in step.proposal.patch.deleted)
        if name in names or any(name in (node.label, *(value.name for value in node.results)) for node in gone):
            return names.get(name)
        nearest = did_you_mean(name, list(names)[:_MAX_SUGGESTIONS])
        raise WorkbenchError(f"The model has no node or value {name!r}.{nearest}")
