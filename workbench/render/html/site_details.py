"""Shows a site's blockers, remedy and events as HTML. The blockers are numbered as in the site's picture."""

from __future__ import annotations

from workbench.render.markup import Markup, join, prose, tag
from workbench.rules.blockers import Blocker
from workbench.session.explain.explanation import Site


def _blocker(number: int, blocker: Blocker) -> Markup:
    head = tag("div", tag("b", blocker.kind.replace("_", " ")), " at ", tag("code", blocker.node))
    facts = tag("dl", tag("dt", "expected"), tag("dd", blocker.expected), tag("dt", "found"), tag("dd", blocker.found))
    return tag("div.wb-blocker", tag("span.wb-number", number), tag("div", head, facts))


def site_details(site: Site) -> Markup:
    remedy = tag("p.wb-remedy", tag("b", site.advice_heading), site.advice)
    return join(
        (_blocker(number, blocker) for number, blocker in enumerate(site.blockers, 1)),
        bool(site.blockers) and remedy,
        (tag("p.wb-faint", prose(event.text)) for event in site.events),
    )
