"""What random graphs are made of. A motif adds nodes that read x to a draft, and need not be valid for every x."""

import math

import numpy as np
from onnx import helper

MOTIFS = []
FAR = 2**63 - 1


def motif(function):
    MOTIFS.append(function)
    return function


def _other(d, x):
    alike = (value for value in d.values if value.dtype == x.dtype)
    return d.pick(*(value for value in alike if [a.size > 0 for a in value.arrays] == [a.size > 0 for a in x.arrays]))


def _broadcastable(d, shape):
    """A shape that mostly fits inside this one."""
    part = [d.pick(1, size) for size in shape[d.random.randrange(len(shape) + 1) :]]
    return d.near(part, [2, *shape], [*shape[:-1], 3], [1] * 5)


def _activation(d, x, dtype):
    op = d.pick("Relu", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Neg", "Abs", "Softmax", "PRelu", "Clip", "Identity")
    d.rounds |= op in ("Tanh", "Sigmoid", "Softmax")
    if op == "PRelu":
        return d.node(op, x, d.weights(d.pick((), (1,), (2,), (3,), (2, 1), (4, 1)), dtype))
    return _clip(d, x, dtype) if op == "Clip" else d.node(op, x)


def _clip(d, x, dtype):
    low, high = (None if d.rarely(3) else dtype.type(d.pick(-2, -1, 0, 1, 2)) for _ in range(2))
    return d.node("Clip", x, min=low, max=high)


def _slice(d, x, rank):
    axes = [d.axis(rank) for _ in range(d.pick(1, 1, 2))]
    starts, ends = [d.pick(0, 0, 1, -1, -2, -9) for _ in axes], [d.pick(FAR, FAR, 2, 3, -1, -FAR) for _ in axes]
    steps = [d.pick(1, 2, -1) for _ in axes] if d.opset >= 10 and d.rarely(3) else None
    return d.node("Slice", x, starts=starts, ends=ends, axes=d.near(axes, None), steps=steps)


def _rearranged(d, x, shape):
    """One operator that only moves elements. Gives its name and, as far as it is easy, its shape."""
    rank, op = len(shape), d.pick("Transpose", "Transpose", "Reshape", "Unsqueeze", "Squeeze", "Flatten", "Slice")
    if op == "Transpose":
        perm = d.shuffled(range(rank))
        return d.node(op, x, perm=d.near(perm, None)), [shape[axis] for axis in perm]
    if op == "Unsqueeze":
        axis = d.axis(rank + 1)
        return d.node(op, x, axes=[axis]), np.expand_dims(np.empty(shape), axis).shape
    if op == "Squeeze" and 1 in shape:
        axis = list(shape).index(1)
        return d.node(op, x, axes=d.near([axis], [axis - rank], None)), [*shape[:axis], *shape[axis + 1 :]]
    if op == "Slice":
        return _slice(d, x, rank), shape
    cut = d.random.randrange(rank + 1)
    if op == "Flatten":
        return d.node(op, x, axis=cut), [math.prod(shape[:cut]), math.prod(shape[cut:])]
    target = d.pick([0] * cut + [-1], [-1, *shape[cut:]], d.shuffled(shape), [0] * rank, [*shape[:cut], 1, -1])
    new = np.empty(shape).reshape([shape[axis] if size == 0 else size for axis, size in enumerate(target)]).shape
    return d.node("Reshape", x, shape=target), new


@motif
def rearrangements(d, x):
    value, shape = x, x.shape
    for _ in range(d.pick(2, 2, 3, 4)):
        value, shape = _rearranged(d, value, shape)
        if d.rarely(4):
            value = _activation(d, value, x.dtype)


@motif
def casts(d, x):
    value = x
    for _ in range(d.pick(1, 2, 3)):
        kinds = ["float32", "float64"] + ["float16", "int64", "int32", "int8", "uint8", "bool"] * (not x.rounded)
        value = d.node("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(d.pick(*kinds))))
        if d.rarely(3):
            value = _slice(d, value, len(x.shape)) if d.rarely(2) else d.node("Unsqueeze", value, axes=[0])
    if d.rarely():
        d.node("CastLike", value, x)


@motif
def squeezed_activation(d, x):
    rank = len(x.shape) + 1
    axis = d.axis(rank)
    value = d.node("Squeeze", d.node("Unsqueeze", x, axes=[axis]) if 1 not in x.shape else x, axes=d.near([axis], None))
    for _ in range(d.pick(1, 2)):
        value = _activation(d, value, x.dtype)
    d.node("Unsqueeze", value, axes=[d.near(axis, axis % rank, d.axis(rank))])


@motif
def transposed_stretch(d, x):
    rank = len(x.shape)
    perm = d.shuffled(range(rank))
    value, shape = d.node("Transpose", x, perm=perm), [x.shape[axis] for axis in perm]
    for _ in range(d.pick(1, 2, 3)):
        kind = d.pick("activation", "constant", "other", "Concat", "Pad")
        if kind == "constant":
            value = d.swapped(d.pick("Add", "Mul", "Sub", "Max"), value, d.weights(_broadcastable(d, shape), x.dtype))
            d.rounds = True
        elif kind == "other":
            value = d.swapped("Add", value, d.node("Transpose", _other(d, x), perm=d.near(perm, perm[::-1])))
        elif kind == "Concat":
            value = d.node("Concat", value, d.pick(value, d.weights(shape, x.dtype)), axis=d.axis(rank))
        elif kind == "Pad":
            value = d.node("Pad", value, pads=[d.pick(0, 0, 1) for _ in range(2 * rank)])
        else:
            value = _activation(d, value, x.dtype)
    if d.rarely(4):
        d.node("ReduceMax", value, axes=[d.axis(rank)], keepdims=d.pick(0, 1))
    else:
        d.node("Transpose", value, perm=d.near(np.argsort(perm).tolist(), perm))


@motif
def arithmetic(d, x):
    value, d.rounds, family = x, True, d.pick(("Add", "Sub"), ("Mul", "Div"), ("Add", "Mul", "Max", "Min"))
    for _ in range(d.pick(1, 2, 3)):
        op, shape = d.pick(*family), _broadcastable(d, x.shape)
        k = d.constant(np.full(shape, d.pick(1, 1, 2, -3) if op == "Div" else d.pick(0, 1, 1, 2, -3)), x.dtype)
        value = d.node(op, value, k) if op == "Div" else d.swapped(op, value, d.pick(k, k, d.weights(shape, x.dtype)))


@motif
def inverses(d, x):
    y, d.rounds = _other(d, x), True
    positive = d.node("Add", d.node("Abs", y), d.number(1, x.dtype))
    inverse = (
        d.node("Reciprocal", positive) if d.rarely(2) else d.node("Div", d.number(d.near(1, 2), x.dtype), positive)
    )
    d.swapped(d.pick("Add", "Sub"), d.swapped("Mul", x, inverse), d.node("Neg", d.pick(y, d.node("Neg", x))))


@motif
def choice(d, x):
    if x.rounded or d.rarely(3):
        condition = d.constant(np.full(_broadcastable(d, x.shape), d.pick(0, 1)), bool)
    else:
        condition = d.node("Less", x, d.number(0, x.dtype))
    d.node("Where", d.node("Not", condition) if d.rarely(2) else condition, x, _other(d, x))


@motif
def sums(d, x):
    d.node(d.pick("Sum", "Sum", "Max", "Mean"), x, *(_other(d, x) for _ in range(d.pick(0, 1, 2))))


@motif
def clips(d, x):
    value = x
    for op in (d.pick("Relu", "Clip", "Clip", "Min", "Max") for _ in range(d.pick(2, 3))):
        if op in ("Min", "Max"):
            value = d.swapped(op, value, d.number(d.pick(-1, 0, 1), x.dtype))
        else:
            value = _clip(d, value, x.dtype) if op == "Clip" else d.node(op, value)


@motif
def twins(d, x):
    op, rank = d.pick("Transpose", "Softmax", "Add", "ReduceMax", "LeakyRelu", "Dropout"), len(x.shape)
    d.rounds = op in ("Softmax", "Add")
    for _ in range(2):
        settings = {
            "Transpose": {"perm": d.near(list(range(rank))[::-1], None, d.shuffled(range(rank)))},
            "Softmax": {"axis": d.near(-1, None, 0, rank - 1)},
            "ReduceMax": {"axes": d.near([0], None, [-1]), "keepdims": d.near(1, 0, None)},
            "LeakyRelu": {"alpha": d.near(0.01, None, 0.5)},
        }
        d.node(op, x, *[d.number(d.near(2, 3), x.dtype)] * (op == "Add"), **settings.get(op, {}))


@motif
def cuts(d, x):
    rank = len(x.shape)
    axis = d.axis(rank)
    size, kind = x.shape[axis], d.pick("twice", "parts", "Split", "sequence")
    cut = d.random.randrange(size + 1)
    if kind == "twice":
        parts = [_slice(d, _slice(d, x, rank), rank)]
    elif kind == "parts":
        bounds = d.shuffled([(0, cut), (d.near(cut, cut + 1, cut - size), d.pick(size, FAR))])
        parts = [d.node("Slice", x, starts=[start], ends=[end], axes=[axis]) for start, end in bounds]
    elif kind == "Split":
        parts = d.node("Split", x, axis=axis, split=[cut, size - cut], outputs=2)
    else:
        lengths = d.pick(None, 1, 2, [cut, size - cut])
        sequence = d.node("SplitToSequence", x, axis=axis, split=lengths, keepdims=d.near(1, 0))
        parts = [d.node("SequenceAt", sequence, d.constant(d.near(index, -1, 0))) for index in range(d.pick(1, 2))]
    # onnxruntime joins an empty part along any axis, and behind a sequence onnx cannot see that this is invalid.
    inner = d.node("Concat", *d.near(parts, parts[::-1]), axis=d.near(axis, 0) if 0 < cut < size else axis)
    if d.rarely(2):
        d.node("Concat", inner, _other(d, x), axis=d.near(axis, 0))


@motif
def listed(d, x):
    sequence = d.node("SequenceInsert", d.node("SequenceConstruct", x), _other(d, x), position=d.near(None, 0))
    if d.rarely(2):
        d.node("SequenceAt", sequence, d.constant(d.pick(0, 1, -1)))
    else:
        d.node("ConcatFromSequence", sequence, axis=d.axis(len(x.shape)), new_axis=d.near(0, 1))


def _computed_shape(d, x):
    """A shape put together from x's sizes at run time, as exporters do."""
    shape, rank = d.node("Shape", x), len(x.shape)
    order = d.near(list(range(rank)), d.shuffled(range(rank)))
    sizes = [d.node("Gather", shape, d.constant(d.near(axis, axis - rank))) for axis in order]
    if rank > 1 and d.rarely(3):
        sizes[:2] = [d.node("Mul", *sizes[:2])]
    if d.rarely(4):
        sizes[0] = d.node(d.pick("Min", "Max", "Div", "Add", "Sub", "Mod"), sizes[0], d.constant(d.pick(1, 2, 8)))
    pieces = [d.node("Unsqueeze", size, axes=[0]) for size in sizes]
    if d.rarely(3):
        pieces[d.random.randrange(len(pieces))] = d.constant([d.pick(-1, -1, 0, 1)])
    if d.rarely(3):
        pieces.insert(d.random.randrange(len(pieces) + 1), d.constant([1]))
    return d.node("Concat", *pieces, axis=0)


@motif
def shape_arithmetic(d, x):
    value = d.pick(x, _rearranged(d, x, x.shape)[0])
    zero = {"allowzero": 1} if d.opset >= 14 and d.rarely(3) else {}
    d.node("Shape", result := d.node("Reshape", value, _computed_shape(d, x), **zero))
    d.node("Abs", result)


@motif
def sizes_of_results(d, x):
    rank, op = len(x.shape), d.pick("Slice", "Tile", "Pad", "Resize", "MaxPool", "Gather", "Expand")
    if op == "Slice":
        value = _slice(d, x, rank)
    elif op == "Tile":
        value = d.node(op, x, repeats=[d.pick(1, 1, 2) for _ in range(rank)])
    elif op == "Pad":
        value = d.node(op, x, pads=[d.pick(0, 0, 1, -1) for _ in range(2 * rank)])
    elif op == "Resize":
        scales = d.constant([1, 1, *(d.pick(1, 2, 0.5, 1.2, 1.5) for _ in range(rank - 2))], np.float32)
        unused = [d.constant([], np.float32)] * (d.opset >= 11)
        value, d.rounds = (
            d.node(op if d.opset > 9 else "Upsample", x, *unused, scales, mode=d.pick("nearest", "linear")),
            True,
        )
    elif op == "MaxPool":
        window = {name: [d.pick(1, 2) for _ in range(rank - 2)] for name in ("kernel_shape", "strides")}
        value = d.node(op, x, ceil_mode=d.near(None, 1), auto_pad=d.near(None, "SAME_UPPER", "VALID"), **window)
    elif op == "Gather":
        axis = d.axis(rank)
        value = d.node(op, x, d.constant(d.near(range(x.shape[axis]), d.shuffled(range(x.shape[axis])))), axis=axis)
    else:
        value = d.node(op, d.node(op, x, shape=_broadcastable(d, x.shape)), shape=_broadcastable(d, x.shape))
    d.node("Shape", value, **({"start": d.axis(rank), "end": d.pick(-1, 2, None)} if d.opset >= 15 else {}))
    d.node("Neg", value)


@motif
def broadcasts(d, x):
    shape, number = d.pick(d.node("Shape", _other(d, x)), _computed_shape(d, x)), d.pick(0, 1, 2)
    if d.rarely(2):
        filled = d.node("ConstantOfShape", shape, value=helper.make_tensor("", _element(x), [1], [number]))
    else:
        filled = d.node("Expand", d.pick(d.number(number, x.dtype), _other(d, x)), shape)
    if d.rarely(2):
        filled = d.node(d.pick("Mul", "Sub"), filled, d.number(d.pick(1, 2), x.dtype))
    d.rounds = True
    d.swapped(d.pick("Add", "Mul", "Sub", "Max"), x, filled)


def _element(x):
    return helper.np_dtype_to_tensor_dtype(x.dtype)


@motif
def reductions(d, x):
    axis, keep, d.rounds = d.axis(len(x.shape)), d.pick(0, 1), True
    value = d.node(d.pick("ReduceSum", "ReduceSum", "ReduceMax"), x, axes=[axis], keepdims=keep)
    if d.rarely(2):
        value = d.node("Div", value, d.number(d.near(x.shape[axis] or 1, 5), x.dtype))
    d.node("Squeeze" if keep else "Unsqueeze", value, axes=[d.near(axis, 0)])


def _product(d, *factors):
    """The factors multiplied in any order and grouping."""
    factors = d.shuffled(factors)
    while len(factors) > 1:
        factors = d.shuffled([d.node("Add" if d.rarely(30) else "Mul", *factors[:2]), *factors[2:]])
    return factors[0]


@motif
def gelu(d, x):
    def number(value):
        return d.number(value * (1.1 if d.rarely(20) else 1), x.dtype)

    d.rounds = True
    if d.rarely(2):
        curve = d.node("Erf", d.node("Div", x, number(2**0.5)) if d.rarely(2) else _product(d, x, number(0.5**0.5)))
    else:
        cube = [x, x, d.near(x, _other(d, x))] if d.rarely(2) else [d.node("Pow", x, d.number(d.near(3, 2), x.dtype))]
        inner = d.swapped("Add", x, _product(d, number(0.044715), *cube))
        curve = d.node(d.near("Tanh", "Sigmoid"), _product(d, inner, number(math.sqrt(2 / math.pi))))
    _product(d, x, number(0.5), d.swapped("Add", curve, number(1)))


@motif
def gated(d, x):
    kind, d.rounds = d.pick("Sigmoid", "HardSigmoid", "Clip", "line", "Softplus"), True
    if kind == "Clip":
        gate = d.node(
            kind, d.swapped("Add", x, d.number(3, x.dtype)), min=x.dtype.type(0), max=x.dtype.type(d.near(6, 5))
        )
        d.node("Div", _product(d, gate, d.near(x, _other(d, x))), d.number(6, x.dtype))
        return
    if kind == "line":
        line = d.swapped("Add", _product(d, x, d.number(d.pick(0.2, -2), x.dtype)), d.number(0.5, x.dtype))
        gate = d.node("Clip", line, min=x.dtype.type(0), max=x.dtype.type(d.near(1, 2)))
    elif kind == "Softplus":
        gate = d.node("Tanh", d.node(kind, x))
    else:
        gate = d.node(kind, x, alpha=d.near(1 / 6, None) if kind == "HardSigmoid" else None)
    _product(d, gate, d.near(x, _other(d, x)))


@motif
def normalisation(d, x):
    rank, d.rounds = len(x.shape), True
    axes = d.pick([rank - 1], [rank - 1], [d.axis(rank)], [rank - 2, rank - 1], None)

    def mean(value):
        return d.node("ReduceMean", value, axes=d.near(axes, axes, [0]), keepdims=d.near(1, 1, 0))

    value, dtype, shape = d.swapped("Add", x, _other(d, x)) if d.rarely(4) else x, x.dtype, x.shape
    centred = value if d.rarely(3) else d.node("Sub", value, mean(value))
    square = d.node("Mul", centred, centred) if d.rarely(2) else d.node("Pow", centred, d.number(2, dtype))
    root = d.node("Sqrt", d.swapped("Add", mean(square), d.number(d.pick(0.1, 0.5), dtype)))
    value = d.node("Div", centred, root) if d.rarely(2) else d.swapped("Mul", centred, d.node("Reciprocal", root))
    for op in d.pick((), ("Mul",), ("Mul", "Add"), ("Mul", "Add", "Mul")):
        value = d.swapped(op, value, d.weights(d.pick(shape[-1:], _broadcastable(d, shape)), dtype))


def _affine(d, value, channels, rank, dtype):
    for op in (d.pick("BatchNormalization", "Mul", "Add", "Sub", "Div") for _ in range(d.pick(1, 2))):
        if op == "BatchNormalization":
            value = d.node(op, value, *(d.weights([channels], dtype, 0.5) for _ in range(4)), epsilon=d.near(None, 0.5))
        else:
            k = d.weights(d.near([channels, *[1] * (rank - 2)], [channels], [], [1] * 5), dtype, 0.5)
            value = d.node(op, value, k) if op == "Div" else d.swapped(op, value, k)


def _spatial(x):
    """The smallest size of each spatial axis on any feed."""
    return np.min([array.shape[2:] for array in x.arrays], axis=0)


def _padded(d, x, sizes):
    # Cropping an axis to nothing makes onnxruntime's Conv abort the process.
    before = [d.pick(0, 1, 1, 2, -1 if size > 1 else 0) for size in sizes]
    pads = [d.near(0, 0, 1), 0, *before, 0, 0, *(d.pick(0, 1) for _ in sizes)]
    fill = {"value" if d.opset < 11 else "constant_value": d.near(None, d.dtype.type(1), d.dtype.type(0))}
    return d.node("Pad", x, pads=pads, mode=d.near(None, "edge", "reflect"), **fill)


def _window(d, count):
    explicit = {"pads": [d.pick(0, 1) for _ in range(2 * count)]}
    padding = d.pick({}, {}, explicit, {"auto_pad": d.pick("SAME_UPPER", "VALID")})
    return {"strides": [d.pick(1, 1, 2) for _ in range(count)], **padding}


@motif
def convolution(d, x):
    count, channels, d.rounds = len(x.shape) - 2, x.shape[1], True
    op, groups = d.pick("Conv", "Conv", "ConvTranspose"), d.pick(1, channels, 2 - channels % 2)
    kernel, outputs = [d.pick(1, 2) for _ in range(count)], groups * d.pick(1, 2)
    shape = [outputs, channels // groups] if op == "Conv" else [channels, outputs // groups]
    operands = [d.weights(shape + kernel, x.dtype)] + [d.weights([outputs], x.dtype)] * d.pick(0, 1)
    value = d.node(op, _padded(d, x, _spatial(x)) if d.rarely(2) else x, *operands, group=groups, **_window(d, count))
    if d.rarely():
        value, count = d.node("Squeeze", value, axes=[d.pick(0, 2, -1)]), count - 1
    _affine(d, value, outputs, count + 2, x.dtype)


@motif
def pooling(d, x):
    count, op, d.rounds = len(x.shape) - 2, d.pick("MaxPool", "AveragePool"), True
    counting = {"count_include_pad": d.pick(0, 1)} if op == "AveragePool" else {}
    padded = _padded(d, d.node(d.pick("Relu", "Relu", "Tanh"), x), _spatial(x))
    # What a window larger than the data gives is not specified, and the Pad may crop by one.
    room = _spatial(x) - 1
    d.node(op, padded, kernel_shape=[min(d.pick(2, 3), int(size)) for size in room], **_window(d, count), **counting)


@motif
def instance_norm(d, x):
    d.rounds, op = True, d.pick("InstanceNormalization", "LayerNormalization")
    shape = x.shape[1:2] if op == "InstanceNormalization" else x.shape[-1:]
    value = d.node(op, x, d.weights(shape, x.dtype), d.weights(shape, x.dtype), epsilon=0.5)
    _affine(d, value, x.shape[1], len(x.shape), x.dtype)


@motif
def linear(d, x):
    size, columns, d.rounds = x.shape[-1], d.pick(1, 2, x.shape[-1]), True
    flattens = len(x.shape) != 2 and not d.rarely(3)
    value = d.node("Reshape", x, shape=[-1, size]) if flattens else x
    if d.rarely(5):
        value = d.node("Transpose", value)
    if d.rarely(2):
        value = d.node("MatMul", value, d.weights([size, columns], x.dtype))
        value = d.swapped("Add", value, d.weights(d.near([columns], [], [2, 1], [2, 1, 1]), x.dtype))
    else:
        flipped, bias = d.pick(0, 1), [d.weights(d.near([columns], [1], [1, 1]), x.dtype)] * d.pick(0, 1, 1)
        weights = d.weights([size, columns][:: 1 - 2 * flipped], x.dtype)
        value = d.node("Gemm", value, weights, *bias, transB=flipped, alpha=d.near(1.0, 0.5), beta=d.near(1.0, 2.0))
    if flattens and d.rarely(2):
        d.node("Reshape", value, shape=d.near([-1, *x.shape[1:-1], columns], [*x.shape[-2::-1], -1]))
    else:
        _affine(d, value, columns, 2, x.dtype)


@motif
def einsum(d, x):
    left, d.rounds = "abcdef"[: len(x.shape)], True
    row, inner = d.shuffled(left)[:2]
    right, result = "".join(d.shuffled(left.replace(row, "z"))), "".join(d.shuffled(left.replace(inner, "z")))
    weights = d.weights([d.near(dict(zip(left, x.shape)).get(axis, 2), 1) for axis in right], x.dtype)
    d.node("Softmax", d.node("Einsum", x, weights, equation=f"{left},{right}->{result}"))


@motif
def attention(d, x):
    d.rounds, operands, splits = True, [x, d.pick(x, _other(d, x)), x], len(x.shape) == 3 and d.rarely(2)
    if splits:
        parted = [d.node("Reshape", value, shape=[0, 0, d.pick(2, 2, 1), -1]) for value in operands]
        operands = [d.node("Transpose", value, perm=[0, 2, 1, 3]) for value in parted]
    joins = len(x.shape) == 4 and d.rarely(3)
    if joins:
        operands = [d.node("Reshape", value, shape=[-1, *x.shape[2:]]) for value in operands]
    (q, k, v), rank, length = operands, len(x.shape) + splits - joins, x.shape[-2]
    k = d.node("Transpose", k, perm=[*range(rank - 2), rank - 1, rank - 2])
    q, k = (_product(d, value, d.number(d.near(0.5, -0.5), x.dtype)) if d.rarely(3) else value for value in (q, k))
    scores = d.node("MatMul", q, k)
    scores = d.node("Div", scores, d.number(2, x.dtype)) if d.rarely(2) else scores
    if joins:
        scores = d.node("Reshape", scores, shape=[-1, x.shape[1], length, length])
    for kind in d.pick((), ("Add",), ("Where",), ("Where", "Add"), ("bias", "Add")):
        shape = d.pick([length, length], [length], [length, 1], [x.shape[0], 1, length], [x.shape[0], 1, 1, length])
        hidden, low = d.numbers.random(shape) < 0.4, d.pick(np.finfo(x.dtype).min, -np.inf, -30)
        if kind == "Where":
            scores = d.node("Where", d.constant(hidden, bool), *d.shuffled([scores, d.number(low, x.dtype)]))
        else:
            added = d.weights(shape, x.dtype) if kind == "bias" else d.constant(np.where(hidden, low, 0), x.dtype)
            scores = d.swapped("Add", scores, added)
    soft = d.node("Softmax", scores, axis=d.near(rank + joins - 1, None, 1))
    if d.rarely(4):
        soft = d.node("Where", d.node("IsNaN", soft), d.number(0, x.dtype), soft)
    result = d.node("MatMul", d.node("Reshape", soft, shape=[-1, length, length]) if joins else soft, v)
    if joins:
        d.node("Reshape", result, shape=[-1, *x.shape[1:]])
    if splits:
        d.node("Reshape", d.node("Transpose", result, perm=[0, 2, 1, 3]), shape=[0, 0, -1])


@motif
def quantised(d, x):
    if not x.rounded:
        grid = d.constant(0.1, np.float32), d.constant(128, np.uint8)
        d.node("DequantizeLinear", d.node("QuantizeLinear", _rearranged(d, x, x.shape)[0], *grid), *grid)


def _images(d, x, *shape):
    """x's elements, repeated or cut, as a batch of one dynamic size and this shape."""
    size = math.prod(shape)
    rows = d.node("Tile", d.node("Flatten", x), repeats=[1, size])
    return d.node("Reshape", d.node("Slice", rows, starts=[0], ends=[size], axes=[1]), shape=[0, *shape])


@motif
def rotation(d, x):
    d.rounds, heads = True, d.node("Add", _images(d, x, 2, 3, 4), d.weights([3, 4], x.dtype))
    angles = d.numbers.normal(size=(3, 2))
    doubled = d.near(np.tile(angles, 2), angles.repeat(2, 1))
    cos, sin = (d.constant(function(doubled), x.dtype) for function in (np.cos, np.sin))
    a, b = (d.node("Slice", heads, starts=[start], ends=[start + 2], axes=[3]) for start in (d.near(0, 1), 2))
    turned = d.node("Concat", *d.near([d.node("Neg", b), a], [d.node("Neg", a), b], [b, a]), axis=3)
    d.swapped("Add", d.swapped("Mul", heads, cos), d.swapped("Mul", turned, sin))


@motif
def cached_attention(d, x):
    d.rounds, q, new = True, _images(d, x, 2, 2, 4), _images(d, x, 1, 2, 4)
    keys, values = (d.node("Concat", *d.near([_images(d, x, 1, n, 4), new], [new, new]), axis=2) for n in (3, 3))
    k, v = (d.node("Expand", each, shape=[1, 2, 1, 1]) for each in (keys, values))
    scores = d.node("MatMul", q, d.node("Transpose", k, perm=[0, 1, 3, 2]))
    sizes = d.node("Shape", scores)
    if d.rarely(2):
        scores = d.node("Mul", d.node("Tanh", scores), d.number(d.near(2, -2), x.dtype))
    mask = d.node("Expand", d.weights([2, 1], x.dtype), sizes)
    d.node("MatMul", d.node("Softmax", d.node("Add", scores, mask), axis=3), v)


@motif
def groups(d, x):
    d.rounds, image, count = True, d.node("Add", _images(d, x, 4, 3), d.weights([4, 3], x.dtype)), d.near(2, 3)
    scale, bias = (d.weights([count], x.dtype) for _ in range(2))
    normed = d.node("InstanceNormalization", d.node("Reshape", image, shape=[0, count, -1]), scale, bias, epsilon=0.5)
    _affine(d, d.node("Reshape", normed, shape=[0, 4, 3]), 4, 3, x.dtype)


@motif
def blocks(d, x):
    split, perm, joined = d.pick(
        ([0, 2, 2, 1, 2, 2], [0, 3, 4, 1, 5, 2], [0, 1, 4, 4]), ([0, 4, 1, 2, 1, 2], [0, 3, 5, 1, 2, 4], [0, 16, 1, 1])
    )
    image = d.node("Softsign", _images(d, x, 4, 2, 2))
    moved = d.node("Transpose", d.node("Reshape", image, shape=split), perm=d.near(perm, [0, 1, 2, 3, 5, 4]))
    d.rounds = True
    d.node("Reshape", moved, shape=joined)


@motif
def before_convolution(d, x):
    d.rounds, value = True, _images(d, x, 2, 3, 3)
    for op in d.random.sample(["Mul", "Add", "BatchNormalization", "Gather"], 2):
        if op == "Gather":
            value = d.node(op, value, d.constant(d.near([1, 0], [1, 1])), axis=1)
        elif op == "BatchNormalization":
            value = d.node(op, value, *(d.weights([2], x.dtype, low=0.5) for _ in range(4)))
        else:
            value = d.swapped(op, value, d.weights(d.near([2, 1, 1], [3]), x.dtype))
    d.node("Conv", value, d.weights([2, 2, 2, 2], x.dtype), pads=d.near([0] * 4, [1] * 4))


@motif
def moved_integers(d, x):
    if not x.rounded:
        scale, zero = d.constant(0.1, np.float32), d.constant(128, np.uint8)
        floats = d.node("DequantizeLinear", d.node("QuantizeLinear", x, scale, zero), scale, zero)
        other = d.near(scale, d.constant(0.25, np.float32))
        d.node(
            "DequantizeLinear", d.node("QuantizeLinear", _rearranged(d, floats, x.shape)[0], other, zero), scale, zero
        )


#: The motifs that may read an empty tensor. On some of the rest onnxruntime would crash the process.
FOR_EMPTY = [rearrangements, casts, squeezed_activation, transposed_stretch, arithmetic, choice, sums, clips, twins]
FOR_EMPTY += [broadcasts, gelu, gated, normalisation]
