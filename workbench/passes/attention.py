"""Scaled dot-product attention, and the head splitting around it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from workbench.graph import operators, sizes
from workbench.graph.dtypes import FLOATS, holds_all, numpy_type, rounding, type_name
from workbench.graph.facts import show
from workbench.graph.nodes import Node, Value
from workbench.graph.sizes import Shape
from workbench.passes.layout import transposed
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Operand, Scalar, Term, either, like, number, op
from workbench.rules.visit import Answer, Remote, visit

_SPLIT_HEADS = (0, 2, 1, 3)
#: A Where that fills in this or less hides a score as surely as adding it does.
_HIDING = -1e9
#: And this or less swallows any other mask that is added to it, too.
_SWALLOWING = -1e30
#: Operators that make no infinity out of finite inputs of a mask's kind.
_TAME = operators.RESHAPES | {
    "Add",
    "Sub",
    "Mul",
    "Cast",
    "CastLike",
    "Where",
    "Expand",
    "Slice",
    "Transpose",
    "Gather",
}
_TAME |= {"Concat", "Identity", "Max", "Min", "Neg", "Abs", "Tile", "Trilu", "Pad"}


def _scores_shape(q: Value, kt: Value) -> Shape:
    assert q.shape and kt.shape
    return (*q.shape[:-1], kt.shape[-1])


def heads_line_up(q: Value, kt: Value, v: Value) -> Blocker | bool:
    """The operator does not broadcast over the batch, though one key head may serve all query heads."""
    shapes = [value.shape or () for value in (q, kt, v)]
    ranks = {len(shape) for shape in shapes}
    heads_fit = ranks == {3} or (ranks == {4} and shapes[1][1] == shapes[2][1] in (shapes[0][1], 1))
    if heads_fit and len({shape[0] for shape in shapes}) == 1 and not any(0 in shape for shape in shapes):
        return True
    found = ", ".join(show(value.shape) for value in (q, kt, v))
    return Blocker(Kind.SHAPE, None, "Q, K and V of rank 3 or 4 with the same batch and heads", found, q)


def operator_takes(q: Value, v: Value) -> Blocker | bool:
    if q.element == TensorProto.DOUBLE:
        return Blocker(Kind.DTYPE, None, "at most 32 bits, which is all that the operator's scale has", "float64", q)
    # Without a head axis, onnx infers a size of 0 for a dynamic one.
    if v.shape and len(v.shape) == 3 and not isinstance(v.shape[2], int):
        return Blocker(Kind.SHAPE, None, "values of a static width", show(v.shape), v)
    return True


def masks_fit(
    q: Value, kt: Value, v: Value, bias: Value | None, mask: Value | None, keep: Value | None, hide: Value | None
) -> Blocker | bool:
    for value in filter(None, (bias, mask, keep, hide)) if heads_line_up(q, kt, v) is True else ():
        scores = _scores_shape(q, kt)
        room = sizes.padded(value.shape, len(scores)) if value.shape is not None else None
        if (
            room is None
            or len(room) > len(scores)
            or not sizes.fits(room[:-1], scores[:-1])
            or (scores[-1] == 1 and room[-1] != 1)
        ):
            return Blocker(Kind.SHAPE, None, f"a mask that fits the scores, {show(scores)}", show(value.shape), value)
    return True


def fill_hides(fill: float | None, bias: Value | None, mask: Value | None, floor: float | None) -> Blocker | bool:
    """The operator adds its mask, which is the same as filling it in only if that swallows the score."""
    for low, limit in ((fill, _SWALLOWING if bias or mask else _HIDING), (floor, _SWALLOWING)):
        if low is not None and not low <= limit:
            return Blocker(Kind.CONSTANT, None, "a fill value that is low enough to swallow any score", number(low))
    return True


def casts_only_widen(q: Value, wide: Value | None, soft: Value) -> Blocker | bool:
    for value in filter(None, (wide, soft)):
        if not holds_all(value.element, q.element):
            return Blocker(
                Kind.DTYPE, value.producer, f"a type that holds {type_name(q.element)}", type_name(value.element)
            )
    return True


def scale_is_positive(q_scale: float, k_scale: float, scale: float) -> bool:
    """A positive scale, since the operator takes its root."""
    return 0 < q_scale * k_scale * scale < np.inf


def _may_be_infinite(mask: Value) -> bool:
    todo = [mask]
    for value in todo:
        if value.element in FLOATS or not value.element:
            if value.constant is not None:
                if not np.isfinite(value.constant).all():
                    return True
            elif value.producer is None or value.producer.op not in _TAME or len(todo) > 64:
                return True
            else:
                todo += [operand for operand in value.producer.operands if operand not in todo]
    return False


class _Masks(NamedTuple):
    """What is done to the scores, in order: a bias is added, a Where fills in, a mask is added, a Max sets a floor."""

    bias: Value | None
    keep: Value | None
    hide: Value | None
    fill: float | None
    mask: Value | None
    floor: float | None

    @property
    def shape(self) -> Shape:
        return sizes.broadcast(*(value.shape for value in (self.bias, self.keep, self.hide, self.mask) if value)) or ()

    @property
    def may_be_infinite(self) -> bool:
        return self.fill == -np.inf or any(_may_be_infinite(value) for value in (self.bias, self.mask) if value)

    def added(self, element: int) -> Operand:
        """All of it as one tensor to add."""
        dtype = numpy_type(element)
        total: Operand = self.bias
        if self.fill is not None:
            low = -np.inf if element == TensorProto.FLOAT16 else min(self.fill, _SWALLOWING)
            pair = self.bias or np.array(0, dtype), np.array(low, dtype)
            total = op.Where(self.keep, *pair) if self.keep else op.Where(self.hide, *pair[::-1])
        if self.mask:
            total = self.mask if total is None else op.Add(total, self.mask)
        return total if total is None or self.floor is None else op.Max(total, np.array(self.floor, dtype))


def _operand(q: Value, kt: Value, masks: _Masks, nan_to_zero: bool) -> Operand:
    """A mask under which the operator gives what the nodes gave, on wholly masked rows too.

    The operator gives zeros for a row whose mask is -inf or the type's lowest number throughout. The nodes gave NaN
    for the first and the mean of V for the second.
    """
    mask, shape = masks.added(q.element), masks.shape
    if mask is None:
        return None
    if q.element == TensorProto.FLOAT16:
        # onnxruntime ran the nodes in float32, where a wholly masked row still has its scores. Shifting keeps them.
        # A row that is -inf throughout then gives NaN, unless it is shifted by a finite number and so stays -inf.
        peak = op.ReduceMax(mask, axes=[-1]) if shape else mask
        mask = op.Sub(mask, op.Max(peak, np.finfo(np.float16).min) if nan_to_zero else peak)
    else:
        mask = op.Mul(mask, np.array(1 - rounding(q.element) / 2, numpy_type(q.element)))
        if shape and not nan_to_zero and masks.may_be_infinite:
            # Zero times a row's maximum is NaN exactly where the row is -inf throughout.
            mask = op.Add(mask, op.ReduceMax(mask, axes=[-1]) * 0)
    rows, columns = _scores_shape(q, kt)[-2:]
    if shape[-2:] != (rows, columns):
        lengths = op.Concat(_size(q, -2), _size(kt, -1), axis=0)
        mask = op.Expand(mask, np.array([rows, columns], np.int64) if sizes.static((rows, columns)) else lengths)
    return op.Unsqueeze(mask, axes=[1]) if q.rank == len(shape) == 3 else mask


def _size(value: Value, axis: int) -> Term:
    """The size of an axis, read from before a Transpose, so that the Transpose can go."""
    axis %= value.rank or 1
    if node := value.source("Transpose"):
        value, axis = node.input, node.attribute("perm")[axis]
    return op.Shape(value, start=axis, end=axis + 1)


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
    added = _operand(q, kt, _Masks(bias, keep, hide, fill, mask, floor), nan is not None)
    settings = {"scale": q_scale * k_scale * scale} | ({"q_num_heads": 1, "kv_num_heads": 1} if rank == 3 else {})
    if v.element in FLOATS - {q.element} and holds_all(q.element, v.element):
        # Float16 models often keep Q and K in float32, and onnxruntime wants one type for all three.
        wide = op.Attention(q, transposed(k, perm), op.Cast(v, to=q.element), added, **settings)
        return op.Cast(wide, to=v.element)
    return op.Attention(q, transposed(k, perm), v, added, **settings)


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
    Where. The mask is adjusted so that wholly masked rows give what they gave. It holds back where the Softmax is
    not over the keys, the probabilities are read elsewhere, a Where fills in a number that scores may reach, or the
    data is float64.
    """
    scores = op.MatMul(q * q_scale, kt * k_scale) * scale
    filled = either(op.Where(keep, scores + bias, fill), op.Where(hide, fill, scores + bias))
    added = either(filled + mask, scores + bias + mask)
    masked = either(op.Max(added, floor), added)
    soft = op.Softmax(either(op.Cast(masked).named("wide"), masked), axis=-1).named("soft")
    cleaned = either(op.Where(op.IsNaN(soft).named("nan"), 0, soft), soft)
    return Rewrite(
        find=op.MatMul(either(op.Cast(cleaned), cleaned), v),
        where=[heads_line_up, operator_takes, masks_fit, fill_hides, casts_only_widen, scale_is_positive],
        replace=_fused,
    )


