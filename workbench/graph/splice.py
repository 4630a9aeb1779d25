"""Replaces a node by copies of other nodes under fresh names, such as a branch or a function's body."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from onnx import GraphProto, NodeProto

from workbench.errors import ModelError
from workbench.graph.data.tensors import Tensor
from workbench.graph.edit import Edit
from workbench.graph.from_proto import body_protos
from workbench.graph.nodes import Node, Value


def splice(
    edit: Edit,
    at: Node,
    nodes: Iterable[NodeProto],
    known: Mapping[str, Value | None],
    outputs: Sequence[str],
    keep_names: bool = False,
) -> list[Node]:
    """Put `nodes` in the place of `at`, so that the values named `outputs` stand for its outputs.

    `known` maps names that the nodes read to values of this model. Any other name must be in scope at `at`.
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
        added.append(edit.add(proto, inputs, [values.get(name) for name in proto.output], at))
    for name, old in zip(outputs, at.outputs):
        if old is not None and taken.get(name) is not old and (new := lookup(name)) is not None:
            edit.alias(old, new)
    return added


def constants(edit: Edit, at: Node, tensors: Mapping[str, Tensor]) -> dict[str, Value | None]:
    """Add an initializer for each tensor, and return the new values under the tensors' old names."""
    return {name: edit.constant(tensor, at.graph, name.rpartition("/")[2]) for name, tensor in tensors.items()}


def _rename(graph: GraphProto, outer: Mapping[str, str], edit: Edit) -> None:
    """Give a body's own values fresh names too, since they may clash with those of its new surroundings."""
    own = [
        *(i.name for i in graph.input),
        *(t.name for t in graph.initializer),
        *(n for node in graph.node for n in node.output),
    ]
    names = {**outer, **{name: edit.fresh_name(name) for name in dict.fromkeys(own) if name}}
    for items in (graph.input, graph.output, graph.value_info, graph.initializer):
        for item in items:
            item.name = names.get(item.name, item.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for body in body_protos(node):
            _rename(body, names, edit)
