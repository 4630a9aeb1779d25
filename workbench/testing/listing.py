"""Compares the graph that a pass gave with the one that a test expects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.graph.data.dtypes import Array
from workbench.graph.nodes import Graph, Node, Value
from workbench.rules.terms import formula


class Listing:
    """A graph written as lines of text that do not depend on inner names or on how constants are stored."""

    def __init__(self, graph: Graph) -> None:
        self.lines: list[str] = []
        #: The lines without their constants, which are compared as numbers.
        self._outline: list[object] = []
        self._constants: list[Array] = []
        self._names: dict[Value, str] = {}
        self._seen: set[Node] = set()
        self._graph(graph)

    def agrees_with(self, other: Listing) -> bool:
        return self._outline == other._outline and all(map(_close, self._constants, other._constants))

    def _graph(self, graph: Graph) -> None:
        for value in graph.inputs:
            self._names[value] = f"%{len(self._names)}" if graph.parent else value.name
        # From the outputs first, so that the order of the file does not matter. What is left after them is dead.
        todo = [node for node in reversed(graph.ordered()) if node.op != "Constant"]
        todo += filter(None, (value.producer for value in reversed(graph.outputs)))
        while todo:
            if (node := todo.pop()) in self._seen or node.graph is not graph or node.op == "Constant":
                continue
            sources = filter(None, (value.producer for value in reversed(node.reads)))
            if missing := [source for source in sources if source not in self._seen and source.op != "Constant"]:
                todo += [node, *missing]
            else:
                self._node(node)
        self._line("return ", [("", value) for value in graph.outputs], "")

    def _node(self, node: Node) -> None:
        self._seen.add(node)
        for value in node.results:
            self._names[value] = f"%{len(self._names)}"
        defaults = node.signature.defaults if node.signature else {}
        settings = {name: node.attribute(name) for name in sorted({*node.attributes, *defaults})}
        parts: list[tuple[str, Any]] = [("", value) for value in node.inputs]
        parts += [(f"{name}=", setting) for name, setting in settings.items() if setting is not None]
        self._line(f"{', '.join(self._names[value] for value in node.results)} = {node.op}(", parts, ")")
        for body in node.bodies:
            self._graph(body)

    def _line(self, head: str, parts: Sequence[tuple[str, Any]], tail: str) -> None:
        texts = []
        self._outline.append(head)
        for keyword, part in parts:
            if isinstance(part, Value):
                stored = part not in self._names and part.is_constant
                part = part.constant if stored else self._names.get(part, part.name)
            if isinstance(part, np.ndarray | float):
                self._constants.append(np.asarray(part))
                self._outline.append((keyword, np.asarray(part).dtype, np.shape(part)))
            else:
                self._outline.append((keyword, repr(part)))
            texts.append(keyword + (part if isinstance(part, str) else formula(part)))
        self.lines.append(head + ", ".join(texts) + tail)


def _close(a: Array, b: Array) -> bool:
    if a.dtype.kind != "f":
        return bool(np.array_equal(a, b))
    return bool(np.allclose(a, b, rtol=max(1e-5, float(np.finfo(a.dtype).eps)), atol=0, equal_nan=True))
