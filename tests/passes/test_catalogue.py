"""All the passes together, on the exported models and on the traps."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import graph
from workbench.passes.catalogue import PASSES, resolve

SETTINGS = {"own opset": {}, "opset 23": {"opset": 23}, "onnxruntime": {"target": "onnxruntime"}}
FUSED = {"gelu": "Gelu", "layer_norm": "LayerNormalization", "rms_norm": "RMSNormalization", "attention": "Attention"}

#: Further traps, each named for what must not happen.
TRAPS = {
    "an infinity is clipped": "(float[N] x) => (y) { i = Div(x, 0.0)  a = Max(i, 0.0)  y = Max(a, 1.0) }",
    "times zero forgets a NaN": "(float[N] x) => (y) { s = Sqrt(x)  y = Mul(s, 0.0) }",
    "Log of Softmax stops underflowing": "(float[N,4] x) => (y) { a = Mul(x, 900.0)  s = Softmax(a)  y = Log(s) }",
    "a negated comparison forgets NaN": "(float[N] x) => (y) { s = Sqrt(x)  l = Less(s, 1.0)  y = Not(l) }",
    "integer division is regrouped": "(int64[N] x) => (y) { a = Add(x, 6)  d = Div(a, 4)  y = Mul(d, 4) }",
    "a negative size is divided downwards": "(float[N] x) => (y) { s = Shape(x)  d = Sub(s, 7)  y = Div(d, 2) }",
    "a remainder takes the wrong sign": "(float[3] x) => (y) { s = Shape(x)  n = Neg(s)  y = Mod(n, 2) }",
    "a size wraps in a narrow type": "(float[300] x) => (y) { s = Shape(x)  b = Cast<to=3>(s)  y = Cast<to=7>(b) }",
    "a Slice past the end keeps its length": "(float[N] x) => (y) { a = Slice(x, [1], [3])  y = Shape(a) }",
    "an Expand to 1 shrinks": "(float[N,3] x) => (y) { a = Expand(x, [1, 1])  y = Shape(a) }",
    "an empty list of axes reduces": """(float[N,3] x, int64[0] e) => (y) {
        r = ReduceSum<noop_with_empty_axes=1>(x, e)  y = Shape(r) }""",
    "a true zero in a target is copied": """(float[0,4] x) => (y) {
        a = Reshape<allowzero=1>(x, [2, 0, 2])  y = Reshape<allowzero=1>(a, [4, 0]) }""",
    "a Range counts upwards": "(float[N] x) => (y) { n = Size(x)  r = Range(n, 0, -1)  y = Shape(r) }",
    "a stale shape is trusted": "(float[N] x) => (y) <float[2] a> { i = NonZero(x)  a = Relu(x)  y = Size(i) }",
    "a carried value keeps its first shape": """(float[2] x) => (y) {
        z = Loop<body = b (int64 i, bool go, float[?] v) => (bool on, float[?] w) {
            on = Identity(go)  w = Concat<axis=0>(v, v) }>(2, true, x)
        y = Shape(z) }""",
    "a carried value is taken for its constant start": """(float[N] x) => (y) {
        y = Loop<body = b (int64 i, bool go, float[?] v) => (bool on, float[?] w) {
            on = Identity(go)  p = Mul(x, v)  w = Add(p, x) }>(3, true, [1.0]) }""",
    "a branch that fails is folded": """(float[N] x, int64 n) => (y) { k = Less(n, 5)
        y = If<then_branch = a () => (float[?] t) { t = Relu(x) },
               else_branch = b () => (float[?] t) { t = Gather([1.0], [7]) }>(k) }""",
    "a branch returns one value twice": """(float[N] x) => (y, z) {
        y, z = If<then_branch = a () => (float[N] t, float[N] u) { t = Relu(x)  u = Identity(t) },
                  else_branch = b () => (float[N] t, float[N] u) { t = Neg(x)  u = Neg(x) }>(true) }""",
    "an If and its body read one removed value": """(float[2] x, bool c) => (y) { k = Identity(c)
        y = If<then_branch = a () => (float[2] t) { t = Where(k, x, x) },
               else_branch = b () => (float[2] t) { t = Neg(x) }>(k) }""",
    "an empty axis is normalised": """(float[N,0] x) => (y) {
        q = Mul(x, x)  v = ReduceMean(q, [1])  e = Add(v, 0.1)  r = Sqrt(e)  y = Div(x, r) }""",
    "a pooling loses its indices": """(float[N,1,5] x) => (y, i) {
        p = Pad(x, [0, 0, 1, 0, 0, 1], -inf)  y, i = MaxPool<kernel_shape=[2]>(p) }""",
    "padding goes into a ConvTranspose": """(float[N,1,5] x, float[1,1,2] W) => (y) {
        p = Pad(x, [0, 0, 1, 0, 0, 1])  y = ConvTranspose(p, W) }""",
    "a Gemm's addend is taken for a bias": """(float[2,3] x, float[3,2] W, float[2,1] C, float[2] K) => (y) {
        g = Gemm<alpha=2.0, beta=0.5>(x, W, C)  y = Mul(g, K) }""",
    "a vector becomes a matrix": "(float[3] x, float[3,2] W, float[2] B) => (y) { p = MatMul(x, W)  y = Add(p, B) }",
    "a Conv is subtracted from its bias": """(float[N,1,5] x, float[2,1,2] W, float[2,1] K) => (y) {
        v = Conv(x, W)  s = Sub(K, v)  y = Div(K, s) }""",
    "a PRelu's slope is not transposed": """(float[3,3,3] x, float[3,1] A) => (y) {
        t = Transpose<perm=[2,0,1]>(x)  p = PRelu(t, A)  y = Transpose<perm=[1,2,0]>(p) }""",
    "a scale for each channel is not transposed": """(float[3,3] x, float[3] Q) => (y) {
        t = Transpose(x)  q = QuantizeLinear(t, Q)  d = DequantizeLinear(q, Q)  y = Transpose(d) }""",
    "TopK twins lose their order": "(float[N,4] x) => (y, z) { y, i = TopK(x, [2])  z, j = TopK<largest=0>(x, [2]) }",
    "a normalisation loses its statistics": """(float[N,4] x, float[4] G) => (y, m) {
        n, m = LayerNormalization(x, G)  y = Mul(n, G) }""",
    "a normalisation's scale is taken to fill its axes": """(float[N,3,4] x, float[4] G, float[3,4] K) => (y) {
        n = LayerNormalization<axis=1>(x, G)  y = Mul(n, K) }""",
    "an epsilon leaves the root": """(float[N,4] x) => (y) {
        m = ReduceMean(x, [1])  d = Sub(x, m)  q = Mul(d, d)  v = ReduceMean(q, [1])  r = Sqrt(v)
        e = Add(r, 0.1)  y = Div(d, e) }""",
    "an epsilon raises the rank": """(float[N,4] x) => (y) {
        q = Mul(x, x)  v = ReduceMean(q, [1])  e = Add(v, [[[0.1]]])  r = Sqrt(e)  y = Div(x, r) }""",
    "a mask is scaled with the scores": """(float[N,2,3,4] q, float[N,2,4,3] k, float[3,3] b) => (y) {
        s = MatMul(q, k)  m = Add(s, b)  d = Div(m, 2.0)  p = Softmax(d)  y = MatMul(p, q) }""",
    "a negative scale is rooted": """(float[N,2,3,4] q, float[N,2,4,3] k) => (y) {
        s = MatMul(q, k)  d = Mul(s, -0.5)  p = Softmax(d)  y = MatMul(p, q) }""",
    "attention in float64 loses its kernel": """(double[N,2,3,4] q, double[N,2,4,3] k) => (y) {
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, q) }""",
    "a sequence's elements keep the first one's shape through a Loop": """(float[2,3] a) => (y) {
        s = SequenceConstruct(a)
        r = Loop<body = b (int64 i, bool go, u) => (bool on, v) {
            on = Identity(go)  c = Concat<axis=0>(a, a)  v = SequenceInsert(u, c) }>(2, true, s)
        z = SequenceAt(r, -1)  y = Reshape(z, [2, -1]) }""",
    "an Einsum does not broadcast": """(float[1,3,4] a, float[N,4,5] b) => (y, z) {
        e = Einsum<equation="bij,bjk->bki">(a, b)  y = Reshape(e, [1, -1, 3])
        f = Einsum<equation="...ij,...jk">(a, b)  z = Shape(f) }""",
    "a pooling with indices counts a window in the padding": """(float[1,1,5] x) => (y, i) {
        o, i = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)  y = Shape(o) }""",
    "a Resize of some axes rounds as onnx does": """(float[1,1,10,10] x) => (y) {
        o = Resize<axes=[2,3]>(x, "", [0.7, 0.9])  y = Shape(o) }""",
    "output padding is added to a size that is kept": """(float[1,1,5] x, float[1,1,3] W) => (y) {
        o = ConvTranspose<auto_pad="SAME_UPPER", strides=[2], output_padding=[1]>(x, W)  y = Shape(o) }""",
    "padded axes are placed without a rank": """(float[N,1,3,5] x, float[4,3,3] W) => (y, z) {
        s = Squeeze(x)  p = Pad(s, [1, 1], 0.0, [2])  y = Conv(p, W)  z = AveragePool<kernel_shape=[2]>(p) }""",
    "a residual in float64 loses its kernel": """(double[N,S,4] x, double[N,S,4] z, double[4] G) => (y) {
        s = Add(x, z)  y = LayerNormalization(s, G, G) }""",
    "a norm gets a scale of another type": """(float[N,4] x, float16[4] G) => (y) {
        w = Cast<to=11>(x)  q = Mul(w, w)  v = ReduceMean(q, [1])  k = Cast<to=11>(0.1)  e = Add(v, k)  r = Sqrt(e)
        d = Div(w, r)  h = Cast<to=10>(d)  y = Mul(h, G) }""",
    "a scalar goes to FastGelu": """(float x) => (y) {
        p = Pow(x, 3.0)  a = Mul(p, 0.044715)  b = Add(x, a)  m = Mul(b, 0.7978845608)  t = Tanh(m)
        s = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, s) }""",
    "heads are split in another order": """(float[N,4,4] x) => (y) {
        r = Reshape(x, [0, 2, 4, 2])  t = Transpose<perm=[0,1,3,2]>(r)  s = MatMul(r, t)  p = Softmax(s)
        a = MatMul(p, r)  b = Transpose<perm=[0,2,1,3]>(a)  y = Reshape(b, [0, 4, 4]) }""",
}


def result_of(model, **options):
    with wb.Session(model, **options) as session:
        session.run(progress=False)
        assert [(step.proposal, step.check.reason) for step in session.history if not step.applied] == []
        return session.model


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", [*oracle.TRAPS, *TRAPS])
def test_no_trap_breaks_with_the_check_off(name, setting):
    model, feeds = graph(TRAPS[name]) if name in TRAPS else oracle.trap(name)
    oracle.assert_stands_in(model, result_of(model, check="off", **SETTINGS[setting]), feeds)


@pytest.mark.parametrize("name", [*oracle.TRAPS, *TRAPS])
def test_no_pass_fails_its_check_on_a_trap(name):
    model, feeds = graph(TRAPS[name]) if name in TRAPS else oracle.trap(name)
    oracle.assert_stands_in(model, result_of(model, opset=23), feeds)


def optimised_export(name, **options):
    path, feed = oracle.export(name)
    model, feeds = onnx.load(path), [feed]
    if "attention_mask" in feed:
        padded = np.ones_like(feed["attention_mask"])
        padded[0, :3] = 0
        feeds += [feed | {"attention_mask": padded}, {key: data[:1, :-2] for key, data in feed.items()}]
    result = result_of(model, **options)
    oracle.assert_stands_in(model, result, feeds, 5e-2 if "fp16" in name else 1e-4)
    return oracle.census(model), oracle.census(result)


@pytest.mark.parametrize("name", oracle.TARGETS)
def test_no_peer_leaves_fewer_nodes(name):
    _, after = optimised_export(name)
    assert after.total() <= oracle.TARGETS[name]["best_standard"]


def test_opset_23_fuses_every_site_and_leaves_a_fifth_fewer_nodes_than_any_peer():
    total = 0
    for name, target in oracle.TARGETS.items():
        before, after = optimised_export(name, opset=23)
        fused = {kind: after[op] - before[op] for kind, op in FUSED.items()}
        fused["conv_bn"] = before["BatchNormalization"] - after["BatchNormalization"]
        assert {kind: count for kind, count in fused.items() if count < target["sites"][kind]} == {}, name
        total += after.total()
    assert total <= 0.8 * sum(target["best_any"] for target in oracle.TARGETS.values())


@pytest.mark.parametrize("name", ["bert_ts", "gpt2_dynamo", "neox_fp16_ts", "control_flow_ts"])
def test_onnxruntime_gets_every_gelu_at_the_own_opset(name):
    _, after = optimised_export(name, target="onnxruntime")
    assert after["Gelu"] + after["FastGelu"] + after["BiasGelu"] == oracle.TARGETS[name]["sites"]["gelu"]


def test_a_quantised_model_keeps_its_pairs():
    before, after = optimised_export("cnn_qdq", opset=23)
    assert [after[op] for op in ("QuantizeLinear", "DequantizeLinear")] == [
        before[op] for op in ("QuantizeLinear", "DequantizeLinear")
    ]


def test_every_pass_has_a_name_of_its_own_and_a_summary():
    assert len({owner.name for owner in PASSES}) == len(PASSES)
    assert [owner.name for owner in PASSES if not owner.summary.endswith(".")] == []


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'gelu_tanh'"):
        resolve(["gelu_tan"])
