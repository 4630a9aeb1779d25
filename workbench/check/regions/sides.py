"""Cuts the old and the new side of a patch out of the graph, as two small graphs over the same inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from onnx import ModelProto

from workbench.check import flow
from workbench.graph.data.facts import Fact, constant_fact
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch

_MAX_DISTANCE = 6


@dataclass(frozen=True)
class Side:
    #: The opsets and functions that the nodes need.
    header: ModelProto
    #: In an order in which they can run.
    nodes: list[Node]
    inputs: dict[Value, Fact]
    outputs: list[Value]

    @property
    def variables(self) -> list[Value]:
        return [value for value, fact in self.inputs.items() if fact.tensor is None]


@dataclass(frozen=True)
class Sides:
    old: Side
    new: Side
    #: Where the new side comes from another model: the old side's value for each of its own.
    counterparts: Mapping[Value, Value] = field(default_factory=dict)
    #: Where it comes from a patch: the nodes whose results later steps will need, and the facts of those results.
    created: Sequence[Node] = ()
    facts: Mapping[Value, Fact] = field(default_factory=dict)
    #: Inputs that keep their real data, because no feed can give them any other.
    held: frozenset[Value] = frozenset()


def sides_of(patch: Patch, matched: Sequence[Node], header: ModelProto) -> Sides:
    """Return the two sides of a patch that is not yet applied. `header` is the model's.

    Inputs are varied freely, so where one input is computed from another, the nodes between them are included.
    """
    changed = {node.id for node in patch.removed}
    kept = [node for node in matched if node.id not in changed]
    old_values, new_values = [old for old, _ in patch.equals], [new for _, new in patch.equals]
    stable = {node.id: node for node in patch.added}
    claimed, looked_at = set(old_values), set(matched)

    def belongs(node: Node) -> bool:
        """A rewired node belongs to the region only if it gives a compared value, and not if it merely reads one."""
        after = stable.get(node.id)
        only_reads_anew = after is not None and after.outputs == node.outputs and after.inputs != node.inputs
        return not only_reads_anew or node in looked_at or not claimed.isdisjoint(node.results)

    old_nodes = list(filter(belongs, patch.removed))
    sliced = {node.id for node in old_nodes}
    new_nodes = [node for node in patch.added if node.id not in changed or node.id in sliced]
    constants = {item.value: constant_fact(item.tensor) for item in patch.added_initializers if item.tensor}
    constants |= {node.output: node.memo.fact for node in patch.added if node.memo.fact}
    headers = patch.header or (header, header)
    for _ in range(2):
        old = cut(headers[0], old_values, _producers([*old_nodes, *kept]).get)
        new = cut(headers[1], new_values, _producers([*new_nodes, *kept]).get, constants)
        before, after = set(old.variables), set(new.variables)
        made = {value for node in old.nodes for value in node.results}
        between = [node for value in after - before for node in _path(value, before | made, _MAX_DISTANCE)]
        between += [node for value in before - after for node in _path(value, after - before, _MAX_DISTANCE)]
        if not between:
            break
        old_nodes += between
        new_nodes += [stable.get(node.id, node) for node in between]
    return Sides(old, new, created=patch.created, facts=patch.facts)


def _producers(nodes: Iterable[Node]) -> dict[Value, Node]:
    return {value: node for node in nodes if node.op != "Constant" for value in node.results}


def _path(value: Value, sources: set[Value], distance: int) -> list[Node]:
    """Return the nodes by which a value is computed from any of the sources, within a distance."""
    node = value.raw_producer
    if node is None or not distance or value.raw_fact.tensor or node.op in flow.MEASURING or not node.is_pure:
        return []
    if any(read in sources for read in node.reads):
        return [node]
    above = [found for read in node.reads for found in _path(read, sources, distance - 1)]
    return [*above, node] if above else []


def cut(
    header: ModelProto,
    outputs: Sequence[Value],
    producer_of: Callable[[Value], Node | None],
    constants: Mapping[Value, Fact] | None = None,
) -> Side:
    """Walk up from the outputs. A value for which `producer_of` has no node, or that is in `constants`, is an input."""
    constants = constants or {}
    inputs: dict[Value, Fact] = {}
    ordered: dict[Node, None] = {}
    todo: list[Value | Node] = list(reversed(outputs))
    entered: set[Node] = set()
    while todo:
        item = todo.pop()
        if isinstance(item, Node):
            ordered[item] = None
        elif (node := producer_of(item)) is None or item in constants:
            if item.raw_producer and item.raw_producer.op == "Constant" and item.raw_fact.tensor is None:
                ordered[item.raw_producer] = None
            else:
                inputs.setdefault(item, constants.get(item, item.raw_fact))
        elif node not in entered:
            entered.add(node)
            todo += [node, *reversed(node.reads)]
    # A value may have been met as an input before another output of its producer brought that node in.
    made = {value for node in ordered for value in node.results if value not in constants}
    if not made.isdisjoint(inputs):
        return cut(
            header, outputs, lambda v: v.raw_producer if v in made and v in inputs else producer_of(v), constants
        )
    return Side(header, list(ordered), inputs, list(outputs))
