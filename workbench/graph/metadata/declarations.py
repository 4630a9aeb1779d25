"""Lists the types that a graph declares for its values, and corrects those that contradict the inferred facts.

onnxruntime refuses a model with a wrong element type in a declaration, and optimises by a wrong shape. A correction
only takes claims away, except that the input or output of a body gets its true element type.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from onnx import TypeProto, ValueInfoProto

from workbench.graph.data import sizes
from workbench.graph.data.facts import Fact, to_type
from workbench.graph.metadata.overrides import overrides
from workbench.graph.nodes import Graph

#: The fields of a graph that hold declarations.
FIELDS = ("input", "output", "value_info")


def declared(graph: Graph, field: str) -> list[ValueInfoProto]:
    """Return the loaded entries of a body's `input`, or of any `output` or `value_info`, as steps have changed them."""
    changed = {info.name: info for info in getattr(overrides(graph.model.header, graph), field)}
    if field != "value_info":
        return [changed.get(info.name, info) for info in getattr(graph.proto, field)]
    loaded = [info for info in graph.proto.value_info if info.name not in changed and not graph.has_lost(info.name)]
    return loaded + [info for name, info in changed.items() if len(info.ListFields()) > 1 and graph.find(name)]


def to_write(graph: Graph, field: str) -> list[ValueInfoProto]:
    """Return the entries to save. Any step may make one stale, so they are corrected once a step has been made."""
    return declared(graph, field) if graph.model.state is graph.model else corrected(graph, field)


def corrected(graph: Graph, field: str) -> list[ValueInfoProto]:
    """Return the entries, with each stale one corrected or left out."""
    pairs = _with_corrections(graph, field)
    return [new or old for old, new in pairs if new is None or field != "value_info" or len(new.ListFields()) > 1]


def corrections(graph: Graph, field: str) -> list[ValueInfoProto]:
    """Return a corrected copy of each stale entry."""
    return [new for _, new in _with_corrections(graph, field) if new is not None]


def _with_corrections(graph: Graph, field: str) -> Iterator[tuple[ValueInfoProto, ValueInfoProto | None]]:
    model = graph.model
    is_interface = graph.parent is None and field != "value_info"
    if is_interface and field == "input":
        return
    # The model's outputs stay as they are declared, unless the user has changed its inputs.
    keep = is_interface and model.header.graph.input == model.proto.graph.input
    inputs = () if is_interface else model.main.inputs
    free = {size for value in inputs for size in value.raw_fact.shape or () if not isinstance(size, int)}
    for info in declared(graph, field):
        value = None if keep else graph.find(info.name)
        stale_type = value is not None and not is_interface and _types_differ(info.type, value.raw_fact)
        if value is None or not (stale_type or _shapes_differ(info.type, value.raw_fact, free)):
            yield info, None
            continue
        new = ValueInfoProto()
        new.CopyFrom(info)
        if not stale_type:
            _relax_shape(new.type, value.raw_fact, keep_rank=is_interface)
        elif field == "value_info" or value.raw_fact.container:
            new.ClearField("type")
        else:
            new.type.CopyFrom(to_type(value.raw_fact, with_shape=False))
        yield info, new


def _innermost(declared: TypeProto) -> tuple[list[object], TypeProto.Tensor]:
    """Return the kinds of container around a type's tensors, and the type of those tensors."""
    kinds: list[object] = []
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        kinds.append(kind)
        declared = declared.map_type.value_type if kind == "map_type" else getattr(declared, kind).elem_type
    return kinds, declared.tensor_type


def _types_differ(declared: TypeProto, fact: Fact) -> bool:
    kinds, tensor = _innermost(declared)
    true_kinds, element = list[object](), fact.element
    if fact.container:
        true_kinds, true_tensor = _innermost(TypeProto.FromString(fact.container))
        element = true_tensor.elem_type
    return bool(tensor.elem_type and element) and (kinds, tensor.elem_type) != (true_kinds, element)


def _shape(tensor: TypeProto.Tensor) -> list[int | None] | None:
    if not tensor.HasField("shape"):
        return None
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim]


def _true_shape(fact: Fact) -> list[sizes.Dim | None] | None:
    shape = _shape(_innermost(TypeProto.FromString(fact.container))[1]) if fact.container else fact.shape
    return None if shape is None else list(shape)


def _shapes_differ(declared: TypeProto, fact: Fact, free: Collection[sizes.Dim]) -> bool:
    """Return True for another rank or size, or for a fixed size where the caller is free to choose one."""
    shape, true = _shape(_innermost(declared)[1]), _true_shape(fact)
    return sizes.clash(shape, true) or any(a is not None and b in free for a, b in zip(shape or (), true or ()))


def _relax_shape(declared: TypeProto, fact: Fact, keep_rank: bool) -> None:
    """Forget each fixed size that inference does not confirm. `keep_rank` is for outputs, which must state a rank."""
    tensor, true = _innermost(declared)[1], _true_shape(fact) or []
    if len(tensor.shape.dim) == len(true):
        for dim, size in zip(tensor.shape.dim, true):
            if dim.dim_value != size:
                dim.ClearField("dim_value")
        return
    tensor.ClearField("shape")
    if keep_rank:
        tensor.shape.SetInParent()
        for _ in true:
            tensor.shape.dim.add()