def _ungrouped(value: Value) -> Value | None:
    """K or V as it was before each head was repeated for its group of query heads."""
    reshape = value.source("Reshape")
    expand = reshape and reshape.input.source("Expand")
    unsqueeze = expand and expand.input.source("Unsqueeze", "Reshape")
    if not (expand and unsqueeze and (small := unsqueeze.input.shape) and len(small) == 4 and value.shape):
        return None
    wide = expand.output.shape
    if (
        expand.input.shape != (*small[:2], 1, *small[2:])
        or not wide
        or len(wide) != 5
        or (*wide[:2], *wide[3:]) != small
    ):
        return None
    return unsqueeze.input if value.shape == (small[0], small[1] * wide[2], *small[2:]) else None


@visit("Attention")
def attention_groups(node: Node) -> Answer:
    """Let Attention share key and value heads among query heads itself, in place of the Expand that repeats them."""
    q, k, v = node.operands[:3]
    keys, values = _ungrouped(k), _ungrouped(v)
    if keys and values and keys.shape and values.shape and keys.shape[1] == values.shape[1] and _is_plain(node):
        return like(node, q, keys, values)
    return Remote([Blocker(Kind.OPERATOR, node, "K and V whose heads an Expand repeats", "others")])


def _is_plain(node: Node) -> bool:
    """Whether it has no cache going in or out."""
    return len(node.results) == 1 and not any(node.inputs[4:])


