"""Passes that fold a per-channel scale or shift into the weights and bias of the Conv or Gemm before it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import Array
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import maker
from workbench.passes.cast_weights import cast_weights
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Constant, Term, either, like, op

_PRODUCTS = ("Gemm", "MatMul")


def _linear(x: Term, w: Term, b: Term) -> list[Term]:
    return [kind(x, w, b).named("linear") for kind in (op.Conv, op.ConvTranspose, op.Gemm)]


def _channels(linear: Value, w: Array) -> int:
    node = maker(linear)
    if node.op in _PRODUCTS:
        return int(w.shape[0 if node.attribute("transB") else 1])
    return int(w.shape[0] if node.op == "Conv" else w.shape[1] * node.attribute("group"))


def _folded(
    linear: Value, w: Array, b: Array | None, scale: Array | None, shift: Array | None
) -> tuple[Array | None, Array | None]:
    """Return the weights and bias that compute `linear * scale + shift` per channel. None means unchanged."""
    node, weights = maker(linear), None
    bias = None if b is None else b.astype(np.float64) * (node.attribute("beta") if node.op == "Gemm" else 1)
    if scale is not None:
        if node.op in _PRODUCTS:
            factor = scale[:, None] if node.attribute("transB") else scale
        elif node.op == "Conv":
            factor = scale.reshape(-1, *[1] * (w.ndim - 1))
        else:
            # Axis 0 has the input channels of all groups, and axis 1 the output channels of one.
            groups = node.attribute("group")
            repeated = np.repeat(scale.reshape(groups, -1), w.shape[0] // groups, 0)
            factor = repeated.reshape(*w.shape[:2], *[1] * (w.ndim - 2))
        weights, bias = w * factor, None if bias is None else bias * scale
    if shift is not None:
        bias = shift if bias is None else bias + shift
    return weights, bias


def _absorb(linear: Value, w: Array, b: Array | None, scale: Array | None, shift: Array | None) -> Term | Blocker:
    node = maker(linear)
    folded = cast_weights(*_folded(linear, w, b, scale, shift), linear.element, node)
    if isinstance(folded, Blocker):
        return folded
    weights, bias = folded
    if node.op == "MatMul":
        return op.Gemm(node.input, weights, bias)
    settings = {"beta": None} if node.op == "Gemm" else {}
    return like(node, node.input, node.operands[1] if weights is None else weights, bias, **settings)


def inference(norm: Node) -> Blocker | bool:
    training = norm.attribute("training_mode") or len(norm.results) > 1
    if training or norm.attribute("spatial") == 0:
        found = "training mode" if training else "spatial=0"
        return Blocker(Kind.ATTRIBUTE, norm, "inference with statistics for each channel", found)
    return True


def scale_and_shift(epsilon: float, given: Mapping[str, Array]) -> tuple[Array, Array]:
    """Return what a BatchNormalization multiplies each channel by, and what it then adds."""
    gamma, beta, mean, variance = (given[name].astype(np.float64) for name in ("gamma", "beta", "mean", "variance"))
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + epsilon)
        return scale, beta - mean * scale


@rule
def conv_bn(
    x: Term,
    w: Constant,
    gamma: Constant,
    beta: Constant,
    mean: Constant,
    variance: Constant,
    epsilon: Term,
    b: Constant = ABSENT,
) -> Rewrite:
    """Fold a BatchNormalization into the Conv, ConvTranspose, Gemm or MatMul of matrices before it.

    At inference a BatchNormalization is one scale and one shift per channel. The weights are copied, so other nodes
    that share them are not affected. The rule holds back in training mode, and if the convolution's result has another
    reader.
    """

    def matrices(linear: Value, x: Value, w: Array) -> Blocker | bool:
        """Require rank 2: BatchNormalization scales axis 1, which at a higher rank is not the weights' column axis."""
        if linear.source("MatMul") and (x.rank, w.ndim) != (2, 2):
            return Blocker(Kind.SHAPE, linear.producer, "two matrices", f"{show(x.shape)} and {show(w.shape)}", x)
        return True

    def fold(linear: Value, w: Array, b: Array | None, epsilon: float, **given: Any) -> Term | Blocker:
        with np.errstate(all="ignore"):
            return _absorb(linear, w, b, *scale_and_shift(epsilon, given))

    layer = either(*_linear(x, w, b), op.MatMul(x, w).named("linear"))
    normalised = op.BatchNormalization(layer, gamma, beta, mean, variance, epsilon=epsilon).named("norm")
    return Rewrite(find=normalised, where=[inference, matrices], replace=fold)


