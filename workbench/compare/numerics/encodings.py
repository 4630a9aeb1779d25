"""Translates between the numbers that a value stands for and the floats or quantised integers that hold them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.graph.data.dtypes import FLOATS, Array
from workbench.graph.nodes import Node, Value

#: For the operators that give quantised results: the input that holds the scale. The zero point comes after it.
_RESULT_SCALE = {"QuantizeLinear": 1, "QLinearConcat": 0, "QGemm": 7, "QLinearWhere": 7}
_RESULT_SCALE |= dict.fromkeys(["QLinearAdd", "QLinearConv", "QLinearMatMul", "QLinearMul"], 6)
_RESULT_SCALE |= dict.fromkeys(["QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu"], 3)
_RESULT_SCALE |= dict.fromkeys(["QLinearReduceMean", "QLinearSigmoid", "QLinearSoftmax"], 3)


@dataclass(frozen=True)
class Quantisation:
    scale: Array
    zero: Array
    axis: int

    def along(self, data: Array) -> tuple[Array, Array] | None:
        """Return the scale and the zero point in a shape that broadcasts against the data, if they fit it."""
        if self.scale.size > 1 and (not data.ndim or data.shape[self.axis % data.ndim] != self.scale.size):
            return None
        shape = [-1 if axis == self.axis % data.ndim else 1 for axis in range(data.ndim)]
        return self.scale.reshape(shape).astype(np.float64), self.zero.reshape(shape).astype(np.float64)


def family(node: Node) -> str:
    """Return the float operator that a node stands for, such as Conv for QLinearConv and ConvInteger."""
    op = node.proto.op_type
    return "Gemm" if op == "QGemm" else op.removeprefix("QLinear").removesuffix("Integer")


def is_conversion(node: Node) -> bool:
    """Return True if the node gives the numbers of its first input in another form."""
    if node.op in ("Cast", "CastLike"):
        return {node.input.raw_fact.element, node.output.raw_fact.element} - {0} <= FLOATS
    return node.proto.op_type in ("QuantizeLinear", "DequantizeLinear")


def quantisation_of(value: Value) -> Quantisation | None:
    """Return the fixed scale and zero point with which a value is written, or else with which it is read."""
    producer = value.raw_producer
    if producer and producer.proto.op_type in _RESULT_SCALE:
        return _parameters(producer, _RESULT_SCALE[producer.proto.op_type])
    for reader in value.raw_readers.values():
        op = reader.proto.op_type
        takes_integers = op == "DequantizeLinear" or (op in _RESULT_SCALE and op != "QuantizeLinear")
        if takes_integers and (found := _parameters(reader, reader.inputs.index(value) + 1)):
            return found
    return None


def _parameters(node: Node, position: int) -> Quantisation | None:
    scale, zero = node.operand(position), node.operand(position + 1)
    if scale is None or scale.constant is None or scale.element not in FLOATS or scale.constant.ndim > 1:
        return None
    offset = np.zeros(1) if zero is None else zero.constant
    if offset is None or offset.size not in (1, scale.constant.size) or node.attributes.get("block_size"):
        return None
    return Quantisation(scale.constant, offset, node.attributes.get("axis", 1))


def _scale_and_zero(value: Value, data: Array) -> tuple[Array, Array] | None:
    found = quantisation_of(value)
    return found.along(data) if found else None


def decoded(value: Value, data: Any) -> Any:
    """Return the numbers that the data stands for. Only quantised data changes."""
    if isinstance(data, np.ndarray) and data.dtype.kind in "iu" and (found := _scale_and_zero(value, data)):
        scale, zero = found
        with np.errstate(all="ignore"):
            return np.asarray((data - zero) * scale, np.float32)
    return data


def encoded(value: Value, numbers: Array, dtype: np.dtype[Any]) -> Array:
    """Return the array of this type that comes closest to the numbers. One that is too large becomes the largest."""
    if numbers.dtype.kind != "f" or numbers.dtype == dtype:
        return numbers.astype(dtype, copy=False)
    if dtype.kind == "f":
        largest = float(min(np.finfo(dtype).max, np.finfo(numbers.dtype).max))
        return np.where(np.isinf(numbers), numbers, numbers.clip(-largest, largest)).astype(dtype)
    with np.errstate(all="ignore"):
        if found := _scale_and_zero(value, numbers):
            scale, zero = found
            numbers = np.nan_to_num(np.rint(numbers / scale) + zero).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(numbers).astype(dtype)
