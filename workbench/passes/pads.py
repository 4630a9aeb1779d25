"""Rules that fold a Pad or a Slice into the padding of a convolution or pooling."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.graph.data.dtypes import FLOATS, Array
from workbench.graph.data.facts import show
from workbench.graph.data.sizes import Dim, Shape
from workbench.graph.inference.shapes.slices import FAR, python_slice
from workbench.graph.inference.shapes.windows import may_overhang
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import maker
from workbench.passes.conv_inputs import source_axes
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Term, either, formula, like, op


def _padded(x: Term, pads: Term, fill: Term, axes: Term) -> Term:
    """A Pad, whose result a model with the channels last transposes."""
    padded = op.Pad(x, mode="constant", pads=pads, constant_value=fill, axes=axes).shared().named("padded")
    return either(padded, op.Transpose(padded))


def _all_pads(padded: Value, pads: tuple[int, ...], root: Value) -> Array:
    """The padding before and after every axis of the root's input, as two rows."""
    full = np.reshape(pads, (2, -1))
    if (axes := maker(padded).attribute("axes")) is not None:
        listed, full = full, np.zeros((2, padded.rank or 0), np.int64)
        full[:, list(axes)] = listed
    return full[:, source_axes(maker(root).input.source("Transpose"), full.shape[1])]


def spatial_padding(padded: Value, pads: tuple[int, ...], root: Value) -> Blocker | bool:
    if padded.rank is None and maker(padded).operand("axes"):
        return Blocker(Kind.SHAPE, padded.producer, "a known rank, to place the axes", show(padded.shape), padded)
    node, full = maker(root), _all_pads(padded, pads, root)
    if full[:, :2].any() or (full < 0).any():
        return Blocker(Kind.ATTRIBUTE, padded.producer, "padding that only adds to spatial axes", f"pads={list(pads)}")
    if node.attribute("auto_pad") not in ("NOTSET", "VALID"):
        return Blocker(Kind.ATTRIBUTE, node, "explicit pads", f"auto_pad={node.attribute('auto_pad')!r}")
    return True


def _total_pads(padded: Value, pads: tuple[int, ...], root: Value) -> list[int]:
    node, extra = maker(root), _all_pads(padded, pads, root)[:, 2:].ravel()
    own = node.attribute("pads") if node.attribute("auto_pad") == "NOTSET" else None
    return [int(pad) for pad in extra + (own or 0)]


def _self_padding(x: Value, padded: Value, pads: tuple[int, ...], root: Value) -> Term:
    counting = {"count_include_pad": 1} if root.source("AveragePool") else {}
    moved = maker(root).input.source("Transpose")
    return like(
        maker(root), like(moved, x) if moved else x, pads=_total_pads(padded, pads, root), auto_pad=None, **counting
    )


def _unpadded_shape(x: Value, reader: Node) -> Shape | None:
    return x.shape and tuple(x.shape[axis] for axis in source_axes(reader.input.source("Transpose"), len(x.shape)))


def _fill(fill: Any) -> float:
    return float(np.ravel(0 if fill is None else fill)[0])


@rule
def pad_conv(x: Term, w: Term, pads: Term, fill: Term, axes: Term, b: Term = ABSENT) -> Rewrite:
    """Fold a Pad with zeros into the `pads` of the Conv after it.

    A Conv pads with zeros too, and a Transpose may stand between them. The rule holds back for other modes and fill
    values, for negative pads, for padded batch or channel axes, and for a Conv whose `auto_pad` computes the padding.
    """

    def zeros(padded: Value, fill: Any) -> Blocker | bool:
        return _fill(fill) == 0 or Blocker(Kind.CONSTANT, padded.producer, "a fill value of 0", formula(fill))

    return Rewrite(
        find=op.Conv(_padded(x, pads, fill, axes), w, b), where=[zeros, spatial_padding], replace=_self_padding
    )


def _trimmed(size: Dim, start: int, end: int) -> tuple[int, int] | None:
    """Return how many elements a Slice drops from each end of an axis, or None if that is not fixed."""
    if isinstance(size, int):
        kept = range(size)[python_slice(start, end, 1, size)]
        return (kept.start, size - kept.stop) if kept else None
    # Trimming could leave nothing of a short axis, and a Conv refuses an input that is shorter than its kernel.
    return (0, 0) if start == 0 and end >= FAR else None


