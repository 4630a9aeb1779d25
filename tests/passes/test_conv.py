"""What folds into the weights of a convolution or a Gemm."""

from tests.passes.cases import table_tests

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
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
