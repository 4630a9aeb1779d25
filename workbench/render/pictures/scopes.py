"""Divides a graph into scopes: by the names of its nodes, and where those say too little, by data flow or position."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from workbench.graph.nodes import Graph, Node, Value
from workbench.render.names import short_name

#: A scope of up to _UNFOLDED nodes is drawn node by node. Above _MAX_PARTS boxes, consecutive ones are grouped.
_UNFOLDED, _MAX_PARTS = 30, 60
#: Above this many boxes, the few nodes that lie between named scopes are stacked too, if _STACKED of them go together.
_CROWDED, _STACKED = 12, 2
#: Scopes deeper than this open only on request.
_DEEPEST = 4

_Select = Callable[[Sequence[Node]], list[Node]]


@dataclass(frozen=True, eq=False)
class Scope:
    #: It is "" for the whole graph, and for a part that is drawn as its one node.
    name: str
    nodes: Sequence[Node]
    #: How many leading levels of the nodes' scope paths the enclosing scopes account for.
    depth: int = 0
    #: Picks its nodes among those of the enclosing scope, also after steps have changed them.
    select: _Select = list
    #: The graph, if the scope is all of it.
    graph: Graph | None = None
    #: What its box is called, if that is shorter than its name.
    title: str = ""

    @property
    def edge(self) -> tuple[list[Value], list[Value]]:
        """The values that enter the scope, other than stored constants, and those that leave it, outputs first."""
        inside = set(self.nodes)
        read = (value for node in self.nodes for value in node.reads if value.raw_producer not in inside)
        entering = [value for value in read if not _is_stored(value)]
        results = [value for node in self.nodes for value in node.results]
        leaving = [
            v for v in results if v.exits or any(_around(r, v.graph) not in inside for r in v.raw_readers.values())
        ]
        if self.graph:
            entering = [*(value for value in self.graph.inputs if value.initializer is None), *entering]
            leaving = [*self.graph.outputs, *leaving]
        ranks = {value: rank for node in self.nodes[:1] for rank, value in enumerate(node.graph.outputs)}
        leaving.sort(key=lambda value: ranks.get(value, len(ranks)))
        return list(dict.fromkeys(entering)), list(dict.fromkeys(leaving))


def _is_stored(value: Value) -> bool:
    return value.raw_fact.tensor is not None and (value.raw_producer is None or value.raw_producer.op == "Constant")


def _around(node: Node, graph: Graph) -> Node:
    """Return the node, or the node of this graph in whose bodies it lies."""
    return _around(node.graph.owner, graph) if node.graph is not graph and node.graph.owner else node


def size(nodes: Iterable[Node]) -> int:
    """Count nodes as `Session.node_count` does: without Constants, and with the nodes in their bodies."""
    return sum(inner.op != "Constant" for node in nodes for inner in node.walk())


@lru_cache(4096)
def _noted_scopes(text: str) -> tuple[str, ...]:
    try:
        return tuple(str(part) for part in ast.literal_eval(text)[:-1] if part)
    except (SyntaxError, ValueError, TypeError, KeyError, RecursionError):
        return ()


def _own_path(node: Node) -> tuple[str, ...]:
    for entry in node.proto.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes" and len(entry.value) < 2000:
            return _noted_scopes(entry.value)
    return tuple(filter(None, node.proto.name.split("/")[:-1]))


def _path(node: Node) -> tuple[str, ...]:
    """Return the scopes around a node, from the metadata of torch's dynamo exporter or else from its name.

    A node that a step made stays where the node was that it replaced.
    """
    return _own_path(node) or _own_path(node.graph.model.loaded.get(min(node.origins), node))


def whole(graph: Graph) -> Scope:
    return Scope("", [node for node in graph.ordered() if node.op != "Constant"], graph=graph)


def every_node(scope: Scope) -> list[Scope]:
    return [Scope("", [node]) for node in scope.nodes]


def _under(prefix: tuple[str, ...], nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if _path(node)[: len(prefix)] == prefix]


def _between(low: tuple[float, ...], high: tuple[float, ...], nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if low <= node.position < high]


def _stages(depth: int, nodes: Sequence[Node]) -> dict[str, list[Node]]:
    """Group the nodes that are in no scope below `depth` by the last such scope that they depend on."""
    ranks: dict[str, int] = {}
    reached: dict[Node | None, int] = {}
    stages: dict[int, list[Node]] = {}
    for node in nodes:
        if len(path := _path(node)) > depth:
            reached[node] = ranks.setdefault(path[depth], len(ranks))
        else:
            reached[node] = max((reached.get(value.raw_producer, -1) for value in node.reads), default=-1)
            stages.setdefault(reached[node], []).append(node)
    names = list(ranks)
    return {f"after {names[rank]}" if rank >= 0 else "at the start": found for rank, found in stages.items()}


def _stage(depth: int, name: str, nodes: Sequence[Node]) -> list[Node]:
    return _stages(depth, nodes).get(name, [])


def parts(scope: Scope) -> list[Scope]:
    """Split a scope into the parts that are drawn when it is opened."""
    return _with_largest_open(scope) if scope.graph else _split(scope)


def _split(scope: Scope) -> list[Scope]:
    if len(scope.nodes) <= _UNFOLDED:
        return every_node(scope)
    paths, depth = [_path(node) for node in scope.nodes], scope.depth
    while all(len(path) > depth and path[depth] == paths[0][depth] for path in paths):
        depth += 1
    groups: dict[tuple[str, ...], list[Node]] = {}
    loose: list[Node] = []
    for node, path in zip(scope.nodes, paths):
        (groups.setdefault(path[: depth + 1], []) if len(path) > depth else loose).append(node)
    found = [
        Scope(prefix[-1] if nodes[1:] else "", nodes, depth + 1, partial(_under, prefix))
        for prefix, nodes in groups.items()
    ]
    # The first picture of a graph should fit the screen, and a scope of mostly loose nodes should show them.
    room = _MAX_PARTS if 2 * len(loose) >= len(scope.nodes) else 0 if scope.graph else _CROWDED
    if any(part.name for part in found) and len(found) + len(loose) > room:
        stages = {name: nodes for name, nodes in _stages(depth, scope.nodes).items() if len(nodes) >= _STACKED}
        found += [Scope(name, nodes, depth, partial(_stage, depth, name)) for name, nodes in stages.items()]
        stacked = {node for nodes in stages.values() for node in nodes}
        loose = [node for node in loose if node not in stacked]
    found = sorted([*found, *(Scope("", [node]) for node in loose)], key=lambda part: part.nodes[0].position)
    return _runs(scope, found, depth) if len(found) > _MAX_PARTS else found


def _runs(scope: Scope, found: Sequence[Scope], depth: int) -> list[Scope]:
    firsts = found[:: max(math.ceil(len(found) / _UNFOLDED), 12)]
    bounds = [(-math.inf,), *(part.nodes[0].position for part in firsts[1:]), (math.inf,)]
    selects = [partial(_between, low, high) for low, high in zip(bounds, bounds[1:])]  # noqa: RUF007
    return [
        Scope(
            f"{number}: from {short_name(first.name or first.nodes[0].label, 18)}", select(scope.nodes), depth, select
        )
        for number, (first, select) in enumerate(zip(firsts, selects), 1)
    ]


def _with_largest_open(scope: Scope) -> list[Scope]:
    """Open a scope that holds nearly all the nodes, such as "encoder", or the picture would be a single box."""
    found = _split(scope)
    largest = max(found, key=lambda part: len(part.nodes), default=scope)
    if not largest.name or largest.depth > _DEEPEST or len(largest.nodes) <= 0.8 * len(scope.nodes):
        return found
    inner = _with_largest_open(largest)
    if len(found) + len(inner) > _MAX_PARTS:
        return found

    def moved_up(part: Scope) -> Scope:
        name = part.name and f"{largest.name}/{part.name}"
        return replace(
            part, name=name, title=part.title or part.name, select=lambda nodes: part.select(largest.select(nodes))
        )

    return [*(part for part in found if part is not largest), *map(moved_up, inner)]


def descend(graph: Graph, opened: Sequence[Scope]) -> Scope:
    """Return the innermost of these nested scopes, with the nodes that it has now."""
    scope = whole(graph)
    for inner in opened:
        scope = replace(inner, nodes=inner.select(scope.nodes))
    return scope


def path_to(node: Node) -> list[Scope]:
    """Return the scopes to open, one after the other, to see a node of a graph."""
    trail = [whole(node.graph)]
    while inner := next((part for part in parts(trail[-1]) if part.name and node in part.nodes), None):
        trail.append(inner)
    return trail[1:]
