"""Layer and RMS normalisation."""

from tests.passes.cases import fires, holds_back, table_tests

FIRES = {
    "layer_norm: PyTorch's form": (
        "layer_norm",
        """(float[N,3,4] x, float[4] G, float[4] B) => (y) {
            m = ReduceMean(x, [-1])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [-1])  e = Add(v, 1e-5)
            r = Sqrt(e)  n = Div(d, r)  s = Mul(n, G)  y = Add(s, B)
        }""",
        "LayerNormalization(x, c, c)",
    ),
    "layer_norm: float64": (
        "layer_norm",
        """(double[N,3,4] x, double[4] G, double[4] B) => (y) {
            m = ReduceMean(x, [-1])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [-1])  e = Add(v, 1e-5)
            r = Sqrt(e)  n = Div(d, r)  s = Mul(n, G)  y = Add(s, B)
        }""",
        "LayerNormalization(x, c, c)",
    ),
    "layer_norm: no scale or bias": (
        "layer_norm",
        """(float[N,3,4] x, float[4] G, float[4] B) => (y) {
            m = ReduceMean(x, [-1])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [-1])  e = Add(v, 1e-5)
            r = Sqrt(e)  n = Div(d, r)  y = Relu(n)
        }""",
        "Relu(LayerNormalization(x, c))",
    ),
    "layer_norm: two axes": (
        "layer_norm",
        """(float[N,3,4] x, float[4] G, float[4] B) => (y) {
            m = ReduceMean(x, [1, 2])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [1, 2])  e = Add(v, 1e-5)
            r = Sqrt(e)  n = Div(d, r)  s = Mul(n, G)  y = Add(s, B)
        }""",
        "LayerNormalization(x, c, c)",
    ),
    "layer_norm: a middle axis": (
        "layer_norm",
        """(float[N,3,4] x, float[3,1] G, float[3,1] B) => (y) {
            m = ReduceMean(x, [1])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [1])  e = Add(v, 1e-5)
            r = Sqrt(e)  n = Div(d, r)  s = Mul(n, G)  y = Add(s, B)
        }""",
        "Transpose(LayerNormalization(Transpose(x), c, c))",
    ),
    "layer_norm: a negative power": (
        "layer_norm",
        """(float[N,3,4] x, float[4] G, float[4] B) => (y) {
            m = ReduceMean(x, [-1])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [-1])  e = Add(v, 1e-5)
            r = Pow(e, -0.5)  n = Mul(d, r)  s = Mul(n, G)  y = Add(s, B)
        }""",
        "LayerNormalization(x, c, c)",
    ),
    "layer_norm: the variance of Flax": (
        "layer_norm",
        """(float[N,3,4] x, float[4] G, float[4] B) => (y) {
            m = ReduceMean(x, [-1])  d = Sub(x, m)  q = Mul(x, x)  a = ReduceMean(q, [-1])  b = Mul(m, m)
            w = Sub(a, b)  v = Max(w, 0.0)  e = Add(v, 1e-5)  r = Sqrt(e)  n = Div(d, r)  s = Mul(n, G)
            y = Add(s, B)
        }""",
        "LayerNormalization(x, c, c)",
    ),
    "layer_norm: the scale first, as in Keras": (
        "layer_norm",
        """(float[N,3,4] x, float[4] G, float[4] B) => (y) {
            m = ReduceMean(x, [-1])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [-1])  e = Add(v, 1e-5)
            r = Sqrt(e)  i = Reciprocal(r)  f = Mul(i, G)  a = Mul(x, f)  o = Neg(m)  p = Mul(o, f)  t = Add(p, B)
            y = Add(a, t)
        }""",
        "LayerNormalization(x, c, c)",
    ),
    "layer_norm: a scale that enlarges stays outside": (
        "layer_norm",
        """(float[N,3,4] x, float[2,1,1,4] G) => (y) {
            m = ReduceMean(x, [-1])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [-1])  e = Add(v, 1e-5)
            r = Sqrt(e)  n = Div(d, r)  y = Mul(n, G)
        }""",
        "Mul(LayerNormalization(x, c), c)",
    ),
    "layer_norm: a scale for each sample stays outside": (
        "layer_norm",
        """(float[N,3,4] x, float[N,1,4] g) => (y) {
            m = ReduceMean(x, [-1])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [-1])  e = Add(v, 1e-5)
            r = Sqrt(e)  n = Div(d, r)  y = Mul(n, g)
        }""",
        "Mul(LayerNormalization(x, c), g)",
    ),
    "layer_norm: with Casts": (
        "layer_norm",
        """(float16[N,4] x, float16[4] G) => (y) {
            m = ReduceMean(x, [1])  d = Sub(x, m)  w = Cast<to=1>(d)  q = Mul(w, w)  v = ReduceMean(q, [1])
            k = Constant<value_float=1e-5>()  e = Add(v, k)  r = Sqrt(e)  n = Div(w, r)  h = Cast<to=10>(n)
            y = Mul(h, G)
        }""",
        "LayerNormalization(x, c)",
    ),
    "layer_norm: the mean as a pooling": (
        "layer_norm",
        """(float[N,3,4] x) => (y) {
            m = GlobalAveragePool(x)  d = Sub(x, m)  q = Mul(d, d)  v = GlobalAveragePool(q)  e = Add(v, 1e-3)
            r = Sqrt(e)  y = Div(d, r)
        }""",
        "LayerNormalization(x, c)",
    ),
    "layer_norm: unknown rank": (
        "layer_norm",
        """(float[] x, float[3] G, float[3] B) => (y) {
            m = ReduceMean(x, [-1])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [-1])  e = Add(v, 1e-5)
            r = Sqrt(e)  n = Div(d, r)  s = Mul(n, G)  y = Add(s, B)
        }""",
        "Add(Mul(LayerNormalization(x, c), c), c)",
    ),
    "rms_norm: Div": (
        "rms_norm",
        """(float[N,3,4] x, float[4] G) => (y) {
            q = Mul(x, x)  v = ReduceMean(q, [-1])  e = Add(v, 1e-6)  r = Sqrt(e)  n = Div(x, r)  y = Mul(G, n)
        }""",
        "RMSNormalization(x, c)",
        23,
    ),
    "rms_norm: Reciprocal": (
        "rms_norm",
        """(float[N,3,4] x, float[4] G) => (y) {
            q = Mul(x, x)  v = ReduceMean(q, [-1])  e = Add(v, 1e-6)  r = Sqrt(e)  i = Reciprocal(r)
            n = Mul(x, i)  y = Mul(G, n)
        }""",
        "RMSNormalization(x, c)",
        23,
    ),
    "rms_norm: a negative power": (
        "rms_norm",
        """(float[N,3,4] x, float[4] G) => (y) {
            q = Mul(x, x)  v = ReduceMean(q, [-1])  e = Add(v, 1e-6)  i = Pow(e, -0.5)  n = Mul(x, i)
            y = Mul(G, n)
        }""",
        "RMSNormalization(x, c)",
        23,
    ),
    "rms_norm: float64": (
        "rms_norm",
        """(double[N,4] x, double[4] G) => (y) {
            q = Mul(x, x)  v = ReduceMean(q, [-1])  e = Add(v, 1e-6)  r = Sqrt(e)  n = Div(x, r)  y = Mul(G, n)
        }""",
        "RMSNormalization(x, c)",
        23,
    ),
    "rms_norm: with Casts": (
        "rms_norm",
        """(float16[N,4] x, float16[4] G) => (y) {
            w = Cast<to=1>(x)  q = Mul(w, w)  v = ReduceMean(q, [1])  k = Constant<value_float=1e-6>()
            e = Add(v, k)  r = Sqrt(e)  n = Div(w, r)  h = Cast<to=10>(n)  y = Mul(h, G)
        }""",
        "RMSNormalization(x, c)",
        23,
    ),
    "norm_affine: InstanceNormalization": (
        "norm_affine",
        """(float[N,2,5] x, float[2] G, float[2,1] K) => (y) {
            n = InstanceNormalization(x, G, G)  s = Mul(n, K)  y = Add(K, s)
        }""",
        "InstanceNormalization(x, c, c)",
    ),
    "norm_affine: LayerNormalization without a bias": (
        "norm_affine",
        "(float[N,4] x, float[4] G) => (y) { n = LayerNormalization(x, G)  y = Add(n, 1.0) }",
        "LayerNormalization(x, c, c)",
    ),
}

