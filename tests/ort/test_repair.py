"""The repair beyond its list of spellings: by values, for attention, and where the optimizer breaks a model."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import graph
from workbench.cli import main
from workbench.worker.client import Runtime

X = "(float[N,S,8] x, float[8] G, float[8] B) => (y) "
MEAN = "ReduceMean<axes=[-1]>"
UNFAMILIAR = {
    "GELU through its complement": (
        "Gelu",
        "n = Mul(x, -0.70710678) e = Erf(n) c = Sub(1.0, e) g = Div(c, 2.0) y = Mul(g, x)",
    ),
    "GELU multiplied out": ("Gelu", "h = Mul(x, 0.5) d = Div(x, 1.41421356) e = Erf(d) m = Mul(h, e) y = Add(h, m)"),
    "tanh GELU through Exp": (
        "FastGelu",
        """s = Mul(x, x) a = Mul(s, -0.07135481) b = Sub(a, 1.59576912) u = Mul(b, x) e = Exp(u) d = Add(e, 1.0)
        y = Div(x, d)""",
    ),
    "Swish through Tanh": ("QuickGelu", "h = Mul(x, 0.851) t = Tanh(h) g = Add(t, 1.0) p = Mul(x, g) y = Mul(p, 0.5)"),
    "RMS norm with the power -0.5": (
        "SimplifiedLayerNormalization",
        f"p = Pow(x, 2.0) v = {MEAN}(p) e = Add(v, 1e-6) r = Pow(e, -0.5) n = Mul(x, r) y = Mul(n, G)",
    ),
    "RMS norm from a sum": (
        "SimplifiedLayerNormalization",
        """p = ReduceSumSquare<axes=[-1]>(x) e = Add(p, 8e-5) r = Sqrt(e) n = Div(x, r) w = Mul(n, 2.82842712)
        y = Mul(w, G)""",
    ),
    "tanh GELU as a sigmoid, among clutter": (
        "FastGelu",
        """i = Identity(x) c = Pow(i, 3.0) k = Mul(c, 0.044715) s = Add(x, k) f = Mul(2.0, 0.79788456) u = Mul(s, f)
        g = Sigmoid(u) w = Cast<to=1>(g) y = Mul(w, x)""",
    ),
    "layer norm with its mean negated": (
        "LayerNormalization",
        f"""m = {MEAN}(x) o = Neg(m) d = Add(o, x) p = Mul(d, d) v = {MEAN}(p) e = Add(v, 1e-5) r = Sqrt(e)
        n = Div(d, r) s = Mul(n, G) y = Add(s, B)""",
    ),
}
LOOKALIKES = {
    "a GELU that is capped far out": """c = Min(x, 25.0) h = Mul(c, 0.5) d = Div(x, 1.41421356) e = Erf(d)
        m = Mul(h, e) y = Add(h, m)""",
    "epsilon outside the root": f"p = Mul(x, x) v = {MEAN}(p) r = Sqrt(v) e = Add(r, 1e-3) n = Div(x, e) y = Mul(n, G)",
}


def optimised(model, folder):
    """Return a session with onnxruntime's optimizer on, and the operators that it leaves."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(folder / "optimised.onnx"), 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session, oracle.census(onnx.load(folder / "optimised.onnx"))


def repaired(model, feeds, folder):
    """Repair a model, test the result with the optimizer off and on, and return the report and what is left."""
    report = wb.runtime(model, repair=True, budget=600)
    result = report.repair.session.model
    session, left = optimised(result, folder)
    oracle.assert_stands_in(model, result, feeds)
    for feed in feeds:
        for want, got in zip(oracle.run(model, feed), session.run(None, feed), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)
    assert report.repair.check.verdict == "pass" and {node.domain for node in result.graph.node} <= {
        "",
        "com.microsoft",
    }
    return report, left


@pytest.mark.parametrize(("fused", "nodes"), UNFAMILIAR.values(), ids=UNFAMILIAR)
def test_an_unfamiliar_spelling_is_listed_and_repaired(fused, nodes, tmp_path):
    report, left = repaired(*graph(f"{X}{{ {nodes} }}", 17), tmp_path)
    assert len(report.unfused) == 1 and not report.repair.unfused
    # onnxruntime makes no FastGelu whose result is a graph output, so that one is copied.
    assert left == {fused: 1} | ({"Concat": 1} if fused == "FastGelu" else {})


