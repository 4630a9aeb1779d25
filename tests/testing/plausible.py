"""Rules that are right on their example and wrong on some other graph, each with the guard that mends it."""

import functools
from dataclasses import dataclass, replace

import numpy as np

import workbench as wb
from tests.passes.cases import graph
from workbench import Constant, Rewrite, Scalar, like, op, together


@dataclass
class Case:
    wrong: object
    #: None where no guard leaves the rule worth having.
    mended: object
    text: str
    opset: int

    @property
    def example(self):
        return graph(self.text, self.opset)[0]


CASES = {}


def rule_case(text, mend=None, opset=20):
    def register(function):
        @functools.wraps(function)
        def mended(**variables):
            rewrite = function(**variables)
            return replace(rewrite, where=[rewrite.where, mend] if rewrite.where else mend)

        CASES[function.__name__] = Case(wb.rule(function), mend and wb.rule(mended), text, opset)

    return register


def visitor_case(ops, text, mend=None, opset=20):
    def register(function):
        mended = wb.visit(*ops.split())(lambda node: function(node) if mend(node) else None)
        CASES[function.__name__] = Case(wb.visit(*ops.split())(function), mend and mended, text, opset)

    return register


def is_float(x):
    return x.dtype is not None and x.dtype.kind == "f"


def setting(value, name):
    return value.producer.attribute(name)


# Constants


@rule_case("(float[N,4] x) => (y) { m = Mul(x, 2.0)  y = Relu(m) }", lambda x, k: k >= 0 and is_float(x))
def scale_after_relu(x, k: Scalar):
    return Rewrite(find=op.Relu(x * k), replace=op.Relu(x) * k)


@rule_case("(float[4] x) => (y) { m = Mul(x, 0.2)  y = Max(x, m) }", lambda k: k <= 1)
def leaky(x, k: Scalar):
    return Rewrite(find=op.Max(x, k * x), replace=op.LeakyRelu(x, alpha=k))


@rule_case("(float[4] x) => (y) { m = Mul(x, 0.2)  y = Max(x, m) }", lambda k: k <= 1)
def leaky_with_slack(x, k: Scalar):
    return Rewrite(find=op.Max(x, k * x), where=lambda k: k < 1.2, replace=op.LeakyRelu(x, alpha=k))


@rule_case(
    "(float[4] x) => (y) { a = Clip(x, 0.0, 6.0)  y = Clip(a, 1.0, 4.0) }", lambda a, b, c, d: max(a, c) <= min(b, d)
)
def clip_twice(x, a: Scalar, b: Scalar, c: Scalar, d: Scalar):
    return Rewrite(find=op.Clip(op.Clip(x, a, b), c, d), replace=lambda x, a, b, c, d: op.Clip(x, max(a, c), min(b, d)))


@rule_case("(float[4] x) => (y) { y = Mul(x, 1.0) }", lambda k: k == 1)
def nearly_one(x, k: Scalar):
    return Rewrite(find=x * k, where=lambda k: abs(k - 1) < 0.02, replace=x)


@rule_case("(float[4] x) => (y) { m = Mul(x, 2.0)  y = Greater(m, 0.0) }", lambda x, k: k > 0 and is_float(x))
def sign_of_scaled(x, k: Scalar):
    return Rewrite(find=x * k > 0, replace=x > 0)


@rule_case("(float[4] x) => (y) { r = Relu(x)  y = Clip(r, 0.0, 6.0) }", lambda low: low >= 0)
def relu_into_clip(x, low: Scalar, high: Scalar):
    return Rewrite(find=op.Clip(op.Relu(x), low, high), replace=op.Clip(x, low, high))


@rule_case("(float[4] x) => (y) { a = LeakyRelu<alpha=0.1>(x)  y = Relu(a) }", lambda a: setting(a, "alpha") >= 0)
def relu_of_leaky(x):
    return Rewrite(find=op.Relu(op.LeakyRelu(x).named("a")), replace=op.Relu(x))


# Attributes and optional inputs


@rule_case(
    "(float[3,3] x) => (y) { t = Transpose<perm=[1,0]>(x)  y = Transpose<perm=[1,0]>(t) }",
    lambda p, q: [p[i] for i in q] == [q[i] for i in p],
)
def transposes_in_the_wrong_order(x, p, q):
    return Rewrite(
        find=op.Transpose(op.Transpose(x, perm=p), perm=q),
        replace=lambda x, p, q: op.Transpose(x, perm=[q[i] for i in p]),
    )


@rule_case(
    "(float[2,3] x, float[3,2] W, float[2] B) => (y) { g = Gemm(x, W)  y = Add(g, B) }",
    lambda g, b: setting(g, "beta") == 1,
)
def gemm_bias(x, w, b: Constant):
    return Rewrite(
        find=op.Gemm(x, w).named("g") + b,
        where=lambda g, b: g.shape is not None and b.shape == g.shape[1:],
        replace=lambda g, x, w, b: like(g.producer, x, w, b),
    )


