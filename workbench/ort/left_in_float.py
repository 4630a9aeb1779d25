"""Finds the operators of a quantised model that onnxruntime still computes in float, and what stands in the way."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from workbench.graph import operators
from workbench.graph.data.dtypes import FLOATS, type_name
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.words import some

#: These are worth an integer kernel even where their result is not quantised.
_HEAVY = ("Conv", "ConvTranspose", "Gemm", "MatMul")
#: onnxruntime drops these before a QuantizeLinear whose range makes them redundant.
_CLAMPS = ("Clip", "Relu")
#: These can run on the integers themselves, if both sides have the same scale and zero point.
_MOVING = operators.RESHAPES | {"Expand", "Gather", "MaxPool", "Resize", "Slice", "Split", "Tile", "Transpose"}


def _dequantiser(value: Value) -> Node | None:
    node = value.raw_producer
    return node if node and node.proto.op_type == "DequantizeLinear" else None


def _quantisers(node: Node) -> list[Node]:
    return [r for value in node.results for r in value.raw_readers.values() if r.proto.op_type == "QuantizeLinear"]


def _reads_quantised_data(node: Node) -> bool:
    return bool(node.results) and node.proto.op_type not in operators.QUANTISERS and any(map(_dequantiser, node.reads))


def left_in_float(
    model: Model, optimised: Model, kernels: Collection[str]
) -> Iterator[tuple[Node, tuple[Node, ...], str]]:
    """Yield each such node of the model, that node with the quantisers around it, and the cause.

    `kernels` names the operators that onnxruntime can run.
    """
    left = [node for node in optimised.nodes.values() if _reads_quantised_data(node)]
    by_name = {name: node for node in left for name in (node.label, node.output.name)}
    for node in filter(_reads_quantised_data, model.ordered()):
        clamps = [reader for reader in node.output.raw_readers.values() if reader.op in _CLAMPS]
        after = [quantiser for last in (node, *clamps) for quantiser in _quantisers(last)]
        twin = by_name.get(node.label) or by_name.get(node.output.name)
        if twin and (after or node.op in _HEAVY):
            around = dict.fromkeys([*filter(None, map(_dequantiser, node.operands)), node, *clamps, *after])
            causes = [*_input_causes(twin), *_output_causes(twin, clamps)] or [
                f"its inputs and result are quantised, and onnxruntime still made no integer {node.op} of it"
            ]
            if node.op not in _MOVING and not any(f"{prefix}{node.op}" in kernels for prefix in ("QLinear", "Q")):
                causes = [f"onnxruntime has no QLinear{node.op} operator to put in its place"]
            yield node, tuple(around), ", and ".join(causes)


def _input_causes(node: Node) -> Iterator[str]:
    data = node.operands[:1] if node.op in _MOVING else node.operands
    if floats := [repr(value.name) for value in data if value.element in FLOATS and not _dequantiser(value)]:
        yield (
            f"its inputs {some(floats)} are not quantised" if floats[1:] else f"its input {floats[0]} is not quantised"
        )
    for before in filter(None, map(_dequantiser, data)):
        if not all(value.is_constant for value in before.operands[1:]):
            yield f"the scale or zero point of {before.input.name!r} is not a constant"
        elif not before.input.is_constant and np.size(np.asarray(before.operands[1].constant)) > 1:
            yield f"{before.input.name!r} has a scale for each channel"


def _output_causes(node: Node, clamps: list[Node]) -> Iterator[str]:
    after, result = _quantisers(node), node.output
    if clamps and (not after or node.attributes.get("activation")):
        yield f"its result goes through {clamps[0].op} {clamps[0].label}, which onnxruntime did not drop"
    elif not after:
        yield "its result is not quantised"
    elif others := [reader.label for reader in result.raw_readers.values() if reader not in after]:
        yield f"its float result is also read by {others[0]}"
    elif result.exits:
        yield "its float result is also a graph output"
    before = list(filter(None, map(_dequantiser, node.operands)))
    varying = [each.input for each in before if not each.input.is_constant or node.op in operators.BROADCASTING]
    if len(types := {value.element for value in (*varying, *(each.output for each in after))} - {0}) > 1:
        yield f"it mixes {' and '.join(sorted(map(type_name, types)))}"
    elif (
        node.op in _MOVING
        and after
        and [v.scalar for v in before[0].operands[1:]] != [v.scalar for v in after[0].operands[1:]]
    ):
        yield "its input and its result have different scales or zero points"
