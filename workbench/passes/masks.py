"""Combines the biases and masks of an attention block into the single mask that the Attention operator adds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, numpy_type, rounding
from workbench.graph.data.sizes import Shape
from workbench.graph.nodes import Node, Value
from workbench.passes.size_lists import sizes_of
from workbench.rules.terms import Operand, op

#: Adding any score or any other mask to a fill value this low leaves it unchanged.
DOMINANT_FILL = -1e30
#: Operators that give finite results on the finite inputs that masks are built from.
_STAYS_FINITE = operators.RESHAPES | (
    {"Abs", "Add", "Cast", "CastLike", "Concat", "Expand", "Gather", "Identity", "Max", "Min", "Mul", "Neg", "Pad"}
    | {"Slice", "Sub", "Tile", "Transpose", "Trilu", "Where"}
)


def _may_be_infinite(mask: Value) -> bool:
    todo = [mask]
    for value in todo:
        if value.element in FLOATS or not value.element:
            if value.constant is not None:
                if not np.isfinite(value.constant).all():
                    return True
            elif value.producer is None or value.producer.op not in _STAYS_FINITE or len(todo) > 64:
                return True
            else:
                todo += [operand for operand in value.producer.operands if operand not in todo]
    return False


@dataclass(frozen=True)
class Masks:
    """The steps applied to the scores, in order: add a bias, fill with Where, add a mask, set a floor with Max.

    `shift` is a mask with an axis for the windows, which is added while a Reshape has split the batch into images and
    their windows. `windows` is the result of that Reshape.
    """

    bias: Value | None
    #: A factor that is applied to the scores and the bias together.
    late: float | None
    keep: Value | None
    hide: Value | None
    fill: float | None
    mask: Value | None
    floor: float | None
    shift: Value | None
    windows: Value | None
    #: The scores after a Cast to the type in which they are masked.
    widened: Value | None
    #: After the Softmax: the test by which NaN weights are set to 0, or the weights with the hidden ones set to 0.
    nan: Value | None
    zeroed: Value | None

    @classmethod
    def among(cls, matched: Mapping[str, Any]) -> Masks:
        return cls(*(matched[field.name] for field in fields(cls)))

    @property
    def clearing(self) -> Node | None:
        """The node by which a wholly masked row gives zeros, if there is one."""
        value = self.nan or self.zeroed
        return value.producer if value else None

    @property
    def tensors(self) -> list[Value]:
        return [value for value in (self.bias, self.mask, self.keep, self.hide) if value]

    @property
    def shape(self) -> Shape:
        shapes = [value.shape for value in self.tensors]
        if self.shift and self.windows and self.windows.shape:
            shapes.append((sizes.product(self.windows.shape[:2]), *sizes.padded(self.shift.shape or (), 5)[2:]))
        return sizes.broadcast(*shapes) or ()

    @property
    def may_be_infinite(self) -> bool:
        added = (self.bias, self.mask, self.shift)
        is_made_so = self.fill == -np.inf or self.zeroed is not None or (self.late or 1) > 1
        return is_made_so or any(_may_be_infinite(value) for value in added if value)

    def element(self, q: Value) -> int:
        """Return the type in which the steps are made."""
        return (self.widened or q).element

    def may_hide_a_row(self, q: Value) -> bool:
        """Return True if the tensor from `added` may be -inf throughout a row."""
        if self.floor is not None and np.isfinite(self.floor):
            return False
        # A fill becomes -inf in float16, and the sum of two finite masks may overflow to it.
        parts = sum(part is not None for part in (self.bias, self.fill, self.mask, self.shift))
        return self.may_be_infinite or parts > 1 or (self.fill is not None and self.element(q) == TensorProto.FLOAT16)

    def added(self, q: Value) -> Operand:
        """Return one tensor whose addition to the scores has the effect of all the steps."""
        element, dtype = self.element(q), numpy_type(self.element(q))
        total: Operand = op.Mul(self.bias, self.late) if self.bias and self.late else self.bias
        if self.fill is not None:
            low = -np.inf if element == TensorProto.FLOAT16 or self.zeroed else min(self.fill, DOMINANT_FILL)
            pair = self.bias or np.array(0, dtype), np.array(low, dtype)
            total = op.Where(self.keep, *pair) if self.keep else op.Where(self.hide, *pair[::-1])
        if self.mask:
            total = self.mask if total is None else op.Add(total, self.mask)
        if self.shift:
            total = _for_each_image(self.shift, total, q)
        return total if total is None or self.floor is None else op.Max(total, np.array(self.floor, dtype))


def _for_each_image(shift: Value, others: Operand, q: Value) -> Operand:
    """Return the windows' masks, repeated for each image of the batch, plus the others."""
    assert q.shape and shift.shape
    one = op.Squeeze(shift, axes=[0]) if len(shift.shape) == 5 else shift
    windows = np.array([shift.shape[-4], 1, 1, 1], np.int64)
    repeated = op.Tile(one, op.Div(sizes_of((q.shape[0], 1, 1, 1), q), windows))
    return repeated if others is None else op.Add(others, repeated)


