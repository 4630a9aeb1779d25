"""Shape rules for operators that slide a window over their input, or resample it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from workbench.graph.data import sizes
from workbench.graph.data.facts import Fact
from workbench.graph.data.sizes import Dim, Shape
from workbench.graph.inference.shapes.registry import Facts, known_axes, numbers, outputs_rule, shape_rule, shaped
from workbench.graph.nodes import Node


@shape_rule("Conv", "ConvTranspose")
def _conv(node: Node, given: Facts) -> Fact | None:
    x, weights, written = given[0].shape, sizes.static(given[1].shape), node.attributes
    mode = written.get("auto_pad", "NOTSET")
    if node.op == "ConvTranspose" and mode != "NOTSET" and any(written.get("output_padding", ())):
        # onnx adds that to the size, and onnxruntime does not.
        return shaped(node, given[0].element, x and [x[0], *[None] * (len(x) - 1)])
    if "output_shape" in written:
        # onnx drops an axis where the requested size is smaller than the input's.
        channels = given[1].shape[1] * written.get("group", 1) if given[1].shape else None
        return shaped(node, given[0].element, x and [x[0], channels, *written["output_shape"][2 - len(x) :]])
    if weights is None or (node.op == "ConvTranspose" and mode != "NOTSET"):
        return None
    count = len(weights) - 2
    channels = weights[0] if node.op == "Conv" else weights[1] * written.get("group", 1)
    if x is None:
        return shaped(node, given[0].element or given[1].element, [None, channels, *[None] * count])
    pads = written.get("pads", (0,) * 2 * count) if mode == "NOTSET" else (0,) * 2 * count
    result: Shape = (x[0], channels)
    for i, size in enumerate(x[2:]):
        stride = written.get("strides", (1,) * count)[i]
        span = (weights[2 + i] - 1) * written.get("dilations", (1,) * count)[i] + 1 - pads[i] - pads[i + count]
        if node.op == "ConvTranspose":
            result += ((size - 1) * stride + span + written.get("output_padding", (0,) * count)[i],)
        else:
            result += (sizes.floor_quotient(size - (1 if mode.startswith("SAME") else span), stride) + 1,)
    return Fact(given[0].element, result)


class _Window(NamedTuple):
    """How a pooling slides along one axis."""

    #: The input size that exactly one window covers, once the padding is taken off.
    span: int
    stride: int
    dilation: int

    def may_overhang(self, size: Dim | None) -> bool:
        """Return True if the input may be shorter than the window, and onnxruntime still compute a result for it."""
        if size is not None and sizes.non_negative(size - self.span):
            return False
        # A dynamic size is at least 1, since poolings refuse an empty axis. With a stride of 1 no window is started.
        return isinstance(size, int) or (self.span > 1 and self.stride > 1)


def _windows(node: Node, pads: Sequence[int] | None = None) -> Iterator[_Window]:
    written = node.attributes
    count, mode = len(written["kernel_shape"]), written.get("auto_pad", "NOTSET")
    pads = pads or (written.get("pads") if mode == "NOTSET" else None) or (0,) * 2 * count
    for i, length in enumerate(written["kernel_shape"]):
        stride, dilation = ((written.get(name) or (1,) * count)[i] for name in ("strides", "dilations"))
        span = 1 if mode.startswith("SAME") else (length - 1) * dilation + 1 - pads[i] - pads[i + count]
        yield _Window(span, stride, dilation)


def may_overhang(pool: Node, shape: Shape | None, pads: Sequence[int] | None = None) -> bool:
    """Return True if an input of this shape may be shorter than the kernel, with these pads or the node's own.

    The specification gives no result for such an input. onnxruntime computes one from a partial window.
    """
    spatial = itertools.chain((shape or ())[2:], itertools.repeat(None))
    return any(window.may_overhang(size) for window, size in zip(_windows(pool, pads), spatial))


@shape_rule("AveragePool", "LpPool")
def _pool(node: Node, given: Facts) -> Fact | None:
    shape, written = given[0].shape, node.attributes
    if not shape:
        return None
    keeps_size = written.get("auto_pad", "NOTSET").startswith("SAME")
    result: list[Dim | None] = list(shape[:2])
    for size, window in zip(shape[2:], _windows(node), strict=True):
        # onnx and onnxruntime count differently where a window starts in the padding, or is larger than the data.
        doubtful = (written.get("ceil_mode") and window.stride > 1) or (keeps_size and window.dilation > 1)
        known = not doubtful and not window.may_overhang(size)
        result.append(sizes.floor_quotient(size - window.span, window.stride) + 1 if known else None)
    return shaped(node, given[0].element, result)


@outputs_rule("MaxPool")
def _max_pool(node: Node, given: Facts) -> list[Fact] | None:
    """The indices have the shape of the result."""
    fact = _pool(node, given)
    return None if fact is None else [fact, *(Fact(TensorProto.INT64, fact.shape) for _ in node.outputs[1:])]


@shape_rule("Resize", "Upsample")
def _resize(node: Node, given: Facts) -> Fact:
    shape, written = given[0].shape, node.attributes
    if shape is None:
        return Fact(given[0].element)
    if "axes" in written or written.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        # onnx and onnxruntime round these differently.
        axes = known_axes(written.get("axes"), len(shape)) or range(len(shape))
        return shaped(node, given[0].element, [None if axis in axes else size for axis, size in enumerate(shape)])
    if wanted := numbers(node, given, "sizes"):
        return shaped(node, given[0].element, wanted)
    tensor = given[1 if len(given) == 2 else 2].tensor if len(given) > 1 else None
    scales = written.get("scales") or (tensor.array.tolist() if tensor else ())
    if len(scales) != len(shape) or written.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return shaped(node, given[0].element, [None] * len(shape))

    def scaled(size: Dim, scale: float) -> Dim | None:
        # onnxruntime multiplies in float32, which may round up to a whole number that the exact product falls short of.
        if isinstance(size, int):
            return int(size * scale) if int(size * scale) == int(np.float32(size) * np.float32(scale)) else None
        return size * int(scale) if float(scale).is_integer() else None

    return shaped(node, given[0].element, list(map(scaled, shape, scales)))
