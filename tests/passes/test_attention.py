"""Scaled dot-product attention."""

import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import graph, holds_back, optimised, table_tests

FIRES = {
    "attention: the scale on the scores": (
        "attention",
        """(float[N,2,S,4] q, float[N,2,S,4] k, float[N,2,S,4] v) => (y) {
            t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  m = Div(s, 2.0)  p = Softmax(m)  y = MatMul(p, v)
        }""",
        "Attention(q, k, v)",
        23,
    ),
    "attention: no scale": (
        "attention",
        """(float[N,2,S,4] q, float[N,2,S,4] k, float[N,2,S,4] v) => (y) {
            t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, v)
        }""",
        "Attention(q, k, v)",
        23,
    ),
    "attention: one key head": (
        "attention",
        """(float[N,2,S,4] q, float[N,1,M,4] k, float[N,1,M,4] v) => (y) {
            t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  m = Div(s, 2.0)  p = Softmax(m)  y = MatMul(p, v)
        }""",
        "Attention(q, k, v)",
        23,
    ),
    "attention: the scale on Q and K, in rank 3": (
        "attention",
        """(float[N,S,4] q, float[N,4,S] k, float[N,S,4] v) => (y) {
            a = Mul(q, 0.6)  b = Mul(k, 0.6)  s = MatMul(a, b)  p = Softmax(s)  y = MatMul(p, v)
        }""",
        "Attention(q, Transpose(k), v)",
        23,
    ),
    "attention: Q and K wider than V": (
        "attention",
        """(float[N,2,S,4] q, float[N,2,4,S] k, float16[N,2,S,4] v) => (y) {
            s = MatMul(q, k)  p = Softmax(s)  h = Cast<to=10>(p)  y = MatMul(h, v)
        }""",
        "Cast(Attention(q, Transpose(k), Cast(v)))",
        23,
    ),
}

