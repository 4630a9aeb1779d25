"""Data movement between DequantizeLinear and QuantizeLinear."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from tests import oracle
from tests.passes.cases import formula, graph, holds_back, optimised


def between(moves, kind="uint8", before="0.05, z", after="0.05, z"):
    return f"""({kind}[N,4,8,8] x) => (y) <{kind} z = {{100}}, {kind} other = {{99}}> {{
        d = DequantizeLinear(x, {before})  {moves}  y = QuantizeLinear(m, {after})
    }}"""


PAD = "m = Pad(d, [0, 0, 1, 0, 0, 0, 0, 2]{})"


@pytest.mark.parametrize(
    ("moves", "kind", "expected"),
    [
        (PAD.format(""), "int8", "Pad(x, c, c)"),
        (PAD.format(", 0.33"), "uint8", "Pad(x, c, c)"),
        (PAD.format(", -inf"), "uint8", "Pad(x, c, c)"),
        (PAD.format(", 0.5").replace("Pad", 'Pad<mode="edge">'), "uint8", "Pad(x, c)"),
        ("m = MaxPool<kernel_shape=[2,2], pads=[1,1,0,0]>(d)", "int8", "MaxPool(x)"),
        ("t = Transpose(d)  g = Gather(t, [1, 0])  m = Flatten(g)", "uint8", "Flatten(Gather(Transpose(x), c))"),
        ("e = DequantizeLinear(x, 0.05, z)  m = Concat<axis=1>(d, e, d)", "uint8", "Concat(x, x, x)"),
    ],
)
def test_every_integer_is_moved_as_it_is(moves, kind, expected):
    result = optimised("move_quantised", between(moves, kind))
    assert formula(result) == expected
    every = {"x": np.arange(256).astype(kind).reshape(1, 4, 8, 8)}
    np.testing.assert_array_equal(oracle.run(result, every), oracle.run(graph(between(moves, kind))[0], every))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (between("m = Flatten(d)", after="0.06, z"), "constant"),
        (between("m = Flatten(d)", after="0.05, other"), "constant"),
        (between("m = Flatten(d)", "int8", "0.05", "0.05"), "constant"),
        (between("m = Flatten(d)", before="[0.05, 0.1, 0.05, 0.05]", after="0.05"), "guard"),
        (between("m = MaxPool<kernel_shape=[2,2]>(d)", before="-0.05, z", after="-0.05, z"), "constant"),
        (between("e = DequantizeLinear(x, 0.06, z)  m = Concat<axis=1>(d, e)"), "constant"),
        (between("f = ReduceMax<keepdims=0>(d)  " + PAD.format(", f")), "not_constant"),
    ],
)
def test_other_grids_stay(text, kind):
    holds_back("move_quantised", text, kind)


def left_by_onnxruntime(model, path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return oracle.census(onnx.load(path))


@pytest.mark.parametrize(("kind", "pairs"), [("uint8", 3), ("int8", 4)])
def test_onnxruntime_still_fuses_the_convolutions_around_it(kind, pairs, tmp_path):
    def pair(source, name):
        return f"{name}q = QuantizeLinear({source}, 0.05, z)  {name} = DequantizeLinear({name}q, 0.05, z)"

    text = f"""(float[1,1,4,4] x) => (y) <{kind} z = {{9}}, int8 none = {{0}}, int8[1,1,2,2] k = {{1, 2, 3, 4}}> {{
        w = DequantizeLinear(k, 0.1, none)  {pair("x", "a")}  b = Conv(a, w)  {pair("b", "c")}
        p = Pad<mode="edge">(c, [0, 0, 1, 1, 0, 0, 1, 1])  {pair("p", "d")}  e = Conv(d, w)  {pair("e", "y")}
    }}"""
    result = optimised("move_quantised", text)
    assert oracle.census(result)["QuantizeLinear"] == pairs
    before, after = (left_by_onnxruntime(model, tmp_path / "left.onnx") for model in (graph(text)[0], result))
    assert after["QLinearConv"] == before["QLinearConv"] == 2
