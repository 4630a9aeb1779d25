import json

import numpy as np
import onnx
import pytest

import workbench as wb
from tests import oracle
from workbench.cli import main

BRANCHES = "then_branch = a () => (float[N,2] p) { p = Mul(x, w) }, else_branch = b () => (float[N,2] q) { q = Sin(x) }"
MODEL = oracle.parse(f"""g (float[N,2] x, int64 rate, float[2] w, float[2] b) => (float[N,2] y)
    <float[2] w = {{2, 3}}, float[2] b = {{0, 0}}, int64 high = {{16000}}>
    {{ c = Equal(rate, high) h = If(c) <{BRANCHES}> i = Identity(h) y = Add(i, b) }}""")
X = np.array([[1, 2]], np.float32)


def inputs(model):
    return [info.name for info in model.graph.input]


@pytest.mark.parametrize(("rate", "left", "want"), [(16000, "Mul", X * [2, 3]), (8000, "Sin", np.sin(X))])
def test_a_value_folds_its_branches(rate, left, want):
    session = wb.Session(MODEL, values={"rate": rate}, freeze=True, feeds={"x": X, "rate": 1, "b": X[0]})
    assert session.run().check.verdict == "pass"
    assert {step.check.verdict for step in session.history} == {"pass"}
    assert (inputs(session.model), oracle.ops(session.model)) == (["x"], [left])
    np.testing.assert_allclose(oracle.run(session.model, {"x": X})[0], want, 1e-6)
    session.goto(0)
    assert session.model == MODEL and session.check().verdict == "pass"


def test_a_value_takes_the_place_of_a_default():
    session = wb.Session(MODEL, values={"b": 5}, freeze=["w"])
    assert session.run().check.verdict == "pass" and inputs(session.model) == ["x", "rate"]
    assert oracle.run(session.model, {"x": X, "rate": np.array(16000)})[0].tolist() == [[7, 11]]


def test_a_wrong_step_after_a_value_is_still_caught():
    def other_weights(model):
        next(t for t in model.graph.initializer if t.name == "b").CopyFrom(onnx.numpy_helper.from_array(X[0], "b"))

    assert wb.Session(MODEL, [wb.from_function(other_weights)], values={"b": 5}).accept().check.verdict == "fail"


def test_a_value_is_fitted_to_the_shape_that_was_fixed():
    session = wb.Session(MODEL, shapes={"x": [3, 2]}, values={"x": 1}, freeze=["w", "w"])
    assert session.run().check.verdict == "pass" and inputs(session.model) == ["rate", "b"]
    assert oracle.run(session.model, {"rate": np.array(16000)})[0].tolist() == [[2, 3]] * 3


def test_nothing_to_freeze_makes_no_step():
    assert wb.Session(wb.examples.tiny_cnn(), freeze=True).history == ()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": {"rat": 1}}, "Did you mean 'rate'"),
        ({"values": {"rate": 0.5}}, "int64, which cannot hold 0.5"),
        ({"values": {"rate": "fast"}}, "cannot hold 'fast'"),
        ({"values": {"b": [1, 2, 3]}}, r"shape \[2\], and its value has shape \[3\]"),
        ({"values": {"x": 1}}, r"shape \[N,2\], and its value has shape \[\]"),
        ({"values": ["rate"]}, "dict of input names"),
        ({"freeze": ["x"]}, "no initializer to freeze"),
        ({"values": {"b": 1j}}, "cannot hold 1j"),
        ({"freeze": {"w": 1}}, "use values="),
        ({"skip": 3}, "skip is a pass"),
        ({"skip": ["remove_identty"]}, "Did you mean 'remove_identity'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Session(MODEL, **options)


def test_the_options_work_on_the_command_line_and_in_traces(tmp_path, capsys):
    source, out, trace = (str(tmp_path / name) for name in ("m.onnx", "o.onnx", "t.json"))
    onnx.save(MODEL, source)
    options = ["--freeze", "--set", "rate=16000", "--skip", "remove_identity,neutral_arithmetic"]
    assert main(["optimize", source, "-o", out, "--trace", trace, "--json", *options]) == 0
    assert json.loads(capsys.readouterr().out)["verdict"] == "pass"
    saved = onnx.load(out)
    assert (inputs(saved), oracle.ops(saved)) == (["x"], ["Mul", "Identity", "Add"])
    replayed = wb.replay(source, trace)
    assert replayed.model == saved and replayed.check().verdict == "pass" and replayed.propose() is None
    replayed.goto(0)
    assert replayed.model == MODEL
