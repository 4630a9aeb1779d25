"""The buttons, links and other HTML elements that panels share. Most send a command to `Actions`."""

from __future__ import annotations

import json
from typing import Any

from workbench.errors import WorkbenchError
from workbench.graph.nodes import Node
from workbench.render.labels import short_name
from workbench.render.markup import Child, Markup, prose, tag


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
    label = [node.proto.op_type, " ", tag("code", short_name(node.label))]
    return link(label, "show_node", node.id, title=node.label) if node.alive else tag("span", label)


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
