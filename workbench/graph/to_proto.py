"""Turns the graph's records back into protos. Whatever no patch touched is written as it was loaded."""

from __future__ import annotations

from collections.abc import Callable

from google.protobuf.message import Message
from google.protobuf.wrappers_pb2 import BytesValue
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from workbench.graph.data.tensors import Tensor
from workbench.graph.from_proto import body_protos
from workbench.graph.model import Model
from workbench.graph.nodes import Graph, Node

#: Fills in an initializer's proto, apart from its name.
Store = Callable[[Tensor, TensorProto], None]


def inline(tensor: Tensor, into: TensorProto) -> None:
    into.CopyFrom(tensor.inline())


def _copy_except(source: Message, into: Message, *skipped: str) -> None:
    for field, value in source.ListFields():
        if field.name in skipped:
            continue
        if hasattr(value, "extend"):
            getattr(into, field.name).extend(value)
        elif isinstance(value, Message):
            getattr(into, field.name).CopyFrom(value)
        elif isinstance(value, bytes):
            # Text that is not UTF-8 can be parsed but not assigned. This is its wire form under the field's own tag.
            into.MergeFromString(bytes([field.number << 3 | 2]) + BytesValue(value=value).SerializeToString()[1:])
        else:
            setattr(into, field.name, value)


def write_model(model: Model, store: Store = inline) -> ModelProto:
    result = ModelProto()
    _copy_except(model.proto, result, "graph", "opset_import", "functions")
    result.ir_version = model.header.ir_version
    result.opset_import.extend(model.header.opset_import)
    result.functions.extend(model.header.functions)
    write_graph(model.main, result.graph, store)
    return result


def write_node(node: Node, into: NodeProto, store: Store = inline) -> NodeProto:
    into.CopyFrom(node.proto)
    into.input[:] = [value.name if value else "" for value in node.inputs]
    into.output[:] = [value.name if value else "" for value in node.outputs]
    if node.bodies:
        for body, proto in zip(node.bodies, body_protos(into)):
            proto.Clear()
            write_graph(body, proto, store)
    return into


def write_graph(graph: Graph, into: GraphProto, store: Store = inline) -> None:
    loaded = graph.proto
    _copy_except(
        loaded, into, "node", "initializer", "sparse_initializer", "input", "value_info", "quantization_annotation"
    )
    untouched = len(graph.stored_order) == len(graph.nodes) and all(node.alive for node in graph.stored_order)
    for node in graph.stored_order if untouched else graph.ordered():
        write_node(node, into.node.add(), store)
    stored = sorted(graph.initializers.values(), key=lambda item: item.position)
    for item in stored:
        if item.tensor is not None:
            proto = into.initializer.add()
            store(item.tensor, proto)
            proto.name = item.value.name
    gone = {name for name in graph.loaded_names if not graph.values[name].defined}
    into.sparse_initializer.extend(t for t in loaded.sparse_initializer if t.values.name not in gone)
    # A step's annotations take the place of the loaded ones. One without a type only takes the old one away.
    notes = {info.name: info for info in graph.model.header.graph.value_info} if graph.parent is None else {}
    into.value_info.extend(info for info in loaded.value_info if info.name not in gone and info.name not in notes)
    into.value_info.extend(info for name, info in notes.items() if info.HasField("type") and graph.find(name))
    into.quantization_annotation.extend(a for a in loaded.quantization_annotation if a.tensor_name not in gone)
    if graph.parent is not None:
        into.input.extend(loaded.input)
        return
    header = graph.model.header
    listed = header.ir_version < 4
    into.input.extend(i for i in header.graph.input if graph.values[i.name].is_input or (listed and i.name not in gone))
    if listed:
        declared = {info.name for info in into.input}
        for item in stored:
            if item.tensor is not None and item.value.name not in declared and not item.is_loaded:
                into.input.append(
                    helper.make_tensor_value_info(item.value.name, item.tensor.element, item.tensor.shape)
                )
