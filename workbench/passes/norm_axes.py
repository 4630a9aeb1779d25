"""Finds the axes that a written-out normalisation covers, and tests whether one operator can take its place."""

from __future__ import annotations

import numpy as np

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import holds_all, numpy_type, type_name
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import maker
from workbench.passes.cast_weights import cast_weights
from workbench.rules.blockers import Blocked, Blocker, Kind
from workbench.rules.terms import Operand


def axes_of(x: Value, mean: Value) -> tuple[int, ...] | None:
    """Return the axes of a mean or a norm as negative numbers, which need no known rank, or None if unknown."""
    node, rank = maker(mean), x.rank
    if node.op in ("GlobalAveragePool", "AveragePool", "InstanceNormalization"):
        return None if rank is None else tuple(range(2 - rank, 0))
    if node.op in ("LayerNormalization", "RMSNormalization"):
        # onnxruntime also runs a LayerNormalization below its opset, where no schema gives the default.
        return tuple(range(node.attributes.get("axis", -1) % rank - rank, 0)) if rank else None
    listed = node.attribute("axes")
    if rank is None:
        return tuple(sorted(listed)) if listed and max(listed) < 0 else None
    listed = listed or (() if node.attribute("noop_with_empty_axes") else range(rank))
    return tuple(sorted(axis - rank for axis in listed)) if all(0 <= axis < rank for axis in listed) else None


def affine_shape(x: Value, axes: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return x's shape with 1 for each axis that is not normalised, or None if a normalised size is dynamic."""
    shape = x.shape
    return sizes.static(shape and tuple(size if axis in axes else 1 for axis, size in enumerate(shape, -len(shape))))


def are_last(axes: tuple[int, ...]) -> bool:
    return axes == tuple(range(-len(axes), 0))


def normalised_axes(x: Value, mean: Value) -> Blocker | bool:
    """Require the last axes, which the operators normalise, or a single axis, which can be transposed to the end."""
    axes = axes_of(x, mean)
    if not x.element:
        return Blocker(Kind.DTYPE, mean.producer, "an input of known type", type_name(x.element), x)
    if x.rank is not None and (maker(mean).input.rank or 0) > x.rank:
        return Blocker(
            Kind.SHAPE, mean.producer, f"a mean over data of rank {x.rank}", show(maker(mean).input.shape), x
        )
    if axes is None or (x.rank is None and not are_last(axes)):
        return Blocker(Kind.SHAPE, mean.producer, "an input of known rank", show(x.shape), x)
    if not axes or (len(axes) > 1 and not are_last(axes)):
        found = [axis + (x.rank or 0) for axis in axes]
        return Blocker(Kind.ATTRIBUTE, mean.producer, "the last axes, or a single one", f"axes={found}")
    if x.shape and any(x.shape[axis] == 0 for axis in axes):
        return Blocker(Kind.SHAPE, mean.producer, "elements to normalise", show(x.shape), x)
    return _covers_everything(pool, x) if (pool := mean.source("AveragePool")) else True


def _covers_everything(pool: Node, x: Value) -> Blocker | bool:
    kernel, spatial = pool.attribute("kernel_shape"), (x.shape or ())[2:]
    is_padded = any(pool.attribute("pads") or ()) or pool.attribute("auto_pad") not in ("NOTSET", "VALID")
    if kernel == spatial and not is_padded:
        return True
    found = "padding" if is_padded else f"kernel_shape={list(kernel)}"
    return Blocker(Kind.ATTRIBUTE, pool, f"one window over all of {show(spatial)}", found)


def affine_fits(x: Value, mean: Value, scale: Value | None, bias: Value | None) -> Blocker | bool:
    """Require a scale and bias that vary only along the normalised axes, and do not enlarge the result."""
    axes = axes_of(x, mean)
    if not axes or normalised_axes(x, mean) is not True:
        return True
    room = affine_shape(x, axes)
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
        as_it_is = are_last(axes) and value.shape == room[axes[0] :]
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


def affine_operands(x: Value, mean: Value, scale: Value | None, bias: Value | None) -> tuple[Operand, Operand]:
    """Return the scale and the bias as a fused node takes them: in x's type, and in the normalised axes' shape."""
    axes = axes_of(x, mean)
    assert axes is not None
    room = affine_shape(x, axes)
    shape = (1,) if room is None else tuple(room[axis] for axis in axes)

    def spread(value: Value | None) -> Operand:
        if value is None or value.constant is None:
            return value
        if value.element == x.element and value.shape == shape and are_last(axes):
            return value
        data = np.broadcast_to(value.constant, room or ()).reshape(shape)
        stored = (data, None) if value.element == x.element else cast_weights(data, None, x.element, mean.producer)
        if isinstance(stored, Blocker):
            raise Blocked(stored)
        return stored[0]

    return np.ones(shape, numpy_type(x.element)) if scale is None else spread(scale), spread(bias)
