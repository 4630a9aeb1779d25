"""Builds the scene of some nodes and their neighbours, in the current graph or on one side of a patch."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from workbench.graph.data.facts import Fact, constant_fact
from workbench.graph.data.tensors import Tensor
from workbench.graph.nodes import Initializer, Node, Value
from workbench.render.labels import attribute_text, input_name, literal, short_type
from workbench.render.names import short_name
from workbench.render.pictures.keys import node_key, value_key
from workbench.render.pictures.scene import MAX_BOXES, Box, Form, Link, Mark, Scene
from workbench.render.pictures.scopes import size
from workbench.words import clip, count

#: How many marked nodes are drawn, how many neighbours of each, and how many lines a box has.
MAX_MARKED = 100
_NEIGHBOURS, _LINES = 4, 4


@dataclass(frozen=True)
class Wiring:
    """Looks up producers and readers as if `nodes` and `initializers` were in the graph, without changing it."""

    nodes: Sequence[Node] = ()
    initializers: Sequence[Initializer] = ()
    #: The ids of nodes in the graph to ignore.
    hidden: Collection[int] = ()
    facts: Mapping[Value, Fact] = field(default_factory=dict)
    #: False if the surrounding graph has changed since, so that its nodes are no longer the true neighbours.
    current: bool = True

    @cached_property
    def _producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.results}

    @cached_property
    def _readers(self) -> defaultdict[Value, list[Node]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.operands):
                readers[value].append(node)
        return readers

    @cached_property
    def _stored(self) -> dict[Value, Tensor]:
        return {item.value: item.tensor for item in self.initializers if item.tensor}

    def producer(self, value: Value) -> Node | None:
        if value in self._producers or value in self._stored:
            return self._producers.get(value)
        node = value.raw_producer
        return node if self.current and node and node.id not in self.hidden else None

    def readers(self, value: Value) -> list[Node]:
        outer = value.raw_readers.values() if self.current else ()
        return [*self._readers[value], *(node for node in outer if node.id not in self.hidden)]

    def fact(self, value: Value) -> Fact:
        return constant_fact(self._stored[value]) if value in self._stored else self.facts.get(value, value.raw_fact)

    def stored(self, value: Value) -> Tensor | None:
        """Return the data of an initializer or a Constant, which pictures show inside the boxes of its readers."""
        node = self.producer(value)
        return self.fact(value).tensor if node is None or node.op == "Constant" else None

    def above(self, node: Node) -> list[Node]:
        found = (self.producer(value) for value in node.reads if self.stored(value) is None)
        return list(dict.fromkeys(filter(None, found)))

    def below(self, node: Node) -> list[Node]:
        return list(dict.fromkeys(reader for value in node.results for reader in self.readers(value)))


def node_lines(node: Node, wiring: Wiring, boxed: Collection[Value] = ()) -> tuple[str, ...]:
    """Return the lines of text in a node's box: its bodies, constants and attributes."""
    lines = []
    for index, value in enumerate(node.inputs):
        if value is not None and value not in boxed and (tensor := wiring.stored(value)) is not None:
            lines.append(f"{input_name(node, index)} = {literal(tensor)}")
    lines += [f"{name} = {attribute_text(node, name)}" for name in node.attributes]
    bodies = zip(node.body_names, node.bodies)
    lines = [f"▸ {name}: {count(size(body.nodes.values()), 'node')}" for name, body in bodies] + lines
    if len(lines) > _LINES:
        lines[_LINES - 1 :] = [f"and {len(lines) - _LINES + 1} more"]
    return tuple(clip(line, 32) for line in lines)


def node_box(node: Node, mark: Mark, lines: tuple[str, ...], badge: str = "", cut: tuple[int, int] = (0, 0)) -> Box:
    name = node.proto.name.rpartition("/")[2]
    # Exporters name a node after its operator. Drop that part, since the title already shows it.
    name = short_name(re.sub(rf"^(node_)?{re.escape(node.proto.op_type[:64])}(?=_\d+$|$)", "", name), 18)
    tooltip = clip(f"{node.label}\n{node!r}", 400)
    title = clip(node.proto.op_type, 32)
    return Box(node_key(node), title, name, lines, mark, Form.NODE, tooltip, badge, *cut, nodes=(node,))


