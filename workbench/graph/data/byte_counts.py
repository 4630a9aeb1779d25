"""Counts the bytes that constants take in a model's files, from their types and shapes and without their data."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto

from workbench.graph.data.tensors import SMALL, Tensor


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


def of_sparse(proto: SparseTensorProto) -> int:
    return _of_proto(proto.values) + _of_proto(proto.indices)


def _of_attribute(attribute: AttributeProto) -> int:
    if attribute.HasField("t"):
        return _of_proto(attribute.t)
    if attribute.HasField("sparse_tensor"):
        return of_sparse(attribute.sparse_tensor)
    floats, ints = len(attribute.floats) + attribute.HasField("f"), len(attribute.ints) + attribute.HasField("i")
    return 4 * floats + 8 * ints + len(attribute.s) + sum(map(len, attribute.strings))


def of_tensor(tensor: Tensor) -> int:
    if tensor.proto is not None or tensor.element == TensorProto.STRING:
        return _of_proto(tensor.proto or tensor.inline())
    return of_shape(tensor.element, tensor.shape)


def of_constant(node: NodeProto) -> int:
    return sum(map(_of_attribute, node.attribute))


def of_nodes(nodes: Iterable[NodeProto]) -> int:
    """Return the bytes of the constants among these nodes and inside their bodies."""
    return sum(of_constant(node) if node.op_type == "Constant" else _of_bodies(node) for node in nodes)


def _of_bodies(node: NodeProto) -> int:
    return sum(of_graph(body) for each in node.attribute for body in ([each.g] if each.HasField("g") else each.graphs))


def of_graph(graph: GraphProto) -> int:
    return sum(map(_of_proto, graph.initializer)) + sum(map(of_sparse, graph.sparse_initializer)) + of_nodes(graph.node)
