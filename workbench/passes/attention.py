"""The rule that fuses scaled dot-product attention into the Attention operator, and its guards."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, holds_all, type_name
from workbench.graph.data.facts import show
from workbench.graph.data.sizes import Shape
from workbench.graph.nodes import Value
from workbench.passes.masks import DOMINANT_FILL, Masks, mask_operand, masked_row_gives_nan, scores_shape
from workbench.passes.transposes import transposed
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.protocol import Context
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Scalar, Term, either, number, op

#: Replacing a score by this value or less has the same effect on the Softmax as adding the value to it.
_HIDING = -1e9


def heads_line_up(q: Value, kt: Value, v: Value) -> Blocker | bool:
    """Require equal batch sizes, which Attention does not broadcast. One key head may serve all query heads."""
    shapes = [value.shape or () for value in (q, kt, v)]
    ranks = {len(shape) for shape in shapes}
    heads_fit = ranks == {3} or (ranks == {4} and shapes[1][1] == shapes[2][1] in (shapes[0][1], 1))
    if heads_fit and len({shape[0] for shape in shapes}) == 1 and not any(0 in shape for shape in shapes):
        return True
    found = ", ".join(show(value.shape) for value in (q, kt, v))
    return Blocker(Kind.SHAPE, None, "Q, K and V of rank 3 or 4 with the same batch and heads", found, q)


def operator_supports_inputs(q: Value, v: Value) -> Blocker | bool:
    if q.element == TensorProto.DOUBLE:
        return Blocker(Kind.DTYPE, None, "at most 32 bits, because the operator's scale is float32", "float64", q)
    # Without a head axis, onnx infers a size of 0 for a dynamic one.
    if v.shape and len(v.shape) == 3 and not isinstance(v.shape[2], int):
        return Blocker(Kind.SHAPE, None, "a static size for the last axis of V", show(v.shape), v)
    return True


def _fits_scores(mask: Shape | None, scores: Shape) -> bool:
    if mask is None or len(mask) > len(scores):
        return False
    room = sizes.padded(mask, len(scores))
    return bool(sizes.fits(room[:-1], scores[:-1])) and (scores[-1] != 1 or room[-1] == 1)


def masks_fit(
    q: Value, kt: Value, v: Value, bias: Value | None, mask: Value | None, keep: Value | None, hide: Value | None
) -> Blocker | bool:
    if heads_line_up(q, kt, v) is not True:
        return True
    scores = scores_shape(q, kt)
    for value in filter(None, (bias, mask, keep, hide)):
        if not _fits_scores(value.shape, scores):
            return Blocker(
                Kind.SHAPE, None, f"a mask that broadcasts to the scores, {show(scores)}", show(value.shape), value
            )
    return True


def fill_is_low_enough(
    fill: float | None, bias: Value | None, mask: Value | None, floor: float | None
) -> Blocker | bool:
    """Require a fill value so low that adding it, as Attention does, equals replacing the score by it."""
    for low, limit in ((fill, DOMINANT_FILL if bias or mask else _HIDING), (floor, DOMINANT_FILL)):
        if low is not None and not low <= limit:
            return Blocker(Kind.CONSTANT, None, "a fill value low enough to mask any score", number(low))
    return True


def casts_only_widen(q: Value, wide: Value | None, soft: Value) -> Blocker | bool:
    for value in filter(None, (wide, soft)):
        if not holds_all(value.element, q.element):
            return Blocker(
                Kind.DTYPE, value.producer, f"a type that holds {type_name(q.element)}", type_name(value.element)
            )
    return True


def scale_is_positive(q_scale: float, k_scale: float, scale: float) -> bool:
    """A positive scale, because the operator takes its square root."""
    return 0 < q_scale * k_scale * scale < np.inf


def _fused(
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
) -> Term:
    rank = q.rank or 0
    k, perm = kt, [*range(rank - 2), rank - 1, rank - 2]
    if transpose := kt.source("Transpose"):
        k, perm = transpose.input, [transpose.attribute("perm")[axis] for axis in perm]
    added = mask_operand(q, kt, Masks(bias, keep, hide, fill, mask, floor), nan is not None)
    settings = {"scale": q_scale * k_scale * scale} | ({"q_num_heads": 1, "kv_num_heads": 1} if rank == 3 else {})
    if v.element in FLOATS - {q.element} and holds_all(q.element, v.element):
        # Float16 models often keep Q and K in float32, and onnxruntime wants one type for all three.
        wide = op.Attention(q, transposed(k, perm), op.Cast(v, to=q.element), added, **settings)
        return op.Cast(wide, to=v.element)
    return op.Attention(q, transposed(k, perm), v, added, **settings)


def masked_rows_become_zeros(
    q: Value,
    nan: Value | None,
    bias: Value | None,
    keep: Value | None,
    hide: Value | None,
    fill: float | None,
    mask: Value | None,
    floor: float | None,
    context: Context,
) -> Blocker | bool:
    """Where the nodes turn the NaN of a wholly masked row into zeros, require that this runtime's Attention does."""
    if nan is None or not Masks(bias, keep, hide, fill, mask, floor).may_hide_a_row(q.element):
        return True
    expected = "an onnxruntime whose Attention gives zeros on a wholly masked row, as 1.28 and later do"
    return not masked_row_gives_nan(context.runtime) or Blocker(
        Kind.GUARD, nan.producer, expected, "one that gives NaN"
    )


@rule
def attention(
    q: Term,
    kt: Term,
    v: Term,
    q_scale: Scalar = 1.0,
    k_scale: Scalar = 1.0,
    scale: Scalar = 1.0,
    bias: Term = ABSENT,
    mask: Term = ABSENT,
    keep: Term = ABSENT,
    hide: Term = ABSENT,
    fill: Scalar = ABSENT,
    floor: Scalar = ABSENT,
) -> Rewrite:
    """Fuse `Softmax(Q @ Kᵀ * scale + mask) @ V` into the standard Attention operator.

    The scale may be on Q, on K, on the scores, or absent; masks and position biases may be added or applied with
    Where. The mask is adjusted so that wholly masked rows keep their results. The rule holds back if the Softmax is
    not over the keys, another node reads the probabilities, a Where fills in a number that real scores may reach, or
    the data is float64. Before onnxruntime 1.28 it also holds back where the nodes set a masked row's NaN to 0.
    """
    textbook = op.Softmax(q @ kt * scale + mask, axis=-1).named("soft") @ v

    # What exporters add to that. PyTorch's scaled_dot_product_attention splits the scale, and clears NaN.
    # Hugging Face models fill by Where, set a floor by Max, and widen a float16 Softmax.
    scores = op.MatMul(q * q_scale, kt * k_scale) * scale
    filled = either(op.Where(keep, scores + bias, fill), op.Where(hide, fill, scores + bias))
    added = either(filled + mask, scores + bias + mask)
    masked = either(op.Max(added, floor), added)
    soft = op.Softmax(either(op.Cast(masked).named("wide"), masked), axis=-1).named("soft")
    cleaned = either(op.Where(op.IsNaN(soft).named("nan"), 0, soft), soft)
    return Rewrite(
        find=[textbook, either(op.Cast(cleaned), cleaned) @ v],
        where=[
            heads_line_up,
            operator_supports_inputs,
            masks_fit,
            fill_is_low_enough,
            casts_only_widen,
            scale_is_positive,
            masked_rows_become_zeros,
        ],
        replace=_fused,
    )