@rule_case(
    "(float[1,2,5] x, float[2,2,3] W, float[2] B) => (y) { a = Add(x, 1.0)  y = Conv(a, W, B) }",
    lambda root: not any(setting(root, "pads") or ()) and setting(root, "auto_pad") in ("NOTSET", "VALID"),
)
def shift_into_conv(x, k: Scalar, w: Constant, b: Constant):
    return Rewrite(
        find=op.Conv(x + k, w, b),
        where=lambda x, w: x.rank == w.ndim,
        replace=lambda root, x, k, w, b: like(root.producer, x, w, b + k * w.reshape(len(w), -1).sum(1)),
    )


@rule_case(
    "(float[1,2,5] x, float[2,2,3] W, float[2,1] K) => (y) { m = Mul(x, K)  y = Conv(m, W) }",
    lambda root: setting(root, "group") == 1,
)
def scale_into_conv(x, k: Constant, w: Constant):
    return Rewrite(
        find=op.Conv(x * k, w),
        where=lambda x, k: x.rank == 3 and k.shape == (x.shape[1], 1),
        replace=lambda root, x, k, w: like(root.producer, x, w * k[: w.shape[1]]),
    )


@rule_case(
    "(float[1,1,6] x) => (y) { r = Relu(x)  p = Pad(r, [0,0,1,0,0,1], 0.0)"
    "  y = AveragePool<kernel_shape=[3], count_include_pad=1>(p) }",
    lambda root: setting(root, "count_include_pad") == 1 and not setting(root, "ceil_mode"),
)
def pad_into_pool(x, p):
    def fits(p, root):
        own = root.producer.attributes.keys() & {"pads", "auto_pad"}
        return (
            len(p) == 6
            and p[:2] == p[3:5] == (0, 0)
            and 0 <= min(p) <= max(p) < setting(root, "kernel_shape")[0]
            and not own
        )

    return Rewrite(
        find=op.AveragePool(op.Pad(x, pads=p, mode="constant", constant_value=0)),
        where=fits,
        replace=lambda root, x, p: like(root.producer, x, pads=[p[2], p[5]]),
    )


@rule_case(
    "(float[2,3,4] x) => (y) { a = ReduceSum(x, [1])  y = ReduceSum(a, [2]) }",
    lambda inner, root: setting(inner, "keepdims") == setting(root, "keepdims") == 1,
)
def sums_merged(x, a, b):
    return Rewrite(
        find=op.ReduceSum(op.ReduceSum(x, axes=a).named("inner"), axes=b),
        where=lambda a, b: bool(a and b),
        replace=lambda root, x, a, b: like(root.producer, x, axes=sorted({*a, *b})),
    )


@rule_case("(float[2,3] x) => (y) { n = Neg(x)  y = ArgMax(n) }", lambda root: not setting(root, "select_last_index"))
def argmax_of_negated(x, axis, keep):
    return Rewrite(find=op.ArgMax(-x, axis=axis, keepdims=keep), replace=op.ArgMin(x, axis=axis, keepdims=keep))


@rule_case(
    '(float[N,4] x) => (y) { y = Gelu<approximate="tanh">(x) }', lambda root: setting(root, "approximate") == "tanh"
)
def gelu_written_out(x):
    return Rewrite(find=op.Gelu(x), replace=0.5 * x * (1 + op.Tanh(0.7978845608028654 * (x + 0.044715 * x**3))))


@rule_case(
    "(float[2,4] x, float[4] G) => (y) { n = LayerNormalization(x, G)  y = Mul(n, 2.0) }",
    lambda n: setting(n, "axis") == n.rank - 1 and setting(n, "epsilon") <= 1.1e-5 and setting(n, "epsilon") > 0.9e-5,
)
def norm_without_its_attributes(x, g: Constant, k: Scalar):
    return Rewrite(
        find=op.LayerNormalization(x, g).named("n") * k, replace=lambda x, g, k: op.LayerNormalization(x, g * k)
    )


@rule_case(
    "(float[4] x) => (y) { c = CumSum(x, 0)  y = Gather(c, [-1]) }",
    lambda c: not setting(c, "exclusive") and not setting(c, "reverse"),
)
def last_of_running_sum(x, axis, index: Constant):
    return Rewrite(
        find=op.Gather(op.CumSum(x, axis).named("c"), index),
        where=lambda x, index: x.rank == 1 and index.tolist() == [-1],
        replace=op.ReduceSum(x),
    )


