"""Passes that fuse layer and RMS normalisation, and fold Casts and constants into a normalisation."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import Array, type_name
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.passes.cast_weights import cast_weights
from workbench.passes.norm_axes import (
    affine_fits,
    affine_operands,
    affine_shape,
    are_last,
    axes_of,
    casts_only_widen,
    normalised_axes,
)
from workbench.passes.norm_spellings import Mean, means, other_layer_norms, other_rms_norms, sqrt
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Constant, Scalar, Term, like, op

_BY_CHANNEL = ("BatchNormalization", "InstanceNormalization", "GroupNormalization")
_OVER_LAST_AXES = ("LayerNormalization", "RMSNormalization")


def _norm(kind: str, x: Value, mean: Value, epsilon: float, scale: Value | None, bias: Value | None = None) -> Term:
    axes = axes_of(x, mean)
    assert axes is not None
    if affine_shape(x, axes) is None and scale is not None:
        # An axis of unknown size may be 1, which the scale would enlarge, so scale and bias stay outside.
        scaled = _norm(kind, x, mean, epsilon, None) * scale
        return scaled if bias is None else scaled + bias
    operands = affine_operands(x, mean, scale, bias)
    # RMSNormalization computes in float32 by default, which a float64 model must not. The other has no such setting.
    is_double_rms = x.element == TensorProto.DOUBLE and kind == "RMSNormalization"
    precision = {"stash_type": TensorProto.DOUBLE} if is_double_rms else {}
    operator: Callable[..., Term] = getattr(op, kind)
    if are_last(axes):
        return operator(x, *operands, axis=-len(axes), epsilon=epsilon, **precision)
    perm = list(range(x.rank or 0))
    perm.append(perm.pop(axes[0]))
    normed = operator(op.Transpose(x, perm=perm), *operands, axis=-1, epsilon=epsilon, **precision)
    return op.Transpose(normed, perm=np.argsort(perm).tolist())


@rule
def layer_norm(
    x: Term,
    axes: Term,
    kernel: Term,
    pads: Term,
    auto_pad: Term,
    epsilon: Scalar,
    scale: Term = ABSENT,
    bias: Term = ABSENT,
) -> Rewrite:
    """Fuse a layer normalisation into one node.

    The formula is the definition of LayerNormalization. The rule knows PyTorch's spelling, also with Casts to a wider
    type and back, the variance as `E[d*d] - E[d]^2` that Keras and Flax write, the mean as a pooling over everything,
    and a single axis that is not the last, which it wraps in Transposes. It holds back unless the means keep their
    axes. A scale or bias that may enlarge the result stays outside the new node.
    """

    def spellings(mean: Mean) -> list[Term]:
        d = x - mean(x).named("mean")
        textbook = d / sqrt(mean(d**2) + epsilon) * scale + bias
        return [textbook, *other_layer_norms(mean, x, epsilon, scale, bias)]

    return Rewrite(
        find=[spelling for mean in means(axes, kernel, pads, auto_pad) for spelling in spellings(mean)],
        where=[normalised_axes, affine_fits, casts_only_widen],
        replace=lambda x, mean, epsilon, scale, bias: _norm("LayerNormalization", x, mean, epsilon, scale, bias),
        opset=17,
    )


@rule
def rms_norm(
    x: Term, axes: Term, kernel: Term, pads: Term, auto_pad: Term, epsilon: Scalar, scale: Term = ABSENT
) -> Rewrite:
    """Fuse a root-mean-square normalisation into one node.

    The formula is the definition of RMSNormalization. The model may divide by the square root or multiply by its
    inverse, may write the mean as a pooling over everything, and may cast float16 data to float32 and back, as Llama,
    Gemma and T5 do. The rule holds back unless the mean keeps its axes. A scale that may enlarge the result stays
    outside the new node.
    """

    def spellings(mean: Mean) -> list[Term]:
        textbook = x / sqrt(mean(x**2).named("mean") + epsilon) * scale
        return [textbook, *other_rms_norms(mean, x, epsilon, scale)]

    def uncentred(x: Value) -> bool:
        """Data whose mean was not subtracted, since that would make it a layer normalisation."""
        difference = (cast.input if (cast := x.source("Cast")) else x).source("Sub")
        mean = difference and difference.operands[1].source("ReduceMean", "GlobalAveragePool", "AveragePool")
        return not (difference and mean and mean.input is difference.input)

    def scale_fits(x: Value, mean: Value, scale: Value | None) -> Blocker | bool:
        return affine_fits(x, mean, scale, None)

    def fused(x: Value, mean: Value, epsilon: float, scale: Value | None) -> Term:
        return _norm("RMSNormalization", x, mean, epsilon, scale)

    return Rewrite(
        find=[spelling for mean in means(axes, kernel, pads, auto_pad) for spelling in spellings(mean)],
        only=uncentred,
        where=[normalised_axes, scale_fits, casts_only_widen],
        replace=fused,
        opset=23,
    )


@rule
def norm_casts(x: Term, scale: Constant, bias: Constant = ABSENT) -> Rewrite:
    """Remove the Casts to float32 and back around a layer, RMS or group normalisation of float16 data.

    These operators compute their statistics in float32 themselves. The scale and the bias are rounded to float16, as
    the result is. The pass holds back for other types, and for a scale or bias that float16 cannot hold.
    """

    def is_round_trip(y: Value, x: Value, norm: Node) -> bool:
        """Casts from float16 to float32 and back."""
        return x.element == y.element == TensorProto.FLOAT16 and norm.input.element == TensorProto.FLOAT

    def wide_statistics(norm: Node) -> Blocker | bool:
        stash = norm.attribute("stash_type") or 0
        return stash in (TensorProto.FLOAT, TensorProto.DOUBLE) or Blocker(
            Kind.ATTRIBUTE, norm, "statistics in float32 or wider", type_name(stash)
        )

    def narrowed(x: Value, norm: Node, scale: Array, bias: Array | None) -> Term | Blocker:
        stored = cast_weights(scale, bias, x.element, norm)
        return stored if isinstance(stored, Blocker) else like(norm, x, *stored)

    norms = op.one_of(*_OVER_LAST_AXES, "GroupNormalization", called="normalise")
    norm = norms(op.Cast(x).shared(), scale, bias).named("norm")
    return Rewrite(op.Cast(norm).where(is_round_trip), narrowed, where=wide_statistics)


@rule
def norm_affine(x: Term, scale: Constant, k: Constant, bias: Constant = ABSENT) -> Rewrite:
    """Fold a Mul or Add by a constant into the scale and bias of the normalisation before it.

    A batch, instance, group or layer normalisation ends in a Mul and an Add of its own, and an RMS one in a Mul. The
    pass holds back if the constant varies along an axis that the scale does not, or if the normalisation's result has
    another reader.
    """

    def can_fold(y: Value, norm: Node, scale: Array, bias: Array | None, k: Array) -> bool:
        is_plain = norm.output.rank and len(norm.results) == 1 and norm.attribute("spatial") != 0
        # An RMSNormalization has no bias, and before opset 21 a GroupNormalization has one scale for each group.
        if (norm.op == "RMSNormalization" and y.source("Add")) or (
            norm.op == "GroupNormalization" and y.graph.model.opset < 21
        ):
            return False
        return bool(is_plain) and scale.dtype == k.dtype and (bias is None or bias.shape == scale.shape)

    def folded(x: Value, norm: Node, root: Node, scale: Array, bias: Array | None, k: Array) -> Term | Blocker:
        # The scale of a layer or RMS normalisation lines up with the last axes, and the others' with the channels.
        rank, bias = norm.output.rank or 0, np.zeros_like(scale) if bias is None else bias
        axes = scale.shape if norm.op in _OVER_LAST_AXES else (scale.size, *[1] * (rank - 2))
        if not sizes.fits(k.shape, room := (1,) * (rank - len(axes)) + axes):
            return Blocker(Kind.SHAPE, None, f"a constant that fits {show(room)}", show(k.shape))
        k = np.broadcast_to(k, room).reshape(scale.shape).astype(np.float64)
        with np.errstate(all="ignore"):
            weights, shift = (scale * k, bias * k) if root.op == "Mul" else (scale, bias + k)
        stored = cast_weights(weights, None if norm.op == "RMSNormalization" else shift, norm.operands[1].element, root)
        return stored if isinstance(stored, Blocker) else like(norm, x, *stored)

    norms = op.one_of(*_BY_CHANNEL, *_OVER_LAST_AXES, called="normalise")
    return Rewrite(op.one_of("Mul", "Add")(norms(x, scale, bias, ...).named("norm"), k).where(can_fold), folded)