NEAR_MISSES = {
    "attention: a floor that scores may reach": (
        "attention",
        """(float[N,2,S,4] q, float[N,2,S,4] k, float[N,2,S,4] v) => (y) {
            t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  m = Max(s, -1.0)  p = Softmax(m)  y = MatMul(p, v)
        }""",
        "constant",
        23,
    ),
    "attention: float64": (
        "attention",
        """(double[N,2,S,4] q, double[N,2,S,4] k, double[N,2,S,4] v) => (y) {
            t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  m = Div(s, 2.0)  p = Softmax(m)  y = MatMul(p, v)
        }""",
        "dtype",
        23,
    ),
    "attention: a dynamic width without heads": (
        "attention",
        "(float[N,3,S] q, float[N,S,3] k) => (y) { s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, q) }",
        "shape",
        23,
    ),
    "attention: Softmax over the queries": (
        "attention",
        """(float[N,2,S,4] q, float[N,2,S,4] k, float[N,2,S,4] v) => (y) {
            t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  m = Div(s, 2.0)  p = Softmax<axis=2>(m)
            y = MatMul(p, v)
        }""",
        "attribute",
        23,
    ),
    "attention: the probabilities are an output": (
        "attention",
        """(float[N,2,S,4] q, float[N,2,S,4] k, float[N,2,S,4] v) => (y, p) {
            t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  m = Div(s, 2.0)  p = Softmax(m)  y = MatMul(p, v)
        }""",
        "escapes",
        23,
    ),
    "attention: keys that broadcast over the batch": (
        "attention",
        """(float[N,2,S,4] q, float[1,2,S,4] k, float[1,2,S,4] v) => (y) {
            t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  m = Div(s, 2.0)  p = Softmax(m)  y = MatMul(p, v)
        }""",
        "shape",
        23,
    ),
    "attention: a mask that enlarges the scores": (
        "attention",
        """(float[N,2,S,4] q, float[N,2,S,4] k, float[N,2,S,4] v, float[3,1,1,1,S] b) => (y) {
            t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  m = Add(s, b)  p = Softmax(m)  y = MatMul(p, v)
        }""",
        "shape",
        23,
    ),
    "attention: a mask that may widen the scores of a single key": (
        "attention",
        """(float[N,2,S,4] q, float[N,2,4,keys] k, float[N,2,values,4] v, float[values] b) => (y) {
            s = MatMul(q, k)  m = Add(s, b)  p = Softmax(m)  y = MatMul(p, v)
        }""",
        "shape",
        23,
    ),
    "attention: weights set to zero that were not hidden": (
        "attention",
        """(float[N,2,S,4] q, float[N,2,4,S] k, bool[S,S] b) => (y) {
            s = MatMul(q, k)  e = Softmax(s)  p = Where(b, e, 0.0)  y = MatMul(p, q)
        }""",
        "wiring",
        23,
    ),
    "attention: a fill that does not hide": (
        "attention",
        """(float[N,2,S,4] q, float[N,2,S,4] k, float[N,2,S,4] v, bool[S,S] b) => (y) {
            t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  m = Where(b, s, -10.0)  p = Softmax(m)
            y = MatMul(p, v)
        }""",
        "constant",
        23,
    ),
    "attention: before the operator existed": (
        "attention",
        """(float[N,2,S,4] q, float[N,2,S,4] k, float[N,2,S,4] v) => (y) {
            t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  m = Div(s, 2.0)  p = Softmax(m)  y = MatMul(p, v)
        }""",
        "opset",
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


@pytest.mark.parametrize("shape", ["[N,1,1,S]", "[N,1,S,S]", "[S,S]", "[S,1]", "[S]"])
@pytest.mark.parametrize(
    "masking",
    [
        "m = Where(b, s, -3.4028234e38)  p = Softmax(m)",
        "m = Where(b, -1e9, s)  p = Softmax(m)",
        "m = Where(b, s, -inf)  p = Softmax(m)",
        "m = Where(b, -1e9, s)  e = Softmax(m)  p = Where(b, 0.0, e)",
        "w = Where(b, 0.0, -3.4028234e38)  a = Add(s, w)  m = Mul(a, 2.0)  p = Softmax(m)",
        "w = Cast<to=1>(b)  a = Add(s, w)  m = Where(b, a, -3.4028234e38)  p = Softmax(m)",
        "w = Where(b, 0.0, -inf)  a = Add(s, w)  m = Max(a, -3.4028234e38)  p = Softmax(m)",
        "w = Where(b, 0.0, -3.4028234e38)  m = Add(s, w)  p = Softmax(m)",
        "w = Where(b, 0.0, -inf)  m = Add(w, s)  e = Softmax(m)  n = IsNaN(e)  p = Where(n, 0.0, e)",
    ],
)
def test_wholly_masked_rows_give_what_they_gave(masking, shape):
    text = f"""(float[N,2,S,4] q, float[N,2,4,S] k, float[N,2,S,4] v, bool{shape} b) => (y) {{
        s = MatMul(q, k)  {masking}  y = MatMul(p, v)
    }}"""
    model, feeds = graph(text, 23)
    result = optimised("attention", text, 23)
    uniform = [feeds[0] | {"b": feeds[0]["b"] & False}, feeds[0] | {"b": feeds[0]["b"] | True}]
    assert "Softmax" not in oracle.ops(result)
    oracle.assert_stands_in(model, result, uniform)


@pytest.mark.parametrize("fill", ["-65504.0", "-inf"])
@pytest.mark.parametrize("after", ["p = Identity(e)", "n = IsNaN(e)  p = Where(n, 0.0, e)"])
def test_wholly_masked_rows_in_float16(fill, after):
    text = f"""(float16[N,2,S,4] q, float16[N,2,4,S] k, bool[S,1] b) => (y) {{
        s = MatMul(q, k)  w = Where(b, 0.0, {fill})  m = Add(s, w)  e = Softmax(m)  {after}  y = MatMul(p, q)
    }}"""
    assert "Attention" in oracle.ops(optimised("remove_identity attention", text, 23))


QKV = "float[N,2,S,4] q, float[N,2,4,S] k, float[N,2,S,4] v"
WINDOWS = (
    "s = MatMul(q, k)  b = Add(s, B)  w = Reshape(b, [-1, 2, 2, 3, 3])  a = Add(w, W)  m = Reshape(a, [-1, 2, 3, 3])"
)
IN_WINDOWS = "float[N,2,2,3,4] x, float[2,3,3] B"
SPLIT = "q = Reshape(x, [-1, 2, 3, 4])  k = Transpose<perm=[0,1,3,2]>(q)"
BLOCKS = {
    "a soft cap": f"""({QKV}, float[S,S] b) => (y) {{
        s = MatMul(q, k)  d = Div(s, 3.0)  t = Tanh(d)  c = Mul(t, 1.5)  m = Add(c, b)  p = Softmax<axis=3>(m)
        y = MatMul(p, v) }}""",
    "a scale after the mask": f"""({QKV}, float[S,S] b) => (y) {{
        s = MatMul(q, k)  m = Add(s, b)  d = Div(m, 2.0)  p = Softmax<axis=3>(d)  y = MatMul(p, v) }}""",
    "masked rows set to zero": f"""({QKV}, bool[S,1] b) => (y) {{
        s = MatMul(q, k)  w = Where(b, 0.0, -inf)  m = Add(s, w)  e = Softmax<axis=3>(m)  n = IsNaN(e)
        p = Where(n, 0.0, e)  y = MatMul(p, v) }}""",
    "a mask for each window": f"""({IN_WINDOWS}, float[1,2,1,3,3] W) => (y) {{
        {SPLIT}  {WINDOWS}  p = Softmax<axis=3>(m)  y = MatMul(p, q) }}""",
    "an axis for the windows": """(float[N,3,2,S,4] q, float[N,3,2,4,S] k, float[2,S,S] b, float[3,1,S,S] w) => (y) {
        s = MatMul(q, k)  a = Add(s, b)  m = Add(a, w)  p = Softmax<axis=4>(m)  y = MatMul(p, q) }""",
    "an axis for the groups": """(float[N,2,3,S,4] q, float[N,2,1,4,M] k, float[N,2,1,M,4] v,
        float[N,1,1,1,M] b) => (y) {
        s = MatMul(q, k)  m = Add(s, b)  p = Softmax<axis=4>(m)  y = MatMul(p, v) }""",
    "the shape of the probabilities": f"""({QKV}) => (y, n) {{
        s = MatMul(q, k)  p = Softmax<axis=3>(s)  n = Shape(p)  y = MatMul(p, v) }}""",
    "a mask of the shape of the scores": f"""({QKV}) => (y) {{
        s = MatMul(q, k)  d = Div(s, 2.0)  n = Shape(d)  f = Expand(-1e9, n)  u = Trilu(f, 1)  m = Add(d, u)
        p = Softmax<axis=3>(m)  y = MatMul(p, v) }}""",
    "rows cut from a stored mask": """(float[N,2,S,4] q, float[N,2,4,S] k, float[M] past, float[16,16] B) => (y) {
        a = Shape(past)  h = Shape(q)  l = Gather(h, [2])  e = Add(a, l)  r = Slice(B, a, e, [0])
        b = Slice(r, [0], l, [1])  s = MatMul(q, k)  m = Add(s, b)  p = Softmax<axis=3>(m)  y = MatMul(p, q) }""",
    "scores in a wider type": """(float16[N,2,S,4] q, float16[N,2,4,S] k, float[S,S] b) => (y) {
        s = MatMul(q, k)  w = Cast<to=1>(s)  m = Add(w, b)  p = Softmax<axis=3>(m)  v = Cast<to=1>(q)
        y = MatMul(p, v) }""",
    "torch.bmm, with a mask of another name for its length": """(float[N,2,S,4] q, float[N,2,4,M] k, float[N,2,M,4] v,
        float[N,1,S,other] wide) => (y) {
        s = MatMul(q, k)  b = Slice(wide, [0], [1], [3])  m = Add(s, b)  a = Shape(q)  c = Shape(k)
        n = Gather(a, [0])  h = Mul(n, [2])  l = Gather(a, [2])  t = Gather(c, [3])  flat = Concat<axis=0>(h, l, t)
        f = Reshape(m, flat)  p = Softmax<axis=2>(f)  rows = Concat<axis=0>(h, t, [4])  w = Reshape(v, rows)
        o = MatMul(p, w)  y = Reshape(o, a) }""",
    "Keras": """(float[N,S,2,4] q, float[N,M,2,4] k, float[N,M,2,4] v, float[N,1,S,M] b) => (y) {
        h = Mul(q, 0.5)  s = Einsum<equation="aecd,abcd->acbe">(k, h)  m = Add(s, b)  p = Softmax<axis=3>(m)
        y = Einsum<equation="acbe,aecd->abcd">(p, v) }""",
}
#: onnxruntime's MultiHeadAttention has neither a cap nor groups.
ONLY_STANDARD = {"a soft cap", "scores in a wider type", "an axis for the windows", "an axis for the groups"}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_becomes_one_operator(name):
    assert not {"Softmax", "MatMul", "Einsum", "Tanh"} & set(oracle.ops(optimised(None, BLOCKS[name], 23)))
    own = oracle.ops(optimised(None, BLOCKS[name], 14, target="onnxruntime"))
    assert ("MultiHeadAttention" in own, "Softmax" in own) == (name not in ONLY_STANDARD, name in ONLY_STANDARD)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (BLOCKS["a soft cap"].replace("1.5", "-1.5"), "guard"),
        (
            BLOCKS["a mask for each window"].replace("float[1,2,1,3,3] W", "float[N,2,1,3,3] w0").replace("W)", "w0)"),
            "shape",
        ),
    ],
    ids=["a negative cap", "a mask for each image"],
)
def test_a_look_alike_stays(text, kind):
    holds_back("attention", text, kind, 23)


def test_the_blocker_says_what_onnxruntime_s_own_operator_lacks():
    with wb.Session(graph(BLOCKS["a soft cap"], 17)[0], target="onnxruntime") as session:
        (site,) = session.explain("attention").blocked
    assert "MultiHeadAttention cannot have a soft cap" in site.blockers[0].expected and site.remedy.verified
