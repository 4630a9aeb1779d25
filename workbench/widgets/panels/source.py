"""Shows the line of code that said no, beside the picture of its site."""

from __future__ import annotations

from pathlib import PurePath
from typing import Any

from workbench.render.html.site_details import excerpt
from workbench.render.markup import Markup, prose, tag
from workbench.widgets.panels.controls import button, link, viewport
from workbench.widgets.view import Source, View

#: How many lines are shown above the marked one, and below it, until the user asks for more.
_AROUND = 40


def source_link(line: str, name: str, *arguments: Any) -> Markup:
    return link(tag("code", PurePath(line).name), name, *arguments, title=f"Show {line}")


def _pane(view: View, source: Source) -> Markup:
    around = view.limits.get(source.line, _AROUND)
    code = excerpt(source.line, around, around)
    is_cut = code != excerpt(source.line, around + 1, around + 1)
    bar = tag(
        "div.wb-bar",
        tag("code.wb-grow", PurePath(source.line).name, title=source.line),
        is_cut and link("More lines", "more", source.line, around),
        button("Close", "close_source", data_cancel=""),
    )
    body = tag("div.wb-scroll", code or tag("p.wb-padded.wb-faint", "This file cannot be read."), data_id=around)
    return tag("div.wb-source-pane", bar, tag("p.wb-said", prose(source.text)), body, data_id=source.line)


def beside_picture(view: View, listing: Markup, svg: Markup) -> Markup:
    """Put a list beside a picture. While a source line is open, the code takes the list's place."""
    left = _pane(view, view.source) if view.source else listing
    return tag("div.wb-split", left, tag("div.wb-pictures", viewport(svg), data_id="picture"))
