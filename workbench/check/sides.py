"""Cuts the two sides of a patch out of the graph, as small graphs over the same inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from workbench.graph.data.facts import Fact, constant_fact
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch

_MAX_DISTANCE = 6


@dataclass(frozen=True)
class Side:
    #: In an order in which they can run.
    nodes: list[Node]
    inputs: dict[Value, Fact]
    outputs: list[Value]

    @property
    def variables(self) -> list[Value]:
        return [value for value, fact in self.inputs.items() if fact.tensor is None]


def sides(patch: Patch, matched: Sequence[Node]) -> tuple[Side, Side]:
    """The old and the new side of a patch that is not yet applied.

    Inputs are varied freely, so where one input is computed from another the nodes between them must come along.
    """
    changed = {node.id for node in patch.removed}
    kept = [node for node in matched if node.id not in changed]
    # Of the rewired nodes only those count that give a compared value; the rest merely read one.
    old_values, new_values = [old for old, _ in patch.equals], [new for _, new in patch.equals]
    stable = {node.id: node for node in patch.added}
    claimed, looked_at = set(old_values), set(matched)

    def counts(node: Node) -> bool:
        after = stable.get(node.id)
        only_reads_anew = after is not None and after.outputs == node.outputs and after.inputs != node.inputs
        return not only_reads_anew or node in looked_at or not claimed.isdisjoint(node.results)

    old_nodes = list(filter(counts, patch.removed))
    sliced = {node.id for node in old_nodes}
    new_nodes = [node for node in patch.added if node.id not in changed or node.id in sliced]
    constants = {item.value: constant_fact(item.tensor) for item in patch.added_initializers if item.tensor}
    constants |= {node.output: node.memo.fact for node in patch.added if node.memo.fact}
    for _ in range(2):
        old = _slice(old_values, [*old_nodes, *kept], {})
        new = _slice(new_values, [*new_nodes, *kept], constants)
        before, after = set(old.variables), set(new.variables)
        between = [node for value in after - before for node in _path(value, before | _made(old), _MAX_DISTANCE)]
        between += [node for value in before - after for node in _path(value, after - before, _MAX_DISTANCE)]
        if not between:
            break
        old_nodes += between
        new_nodes += [stable.get(node.id, node) for node in between]
    return old, new


def _made(side: Side) -> set[Value]:
    return {value for node in side.nodes for value in node.results}


def _path(value: Value, sources: set[Value], distance: int) -> list[Node]:
    """The nodes by which a value comes from any of the sources, within a distance."""
    node = value.raw_producer
    if node is None or not distance or value.raw_fact.tensor or node.op in ("Shape", "Size") or not node.is_pure:
        return []
    if any(read in sources for read in node.reads):
        return [node]
    above = [found for read in node.reads for found in _path(read, sources, distance - 1)]
    return [*above, node] if above else []


def _slice(outputs: Sequence[Value], nodes: Iterable[Node], constants: Mapping[Value, Fact]) -> Side:
    makers = {value: node for node in nodes if node.op != "Constant" for value in node.results}
    inputs: dict[Value, Fact] = {}
    ordered: dict[Node, None] = {}
    todo: list[Value | Node] = list(reversed(outputs))
    entered: set[Node] = set()
    while todo:
        item = todo.pop()
        if isinstance(item, Node):
            ordered[item] = None
        elif (node := makers.get(item)) is None or item in constants:
            if item.raw_producer and item.raw_producer.op == "Constant" and item.raw_fact.tensor is None:
                ordered[item.raw_producer] = None
            else:
                inputs.setdefault(item, constants.get(item, item.raw_fact))
        elif node not in entered:
            entered.add(node)
            todo += [node, *reversed(node.reads)]
    return Side(list(ordered), inputs, list(outputs))
