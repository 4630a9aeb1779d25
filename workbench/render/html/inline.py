"""HTML elements that need no style sheet.

Styles are inline and pictures are images, because that is all that viewers of saved notebooks let through.
"""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence

from workbench.check.verdict import Check, Verdict
from workbench.render.markup import Child, Markup, join, tag

GREEN, RED, GREY = "#1a7f37", "#c62834", "#6e7781"
_COLOURS = {Verdict.PASS: GREEN, Verdict.FAIL: RED, Verdict.UNCHECKED: GREY}
_LEFT = "text-align:left;vertical-align:top"


def line(*children: Child) -> Markup:
    return tag("div", children, style="margin:6px 0")


def faint(*children: Child) -> Markup:
    return tag("span", children, style="opacity:0.7")


def table(head: Sequence[str], rows: Iterable[Iterable[Child]]) -> Markup:
    body = (tag("tr", (tag("td", cell, style=_LEFT) for cell in row)) for row in rows)
    heads = tag("thead", tag("tr", (tag("th", cell, style=_LEFT) for cell in head)))
    return tag("table", heads, tag("tbody", body), style="margin:6px 0;table-layout:auto")


def beside(**pictures: str) -> Markup:
    cells = (
        tag("div", line(faint(name)), image(svg, name), style="display:inline-block;vertical-align:top;max-width:49%")
        for name, svg in pictures.items()
    )
    return tag("div", (join(cell, " ") for cell in cells))


def badge(word: str, colour: str) -> Markup:
    return tag("b", word, style=f"background-color:{colour};color:#fff;border-radius:9px;padding:1px 8px")


def badge_and_reason(check: Check) -> Markup:
    return join(badge(check.verdict, _COLOURS[check.verdict]), " ", check.reason)


def fold(head: Child, *body: Child, opened: bool = False) -> Markup:
    summary = tag("summary", head, style="cursor:pointer;display:list-item")
    return tag("details", summary, tag("div", body, style="margin-left:18px"), open=opened, style="margin:6px 0")


def image(svg: str, description: str) -> Markup:
    """Wrap an SVG picture in an `img`, because viewers of untrusted notebooks strip inline SVG."""
    data = base64.b64encode(svg.encode()).decode()
    return tag("img", src=f"data:image/svg+xml;base64,{data}", alt=description, style="max-width:100%;height:auto")
