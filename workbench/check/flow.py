"""Follows data through the graph, to tell which values end up as sizes or indices."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from workbench.graph import operators
from workbench.graph.nodes import Node, Value

#: Operators whose first output holds elements of their first input, picked or rearranged.
MOVING = operators.RESHAPES | {"Concat", "DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "Identity"}
MOVING |= {"Slice", "SpaceToDepth", "Split", "Tile", "Transpose"}
#: Operators that read only the shape of their input.
MEASURING = frozenset({"Shape", "Size"})
#: Operators that read only the part of their first input that the other inputs select.
SELECTING = frozenset({"Gather", "GatherElements", "GatherND", "Slice"})

#: For each operator, the inputs whose values decide how much memory or time it takes.
_SIZE_INPUTS = {
    "Range": (0, 1, 2),
    "ConstantOfShape": (0,),
    "Loop": (0, 1),
    "Resize": (1, 2, 3),
    **dict.fromkeys(["Expand", "Tile", "Pad", "Upsample", "OneHot", "Reshape", "TopK"], (1,)),
}
_INDEX_INPUTS = {
    "Slice": (1, 2, 3, 4),
    "OneHot": (0,),
    **dict.fromkeys(["Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"], (1,)),
}


def size_operands(node: Node) -> list[Value]:
    return [value for index in _SIZE_INPUTS.get(node.op, ()) if (value := node.operand(index))]


def index_operands(node: Node) -> list[Value]:
    return [value for index in _INDEX_INPUTS.get(node.op, ()) if (value := node.operand(index))]


def upstream(values: Iterable[Value], shapes_too: bool = False) -> set[Value]:
    """Return these values, and all those whose elements go into them, or with `shapes_too` also their shapes."""
    found = set(values)
    for value in (todo := list(found)):
        node = value.raw_producer or (value.graph.owner if value.is_input else None)
        if node is not None and (shapes_too or node.op not in MEASURING):
            inside = (output for body in node.bodies for output in body.outputs)
            fresh = [read for read in dict.fromkeys([*node.reads, *inside]) if read not in found]
            found.update(fresh)
            todo += fresh
    return found


def downstream(values: Iterable[Value], through: Callable[[Node, Value], bool] = lambda *_: True) -> list[Value]:
    """Return these values, and all that are computed from them. `through` says which readers of a value to follow."""
    found = dict.fromkeys(values)
    for value in (todo := list(found)):
        readers = [*value.raw_readers.values(), *filter(None, (body.owner for body in value.exits))]
        for reader in (reader for reader in readers if through(reader, value)):
            inside = (carried for body in reader.bodies for carried in body.inputs)
            fresh = [result for result in (*reader.results, *inside) if result not in found]
            found.update(dict.fromkeys(fresh))
            todo += fresh
    return list(found)


def indexed_by(value: Value) -> list[Node]:
    """Return the Gather nodes that use the elements of this value, unchanged, as their indices."""
    readers = ((reader, copy) for copy in copies_of(value) for reader in copy.raw_readers.values())
    return [node for node, copy in readers if node.op in ("Gather", "GatherElements") and node.operand(1) is copy]


def copies_of(value: Value) -> list[Value]:
    """Return this value, and those that hold its elements unchanged."""
    return downstream([value], lambda node, read: node.op == "Concat" or (_copies(node) and node.input is read))


def is_fill(value: Value) -> bool:
    """Return True if every element is one and the same constant, whatever the shape."""
    while (node := value.raw_producer) and _copies(node) and node.op != "Concat" and not value.raw_fact.tensor:
        value = node.input
    tensor = value.raw_fact.tensor
    return tensor.size == 1 if tensor else node is not None and node.op == "ConstantOfShape"


def _copies(node: Node) -> bool:
    return node.op in MOVING or node.op == "Cast"