def test_a_pattern_is_respelled_beside_the_nodes_that_an_outside_reader_needs(tmp_path):
    nodes = """u = Mul(x, 0.70710678) e = Erf(u) p = Add(e, 1.0) m = Mul(u, p) g = Mul(m, 0.70710678) s = Sin(u)
        y = Add(s, g)"""
    _, left = repaired(*graph(f"{X}{{ {nodes} }}", 17), tmp_path)
    assert left == {"Gelu": 1, "Mul": 1, "Sin": 1, "Add": 1}


@pytest.mark.parametrize("nodes", LOOKALIKES.values(), ids=LOOKALIKES)
def test_a_lookalike_is_not_listed(nodes):
    assert not wb.runtime(graph(f"{X}{{ {nodes} }}", 17)[0]).unfused


def attention(scores, mask, opset=12, before_heads=("Identity(q1)", "Identity(key1)")):
    def norm(x, y):
        return f"""{y}m = {MEAN}({x}) {y}d = Sub({x}, {y}m) {y}p = Pow({y}d, 2.0) {y}v = {MEAN}({y}p)
        {y}e = Add({y}v, 1e-5) {y}r = Sqrt({y}e) {y}n = Div({y}d, {y}r) {y}s = Mul({y}n, G) {y} = Add({y}s, B)"""

    return graph(
        f"""(float[N,S,8] x, int64[N,S] mask, float[8] G, float[8] B, float[8,8] WQ, float[8,8] WK, float[8,8] WV,
            float[8,8] WO, float[8] BQ, float[8] BK, float[8] BV, float[8] BO) => (y) {{ {norm("x", "h")}
            q0 = MatMul(h, WQ) q1 = Add(BQ, q0) q2 = {before_heads[0]} q3 = Reshape(q2, [0, 0, 2, 4])
            key0 = MatMul(h, WK) key1 = Add(BK, key0) key2 = {before_heads[1]} key3 = Reshape(key2, [0, 0, 2, 4])
            v0 = MatMul(h, WV) v1 = Add(BV, v0) v2 = Reshape(v1, [0, 0, 2, 4])
            q = Transpose<perm=[0,2,1,3]>(q3) k = Transpose<perm=[0,2,1,3]>(key3) v = Transpose<perm=[0,2,1,3]>(v2)
            {scores} {mask} p = Softmax<axis=-1>(masked) o0 = MatMul(p, v) o1 = Transpose<perm=[0,2,1,3]>(o0)
            o2 = Reshape(o1, [0, 0, 8]) o3 = MatMul(o2, WO) o = Add(BO, o3) r = Add(o, h) {norm("r", "y")} }}""",
        opset,
    )


KT = "kt = Transpose<perm=[0,1,3,2]>(k)"
SPLIT_SCALE = f"{KT} a = Mul(q, 0.70710678) b = Mul(kt, 0.70710678) s = MatMul(a, b)"
SPREAD = "m1 = Unsqueeze<axes=[1,2]>(mask)"
ADDED = f"{SPREAD} m2 = Cast<to=1>(m1) m3 = Sub(1.0, m2) m = Mul(m3, -10000.0) masked = Add(s, m)"
FILLED = f"""{SPREAD} m2 = Cast<to=1>(m1) m3 = Sub(1.0, m2) m4 = Cast<to=9>(m3) m = Where(m4, -3.4028234e38, m3)
    masked = Add(m, s)"""
REPLACED = f"{SPREAD} m2 = Equal(m1, 0) masked = Where(m2, -3.4028234e38, s)"


@pytest.mark.parametrize(
    "block",
    [
        pytest.param(lambda: attention(SPLIT_SCALE, ADDED), id="the scale split over Q and K"),
        pytest.param(lambda: attention(SPLIT_SCALE, FILLED), id="the mask of scaled_dot_product_attention"),
        pytest.param(
            lambda: attention(f"{KT} s = MatMul(q, kt)", REPLACED, before_heads=("Mul(q1, 0.5)", "Identity(key1)")),
            id="Q scaled before it is split, and scores replaced",
        ),
    ],
)
def test_attention_is_respelled_until_it_fuses(block, tmp_path):
    report, left = repaired(*block(), tmp_path)
    assert [(site.pattern, site.cause) for site in report.unfused] == [("attention", "")] and left["Attention"] == 1


