"""Passes that fold what is done to each channel before a convolution into its weights and bias."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import Array, type_name
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import varies
from workbench.passes.cast_weights import cast_weights
from workbench.passes.conv import inference, scale_and_shift
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Constant, Term, either, formula, like, op

#: The range of a pixel. Data that is further from 0 would lose too many digits where the new bias cancels it.
_LARGEST_SHIFT = 256


def source_axes(transpose: Node | None, rank: int) -> list[int]:
    """Return the axis that each axis of a value was before a Transpose, if there is one."""
    return list((transpose.attribute("perm") or reversed(range(rank))) if transpose else range(rank))


def _conv_of(changed: Term, w: Term, b: Term) -> Term:
    """A Conv of the changed data, which a model with the channels last transposes first."""
    changed = changed.named("changed")
    return op.Conv(either(changed, op.Transpose(changed).named("moved")), w, b)


def _per_channel(x: Value, moved: Node | None, root: Node, w: Array, k: Array) -> Array | Blocker:
    """Return the number that each input channel of the Conv meets."""
    channels = w.shape[1] * root.attribute("group")
    axis = source_axes(moved, w.ndim)[1]
    room = tuple(channels if n == axis else 1 for n in range(w.ndim))
    if not sizes.fits(k.shape, room):
        return Blocker(Kind.SHAPE, None, f"a constant for each channel, {show(room)}", show(k.shape))
    if (k.size > 1 or k.ndim == w.ndim) and not sizes.fits(k.shape, x.shape):
        return Blocker(Kind.SHAPE, None, "data that the constant cannot enlarge", show(x.shape), x)
    return np.broadcast_to(k.ravel(), channels).astype(np.float64)


def _absorbed(
    x: Value, moved: Node | None, conv: Node, w: Array, b: Array | None, scale: Array | None, shift: Array | None
) -> Term | Blocker:
    """Return the Conv of x that equals this Conv of `x * scale + shift`."""

    def spread(vector: Array) -> Array:
        """Each output channel reads the input channels of its own group."""
        groups = conv.attribute("group")
        rows = np.repeat(vector.reshape(groups, -1), w.shape[0] // groups, 0)
        return rows.reshape(*w.shape[:2], *[1] * (w.ndim - 2))

    with np.errstate(all="ignore"):
        weights = None if scale is None else w * spread(scale)
        bias = None if shift is None else (w * spread(shift)).sum(tuple(range(1, w.ndim))) + (0 if b is None else b)
    stored = cast_weights(weights, bias, conv.operands[1].element, conv)
    if isinstance(stored, Blocker):
        return stored
    operands = (old if new is None else new for old, new in zip((conv.operand(1), conv.operand(2)), stored))
    return like(conv, like(moved, x) if moved else x, *operands)


def is_outside_larger_formula(x: Value) -> Blocker | bool:
    """Leave the last factor or addend of a written-out GELU or normalisation, without which nothing would fuse it."""
    while node := x.source("Mul", "Div"):
        varying = [value for value in node.operands if varies(value)]
        if len(varying) != 1:
            found = f"the {node.op} {node.label}, which may be part of an activation or a normalisation"
            return Blocker(Kind.GUARD, None, "a constant that ends no larger formula", found)
        (x,) = varying
    return True


def own_weights(root: Node) -> Blocker | bool:
    weights = root.operands[1]
    return weights.uses == 1 or Blocker(Kind.GUARD, root, "weights that no other node reads", "shared ones", weights)


def no_padding(root: Node, w: Array) -> Blocker | bool:
    """The zeros that a Conv pads with are not shifted, so at the border the new bias would be too much."""
    if root.attribute("auto_pad") not in ("NOTSET", "VALID") and set(w.shape[2:]) != {1}:
        return Blocker(Kind.ATTRIBUTE, root, "no padding", f"auto_pad={root.attribute('auto_pad')!r}")
    pads = root.attribute("pads") or ()
    return not any(pads) or Blocker(Kind.ATTRIBUTE, root, "no padding", f"pads={list(pads)}")


def keeps_digits(x: Value, k: Array) -> Blocker | bool:
    if x.element not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        return Blocker(Kind.DTYPE, None, "float32 or float64, which have digits to spare", type_name(x.element))
    is_small = bool((abs(k) <= _LARGEST_SHIFT).all())
    return is_small or Blocker(Kind.CONSTANT, None, f"a shift of at most {_LARGEST_SHIFT}", formula(k))


def has_weights(x: Value, w: Array) -> bool:
    """Data that is not constant, and a kernel that is not empty."""
    return varies(x) and w.size > 0


@rule
def scale_conv(x: Term, k: Constant, w: Constant, b: Term = ABSENT) -> Rewrite:
    """Fold a Mul or Div by a per-channel constant into the weights of the Conv after it.

    A Conv is linear in each input channel, and its padding is zero at any scale. A Transpose may stand between them.
    The rule holds back if the constant varies along another axis, if other nodes share the weights, or if it may be the
    last factor of a written-out activation or normalisation.
    """

    def fold(x: Value, changed: Node, moved: Node, root: Node, w: Array, k: Array) -> Term | Blocker:
        scale = _per_channel(x, moved, root, w, k)
        if isinstance(scale, Blocker):
            return scale
        with np.errstate(all="ignore"):
            return _absorbed(x, moved, root, w, None, 1 / scale if changed.op == "Div" else scale, None)

    find = _conv_of(op.one_of("Mul", "Div")(x, k), w, b)
    return Rewrite(find, fold, only=has_weights, where=[is_outside_larger_formula, own_weights])


@rule
def shift_conv(x: Term, k: Constant, w: Constant, b: Constant = ABSENT) -> Rewrite:
    """Fold an Add or Sub of a per-channel constant into the bias of the Conv after it.

    The Conv of a constant image is one number for each output channel, as long as no window reaches into padding. So
    the rule holds back if the Conv pads. It also holds back where the new bias would cancel too many digits: in
    float16, and for a shift beyond 256.
    """

    def fold(x: Value, changed: Node, moved: Node, root: Node, w: Array, b: Array | None, k: Array) -> Term | Blocker:
        shift = _per_channel(x, moved, root, w, k)
        if isinstance(shift, Blocker):
            return shift
        return _absorbed(x, moved, root, w, b, None, -shift if changed.op == "Sub" else shift)

    find = _conv_of(op.one_of("Add", "Sub")(x, k), w, b)
    return Rewrite(find, fold, only=has_weights, where=[no_padding, is_outside_larger_formula, keeps_digits])


@rule
def bn_conv(
    x: Term,
    gamma: Constant,
    beta: Constant,
    mean: Constant,
    variance: Constant,
    epsilon: Term,
    w: Constant,
    b: Constant = ABSENT,
) -> Rewrite:
    """Fold a BatchNormalization into the weights and bias of the Conv after it.

    At inference a BatchNormalization is one scale and one shift per channel. The rule holds back in training mode, if
    the Conv pads, since its zeros are not normalised, and if other nodes share the weights. It also holds back where
    the new bias would cancel too many digits: in float16, and for a mean of more than 256 standard deviations.
    """

    def small_mean(x: Value, mean: Array, variance: Array, epsilon: float) -> Blocker | bool:
        with np.errstate(all="ignore"):
            return keeps_digits(x, mean / np.sqrt(variance + epsilon))

    def fold(x: Value, root: Node, w: Array, b: Array | None, epsilon: float, **given: Any) -> Term | Blocker:
        return _absorbed(x, None, root, w, b, *scale_and_shift(epsilon, given))

    normed = op.BatchNormalization(x, gamma, beta, mean, variance, epsilon=epsilon).named("norm")
    return Rewrite(
        op.Conv(normed, w, b), fold, only=has_weights, where=[inference, no_padding, own_weights, small_mean]
    )


def takes_permuted_channels(node: Node) -> bool:
    """Return True for a Conv whose weights can be permuted in place of its input channels."""
    weights = node.operand(1) if node.op == "Conv" and node.attribute("group") == 1 else None
    return weights is not None and weights.is_constant and weights.uses == 1


@rule
def gather_conv(x: Term, order: Constant, w: Constant, b: Term = ABSENT) -> Rewrite:
    """Fold a Gather that permutes the channels, as from RGB to BGR, into the weights of the Conv after it.

    A Conv sums over its input channels in any order. The rule holds back unless each channel is taken exactly once, if
    the Conv has groups, and if other nodes share the weights.
    """

    def permutes(x: Value, order: Array) -> bool | None:
        """Each channel exactly once."""
        is_whole = x.shape and order.shape == x.shape[1:2] and order.size
        return bool(is_whole) and np.array_equal(np.sort(order % order.size), np.arange(order.size))

    def fold(x: Value, root: Node, w: Array, order: Array) -> Term:
        return like(root, x, w[:, np.argsort(order % order.size)])

    return Rewrite(op.Conv(op.Gather(x, order, axis=1), w, b, group=1), fold, where=[permutes, own_weights])
