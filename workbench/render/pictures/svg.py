"""Draws layouts as SVG. The colours are in picture.css, so that a picture follows the theme around it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache

from workbench.render.markup import Child, Markup, asset, palette, tag
from workbench.render.pictures.layout import (
    LINE_HEIGHT,
    PADDING,
    SIGN_WIDTH,
    Frame,
    Layout,
    Route,
    lay_out,
    small_width,
)
from workbench.render.pictures.scene import Box, Form, Scale, Scene

_MARGIN, _GUTTER, _CAPTION = 22, 56, 26
_KEY_HEIGHT, _KEY_WIDTH = 18, 28


@cache
def _own_styles() -> Markup:
    """Return picture.css with its variables filled in, since many SVG viewers do not support CSS variables."""
    rules = re.sub(r"/\*.*?\*/|\n", "", asset("picture.css"))

    def filled(dark: bool) -> str:
        return re.sub(r"var\(--([\w-]+)\)", lambda match: palette(dark)[match[1]], rules)

    return Markup(f"{filled(False)}@media (prefers-color-scheme: dark) {{{filled(True)}}}")


def _edge(route: Route) -> Markup:
    (x, y), start = route.points[-1], route.points[0]
    before = next((p for p in reversed(route.points) if math.dist(p, (x, y)) > 2), (x, y - 1))
    length = math.dist(before, (x, y))
    dx, dy = (x - before[0]) / length, (y - before[1]) / length
    curve = " ".join(f"{px:.1f},{py:.1f}" for px, py in route.points[1:])
    head = f"M{x:.1f},{y:.1f}l{-6 * dx - 3 * dy:.1f},{-6 * dy + 3 * dx:.1f}l{6 * dy:.1f},{-6 * dx:.1f}z"
    return tag(
        "g.wb-edge",
        route.link.tooltip and tag("title", route.link.tooltip),
        tag("path", d=f"M{start[0]:.1f},{start[1]:.1f}C{curve}"),
        tag("path.wb-head", d=head),
        route.label_at and tag("text", route.link.label, x=route.label_at[0] + 1, y=route.label_at[1] + 3),
        data_key=route.link.key or None,
    )


def _pill(classes: str, text: str, x: float, y: float, *more: Child, key: str | None = None) -> Markup:
    width = max(small_width(text) + 8, 16.0)
    shape = tag("rect", x=x - width / 2, y=y - 7.5, width=width, height=15, rx=7.5)
    return tag(f"g.{classes}", more, shape, tag("text", text, x=x, y=y + 3.5), data_key=key)


def _stubs(box: Box, frame: Frame) -> Iterator[Markup]:
    for side, count, y, way in (("above", box.cut_above, 0.0, -1), ("below", box.cut_below, frame.height, 1)):
        if count:
            title = tag("title", f"{count} more {side}")
            yield _pill("wb-stub", f"+{count}", 14.0, y + 5.0 * way, title, key=f"{side}:{box.key}")


def _box(box: Box, frame: Frame) -> Markup:
    left = PADDING + (SIGN_WIDTH if box.mark.sign else 0)
    size = {"width": frame.width, "height": frame.height, "rx": 12 if box.form is Form.VALUE else 5}
    return tag(
        f"g.wb-box.wb-{box.mark}.wb-{box.form}{'' if box.heat is None else f'.wb-heat.wb-heat-{box.heat}'}",
        box.tooltip and tag("title", box.tooltip),
        box.form is Form.SCOPE and tag("rect.wb-body", x=3, y=3, **size),
        tag("rect.wb-body", **size),
        box.mark.sign and tag("text.wb-sign", box.mark.sign, x=14, y=16.5),
        tag("text.wb-title", box.title, box.name and tag("tspan.wb-name", box.name, dx=7), x=left, y=16),
        (tag("text.wb-line", line, x=left, y=30 + LINE_HEIGHT * n) for n, line in enumerate(box.lines)),
        box.badge and _pill("wb-badge", box.badge, frame.width - 2.0, 0.0),
        _stubs(box, frame),
        transform=f"translate({frame.x:.1f},{frame.y:.1f})",
        data_key=box.key,
    )


def _drawing(layout: Layout, x: float, y: float) -> Markup:
    boxes = (_box(box, layout.frames[box.key]) for box in layout.scene.boxes)
    return tag("g", map(_edge, layout.routes), boxes, transform=f"translate({x:.1f},{y:.1f})")


def _document(content: Child, width: float, height: float, note: str, standalone: bool) -> Markup:
    width, height = max(width, small_width(note)) + 2 * _MARGIN, height + 2 * _MARGIN + (20 if note else 0)
    sheet = standalone and [
        tag("style", _own_styles()),
        tag("rect.wb-paper", width="100%", height="100%", rx=6),
    ]
    return tag(
        "svg.wb-picture",
        sheet,
        content,
        note and tag("text.wb-note", note, x=width / 2, y=height - 12.0),
        xmlns="http://www.w3.org/2000/svg",
        width=math.ceil(width),
        height=math.ceil(height),
        viewBox=f"0 0 {math.ceil(width)} {math.ceil(height)}",
        role="img",
    )


def _key(scale: Scale) -> tuple[Markup, float, float]:
    """Draw the legend of a scale as a column, the deepest colour first. Return it with its width and its height."""
    rows = (
        tag(
            f"g.wb-heat.wb-heat-{heat}",
            tag("rect.wb-body", width=22, height=13, rx=3),
            tag("text", label, x=_KEY_WIDTH, y=10),
            transform=f"translate(0,{_KEY_HEIGHT * (len(scale.labels) - heat)})",
        )
        for heat, label in enumerate(scale.labels)
    )
    key = tag("g.wb-key", tag("text.wb-title", scale.title, y=10), rows, transform=f"translate({_MARGIN},{_MARGIN})")
    return key, _KEY_WIDTH + max(map(small_width, scale.labels)) + _MARGIN, _KEY_HEIGHT * (len(scale.labels) + 1)


def to_svg(scene: Scene, standalone: bool = True) -> Markup:
    """Draw a scene. A standalone picture carries its styles, background and scale; any other needs them in the page."""
    layout = lay_out(scene)
    key, beside, height = _key(scene.scale) if standalone and scene.scale else (None, 0, 0)
    left = _MARGIN + beside + max(small_width(scene.note) - layout.width - beside, 0) / 2
    content = [key, _drawing(layout, left, _MARGIN)]
    return _document(content, layout.width + beside, max(layout.height, height), scene.note, standalone)


def aligned_svg(
    scenes: tuple[Scene, Scene], captions: tuple[str, str], pairs: Sequence[tuple[str, str]], standalone: bool = True
) -> Markup:
    """Draw two scenes side by side. Paired boxes share a row and are joined by a line, where their order allows."""
    left, right = map(lay_out, scenes)
    tied: list[tuple[str, str]] = []
    floor = -1.0
    drawn = [(a, b) for a, b in pairs if a in left.frames and b in right.frames]
    for a, b in sorted(drawn, key=lambda pair: left.frames[pair[0]].y):
        ours, theirs = left.frames[a].y, right.frames[b].y
        if min(ours, theirs) > floor:
            # For the first pair, move the whole side down, so that no edge is stretched.
            if ours < theirs:
                left = left.with_gap(ours - 4 if tied else -1, theirs - ours)
            else:
                right = right.with_gap(theirs - 4 if tied else -1, ours - theirs)
            floor = max(ours, theirs) + 20
            tied.append((a, b))
    top, shift = _MARGIN + _CAPTION, _MARGIN + left.width + _GUTTER
    ties = (
        tag("path.wb-tie", d=f"M{_MARGIN + f.x + f.width:.1f},{top + f.y + 12:.1f}H{shift + right.frames[b].x:.1f}")
        for a, b in tied
        for f in [left.frames[a]]
    )
    middles = (_MARGIN + left.width / 2, shift + right.width / 2)
    heads = [tag("text.wb-caption", caption, x=x, y=_MARGIN) for caption, x in zip(captions, middles)]
    content = [heads, ties, _drawing(left, _MARGIN, top), _drawing(right, shift, top)]
    height = max(left.height, right.height) + _CAPTION
    return _document(content, left.width + _GUTTER + right.width, height, scenes[1].note, standalone)
