"""What folds into a convolution, a Gemm or a pooling."""

import pytest

from tests.passes.cases import fires, holds_back

FIRES = {
    "conv_bn: without a bias": (
        "conv_bn",
        """(float[N,2,5] x, float[4,2,3] W, float[4] G, float[4] H, float[4] U, float[4] V) => (y) {
            a = Conv(x, W)  y = BatchNormalization(a, G, H, U, V)
        }""",
        "Conv(x, c, c)",
    ),
    "conv_bn: groups, a bias and an epsilon": (
        "conv_bn",
        """(float[N,2,5] x, float[4,1,3] W, float[4] G, float[4] H, float[4] U, float[4] V) => (y) {
            a = Conv<group=2>(x, W, G)  y = BatchNormalization<epsilon=0.5>(a, G, H, U, V)
        }""",
        "Conv(x, c, c)",
    ),
    "conv_bn: grouped ConvTranspose": (
        "conv_bn",
        """(float[N,4,5] x, float[4,2,3] W, float[4] G, float[4] H, float[4] U, float[4] V) => (y) {
            a = ConvTranspose<group=2>(x, W)  y = BatchNormalization(a, G, H, U, V)
        }""",
        "ConvTranspose(x, c, c)",
    ),
    "conv_bn: Gemm with every attribute": (
        "conv_bn",
        """(float[N,3] x, float[4,3] W, float[4] G, float[4] H, float[4] U, float[4] V) => (y) {
            a = Gemm<transB=1, alpha=0.5, beta=2.0>(x, W, G)  y = BatchNormalization(a, G, H, U, V)
        }""",
        "Gemm(x, c, c)",
    ),
    "conv_bn: MatMul of matrices": (
        "conv_bn",
        """(float[N,3] x, float[3,4] W, float[4] G, float[4] H, float[4] U, float[4] V) => (y) {
            a = MatMul(x, W)  y = BatchNormalization(a, G, H, U, V)
        }""",
        "Gemm(x, c, c)",
    ),
    "conv_bn: shared weights": (
        "conv_bn",
        """(float[N,2,5] x, float[4,2,3] W, float[4] G, float[4] H, float[4] U, float[4] V) => (y, z) {
            a = Conv(x, W)  y = BatchNormalization(a, G, H, U, V)  z = Conv(x, W)
        }""",
        "Conv(x, c, c); Conv(x, c)",
    ),
    "conv_bn: float16": (
        "conv_bn",
        """(float16[N,2,5] x, float16[4,2,3] W, float16[4] G, float16[4] H, float16[4] U, float16[4] V) => (y) {
            a = Conv(x, W)  y = BatchNormalization(a, G, H, U, V)
        }""",
        "Conv(x, c, c)",
    ),
    "conv_mul: for each channel": (
        "conv_mul",
        "(float[N,2,5] x, float[4,2,3] W, float[4,1] K) => (y) { a = Conv(x, W)  y = Mul(K, a) }",
        "Conv(x, c)",
    ),
    "conv_mul: divided": (
        "conv_mul",
        "(float[N,2,5] x, float[4,2,3] W, float[4] B) => (y) { a = Conv(x, W, B)  y = Div(a, 3.0) }",
        "Conv(x, c, c)",
    ),
    "conv_add: for each channel": (
        "conv_add",
        "(float[N,2,5] x, float[4,2,3] W, float[1,4,1] K) => (y) { a = Conv(x, W)  y = Sub(a, K) }",
        "Conv(x, c, c)",
    ),
    "lift_bias: above a Squeeze": (
        "conv_add lift_bias",
        """(float[N,2,1,5] x, float[4,2,1,3] W, float[4,1] K) => (y) {
            a = Conv(x, W)  s = Squeeze(a, [2])  y = Add(s, K)
        }""",
        "Squeeze(Conv(x, c, c), c)",
    ),
    "pad_conv: adds to the Conv's own": (
        "pad_conv",
        "(float[N,2,5] x, float[4,2,3] W) => (y) { p = Pad(x, [0, 0, 1, 0, 0, 2])  y = Conv<pads=[1,0]>(p, W) }",
        "Conv(x, c)",
    ),
    "pad_conv: with axes": (
        "pad_conv",
        """(float[N,2,5] x, float[4,2,3] W) => (y) {
            p = Pad(x, [1, 2], 0.0, [-1])  y = Conv<auto_pad="VALID">(p, W)
        }""",
        "Conv(x, c)",
    ),
    "pad_conv: as attributes": (
        "pad_conv",
        "(float[N,2,5] x, float[4,2,3] W) => (y) { p = Pad<pads=[0,0,1,0,0,1]>(x)  y = Conv(p, W) }",
        "Conv(x, c)",
        9,
    ),
    "pad_pool: an average": (
        "pad_pool",
        "(float[N,2,5] x) => (y) { p = Pad(x, [0, 0, 1, 0, 0, 1])  y = AveragePool<kernel_shape=[3]>(p) }",
        "AveragePool(x)",
    ),
    "pad_pool: a maximum after Relu": (
        "pad_pool",
        "(float[N,2,5] x) => (y) { r = Relu(x)  p = Pad(r, [0, 0, 1, 0, 0, 1])  y = MaxPool<kernel_shape=[3]>(p) }",
        "MaxPool(Relu(x))",
    ),
    "pad_pool: a maximum with -inf": (
        "pad_pool",
        "(float[N,2,5] x) => (y) { p = Pad(x, [0, 0, 1, 0, 0, 1], -inf)  y = MaxPool<kernel_shape=[3]>(p) }",
        "MaxPool(x)",
    ),
}

