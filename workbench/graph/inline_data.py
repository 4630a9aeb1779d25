"""Decides which constants must be stored inside the model file, because shape inference reads their data."""

from __future__ import annotations

from onnx import TensorProto

from workbench.graph.data.tensors import SMALL
from workbench.graph.nodes import Node, Value

#: The inputs that inference reads although they need not be short lists of integers.
_READ_BY_INFERENCE = {
    "OneHot": (0, 1),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
    "Split": (1,),
    "SplitToSequence": (1,),
    "Upsample": (1,),
}


def must_stay_inline(value: Value) -> bool:
    """Return True if a constant must not go to a data file, or be fed as an input.

    onnx's shape inference, which onnxruntime runs as it loads a model, fails on an operand whose data it needs and
    finds in a data file. Those operands are sizes, axes, counts and scales. Readers inside bodies count too.
    """
    tensor = value.initializer.tensor if value.initializer else value.raw_fact.tensor
    if tensor is None:
        return False
    is_list = len(tensor.shape) <= 1
    is_integer_list = is_list and tensor.element in (TensorProto.INT32, TensorProto.INT64)
    # Dozens of operators read such lists, and inference also follows them through arithmetic.
    if is_integer_list and tensor.size <= SMALL:
        return True
    may_be_read = is_integer_list or (is_list and tensor.size <= SMALL)
    return any(
        _is_listed(reader, value) or (may_be_read and _hides_its_readers(reader))
        for reader in value.raw_readers.values()
    )


def _is_listed(node: Node, value: Value) -> bool:
    return any(node.operand(index) is value for index in _READ_BY_INFERENCE.get(node.op, ()))


def _hides_its_readers(node: Node) -> bool:
    """Return True for a call of a function, an operator that onnx does not define, or a node with bodies."""
    return node.signature is None or bool(node.bodies)
