"""The rule that fuses scaled dot-product attention into the Attention operator, and its guards."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import holds_all, type_name
from workbench.graph.data.facts import show
from workbench.graph.data.sizes import Shape
from workbench.graph.nodes import Node, Value
from workbench.passes.attention_nodes import for_onnxruntime, standard
from workbench.passes.masks import DOMINANT_FILL, Masks, scores_shape
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.protocol import Context, Target
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Scalar, Term, either, number, op

#: Replacing a score by this value or less has the same effect on the Softmax as adding the value to it.
_HIDING = -1e9


def heads_line_up(q: Value, kt: Value, v: Value) -> Blocker | bool:
    """Require equal batch sizes, which Attention does not broadcast. One key head may serve all query heads."""
    shapes = [value.shape or () for value in (q, kt, v)]
    ranks = {len(shape) for shape in shapes}
    heads_fit = ranks == {3} or (ranks == {4} and shapes[1][1] == shapes[2][1] in (shapes[0][1], 1))
    if ranks == {5}:
        # Windows and heads, or key heads and their groups, are merged into one axis.
        heads_fit = shapes[1][1:3] == shapes[2][1:3] in (shapes[0][1:3], (shapes[0][1], 1), (1, 1))
    if heads_fit and len({shape[0] for shape in shapes}) == 1 and not any(0 in shape for shape in shapes):
        return True
    found = ", ".join(show(value.shape) for value in (q, kt, v))
    return Blocker(Kind.SHAPE, None, "Q, K and V of rank 3 to 5 with the same batch and heads", found, q)


def operator_supports_inputs(q: Value, v: Value, widened: Value | None) -> Blocker | bool:
    if (widened or q).element == TensorProto.DOUBLE:
        return Blocker(Kind.DTYPE, None, "at most 32 bits, because the operator's scale is float32", "float64", q)
    # Without a head axis, onnx infers a size of 0 for a dynamic one.
    if v.shape and len(v.shape) == 3 and not isinstance(v.shape[2], int):
        return Blocker(Kind.SHAPE, None, "a static size for the last axis of V", show(v.shape), v)
    return True


def _fits_scores(mask: Shape | None, scores: Shape, values: Shape) -> bool:
    if mask is None or len(mask) > len(scores):
        return False
    room = sizes.padded(mask, len(scores))
    # A mask that is wider than a single key would not fit V either, if that has a row for each key.
    return sizes.spreads_over(room, scores) or (
        sizes.spreads_over(room[:-1], scores[:-1]) and values[-2] == scores[-1] != 1
    )


def masks_fit(q: Value, kt: Value, v: Value, **rest: Any) -> Blocker | bool:
    scores = scores_shape(q, kt) if heads_line_up(q, kt, v) is True else None
    for mask in Masks.among(rest).tensors:
        if scores and not _fits_scores(mask.shape, scores, v.shape or ()):
            return Blocker(Kind.SHAPE, None, f"a mask that fits the scores, {show(scores)}", show(mask.shape), mask)
    return True


def windows_split_the_batch(q: Value, kt: Value, v: Value, shift: Value | None, **rest: Any) -> Blocker | bool:
    if shift is None or heads_line_up(q, kt, v) is not True:
        return True
    scores, own = scores_shape(q, kt), sizes.padded(shift.shape or (), 5)
    windows: Shape = rest["windows"].shape or ()
    is_split = len(scores) == 4 and windows[2:] == scores[1:] and rest["soft"].shape == scores
    if is_split and isinstance(own[1], int) and own[:2] == (1, windows[1]) and sizes.fits(own[2:], scores[1:]):
        return (shift.rank or 0) > 3 or Blocker(Kind.SHAPE, None, "an axis for the windows", show(shift.shape), shift)
    expected = f"one mask for each of a static number of windows, into which {show(scores)} is split"
    return Blocker(Kind.SHAPE, rest["windows"].producer, expected, f"{show(shift.shape)} for {show(windows)}", shift)


def fill_is_low_enough(fill: float | None, floor: float | None, **rest: Any) -> Blocker | bool:
    """Require a fill value so low that adding it, as Attention does, equals replacing the score by it."""
    for low, limit in ((fill, DOMINANT_FILL if rest["bias"] or rest["mask"] else _HIDING), (floor, DOMINANT_FILL)):
        if low is not None and not low <= limit:
            return Blocker(Kind.CONSTANT, None, "a fill value low enough to mask any score", number(low))
    return True


def casts_only_widen(q: Value, widened: Value | None, wide: Value | None, soft: Value) -> Blocker | bool:
    for before, after in itertools.pairwise(filter(None, (q, widened, wide, soft))):
        if not holds_all(after.element, before.element):
            expected = f"a type that holds {type_name(before.element)}"
            return Blocker(Kind.DTYPE, after.producer, expected, type_name(after.element))
    return True


def scale_is_positive(q_scale: float, k_scale: float, scale: float, cap: float, late: float | None) -> bool:
    """A positive scale and cap, because the operator takes the square root of the one and ignores another cap."""
    return (
        0 < q_scale * k_scale * scale * (1 if late is None else late) < np.inf
        and scale * q_scale * k_scale > 0
        and 0 < cap < np.inf
    )


def zeros_follow_the_fill(zeroed: Node, **rest: Any) -> Blocker | bool:
    """Setting hidden weights to 0 changes only rows that are wholly hidden, if one mask alone hides them."""
    masks = Masks.among({**rest, "zeroed": None})
    if zeroed is None or (masks.fill is not None and len(masks.tensors) == 1 and masks.floor is None):
        return True
    return Blocker(Kind.WIRING, zeroed, "zeros only where this mask, and no other, has hidden the scores", "others")


def masked_rows_become_zeros(q: Value, context: Context, **rest: Any) -> Blocker | bool:
    """Where the nodes turn the NaN of a wholly masked row into zeros, require that this runtime's Attention does."""
    is_own = context.target is Target.ONNXRUNTIME and context.model.opset < 23
    masks = Masks.among(rest)
    is_wrong = masks.clearing and not is_own and masks.may_hide_a_row(q) and context.runtime.masked_row_gives_nan
    expected = "an onnxruntime whose Attention gives zeros on a wholly masked row, as 1.28 and later do"
    return not is_wrong or Blocker(Kind.GUARD, masks.clearing, expected, "one that gives NaN there")


