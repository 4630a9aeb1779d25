"""Recognises the nodes that a matcher handles, as protos or as another library's objects, and finds them in a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from onnx import NodeProto

from workbench.graph.model import Model
from workbench.graph.nodes import Node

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


def shapes_in(model: Model) -> Iterator[Shape]:
    for node in model.nodes.values():
        inputs, outputs = node.wiring
        yield Shape(node.proto.op_type, tuple(inputs), tuple(outputs), node.proto.name)


class Directory:
    """Finds the model's node for a matcher's. One that the tool made stands for the node whose output it took over."""

    def __init__(self, model: Model) -> None:
        nodes = model.ordered()
        self._by_output = {value.name: node for node in nodes for value in node.results}
        self._by_name = {node.proto.name: node for node in nodes if node.proto.name and node.results}

    def find(self, shape: Shape) -> Node | None:
        found = (self._by_output.get(name) for name in shape.outputs)
        return next(filter(None, found), self._by_name.get(shape.name))

    def label(self, shape: Shape) -> str:
        node = self.find(shape)
        is_same = node is not None and node.proto.op_type == shape.op
        return node.label if node and is_same else shape.name or f"the node that gives {''.join(shape.outputs[:1])}"