@pytest.mark.parametrize(("name", "opset"), [("bert_dynamo", 18), ("gpt2_ts", 14)])
def test_where_onnxruntime_has_no_pattern_the_report_says_so(name, opset):
    report = wb.runtime(oracle.export(name)[0])
    assert {site["cause"] for site in report.to_json()["unfused"] if site["pass"] == "attention"} == {
        f"this onnxruntime appears to have no pattern for it at opset {opset}: it does not fuse even a textbook BERT "
        "block there, though it does at opset 12"
    }
    assert 'target="onnxruntime"' in repr(report) and "no pattern" in report._repr_html_()


REFUSED = oracle.parse(
    "g (float[2,3] x) => (float[2,3] y) <float one = {1}, float same = {1}> {"
    " c = Cast<to=1>(x) f = Div(one, same) y = Mul(c, f) }",
    17,
)
STALE = oracle.parse(
    """<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]> g (float[N,4] x) => (int64[2] y) <float[1,4] g> {
        g = com.microsoft.QuickGelu(x) y = Shape(g) }"""
)
BROKEN = {
    "it refuses the model": lambda: (REFUSED, [{"x": np.ones((2, 3), "f")}]),
    "it trusts a stale shape": lambda: (STALE, [{"x": np.ones((3, 4), "f")}]),
    "it computes something else": lambda: oracle.trap("layernorm-keepdims-zero"),
    "only a copy keeps it away": lambda: oracle.trap("relu-clip-double"),
}


@pytest.mark.parametrize("case", BROKEN.values(), ids=BROKEN)
def test_a_model_that_the_optimizer_breaks_is_mended(case, tmp_path):
    model, feeds = case()
    report, _ = repaired(model, feeds, tmp_path)
    cause = report.repair.causes[0]
    assert report.check.verdict == "fail" and cause.mends and cause.transformers == report.culprits
    assert "no longer break" in repr(report) and report.repair.session.node_count <= len(model.graph.node) + 1


def test_a_model_that_is_still_broken_is_not_written(tmp_path, capsys):
    model, out = tmp_path / "m.onnx", tmp_path / "out.onnx"
    onnx.save(REFUSED, model)
    command = ["runtime", str(model), "--repair", "-o", str(out)]
    assert main([*command, "--budget", "1e-9"]) == 1 and not out.exists()
    assert "Did not write" in capsys.readouterr().out
    assert main([*command, "--json"]) == 0 and out.exists()
    assert json.loads(capsys.readouterr().out)["repair"]["causes"][0]["mends"]


def quantised(nodes, outputs=""):
    return oracle.parse(
        f"""g (uint8[4,8] x, uint8[4,8] w) => (uint8[4,8] y {outputs}) <float s = {{0.05}}, uint8 z = {{128}},
        float t = {{0.1}}, float[8] b = {{1, 2, 3, 4, 5, 6, 7, 8}}, int64[2] to = {{4, 8}}> {{
        d = DequantizeLinear(x, s, z) e = DequantizeLinear(w, s, z) {nodes} y = QuantizeLinear(a, t, z) }}"""
    )


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (quantised("[it] a = Add(d, e)"), None),
        (quantised("[it] a = Add(d, b)"), "its input 'b' is not quantised"),
        (
            quantised("[it] a = Add(d, e) [other] n = Neg(a)", ", float[4,8] n"),
            "its float result is also read by other",
        ),
        (quantised("[it] m = Mul(d, e) [clamp] a = Relu(m)"), "goes through Relu clamp"),
        (quantised("[it] a = Erf(d)"), "no QLinearErf"),
    ],
)
def test_a_quantised_operator_that_stays_in_float_is_listed_with_the_cause(model, cause):
    sites = wb.runtime(model).unfused
    assert [(site.pattern, site.at) for site in sites] == [("quantised", "it")] * bool(cause)
    assert all(cause in site.cause for site in sites)


def test_attention_is_not_pointed_to_an_opset_that_the_runtime_lacks(monkeypatch):
    path, _ = oracle.export("t5_encoder_ts")
    monkeypatch.setattr(Runtime, "knows", lambda _, opset: opset <= 21)
    said = repr(wb.runtime(path))
    assert 'try a session with target="onnxruntime".' in said and "opset=23" not in said
