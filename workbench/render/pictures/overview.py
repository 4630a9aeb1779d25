"""Builds the scene of a whole graph in a few boxes, by grouping nodes by name scope, or else by position."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.graph.nodes import Graph, Node, Value
from workbench.render.labels import clip, short_name, short_type
from workbench.render.pictures.neighbourhood import Wiring, node_box, node_key, node_lines, value_box
from workbench.render.pictures.scene import Box, Form, Link, Mark, Scene

#: A scope of up to _UNFOLDED nodes is drawn node by node. Above _MAX_PARTS boxes, consecutive ones are grouped.
_UNFOLDED, _MAX_PARTS, _MAX_TERMINALS, _MAX_LINKS = 30, 60, 16, 240
#: Scopes deeper than this open only on request.
_DEEPEST = 4
_MAX_FAN = 6


@dataclass(frozen=True)
class Scope:
    name: str
    nodes: Sequence[Node]
    #: How many leading levels of the nodes' scope paths the enclosing scopes account for.
    depth: int = 0


def _path(node: Node) -> list[str]:
    """Return the scopes around a node, from the metadata of torch's dynamo exporter or else from its name."""
    for entry in node.proto.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes" and len(entry.value) < 2000:
            try:
                return [str(part) for part in ast.literal_eval(entry.value)[:-1] if part]
            except (SyntaxError, ValueError, TypeError, KeyError, RecursionError):
                break
    return [part for part in node.proto.name.split("/")[:-1] if part]


def whole(graph: Graph) -> Scope:
    return Scope("", [node for node in graph.ordered() if node.op != "Constant"])


def parts(scope: Scope) -> list[Scope]:
    """Split a scope into the parts that are drawn when it is opened. A part of one node is drawn as that node."""
    if len(scope.nodes) <= _UNFOLDED:
        return [Scope("", [node]) for node in scope.nodes]
    paths, depth = [_path(node) for node in scope.nodes], scope.depth
    while all(len(path) > depth and path[depth] == paths[0][depth] for path in paths):
        depth += 1
    groups: dict[str | int, list[Node]] = {}
    for node, path in zip(scope.nodes, paths):
        groups.setdefault(path[depth] if len(path) > depth else node.id, []).append(node)
    found = [Scope(key if isinstance(key, str) else "", nodes, depth + 1) for key, nodes in groups.items()]
    if len(found) > _MAX_PARTS:
        length = max(math.ceil(len(found) / _UNFOLDED), 12)
        runs = (found[start : start + length] for start in range(0, len(found), length))
        return [
            Scope(f"{number}: from {_name(run[0])}", [node for part in run for node in part.nodes], depth)
            for number, run in enumerate(runs, 1)
        ]
    # Open a scope that holds nearly all the nodes, such as "encoder", or the picture would be a single box.
    largest = max(found, key=lambda part: len(part.nodes))
    inner = parts(largest) if depth < _DEEPEST and len(largest.nodes) > 0.8 * len(scope.nodes) else [largest]
    if len(found) + len(inner) > _MAX_PARTS or inner[0] is largest:
        return found
    opened = [replace(part, name=part.name and f"{largest.name}/{part.name}") for part in inner]
    return [part for part in found if part is not largest] + opened


def _name(scope: Scope) -> str:
    return short_name(scope.name or scope.nodes[0].label, 18)


def descend(graph: Graph, names: Sequence[str]) -> list[Scope]:
    """Follow a path of scope names down from the whole graph, and return the scopes that still exist."""
    trail = [whole(graph)]
    for name in names:
        inner = next((part for part in parts(trail[-1]) if part.name == name and part.nodes[1:]), None)
        if inner is None:
            break
        trail.append(inner)
    return trail


def overview(scope: Scope, pending: Mapping[int, int]) -> Scene:
    """Build the scene of one scope. `pending` maps a node's id to the number of pending sites there."""
    wiring, boxes = Wiring(), []
    keys: dict[Node, str] = {}
    for part in parts(scope):
        sites = sum(pending.get(inner.id, 0) for node in part.nodes for inner in node.walk())
        first, badge = part.nodes[0], str(sites) if sites else ""
        if part.nodes[1:]:
            common = ", ".join(op for op, _ in Counter(node.proto.op_type for node in part.nodes).most_common(3))
            lines = (f"{len(part.nodes):,} nodes", clip(common, 28))
            tooltip = f"{part.name}\nClick to open"
            boxes.append(
                Box(f"scope:{part.name}", short_name(part.name, 36), "", lines, Mark.PLAIN, Form.SCOPE, tooltip, badge)
            )
        else:
            boxes.append(node_box(first, Mark.PLAIN, node_lines(first, wiring), badge))
        keys |= dict.fromkeys(part.nodes, boxes[-1].key if part.nodes[1:] else node_key(first))

    terminals: dict[tuple[Value, str], Box] = {}
    links: dict[tuple[str, str], Link] = {}
    labelled: set[Value] = set()
    dropped: set[Value] = set()

    def terminal(value: Value, role: str) -> str | None:
        if (value, role) not in terminals and len(terminals) < _MAX_TERMINALS:
            terminals[value, role] = value_box(f"value:{len(terminals)}", value, role)
        return terminals[value, role].key if (value, role) in terminals else None

    def link(source: str | None, target: str | None, value: Value) -> None:
        if source is None or target is None or len(links) >= _MAX_LINKS:
            dropped.add(value)
        elif source != target and (source, target) not in links:
            label = "" if value in labelled else short_type(value.raw_fact)
            links[source, target] = Link(source, target, label, clip(repr(value), 400))
            labelled.add(value)

    for node, key in keys.items():
        for value in node.reads:
            if value.raw_producer in keys:
                link(keys[value.raw_producer], key, value)
            elif wiring.stored(value) is None:
                link(terminal(value, "input" if value.is_input else ""), key, value)
        for value in node.results:
            if value.exits or any(r not in keys and r.graph is node.graph for r in value.raw_readers.values()):
                link(key, terminal(value, "output" if value.exits else ""), value)
    note = f"the edges of {len(dropped):,} values are left out" if dropped else "" if boxes else "no nodes"
    return _limit_fan_out(Scene((*terminals.values(), *boxes), tuple(links.values()), note))


def _limit_fan_out(scene: Scene) -> Scene:
    """Draw only one edge from a box that every layer reads, such as a mask. Other readers name it in their text."""
    boxes = {box.key: box for box in scene.boxes}
    fan_out, fan_in = Counter(link.source for link in scene.links), Counter(link.target for link in scene.links)
    links: list[Link] = []
    for link in scene.links:
        if fan_out[link.source] > _MAX_FAN and fan_in[link.target] > 1 and any(link.source == k.source for k in links):
            source, target = boxes[link.source], boxes[link.target]
            line = clip(f"also reads {source.title} {source.name}".rstrip(), 32)
            boxes[link.target] = replace(target, lines=(*target.lines, line))
            fan_in[link.target] -= 1
        else:
            links.append(link)
    return Scene(tuple(boxes.values()), tuple(links), scene.note)
