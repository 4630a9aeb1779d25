"""Builds the operator for a matched attention block: the standard one, or onnxruntime's own."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, holds_all
from workbench.graph.nodes import Value
from workbench.passes.heads import SPLIT_HEADS, joined_heads
from workbench.passes.masks import Masks, for_contributed, for_standard
from workbench.passes.size_lists import sizes_of
from workbench.passes.transposes import transposed
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.protocol import Context
from workbench.rules.terms import Operand, Term, op


def _keys(kt: Value) -> tuple[Value, list[int]]:
    """Return the value and the permutation that give K, looking through the Transpose that made Kᵀ."""
    rank = kt.rank or 0
    perm = [*range(rank - 2), rank - 1, rank - 2]
    if transpose := kt.source("Transpose"):
        return transpose.input, [transpose.attribute("perm")[axis] for axis in perm]
    return kt, perm


def _scale(q_scale: float, k_scale: float, scale: float, cap: float, late: float | None, **_: Any) -> float:
    """The operator computes `cap * tanh(scores / cap)`, so its scale is `cap` times what the Tanh was given."""
    return q_scale * k_scale * scale * cap * (late or 1)


def standard(q: Value, kt: Value, v: Value, **matched: Any) -> Term:
    assert q.shape and kt.shape and v.shape
    settings = {"scale": _scale(**matched), "softcap": matched["cap"] if matched["capped"] else None}
    if q.rank == 3:
        settings |= {"q_num_heads": 1, "kv_num_heads": 1}
    # Float16 models often keep the scores in float32, and onnxruntime wants one type for all inputs.
    masks = Masks.among(matched)
    element = masks.element(q)
    is_narrower = v.element in FLOATS - {element} and holds_all(element, v.element)
    inputs: list[Operand] = [q, transposed(*_keys(kt))]
    inputs = [each if q.element == element else op.Cast(each, to=element) for each in inputs]
    inputs.append(op.Cast(v, to=element) if is_narrower else v)
    if q.rank == 5:
        matrices = q.shape[3:], kt.shape[:2:-1], v.shape[3:]
        inputs = [op.Reshape(each, sizes_of((0, -1, *last), q, kt, v)) for each, last in zip(inputs, matrices)]
    y = op.Attention(*inputs, for_standard(q, kt, masks), **settings)
    if q.rank == 5:
        y = op.Reshape(y, sizes_of((0, *q.shape[1:4], v.shape[4]), q, v))
    return op.Cast(y, to=v.element) if is_narrower else y


def _contributed_lacks(q: Value, v: Value, masks: Masks, capped: Value | None) -> str:
    """Return what the block needs and onnxruntime's MultiHeadAttention lacks, or "" if it computes the block."""
    assert q.shape and v.shape
    if capped:
        return "a soft cap"
    if not q.element == v.element == masks.element(q):
        return "scores of a wider type"
    if q.rank == 5 or (q.rank == 4 and q.shape[1] != v.shape[1]):
        return "grouped heads" if q.shape[:-2] != v.shape[:-2] else "an axis for windows"
    return "" if q.rank == 3 or sizes.static(q.shape[1::2] + v.shape[3:]) else "heads of a dynamic size"


def for_onnxruntime(q: Value, kt: Value, v: Value, context: Context, **matched: Any) -> Operand | Blocker:
    opset = context.model.opset
    if opset >= 23:
        return standard(q, kt, v, **matched)
    if lacking := _contributed_lacks(q, v, Masks.among(matched), matched["capped"]):
        expected = f"opset 23 or later, for Attention, since MultiHeadAttention cannot have {lacking}"
        return Blocker(Kind.OPSET, None, expected, f"opset {opset}", opset=23)
    assert q.shape and v.shape
    masks, (k, perm) = Masks.among(matched), _keys(kt)
    inputs: list[Operand] = [q, transposed(k, perm), v]
    if q.rank == 4:
        (queries, _), (keys, first), (values, second) = joined_heads(q), joined_heads(k, perm), joined_heads(v)
        # K and V may keep their heads apart, as a cache has them, if they are of one size.
        is_apart = first + second < 0 and q.shape[3] == v.shape[3]
        inputs = [queries, *(inputs[1:] if is_apart else (keys, values))]
    heads, mask = q.shape[1] if q.rank == 4 else 1, for_contributed(q, kt, masks)
    y = op["com.microsoft"].MultiHeadAttention(*inputs, None, None, mask, num_heads=heads, scale=_scale(**matched))
    if masks.clearing and masks.may_hide_a_row(q):
        y = op.Where(op.IsNaN(y), 0, y)
    if q.rank == 3:
        return y
    return op.Transpose(op.Reshape(y, np.array([0, 0, heads, v.shape[3]], np.int64)), perm=SPLIT_HEADS)
