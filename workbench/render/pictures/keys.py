"""The keys by which a picture's boxes say what they stand for, so that a click on one can be traced back."""

from __future__ import annotations

from urllib.parse import quote, unquote

from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value

#: The box for several values at the edge of a scope.
EDGE = "edge"


def node_key(node: Node) -> str:
    return f"node:{node.id}"


def scope_key(name: str) -> str:
    return f"scope:{quote(name, safe='/ :')}"


def value_key(value: Value, role: str = "") -> str:
    """`role` tells two boxes of one value apart, such as an input that is also an output."""
    return f"value:{value.graph.id[0]}:{value.graph.id[1]}:{quote(value.name, safe='/')}:{role}"


def value_of(key: str, model: Model) -> Value | None:
    _, owner, index, name, _ = key.split(":")
    graph = model.graphs.get((int(owner), int(index)))
    return graph.values.get(unquote(name)) if graph else None
