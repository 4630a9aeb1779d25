"""Output shapes of the operators that compute with sizes. A rule that answers None leaves the node to onnx."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from workbench.graph import operators, sizes
from workbench.graph.dtypes import FLOATS, INTEGERS, NATIVE, element_type, numpy_type
from workbench.graph.facts import Fact, constant_fact
from workbench.graph.nodes import Node, Value
from workbench.graph.sizes import Dim, Shape
from workbench.graph.tensors import SMALL, Tensor

Facts = Sequence[Fact]
Rule = Callable[[Node, Facts], Fact | None]
RULES: dict[str, Rule] = {}
#: A Slice bound this far out means "to the end".
FAR = 2**31 - 1


def _rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def numbers(node: Node, given: Facts, name: str, default: Any = None) -> Any:
    """A list of sizes that is an attribute or an input: None if not even its length is known, `default` if absent."""
    if name in node.attributes:
        return node.attributes[name]
    names = node.signature.inputs if node.signature else ()
    if name not in names or node.operand(name) is None:
        return default
    fact = given[names.index(name)]
    known = sizes.static(fact.shape)
    if fact.content is None and known is not None and len(known) == 1 and known[0] <= SMALL:
        return (None,) * known[0]
    return fact.content


def owner(value: Value) -> str:
    """What a value's unknown sizes are called after. Bodies may use the same names for different values."""
    return value.name if value.graph.parent is None else f"{value.name}@{value.graph.id}"


def _shaped(node: Node, element: int, shape: Sequence[Dim | None] | None) -> Fact:
    if shape is None:
        return Fact(element)
    name = owner(node.output)
    return Fact(element, tuple(sizes.unknown(name, axis) if size is None else size for axis, size in enumerate(shape)))


def _axes(axes: Any, rank: int) -> list[int] | None:
    if axes is None or not all(isinstance(axis, int) and -rank <= axis < rank for axis in axes):
        return None
    return [axis % rank for axis in axes]


@_rule("Identity")
def _identity(node: Node, given: Facts) -> Fact:
    return given[0]


@_rule(*operators.UNARY, "Softmax", "LogSoftmax", "LayerNormalization", "BatchNormalization", "Trilu")
@_rule(*(f"com.microsoft.{op}" for op in ("Gelu", "FastGelu", "BiasGelu", "SkipLayerNormalization")))
def _same(node: Node, given: Facts) -> Fact:
    return Fact(given[0].element, given[0].shape)


@_rule("ai.onnx.ml.Scaler", "ai.onnx.ml.Normalizer")
def _same_as_float(node: Node, given: Facts) -> Fact:
    return Fact(TensorProto.FLOAT, given[0].shape)


@_rule("ai.onnx.ml.LinearRegressor")
def _regressor(node: Node, given: Facts) -> Fact:
    return _shaped(node, TensorProto.FLOAT, [None, node.attributes.get("targets", 1)])


@_rule("RMSNormalization")
def _like_scale(node: Node, given: Facts) -> Fact:
    return Fact(given[1].element, given[0].shape)


@_rule("Cast", "CastLike")
def _cast(node: Node, given: Facts) -> Fact:
    element = node.attributes.get("to", 0) if node.op == "Cast" else given[1].element
    element, tensor = element if element in TensorProto.DataType.values() else 0, given[0].tensor
    if tensor is not None and element == tensor.element:
        return given[0]
    if tensor is not None and tensor.size <= SMALL and {element, tensor.element} <= NATIVE:
        with np.errstate(all="ignore"):
            cast = tensor.array.astype(numpy_type(element))
        # What a float outside an integer type's range becomes is up to the runtime.
        if not (element in INTEGERS and tensor.element in FLOATS) or np.array_equal(cast, np.trunc(tensor.array)):
            return constant_fact(Tensor(cast))
    return Fact(element, given[0].shape)


