"""Traces each kernel, which is a node of onnxruntime's optimised graph, back to the nodes that onnxruntime was given.

The optimizer keeps the names of most values, and builds many of its new names from old ones. So the file that it gets
has a tag for each node's name and for its results, which can be found again inside any longer name.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onnx import GraphProto

from workbench.graph.from_proto import body_protos
from workbench.graph.model import Model
from workbench.graph.nodes import Graph, Node, Value
from workbench.ort.importance import importance

_TAG = re.compile(r"<wb(\d+)>")
#: How onnxruntime starts the names of the Casts that it inserts, and of the float32 values between them.
_CAST_PREFIX = "InsertedPrecisionFreeCast_"


class Insertion(enum.StrEnum):
    CAST = "cast"
    LAYOUT = "layout"


@dataclass(frozen=True)
class Origin:
    """What a kernel does for the given model."""

    #: The node that its time is charged to. None for a kernel that serves no node, as between an input and an output.
    main: Node | None
    #: The nodes that it computes. A kernel that only prepares for another has none.
    nodes: tuple[Node, ...] = ()
    insertion: Insertion | None = None


def tag(graph: Graph, proto: GraphProto) -> None:
    """Rename the nodes in a graph's proto, and the values that they compute, after the nodes' ids."""

    def renamed(name: str) -> str:
        value = graph.find(name)
        node = value.raw_producer if value else None
        return f"<wb{node.id}>{node.outputs.index(value)}" if node else name

    for written in proto.node:
        first = next(filter(None, map(graph.find, written.output)), None)
        node = first.raw_producer if first else None
        written.name = f"<wb{node.id}>" if node else ""
        for names in (written.input, written.output):
            names[:] = list(map(renamed, names))
        for body, body_proto in zip(node.bodies if node else (), body_protos(written)):
            tag(body, body_proto)
    for info in (*proto.output, *proto.value_info):
        info.name = renamed(info.name)


def untagged(text: str, model: Model) -> str:
    """Put the nodes' own names back into a message of onnxruntime."""
    return _TAG.sub(lambda match: node.label if (node := model.nodes.get(int(match[1]))) else match[0], text)


def namesake(op: str, nodes: Iterable[Node]) -> Node | None:
    """Return the node that best stands for an operator: the MatMul for a FusedMatMul, or else by `importance`."""
    return min(nodes, key=lambda n: (-len(n.proto.op_type) * (n.proto.op_type in op), importance(n)), default=None)


def computes_in_float32(kernel: Node) -> bool:
    """Return True if onnxruntime has put the kernel between Casts from and to float16."""
    return any(value.name.startswith(_CAST_PREFIX) for value in (*kernel.operands, *kernel.results))


def trace(model: Model, optimised: Model) -> dict[Node, Origin]:
    """Return the origin of each kernel. `optimised` is what onnxruntime made of `model` with its tags."""
    kernels = [kernel for kernel in optimised.ordered() if kernel.op != "Constant"]
    named = {k: _tagged(model, [k.proto.name, *(value.name for value in k.results)]) for k in kernels}
    # The optimizer also moves Transposes, and gives those new names too.
    adds_transposes = len(optimised.by_op["Transpose"]) > len(model.by_op["Transpose"])
    insertions = {k: kind for k in kernels if (kind := _insertion(k, named[k], adds_transposes))}
    claimed = {node for kernel in kernels if kernel not in insertions for node in named[kernel]}
    origins: dict[Node, Origin] = {}
    for kernel in kernels:
        nodes = () if kernel in insertions else _computed(kernel, named[kernel], claimed, model)
        origins[kernel] = Origin(namesake(kernel.proto.op_type, nodes), nodes, insertions.get(kernel))

    def charge(kernel: Node, neighbours: Iterable[Node | None]) -> None:
        mains = (origins[other].main for other in neighbours if other in origins)
        if origins[kernel].main is None:
            origins[kernel] = Origin(next(filter(None, mains), None), (), insertions.get(kernel))

    # A kernel that turns a result back into one of the model's values serves its producer, and any other its reader.
    for kernel in insertions:
        if any(_TAG.match(value.name) for value in kernel.results):
            charge(kernel, (value.raw_producer for value in kernel.operands))
    for kernel in reversed(kernels):
        charge(kernel, (reader for value in kernel.results for reader in value.readers))
    for kernel in kernels:
        charge(kernel, (value.raw_producer for value in kernel.operands))
    return origins


def _tagged(model: Model, names: Iterable[str]) -> list[Node]:
    found = (model.nodes.get(int(key)) for name in names for key in _TAG.findall(name))
    return list(dict.fromkeys(filter(None, found)))


def _insertion(kernel: Node, named: Sequence[Node], adds_transposes: bool) -> Insertion | None:
    op, name = kernel.proto.op_type, kernel.proto.name
    if op == "Cast" and name.startswith(_CAST_PREFIX):
        return Insertion.CAST
    if op == "Transpose" and adds_transposes and name.startswith(op) and all(node.op != op for node in named):
        return Insertion.LAYOUT
    return Insertion.LAYOUT if op in ("ReorderInput", "ReorderOutput") else None


def _varying(node: Node) -> list[Value]:
    return [value for value in node.operands if not value.raw_fact.fixed]


def _is_known(value: Value) -> bool:
    """Return True if a value of the optimised graph can be traced to one of the given model."""
    return value.raw_producer is None or bool(_TAG.search(value.name)) or value.name.startswith(_CAST_PREFIX)


def _computed(kernel: Node, named: Sequence[Node], claimed: set[Node], model: Model) -> tuple[Node, ...]:
    """Return the nodes that a kernel is named after, and those before them that no kernel is named after."""
    sources = set(_tagged(model, (value.name for value in _varying(kernel))))
    has_known_inputs = all(map(_is_known, _varying(kernel)))
    found = dict.fromkeys(named)
    for node in (todo := list(named)):
        # Where the inputs do not say how far back the kernel reaches, it is taken to start at its own operator.
        if has_known_inputs or node.proto.op_type not in kernel.proto.op_type:
            for other in filter(None, (value.raw_producer for value in _varying(node))):
                if other.graph is node.graph and not (other in found or other in claimed or other in sources):
                    found[other] = None
                    todo.append(other)
    if not has_known_inputs:
        return tuple(found)
    # A node that does not depend on what the kernel reads was folded, or merged with a twin.
    inside: dict[Node, None] = {}
    for node in sorted(found, key=lambda node: node.order):
        if node in named or any(
            v.is_input or v.raw_producer in sources or v.raw_producer in inside for v in _varying(node)
        ):
            inside[node] = None
    return tuple(inside)