def value_box(value: Value, role: str, mark: Mark = Mark.CONTEXT, lines: tuple[str, ...] = ()) -> Box:
    return Box(value_key(value, role), short_name(value.name, 26), role, lines, mark, Form.VALUE, clip(value.name, 400))


def neighbourhood(
    marks: Mapping[Node, Mark],
    wiring: Wiring | None = None,
    *,
    context: bool = True,
    beside: Iterable[Node] = (),
    opened: Sequence[str] = (),
    constants: Mapping[Value, Mark] | None = None,
    badges: Mapping[Node, str] | None = None,
) -> Scene:
    """Build a scene of the marked nodes, their neighbours and the nodes in `beside`.

    Neighbours that are left out are counted in a stub, such as "+2". `opened` has the keys of the stubs that the user
    expanded, and `constants` has the constants that get boxes of their own.
    """
    wiring, constants = wiring or Wiring(), dict(islice((constants or {}).items(), MAX_MARKED // 4))
    drawn = dict(islice(marks.items(), MAX_MARKED))
    note = f"and {len(marks) - len(drawn):,} more nodes" if len(marks) > len(drawn) else ""

    def add(nodes: Iterable[Node], limit: int, room: int = MAX_MARKED) -> None:
        for node in islice((node for node in nodes if node not in drawn), limit):
            if len(drawn) < room:
                drawn[node] = Mark.CONTEXT

    if context:
        for node in list(drawn):
            add(wiring.above(node), _NEIGHBOURS)
            add(wiring.below(node), _NEIGHBOURS)
        for value in constants:
            add(wiring.readers(value), _NEIGHBOURS)
    add(beside, MAX_MARKED)
    for stub in opened:
        side, _, key = stub.partition(":")
        for node in [node for node in drawn if node_key(node) == key]:
            add(wiring.above(node) if side == "above" else wiring.below(node), 3 * _NEIGHBOURS, MAX_BOXES * 2 // 3)
    return _scene(drawn, wiring, constants, badges or {}, note)


def _scene(
    drawn: Mapping[Node, Mark], wiring: Wiring, constants: Mapping[Value, Mark], badges: Mapping[Node, str], note: str
) -> Scene:
    boxes: dict[str, Box] = {}
    links: dict[tuple[str, str], Link] = {}
    sources = {value: node_key(node) for node in drawn for value in node.results}
    labelled: set[Value] = set(constants)

    def link(value: Value, target: str) -> None:
        label = "" if value in labelled else short_type(wiring.fact(value))
        labelled.add(value)
        tooltip = clip(f"{value.name}: {wiring.fact(value)}", 400)
        links.setdefault((sources[value], target), Link(sources[value], target, label, tooltip, value_key(value)))

    def terminal(value: Value, role: str, mark: Mark = Mark.CONTEXT, lines: tuple[str, ...] = ()) -> str | None:
        if len(boxes) + len(drawn) >= MAX_BOXES:
            return None
        box = value_box(value, role, mark, lines)
        boxes[box.key] = box
        return box.key

    for value, mark in constants.items():
        tensor = wiring.stored(value)
        if key := terminal(value, "", mark, (clip(literal(tensor), 32),) if tensor else ()):
            sources[value] = key
    nodes = []
    for node in sorted(drawn, key=lambda node: (node.graph.depth, node.position)):
        central = drawn[node] is not Mark.CONTEXT
        for value in node.reads:
            loose = value not in sources and wiring.stored(value) is None and wiring.producer(value) is None
            if loose and (key := terminal(value, "input" if value.is_input else "")):
                sources[value] = key
            if value in sources:
                link(value, node_key(node))
        for value in node.results:
            ends = value.exits or (central and not wiring.current and not wiring.readers(value))
            if ends and (key := terminal(value, "output" if value.exits else "")):
                link(value, key)
        above, below = (sum(n not in drawn for n in side) for side in (wiring.above(node), wiring.below(node)))
        lines = node_lines(node, wiring, sources)
        nodes.append(node_box(node, drawn[node], lines, badges.get(node, ""), (above, below)))
    return Scene((*boxes.values(), *nodes), tuple(links.values()), note)
