"""A residual Add and the normalisation after it, for onnxruntime."""

import numpy as np
import pytest

from tests import oracle
from tests.passes.cases import fires, graph, holds_back, optimised

LAYER = "y = LayerNormalization(s, G, G)"
RMS = "q = Pow(s, 2.0)  v = ReduceMean<axes=[-1]>(q)  e = Add(v, 1e-6)  r = Sqrt(e)  n = Div(s, r)  y = Mul(G, n)"
WRITTEN_OUT = """m = ReduceMean<axes=[-1]>(s)  d = Sub(s, m)  q = Pow(d, 2.0)  v = ReduceMean<axes=[-1]>(q)
    e = Add(v, 1e-5)  r = Sqrt(e)  n = Div(d, r)  p = Mul(n, G)  y = Add(p, G)"""
ORT = {"target": "onnxruntime"}


def residual(a="[N,S,4]", b="[N,S,4]", norm=LAYER, outputs="y"):
    return f"(float{a} x, float{b} z, float[4] G) => ({outputs}) {{ s = Add(x, z)  {norm} }}"


@pytest.mark.parametrize(
    ("a", "b", "order"),
    [
        ("[N,S,4]", "[N,S,4]", "z, x"),
        ("[N,S,4]", "[1,S,4]", "x, z"),
        ("[S,4]", "[N,S,4]", "z, x"),
        ("[N,4]", "[N,4]", "z, x"),
    ],
)
def test_the_addend_without_a_batch_goes_second(a, b, order):
    fires("skip_layer_norm", residual(a, b), f"SkipLayerNormalization({order}, c, c)", **ORT)


@pytest.mark.parametrize(
    ("a", "b", "norm", "kind"),
    [
        ("[N,S,4]", "[N,1,4]", LAYER, "shape"),
        ("[N,S,4]", "[K,S,4]", LAYER, "shape"),
        ("[N,M,S,4]", "[N,M,S,4]", LAYER, "shape"),
        ("[N,3,4]", "[N,3,4]", "y = LayerNormalization<axis=1>(s, G)", "attribute"),
        ("[N,S,4]", "[N,S,4]", "y = LayerNormalization<epsilon=-1e-9>(s, G)", "guard"),
        ("[N,S,4]", "[4]", LAYER, None),
        ("[N,M]", "[N,M]", "y = LayerNormalization(s, [1.0])", "shape"),
    ],
)
def test_what_the_kernel_may_refuse_stays(a, b, norm, kind):
    holds_back("skip_layer_norm", residual(a, b, norm), kind, **ORT)


def test_the_standard_target_gets_no_other_operators():
    fires("skip_layer_norm", residual(), "LayerNormalization(Add(x, z), c, c)")


@pytest.mark.parametrize(
    ("norm", "opset", "fused"),
    [
        (LAYER, 17, "SkipLayerNormalization"),
        (WRITTEN_OUT, 13, "SkipLayerNormalization"),
        (RMS, 13, "SkipSimplifiedLayerNormalization"),
        ("y = RMSNormalization(s, G)", 23, "SkipSimplifiedLayerNormalization"),
    ],
)
def test_a_sum_that_is_read_again_is_the_fourth_output(norm, opset, fused):
    text = residual(b="[1,S,4]", norm=norm, outputs="y, s")
    result = optimised(None, text, opset, **ORT)
    assert [(node.op_type, list(node.output)) for node in result.graph.node] == [(fused, ["y", "", "", "s"])]
    empty = [{"x": np.ones((n, s, 4), np.float32), "z": np.ones((1, s, 4), np.float32)} for n, s in ((0, 2), (2, 0))]
    if "ReduceMean" not in norm:
        oracle.assert_stands_in(graph(text, opset)[0], result, empty)


def test_a_sum_that_is_read_before_the_norm_is_the_fourth_output_too():
    result = optimised(None, residual(norm=f"t = Tanh(s)  {LAYER}", outputs="y, t"), **ORT)
    assert oracle.census(result) == {"SkipLayerNormalization": 1, "Tanh": 1}


@pytest.mark.parametrize(("shape", "more"), [("[1,S,4]", ""), ("[N,S,4]", ", G, G")])
def test_another_sum_is_not_the_fourth_output(shape, more):
    text = residual(shape, norm=f"y = com.microsoft.SkipLayerNormalization(x, z, G{more})", outputs="y, s")
    holds_back("skip_sum", text, "guard", '20, "com.microsoft": 1', **ORT)


def test_each_block_of_a_stack_passes_its_sum_on():
    text = """(float[N,S,4] x, float[N,S,4] z, float[4] G) => (y, t) {
        s = Add(x, z)  n = LayerNormalization(s, G)  f = Tanh(n)  t = Add(s, f)  y = LayerNormalization(t, G)
    }"""
    assert oracle.census(optimised(None, text, **ORT)) == {"SkipLayerNormalization": 2, "Tanh": 1}
