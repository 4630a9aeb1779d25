"""Picks out the nodes of a model that depend on its feed, and runs each with the nodes that prepare its weights."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from typing import Any

from workbench.compare.numerics.encodings import is_conversion
from workbench.compare.numerics.runner import Data, NodeRunner, is_random
from workbench.graph.nodes import Node, Value
from workbench.worker.process import RunError


class Steps:
    """The nodes that are measured.

    A weight's DequantizeLinear or Cast counts as part of the node that reads it, which is the one to blame.
    """

    def __init__(self, runner: NodeRunner, fed: Iterable[Value]) -> None:
        self._runner = runner
        #: For each value that depends on the feed: the most nodes on a path to it, without conversions.
        self.depths = dict.fromkeys(fed, 0)
        self.nodes: list[Node] = []
        for node in runner.nodes:
            depths = [self.depths[value] for value in node.reads if value in self.depths]
            if depths or node.bodies or is_random(node) or any(value.is_output for value in node.results):
                self.nodes.append(node)
                self.depths |= dict.fromkeys(node.results, max(depths, default=0) + (not is_conversion(node)))

    def variables(self, node: Node) -> list[Value]:
        return [value for value in node.reads if value in self.depths]

    def run(self, node: Node, data: Mapping[Value, Any]) -> Data:
        before: dict[Node, None] = {}
        for reader in (todo := [node]):
            for value in reader.reads:
                producer = value.raw_producer
                if producer and value not in self.depths and not value.raw_fact.tensor and producer not in before:
                    before[producer] = None
                    todo.append(producer)
        return self._runner.run(node, data, sorted(before, key=lambda each: each.position))

    def run_all(self, feed: Data) -> Data:
        """Return every value that can be computed from a feed."""
        data = dict(feed)
        for node in self.nodes:
            with suppress(RunError):
                data |= self.run(node, data)
        return data

    def between(self, starts: Container[Value], end: Value) -> tuple[list[Node], list[Value]]:
        """Return the nodes that compute `end` from the nearest of the `starts`, in order, and the starts they read."""
        nodes, reached = [end.raw_producer] if end.raw_producer else [], dict[Value, None]()
        met = set(nodes)
        for node in nodes:
            for value in self.variables(node):
                if value in starts:
                    reached[value] = None
                elif (producer := value.raw_producer) and producer not in met:
                    met.add(producer)
                    nodes.append(producer)
        return sorted(nodes, key=lambda node: node.position), list(reached)
