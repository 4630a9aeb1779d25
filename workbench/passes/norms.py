"""Passes that fuse layer and RMS normalisation, and fold constants into a normalisation's scale and bias."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import Array, holds_all, numpy_type, type_name
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import maker
from workbench.passes.weights import cast_weights
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Constant, Operand, Scalar, Term, either, like, op


def _means(axes: Term) -> list[Callable[[Term], Term]]:
    return [lambda t: op.ReduceMean(t, axes=axes, keepdims=1), op.GlobalAveragePool]


def _root(radicand: Term) -> Term:
    return either(op.Sqrt(radicand), radicand**0.5)


def _differences_of_means(mean: Callable[[Term], Term], x: Term, centre: Term, d: Term) -> list[Term]:
    """The variance as Keras and Flax write it."""
    shifted, raw = mean(d**2) - mean(d) ** 2, mean(x**2) - centre**2
    return [op.Max(shifted, 0), shifted, op.Max(raw, 0), raw]


def _over_root(t: Term, radicand: Term) -> list[Term]:
    """The spellings of t divided by a square root."""
    return [t / _root(radicand), t * radicand**-0.5]


def _widened_divisions(t: Term, mean_square: Term, epsilon: Term) -> list[Term]:
    """The spellings of t over a root mean square that is computed in a wider type, and cast back on the way."""
    root = op.Sqrt(mean_square + epsilon)
    narrow = either(op.Cast(root), op.Sqrt(op.Cast(mean_square) + epsilon))
    return [t / narrow, t * op.Cast(1 / root)]


def _axes(x: Value, mean: Value) -> tuple[int, ...] | None:
    """Return the axes of a mean as negative numbers, which need no known rank, or None if they are unknown."""
    node, rank = maker(mean), x.rank
    if node.op == "GlobalAveragePool":
        return None if rank is None else tuple(range(2 - rank, 0))
    listed = node.attribute("axes")
    if rank is None:
        return tuple(sorted(listed)) if listed and max(listed) < 0 else None
    listed = listed or (() if node.attribute("noop_with_empty_axes") else range(rank))
    return tuple(sorted(axis - rank for axis in listed)) if all(0 <= axis < rank for axis in listed) else None


def _affine_shape(x: Value, axes: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return x's shape with 1 for each axis that is not normalised, or None if a normalised size is dynamic."""
    shape = x.shape
    return sizes.static(shape and tuple(size if axis in axes else 1 for axis, size in enumerate(shape, -len(shape))))


def _are_last(axes: tuple[int, ...]) -> bool:
    return axes == tuple(range(-len(axes), 0))


def normalised_axes(x: Value, mean: Value) -> Blocker | bool:
    """Require the last axes, which the operators normalise, or a single axis, which can be transposed to the end."""
    axes = _axes(x, mean)
    if not x.element:
        return Blocker(Kind.DTYPE, mean.producer, "an input of known type", type_name(x.element), x)
    if x.rank is not None and (maker(mean).input.rank or 0) > x.rank:
        return Blocker(
            Kind.SHAPE, mean.producer, f"a mean over data of rank {x.rank}", show(maker(mean).input.shape), x
        )
    if axes is None or (x.rank is None and not _are_last(axes)):
        return Blocker(Kind.SHAPE, mean.producer, "an input of known rank", show(x.shape), x)
    if not axes or (len(axes) > 1 and not _are_last(axes)):
        found = [axis + (x.rank or 0) for axis in axes]
        return Blocker(Kind.ATTRIBUTE, mean.producer, "the last axes, or a single one", f"axes={found}")
    if x.shape and any(x.shape[axis] == 0 for axis in axes):
        return Blocker(Kind.SHAPE, mean.producer, "elements to normalise", show(x.shape), x)
    return True


def affine_fits(x: Value, mean: Value, scale: Value | None, bias: Value | None) -> Blocker | bool:
    """Require a scale and bias that vary only along the normalised axes, and do not enlarge the result."""
    axes = _axes(x, mean)
    if not axes or normalised_axes(x, mean) is not True:
        return True
    room = _affine_shape(x, axes)
    if room is None:
        # The operators refuse an empty axis. An axis that broadcasts against a scale longer than 1 is not empty.
        scales = sizes.static(scale.shape) if scale else None
        filled = scales is not None and all(sizes.padded(scales, -axes[0])[axis] not in (0, 1) for axis in axes)
        return filled or Blocker(
            Kind.SHAPE,
            mean.producer,
            "static sizes for the normalised axes, or a scale that shows them",
            show(x.shape),
            x,
        )
    for value in filter(None, (scale, bias)):
        as_it_is = _are_last(axes) and value.shape == room[axes[0] :]
        if not as_it_is and not (value.is_constant and sizes.fits(value.shape, room)):
            return Blocker(Kind.SHAPE, None, f"a scale and a bias that fit {show(room)}", show(value.shape), value)
    return True


