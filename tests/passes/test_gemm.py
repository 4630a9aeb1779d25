"""Matrix products."""

from tests.passes.cases import fires, holds_back, table_tests

FIRES = {
    "matmul_broadcast: a matrix repeated for the batch": (
        "matmul_broadcast",
        "(float[2,3,4] x, float[1,5,3] w) => (y) { e = Expand(w, [2, 1, 1])  y = MatMul(e, x) }",
        "MatMul(w, x)",
    ),
    "matmul_add: a bias": (
        "matmul_add",
        "(float[N,3] x, float[3,4] W, float[4] B) => (y) { p = MatMul(x, W)  y = Add(B, p) }",
        "Gemm(x, c, c)",
    ),
    "matmul_add: a Gemm without one": (
        "matmul_add",
        "(float[N,3] x, float[4,3] W, float[N,4] z) => (y) { p = Gemm<transB=1, beta=0.0>(x, W)  y = Add(p, z) }",
        "Gemm(x, c, z)",
    ),
    "transpose_gemm: MatMul": (
        "transpose_gemm",
        "(float[N,3] x, float[4,3] w) => (y) { t = Transpose(w)  y = MatMul(x, t) }",
        "Gemm(x, w)",
    ),
    "transpose_gemm: a flag that is set already": (
        "transpose_gemm",
        "(float[N,3] x, float[3,4] W) => (y) { t = Transpose(x)  y = Gemm<transA=1>(t, W) }",
        "Gemm(x, c)",
    ),
    "scale_matmul: with a bias": (
        "scale_matmul",
        """(float[N,2,3] x, float[3,4] W, float[4] B, float[4] K) => (y) {
            p = MatMul(x, W)  s = Add(B, p)  y = Mul(K, s)
        }""",
        "Add(MatMul(x, c), c)",
    ),
    "scale_matmul: by a number": (
        "scale_matmul",
        "(float[N,3] x, float[3,4] W) => (y) { p = MatMul(x, W)  y = Mul(p, 0.5) }",
        "MatMul(x, c)",
    ),
    "unflatten_matmul: Gemm": (
        "unflatten_matmul",
        """(float[N,2,3] x, float[3,4] W, float[4] B) => (y) {
            r = Reshape(x, [-1, 3])  p = Gemm(r, W, B)  y = Reshape(p, [-1, 2, 4])
        }""",
        "Add(MatMul(x, c), c)",
    ),
}

NEAR_MISSES = {
    "matmul_broadcast: only the Expand has the batch": (
        "matmul_broadcast",
        "(float[1,3,4] x, float[4,5] w) => (y) { e = Expand(w, [2, 1, 1])  y = MatMul(x, e) }",
        "guard",
    ),
    "matmul_broadcast: the Expand repeats a row": (
        "matmul_broadcast",
        "(float[2,3,4] x, float[1,5] w) => (y) { e = Expand(w, [2, 4, 1])  y = MatMul(x, e) }",
        "guard",
    ),
    "matmul_add: an addend that enlarges": (
        "matmul_add",
        "(float[1,3] x, float[3,4] W, float[2,4] B) => (y) { p = MatMul(x, W)  y = Add(p, B) }",
        "shape",
    ),
    "matmul_add: integers": (
        "matmul_add",
        "(int64[N,3] x, int64[3,4] w) => (y) { p = MatMul(x, w)  y = Add(p, 1) }",
        "dtype",
    ),
    "matmul_add: a stack": (
        "matmul_add",
        "(float[N,2,3] x, float[3,4] W) => (y) { p = MatMul(x, W)  y = Add(p, 1.0) }",
        "guard",
    ),
    "transpose_gemm: before Gemm could do without an addend": (
        "transpose_gemm",
        "(float[N,3] x, float[4,3] w) => (y) { t = Transpose(w)  y = MatMul(x, t) }",
        "opset",
        9,
    ),
    "scale_matmul: along the rows": (
        "scale_matmul",
        "(float[4,3] x, float[3,4] W, float[4,1] K) => (y) { p = MatMul(x, W)  y = Mul(p, K) }",
        "shape",
    ),
    "scale_matmul: shared weights": (
        "scale_matmul",
        "(float[N,3] x, float[3,4] W) => (y, z) { p = MatMul(x, W)  y = Mul(p, 0.5)  z = MatMul(x, W) }",
        "guard",
    ),
    "scale_matmul: weights that overflow": (
        "scale_matmul",
        "(float16[N,3] x, float16[3,4] W) => (y) { p = MatMul(x, W)  y = Mul(p, 60000.0) }",
        "dtype",
    ),
    "unflatten_matmul: another shape after": (
        "unflatten_matmul",
        """(float[3,2,3] x, float[3,4] W) => (y) {
            r = Reshape(x, [-1, 3])  p = MatMul(r, W)  y = Reshape(p, [2, 3, 4])
        }""",
        "guard",
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


def test_a_scale_that_would_flush_float16_weights_stays_outside():
    text = "(float16[N,4] x, float16[4,3] W) => (y) {{ p = MatMul(x, W)  y = Mul(p, {}) }}"
    holds_back("scale_matmul", text.format(1e-6), "dtype")
    fires("scale_matmul", text.format(1e-2), "MatMul(x, c)")