# By the specification a slope cannot enlarge the data, but onnxruntime lets it.
@_rule(*operators.BROADCASTING, "PRelu")
def _broadcast(node: Node, given: Facts) -> Fact:
    if node.op in operators.COMPARISONS:
        element: int = TensorProto.BOOL
    else:
        element = given[0].element if node.op == "Pow" else given[-1].element or given[node.op == "Where"].element
    return Fact(element, sizes.broadcast(*(fact.shape for fact in given)))


@_rule("Shape")
def _shape(node: Node, given: Facts) -> Fact:
    if given[0].shape is None:
        return _shaped(node, TensorProto.INT64, [None])
    part = given[0].shape[node.attributes.get("start", 0) : node.attributes.get("end")]
    return Fact(TensorProto.INT64, (len(part),), part)


@_rule("Size")
def _size(node: Node, given: Facts) -> Fact:
    return Fact(TensorProto.INT64, (), None if given[0].shape is None else (sizes.product(given[0].shape),))


@_rule("Transpose")
def _transpose(node: Node, given: Facts) -> Fact:
    shape, perm = given[0].shape, node.attributes.get("perm")
    if shape is None:
        return _shaped(node, given[0].element, perm and [None] * len(perm))
    return Fact(given[0].element, shape[::-1] if perm is None else tuple(shape[axis] for axis in perm))


@_rule("Unsqueeze")
def _unsqueeze(node: Node, given: Facts) -> Fact:
    shape, listed = given[0].shape, numbers(node, given, "axes")
    if shape is None or listed is None or (axes := _axes(listed, len(shape) + len(listed))) is None:
        return Fact(given[0].element)
    result = list(shape)
    for axis in sorted(axes):
        result.insert(axis, 1)
    return Fact(given[0].element, tuple(result))


@_rule("Squeeze")
def _squeeze(node: Node, given: Facts) -> Fact:
    shape, listed = given[0].shape, numbers(node, given, "axes", ())
    if listed == ():
        # Without axes it drops whichever sizes are 1 at run time.
        known = sizes.static(shape)
        return Fact(given[0].element, None if known is None else tuple(size for size in known if size != 1))
    if shape is None or (axes := _axes(listed, len(shape))) is None:
        return Fact(given[0].element)
    return Fact(given[0].element, tuple(size for axis, size in enumerate(shape) if axis not in axes))


@_rule("Flatten")
def _flatten(node: Node, given: Facts) -> Fact:
    shape, axis = given[0].shape, node.attributes.get("axis", 1)
    halves = [None, None] if shape is None else [sizes.product(shape[:axis]), sizes.product(shape[axis:])]
    return _shaped(node, given[0].element, halves)


@_rule("Reshape")
def _reshape(node: Node, given: Facts) -> Fact:
    old, target = given[0].shape, numbers(node, given, "shape")
    if target is None:
        return Fact(given[0].element)
    result: list[Dim | None] = []
    for axis, size in enumerate(target):
        if size == 0 and not node.attributes.get("allowzero"):
            result.append(None if old is None else old[axis])
        else:
            # A computed size that may be -1 at run time says nothing, unless it is known to be some axis's size.
            result.append(size if size is not None and (sizes.non_negative(size) or size in (old or ())) else None)
    if old is not None and result.count(None) == 1:
        rest = sizes.product(size for size in result if size is not None)
        result[result.index(None)] = sizes.quotient(sizes.product(old), rest) if rest != 0 else None
    return _shaped(node, given[0].element, result)


@_rule("Expand")
def _expand(node: Node, given: Facts) -> Fact:
    target = _shaped(node, 0, numbers(node, given, "shape")).shape
    return Fact(given[0].element, sizes.broadcast(given[0].shape, target))


@_rule("ConstantOfShape")
def _constant_of_shape(node: Node, given: Facts) -> Fact:
    fill = node.attributes.get("value")
    return _shaped(node, TensorProto.FLOAT if fill is None else element_type(fill.dtype), numbers(node, given, "input"))


@_rule("Range")
def _range(node: Node, given: Facts) -> Fact:
    start, limit, delta = (fact.content[0] if fact.content else None for fact in given)
    if start is None or limit is None or not isinstance(delta, int) or delta <= 0:
        return _shaped(node, given[0].element, [None])
    return Fact(given[0].element, (sizes.quotient(sizes.maximum(limit - start, 0) + (delta - 1), delta),))