def casts_only_widen(x: Value, wide: Value | None) -> Blocker | bool:
    """Require that Casts inside the pattern only raise the precision, which the operators do themselves.

    A Cast on the way back needs no test, since its result is combined with x and so has x's type.
    """
    if wide is None or holds_all(wide.element, x.element):
        return True
    return Blocker(
        Kind.DTYPE, wide.producer, f"a Cast to a type that holds {type_name(x.element)}", type_name(wide.element)
    )


def _norm(kind: str, x: Value, mean: Value, epsilon: float, scale: Value | None, bias: Value | None = None) -> Term:
    axes = _axes(x, mean)
    assert axes is not None
    room = _affine_shape(x, axes)
    if room is None and scale is not None:
        # An axis of unknown size may be 1, which the scale would enlarge, so scale and bias stay outside.
        scaled = _norm(kind, x, mean, epsilon, None) * scale
        return scaled if bias is None else scaled + bias
    shape = (1,) if room is None else tuple(room[axis] for axis in axes)

    def spread(value: Value | None) -> Operand:
        if value is None or value.constant is None or (value.shape == shape and _are_last(axes)):
            return value
        return np.broadcast_to(value.constant, room or ()).reshape(shape)

    operands = (np.ones(shape, numpy_type(x.element)) if scale is None else spread(scale), spread(bias))
    # RMSNormalization computes in float32 by default, which a float64 model must not. The other has no such setting.
    is_double_rms = x.element == TensorProto.DOUBLE and kind == "RMSNormalization"
    precision = {"stash_type": TensorProto.DOUBLE} if is_double_rms else {}
    operator: Callable[..., Term] = getattr(op, kind)
    if _are_last(axes):
        return operator(x, *operands, axis=-len(axes), epsilon=epsilon, **precision)
    perm = list(range(x.rank or 0))
    perm.append(perm.pop(axes[0]))
    normed = operator(op.Transpose(x, perm=perm), *operands, axis=-1, epsilon=epsilon, **precision)
    return op.Transpose(normed, perm=np.argsort(perm).tolist())


@rule
def layer_norm(x: Term, axes: Term, epsilon: Scalar, scale: Term = ABSENT, bias: Term = ABSENT) -> Rewrite:
    """Fuse a layer normalisation into one node.

    The formula is the definition of LayerNormalization. The rule knows PyTorch's spelling, also with Casts to a wider
    type, the variance as `E[d*d] - E[d]^2` that Keras and Flax write, the mean as GlobalAveragePool, and a single axis
    that is not the last, which it wraps in Transposes. It holds back unless the means keep their axes. A scale or bias
    that may enlarge the result stays outside the new node.
    """

    def spellings(mean: Callable[[Term], Term]) -> list[Term]:
        centre = mean(x).named("mean")
        d = x - centre
        variance = either(mean(d**2), *_differences_of_means(mean, x, centre, d))
        textbook = d / _root(variance + epsilon) * scale + bias

        by_power = d * (variance + epsilon) ** -0.5
        # PyTorch computes a float16 norm in float32, and TensorFlow multiplies the formula out.
        wide = op.Cast(d).named("wide")
        pytorch = [op.Cast(wide / op.Sqrt(mean(wide**2) + epsilon)), *_widened_divisions(d, mean(wide**2), epsilon)]
        factor = (scale / op.Sqrt(variance + epsilon)).named("factor")
        tensorflow = x * factor + either(bias - centre * factor, -centre * factor + bias)
        return [textbook, *(normed * scale + bias for normed in (by_power, *pytorch)), tensorflow]

    return Rewrite(
        find=[spelling for mean in _means(axes) for spelling in spellings(mean)],
        where=[normalised_axes, affine_fits, casts_only_widen],
        replace=lambda x, mean, epsilon, scale, bias: _norm("LayerNormalization", x, mean, epsilon, scale, bias),
    )


