"""Builds HTML and SVG elements, and escapes every string that is not marked as `Markup`."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TypeAlias

_EMPTY = frozenset({"br", "img", "input", "meta"})
#: Characters that XML does not allow, and bidirectional controls, which would reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Markup(str):
    """A string that is already HTML or SVG, and is not escaped again."""


#: None and False stand for nothing, so that `condition and tag(...)` can be a child.
Child: TypeAlias = "str | int | Iterable[Child] | None"


#: Most text has nothing to escape, which is quicker to see than to do.
_is_plain = re.compile(r"[A-Za-z0-9 _.,:/#()\[\]-]*").fullmatch


def join(*children: Child) -> Markup:
    return Markup("".join(map(_markup, children)))


def visible(text: str) -> str:
    """Write the characters that cannot be shown as escape sequences."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _escaped(text: str) -> str:
    return text if _is_plain(text) else html.escape(visible(text))


def _markup(child: Child) -> str:
    if isinstance(child, Markup):
        return child
    if child is None or child is False:
        return ""
    if isinstance(child, str | int):
        return _escaped(str(child))
    return "".join(map(_markup, child))


def tag(element: str, /, *children: Child, **attributes: str | float | None) -> Markup:
    """Build an element. Classes follow its name, as in `div.card.wide`, and `data_key=` becomes `data-key=`."""
    name, *classes = element.split(".")
    text = f'<{name} class="{" ".join(filter(None, classes))}"' if classes else f"<{name}"
    for key, value in attributes.items():
        if value is not None and value is not False:
            written = f"{value:.1f}" if isinstance(value, float) else _escaped(str(value))
            text += f' {key.replace("_", "-")}="{written}"'
    return Markup(f"{text}>" if name in _EMPTY else f"{text}>{''.join(map(_markup, children))}</{name}>")


def prose(text: str) -> Markup:
    """Escape text, and turn the parts between backticks into `code` elements."""
    return join(tag("code", part) if index % 2 else part for index, part in enumerate(text.split("`")))


def grid(head: Iterable[Child], rows: Iterable[Iterable[Child]], classes: str = "") -> Markup:
    heads = [tag("th", cell) for cell in head]
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag(f"table.wb-table.{classes}", bool(heads) and tag("thead", tag("tr", heads)), body)


@cache
def asset(name: str) -> Markup:
    """Read a style sheet or script from the assets folder."""
    return Markup((Path(__file__).parent / "assets" / name).read_text(encoding="utf-8"))


@cache
def palette(dark: bool) -> dict[str, str]:
    """Return the colours and fonts of colours.css for one theme, for viewers that know no CSS variables."""
    variables = re.findall(r"--([\w-]+): (.+);", asset("colours.css"))
    return {name: (re.findall(r"#\w+", value) or [value] * 2)[dark] for name, value in variables}