@rule_case("(float[2,6] x) => (y) { r = Reshape(x, [3,4])  y = Reshape(r, [4,3]) }", lambda b: 0 not in b)
def reshape_twice(x, a, b: Constant):
    return Rewrite(find=op.Reshape(op.Reshape(x, a), b), replace=op.Reshape(x, b))


@rule_case(
    "(float[2,2] a, float[2,2] b, float[2,4] c) => (y) { i = Concat<axis=1>(a, b)  y = Concat<axis=1>(i, c) }",
    lambda inner, axis: setting(inner, "axis") == axis,
)
def concat_twice(a, b, c, axis):
    return Rewrite(find=op.Concat(op.Concat(a, b).named("inner"), c, axis=axis), replace=op.Concat(a, b, c, axis=axis))


@rule_case(
    "(float[1,8,2,2] x) => (y) { d = DepthToSpace<blocksize=2>(x)  y = SpaceToDepth<blocksize=2>(d) }",
    lambda d: setting(d, "mode") in ("DCR", None),
)
def depth_and_back(x, size):
    return Rewrite(find=op.SpaceToDepth(op.DepthToSpace(x, blocksize=size).named("d"), blocksize=size), replace=x)


@rule_case(
    '(float[1,1,2,2] x) => (y) { r = Resize(x, "", [1.0,1.0,2.0,2.0])  y = Relu(r) }',
    lambda r: setting(r, "mode") == "nearest",
)
def relu_before_resize(x, scales):
    return Rewrite(
        find=op.Relu(op.Resize(x, None, scales).named("r")), replace=lambda x, r: like(r.producer, op.Relu(x))
    )


@rule_case("(float[N,4] x) => (y) { y = Dropout(x) }", lambda root: root.producer.is_pure)
def dropout_removed(x, ratio=None, training=None):
    return Rewrite(find=op.Dropout(x, ratio, training), replace=x)


# Shapes


@rule_case(
    "(float[2,3] a, float[3,4] b) => (y) { m = MatMul(a, b)  y = Transpose(m) }", lambda a, b: a.rank == b.rank == 2
)
def transposed_product(a, b):
    return Rewrite(
        find=op.Transpose(a @ b, perm=[1, 0]), replace=op.Transpose(b, perm=[1, 0]) @ op.Transpose(a, perm=[1, 0])
    )


@rule_case(
    "(float[3,3] x, float[3,3] b) => (y) { a = Add(x, b)  y = ReduceSum(a) }",
    lambda x, b: x.shape == b.shape is not None,
)
def sum_of_sums(x, b):
    return Rewrite(
        find=op.ReduceSum(x + b, axes=None, keepdims=1, noop_with_empty_axes=0),
        replace=op.ReduceSum(x) + op.ReduceSum(b),
    )


@rule_case("(float[2,4] x) => (y) { a = Add(x, 3.0)  y = Softmax(a) }", lambda c: c.size == 1)
def shift_before_softmax(x, c: Constant):
    return Rewrite(
        find=op.Softmax(x + c),
        where=lambda x, root: x.shape == root.shape,
        replace=lambda root, x: like(root.producer, x),
    )


@rule_case("(float[3,3] x) => (y) { t = Transpose(x)  a = Add(t, 2.0)  y = Transpose(a) }", lambda c: c.size == 1)
def add_between_transposes(x, c: Constant):
    return Rewrite(find=op.Transpose(op.Transpose(x, perm=[1, 0]) + c, perm=[1, 0]), replace=x + c)


@rule_case("(float[1,3] x) => (y) { e = Expand(x, [1,3])  y = ReduceMean(e) }")
def sum_ignores_expand(x, s):
    return Rewrite(
        find=[op.ReduceMean(op.Expand(x, s)), op.ReduceSum(op.Expand(x, s))],
        replace=lambda root, x: like(root.producer, x),
    )


@rule_case(
    "(float[1,3] x) => (y) { y = Tile(x, [2,1]) }",
    lambda x, r: all(n == 1 or k == 1 for n, k in zip(x.shape or [0], r)),
)
def tile_as_expand(x, r: Constant):
    return Rewrite(find=op.Tile(x, r), replace=lambda x, r: op.Expand(x, r))


@rule_case("(float[3,3] x, float[3] A) => (y) { p = PRelu(x, 0.25)  y = Add(p, A) }", lambda s: (s == s.flat[0]).all())
def prelu_of_one_slope(x, s: Constant):
    return Rewrite(find=op.PRelu(x, s), replace=lambda x, s: op.LeakyRelu(x, alpha=float(s.flat[0])))


# Types and domains


@rule_case(
    "(float[4] x) => (y) { d = Cast<to=11>(x)  y = Cast<to=1>(d) }",
    lambda x, c: np.can_cast(x.dtype, c.dtype) and x.dtype.kind == c.dtype.kind,
)
def cast_and_back(x):
    return Rewrite(find=op.Cast(op.Cast(x).named("c")), where=lambda x, root: x.dtype == root.dtype, replace=x)