NEAR_MISSES = {
    "conv_bn: training": (
        "conv_bn",
        """(float[N,2,5] x, float[4,2,3] W, float[4] G, float[4] H, float[4] U, float[4] V) => (y) {
            a = Conv(x, W)  y, m, v = BatchNormalization<training_mode=1>(a, G, H, U, V)
        }""",
        "attribute",
    ),
    "conv_bn: a second reader": (
        "conv_bn",
        """(float[N,2,5] x, float[4,2,3] W, float[4] G, float[4] H, float[4] U, float[4] V) => (y, a) {
            a = Conv(x, W)  y = BatchNormalization(a, G, H, U, V)
        }""",
        "escapes",
    ),
    "conv_bn: weights that are an input": (
        "conv_bn",
        """(float[N,2,5] x, float[4,2,3] w, float[4] G, float[4] H, float[4] U, float[4] V) => (y) {
            a = Conv(x, w)  y = BatchNormalization(a, G, H, U, V)
        }""",
        "not_constant",
    ),
    "conv_bn: MatMul of a stack": (
        "conv_bn",
        """(float[N,4,3] x, float[3,4] W, float[4] G, float[4] H, float[4] U, float[4] V) => (y) {
            a = MatMul(x, W)  y = BatchNormalization(a, G, H, U, V)
        }""",
        "shape",
    ),
    "conv_mul: along the width": (
        "conv_mul",
        "(float[N,2,5] x, float[4,2,3] W, float[3] K) => (y) { a = Conv(x, W)  y = Mul(a, K) }",
        "shape",
    ),
    "conv_mul: divided by zero": (
        "conv_mul",
        "(float[N,2,5] x, float[4,2,3] W) => (y) { a = Conv(x, W)  y = Div(a, 0.0) }",
        "dtype",
    ),
    "conv_mul: through a Reciprocal": (
        "conv_mul",
        "(float[N,2,5] x, float[4,2,3] W) => (y) { a = Conv(x, W)  r = Reciprocal(2.0)  y = Mul(a, r) }",
        "guard",
    ),
    "conv_add: of a higher rank": (
        "conv_add",
        "(float[N,2,5] x, float[4,2,3] W, float[1,1,4,1] K) => (y) { a = Conv(x, W)  y = Add(a, K) }",
        "shape",
    ),
    "lift_bias: the batch is squeezed": (
        "lift_bias",
        "(float[1,2,6] x, float[4,2,3] W, float[4] K) => (y) { a = Conv(x, W)  s = Squeeze(a, [0])  y = Add(s, K) }",
        None,
    ),
    "pad_conv: reflecting": (
        "pad_conv",
        '(float[N,2,5] x, float[4,2,3] W) => (y) { p = Pad<mode="reflect">(x, [0, 0, 1, 0, 0, 1])  y = Conv(p, W) }',
        "attribute",
    ),
    "pad_conv: with ones": (
        "pad_conv",
        "(float[N,2,5] x, float[4,2,3] W) => (y) { p = Pad(x, [0, 0, 1, 0, 0, 1], 1.0)  y = Conv(p, W) }",
        "constant",
    ),
    "pad_conv: cropping": (
        "pad_conv",
        "(float[N,2,5] x, float[4,2,3] W) => (y) { p = Pad(x, [0, 0, -1, 0, 0, 1])  y = Conv(p, W) }",
        "attribute",
    ),
    "pad_conv: the batch": (
        "pad_conv",
        "(float[N,2,5] x, float[4,2,3] W) => (y) { p = Pad(x, [1, 0, 0, 0, 0, 0])  y = Conv(p, W) }",
        "attribute",
    ),
    "pad_conv: auto_pad": (
        "pad_conv",
        """(float[N,2,5] x, float[4,2,3] W) => (y) {
            p = Pad(x, [0, 0, 1, 0, 0, 1])  y = Conv<auto_pad="SAME_UPPER">(p, W)
        }""",
        "attribute",
    ),
    "pad_pool: zeros may win": (
        "pad_pool",
        "(float[N,2,5] x) => (y) { p = Pad(x, [0, 0, 1, 0, 0, 1])  y = MaxPool<kernel_shape=[3]>(p) }",
        "constant",
    ),
    "pad_pool: uncounted pads": (
        "pad_pool",
        """(float[N,2,5] x) => (y) {
            p = Pad(x, [0, 0, 1, 0, 0, 1])  y = AveragePool<kernel_shape=[3], pads=[1,1]>(p)
        }""",
        "attribute",
    ),
    "pad_pool: a window of padding alone": (
        "pad_pool",
        "(float[N,2,5] x) => (y) { p = Pad(x, [0, 0, 2, 0, 0, 0])  y = AveragePool<kernel_shape=[2]>(p) }",
        "attribute",
    ),
}


@pytest.mark.parametrize("case", FIRES)
def test_fires(case):
    fires(*FIRES[case])


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_holds_back(case):
    holds_back(*NEAR_MISSES[case])