NEAR_MISSES = {
    "layer_norm: means over different axes": (
        "layer_norm",
        """(float[N,3,4] x, float[4] G, float[4] B) => (y) {
            m = ReduceMean(x, [-1])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [1])  e = Add(v, 1e-5)
            r = Sqrt(e)  n = Div(d, r)  s = Mul(n, G)  y = Add(s, B)
        }""",
        "attribute",
    ),
    "layer_norm: dropped axes": (
        "layer_norm",
        """(float[4,4] x, float[4] G, float[4] B) => (y) {
            m = ReduceMean<keepdims=0>(x, [-1])  d = Sub(x, m)  q = Pow(d, 2.0)
            v = ReduceMean<keepdims=0>(q, [-1])  e = Add(v, 1e-5)  r = Sqrt(e)  n = Div(d, r)  s = Mul(n, G)
            y = Add(s, B)
        }""",
        "attribute",
    ),
    "layer_norm: two axes in front": (
        "layer_norm",
        """(float[2,3,4] x, float[4] G, float[4] B) => (y) {
            m = ReduceMean(x, [0, 1])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [0, 1])  e = Add(v, 1e-5)
            r = Sqrt(e)  n = Div(d, r)  s = Mul(n, G)  y = Add(s, B)
        }""",
        "attribute",
    ),
    "layer_norm: a dynamic axis that may be empty": (
        "layer_norm",
        """(float[N,M] x, float[4] G, float[4] B) => (y) {
            m = ReduceMean(x, [-1])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [-1])  e = Add(v, 1e-5)
            r = Sqrt(e)  n = Div(d, r)  y = Relu(n)
        }""",
        "shape",
    ),
    "layer_norm: unknown rank and axes from the front": (
        "layer_norm",
        """(float[] x, float[3] G, float[3] B) => (y) {
            m = ReduceMean(x, [2])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [2])  e = Add(v, 1e-5)
            r = Sqrt(e)  n = Div(d, r)  s = Mul(n, G)  y = Add(s, B)
        }""",
        "shape",
    ),
    "layer_norm: the mean is an output": (
        "layer_norm",
        """(float[N,3,4] x, float[4] G, float[4] B) => (y, m) {
            m = ReduceMean(x, [-1])  d = Sub(x, m)  q = Pow(d, 2.0)  v = ReduceMean(q, [-1])  e = Add(v, 1e-5)
            r = Sqrt(e)  n = Div(d, r)  s = Mul(n, G)  y = Add(s, B)
        }""",
        "escapes",
    ),
    "rms_norm: before the operator existed": (
        "rms_norm",
        """(float[N,3,4] x, float[4] G) => (y) {
            q = Mul(x, x)  v = ReduceMean(q, [-1])  e = Add(v, 1e-6)  r = Sqrt(e)  n = Div(x, r)  y = Mul(G, n)
        }""",
        "opset",
    ),
    "rms_norm: a dynamic axis that may be empty": (
        "rms_norm",
        """(float[N,3,4] x, float[4] G) => (y) {
            q = Mul(x, x)  v = ReduceMean(q, [0])  e = Add(v, 1e-6)  r = Sqrt(e)  n = Div(x, r)  y = Mul(G, n)
        }""",
        "shape",
        23,
    ),
    "rms_norm: no elements": (
        "rms_norm",
        """(float[N,0] x, float[0] G) => (y) {
            q = Mul(x, x)  v = ReduceMean(q, [-1])  e = Add(v, 1e-6)  r = Sqrt(e)  n = Div(x, r)  y = Mul(G, n)
        }""",
        "shape",
        23,
    ),
    "norm_affine: along the width": (
        "norm_affine",
        "(float[N,2,2] x, float[2] G) => (y) { n = InstanceNormalization(x, G, G)  y = Mul(n, G) }",
        "shape",
    ),
    "norm_affine: a second reader": (
        "norm_affine",
        "(float[N,4] x, float[4] G) => (y, n) { n = LayerNormalization(x, G)  y = Mul(n, G) }",
        "escapes",
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


SKIP = "(float[N,3,4] x, float{} z, float[4] G) => (y) {{ s = Add(x, z)  y = LayerNormalization(s, G, G) }}"


def test_onnxruntime_takes_in_the_residual():
    fires("skip_layer_norm", SKIP.format("[N,3,4]"), "SkipLayerNormalization(z, x, c, c)", target="onnxruntime")


def test_a_residual_that_broadcasts_stays_outside():
    holds_back("skip_layer_norm", SKIP.format("[N,1,4]"), "shape", target="onnxruntime")


def test_the_standard_target_gets_no_other_operators():
    fires("skip_layer_norm", SKIP.format("[N,3,4]"), "LayerNormalization(Add(x, z), c, c)")
