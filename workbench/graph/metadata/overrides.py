"""Stores, in a model's header, the declarations and quantisation annotations that steps have changed.

A graph's loaded proto is never edited. An entry here replaces the loaded one of the same name, or adds to them. Those
of the main graph lie in `header.graph`, and those of a body in the attribute of a node that is named by the body's id.
"""

from __future__ import annotations

from onnx import AttributeProto, GraphProto, ModelProto, TensorAnnotation, ValueInfoProto

from workbench.graph.nodes import Graph

_NONE = GraphProto()


def _key(body: Graph) -> str:
    return f"{body.id[0]},{body.id[1]}"


def overrides(header: ModelProto, graph: Graph) -> GraphProto:
    """Return a graph's overrides, for reading only."""
    if graph.parent is None:
        return header.graph
    return next((node.attribute[0].g for node in header.graph.node if node.name == _key(graph)), _NONE)


def _editable(header: ModelProto, graph: Graph) -> GraphProto:
    if overrides(header, graph) is _NONE:
        header.graph.node.add(name=_key(graph)).attribute.add(name="body", type=AttributeProto.GRAPH, g=GraphProto())
    return overrides(header, graph)


def declare(header: ModelProto, graph: Graph, field: str, infos: list[ValueInfoProto]) -> None:
    """Override entries of a graph's `input`, `output` or `value_info`. A bare name removes a `value_info` entry."""
    if infos:
        entries, names = getattr(_editable(header, graph), field), {info.name for info in infos}
        kept = [info for info in entries if info.name not in names]
        del entries[:]
        entries.extend([*kept, *infos])


def annotate(header: ModelProto, graph: Graph, annotations: list[TensorAnnotation]) -> None:
    """Override quantisation annotations of a graph."""
    if annotations:
        _editable(header, graph).quantization_annotation.extend(annotations)
