import numpy as np
import onnx
import pytest

import workbench as wb
from tests import oracle

TWINS = sorted(path.stem for path in (oracle.DATA / "traps" / "broken").glob("*.onnxtxt"))


def graph(body, inputs="float[N,4] x", outputs="float[N,4] y", constants=""):
    return oracle.parse(f"g ({inputs}) => ({outputs}) {f'<{constants}>' if constants else ''} {{ {body} }}")


@pytest.mark.parametrize("name", TWINS)
def test_made_up_feeds_tell_a_trap_from_its_broken_twin(name):
    result = wb.diff(oracle.trap(name)[0], oracle.DATA / "traps" / "broken" / f"{name}.onnxtxt")
    assert result.differs and result.check.verdict == "fail"
    assert result.regions and result.first_difference


@pytest.mark.parametrize("name", [*oracle.TRAPS, *oracle.TARGETS])
def test_a_model_does_not_differ_from_itself(name):
    model = oracle.export(name)[0] if name in oracle.TARGETS else oracle.trap(name)[0]
    result = wb.diff(model, model)
    assert (result.differs, result.check.verdict, result.regions, result.interface) == (False, "pass", (), ())


@pytest.mark.parametrize("name", ["control_flow_ts", "resnet_ts", "tf_conv1d_gelu"])
def test_a_sound_optimisation_changes_regions_and_no_outputs(name):
    path, _ = oracle.export(name)
    session = wb.Session(path, opset=20, check="off")
    session.run()
    result = wb.diff(path, session.model)
    assert result.regions and result.check.verdict == "pass" and not result.differs


def test_renamed_values_line_up_and_the_changed_weight_is_the_first_difference():
    path, _ = oracle.export("resnet_ts")
    model = onnx.load(path)
    kept = {info.name for info in (*model.graph.input, *model.graph.output)}
    other = onnx.compose.add_prefix(model, "other/", rename_inputs=False, rename_outputs=False)
    assert {info.name for info in (*other.graph.input, *other.graph.output)} == kept
    assert wb.diff(model, other).regions == ()
    conv = [node for node in other.graph.node if node.op_type == "Conv"][3]
    weight = next(tensor for tensor in other.graph.initializer if tensor.name == conv.input[1])
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 2, weight.name))
    result = wb.diff(model, other)
    (region,) = result.regions
    assert [node.label for node in region.after] == [conv.name]
    assert result.first_difference.value == conv.output[0].removeprefix("other/")


def test_a_value_whose_difference_cancels_is_not_blamed():
    a = graph("t = Neg(x) u = Abs(t) v = Sin(u) y = Tanh(v)")
    b = graph("t = Identity(x) u = Abs(t) v = Cos(u) y = Tanh(v)")
    assert wb.diff(a, b).first_difference.value == "v"


def test_the_counterexample_shows_the_difference():
    a, b = graph("y = Identity(x)"), graph("y = Min(x, top)", constants="float top = {1000}")
    feed = dict(wb.diff(a, b).check.counterexample)
    assert not np.array_equal(oracle.run(a, feed)[0], oracle.run(b, feed)[0])
    assert not wb.diff(a, b, feeds={"x": np.ones((2, 4), np.float32)}).differs


def branching(op):
    then, otherwise = f"t () => (float[N,4] a) {{ a = {op}(x) }}", "e () => (float[N,4] b) { b = Abs(x) }"
    body = f"c = Equal(n, k) y = If(c) <then_branch = {then}, else_branch = {otherwise}>"
    return graph(body, "float[N,4] x, int64 n", constants="int64 k = {17}")


def test_feeds_reach_a_rare_branch_and_the_region_is_inside_it():
    result = wb.diff(branching("Sin"), branching("Cos"))
    assert result.differs and [region.summary for region in result.regions] == ["Sin → Cos"]
    feed = {"x": np.ones((1, 4), np.float32), "n": np.array(0)}
    assert "none of which took the then branch" in wb.diff(branching("Sin"), branching("Cos"), feeds=feed).check.reason


@pytest.mark.parametrize(
    ("other", "words", "breaking"),
    [
        (graph("y = Neg(z)", inputs="float[N,4] z"), "input 'x' is now called 'z'", True),
        (graph("y = Neg(x)", inputs="float[5,4] x"), "was float32[N,4] and is float32[5,4]", True),
        (graph("y = Neg(x) z = Abs(x)", outputs="float[N,4] y, float[N,4] z"), "output 'z' is new", True),
        (graph("y = Neg(x)", outputs="float[rows,4] y"), "is float32[rows,4]", False),
    ],
)
def test_interface_changes_are_named_and_the_outputs_still_compared(other, words, breaking):
    result = wb.diff(graph("y = Neg(x)"), other)
    (change,) = result.interface
    assert words in change.text and result.differs == breaking and result.check.verdict == "pass"


def test_a_second_model_that_crashes_onnxruntime_fails():
    a = graph("y = Identity(x)")
    b = graph("y = Sum(x, x)")
    b.graph.node[0].input[1] = ""
    assert "does not run" in wb.diff(a, b).check.reason
    assert wb.diff(b, b).check.verdict == "unchecked"


def test_the_tolerance_can_be_set():
    a, b = graph("y = Identity(x)"), graph("y = Mul(x, k)", constants="float k = {1.001}")
    assert wb.diff(a, b).differs and not wb.diff(a, b, tolerance=1e-2).differs
    with pytest.raises(wb.WorkbenchError, match="tolerance"):
        wb.diff(a, b, tolerance=-1)


def test_views_keep_a_model_s_names_as_text():
    a, b = graph("t = Sin(x) y = Neg(t)"), graph("t = Cos(x) y = Neg(t)")
    a.graph.node[0].name = "<script>\x1b[2J"
    result = wb.diff(a, b)
    page = result._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page and page.count("<img") == 3
    assert "Sin → Cos" in repr(result) and "\x1b" not in repr(result)
