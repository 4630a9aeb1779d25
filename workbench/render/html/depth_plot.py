"""Plots the error that each node adds, and the error that has built up, against the depth in the graph."""

from __future__ import annotations

import math

from workbench.compare.numerics.errors import ErrorSurvey
from workbench.render.html.inline import image, line
from workbench.render.markup import Child, Markup, palette, tag
from workbench.words import clip

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 260, 64, 704, 48, 222
#: The scale spans at most this many powers of ten. Smaller errors are drawn on its floor.
_DECADES = 7


def depth_figure(survey: ErrorSurvey) -> Markup:
    """Return the plot as an image on a line of its own."""
    return line(image(depth_plot(survey), "Added and accumulated error by depth"))


def depth_plot(survey: ErrorSurvey) -> Markup:
    """Return a standalone picture with a logarithmic scale. Some node must add an error."""
    colours, ranked = palette(dark=False), survey.ranked
    built_up: dict[int, float] = {}
    for entry in survey.measured:
        if entry.accumulated:
            built_up[entry.depth] = max(entry.accumulated, built_up.get(entry.depth, 0))
    errors = [*(entry.error for entry in ranked), *built_up.values()]
    powers = [math.log10(error) for error in errors if math.isfinite(error)] or [0.0]
    high = math.ceil(max(powers))
    low = min(max(math.floor(min(powers)), high - _DECADES), high - 2)
    levels = {power: f"{10.0**power * 100:g}%" if -6 < power < 3 else f"1e{power}" for power in range(low, high + 1)}
    if math.inf in errors:
        high += 1
        levels[high] = "inf, NaN"
    deepest = max(1, *(entry.depth for entry in survey.measured))

    def x(depth: int) -> float:
        return _LEFT + (_RIGHT - _LEFT) * depth / deepest

    def y(power: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (min(max(power, low), high) - low) / (high - low)

    def text(words: Child, left: float, top: float, anchor: str = "middle", colour: str = "faint") -> Markup:
        return tag("text", words, x=left, y=top, text_anchor=anchor, fill=colours[colour])

    rules = [
        [
            tag("path", d=f"M{_LEFT},{y(at):.1f}H{_RIGHT}", stroke=colours["rule"]),
            text(name, _LEFT - 6, y(at) + 4, "end"),
        ]
        for at, name in levels.items()
    ]
    ticks = [text(depth, x(depth), _BOTTOM + 16) for depth in sorted({deepest * step // 5 for step in range(6)})]
    points = " ".join(f"{x(depth):.1f},{y(math.log10(built_up[depth])):.1f}" for depth in sorted(built_up))
    places = [(round(x(entry.depth)), round(y(math.log10(entry.error)))) for entry in ranked]
    left, top = places[0]
    anchor = ("start", "middle", "end")[min(3 * ranked[0].depth // deepest, 2)]
    content = [
        tag("rect", width=_WIDTH, height=_HEIGHT, rx=6, fill=colours["paper"]),
        rules,
        ticks,
        tag("polyline", points=points, fill="none", stroke=colours["amber"], stroke_width=1.5),
        (tag("circle", cx=cx, cy=cy, r=2.5, fill=colours["blue"], opacity=0.7) for cx, cy in dict.fromkeys(places[1:])),
        tag("path", d=f"M{left},{_TOP - 8}V{top}", stroke=colours["red"], stroke_dasharray="2 2"),
        tag("circle", cx=left, cy=top, r=4.5, fill=colours["red"]),
        text(clip(ranked[0].node, 64), left, _TOP - 12, anchor, "red"),
        text("● added by one node", _LEFT, 16, "start", "blue"),
        text("— accumulated, the largest at each depth", _LEFT + 160, 16, "start", "amber"),
        text("depth: nodes from the inputs", (_LEFT + _RIGHT) / 2, _HEIGHT - 6),
    ]
    size: dict[str, str | int] = {"width": _WIDTH, "height": _HEIGHT, "viewBox": f"0 0 {_WIDTH} {_HEIGHT}"}
    return tag("svg", content, xmlns="http://www.w3.org/2000/svg", font_family=colours["sans"], font_size=12, **size)
