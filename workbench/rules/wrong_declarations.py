"""Holds back a change after which a wrong declared shape would trip onnx's checker or onnxruntime.

Files declare -1 for a dynamic size, or a size that is out of date. The checker accepts that as long as it cannot infer
the true size, for example behind a Reshape with a computed target. The declarations of outputs are part of the
interface and must stay, so the change has to wait instead.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, checker, shape_inference

from workbench.graph.data import sizes
from workbench.graph.data.facts import Fact, show
from workbench.graph.from_proto import body_protos
from workbench.graph.inference import infer
from workbench.graph.metadata import declarations
from workbench.graph.model import Model
from workbench.graph.nodes import Graph, Node
from workbench.graph.patch import Patch
from workbench.rules.blockers import Blocker, Kind

#: onnx's inference gets the data of tensors up to this many elements, and only the shape of larger ones.
_MAX_DATA = 1024
#: Above this many nodes, the model is inferred only for patches at nodes that may hide sizes from onnx.
_SMALL_MODEL = 200

_Declared = tuple[int | None, ...]


@dataclass
class _Doubts:
    """What is suspect about the declared shapes of one model. Most models have nothing."""

    #: Whether a declaration has a negative size, or contradicts what was inferred.
    is_wrong: bool = False
    #: The graph, name and declared shape of each output that inference could neither confirm nor contradict.
    unconfirmed: list[tuple[tuple[int, int], str, _Declared]] = field(default_factory=list)


_doubts: weakref.WeakKeyDictionary[Model, _Doubts] = weakref.WeakKeyDictionary()


def declaration_blocker(model: Model, patch: Patch, at: Node | None) -> Blocker | None:
    """Return a blocker if onnx's shape inference accepts the model now, and would refuse it after the patch."""
    if model not in _doubts:
        _doubts[model] = _find_doubts(model)
    if not _is_at_risk(model, patch, _doubts[model]) or (error := _inference_error(model, patch)) is None:
        return None
    if _inference_error(model, Patch()) is not None:
        # The checker refuses this model already, so no step can make it worse.
        _doubts[model] = _Doubts()
        return None
    return Blocker(Kind.SHAPE, at, "declared shapes that onnx's checker still accepts after this step", error)


def stale_output_blocker(patch: Patch, at: Node | None) -> Blocker | None:
    """Return a blocker if the patch makes a node read an output whose declared sizes inference cannot confirm.

    onnxruntime would pass those sizes on to the node's results, and plan its buffers by them.
    """
    read_before = {value for node in patch.removed for value in node.operands}
    for value in (value for node in patch.added for value in node.operands if value.exits):
        declared, shape = infer.declared_fact(value).shape or (), value.fact.shape
        claims = [(axis, size) for axis, size in enumerate(declared) if isinstance(size, int)]
        if value not in read_before and any((shape or ())[axis : axis + 1] != (size,) for axis, size in claims):
            expected = f"the output {value.name!r} to have its declared shape {show(declared)}, if nodes are to read it"
            return Blocker(Kind.SHAPE, at, expected, show(shape), value)
    return None


def _declarations(graph: Graph) -> Iterator[tuple[ValueInfoProto, _Declared]]:
    for info in (*graph.proto.input, *graph.proto.value_info, *graph.proto.output):
        if info.type.tensor_type.HasField("shape"):
            dims = info.type.tensor_type.shape.dim
            yield info, tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in dims)


def _find_doubts(model: Model) -> _Doubts:
    doubts = _Doubts()
    for graph in model.graphs.values():
        for info, declared in _declarations(graph):
            if (value := graph.find(info.name)) is None:
                continue
            shape = value.raw_fact.shape
            if any(size is not None and size < 0 for size in declared) or sizes.clash(declared, shape):
                return _Doubts(is_wrong=True)
            if value.exits and (shape is None or any(size not in (None, real) for size, real in zip(declared, shape))):
                doubts.unconfirmed.append((graph.id, info.name, declared))
    return doubts


def _is_at_risk(model: Model, patch: Patch, doubts: _Doubts) -> bool:
    """Return True if the patch may expose a wrong declaration. Only then is the whole model worth inferring."""
    if not (doubts.is_wrong or doubts.unconfirmed):
        return False
    if patch.header and patch.header[0].graph.input != patch.header[1].graph.input:
        # Only the user asks for other inputs, and then gets them.
        return False
    readers = (reader for old, _ in patch.equals for reader in old.raw_readers.values())
    is_costly = model.node_count > _SMALL_MODEL and not patch.header
    if is_costly and not any(map(_may_hide_sizes, (*patch.removed, *patch.added, *readers))):
        return False
    if doubts.is_wrong or any(
        _known(patch.facts.get(new, new.raw_fact)) > _known(old.raw_fact) for old, new in patch.equals
    ):
        return True
    outputs = ((model.graphs[key].find(name), shape) for key, name, shape in doubts.unconfirmed if key in model.graphs)
    return any(value and sizes.clash(declared, value.raw_fact.shape) for value, declared in outputs)


def _may_hide_sizes(node: Node) -> bool:
    """Return True if onnx may know less about the node's results than about those of a simpler form of it."""
    spec = node.signature
    if spec is None or node.bodies or node.op == "Shape" or any(v.raw_fact.shape is None for v in node.operands):
        return True
    return any(value and spec.sets_sizes(index) for index, value in enumerate(node.inputs))


def _known(fact: Fact) -> tuple[bool, int]:
    """Rank how much a fact says: whether the rank is known, then how many sizes and elements are numbers."""
    return fact.shape is not None, sum(isinstance(item, int) for item in (*(fact.shape or ()), *(fact.content or ())))


def _inference_error(model: Model, patch: Patch) -> str | None:
    """Return onnx's objection to the model as it would be after the patch, which is not applied."""
    header = patch.header[1] if patch.header else model.header
    proto = ModelProto(
        ir_version=max(header.ir_version, 4), opset_import=header.opset_import, functions=header.functions
    )
    _write_outline(model.main, patch, proto.graph)
    try:
        shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    except (shape_inference.InferenceError, checker.ValidationError, RuntimeError, ValueError) as error:
        return f"that it would say: {str(error).strip().splitlines()[0].rpartition('Error] ')[2]}"
    return None


def _write_outline(graph: Graph, patch: Patch, into: GraphProto) -> None:
    """Write the graph as it would be after the patch, without the data of its weights."""
    into.input.extend(graph.proto.input if graph.parent else graph.model.header.graph.input)
    into.output.extend(graph.proto.output)
    into.value_info.extend(declarations.corrected(graph, "value_info"))
    for item in (*graph.initializers.values(), *patch.added_initializers):
        if item.tensor and item.value.graph is graph:
            tensor, stored = item.tensor, into.initializer.add()
            stored.CopyFrom(
                tensor.inline()
                if tensor.size <= _MAX_DATA
                else TensorProto(dims=tensor.shape, data_type=tensor.element)
            )
            stored.name = item.value.name
    removed = set(patch.removed)
    nodes = [node for node in (*graph.nodes.values(), *patch.added) if node.graph is graph and node not in removed]
    for node in sorted(nodes, key=lambda node: node.position):
        written = into.node.add()
        written.CopyFrom(node.proto)
        written.input[:] = [value.name if value else "" for value in node.inputs]
        written.output[:] = [value.name if value else "" for value in node.outputs]
        for body, body_proto in zip(node.bodies, body_protos(written)):
            body_proto.Clear()
            _write_outline(body, patch, body_proto)
