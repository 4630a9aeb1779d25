"""Builds the legend that explains the colours and signs in a picture."""

from __future__ import annotations

from workbench.render.markup import Child, Markup, tag
from workbench.render.pictures.scene import Mark, Scale


def legend(*marks: Mark) -> Markup:
    keys = (tag("span", tag(f"i.wb-{mark}", mark.sign), mark) for mark in marks)
    return tag("div.wb-legend", keys, tag("span", tag("i.wb-cut", "+2"), "more"))


def change_legend() -> Markup:
    return legend(Mark.REMOVED, Mark.ADDED, Mark.CHANGED, Mark.CONTEXT)


def scale_legend(scale: Scale, *more: Child) -> Markup:
    keys = (
        tag("span", tag("i", style=f"background:var(--heat-{heat});border-color:var(--wire)"), label)
        for heat, label in enumerate(scale.labels)
    )
    return tag("div.wb-legend.wb-scale", tag("b", scale.title), keys, more)
