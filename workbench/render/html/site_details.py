"""Shows a site's blockers, remedy and events as HTML. The blockers are numbered as in the site's picture."""

from __future__ import annotations

import linecache
from collections.abc import Callable
from pathlib import PurePath

from workbench.render.markup import Child, Markup, join, prose, tag
from workbench.rules.blockers import Blocker
from workbench.session.explain.explanation import Site

#: How many lines are shown above the line that said no, and below it.
_ABOVE, _BELOW = 6, 2


def excerpt(source: str, above: int, below: int) -> Child:
    """Return the code around "file.py:LINE" with that line marked, or None if it cannot be read."""
    path, _, number = source.rpartition(":")
    if not number.isdecimal() or not linecache.getline(path, int(number)):
        return None
    span = range(max(int(number) - above, 1), int(number) + below + 1)
    lines = {n: text for n in span if (text := linecache.getline(path, n))}
    indent = min((len(text) - len(text.lstrip()) for text in lines.values() if text.strip()), default=0)
    numbered = ((n, f"{n:>4}  {text[indent:].rstrip()}\n") for n, text in lines.items())
    return tag("pre.wb-code", (tag("mark", text) if n == int(number) else text for n, text in numbered))


def _folded_source(_: int, source: str) -> Child:
    return tag("details.wb-source", tag("summary", PurePath(source).name), excerpt(source, _ABOVE, _BELOW))


def _blocker(number: int, blocker: Blocker, source: Child) -> Markup:
    head = tag("div", tag("b", blocker.kind.replace("_", " ")), " at ", tag("code", blocker.node))
    facts = tag("dl", tag("dt", "expected"), tag("dd", blocker.expected), tag("dt", "found"), tag("dd", blocker.found))
    body = tag("div", head, facts, source, style="min-width:0")
    return tag("div.wb-blocker", tag("span.wb-number", number), body)


def site_details(site: Site, source: Callable[[int, str], Child] = _folded_source) -> Markup:
    """`source` shows the line that a blocker comes from. It gets the blocker's index and "file.py:LINE"."""
    remedy = tag("p.wb-remedy", tag("b", site.remedy_heading), " ", prose(site.remedy_text))
    return join(
        (_blocker(n + 1, each, each.source and source(n, each.source)) for n, each in enumerate(site.blockers)),
        site.diagnosis and tag("p.wb-diagnosis", site.diagnosis),
        bool(site.blockers) and remedy,
        (tag("p.wb-faint", prose(event.text)) for event in site.events),
    )
