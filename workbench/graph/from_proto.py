"""Turns protos into node and graph records, and refuses protos that do not form a valid graph."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from onnx import AttributeProto, GraphProto, NodeProto
from onnx.defs import OpSchema

from workbench.errors import ModelError
from workbench.graph import operators
from workbench.graph.data.tensors import Tensor
from workbench.graph.nodes import Graph, Initializer, Node, Value

MAX_NODES = 2_000_000
MAX_DEPTH = 24


def body_protos(proto: NodeProto) -> list[GraphProto]:
    found: list[GraphProto] = []
    for attribute in proto.attribute:
        if attribute.type == AttributeProto.GRAPH:
            found.append(attribute.g)
        elif attribute.type == AttributeProto.GRAPHS:
            found.extend(attribute.graphs)
    return found


def _defined_names(proto: GraphProto) -> Iterator[str]:
    yield from (value.name for value in proto.input)
    yield from (tensor.name for tensor in proto.initializer)
    yield from (tensor.values.name for tensor in proto.sparse_initializer)
    yield from (name for node in proto.node for name in node.output if name)


def read_node(
    proto: NodeProto,
    graph: Graph,
    ids: Iterator[int],
    position: tuple[int, ...],
    find: Callable[[str], Value | None],
    origins: frozenset[int] | None = None,
) -> Node:
    """Return a record for a proto, without adding it to the model.

    It takes the next id, and the nodes of its bodies take the ids after that.
    """
    key = next(ids)
    refuse_references(proto.attribute, f"Node {proto.name or proto.op_type!r}")
    inputs = tuple(find(name) if name else None for name in proto.input)
    if None in inputs:
        for name, value in zip(proto.input, inputs):
            if name and value is None:
                raise ModelError(f"Node {proto.name or proto.op_type!r} reads {name!r}, which nothing defines.")
    bodies = []
    for index, body in enumerate(body_protos(proto)):
        bodies.append(Graph(graph.model, body, graph, (key, index)))
        read_graph(bodies[-1], ids, find)
    outputs = tuple(graph.slot(name) if name else None for name in proto.output)
    op = operators.qualified(proto.domain, proto.op_type)
    return Node(key, graph, op, inputs, outputs, proto, position, origins or frozenset((key,)), tuple(bodies))


def refuse_references(attributes: Iterable[AttributeProto], holder: str) -> None:
    """Refuse attributes that refer to a function's attribute, in a place that is not inside a function's body."""
    for attribute in attributes:
        if attribute.ref_attr_name:
            raise ModelError(
                f"{holder} sets {attribute.name!r} to the reference @{attribute.ref_attr_name!s}, which is allowed "
                "only in the body of a function. Give the attribute a value."
            )


def read_graph(graph: Graph, ids: Iterator[int], outer: Callable[[str], Value | None]) -> None:
    """Fill an empty graph from its proto. `outer` finds the values that it captures."""
    proto = graph.proto
    if graph.depth > MAX_DEPTH:
        raise ModelError(f"Bodies are nested more than {MAX_DEPTH} deep, which is the limit.")
    if len(proto.node) > MAX_NODES:
        raise ModelError(f"The graph has {len(proto.node):,} nodes, and the limit is {MAX_NODES:,}.")
    own = {name: graph.slot(name) for name in _defined_names(proto)}
    graph.loaded_names = frozenset(own)

    def find(name: str) -> Value | None:
        return own.get(name) or outer(name)

    graph.inputs = tuple(own[value.name] for value in proto.input)
    stored = [(tensor.name, Tensor(tensor, graph.model.folder)) for tensor in proto.initializer]
    sparse = [(tensor.values.name, None) for tensor in proto.sparse_initializer]
    for index, (name, tensor) in enumerate([*stored, *sparse]):
        graph.initializers[name] = Initializer(own[name], tensor, index - len(stored) - len(sparse))
    nodes = [read_node(node, graph, ids, (index,), find) for index, node in enumerate(proto.node)]
    for node in nodes:
        _require_valid(node)
    order = _runnable_order(graph, nodes)
    if order != nodes:
        placed = {node.id: replace(node, position=(index,)) for index, node in enumerate(order)}
        graph.stored_order = tuple(placed[node.id] for node in nodes)
        nodes = list(placed.values())
    graph.nodes = {node.id: node for node in nodes}
    outputs = [find(value.name) for value in proto.output]
    if None in outputs:
        raise ModelError(f"Nothing defines the output {proto.output[outputs.index(None)].name!r}.")
    graph.outputs = tuple(value for value in outputs if value)


def require_text(names: Iterable[object]) -> None:
    """Refuse names that are not UTF-8, which protobuf returns as bytes."""
    for name in names:
        if isinstance(name, bytes):
            raise ModelError(f"The name {name!r} is not UTF-8, which ONNX requires. Export the model again.")


def _require_valid(node: Node) -> None:
    """Refuse a node that lacks what its operator's specification requires, since passes rely on that."""
    if (spec := node.signature) is not None:
        attributes = tuple((attribute.name, attribute.type) for attribute in node.proto.attribute)
        if fault := _schema_violation(spec.schema, tuple(map(bool, node.inputs)), len(node.outputs), attributes):
            raise ModelError(f"Node {node.label!r} is not a valid {node.op}: {fault}.")


