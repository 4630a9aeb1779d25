"""Finds the sites that a run has left blocked. It uses neither the slow searches of `explain` nor the check."""

from __future__ import annotations

from collections.abc import Collection

from workbench.session.agenda import Agenda
from workbench.session.explain.explanation import Explanation, Site
from workbench.session.explain.gathering import Gathering, ranked
from workbench.session.explain.hidden.frozen import frozen_sites
from workbench.session.explain.site_search import matches


def blocked_sites(agenda: Agenda, only: Collection[str] | None = None) -> Explanation:
    """Return the sites that match but are blocked, or would match with frozen weights. It seeks no near misses."""
    asked, model = [owner for owner in agenda.passes if only is None or owner.name in only], agenda.model
    gathering = Gathering(Site(*pair, model.state) for pair in matches(agenda, asked) if pair[1].near)
    with model.unnoticed():
        for site in frozen_sites(agenda, asked):
            gathering.add(site)
    return Explanation(tuple(ranked([s for s in gathering.sites if s.blockers], [owner.name for owner in asked])))
