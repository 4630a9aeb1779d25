"""Turns the graph's records back into protos. Whatever no patch touched is written as it was loaded."""

from __future__ import annotations

from collections.abc import Callable

from google.protobuf.message import Message
from google.protobuf.wrappers_pb2 import BytesValue
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from workbench.graph.data.tensors import Tensor
from workbench.graph.from_proto import body_protos
from workbench.graph.inline_data import must_stay_inline
from workbench.graph.metadata import declarations, references
from workbench.graph.model import Model
from workbench.graph.nodes import Graph, Node, Value

#: Fills in an initializer's proto, apart from its name. It is not called for a tensor that must stay inline.
Store = Callable[[Tensor, TensorProto], None]


def inline(tensor: Tensor, into: TensorProto) -> None:
    into.CopyFrom(tensor.inline())


def copy_except(source: Message, into: Message, *skipped: str) -> None:
    """Copy all fields but the skipped ones, which are not even read, since they may hold weights."""
    for field in source.DESCRIPTOR.fields:
        if field.name in skipped or (field.has_presence and not source.HasField(field.name)):
            continue
        value = getattr(source, field.name)
        if hasattr(value, "extend"):
            getattr(into, field.name).extend(value)
        elif isinstance(value, Message):
            getattr(into, field.name).CopyFrom(value)
        elif isinstance(value, bytes):
            # Text that is not UTF-8 can be parsed but not assigned. This is its wire form under the field's own tag.
            into.MergeFromString(bytes([field.number << 3 | 2]) + BytesValue(value=value).SerializeToString()[1:])
        else:
            setattr(into, field.name, value)


def write_model(model: Model, store: Store = inline, *, with_initializers: bool = True) -> ModelProto:
    """Return the current model. `with_initializers=False` leaves out the main graph's `stored_tensors`."""
    result = ModelProto()
    copy_except(model.proto, result, "graph", "opset_import", "functions")
    result.ir_version = model.header.ir_version
    result.opset_import.extend(model.header.opset_import)
    result.functions.extend(model.header.functions)
    write_graph(model.main, result.graph, store, with_initializers=with_initializers)
    return result


def write_node(node: Node, into: NodeProto, store: Store = inline) -> NodeProto:
    into.CopyFrom(node.proto)
    if node.memo.wiring:
        into.input[:], into.output[:] = node.memo.wiring
    references.rewire_proto(into, *node.wiring)
    if node.bodies:
        for body, proto in zip(node.bodies, body_protos(into)):
            proto.Clear()
            write_graph(body, proto, store)
    return into


def stored_tensors(graph: Graph) -> list[tuple[Value, Tensor]]:
    """Return the initializers that are not sparse, in the order in which they are written."""
    stored = sorted(graph.initializers.values(), key=lambda item: item.position)
    return [(item.value, item.tensor) for item in stored if item.tensor is not None]


def write_graph(graph: Graph, into: GraphProto, store: Store = inline, *, with_initializers: bool = True) -> None:
    loaded = graph.proto
    rewritten = ("node", "initializer", "sparse_initializer", "quantization_annotation", *declarations.FIELDS)
    copy_except(loaded, into, *rewritten)
    untouched = len(graph.stored_order) == len(graph.nodes) and all(node.alive for node in graph.stored_order)
    for node in graph.stored_order if untouched else graph.ordered():
        write_node(node, into.node.add(), store)
    for value, tensor in stored_tensors(graph) if with_initializers else ():
        proto = into.initializer.add()
        (inline if store is inline or must_stay_inline(value) else store)(tensor, proto)
        proto.name = value.name
    sparse = {name for name, item in graph.initializers.items() if item.tensor is None}
    into.sparse_initializer.extend(tensor for tensor in loaded.sparse_initializer if tensor.values.name in sparse)
    into.output.extend(declarations.to_write(graph, "output"))
    into.value_info.extend(declarations.to_write(graph, "value_info"))
    into.quantization_annotation.extend(references.quantisation_annotations(graph))
    if graph.parent is not None:
        into.input.extend(declarations.to_write(graph, "input"))
        return
    header = graph.model.header
    listed = header.ir_version < 4
    into.input.extend(
        i for i in header.graph.input if graph.values[i.name].is_input or (listed and not graph.has_lost(i.name))
    )
    if listed:
        declared = {info.name for info in into.input}
        for value, tensor in stored_tensors(graph):
            if value.name not in declared and not graph.initializers[value.name].is_loaded:
                into.input.append(helper.make_tensor_value_info(value.name, tensor.element, tensor.shape))
