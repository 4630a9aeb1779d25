"""Works out from the old side's nodes what the comparer must allow for: rounding errors, and results that flip.

A float that lies within its tolerance of a boundary may round either way. To learn which elements that can move, the
old side is run twice more with each such float nudged up and down. A float that becomes a size or an index is not
nudged, so there a step must be exact.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from workbench.check import flow
from workbench.check.comparer.pair import NUDGE, Output, Rounded
from workbench.graph import operators
from workbench.graph.data.dtypes import FLOATS, INTEGERS
from workbench.graph.data.tensors import SMALL
from workbench.graph.from_proto import body_protos
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.worker.execute import Program

#: The relative tolerance for a region whose narrowest float type is this one.
_TOLERANCE: dict[int, float] = {
    TensorProto.DOUBLE: 1e-7,
    TensorProto.FLOAT: 1e-5,
    TensorProto.FLOAT16: 2e-3,
    TensorProto.BFLOAT16: 1.6e-2,
}
#: A whole model gets this many times a region's tolerance, since the rounding of its steps adds up.
_MODEL_FACTOR = 5

_WHOLE = frozenset({"Ceil", "Floor", "Round"})
_ROUNDING = _WHOLE | operators.COMPARISONS | {"Cast", "DynamicQuantizeLinear", "QuantizeLinear"}
#: Operators that rank floats, and the input that has them.
_RANKING = {"ArgMax": 0, "ArgMin": 0, "Hardmax": 0, "NonMaxSuppression": 1, "TopK": 0}
_STEP_FUNCTIONS = _WHOLE | operators.COMPARISONS | {"Shrink", "Sign", "ThresholdedRelu", "Where"}
#: Operators that add no rounding error to their first input.
_EXACT = flow.MOVING | {"Abs", "Clip", "MaxPool", "Neg", "Relu"}
_KEEPS_WHOLE = _EXACT | {"Add", "Cast", "CumSum", "Max", "Min", "Mul", "Range", "ReduceSum", "Sub", "Where"}
#: Operators in which an element of the result depends on one element of each input.
_BY_ELEMENT = flow.MOVING | operators.ELEMENTWISE | {"DequantizeLinear", "Pad", "QuantizeLinear"}


def region_tolerance(nodes: Iterable[Node]) -> float:
    elements = {value.raw_fact.element for node in nodes for value in (*node.operands, *node.results)}
    return max((_TOLERANCE[element] for element in elements & FLOATS), default=_TOLERANCE[TensorProto.FLOAT])


def model_tolerance(model: Model) -> float:
    elements = {value.raw_fact.element for node in model.nodes.values() for value in node.results}
    return _MODEL_FACTOR * max(map(_TOLERANCE.__getitem__, elements & FLOATS), default=_TOLERANCE[TensorProto.FLOAT])


def too_narrow(nodes: Iterable[Node], relative: float) -> list[Value]:
    """Return the results of Casts to float16, if that type rounds by more than the tolerance.

    onnxruntime's CPU kernels skip such a Cast unless its result is an output.
    """
    casts = (node for node in nodes if node.op == "Cast" and node.attributes.get("to") == TensorProto.FLOAT16)
    return [node.output for node in casts if relative < _TOLERANCE[TensorProto.FLOAT16]]


@dataclass(frozen=True)
class _Flip:
    """A node whose result may flip, and the position and type of the float input that decides it."""

    op: str
    index: int
    element: int


@dataclass(frozen=True)
class Allowances:
    """What the comparer allows for in one program. It holds no part of the graph, so it stays true for a snapshot."""

    outputs: tuple[Output, ...]
    #: The nodes that may flip, by the name of their first output.
    flips: Mapping[str, _Flip]
    may_be_random: bool
    jumps: bool

    def nudged(self, program: Program, kept_ops: Container[str] | None) -> Program | None:
        """Return the program with the input NUDGE, or None if nothing in it may flip.

        `kept_ops` has the new side's operators. A step that rounds with another operator gets no allowance.
        """
        flips = {name: flip for name, flip in self.flips.items() if kept_ops is None or flip.op in kept_ops}
        if not flips or program.obstacle:
            return None
        proto = ModelProto.FromString(program.model)
        proto.graph.input.append(helper.make_tensor_value_info(NUDGE, TensorProto.FLOAT, []))
        _insert_nudges(proto.graph, flips)
        return replace(program, model=proto.SerializeToString())


def allowances_for(nodes: Sequence[Node], outputs: Sequence[Value]) -> Allowances:
    """Return the allowances for a program that consists of these nodes, those in their bodies included."""
    inside = set(nodes)
    flips = {node: flip for node in nodes if (flip := _flip(node, inside))}

    def passes(node: Node, _: Value) -> bool:
        return node in inside and (node.op not in flow.MEASURING or any(each.op in _RANKING for each in flips))

    reached = flow.downstream((value for node in flips for value in node.results), passes)
    mixers = [node for node in flips if node.op in ("DynamicQuantizeLinear", "NonMaxSuppression", "TopK")]
    mixers += [node for value in reached for node in value.raw_readers.values() if node.op not in _BY_ELEMENT]
    mixed = flow.downstream((value for node in mixers if node in inside for value in node.results), passes)
    rounded = dict.fromkeys(reached, Rounded.BY_ELEMENT) | dict.fromkeys(mixed, Rounded.MIXED)
    return Allowances(
        tuple(Output(v.name, 0 in (v.raw_fact.shape or ()), rounded.get(v, Rounded.NO)) for v in outputs),
        {node.output.name: flip for node, flip in flips.items()},
        not all(node.is_pure for node in nodes),
        bool(nodes) and all(node.op in _STEP_FUNCTIONS or node.op == "Constant" for node in nodes),
    )


def _flip(node: Node, inside: Container[Node]) -> _Flip | None:
    if not node.results or (node.op not in _ROUNDING and node.op not in _RANKING):
        return None
    if node.op == "Cast" and node.output.raw_fact.element not in INTEGERS:
        return None
    for index in (0, 1) if node.op in operators.COMPARISONS else (_RANKING.get(node.op, 0),):
        value = node.operand(index)
        if value and value.raw_fact.element in FLOATS and _has_rounding_error(value, inside):
            must_be_exact = node.op not in _RANKING and _becomes_size_or_index(node)
            return None if must_be_exact else _Flip(node.op, index, value.raw_fact.element)
    return None


def _has_rounding_error(value: Value, inside: Container[Node]) -> bool:
    """Return False for a float that is an input, a constant or a whole number, or a copy of one."""
    while (node := value.raw_producer) in inside and node is not None and not value.raw_fact.fixed:
        if node.op != "Cast" and (node.op not in _EXACT or node.op == "Concat"):
            return not _is_whole(value)
        value = node.input
    return False


def _is_whole(value: Value) -> bool:
    """Return True if a float is put together from whole numbers by sums and products."""
    for current in (todo := [value]):
        node, tensor = current.raw_producer, current.raw_fact.tensor
        if current.raw_fact.element not in FLOATS or (node and node.op in _WHOLE):
            continue
        if tensor is not None:
            if tensor.size > SMALL or not all(float(number).is_integer() for number in tensor.array.flat):
                return False
        elif node is None or node.op not in _KEEPS_WHOLE or len(todo) > 64:
            return False
        else:
            todo += [operand for operand in node.operands if operand not in todo]
    return True


def _becomes_size_or_index(node: Node) -> bool:
    def passes(reader: Node, value: Value) -> bool:
        is_counting = value.raw_fact.element not in FLOATS and reader.op not in operators.QUANTISERS
        is_plain = reader.op in flow.MOVING or reader.op in operators.ELEMENTWISE or reader.op in operators.REDUCTIONS
        return reader.op not in flow.MEASURING and (is_counting or is_plain)

    if node.op in operators.QUANTISERS:
        return False
    for value in flow.downstream(node.results, passes):
        for reader in value.raw_readers.values():
            if value in flow.size_operands(reader) or value in flow.index_operands(reader):
                return True
    return False


def _insert_nudges(graph: GraphProto, flips: Mapping[str, _Flip]) -> None:
    nodes: list[NodeProto] = []
    for node in graph.node:
        for body in body_protos(node):
            _insert_nudges(body, flips)
        flip = flips.get(next(filter(None, node.output), ""))
        if flip and flip.op == node.op_type:
            nodes += _nudge(node.input[flip.index], f"{node.output[0]} nudge", flip)
            node.input[flip.index] = nodes[-1].output[0]
        nodes.append(node)
    rebuilt = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(rebuilt.node)


def _nudge(source: str, stem: str, flip: _Flip) -> list[NodeProto]:
    """Return nodes that compute x + NUDGE * (|x| + mean |x|), except that a zero stays zero."""
    nodes: list[NodeProto] = []

    def add(op: str, *inputs: str, **attributes: int) -> str:
        nodes.append(helper.make_node(op, inputs, [f"{stem} {len(nodes)}"], **attributes))  # type: ignore[arg-type]
        return nodes[-1].output[0]

    wide = TensorProto.DOUBLE if flip.element == TensorProto.DOUBLE else TensorProto.FLOAT
    x = add("Cast", source, to=wide)
    size, share = add("Abs", x), add("Cast", NUDGE, to=wide)
    shift = add("Mul", add("Add", size, add("ReduceMean", size, keepdims=0)), share)
    shift = add("Mul", shift, add("Cast", add("Cast", x, to=TensorProto.BOOL), to=wide))
    if flip.op in _RANKING:
        # The same shift for all would keep their order, so its sign is made to depend on the last bits of each.
        tiny = add("Mul", add("Mul", share, share), add("ReduceMean", size, keepdims=0))
        shift = add("Mul", shift, add("Sin", add("Div", x, tiny)))
    add("Cast", add("Add", x, shift), to=flip.element)
    return nodes
