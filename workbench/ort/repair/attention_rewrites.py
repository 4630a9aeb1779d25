"""Rewrites attention as BERT first had it: the scores divided by one number, and a padding mask added to them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.graph.nodes import Value
from workbench.graph.operands import operand_orders
from workbench.passes.masks import DOMINANT_FILL
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.terms import Operand, like, op

#: A padding mask holds 0 and 1. The other two show what a model makes of further numbers, which must not change.
_MASK_VALUES = np.array([0, 1, 2, -1])
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Equal": np.equal,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Sub": np.subtract,
    "Where": np.where,
}


def _without_scale(value: Value) -> tuple[Operand, float]:
    """Return Q or K without the factors that it got before it was split into heads, and their product."""
    if node := value.source("Transpose", "Reshape"):
        inner, factor = _without_scale(node.input)
        return (value, 1.0) if factor == 1 else (like(node, inner), factor)
    if node := value.source("Mul", "Div"):
        for x, number in operand_orders(node) if node.op == "Mul" else [(node.input, node.operands[1])]:
            if number.scalar and x.shape == value.shape:
                inner, factor = _without_scale(x)
                return inner, factor * number.scalar ** (1 if node.op == "Mul" else -1)
    return value, 1.0


def _from_padding_mask(value: Value, shape: tuple[object, object]) -> tuple[Value | None, Any] | None:
    """If each element is a function of one element of a [batch, keys] mask, return it and that function's table."""
    if value.scalar is not None:
        return None, np.full(len(_MASK_VALUES), value.scalar, value.dtype)
    if value.shape == shape and value.producer is None and not value.is_constant:
        return value, _MASK_VALUES.astype(value.dtype)
    node = value.source("Cast", "Expand", "Reshape", "Unsqueeze", *_ARITHMETIC)
    if node is None or not value.shape or (value.shape[0], value.shape[-1]) != shape:
        return None
    if node.op in ("Reshape", "Unsqueeze") and set(value.shape[1:-1]) - {1}:
        return None
    operands = node.operands if node.op in _ARITHMETIC else node.operands[:1]
    moves = node.op in ("Reshape", "Unsqueeze")
    if not moves and any(operand.scalar is None and operand.rank != value.rank for operand in operands):
        return None
    parts = list(filter(None, (_from_padding_mask(operand, shape) for operand in operands)))
    masks = {mask for mask, _ in parts if mask}
    if len(parts) < len(operands) or len(masks) != 1:
        return None
    with np.errstate(all="ignore"):
        table = _ARITHMETIC.get(node.op, np.asarray)(*(table for _, table in parts))
        return masks.pop(), table.astype(value.dtype)


def _textbook_mask(mask: Value, table: Any) -> Operand:
    """Return `(1 - mask) * low` with the same table, or None if that formula cannot have it."""
    low = float(table[0])
    if not -np.inf < low < 0 or table[1] != 0:
        return None
    with np.errstate(all="ignore"):
        is_linear = np.array_equal(table, (1 - _MASK_VALUES.astype(mask.dtype).astype(np.float32)) * np.float32(low))
    flags: Operand = mask
    if mask.element == TensorProto.BOOL:
        flags = op.Cast(mask, to=TensorProto.INT64)
    elif not is_linear and not table[2:].any():
        flags = op.Cast(op.Cast(mask, to=TensorProto.BOOL), to=TensorProto.INT64)
    elif not is_linear and (table[2:] == low).all():
        flags = op.Cast(op.Equal(mask, np.array(1, mask.dtype)), to=TensorProto.INT64)
    elif not is_linear:
        return None
    spread = op.Cast(op.Unsqueeze(op.Unsqueeze(flags, axes=[1]), axes=[2]), to=TensorProto.FLOAT)
    return op.Mul(op.Sub(np.float32(1), spread), np.float32(low))


def textbook_attention(
    q: Value,
    kt: Value,
    v: Value,
    q_scale: float,
    k_scale: float,
    scale: float,
    bias: Value | None,
    mask: Value | None,
    keep: Value | None,
    hide: Value | None,
    fill: float | None,
    floor: float | None,
    nan: Value | None,
) -> Operand | Blocker:
    other = Blocker(Kind.GUARD, None, "float32 attention over heads, with one mask", "another kind")
    masks = list(filter(None, (bias, mask, keep, hide)))
    is_plain = q.rank == 4 and {q.element, v.element} == {TensorProto.FLOAT} and floor is None and nan is None
    if not is_plain or len(masks) != 1 or not q.shape or not kt.shape:
        return other
    source, table = (masks[0].rank == 4 and _from_padding_mask(masks[0], (q.shape[0], kt.shape[-1]))) or (None, None)
    added: Operand = bias or mask
    if source and added:
        textbook = _textbook_mask(source, table)
        added = added if textbook is None else textbook
    elif source and fill is not None and fill <= DOMINANT_FILL:
        added = _textbook_mask(source, np.where(table == bool(keep), 0, fill).astype(np.float32))
    if added is None:
        return other
    (queries, q_factor), (keys, k_factor) = _without_scale(q), _without_scale(kt)
    divisor = np.float32(1 / (q_scale * k_scale * scale * q_factor * k_factor))
    return op.MatMul(op.Softmax(op.Add(op.Div(op.MatMul(queries, keys), divisor), added), axis=3), v)