@_rule("Tile")
def _tile(node: Node, given: Facts) -> Fact | None:
    shape, repeats = given[0].shape, numbers(node, given, "repeats")
    if shape is None or repeats is None:
        return None
    return _shaped(node, given[0].element, [None if n is None else size * n for size, n in zip(shape, repeats)])


@_rule("Concat")
def _concat(node: Node, given: Facts) -> Fact:
    shapes = [fact.shape for fact in given if fact.shape is not None]
    if not shapes or len({len(shape) for shape in shapes}) > 1:
        return Fact(given[0].element)
    # Runtimes let an empty operand have any sizes, so a static size is the better witness only if all agree on it.
    shapes = [shape for shape in shapes if 0 not in shape] or shapes
    result: list[Dim | None] = [next((s for s in column if isinstance(s, int)), column[0]) for column in zip(*shapes)]
    axis = node.attributes.get("axis", 1)
    lengths = [fact.shape[axis] for fact in given if fact.shape is not None]
    result[axis] = sum(lengths) if len(lengths) == len(given) else None
    return _shaped(node, given[0].element, result)


@_rule("SplitToSequence")
def _split_to_sequence(node: Node, given: Facts) -> Fact | None:
    # Given one length for all parts, onnx ignores keepdims=0 and onnxruntime obeys it.
    doubtful = node.operand("split") and not node.attributes.get("keepdims", 1) and given[0].element
    parts = helper.make_tensor_type_proto(given[0].element, None)
    return Fact(container=helper.make_sequence_type_proto(parts).SerializeToString()) if doubtful else None


@_rule("Gather")
def _gather(node: Node, given: Facts) -> Fact:
    data, indices = given[0].shape, given[1].shape
    if data is None or indices is None:
        return Fact(given[0].element)
    axis = node.attributes.get("axis", 0) % len(data)
    return Fact(given[0].element, data[:axis] + indices + data[axis + 1 :])


def _bound(index: Dim | None, size: Dim) -> Dim | None:
    """A forward Slice's start or end, counted from the front and clamped to the axis."""
    if index is None:
        return None
    if isinstance(index, int) and abs(index) >= FAR:
        return size if index > 0 else 0
    if index == size or index == 0:
        return index
    if index == -size:
        return 0
    if sizes.non_negative(index):
        return sizes.minimum(index, size)
    return sizes.maximum(size + index, 0) if isinstance(index, int) else None


def slices(node: Node, given: Facts) -> list[tuple[int, Dim | None, Dim | None, Dim | None]] | None:
    """A Slice's axis, start, end and step for each axis that it cuts."""
    starts, ends, shape = numbers(node, given, "starts"), numbers(node, given, "ends"), given[0].shape
    if shape is None or starts is None or ends is None:
        return None
    axes = _axes(numbers(node, given, "axes", range(len(starts))), len(shape))
    steps = numbers(node, given, "steps", (1,) * len(starts))
    return None if axes is None or steps is None else list(zip(axes, starts, ends, steps, strict=True))


def python_slice(start: int, end: int, step: int, size: int) -> slice:
    """ONNX clamps a backward Slice's start to the first element, where Python would give nothing."""
    if step < 0 and end >= FAR:
        raise ValueError("runtimes disagree about a backward Slice to the largest integer")
    return slice(max(start, -size) if step < 0 else start, end, step)


@_rule("Slice")
def _slice(node: Node, given: Facts) -> Fact:
    shape, cuts = given[0].shape, slices(node, given)
    if shape is None or cuts is None:
        return _shaped(node, given[0].element, shape and [None] * len(shape))
    result: list[Dim | None] = list(shape)
    for axis, start, end, step in cuts:
        size, result[axis] = shape[axis], None
        if isinstance(start, int) and isinstance(end, int) and isinstance(step, int) and (step > 0 or end < FAR):
            if isinstance(size, int):
                result[axis] = len(range(size)[python_slice(start, end, step, size)])
                continue
            if step == -1 and (start == -1 or start >= FAR) and end <= -FAR:
                result[axis] = size
        low, high = _bound(start, size), _bound(end, size)
        if isinstance(step, int) and step > 0 and low is not None and high is not None:
            length = high if low == 0 else sizes.maximum(high - low, 0)
            result[axis] = sizes.quotient(length + (step - 1), step)
    return _shaped(node, given[0].element, result)


