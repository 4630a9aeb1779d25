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
from workbench.graph.nodes import Value
from workbench.rules.terms import Operand, Term, op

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
    """The steps applied to the scores, in order: add a bias, fill with Where, add a mask, set a floor with Max."""

    bias: Value | None
    keep: Value | None
    hide: Value | None
    fill: float | None
    mask: Value | None
    floor: float | None

    @classmethod
    def among(cls, matched: Mapping[str, Any]) -> Masks:
        return cls(*(matched[field.name] for field in fields(cls)))

    @property
    def tensors(self) -> list[Value]:
        return [value for value in (self.bias, self.mask, self.keep, self.hide) if value]

    @property
    def shape(self) -> Shape:
        return sizes.broadcast(*(value.shape for value in self.tensors)) or ()

    @property
    def may_be_infinite(self) -> bool:
        return self.fill == -np.inf or any(_may_be_infinite(value) for value in (self.bias, self.mask) if value)

    def may_hide_a_row(self, element: int) -> bool:
        """Return True if the tensor from `added` may be -inf throughout a row."""
        if self.floor is not None and np.isfinite(self.floor):
            return False
        # A fill becomes -inf in float16, and the sum of two finite masks may overflow to it.
        parts = sum(part is not None for part in (self.bias, self.fill, self.mask))
        return self.may_be_infinite or parts > 1 or (self.fill is not None and element == TensorProto.FLOAT16)

    def added(self, element: int) -> Operand:
        """Return one tensor whose addition to the scores has the effect of all the steps."""
        dtype = numpy_type(element)
        total: Operand = self.bias
        if self.fill is not None:
            low = -np.inf if element == TensorProto.FLOAT16 else min(self.fill, DOMINANT_FILL)
            pair = self.bias or np.array(0, dtype), np.array(low, dtype)
            total = op.Where(self.keep, *pair) if self.keep else op.Where(self.hide, *pair[::-1])
        if self.mask:
            total = self.mask if total is None else op.Add(total, self.mask)
        return total if total is None or self.floor is None else op.Max(total, np.array(self.floor, dtype))


def scores_shape(q: Value, kt: Value) -> Shape:
    assert q.shape and kt.shape
    return (*q.shape[:-1], kt.shape[-1])


def mask_operand(q: Value, kt: Value, masks: Masks, nan_to_zero: bool) -> Operand:
    """Return a mask with which Attention computes what the original nodes did, even on wholly masked rows.

    The operator gives zeros for a row whose mask is -inf or the type's lowest number throughout. The nodes gave NaN for
    the first and the mean of V for the second.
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
    rows, columns = scores_shape(q, kt)[-2:]
    if shape[-2:] != (rows, columns):
        lengths = op.Concat(_size(q, -2), _size(kt, -1), axis=0)
        mask = op.Expand(mask, np.array([rows, columns], np.int64) if sizes.static((rows, columns)) else lengths)
    return op.Unsqueeze(mask, axes=[1]) if q.rank == len(shape) == 3 else mask


def _size(value: Value, axis: int) -> Term:
    """Return the size of an axis, read from the input of a Transpose if there is one, so that it can be removed."""
    axis %= value.rank or 1
    if node := value.source("Transpose"):
        value, axis = node.input, node.attribute("perm")[axis]
    return op.Shape(value, start=axis, end=axis + 1)
