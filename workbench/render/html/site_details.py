"""Shows a site's blockers, remedy and events as HTML. The blockers are numbered as in the site's picture."""

from __future__ import annotations

import linecache

from workbench.render.markup import Child, Markup, join, prose, tag
from workbench.render.text.records import short_source
from workbench.rules.blockers import Blocker
from workbench.session.explain.explanation import Site

#: How many lines are shown above the line that said no, and below it.
_ABOVE, _BELOW = 6, 2


def source_lines(blocker: Blocker) -> Child:
    """Return a folded excerpt of the code that said no, with that line marked."""
    path, _, number = (blocker.source or "").rpartition(":")
    if not number.isdecimal():
        return None
    span = range(max(int(number) - _ABOVE, 1), int(number) + _BELOW + 1)
    lines = {n: text for n in span if (text := linecache.getline(path, n))}
    indent = min((len(text) - len(text.lstrip()) for text in lines.values() if text.strip()), default=0)
    numbered = ((n, f"{n:>4}  {text[indent:].rstrip()}\n") for n, text in lines.items())
    code = (tag("mark", text) if n == int(number) else text for n, text in numbered)
    excerpt = tag("pre", code, style="overflow-x:auto;white-space:pre;margin:4px 0;font-size:11px")
    return tag(
        "details.wb-source", tag("summary", short_source(blocker), style="cursor:pointer"), bool(lines) and excerpt
    )


def _blocker(number: int, blocker: Blocker) -> Markup:
    head = tag("div", tag("b", blocker.kind.replace("_", " ")), " at ", tag("code", blocker.node))
    facts = tag("dl", tag("dt", "expected"), tag("dd", blocker.expected), tag("dt", "found"), tag("dd", blocker.found))
    body = tag("div", head, facts, source_lines(blocker), style="min-width:0")
    return tag("div.wb-blocker", tag("span.wb-number", number), body)


def site_details(site: Site) -> Markup:
    remedy = tag("p.wb-remedy", tag("b", site.remedy_heading), " ", prose(site.remedy_text))
    return join(
        (_blocker(number, blocker) for number, blocker in enumerate(site.blockers, 1)),
        site.diagnosis and tag("p", site.diagnosis),
        bool(site.blockers) and remedy,
        (tag("p.wb-faint", prose(event.text)) for event in site.events),
    )