def per_channel(linear: Value, w: Array, k: Array) -> Blocker | bool:
    """Require one number per channel. Broadcasting aligns last axes, so a plain vector varies along the width."""
    rank = 2 if maker(linear).op == "Gemm" else w.ndim
    room = (1, _channels(linear, w), *[1] * (rank - 2))
    if sizes.fits(k.shape, room):
        return True
    return Blocker(Kind.SHAPE, None, f"a constant for each channel, {show(room)}", show(k.shape))


def _vector(linear: Value, w: Array, k: Array) -> Array:
    return np.broadcast_to(k.ravel(), _channels(linear, w)).astype(np.float64)


@rule
def conv_mul(x: Term, w: Constant, k: Constant, b: Constant = ABSENT) -> Rewrite:
    """Fold a Mul or Div by a per-channel constant into the Conv, ConvTranspose or Gemm before it.

    Each output channel is linear in its own weights and bias. The rule holds back if the constant varies along another
    axis, or if the element type cannot hold the new weights.
    """

    def fold(linear: Value, w: Array, b: Array | None, k: Array, root: Value) -> Term | Blocker:
        with np.errstate(all="ignore"):
            return _absorb(linear, w, b, _vector(linear, w, k) ** (-1 if root.source("Div") else 1), None)

    def direct(linear: Value, root: Value) -> bool:
        return all(value is linear or value.is_constant for value in maker(root).operands)

    spellings = [term for linear in _linear(x, w, b) for term in (linear * k, linear / k)]
    return Rewrite(find=spellings, only=direct, where=per_channel, replace=fold)


@rule
def conv_add(x: Term, w: Constant, k: Constant, b: Constant = ABSENT) -> Rewrite:
    """Fold an Add or Sub of a per-channel constant into the bias of the Conv, ConvTranspose or Gemm before it.

    The bias also adds one number per channel. The rule holds back if the constant varies along another axis, as a plain
    vector after a Conv does.
    """

    def fold(linear: Value, w: Array, b: Array | None, k: Array, root: Value) -> Term | Blocker:
        return _absorb(linear, w, b, None, _vector(linear, w, k) * (-1 if root.source("Sub") else 1))

    spellings = [term for linear in _linear(x, w, b) for term in (linear + k, linear - k)]
    return Rewrite(find=spellings, where=per_channel, replace=fold)


@rule
def lift_bias(k: Constant, axes: Term) -> Rewrite:
    """Move per-channel arithmetic above the Squeeze that separates it from a Conv, so that it can be folded.

    TensorFlow exports a one-dimensional convolution as a two-dimensional one between an Unsqueeze and a Squeeze. Each
    element still meets the same constant. The pass holds back if the Squeeze drops the batch or channel axis, or if
    another node reads the values in between.
    """

    def will_fold(y: Value, conv: Node, axes: tuple[int, ...] | None, k: Array) -> bool:
        """Spatial axes, constant weights, and one number per channel."""
        shape = y.shape and conv.output.shape and (1, *y.shape[1:2], *[1] * (len(y.shape) - 2))
        is_spatial = min(axes or [0]) >= 2 and y.rank == (conv.output.rank or 0) - len(axes or ())
        has_weights = all(value.is_constant for value in conv.operands[1:])
        return bool(shape and is_spatial and has_weights and sizes.fits(k.shape, shape))

    def lifted(conv: Value, squeeze: Node, root: Node, k: Array) -> Term:
        return like(squeeze, like(root, conv, k.reshape(-1, *[1] * ((conv.rank or 0) - 2))))

    squeeze = op.Squeeze(op.one_of("Conv", "ConvTranspose")(...).named("conv"), axes=axes).named("squeeze")
    return Rewrite(op.one_of("Add", "Sub", "Mul", "Div")(squeeze, k).where(will_fold), lifted, exact=True)
