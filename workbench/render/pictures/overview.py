"""Builds the scene of one scope of a graph: a box for each of its parts, and for the values at its edge."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.graph.nodes import Node, Value
from workbench.render.labels import short_type
from workbench.render.names import among
from workbench.render.pictures.keys import EDGE, scope_key, value_key
from workbench.render.pictures.neighbourhood import Wiring, node_box, node_lines, value_box
from workbench.render.pictures.scene import Box, Form, Link, Mark, Scene
from workbench.render.pictures.scopes import Scope, parts, size
from workbench.words import clip, count

#: The most boxes for the values on one side of a scope, links in all, and links from one box.
_MAX_TERMINALS, _MAX_LINKS, _MAX_FAN = 5, 400, 4


def _terminals(values: Sequence[Value], leaving: bool) -> dict[Value, Box]:
    """Give each value at one side of a scope a box. Of many, the numbered ones share a box, and so do the last."""
    families: dict[object, list[Value]] = {}
    for index, value in enumerate(values):
        is_alone = len(values) < _MAX_TERMINALS or (leaving and not index) or "/" in value.name
        families.setdefault(value if is_alone else re.sub(r"\d.*", "…", value.name), []).append(value)
    groups = [(str(stem), members) for stem, members in families.items()]
    if len(groups) > _MAX_TERMINALS:
        rest = [value for _, members in groups[_MAX_TERMINALS - 1 :] for value in members]
        groups[_MAX_TERMINALS - 1 :] = [("others", rest)]
    boxes, names = dict[Value, Box](), [value.name for value in values]
    for number, (stem, members) in enumerate(groups):
        first, side = members[0], "out" if leaving else "in"
        role = "output" if leaving and first.exits else "input" if not leaving and first.is_input else side
        if members[1:]:
            key, total = f"{EDGE}:{side}:{number}", count(len(members), "value")
            box = Box(key, clip(stem, 22), total, (), Mark.CONTEXT, Form.VALUE, "Click to list them")
        else:
            box = replace(value_box(first, role), title=among(first.name, names, 22))
        boxes |= dict.fromkeys(members, box)
    return boxes


def _part_box(part: Scope, siblings: Sequence[str], mark: Mark, badge: str) -> Box:
    if not part.name:
        return node_box(part.nodes[0], mark, node_lines(part.nodes[0], Wiring()), badge)
    common = ", ".join(op for op, _ in Counter(node.proto.op_type for node in part.nodes).most_common(3))
    title, total, tooltip = (
        among(part.title or part.name, siblings, 28),
        count(size(part.nodes), "node"),
        f"{part.name}\nClick to open",
    )
    lines = (clip(common, 28),)
    return Box(scope_key(part.name), title, total, lines, mark, Form.SCOPE, tooltip, badge, nodes=part.nodes)


def overview(
    scope: Scope, pending: Mapping[int, int], chosen: object = None, drawn: Sequence[Scope] | None = None
) -> Scene:
    """Build the scene of one scope, divided into its usual parts or into `drawn`.

    `pending` maps a node's id to the number of pending sites there. `chosen` is a node or a value to mark.
    """
    drawn, boxes = parts(scope) if drawn is None else drawn, []
    keys: dict[Node | None, str] = {}
    names = [part.title or part.name for part in drawn if part.name]
    tenants = Counter(node.label.rpartition("/")[0] for node in scope.nodes)
    for part in drawn:
        sites = sum(pending.get(inner.id, 0) for node in part.nodes for inner in node.walk())
        mark = Mark.CHOSEN if not part.name and chosen is part.nodes[0] else Mark.PLAIN
        box = _part_box(part, names, mark, str(sites) if sites else "")
        # A scope of one node is drawn as that node, which then takes the scope's name.
        own = part.nodes[0].label.rpartition("/")[0]
        is_scope = not box.name and own and tenants[own] == 1
        boxes.append(replace(box, name=clip(own.rpartition("/")[2], 22)) if is_scope else box)
        keys |= dict.fromkeys(part.nodes, boxes[-1].key)
    entering, leaving = (_terminals(values, way) for values, way in zip(scope.edge, (False, True)))
    links: dict[tuple[str, str], Link] = {}
    labelled: set[Value] = set()
    dropped: set[Value] = set()

    def link(value: Value, target: str, room: float = _MAX_LINKS) -> None:
        source = entering[value].key if value in entering else keys.get(value.raw_producer)
        if source is None or source == target or (source, target) in links:
            return
        if len(links) >= room:
            dropped.add(value)
            return
        # A link to a stack or to several values may stand for more than one value.
        is_shared = value in labelled or any(key.startswith((EDGE, "scope:")) for key in (source, target))
        label = "" if is_shared else short_type(value.raw_fact)
        links[source, target] = Link(source, target, label, clip(repr(value), 400), value_key(value))
        labelled.add(value)

    for node in scope.nodes:
        for value in node.reads:
            link(value, keys[node])
    for value, box in leaving.items():
        link(value, box.key, float("inf"))
    marked = {side[chosen].key for side in (entering, leaving) if isinstance(chosen, Value) and chosen in side}
    ends = {box.key: box for side in (entering, leaving) for box in side.values()}
    terminals = (replace(box, mark=Mark.CHOSEN) if key in marked else box for key, box in ends.items())
    note = f"the edges of {len(dropped):,} values are left out" if dropped else "" if boxes else "no nodes"
    return _limit_fan_out(Scene((*terminals, *boxes), tuple(links.values()), note))


def _limit_fan_out(scene: Scene) -> Scene:
    """Draw only one edge from a box that every layer reads, such as a mask. Other readers name it in their text."""
    boxes = {box.key: box for box in scene.boxes}
    fan_out, fan_in = Counter(link.source for link in scene.links), Counter(link.target for link in scene.links)
    links: list[Link] = []
    for link in scene.links:
        if fan_out[link.source] > _MAX_FAN and fan_in[link.target] > 1 and any(link.source == k.source for k in links):
            source, target = boxes[link.source], boxes[link.target]
            name = "" if source.form is Form.SCOPE or source.key.startswith(EDGE) else source.name
            line = clip(f"also reads {source.title} {name}".rstrip(), 32)
            boxes[link.target] = replace(target, lines=(*target.lines, line))
            fan_in[link.target] -= 1
        else:
            links.append(link)
    return Scene(tuple(boxes.values()), tuple(links), scene.note)