@rule
def attention(
    q: Term,
    kt: Term,
    v: Term,
    q_scale: Scalar = 1.0,
    k_scale: Scalar = 1.0,
    scale: Scalar = 1.0,
    cap: Scalar = 1.0,
    bias: Term = ABSENT,
    mask: Term = ABSENT,
    keep: Term = ABSENT,
    hide: Term = ABSENT,
    fill: Scalar = ABSENT,
    floor: Scalar = ABSENT,
    shift: Term = ABSENT,
    late: Scalar = ABSENT,
) -> Rewrite:
    """Fuse `Softmax(Q @ Kᵀ * scale + mask) @ V` into the standard Attention operator.

    The scale may be on Q, on K, on the scores, or absent, and a Tanh may cap the scores. Masks and position biases may
    be added, also window by window, or applied with Where. The mask is adjusted so that wholly masked rows keep their
    results. The rule holds back if the Softmax is not over the keys, another node reads the probabilities, a Where
    fills in a number that real scores may reach, or the data is float64. Before onnxruntime 1.28 it also holds back
    where the nodes set a masked row's NaN to 0. Below opset 23, `target="onnxruntime"` uses that runtime's
    MultiHeadAttention, which has no cap and needs a key head for each query head.
    """
    textbook = op.Softmax(q @ kt * scale + mask, axis=-1).named("soft") @ v

    # What exporters add to that. PyTorch's scaled_dot_product_attention splits the scale, and clears NaN.
    # Hugging Face models fill by Where, set a floor by Max, and widen float16 scores.
    # Gemma 2 caps the scores softly, Swin has one mask for each window, and CodeGen scales after it has masked.
    # Conformers set the hidden weights to 0 again.
    products = op.MatMul(q * q_scale, kt * k_scale) * scale
    scores = either(op.Tanh(products).named("capped") * cap, op.Cast(products).named("widened"), products)
    filled = either(op.Where(keep, scores + bias, fill), op.Where(hide, fill, scores + bias))
    shifted = op.Reshape(op.Reshape(scores + bias).named("windows") + shift)
    scaled_late = (products + bias) * late + mask
    added = either(filled + mask, scores + bias + mask, shifted, scaled_late)
    masked = either(op.Max(added, floor), added)
    soft = op.Softmax(either(op.Cast(masked).named("wide"), masked), axis=-1).named("soft")
    zeroed = either(op.Where(keep, soft, 0), op.Where(hide, 0, soft)).named("zeroed")
    cleaned = either(op.Where(op.IsNaN(soft).named("nan"), 0, soft), zeroed, soft)
    return Rewrite(
        find=[textbook, either(op.Cast(cleaned), cleaned) @ v],
        where=[
            heads_line_up,
            operator_supports_inputs,
            masks_fit,
            windows_split_the_batch,
            fill_is_low_enough,
            zeros_follow_the_fill,
            casts_only_widen,
            scale_is_positive,
            masked_rows_become_zeros,
        ],
        replace=standard,
        onnxruntime=for_onnxruntime,
        opset=23,
    )
