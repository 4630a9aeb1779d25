"""Why-not for views, which show one site at a time. Trying remedies for all the others would take most of the time."""

from __future__ import annotations

from dataclasses import replace

from workbench.graph.nodes import Node
from workbench.rules.protocol import Pass
from workbench.session.explanation import Explanation, Site
from workbench.session.hindsight import hindsight
from workbench.session.session import Session
from workbench.session.survey import survey


def without_remedies(session: Session, asked: Pass | None = None, node: Node | None = None) -> Explanation:
    agenda, named = session._agenda, [asked] if asked else []
    found = survey(agenda, named or agenda.passes, list(session._known_passes().values()), node)
    events, gone = hindsight(agenda, found, [] if node else named)
    sites = tuple(Site(*pair, agenda.model.state, None, past) for pair, past in zip(found, events))
    return Explanation(sites, tuple(owner.name for owner in named), node.label if node else None, gone)


def with_remedy(session: Session, site: Site) -> Site:
    return replace(site, remedy=session._inquiry.remedies([(site.owner, site.finding)])[0])
