"""Measures a model by the bytes of its initializers and Constant nodes, with those in bodies and functions."""

from __future__ import annotations

from onnx import ModelProto

from workbench.graph.data import byte_counts
from workbench.graph.model import Model
from workbench.graph.patch import constant_node_bytes, initializer_bytes


def current_bytes(model: Model) -> int:
    stored = sum(initializer_bytes(item) for graph in model.graphs.values() for item in graph.initializers.values())
    return stored + constant_node_bytes(model.by_op["Constant"].values()) + _in_functions(model.header)


def loaded_bytes(model: Model) -> int:
    return byte_counts.of_graph(model.proto.graph) + _in_functions(model.proto)


def _in_functions(proto: ModelProto) -> int:
    return sum(byte_counts.of_nodes(function.node) for function in proto.functions)