def _unsplit(value: Value) -> tuple[Operand, int]:
    """[batch, heads, length, size] as [batch, length, heads * size], and how many nodes that saves."""
    assert value.shape is not None
    batch, heads, length, size = value.shape
    transpose = value.source("Transpose")
    if transpose is None or transpose.attribute("perm") != _SPLIT_HEADS:
        return op.Reshape(op.Transpose(value, perm=_SPLIT_HEADS), np.array([0, 0, heads * size], np.int64)), -2
    reshape = transpose.input.source("Reshape")
    if reshape and reshape.input.shape == (batch, length, heads * size):
        return reshape.input, 2
    return op.Reshape(transpose.input, np.array([0, 0, heads * size], np.int64)), 0


@visit("Transpose")
def attention_heads(node: Node) -> Answer:
    """Let Attention split and join the heads itself, in place of the Reshapes and Transposes around it.

    It holds back where that would take more nodes than it saves, as when a rotary embedding needs the heads apart.
    """
    fused = node.input.source("Attention")
    if fused is None or node.attribute("perm") != _SPLIT_HEADS or not _is_plain(fused) or node.output.shape is None:
        return None
    if node.input.uses > 1:
        return Blocker(Kind.ESCAPES, fused, "a result that only the Transpose reads", "another reader", node.input)
    shapes = [value.shape or () for value in fused.operands[:3]]
    if not all(len(shape) == 4 and sizes.static(shape[1::2]) for shape in shapes):
        return Blocker(
            Kind.SHAPE, fused, "a static number and size of heads", ", ".join(map(show, shapes)), fused.input
        )
    operands, savings = zip(*map(_unsplit, fused.operands[:3]))
    batch, length, heads, size = node.output.shape
    readers = node.output.readers
    joined = [r for r in readers if r.op == "Reshape" and r.output.shape == (batch, length, heads * size)]
    if sum(savings) + 2 * bool(joined) <= 0:
        return Remote(
            [Blocker(Kind.GUARD, fused, "Q, K and V that are split from one axis just before", "more work between")]
        )
    result = like(fused, *operands, q_num_heads=shapes[0][1], kv_num_heads=shapes[1][1])
    if len(joined) == node.output.uses == 1:
        return {joined[0].output: result}
    return op.Reshape(result, np.array([0, 0, heads, size], np.int64))