@_rule("Pad")
def _pad(node: Node, given: Facts) -> Fact:
    shape, pads = given[0].shape, numbers(node, given, "pads")
    axes = None if shape is None else _axes(numbers(node, given, "axes", range(len(shape))), len(shape))
    if shape is None or pads is None or axes is None:
        return _shaped(node, given[0].element, shape and [None] * len(shape))
    result: list[Dim | None] = list(shape)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        result[axis] = None if before is None or after is None else shape[axis] + before + after
    return _shaped(node, given[0].element, result)


@_rule("MatMul")
def _matmul(node: Node, given: Facts) -> Fact:
    a, b = given[0].shape, given[1].shape
    element = given[0].element or given[1].element
    if not a or not b:
        return Fact(element)
    batch = sizes.broadcast(a[:-2], b[:-2]) or ()
    return Fact(element, batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ()))


@_rule(*operators.REDUCTIONS)
def _reduce(node: Node, given: Facts) -> Fact:
    shape, listed, keep = given[0].shape, numbers(node, given, "axes", ()), node.attributes.get("keepdims", 1)
    if shape is None or (axes := _axes(listed, len(shape))) is None:
        return _shaped(node, given[0].element, [None] * len(shape) if shape is not None and keep else None)
    if not axes and not node.attributes.get("noop_with_empty_axes"):
        axes = list(range(len(shape)))
    return Fact(given[0].element, tuple(1 if i in axes else n for i, n in enumerate(shape) if keep or i not in axes))


@_rule("Conv", "ConvTranspose")
def _conv(node: Node, given: Facts) -> Fact | None:
    x, weights, written = given[0].shape, sizes.static(given[1].shape), node.attributes
    mode = written.get("auto_pad", "NOTSET")
    if weights is None or "output_shape" in written or (node.op == "ConvTranspose" and mode != "NOTSET"):
        return None
    count = len(weights) - 2
    channels = weights[0] if node.op == "Conv" else weights[1] * written.get("group", 1)
    if x is None:
        return _shaped(node, given[0].element or given[1].element, [None, channels, *[None] * count])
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


@_rule("MaxPool", "AveragePool", "LpPool")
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
    return _shaped(node, given[0].element, result)


@_rule("Resize", "Upsample")
def _resize(node: Node, given: Facts) -> Fact | None:
    shape, written = given[0].shape, node.attributes
    if shape is None or "axes" in written or written.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    if wanted := numbers(node, given, "sizes"):
        return _shaped(node, given[0].element, wanted)
    tensor = given[1 if len(given) == 2 else 2].tensor if len(given) > 1 else None
    scales = written.get("scales") or (tensor.array.tolist() if tensor else ())
    if len(scales) != len(shape) or written.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return _shaped(node, given[0].element, [None] * len(shape))

    def scaled(size: Dim, scale: float) -> Dim | None:
        # onnxruntime multiplies in float32, which may round up to a whole number that the exact product falls short of.
        if isinstance(size, int):
            return int(size * scale) if int(size * scale) == int(np.float32(size) * np.float32(scale)) else None
        return size * int(scale) if float(scale).is_integer() else None

    return _shaped(node, given[0].element, list(map(scaled, shape, scales)))


@_rule("Attention")
def _attention(node: Node, given: Facts) -> Fact | None:
    q, v = given[0].shape, given[2].shape
    if q is None or v is None:
        return None
    if len(q) == 4:
        return Fact(given[0].element, (*q[:3], v[3]))
    heads, shared = node.attributes.get("q_num_heads", 1), node.attributes.get("kv_num_heads", 1)
    return Fact(given[0].element, (*q[:2], sizes.quotient(v[2], shared) * heads))
