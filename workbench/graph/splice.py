"""Replaces a node by copies of other nodes under fresh names, such as a branch or a function's body."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from onnx import FunctionProto, GraphProto, NodeProto

from workbench.errors import ModelError
from workbench.graph.data.tensors import Tensor
from workbench.graph.edit import Edit
from workbench.graph.from_proto import body_protos
from workbench.graph.metadata import overrides
from workbench.graph.metadata.references import rename_in_annotations, rewire_proto
from workbench.graph.nodes import Node, Value
from workbench.graph.to_proto import copy_except, write_node


def splice(
    edit: Edit,
    at: Node,
    nodes: Iterable[NodeProto],
    known: Mapping[str, Value | None],
    outputs: Sequence[str],
    keep_names: bool = False,
    source: GraphProto | FunctionProto | None = None,
) -> list[Node]:
    """Put `nodes` in the place of `at`, so that the values named `outputs` stand for its outputs.

    `known` maps names that the nodes read to values of this model. Any other name must be in scope at `at`.
    `keep_names` is for nodes that respell `at`: the one with its operator also gets its doc string and metadata.
    `source` is the graph or function that the nodes come from. Its annotations and described values move with them.
    """
    values, added = dict(known), []
    taken: dict[str, Value] = {}
    protos = [NodeProto.FromString(node.SerializeToString()) for node in nodes]
    made = {name for proto in protos for name in proto.output}
    for name, old in zip(outputs, at.outputs):
        if old is not None and name in made:
            taken.setdefault(name, old)

    def lookup(name: str) -> Value | None:
        if name and name not in values and at.graph.find(name) is None:
            raise ModelError(f"A node inside {at.label!r} reads {name!r}, which nothing before it defines.")
        return values[name] if name in values else at.graph.find(name) if name else None

    for proto in protos:
        inputs = [lookup(name) for name in proto.input]
        for body in body_protos(proto):
            _rename(body, {name: value.name if value else "" for name, value in values.items()}, edit)
        for name in filter(None, proto.output):
            values[name] = (
                edit.take_over(taken[name])
                if name in taken
                else at.graph.slot(edit.fresh_name(name.rpartition("/")[2]))
            )
        if not keep_names:
            proto.name = edit.fresh_name(proto.name or proto.op_type)
        elif proto.op_type == at.proto.op_type or len(protos) == 1:
            _inherit_description(proto, at)
        added.append(edit.add(proto, inputs, [values.get(name) for name in proto.output], at))
    for name, old in zip(outputs, at.outputs):
        if old is not None and taken.get(name) is not old and (new := lookup(name)) is not None:
            edit.alias(old, new)
    if source is not None:
        _move_descriptions(edit, at, source, values)
    return added


def _inherit_description(proto: NodeProto, at: Node) -> None:
    old = write_node(at, NodeProto())
    rewire_proto(old, proto.input, proto.output)
    copy_except(old, proto, "input", "output", "name", "op_type", "domain", "overload", "attribute")
    docs = {attribute.name: attribute.doc_string for attribute in old.attribute if attribute.doc_string}
    for attribute in (attribute for attribute in proto.attribute if attribute.name in docs):
        attribute.doc_string = docs[attribute.name]


def _move_descriptions(
    edit: Edit, at: Node, source: GraphProto | FunctionProto, values: Mapping[str, Value | None]
) -> None:
    """Move the annotations, and the declarations that say more than inference can, to the values' new names."""
    names = {name: value.name for name, value in values.items() if value}
    moved = GraphProto()
    for info in source.value_info:
        denoted = info.type.denotation or any(dim.denotation for dim in info.type.tensor_type.shape.dim)
        value = values.get(info.name)
        if (info.doc_string or info.metadata_props or denoted) and value and not value.defined:
            moved.value_info.append(info)
            moved.value_info[-1].name = value.name
    if isinstance(source, GraphProto):
        moved.quantization_annotation.extend(source.quantization_annotation)
        for entry in (entry for note in source.quantization_annotation for entry in note.quant_parameter_tensor_names):
            if parameter := values.get(entry.value) or at.graph.find(entry.value):
                edit.keep(parameter)
        rename_in_annotations(moved, names)
    if moved.value_info or moved.quantization_annotation:
        overrides.declare(edit.header, at.graph, "value_info", list(moved.value_info))
        overrides.annotate(edit.header, at.graph, list(moved.quantization_annotation))


def constants(edit: Edit, at: Node, tensors: Mapping[str, Tensor]) -> dict[str, Value | None]:
    """Add an initializer for each tensor, and return the new values under the tensors' old names."""
    return {name: edit.constant(tensor, at.graph, name.rpartition("/")[2]) for name, tensor in tensors.items()}


def _rename(graph: GraphProto, outer: Mapping[str, str], edit: Edit) -> None:
    """Give a body's own values fresh names too, since they may clash with those of its new surroundings."""
    own = [
        *(i.name for i in graph.input),
        *(t.name for t in graph.initializer),
        *(t.values.name for t in graph.sparse_initializer),
        *(n for node in graph.node for n in node.output),
    ]
    names = {**outer, **{name: edit.fresh_name(name) for name in dict.fromkeys(own) if name}}
    rename_in_annotations(graph, names)
    sparse = [tensor.values for tensor in graph.sparse_initializer]
    for items in (graph.input, graph.output, graph.value_info, graph.initializer, sparse):
        for item in items:
            item.name = names.get(item.name, item.name)
    for node in graph.node:
        rewire_proto(node, [names.get(n, n) for n in node.input], [names.get(n, n) for n in node.output])
        for body in body_protos(node):
            _rename(body, names, edit)
