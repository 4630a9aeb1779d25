"""Shape rules for operators that keep, broadcast, rearrange or reduce their axes."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, INTEGERS, NATIVE, element_type, numpy_type
from workbench.graph.data.facts import Fact, constant_fact
from workbench.graph.data.sizes import Dim
from workbench.graph.data.tensors import SMALL, Tensor
from workbench.graph.inference.shapes.registry import Facts, known_axes, numbers, outputs_rule, shape_rule, shaped
from workbench.graph.nodes import Node


@shape_rule("Identity")
def _identity(node: Node, given: Facts) -> Fact:
    return given[0]


@shape_rule(*operators.UNARY, "Softmax", "LogSoftmax", "LayerNormalization", "BatchNormalization", "Trilu")
@shape_rule("RotaryEmbedding", "com.microsoft.RotaryEmbedding")
@shape_rule(*(f"com.microsoft.{op}" for op in ("Gelu", "FastGelu", "BiasGelu", "QuickGelu")))
def _same(node: Node, given: Facts) -> Fact:
    return Fact(given[0].element, given[0].shape)


@outputs_rule("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_norm(node: Node, given: Facts) -> list[Fact]:
    """The outputs are the result, two statistics that only training uses, and the sum."""
    same = Fact(given[0].element, given[0].shape)
    return [same, Fact(TensorProto.FLOAT), Fact(TensorProto.FLOAT), same][: len(node.outputs)]


@shape_rule("ai.onnx.ml.Scaler", "ai.onnx.ml.Normalizer")
def _same_as_float(node: Node, given: Facts) -> Fact:
    return Fact(TensorProto.FLOAT, given[0].shape)


@shape_rule("ai.onnx.ml.LinearRegressor")
def _regressor(node: Node, given: Facts) -> Fact:
    return shaped(node, TensorProto.FLOAT, [None, node.attributes.get("targets", 1)])


@shape_rule("RMSNormalization", "SimplifiedLayerNormalization")
def _like_scale(node: Node, given: Facts) -> Fact:
    return Fact(given[1].element, given[0].shape)


@shape_rule("Cast", "CastLike")
def _cast(node: Node, given: Facts) -> Fact:
    element = node.attributes.get("to", 0) if node.op == "Cast" else given[1].element
    element, tensor = element if element in TensorProto.DataType.values() else 0, given[0].tensor
    if tensor is not None and element == tensor.element:
        return given[0]
    # onnxruntime rounds twice from float64 to float16, and numpy once.
    rounds_twice = (given[0].element, element) == (TensorProto.DOUBLE, TensorProto.FLOAT16)
    if tensor is not None and tensor.size <= SMALL and not rounds_twice and {element, tensor.element} <= NATIVE:
        with np.errstate(all="ignore"):
            cast = tensor.array.astype(numpy_type(element))
        # What a float outside an integer type's range becomes is up to the runtime.
        if not (element in INTEGERS and tensor.element in FLOATS) or np.array_equal(cast, np.trunc(tensor.array)):
            return constant_fact(Tensor(cast))
    return Fact(element, given[0].shape)


# By the specification a slope cannot enlarge the data, but onnxruntime lets it.
@shape_rule(*operators.BROADCASTING, "PRelu")
def _broadcast(node: Node, given: Facts) -> Fact:
    if node.op in operators.COMPARISONS:
        element: int = TensorProto.BOOL
    else:
        element = (
            given[0].element if node.op == "Pow" else given[-1].element or given[1 if node.op == "Where" else 0].element
        )
    return Fact(element, sizes.broadcast(*(fact.shape for fact in given)))


@shape_rule("Shape")
def _shape(node: Node, given: Facts) -> Fact:
    if given[0].shape is None:
        return shaped(node, TensorProto.INT64, [None])
    part = given[0].shape[node.attributes.get("start", 0) : node.attributes.get("end")]
    return Fact(TensorProto.INT64, (len(part),), part)


@shape_rule("Size")
def _size(node: Node, given: Facts) -> Fact:
    return Fact(TensorProto.INT64, (), None if given[0].shape is None else (sizes.product(given[0].shape),))


@shape_rule("Transpose")
def _transpose(node: Node, given: Facts) -> Fact:
    shape, perm = given[0].shape, node.attributes.get("perm")
    if shape is None:
        return shaped(node, given[0].element, perm and [None] * len(perm))
    return Fact(given[0].element, shape[::-1] if perm is None else tuple(shape[axis] for axis in perm))


@shape_rule("Unsqueeze")
def _unsqueeze(node: Node, given: Facts) -> Fact:
    shape, listed = given[0].shape, numbers(node, given, "axes")
    if shape is None or listed is None or (axes := known_axes(listed, len(shape) + len(listed))) is None:
        return Fact(given[0].element)
    result = list(shape)
    for axis in sorted(axes):
        result.insert(axis, 1)
    return Fact(given[0].element, tuple(result))


@shape_rule("Squeeze")
def _squeeze(node: Node, given: Facts) -> Fact:
    shape, listed = given[0].shape, numbers(node, given, "axes", ())
    if listed == ():
        # Without axes it drops whichever sizes are 1 at run time.
        known = sizes.static(shape)
        return Fact(given[0].element, None if known is None else tuple(size for size in known if size != 1))
    if shape is None or (axes := known_axes(listed, len(shape))) is None:
        return Fact(given[0].element)
    return Fact(given[0].element, tuple(size for axis, size in enumerate(shape) if axis not in axes))


@shape_rule("Flatten")
def _flatten(node: Node, given: Facts) -> Fact:
    shape, axis = given[0].shape, node.attributes.get("axis", 1)
    halves = [None, None] if shape is None else [sizes.product(shape[:axis]), sizes.product(shape[axis:])]
    return shaped(node, given[0].element, halves)


@shape_rule("Reshape")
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
    return shaped(node, given[0].element, result)


@shape_rule("Expand")
def _expand(node: Node, given: Facts) -> Fact:
    target = shaped(node, 0, numbers(node, given, "shape")).shape
    return Fact(given[0].element, sizes.broadcast(given[0].shape, target))


@shape_rule("ConstantOfShape")
def _constant_of_shape(node: Node, given: Facts) -> Fact:
    fill = node.attributes.get("value")
    return shaped(node, TensorProto.FLOAT if fill is None else element_type(fill.dtype), numbers(node, given, "input"))


@shape_rule("Range")
def _range(node: Node, given: Facts) -> Fact:
    start, limit, delta = (fact.content[0] if fact.content else None for fact in given)
    if start is None or limit is None or not isinstance(delta, int) or delta <= 0:
        return shaped(node, given[0].element, [None])
    return Fact(given[0].element, (sizes.quotient(sizes.maximum(limit - start, 0) + (delta - 1), delta),))


@shape_rule("Tile")
def _tile(node: Node, given: Facts) -> Fact | None:
    shape, repeats = given[0].shape, numbers(node, given, "repeats")
    if shape is None or repeats is None:
        return None
    return shaped(node, given[0].element, [None if n is None else size * n for size, n in zip(shape, repeats)])


@shape_rule("Concat")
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
    return shaped(node, given[0].element, result)


@shape_rule("SplitToSequence")
def _split_to_sequence(node: Node, given: Facts) -> Fact | None:
    # Given one length for all parts, onnx ignores keepdims=0 and onnxruntime obeys it.
    doubtful = node.operand("split") and not node.attributes.get("keepdims", 1) and given[0].element
    parts = helper.make_tensor_type_proto(given[0].element, None)
    return Fact(container=helper.make_sequence_type_proto(parts).SerializeToString()) if doubtful else None


@shape_rule("Gather")
def _gather(node: Node, given: Facts) -> Fact:
    data, indices = given[0].shape, given[1].shape
    if data is None or indices is None:
        return Fact(given[0].element)
    axis = node.attributes.get("axis", 0) % len(data)
    return Fact(given[0].element, data[:axis] + indices + data[axis + 1 :])


@shape_rule("Pad")
def _pad(node: Node, given: Facts) -> Fact:
    shape, pads = given[0].shape, numbers(node, given, "pads")
    axes = None if shape is None else known_axes(numbers(node, given, "axes", range(len(shape))), len(shape))
    if shape is None or pads is None or axes is None:
        return shaped(node, given[0].element, shape and [None] * len(shape))
    result: list[Dim | None] = list(shape)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        result[axis] = None if before is None or after is None else shape[axis] + before + after
    return shaped(node, given[0].element, result)


@shape_rule("MatMul")
def _matmul(node: Node, given: Facts) -> Fact:
    a, b = given[0].shape, given[1].shape
    element = given[0].element or given[1].element
    if not a or not b:
        return Fact(element)
    batch = sizes.broadcast(a[:-2], b[:-2]) or ()
    return Fact(element, batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ()))


@shape_rule("Einsum")
def _einsum(node: Node, given: Facts) -> Fact:
    """onnx takes a label's size from the first operand that has it, though a size of 1 broadcasts."""
    terms, arrow, result = node.attributes["equation"].replace(" ", "").partition("->")
    labelled: dict[str, Dim] = {}
    spanned: sizes.Shape = ()
    for term, fact in zip(terms.split(","), given, strict=True):
        if fact.shape is None:
            return Fact(given[0].element)
        before, _, after = term.partition("...")
        end = len(fact.shape) - len(after)
        spanned = sizes.broadcast(spanned, fact.shape[len(before) : end]) or ()
        for label, size in zip(before + after, fact.shape[: len(before)] + fact.shape[end:], strict=True):
            labelled[label] = sizes.broadcast_size(labelled.get(label, 1), size)
    if not arrow:
        result = "..." + "".join(sorted(label for label in labelled if terms.count(label) == 1))
    before, dots, after = result.partition("...")
    return shaped(
        node, given[0].element, [*map(labelled.get, before), *(spanned if dots else ()), *map(labelled.get, after)]
    )


@shape_rule(*operators.REDUCTIONS)
def _reduce(node: Node, given: Facts) -> Fact:
    shape, listed, keep = given[0].shape, numbers(node, given, "axes", ()), node.attributes.get("keepdims", 1)
    if shape is None or (axes := known_axes(listed, len(shape))) is None:
        return shaped(node, given[0].element, [None] * len(shape) if shape is not None and keep else None)
    if not axes and not node.attributes.get("noop_with_empty_axes"):
        axes = list(range(len(shape)))
    return Fact(given[0].element, tuple(1 if i in axes else n for i, n in enumerate(shape) if keep or i not in axes))
