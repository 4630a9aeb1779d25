import json

import numpy as np
import onnx
import pytest

import workbench as wb
from tests import oracle
from tests.conversions import half
from workbench.cli import main

X = np.tile(np.array([[1, -2, 3, 4]], np.float32), (2, 1)) * np.array([[1], [0.5]], np.float32)
NORM = (
    "[scale] h = Mul(x, k) [square] p = Mul(h, h) [sum] s = ReduceSum(p, last) [root] r = Sqrt(s) [div] y = Div(h, r)"
)


def graph(body, constants):
    return oracle.parse(f"g (float[2,4] x) => (float[2,4] y) <{constants}, int64[1] last = {{-1}}> {{ {body} }}")


def converted(body, constants, x=X, **options):
    model = graph(body, constants)
    options = {"keep_io_types": True, "op_block_list": [], "max_finite_val": 65504, **options}
    return wb.diff(model, half(model, **options), feeds={"x": x}, tolerance=0.01)


def test_an_overflow_that_the_cpu_hides_is_found_with_the_nodes_to_keep():
    result = converted(NORM, "float k = {50}")
    (found,) = result.overflows
    assert (found.node, found.value, found.kind, found.effect) == (
        "sum",
        "s",
        "overflow",
        "puts zeros in 'graph_output_cast_0'",
    )
    assert found.magnitude == pytest.approx(75000, 1e-3)
    survey = result.overflow_survey
    assert (survey.keep_in_float32, survey.is_verified, survey.feeds) == (("sum", "root"), True, "1 given feed")
    assert result.check.verdict == "pass" and not result.differs


def test_a_model_that_stays_in_range_has_none():
    result = converted(NORM, "float k = {40}")
    assert result.overflows == [] and "none seen, on 1 given feed" in repr(result)


def test_a_value_that_is_too_large_because_its_operand_is_goes_with_that():
    (found,) = converted(NORM, "float k = {100}").overflows
    assert (found.value, found.keep_in_float32) == ("p", ("square", "sum", "root"))


def test_one_overflow_hides_no_later_one():
    again = " h2 = Mul(n, large) p2 = Mul(h2, h2) y = Sqrt(p2)"
    result = converted(NORM.replace("y =", "n =") + again, "float k = {50}, float large = {1000}")
    assert [found.value for found in result.overflows] == ["s", "p2"] and result.overflow_survey.is_verified


def test_the_summary_never_reads_identical_beside_an_overflow(tmp_path, capsys):
    path = str(tmp_path / "half.onnx")
    onnx.save(half(graph(NORM, "float k = {500}"), keep_io_types=True), path)
    assert main(["diff", path, path, "--json"]) == 0
    said = json.loads(capsys.readouterr().out)
    assert said["verdict"] == "pass" and said["overflows"][0]["value"] == "p" and said["errors"] == []
    result = wb.diff(path, path)
    for text in (said["reason"], repr(result), result._repr_html_()):
        assert "identical" not in text and "float16 cannot hold" in text
    assert "on 2 made-up feeds" in repr(result)


@pytest.mark.parametrize(
    ("body", "constants", "clamped"),
    [
        ("c = Less(x, zero) m = Where(c, low, zero) s = Add(x, m) y = Softmax(s)", "float low = {-inf}", ()),
        (
            "c = Less(x, zero) m = Where(c, low, zero) t = Add(x, m) s = Add(t, m) y = Softmax(s)",
            "float low = {-6e4}",
            ("s",),
        ),
        ("s = Mul(x, k) t = Clip(s, zero, k) y = Div(t, k)", "float k = {3e4}", ("s",)),
    ],
)
def test_masks_and_clamps_are_no_alarm(body, constants, clamped):
    result = converted(body, constants + ", float zero = {0}")
    assert result.overflows == [] and result.overflow_survey.clamped == clamped


def test_a_mask_that_overflows_in_a_whole_row_is_one():
    body = "c = Less(x, zero) m = Where(c, low, zero) t = Add(x, m) s = Add(t, m) y = Softmax(s)"
    (found,) = converted(body, "float low = {-6e4}, float zero = {0}", -abs(X)).overflows
    assert found.value == "s" and "NaN" in found.effect


def test_an_overflow_without_effect_is_listed_and_needs_no_float32():
    result = converted("s = Mul(x, k) y = Tanh(s)", "float k = {3e4}")
    assert [(found.value, found.effect) for found in result.overflows] == [("s", "")]
    assert result.overflow_survey.keep_in_float32 == ()


def test_a_divisor_that_underflows_is_traced_to_where_it_became_zero():
    result = converted(NORM, "float k = {3e-5}")
    (found,) = result.overflows
    assert (found.value, found.kind, found.keep_in_float32) == ("p", "underflow", ("square", "sum", "root", "div"))
    assert result.overflow_survey.is_verified


def test_a_division_by_a_true_zero_is_none():
    assert converted(NORM, "float k = {1}", X * 0).overflows == []


@pytest.mark.parametrize(
    ("body", "number", "kind"),
    [
        ("t = Sub(x, x) u = Add(t, k) y = Div(t, u)", 1e-12, "underflow"),
        ("t = Sub(x, x) y = Mul(t, k)", -1e9, "overflow"),
    ],
)
def test_a_constant_that_the_conversion_lost_is_named(body, number, kind):
    model = graph(body, f"float k = {{{number}}}")
    second = half(model, keep_io_types=True)
    with np.errstate(over="ignore"):
        second.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array(number).astype(np.float16), "k"))
    (found,) = wb.diff(model, second, feeds={"x": X}, tolerance=0.01).overflows
    assert (found.value, found.kind) == ("k", kind) and "NaN" in found.effect


def test_advice_that_cannot_work_is_not_called_verified():
    result = converted("y = Mul(x, k)", "float k = {3e4}", keep_io_types=False)
    assert [found.value for found in result.overflows] == ["y"] and not result.overflow_survey.is_verified
    assert "did not confirm" in repr(result)


def test_an_input_that_does_not_fit_is_named():
    result = converted("y = Mul(x, k)", "float k = {1e-3}", X * 1e5, keep_io_types=False)
    assert [found.value for found in result.overflows] == ["x"]


def test_a_sum_inside_a_node_is_a_warning_only():
    result = converted("h = Mul(x, k) [norm] r = ReduceL2(h, last) y = Div(h, r)", "float k = {100}")
    assert result.overflows == [] and result.overflow_survey.large_sums == ("norm",)


def test_a_body_is_said_to_be_unseen():
    branch = "g{} () => (float16[2,4] b) {{ p = Mul(x, x) b = Sqrt(p) }}"
    choice = f"[choose] y = If<then_branch = {branch.format(1)}, else_branch = {branch.format(2)}>(c)"
    model = oracle.parse(f"g (float16[2,4] x, bool c) => (float16[2,4] y) {{ {choice} }}")
    assert "Not examined: choose: the values inside a body" in repr(wb.diff(model, model))
