"""Positions a scene's boxes and edges with Graphviz, which gets only their sizes and never any text from the model."""

from __future__ import annotations

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from workbench.render.pictures.dot import run_dot
from workbench.render.pictures.scene import Box, Form, Link, Scene

Point = tuple[float, float]

#: Sizes in pixels, which must match the font sizes in picture.css.
TITLE_HEIGHT, LINE_HEIGHT, PADDING, SIGN_WIDTH = 24, 13, 9, 18
_SMALL_LETTER, _POINTS, _COLUMN = 6.1, 72, 8
_MAX_CROSSED = 400


@dataclass(frozen=True)
class Frame:
    """The upper left corner and the size of a box."""

    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Route:
    link: Link
    #: A start, then three points for each cubic Bézier segment.
    points: tuple[Point, ...]
    label_at: Point | None


@dataclass(frozen=True)
class Layout:
    scene: Scene
    frames: Mapping[str, Frame]
    routes: tuple[Route, ...]
    width: float
    height: float

    def with_gap(self, below: float, by: float) -> Layout:
        """Return a copy in which everything from the height `below` on is moved down by `by` pixels."""

        def move(point: Point) -> Point:
            return point[0], point[1] + by if point[1] >= below else point[1]

        frames = {key: replace(f, y=f.y + by) if f.y + f.height / 2 >= below else f for key, f in self.frames.items()}
        routes = tuple(_moved(route, move) for route in self.routes)
        return Layout(self.scene, frames, routes, self.width, self.height + by)


def _moved(route: Route, move: Callable[[Point], Point]) -> Route:
    return Route(route.link, tuple(map(move, route.points)), route.label_at and move(route.label_at))


def small_width(text: str) -> float:
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return (len(text) + wide) * _SMALL_LETTER


def _title_width(text: str) -> float:
    """Estimate a title's width in pixels, allowing for the widest of the usual sans-serif fonts."""
    return sum(4.8 if c in "fijlrtI .,:/'" else 12.5 if c in "mwMW" or c > "\u2e7f" else 8.6 for c in text)


def _size(box: Box) -> tuple[int, int]:
    title = _title_width(box.title) if box.form is not Form.VALUE else small_width(box.title) * 1.1
    head = title + (small_width(box.name) + 7 if box.name else 0)
    width = max([head, *map(small_width, box.lines)]) + 2 * PADDING + (SIGN_WIDTH if box.mark.sign else 0)
    # Rounding up lets layers whose names differ by a digit share a layout.
    return max(math.ceil(width / 8) * 8, 32), TITLE_HEIGHT + LINE_HEIGHT * len(box.lines) + (2 if box.lines else 0)


def to_dot(scene: Scene) -> str:
    index = {box.key: number for number, box in enumerate(scene.boxes)}
    gap = 0.17 if any(link.label for link in scene.links) else 0.3
    lines = [
        f"digraph {{ graph [ranksep={gap}, nodesep=0.28, nslimit=8, mclimit=0.5]",
        'node [shape=box, fixedsize=true, label=""] edge [arrowhead=none]',
    ]
    for number, (width, height) in enumerate(map(_size, scene.boxes)):
        lines.append(f"{number} [width={width / _POINTS:.3f}, height={height / _POINTS:.3f}]")
    for link in scene.links:
        room = f'fixedsize="true" width="{small_width(link.label) + 8:.0f}" height="12"'
        label = f' [label=<<table border="0" cellpadding="0" {room}><tr><td></td></tr></table>>]'
        lines.append(f"{index[link.source]} -> {index[link.target]}{label if link.label else ''}")
    # Boxes without edges would make one long row.
    linked = {key for link in scene.links for key in (link.source, link.target)}
    loose = [number for key, number in index.items() if key not in linked]
    lines += [f"{a} -> {b} [style=invis]" for a, b in zip(loose, loose[math.ceil(len(loose) / _COLUMN) :])]
    return "\n".join([*lines, "}"])


def _too_long_to_route(scene: Scene) -> set[Link]:
    """Return the longest links, which Graphviz is spared if there are too many long ones.

    Its running time grows with the number of rows that edges cross.
    """
    rows: Counter[str] = Counter()
    for link in scene.links:
        rows[link.target] = max(rows[link.target], rows[link.source] + 1)
    routed_from, left_out, crossed = set(), set(), 0
    for link in sorted(scene.links, key=lambda link: abs(rows[link.target] - rows[link.source])):
        if link.source in routed_from:
            crossed += max(abs(rows[link.target] - rows[link.source]) - 1, 0)
            if crossed > _MAX_CROSSED:
                left_out.add(link)
        routed_from.add(link.source)
    return left_out


def _arc(link: Link, source: Frame, target: Frame) -> Route:
    """Route a link down the left margin, without Graphviz."""
    start, end = (source.x, source.y + source.height / 2), (target.x, target.y + target.height / 2)
    return Route(link, (start, (-20, start[1]), (-20, end[1]), end), None)


def lay_out(scene: Scene) -> Layout:
    if not scene.boxes:
        return Layout(scene, {}, (), 0, 0)
    unrouted = _too_long_to_route(scene)
    source = to_dot(replace(scene, links=tuple(link for link in scene.links if link not in unrouted)))
    head, *rows = (line.split() for line in run_dot(source).replace("\\\n", "").splitlines() if line)
    width, height = float(head[2]) * _POINTS, float(head[3]) * _POINTS
    links = {(link.source, link.target): link for link in scene.links}

    def point(x: str, y: str) -> Point:
        return float(x) * _POINTS, height - float(y) * _POINTS

    frames, routes = {}, []
    for row in rows:
        if row[0] == "node":
            box, (x, y) = scene.boxes[int(row[1])], point(row[2], row[3])
            across, down = _size(box)
            frames[box.key] = Frame(x - across / 2, y - down / 2, across, down)
        elif row[0] == "edge" and row[-2] != "invis":
            link = links[scene.boxes[int(row[1])].key, scene.boxes[int(row[2])].key]
            numbers = row[4 : 4 + 2 * int(row[3])]
            points = tuple(map(point, numbers[::2], numbers[1::2]))
            routes.append(Route(link, points, point(row[-4], row[-3]) if link.label else None))
    routes += [_arc(link, frames[link.source], frames[link.target]) for link in scene.links if link in unrouted]
    return Layout(scene, frames, tuple(routes), width, height)
