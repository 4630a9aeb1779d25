"""Recognises the nodes that a matcher handles, as protos or as another library's objects, and finds them in a model."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from onnx import GraphProto, ModelProto, NodeProto

from workbench.graph.model import Model
from workbench.graph.nodes import Graph, Node

#: A longer list is one of the whole graph, and not of the nodes that a matcher has reached.
_LONGEST_PATH = 32


class Shape(NamedTuple):
    """What identifies a node across copies of a model."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    name: str = ""

    @property
    def key(self) -> tuple[str, tuple[str, ...]]:
        return self.op, self.outputs[:1]


def shape_of(item: Any) -> Shape | None:
    """Return the shape of a NodeProto, or of a node of onnx-ir or GraphSurgeon, and None for anything else."""
    if isinstance(item, NodeProto):
        return Shape(item.op_type, tuple(item.input), tuple(item.output), item.name)
    if type(item).__name__ != "Node":
        return None
    op = getattr(item, "op_type", None) or getattr(item, "op", None)
    sides = [getattr(item, side, None) for side in ("inputs", "outputs")]
    if not isinstance(op, str) or not all(isinstance(side, Iterable) for side in sides):
        return None
    inputs, outputs = (tuple(str(getattr(value, "name", value) or "") for value in side or ()) for side in sides)
    return Shape(op, inputs, outputs, str(getattr(item, "name", None) or ""))


def shapes_among(items: Iterable[Any]) -> Iterator[Shape]:
    """Yield the nodes that these values are, or hold in a short list."""
    for item in items:
        is_path = isinstance(item, list | tuple) and len(item) <= _LONGEST_PATH
        yield from filter(None, map(shape_of, item if is_path else [item]))


def _shape(node: Node) -> Shape:
    inputs, outputs = node.wiring
    return Shape(node.proto.op_type, tuple(inputs), tuple(outputs), node.proto.name)


def shapes_in(model: Model) -> Iterator[Shape]:
    return map(_shape, model.nodes.values())


def _size(item: ModelProto | GraphProto) -> int:
    return len((item.graph if isinstance(item, ModelProto) else item).node)


def _state(item: Any) -> Hashable:
    """Return what a rewrite would change of a node or a graph, or None. To swap operands is no rewrite yet."""
    if isinstance(item, ModelProto | GraphProto):
        return _size(item)
    shape = shape_of(item)
    return shape and (shape.op, frozenset(shape.inputs), shape.outputs)


class Sightings:
    """Nodes and graphs as they were when a matcher first held them."""

    def __init__(self) -> None:
        self._first: dict[int, tuple[Any, Hashable]] = {}
        self.nodes: list[Shape] = []

    def add(self, values: Iterable[Any]) -> None:
        for value in values:
            for item in value if isinstance(value, list | tuple) and len(value) <= _LONGEST_PATH else [value]:
                if id(item) not in self._first:
                    self._first[id(item)] = item, _state(item)
                    self.nodes += shapes_among([item])

    def any_edited(self, new: Iterable[Shape]) -> bool:
        """Return True if a graph has shrunk or a node has changed, other than those that the matcher has made.

        A graph that has only grown shows nothing, since a matcher may prepare nodes and then give up.
        """
        own = {shape.key for shape in new}
        for item, state in self._first.values():
            if isinstance(state, int):
                if _size(item) < state:
                    return True
            elif state and _state(item) != state and (shape := shape_of(item)) and shape.key not in own:
                return True
        return False


class Directory:
    """Finds the model's node for a matcher's. One that the tool made stands for the node whose output it took over."""

    def __init__(self, model: Model) -> None:
        #: Sibling bodies may use the same names, so a key can have several nodes.
        self._nodes: defaultdict[Hashable, list[Node]] = defaultdict(list)
        for node in (node for node in model.ordered() if node.results):
            for key in self._keys(_shape(node)):
                self._nodes[key].append(node)
        self._votes: Counter[Graph] = Counter()

    @staticmethod
    def _keys(shape: Shape) -> list[Hashable]:
        """Return what a node is looked up by, the surest first. The last finds one that the tool has renamed."""
        outputs = [("output", name) for name in shape.outputs if name]
        return [shape, *outputs, *([("name", shape.name)] if shape.name else []), (shape.op, shape.inputs)]

    def among(self, shapes: Iterable[Shape]) -> Directory:
        """Return a directory that, of nodes with the same names, takes the one in the graph with most of these."""
        narrowed = copy.copy(self)
        narrowed._votes = Counter(node.graph for shape in shapes for node in self._nodes.get(shape, ()))
        return narrowed

    def find(self, shape: Shape) -> Node | None:
        """Return None if no node fits, or if several fit equally well."""
        for nodes in filter(None, map(self._nodes.get, self._keys(shape))):
            most = max(self._votes[node.graph] for node in nodes)
            if len(best := [node for node in nodes if self._votes[node.graph] == most]) == 1:
                return best[0]
        return None

    def defines(self, shape: Shape) -> bool:
        """Return True if the model has a value of the name that one of this node's outputs has."""
        return any(("output", name) in self._nodes for name in shape.outputs)

    def label(self, shape: Shape) -> str:
        node = self.find(shape)
        is_same = node is not None and node.proto.op_type == shape.op
        return node.label if node and is_same else shape.name or f"the node that gives {''.join(shape.outputs[:1])}"
