"""Builds the legend that explains the colours and signs in a picture."""

from __future__ import annotations

from workbench.render.markup import Markup, tag
from workbench.render.pictures.scene import Mark


def legend(*marks: Mark) -> Markup:
    keys = (tag("span", tag(f"i.wb-{mark}", mark.sign), mark) for mark in marks)
    return tag("div.wb-legend", keys, tag("span", tag("i.wb-cut", "+2"), "more"))


def change_legend() -> Markup:
    return legend(Mark.REMOVED, Mark.ADDED, Mark.CHANGED, Mark.CONTEXT)
