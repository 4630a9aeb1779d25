"""Defines a scene: the boxes and links of a picture, before they have positions."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field

from workbench.graph.nodes import Node

#: Graphviz takes 0.1 s for this many boxes, and half a minute for ten times as many.
MAX_BOXES = 300
#: How many colours picture.css has for costs.
HEATS = 5


class Mark(enum.StrEnum):
    """How a box is highlighted."""

    PLAIN = "plain"
    CONTEXT = "context"
    REMOVED = "removed"
    ADDED = "added"
    CHANGED = "changed"
    MATCHED = "matched"
    BLOCKED = "blocked"
    CHOSEN = "chosen"

    @property
    def sign(self) -> str:
        """A symbol that tells the marks apart without colour."""
        return {"removed": "−", "added": "+", "changed": "~", "matched": "✓", "blocked": "✕"}.get(self, "")


class Form(enum.StrEnum):
    NODE = "node"
    #: An input, an output, a constant or a pattern's variable.
    VALUE = "value"
    #: A group of nodes, drawn as one stack.
    SCOPE = "scope"


@dataclass(frozen=True)
class Box:
    key: str
    title: str
    #: Follows the title, in small print.
    name: str = ""
    lines: tuple[str, ...] = ()
    mark: Mark = Mark.PLAIN
    form: Form = Form.NODE
    tooltip: str = ""
    #: A blocker's number, or how many sites are pending.
    badge: str = ""
    #: How many producers and readers the picture leaves out.
    cut_above: int = 0
    cut_below: int = 0
    #: The nodes that it stands for.
    nodes: Sequence[Node] = field(default=(), compare=False)
    #: In a scene that is coloured by costs: from 1 to HEATS, or 0 for nodes without a cost.
    heat: int | None = None


@dataclass(frozen=True)
class Link:
    source: str
    target: str
    label: str = ""
    tooltip: str = ""
    #: The key of the value that it carries.
    key: str = ""


@dataclass(frozen=True)
class Scale:
    """The legend of a scene that is coloured by costs."""

    title: str
    #: What each heat stands for, from 0 up.
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Scene:
    boxes: tuple[Box, ...] = ()
    #: There is at most one link from one box to another.
    links: tuple[Link, ...] = ()
    #: A caption that says what the picture leaves out.
    note: str = ""
    scale: Scale | None = None
