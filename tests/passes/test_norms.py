"""Layer and RMS normalisation."""

import pytest

import workbench as wb
from tests.passes.cases import fires, graph, holds_back, table_tests

AROUND = "(float16[N,4] x, float[4] G) => (y) {{ w = Cast<to=1>(x)  n = {}  y = Cast<to=10>(n) }}"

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
    "layer_norm: a variance with a mean of its own": (
        "layer_norm",
        """(float[N,4] x) => (y) {
            m = ReduceMean(x, [-1])  d = Sub(x, m)  a = ReduceMean(x, [1])  b = Sub(x, a)  q = Mul(b, b)
            v = ReduceMean(q, [1])  e = Add(v, 1e-5)  r = Sqrt(e)  y = Div(d, r)
        }""",
        "LayerNormalization(x, c)",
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
    "norm_casts: a scale and a bias": (
        "norm_casts",
        AROUND.format("LayerNormalization(w, G, G)"),
        "LayerNormalization(x, c, c)",
    ),
    "norm_casts: groups": (
        "norm_casts",
        AROUND.format("GroupNormalization<num_groups=2>(w, G, G)"),
        "GroupNormalization(x, c, c)",
        21,
    ),
    "norm_affine: RMSNormalization": (
        "norm_affine",
        "(float[N,4] x, float[4] G) => (y) { n = RMSNormalization(x, G)  s = Mul(n, G)  y = Add(s, G) }",
        "Add(RMSNormalization(x, c), c)",
        23,
    ),
    "norm_affine: GroupNormalization": (
        "norm_affine",
        """(float[N,4,3] x, float[4] G, float[4,1] K) => (y) {
            n = GroupNormalization<num_groups=2>(x, G, G)  y = Mul(n, K)
        }""",
        "GroupNormalization(x, c, c)",
        21,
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
    "norm_casts: a scale beyond float16": (
        "norm_casts",
        AROUND.format("LayerNormalization(w, k)").replace(
            "w =", "k = Constant<value_floats=[1e6, 1.0, 1.0, 1.0]>()  w ="
        ),
        "dtype",
    ),
    "norm_casts: statistics in another type": (
        "norm_casts",
        AROUND.format("LayerNormalization<stash_type=16>(w, G)"),
        "attribute",
    ),
    "norm_casts: integers": ("norm_casts", AROUND.format("LayerNormalization(w, G)").replace("float16", "int32"), None),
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

#: What follows the square `q` of the wide data `w`, with the Cast back at each place. `d` is the narrow data.
CASTS_BACK = {
    "square": "h = Cast<to=10>(q)  v = ReduceMean(h, [1])  e = Add(v, 1e-3)  r = Sqrt(e)  n = Div(d, r)  y = Mul(n, G)",
    "mean": "v = ReduceMean(q, [1])  h = Cast<to=10>(v)  e = Add(h, 1e-3)  r = Sqrt(e)  n = Div(d, r)  y = Mul(n, G)",
    "sum": "v = ReduceMean(q, [1])  e = Add(v, k)  h = Cast<to=10>(e)  r = Sqrt(h)  n = Div(d, r)  y = Mul(n, G)",
    "root": "v = ReduceMean(q, [1])  e = Add(v, k)  r = Sqrt(e)  h = Cast<to=10>(r)  n = Div(d, h)  y = Mul(n, G)",
    "inverse": """v = ReduceMean(q, [1])  e = Add(v, k)  r = Sqrt(e)  i = Reciprocal(r)  h = Cast<to=10>(i)
        n = Mul(d, h)  y = Mul(n, G)""",
    "quotient": """v = ReduceMean(q, [1])  e = Add(v, k)  r = Sqrt(e)  u = Cast<to=1>(d)  n = Div(u, r)
        h = Cast<to=10>(n)  y = Mul(h, G)""",
    "scale": "v = ReduceMean(q, [1])  e = Add(v, k)  r = Sqrt(e)  n = Div(w, r)  s = Mul(n, F)  y = Cast<to=10>(s)",
}


@pytest.mark.parametrize("place", CASTS_BACK)
def test_float16_is_cast_back_at_any_place(place):
    body = "k = Constant<value_float=1e-3>()  w = Cast<to=1>(d)  q = Mul(w, w)  " + CASTS_BACK[place]
    weights = "float16[4] G, float[4] F"
    fires("rms_norm", f"(float16[N,4] d, {weights}) => (y) {{ {body} }}", "RMSNormalization(d, c)", 23)
    centred = f"(float16[N,4] x, {weights}) => (y) {{ m = ReduceMean(x, [1])  d = Sub(x, m)  {body} }}"
    fires("layer_norm", centred, "LayerNormalization(x, c)")


POOLED = """(float[N,2,3,4] x) => (y) {{
    q = Mul(x, x)  v = AveragePool<{}>(q)  e = Add(v, 1e-3)  r = Sqrt(e)  y = Div(x, r)
}}"""


def test_a_pooling_over_everything_is_a_mean():
    fires("rms_norm", POOLED.format("kernel_shape=[3,4]"), "RMSNormalization(x, c)", 23)


@pytest.mark.parametrize(
    "window", ["kernel_shape=[3,1]", 'kernel_shape=[3,4], auto_pad="SAME_UPPER"', "kernel_shape=[3,4], pads=[1,0,1,0]"]
)
def test_a_sliding_window_is_no_mean(window):
    holds_back("rms_norm", POOLED.format(window), "attribute", 23)


def test_a_norm_that_several_spellings_match_is_one_site():
    model, _ = graph(FIRES["layer_norm: PyTorch's form"][1])
    with wb.Session(model, ["layer_norm"], check="off") as session:
        assert len(session.proposals()) == 1
