"""Shape rules for operators that slide a window over their input, or resample it."""

from __future__ import annotations

import numpy as np

from workbench.graph.data import sizes
from workbench.graph.data.facts import Fact
from workbench.graph.data.sizes import Dim, Shape
from workbench.graph.inference.shapes.registry import Facts, known_axes, numbers, shape_rule, shaped
from workbench.graph.nodes import Node


@shape_rule("Conv", "ConvTranspose")
def _conv(node: Node, given: Facts) -> Fact | None:
    x, weights, written = given[0].shape, sizes.static(given[1].shape), node.attributes
    mode = written.get("auto_pad", "NOTSET")
    if node.op == "ConvTranspose" and mode != "NOTSET" and any(written.get("output_padding", ())):
        # onnx adds that to the size, and onnxruntime does not.
        return shaped(node, given[0].element, x and [x[0], *[None] * (len(x) - 1)])
    if weights is None or "output_shape" in written or (node.op == "ConvTranspose" and mode != "NOTSET"):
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


@shape_rule("MaxPool", "AveragePool", "LpPool")
def _pool(node: Node, given: Facts) -> Fact | None:
    shape, written = given[0].shape, node.attributes
    if not shape:
        return None
    count, mode = len(shape) - 2, written.get("auto_pad", "NOTSET")
    pads = written.get("pads", (0,) * 2 * count) if mode == "NOTSET" else (0,) * 2 * count
    result: list[Dim | None] = list(shape[:2])
    for i, size in enumerate(shape[2:]):
        stride, dilation = (written.get(name, (1,) * count)[i] for name in ("strides", "dilations"))
        span = (written.get("kernel_shape", ())[i] - 1) * dilation + 1 - pads[i] - pads[i + count]
        room = size - (1 if mode.startswith("SAME") else span)
        # onnx and onnxruntime count differently where a window starts in the padding, or is larger than the data.
        doubtful = (written.get("ceil_mode") and stride > 1) or (mode.startswith("SAME") and dilation > 1)
        fits = not isinstance(room, int) or room >= 0
        result.append(sizes.floor_quotient(room, stride) + 1 if fits and not doubtful else None)
    return shaped(node, given[0].element, result)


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