@rule
def crop_conv(starts: Term, ends: Term, axes: Term, steps: Term) -> Rewrite:
    """Fold a Slice that trims the border of a Conv's result into the Conv's `pads`.

    With a stride of 1, each row of padding less is one row of the result less. TensorFlow's dilated convolutions and
    causal ones pad too much and trim afterwards. The rule holds back if the Slice trims more than was padded, has
    steps, or trims an axis that is dynamic, strided or not spatial.
    """

    def trimmed(conv: Node, moved: Node, starts: Any, ends: Any, axes: Any, steps: Any) -> Term | Blocker:
        pads, shape = np.reshape(conv.attribute("pads"), (2, -1)), conv.output.shape or ()
        strides = conv.attribute("strides") or [1] * pads.shape[1]
        if set(steps or [1]) != {1}:
            return Blocker(Kind.ATTRIBUTE, None, "steps of 1", f"steps={list(steps)}")
        for sliced, start, end in zip(axes or range(len(starts)), starts, ends):
            axis = source_axes(moved, len(shape))[sliced]
            if (cut := _trimmed(shape[axis], start, end)) is None:
                return Blocker(Kind.SHAPE, None, f"a fixed part of axis {axis}", show(shape), conv.output)
            if not any(cut):
                continue
            if axis < 2 or strides[axis - 2] != 1 or (pads[:, axis - 2] < cut).any():
                expected = "a Slice of no more than the padding, along spatial axes with a stride of 1"
                return Blocker(Kind.ATTRIBUTE, None, expected, f"{cut[0]} and {cut[1]} cut from axis {axis}")
            pads[:, axis - 2] -= cut
        cropped = like(conv, pads=pads.ravel().tolist())
        return like(moved, cropped) if moved else cropped

    def is_padded(y: Value) -> bool:
        """A Conv with explicit pads, whose rank is known."""
        return bool(y.shape) and any(maker(y).attribute("pads") or ()) and maker(y).attribute("auto_pad") == "NOTSET"

    conv = op.Conv(...).where(is_padded).named("conv")
    result = either(conv, op.Transpose(conv).named("moved"))
    return Rewrite(op.Slice(result, starts=starts, ends=ends, axes=axes, steps=steps), trimmed)


def _never_negative(value: Value) -> bool:
    clip = value.source("Clip")
    bounds = [clip.attribute(name) for name in ("min", "max")] if clip else [None]
    clipped = bounds[0] is not None and all(
        bound is None or (isinstance(bound, int | float) and bound >= 0) for bound in bounds
    )
    # The Abs of the lowest integer is negative.
    sources = ("Relu", "Sigmoid", "HardSigmoid", *(["Abs"] if value.element in FLOATS else []))
    return clipped or value.source(*sources) is not None


@rule
def pad_pool(x: Term, pads: Term, fill: Term, axes: Term) -> Rewrite:
    """Fold a Pad into the `pads` of the AveragePool or MaxPool after it.

    An AveragePool is set to count the padded zeros, so the rule holds back if its padded input may be shorter than the
    kernel. A MaxPool ignores its own padding, so the rule holds back unless the fill value can never be the maximum:
    -inf, or 0 after an operator whose results are never negative.
    """

    def same_windows(x: Value, padded: Value, pads: tuple[int, ...], fill: Any, root: Value) -> Blocker | bool:
        node = maker(root)
        if node.op == "MaxPool" and not (_fill(fill) == -np.inf or (_fill(fill) == 0 and _never_negative(x))):
            return Blocker(
                Kind.CONSTANT, padded.producer, "a fill value that cannot be the maximum", formula(_fill(fill))
            )
        if node.op == "AveragePool" and _fill(fill) != 0:
            return Blocker(Kind.CONSTANT, padded.producer, "a fill value of 0", formula(_fill(fill)))
        averages_pads = node.op == "AveragePool" and any(node.attribute("pads") or ())
        uncounted = averages_pads and not node.attribute("count_include_pad")
        dilated = set(node.attribute("dilations") or [1]) != {1}
        if uncounted or dilated or node.attribute("ceil_mode") or len(node.results) > 1:
            return Blocker(
                Kind.ATTRIBUTE, node, "a pooling without uncounted pads, ceil_mode, dilations or indices", "one of them"
            )
        total = _total_pads(padded, pads, root) if spatial_padding(padded, pads, root) is True else []
        if any(pad >= size for pad, size in zip(total, node.attribute("kernel_shape") * 2)):
            return Blocker(Kind.ATTRIBUTE, node, "pads smaller than the kernel", f"pads={total}")
        if node.op == "AveragePool" and total and may_overhang(node, _unpadded_shape(x, node), total):
            # The partial window would be divided by another count.
            return Blocker(Kind.SHAPE, node, "an input that is never shorter than the kernel", show(x.shape), x)
        return True

    padded = _padded(x, pads, fill, axes)
    spellings = [op.AveragePool(padded), op.MaxPool(padded)]
    return Rewrite(find=spellings, where=[spatial_padding, same_windows], replace=_self_padding)