@rule
def rms_norm(x: Term, axes: Term, epsilon: Scalar, scale: Term = ABSENT) -> Rewrite:
    """Fuse a root-mean-square normalisation into one node.

    The formula is the definition of RMSNormalization. The model may divide by the square root or multiply by its
    inverse, may write the mean as GlobalAveragePool, and may cast float16 data to float32 and back. The rule holds back
    unless the mean keeps its axes. A scale that may enlarge the result stays outside the new node.
    """

    def spellings(mean: Callable[[Term], Term]) -> list[Term]:
        wide = op.Cast(x).named("wide")
        square, wide_square = mean(x**2).named("mean"), mean(wide**2).named("mean")
        return [
            *_over_root(x, square + epsilon),
            op.Cast(either(*_over_root(either(wide, op.Cast(x)), wide_square + epsilon))),
            *_widened_divisions(x, wide_square, epsilon),
        ]

    def uncentred(x: Value) -> bool:
        """Data whose mean was not subtracted, since that would make it a layer normalisation."""
        difference = (cast.input if (cast := x.source("Cast")) else x).source("Sub")
        mean = difference and difference.operands[1].source("ReduceMean", "GlobalAveragePool")
        return not (difference and mean and mean.input is difference.input)

    def scale_fits(x: Value, mean: Value, scale: Value | None) -> Blocker | bool:
        return affine_fits(x, mean, scale, None)

    def fused(x: Value, mean: Value, epsilon: float, scale: Value | None) -> Term:
        return _norm("RMSNormalization", x, mean, epsilon, scale)

    return Rewrite(
        find=[normed * scale for mean in _means(axes) for normed in spellings(mean)],
        only=uncentred,
        where=[normalised_axes, scale_fits, casts_only_widen],
        replace=fused,
    )


@rule
def skip_layer_norm(
    x: Term, skip: Term, axes: Term, axis: Term, epsilon: Scalar, scale: Term, bias: Term = ABSENT
) -> Rewrite:
    """With target="onnxruntime", fuse a residual Add and the layer normalisation after it into SkipLayerNormalization.

    The operator computes the same sum and normalisation. The rule holds back unless both addends have the same shape,
    of rank 3, only the last axis is normalised, and no other node reads the sum.
    """

    def last_axis_of_equals(
        x: Value, skip: Value, mean: Value | None, axis: int | None, scale: Value, bias: Value | None
    ) -> Blocker | bool:
        if x.rank != 3 or x.shape != skip.shape or x.shape is None:
            return Blocker(
                Kind.SHAPE, None, "two addends of one shape, of rank 3", f"{show(x.shape)} and {show(skip.shape)}", x
            )
        found = _axes(x, mean) if mean else () if axis is None else tuple(range(axis - 3, 0))
        if found != (-1,):
            return Blocker(Kind.ATTRIBUTE, None, "the last axis", f"axes={list(found or ())}")
        odd = [value for value in (scale, bias) if value and value.shape != x.shape[2:]]
        if odd:
            return Blocker(Kind.SHAPE, None, f"a scale and a bias of {show(x.shape[2:])}", show(odd[0].shape), odd[0])
        return True

    total = x + skip
    d = total - op.ReduceMean(total, axes=axes, keepdims=1).named("mean")
    return Rewrite(
        find=[
            op.LayerNormalization(total, scale, bias, axis=axis, epsilon=epsilon),
            d / op.Sqrt(op.ReduceMean(d**2, axes=axes, keepdims=1) + epsilon) * scale + bias,
        ],
        where=last_axis_of_equals,
        replace=None,
        onnxruntime=op["com.microsoft"].SkipLayerNormalization(x, skip, scale, bias, epsilon=epsilon),
    )


@rule
def norm_affine(x: Term, scale: Constant, k: Constant, bias: Constant = ABSENT) -> Rewrite:
    """Fold a Mul or Add by a constant into the scale and bias of the batch, instance or layer normalisation before it.

    The normalisation ends in a Mul and an Add of its own. The pass holds back if the constant varies along an axis that
    the scale does not, or if the normalisation's result has another reader.
    """

    def can_fold(y: Value, norm: Node, scale: Array, bias: Array | None, k: Array) -> bool:
        is_plain = norm.output.rank and len(norm.results) == 1 and norm.attribute("spatial") != 0
        return bool(is_plain) and scale.dtype == k.dtype and (bias is None or bias.shape == scale.shape)

    def folded(x: Value, norm: Node, root: Node, scale: Array, bias: Array | None, k: Array) -> Term | Blocker:
        # A layer normalisation's scale lines up with the last axes, and the others' with the channels.
        rank, bias = norm.output.rank or 0, np.zeros_like(scale) if bias is None else bias
        axes = scale.shape if norm.op == "LayerNormalization" else (scale.size, *[1] * (rank - 2))
        if not sizes.fits(k.shape, room := (1,) * (rank - len(axes)) + axes):
            return Blocker(Kind.SHAPE, None, f"a constant that fits {show(room)}", show(k.shape))
        k = np.broadcast_to(k, room).reshape(scale.shape).astype(np.float64)
        with np.errstate(all="ignore"):
            weights, shift = (scale * k, bias * k) if root.op == "Mul" else (scale, bias + k)
        stored = cast_weights(weights, shift, norm.operands[1].element, root)
        return stored if isinstance(stored, Blocker) else like(norm, x, *stored)

    norms = op.one_of("BatchNormalization", "InstanceNormalization", "LayerNormalization", called="normalise")
    return Rewrite(op.one_of("Mul", "Add")(norms(x, scale, bias, ...).named("norm"), k).where(can_fold), folded)
