"""ONNX element types and their numpy counterparts."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, helper

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

FLOATS = frozenset({TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE})
SIGNED = frozenset({TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64})
INTEGERS = SIGNED | {TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64}
#: The types that numpy stores as ONNX does, byte for byte.
NATIVE = (FLOATS - {TensorProto.BFLOAT16}) | INTEGERS | {TensorProto.BOOL}

_SIGNIFICANT_BITS: dict[int, int] = {
    TensorProto.BFLOAT16: 8,
    TensorProto.FLOAT16: 11,
    TensorProto.FLOAT: 24,
    TensorProto.DOUBLE: 53,
}


@cache
def numpy_type(element: int) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(element)


@cache
def element_type(dtype: np.dtype[Any]) -> int:
    return TensorProto.STRING if dtype.kind in "OSU" else helper.np_dtype_to_tensor_dtype(dtype)


def type_name(element: int) -> str:
    if element == TensorProto.STRING:
        return "string"
    return numpy_type(element).name if element else "an unknown type"


def rounding(element: int) -> float:
    """The gap between 1 and the next number of a float type; 0 for other types."""
    return 2.0 ** (1 - _SIGNIFICANT_BITS[element]) if element in FLOATS else 0.0


def holds_all(wide: int, narrow: int) -> bool:
    """Whether every value of type `narrow` survives a Cast to `wide`."""
    if wide == narrow:
        return bool(wide)
    if narrow == TensorProto.BOOL:
        return wide in FLOATS | INTEGERS
    if narrow in FLOATS:
        return wide in FLOATS and numpy_type(wide).itemsize > numpy_type(narrow).itemsize
    if narrow not in INTEGERS:
        return False
    if wide in FLOATS:
        return numpy_type(narrow).itemsize * 8 <= _SIGNIFICANT_BITS[wide]
    return wide in INTEGERS and bool(np.can_cast(numpy_type(narrow), numpy_type(wide)))
