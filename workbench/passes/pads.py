"""Rules that fold a Pad into the padding of the convolution or pooling after it."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.graph.data.dtypes import FLOATS, Array
from workbench.graph.data.facts import show
from workbench.graph.inference.shapes.windows import may_overhang
from workbench.graph.nodes import Value
from workbench.graph.operands import maker
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Term, formula, like, op


def _padded(x: Term, pads: Term, fill: Term, axes: Term) -> Term:
    return op.Pad(x, mode="constant", pads=pads, constant_value=fill, axes=axes).shared().named("padded")


def _all_pads(padded: Value, pads: tuple[int, ...]) -> Array:
    """The padding before and after every axis, as two rows."""
    axes = maker(padded).attribute("axes")
    if axes is None:
        return np.reshape(pads, (2, -1))
    full = np.zeros((2, padded.rank or 0), np.int64)
    full[:, list(axes)] = np.reshape(pads, (2, -1))
    return full


def spatial_padding(padded: Value, pads: tuple[int, ...], root: Value) -> Blocker | bool:
    if padded.rank is None and maker(padded).operand("axes"):
        return Blocker(Kind.SHAPE, padded.producer, "a known rank, to place the axes", show(padded.shape), padded)
    node, full = maker(root), _all_pads(padded, pads)
    if full[:, :2].any() or (full < 0).any():
        return Blocker(Kind.ATTRIBUTE, padded.producer, "padding that only adds to spatial axes", f"pads={list(pads)}")
    if node.attribute("auto_pad") not in ("NOTSET", "VALID"):
        return Blocker(Kind.ATTRIBUTE, node, "explicit pads", f"auto_pad={node.attribute('auto_pad')!r}")
    return True


def _total_pads(padded: Value, pads: tuple[int, ...], root: Value) -> list[int]:
    node, extra = maker(root), _all_pads(padded, pads)[:, 2:].ravel()
    own = node.attribute("pads") if node.attribute("auto_pad") == "NOTSET" else None
    return [int(pad) for pad in extra + (own or 0)]


def _self_padding(x: Value, padded: Value, pads: tuple[int, ...], root: Value) -> Term:
    counting = {"count_include_pad": 1} if root.source("AveragePool") else {}
    return like(maker(root), x, pads=_total_pads(padded, pads, root), auto_pad=None, **counting)


def _fill(fill: Any) -> float:
    return float(np.ravel(0 if fill is None else fill)[0])


@rule
def pad_conv(x: Term, w: Term, pads: Term, fill: Term, axes: Term, b: Term = ABSENT) -> Rewrite:
    """Fold a Pad with zeros into the `pads` of the Conv after it.

    A Conv pads with zeros too. The rule holds back for other modes and fill values, for negative pads, for padded batch
    or channel axes, and for a Conv whose `auto_pad` computes the padding.
    """

    def zeros(padded: Value, fill: Any) -> Blocker | bool:
        return _fill(fill) == 0 or Blocker(Kind.CONSTANT, padded.producer, "a fill value of 0", formula(fill))

    return Rewrite(
        find=op.Conv(_padded(x, pads, fill, axes), w, b), where=[zeros, spatial_padding], replace=_self_padding
    )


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
        if node.op == "AveragePool" and total and may_overhang(node, x.shape, total):
            # The partial window would be divided by another count.
            return Blocker(Kind.SHAPE, node, "an input that is never shorter than the kernel", show(x.shape), x)
        return True

    padded = _padded(x, pads, fill, axes)
    spellings = [op.AveragePool(padded), op.MaxPool(padded)]
    return Rewrite(find=spellings, where=[spatial_padding, same_windows], replace=_self_padding)
