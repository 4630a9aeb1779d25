"""The buttons, links and other HTML elements that panels share. Most send a command to `Actions`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from workbench.errors import WorkbenchError
from workbench.graph.nodes import Node, Value
from workbench.render.markup import Child, Markup, prose, tag
from workbench.render.names import node_name
from workbench.render.pictures.keys import value_key
from workbench.rules.protocol import Pass
from workbench.session.explain.held_back import Row
from workbench.widgets.view import Tab, View

T = TypeVar("T")


def command(name: str, *arguments: Any) -> dict[str, Any]:
    """Return the attributes that bind an element to a command. An input field adds its value to the arguments."""
    return {"data_do": name, "data_args": json.dumps(arguments) if arguments else None}


def button(label: Child, name: str, *arguments: Any, look: str = "wb-button", **attributes: Any) -> Markup:
    return tag(f"button.{look}", label, type="button", **command(name, *arguments), **attributes)


def link(label: Child, name: str, *arguments: Any, **attributes: Any) -> Markup:
    return button(label, name, *arguments, look="wb-link", **attributes)


def row(label: Child, name: str, *arguments: Any, on: bool = False, look: str = "", **attributes: Any) -> Markup:
    return button(label, name, *arguments, look=f"wb-row.{look}.{'wb-on' if on else ''}", **attributes)


def node_link(node: Node) -> Markup:
    name = node_name(node, 26)
    label = [node.proto.op_type not in name and f"{node.proto.op_type} ", tag("code", name)]
    return link(label, "show_node", node.id, title=node.label) if node.alive else tag("span", label, title=node.label)


def value_link(value: Value, label: str) -> Markup:
    return link(tag("code", label), "click", value_key(value), title=value.name)


def pass_select(passes: Iterable[Pass], chosen: str | None, name: str, *arguments: Any, everything: str = "") -> Markup:
    names = sorted(owner.name for owner in passes)
    options = (tag("option", each, value=each, selected=each == chosen) for each in names)
    first = everything and tag("option", everything, value="", selected=not chosen)
    return tag("select", first, options, aria_label="Pass", **command(name, *arguments))


def held_line(row: Row) -> Markup:
    return tag("div", link(row.pass_name, "ask_about", row.pass_name, title="Ask why not"), ": ", prose(row.text))


def cut(view: View, key: str, items: Sequence[T], limit: int, show: Callable[[T], Child]) -> Child:
    """Show the first items of a list, and a link that opens the rest. `key` tells the list apart from others."""
    shown = view.limits.get(key, limit)
    shown += len(items) == shown + 1
    rest = len(items) > shown and button(f"and {len(items) - shown:,} more", "more", key, shown, look="wb-link.wb-more")
    return [[show(item) for item in items[:shown]], rest]


def pairs(title: str, rows: Iterable[tuple[Child, Child]]) -> Child:
    items = [[tag("dt", name), tag("dd", value)] for name, value in rows]
    return bool(items) and [title and tag("h4", title), tag("dl", items)]


def refute_link(view: View, name: str) -> Child:
    """Offer to refute a pass. The steps of options and edits have no pass that could be tried on other graphs."""
    title = f"Search for a small graph on which {name} changes the results"
    return any(owner.name == name for owner in view.order) and link("Refute", "refute", name, title=title)


def export_link() -> Markup:
    return link("Export…", "tab", Tab.EXPORT, title="Save this picture, or extract its nodes as a small model")


def viewport(svg: Markup, caption: str = "") -> Markup:
    """Wrap a picture in a frame in which the user can pan and zoom."""
    zooms = (("−", "out", "Zoom out"), ("+", "in", "Zoom in (or Ctrl and the wheel)"), ("Fit", "fit", "Fit (F)"))
    buttons = (tag("button", text, type="button", data_zoom=way, title=title) for text, way, title in zooms)
    return tag("div.wb-viewport", svg, caption and tag("span.wb-corner", caption), tag("div.wb-zoom", buttons))


def error_text(error: Exception) -> str:
    return str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"


def alert(text: str, *more: Child) -> Markup:
    return tag("div.wb-banner.wb-error", tag("span", prose(text)), more, role="alert")


def empty(title: str, *more: Child) -> Markup:
    return tag("div.wb-empty", tag("h4", title), more)