@rule_case("(float[4] x) => (y) { d = Div(x, 4.0)  y = Mul(d, 4.0) }", lambda x: is_float(x))
def divide_and_back(x, k: Constant):
    return Rewrite(find=op.Mul(op.Div(x, k).named("d"), k), where=lambda x, k: k.ndim == 0 and k != 0, replace=x)


@rule_case("(float[4] x) => (y) { a = Abs(x)  l = Log(a)  y = Exp(l) }", lambda x: x.source("Abs") is not None)
def exp_of_log(x):
    return Rewrite(find=op.Exp(op.Log(x)), replace=x)


@rule_case(
    "(float[4] x) => (y) { f = Floor(x)  a = Abs(f)  c = Floor(a)  y = Cast<to=7>(c) }",
    lambda x: x.source("Abs") is not None,
)
def cast_floors(x):
    return Rewrite(find=op.Cast(op.Floor(x), to=7), replace=op.Cast(x, to=7))


@rule_case("(float[4] a) => (y) { s = Sigmoid(a)  l = Less(s, 2.0)  y = Not(l) }")
def not_less(a, b):
    return Rewrite(find=op.Not(a < b), replace=a > b)


# Families, runs, any number of inputs, other outputs, several roots and conditions


@rule_case("(float[2,3] x) => (y) { a = Relu(x)  b = Tanh(a)  y = Transpose(b) }")
def transpose_before_a_run(x):
    run = op.one_of("Relu", "Tanh", "Clip", "Softmax").repeated(x, ...)
    moved = op.Transpose(run)
    return Rewrite(find=moved, replace=like(run, like(moved, x)))


@rule_case("(float[3] a, float[3] b) => (y) { m = Mean(a, b)  y = Mean(m) }", lambda others: not others)
def means_merged(inner, others):
    return Rewrite(find=op.Mean(op.Mean(*inner), *others), replace=op.Mean(*inner, *others))


@rule_case("(float[2,5] x) => (y) { v, y = TopK(x, [1]) }", lambda root: setting(root, "largest") == 1)
def index_of_the_top(x):
    return Rewrite(find=op.TopK(x, K=[1], axis=-1)[1], replace=op.ArgMax(x, axis=-1))


@rule_case("(float[3] x) => (y, z) { y = Relu(x)  n = Mul(x, -1.0)  z = Relu(n) }", lambda k: k == -1)
def both_signs(x, k: Scalar):
    positive = op.Relu(x)
    return Rewrite(find=together(positive, op.Relu(x * k)), replace=together(op.Max(x, 0), op.Max(x, 0) - x))


@rule_case(
    '(float[2,4] x) => (y) { e = Exp(x)  y = Pad<mode="edge">(e, [0,1,0,1]) }',
    lambda root: setting(root, "mode") == "edge",
)
def pad_before_exp(x):
    padded = op.Pad(op.Exp(x), ..., mode={"edge", "constant"})
    return Rewrite(find=padded, replace=op.Exp(like(padded, x)))


# Visitors


@visitor_case("Sum", "(float[3] a, float[3] b) => (y) { y = Sum(a, b) }", lambda node: len(node.operands) <= 3)
def sum_of_at_most_three(node):
    return functools.reduce(op.Add, node.operands[:3])


@visitor_case(
    "Slice",
    "(float[2,6] x) => (y) { t = Tanh(x)  y = Slice(t, [1], [4], [1]) }",
    lambda node: node.input.source("Softmax") is None,
)
def slice_before_activation(node):
    activation = node.input.source("Relu", "Tanh", "Softmax")
    return activation and like(activation, like(node, activation.input))


@visitor_case(
    "Shape",
    "(float[N,4] x) => (y) { r = Relu(x)  y = Shape(r) }",
    lambda node: node.input.source("Mul") is None,
)
def shape_before_elementwise(node):
    producer = node.input.source("Relu", "Neg", "Mul")
    return producer and like(node, producer.input)


@visitor_case(
    "MaxPool",
    "(float[1,1,6] x) => (y) { r = Relu(x)  y = MaxPool<kernel_shape=[2]>(r) }",
    lambda node: node.input.source("Relu") is not None,
)
def pool_before_activation(node):
    activation = node.input.source("Relu", "Abs")
    return (activation and not node.outputs[1:] and like(activation, like(node, activation.input))) or None


@visitor_case(
    "Neg",
    "(float[4] a, float[4] b) => (y) { d = Sub(a, b)  y = Neg(d) }",
    lambda node: node.input.uses == 1,
)
def subtraction_flipped_in_place(node):
    if (sub := node.input.source("Sub")) is None:
        return None
    flipped = op.Sub(*reversed(sub.operands))
    return {sub.output: flipped, node.output: flipped}
