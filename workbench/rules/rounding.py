"""Holds back a change in rounding where a later node would turn the last bit of a float into a whole number.

A model may rely on plain arithmetic giving exact results, as in `Floor(27 * 7 / 3)`, so any such node counts there.
Nothing can rely on the last bit of a learned layer's result, which differs between runtimes. After a layer, only a node
whose result becomes a size or an index counts.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from onnx import TensorProto

from workbench.graph import operators
from workbench.graph.data.dtypes import INTEGERS
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch
from workbench.rules.blockers import Blocker, Kind

#: Each search follows at most this many values, so that the cost of a step does not grow with the model.
_MAX_VALUES = 64

_WHOLE_TYPES = INTEGERS | {TensorProto.BOOL}
_INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)
#: Learned layers, whose sums each runtime adds up in its own order, and the sources of their quantised results.
_LAYERS = frozenset(
    {"Attention", "Conv", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN"}
    | {"ConvInteger", "DequantizeLinear", "MatMulInteger"}
    | {f"com.microsoft.{op}" for op in ("Attention", "FusedConv", "FusedGemm", "FusedMatMul", "MatMulNBits")}
    | {"com.microsoft.GroupQueryAttention", "com.microsoft.MultiHeadAttention"}
)
#: Operators that turn a layer's result into a score or a rate, and which each runtime approximates in its own way.
_SCORING = frozenset({"Exp", "LogSoftmax", "Sigmoid", "Softmax", "Softplus", "Tanh"})
#: Operators whose result jumps when an input crosses a boundary.
_JUMPING = operators.COMPARISONS | {"Ceil", "Floor", "Mod", "Round"}


def rounding_blocker(patch: Patch) -> Blocker | None:
    """Return a blocker if a float whose rounding the patch changes is then made a whole number that matters."""
    changed = [old for old, _ in patch.equals if old.element not in _WHOLE_TYPES]
    after_layer = _follows_layer(changed)
    for node, value in _uses(changed, _LAYERS | _SCORING if after_layer else _LAYERS):
        if _reads_as_size(node, value):
            effect = "a size or an index"
        elif not _jumps(node):
            continue
        elif not after_layer:
            effect = "another result"
        elif any(_reads_as_size(*use) for use in _uses(node.results, _LAYERS, whole_numbers=True)):
            effect = "a size or an index"
        else:
            continue
        found = f"a {node.op} that can turn the last bit of {value.name!r} into {effect}"
        return Blocker(Kind.GUARD, node, "no later node that depends on exact rounding", found)
    return None


def _follows_layer(values: Sequence[Value]) -> bool:
    """Return True if one of these floats is computed from the result of a learned layer."""
    todo = list(values)
    for value in todo:
        node = value.producer
        if node is None or value.fact.fixed:
            continue
        if node.op in _LAYERS:
            return True
        if value.element not in _WHOLE_TYPES:
            room = len(values) + _MAX_VALUES - len(todo)
            todo += [operand for operand in node.operands[:room] if operand not in todo]
    return False


def _uses(start: Sequence[Value], stop: Collection[str], whole_numbers: bool = False) -> Iterator[tuple[Node, Value]]:
    """Yield each node that reads these values or a value computed from them, with the value that it reads.

    The search ends at the operators in `stop` and, unless `whole_numbers` is set, at integers and booleans.
    """
    todo, seen = list(start), set(start)
    for value in todo:
        reached = [later for body in value.exits if body.owner for later in _outputs(body.owner)]
        for node in value.readers:
            if node.op not in ("Shape", "Size") and (node.op != "CastLike" or value is node.input):
                yield node, value
                reached += () if node.op in stop else _outputs(node)
        for later in reached:
            has_room = len(todo) < len(start) + _MAX_VALUES
            if has_room and later not in seen and (whole_numbers or later.element not in _WHOLE_TYPES):
                seen.add(later)
                todo.append(later)


def _outputs(node: Node) -> list[Value]:
    """Return the values that a node passes its inputs on to: its results, and the inputs of its bodies."""
    return [*node.results, *(value for body in node.bodies for value in body.inputs)]


def _jumps(node: Node) -> bool:
    return node.op in _JUMPING or (node.op in ("Cast", "CastLike") and node.output.element in _WHOLE_TYPES)


def _reads_as_size(node: Node, value: Value) -> bool:
    """Return True if the value decides a size or an index. A Cast from float to int32 or int64 is taken to make one."""
    if node.op in ("Cast", "CastLike"):
        return node.output.element in _INDEX_TYPES and value.element not in _WHOLE_TYPES
    spec = node.signature
    return spec is not None and any(read is value and spec.sets_sizes(index) for index, read in enumerate(node.inputs))