def scores_shape(q: Value, kt: Value) -> Shape:
    assert q.shape and kt.shape
    return (*q.shape[:-1], kt.shape[-1])


def for_standard(q: Value, kt: Value, masks: Masks) -> Operand:
    """Return a mask with which Attention computes what the original nodes did, even on wholly masked rows.

    The operator gives zeros for a row whose mask is -inf or the type's lowest number throughout. The nodes gave NaN for
    the first and the mean of V for the second.
    """
    mask, shape, element = masks.added(q), masks.shape, masks.element(q)
    if mask is None:
        return None
    nan_to_zero = masks.clearing is not None
    if element == TensorProto.FLOAT16:
        # onnxruntime ran the nodes in float32, where a wholly masked row still has its scores. Shifting keeps them.
        # A row that is -inf throughout then gives NaN, unless it is shifted by a finite number and so stays -inf.
        peak = op.ReduceMax(mask, axes=[-1]) if shape else mask
        mask = op.Sub(mask, op.Max(peak, np.finfo(np.float16).min) if nan_to_zero else peak)
    else:
        mask = op.Mul(mask, np.array(1 - rounding(element) / 2, numpy_type(element)))
        if shape and not nan_to_zero and masks.may_be_infinite:
            # Zero times a row's maximum is NaN exactly where the row is -inf throughout.
            mask = op.Add(mask, op.ReduceMax(mask, axes=[-1]) * 0)
    return _filled_out(mask, shape, q, kt, least_rank=2)


def for_contributed(q: Value, kt: Value, masks: Masks) -> Operand:
    """Return the mask for onnxruntime's own operators, which add it as the nodes did but want four axes."""
    mask = masks.added(q)
    return None if mask is None else _filled_out(mask, masks.shape, q, kt, least_rank=4)


def _filled_out(mask: Operand, shape: Shape, q: Value, kt: Value, least_rank: int) -> Operand:
    """Return the mask with a row for each query and a column for each key, since the operators broadcast neither."""
    scores = scores_shape(q, kt)
    if len(scores) == len(shape) == 3:
        mask, shape = op.Unsqueeze(mask, axes=[1]), (shape[0], 1, *shape[1:])
    if len(scores) == 5 and len(shape) > 2:
        # The two axes after the batch become the heads.
        heads = (1, 1) if sizes.padded(shape, 5)[1:3] == (1, 1) else scores[1:3]
        mask = op.Expand(mask, sizes_of((1, *heads, *scores[3:]), q, kt))
        return op.Reshape(mask, sizes_of((0, -1, *scores[3:]), q, kt))
    if shape[-2:] != scores[-2:]:
        lacking = tuple(1 if own == size else size for own, size in zip(sizes.padded(shape, 2)[-2:], scores[-2:]))
        is_short = lacking[0] == 1 and len(shape) >= least_rank
        return op.Expand(mask, sizes_of(lacking[1:] if is_short else sizes.padded(lacking, least_rank), q, kt))
    return op.Unsqueeze(mask, axes=list(range(least_rank - len(shape)))) if len(shape) < least_rank else mask