@lru_cache(maxsize=4096)
def _schema_violation(
    schema: OpSchema, given: tuple[bool, ...], outputs: int, attributes: tuple[tuple[str, int], ...]
) -> str:
    if not schema.min_input <= len(given) <= schema.max_input or not outputs or (schema.min_input and not any(given)):
        return f"it has {sum(given)} inputs and {outputs} outputs"
    for formal, present in zip(schema.inputs, given):
        if not present and formal.option == OpSchema.FormalParameterOption.Single:
            return f"its input {formal.name!r} is missing"
    written = dict(attributes)
    for name, formal_attribute in schema.attributes.items():
        if formal_attribute.required and name not in written:
            return f"its attribute {name!r} is missing"
        if written.get(name) not in (None, int(formal_attribute.type)):  # type: ignore[call-overload]
            return f"its attribute {name!r} has the wrong type"
    return ""


def after_needs(needs: Sequence[set[int]]) -> list[int]:
    """Sort indices topologically: each comes after those in its `needs`, and otherwise they keep their order.

    Indices that depend on a cycle are left out, and `needs` then holds their unmet dependencies.
    """
    waiting: list[list[int]] = [[] for _ in needs]
    for index, needed in enumerate(needs):
        for earlier in needed:
            waiting[earlier].append(index)
    ready, order = [index for index, needed in enumerate(needs) if not needed], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for index in waiting[done]:
            needs[index].remove(done)
            if not needs[index]:
                heapq.heappush(ready, index)
    return order


def _runnable_order(graph: Graph, nodes: Sequence[Node]) -> list[Node]:
    """Sort the nodes topologically, keeping the stored order where possible."""
    producers: dict[Value, int] = {}
    given = {*graph.inputs, *(initializer.value for initializer in graph.initializers.values())}
    for index, node in enumerate(nodes):
        for value in node.results:
            if producers.setdefault(value, index) != index or value in given:
                raise ModelError(f"The value {value.name!r} is defined twice, the second time by {node.label!r}.")
    needs = [{producers[value] for value in node.reads if value in producers} for node in nodes]
    if all(max(needed, default=-1) < index for index, needed in enumerate(needs)):
        return list(nodes)
    order = [nodes[index] for index in after_needs(needs)]
    if len(order) < len(nodes):
        index, met = next(index for index, needed in enumerate(needs) if needed), set()
        while index not in met:
            met.add(index)
            index = min(needs[index])
        raise ModelError(f"The graph has a cycle: node {nodes[index].label!r} depends on its own output.")
    return order


def nested_protos(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield these nodes, and every node inside their bodies."""
    for node in nodes:
        yield node
        for body in body_protos(node):
            yield from nested_protos(body.node)
