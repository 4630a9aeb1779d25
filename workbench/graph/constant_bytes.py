"""Counts the bytes that a model's constants take in its files, from their types and shapes and without their data."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto

from workbench.graph.data.tensors import SMALL, Tensor
from workbench.graph.from_proto import body_protos, nested_protos
from workbench.graph.nodes import Initializer, Node

if TYPE_CHECKING:
    from workbench.graph.model import Model


@lru_cache(maxsize=4096)
def of_shape(element: int, shape: tuple[int, ...]) -> int:
    return Tensor(TensorProto(data_type=element, dims=shape)).nbytes


def _of_proto(proto: TensorProto) -> int:
    if proto.data_type == TensorProto.STRING:
        return sum(map(len, proto.string_data))
    shape = tuple(proto.dims)
    if math.prod(shape) > SMALL and (proto.int32_data or proto.int64_data or proto.uint64_data):
        # These fields spend from one to ten bytes on a number. They are never in a data file.
        return proto.ByteSize() - TensorProto(data_type=proto.data_type, dims=shape, name=proto.name).ByteSize()
    return of_shape(proto.data_type, shape)


def _of_sparse(proto: SparseTensorProto) -> int:
    return _of_proto(proto.values) + _of_proto(proto.indices)


def _of_attribute(attribute: AttributeProto) -> int:
    if attribute.HasField("t"):
        return _of_proto(attribute.t)
    if attribute.HasField("sparse_tensor"):
        return _of_sparse(attribute.sparse_tensor)
    floats, ints = len(attribute.floats) + attribute.HasField("f"), len(attribute.ints) + attribute.HasField("i")
    return 4 * floats + 8 * ints + len(attribute.s) + sum(map(len, attribute.strings))


def _of_initializer_protos(graph: GraphProto) -> int:
    return sum(map(_of_proto, graph.initializer)) + sum(map(_of_sparse, graph.sparse_initializer))


def of_node_protos(nodes: Iterable[NodeProto]) -> int:
    """Return the bytes of the constants among these nodes and inside their bodies."""
    return sum(
        sum(map(_of_attribute, node.attribute) if node.op_type == "Constant" else ())
        + sum(map(_of_initializer_protos, body_protos(node)))
        for node in nested_protos(nodes)
    )


def of_initializer(item: Initializer) -> int:
    tensor = item.tensor
    if tensor is None:
        sparse = item.value.graph.proto.sparse_initializer
        return sum(_of_sparse(proto) for proto in sparse if proto.values.name == item.value.name)
    if tensor.proto is not None or tensor.element == TensorProto.STRING:
        return _of_proto(tensor.proto or tensor.inline())
    return of_shape(tensor.element, tensor.shape)


def of_constant_nodes(nodes: Iterable[Node]) -> int:
    return sum(_of_attribute(each) for node in nodes if node.op == "Constant" for each in node.proto.attribute)


def of_bodies(node: Node) -> int:
    """Return the bytes of the constants inside a node's bodies, as they are now."""
    return sum(
        sum(map(of_initializer, body.initializers.values())) + of_constant_nodes(body.nodes.values())
        for inner in node.walk()
        for body in inner.bodies
    )


def of_model(model: Model) -> int:
    """Return the bytes of all initializers and Constant nodes, those in bodies and functions included."""
    stored = sum(of_initializer(item) for graph in model.graphs.values() for item in graph.initializers.values())
    in_functions = sum(of_node_protos(function.node) for function in model.header.functions)
    return stored + of_constant_nodes(model.by_op["Constant"].values()) + in_functions


def as_loaded(model: Model) -> int:
    """Return what `of_model` gave before the first step."""
    nodes = model.loaded.values()
    graphs = [model.main, *(body for node in nodes for body in node.bodies)]
    in_functions = sum(of_node_protos(function.node) for function in model.proto.functions)
    return sum(_of_initializer_protos(graph.proto) for graph in graphs) + of_constant_nodes(nodes) + in_functions
