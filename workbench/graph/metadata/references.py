"""Keeps valid the fields that refer to values by name: quantisation annotations, sharding specs and training graphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from onnx import GraphProto, ModelProto, NodeProto, TensorAnnotation

from workbench.graph.from_proto import body_protos, nested_protos
from workbench.graph.metadata.overrides import overrides
from workbench.graph.nodes import Graph, Value


def trained_names(model: ModelProto) -> frozenset[str]:
    """Return the names of the initializers that training sets. They are variables, and not constants."""
    bindings = (b for info in model.training_info for b in (*info.initialization_binding, *info.update_binding))
    return frozenset(binding.key for binding in bindings)


def training_nodes(model: ModelProto) -> Iterator[NodeProto]:
    """Yield every node of the model's training graphs."""
    graphs = (graph for info in model.training_info for graph in (info.initialization, info.algorithm))
    return nested_protos(node for graph in graphs for node in graph.node)


def needed_names(graph: Graph) -> list[str]:
    """Return the names that must stay defined although no node may read them.

    Those are the scales and zero points of annotations, and whatever the training graphs read or set.
    """
    names = [entry.value for note in _annotations(graph) for entry in note.quant_parameter_tensor_names]
    if graph.parent is None:
        proto = graph.model.proto
        names += sorted(trained_names(proto))
        names += [info.name for training in proto.training_info for info in training.algorithm.output]
        names += [binding.value for training in proto.training_info for binding in training.update_binding]
        for node in training_nodes(proto):
            names += [*node.input, *(info.name for body in body_protos(node) for info in body.output)]
    return list(dict.fromkeys(names))


def _annotations(graph: Graph) -> list[TensorAnnotation]:
    changed = {note.tensor_name: note for note in overrides(graph.model.header, graph).quantization_annotation}
    return [
        *(note for note in graph.proto.quantization_annotation if note.tensor_name not in changed),
        *changed.values(),
    ]


def quantisation_annotations(graph: Graph) -> list[TensorAnnotation]:
    """Return a graph's quantisation annotations. That of a value which is gone moves to the value that replaced it."""
    notes, result = _annotations(graph), []
    names = {note.tensor_name for note in notes}
    successors: dict[Value, Value] | None = None
    for note in notes:
        value = _ever_named(graph, note.tensor_name)
        if value is None or value.defined:
            result.append(note)
            continue
        successors = _successors(graph) if successors is None else successors
        met = set()
        while not value.defined and value in successors and value not in met:
            met.add(value)
            value = successors[value]
        if value.defined and value.name not in names:
            names.add(value.name)
            parameters = note.quant_parameter_tensor_names
            result.append(TensorAnnotation(tensor_name=value.name, quant_parameter_tensor_names=parameters))
    return result


def _ever_named(graph: Graph | None, name: str) -> Value | None:
    return None if graph is None else graph.find(name) or graph.values.get(name) or _ever_named(graph.parent, name)


def _successors(graph: Graph) -> dict[Value, Value]:
    """Map each value that a step has renamed, or replaced by an equal one, to that new value."""
    found: dict[Value, Value] = {}
    for patch in graph.model.patches:
        before = {node.id: node.outputs for node in patch.removed}
        renamed = (pair for node in patch.added for pair in zip(before.get(node.id, ()), node.outputs))
        found |= {old: new for old, new in (*renamed, *patch.equals) if old and new and old is not new}
    return found


def rename_in_annotations(graph: GraphProto, names: Mapping[str, str]) -> None:
    for note in graph.quantization_annotation:
        note.tensor_name = names.get(note.tensor_name, note.tensor_name)
        for entry in note.quant_parameter_tensor_names:
            entry.value = names.get(entry.value, entry.value)


def rewire_proto(node: NodeProto, inputs: Iterable[str], outputs: Iterable[str]) -> None:
    """Set a node's inputs and outputs. A sharding spec stays with the position that it named, or goes with it."""
    if not node.device_configurations:
        node.input[:], node.output[:] = inputs, outputs
        return
    old_inputs, old_outputs = list(node.input), list(node.output)
    node.input[:], node.output[:] = inputs, outputs
    names = dict.fromkeys([*old_inputs, *old_outputs], "")
    names |= dict([*zip(old_inputs, node.input), *zip(old_outputs, node.output)])
    for configuration in node.device_configurations:
        for spec in list(configuration.sharding_spec):
            if names.get(spec.tensor_name) == "":
                configuration.sharding_spec.remove(spec)
            elif spec.tensor_name in names:
                spec.tensor_name = names[spec.tensor_name]
