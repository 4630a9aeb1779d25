"""A verdict rests on inputs that could have come out the other way."""

import os
import shutil
import signal
import tempfile
import threading

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.oracle import parse, run
from workbench import Rewrite, op, rule
from workbench.worker.process import Worker

drop_tanh = rule(lambda x: Rewrite(op.Tanh(x), x))


def graph(body, inputs="float[N,8] x", outputs="float[N,8] y", constants="", **weights):
    model = parse(f"g ({inputs}) => ({outputs}) {f'<{constants}>' if constants else ''} {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(data, name) for name, data in weights.items())
    return model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def checks(first, second, **options):
    """The verdict on one model against another, as a step and from `diff`."""
    step = wb.Session(first, [wb.from_function(lambda _: second, "tool")], **options).accept()
    return step.check, wb.diff(first, second, **options).check


def assert_fail(first, second):
    for check in checks(first, second):
        assert check.verdict == "fail", check
        feed = dict(check.counterexample)
        assert not np.array_equal(run(first, feed)[0], run(second, feed)[0], equal_nan=True)


def test_a_tool_that_drops_a_far_bound_fails():
    assert_fail(graph("t = Min(x, top) y = Neg(t)", constants="float top = {20}"), graph("y = Neg(x)"))


def test_results_that_are_nan_on_ordinary_inputs_are_compared_on_positive_ones():
    first, second = (
        graph(f"l = Log(x) y = {r}<keepdims=0>(l)", outputs="float y") for r in ("ReduceSum", "ReduceMean")
    )
    assert_fail(first, second)
    mean = rule(lambda x: Rewrite(op.ReduceSum(op.Log(x), keepdims=0), op.ReduceMean(op.Log(x), keepdims=0)))
    assert "on positive values" in wb.Session(first, [mean]).accept().check.reason
    sound = wb.diff(first, first).check
    assert sound.verdict == "pass" and f"({sound.runs} were tried)" in sound.reason


def test_results_that_are_always_nan_are_unchecked():
    model = graph("a = Abs(x) n = Sub(low, a) l = Log(n) y = Tanh(l)", constants="float low = {-1}")
    wrong = rule(lambda x: Rewrite(op.Tanh(op.Log(-1 - op.Abs(x))), op.Log(-1 - op.Abs(x))))
    session = wb.Session(model, [wrong])
    for check in (session.accept().check, session.check()):
        assert check.verdict == "unchecked" and "NaN or infinite" in check.reason


@pytest.mark.parametrize("one_by_one", [True, False])
def test_empty_tensors_are_no_evidence(one_by_one):
    text = "c = Greater(x, t) k = Compress(x, c) y = Tanh(k)"
    session = wb.Session(graph(text, "float[N] x", "float[K] y", "float t = {9}"), [drop_tanh])
    assert (session.accept() if one_by_one else session.run().steps[0]).check.verdict == "fail"
    assert session.check().verdict == "pass"


def test_an_output_that_no_input_fills_is_unchecked():
    text = "s = Sin(x) c = Greater(s, t) y = Compress(x, c)"
    check = wb.Session(graph(text, "float[N] x", "float[K] y", "float t = {9}")).check()
    assert check.verdict == "unchecked" and "'y' was empty" in check.reason


def test_a_result_far_smaller_than_its_input_is_compared_by_its_own_size():
    model = graph("y = Mul(x, k)", constants="float k = {1e-7}")
    assert wb.Session(model, [rule(lambda x: Rewrite(x * 1e-7, x * 2e-7))]).accept().check.verdict == "fail"


def chaotic(tail, constants=""):
    """One unit in the last place of its input moves the result by a fifth."""
    body = f"a = Abs(x) b = Add(a, one) c = Mul(b, k) s = Sin(c) {tail}"
    return graph(body, constants=f"float one = {{1}}, float k = {{3e5}}{constants}")


def test_noise_as_large_as_the_signal_gives_no_pass():
    other = chaotic("y = Mul(s, f)", ", float f = {1.05}")
    assert "pass" not in [check.verdict for check in checks(chaotic("y = Identity(s)"), other)]
    muted = chaotic("y = Mul(s, f)", ", float f = {0}")
    assert_fail(chaotic("y = Identity(s)"), muted)


def with_row(table, row):
    table = table.copy()
    table[row] *= 1.1
    return table


def test_a_changed_row_of_a_large_table_is_read():
    table = normal(30_000, 8)
    first, second = (
        graph("g = Gather(t, ids) y = Tanh(g)", "int64[N,S] ids", "float[N,S,8] y", t=data)
        for data in (table, with_row(table, 23_456))
    )
    assert_fail(first, second)
    swap = wb.visit("Gather")(lambda node: None if node.input.name != "t" else wb.like(node, with_row(table, 23_456)))
    check = wb.Session(first, [swap]).accept().check
    assert check.verdict == "fail" and 23_456 in check.counterexample["ids"]


def test_a_wrong_row_is_found_in_a_table_that_changes_throughout():
    table = normal(500, 8)
    first = graph("g = Gather(t, ids) y = Mul(g, k)", "int64[N,S] ids", "float[N,S,8] y", "float k = {2}", t=table)
    right, wrong = (
        graph("y = Gather(t, ids)", "int64[N,S] ids", "float[N,S,8] y", t=data)
        for data in (2 * table, with_row(2 * table, 321))
    )
    assert [check.verdict for check in checks(first, right)] == ["pass", "pass"]
    assert_fail(first, wrong)


@pytest.mark.parametrize("one_by_one", [True, False])
def test_a_late_row_of_a_position_table_takes_a_long_sequence(one_by_one):
    table, text = normal(300, 8), "n = Shape<end=1>(x) p = Slice(t, zero, n) y = Add(x, p)"
    first, second = (graph(text, constants="int64[1] zero = {0}", t=t) for t in (table, with_row(table, 257)))
    assert_fail(first, second)
    swap = wb.visit("Slice")(lambda node: None if node.input.name != "t" else wb.like(node, with_row(table, 257)))
    session = wb.Session(first, [swap])
    step = session.accept() if one_by_one else session.run().steps[0]
    assert (step.applied, step.check.verdict) == (False, "fail")


def branching(op, condition):
    then, otherwise = f"t () => (float[N,8] a) {{ a = {op}(x) }}", "e () => (float[N,8] b) { b = Abs(x) }"
    body = f"{condition} [gate] y = If(c) <then_branch = {then}, else_branch = {otherwise}>"
    return graph(body, constants="float k = {500}")


def test_a_changed_branch_is_taken_or_named():
    rare, never = (
        "m = ReduceMin<keepdims=0>(x) c = Greater(m, k)",
        "m = ReduceMax<keepdims=0>(x) s = Sin(m) c = Greater(s, k)",
    )
    assert_fail(branching("Sin", rare), branching("Cos", rare))
    for check in checks(branching("Sin", never), branching("Cos", never)):
        assert check.verdict == "unchecked" and "none of which took the then branch of gate" in check.reason


def test_a_change_that_saturation_hides_is_not_passed():
    text = "s = Sin(x) m = Mul(s, k) a = Add(m, far) t = Tanh(a) y = Add(t, x)"
    first, second = (graph(text, constants=f"float k = {{{k}}}, float far = {{50}}") for k in (1, 2))
    session = wb.Session(first, [wb.from_function(lambda _: second, "tool")])
    for check in (session.accept().check, session.check(), wb.diff(first, second).check):
        assert check.verdict == "unchecked" and "'m' is off by" in check.reason


def test_a_saturated_region_is_tried_further_out():
    model = graph("a = Add(x, far) y = Sigmoid(a)", constants="float far = {2e6}")
    constant = rule(lambda x: Rewrite(op.Sigmoid(x + 2e6), x * 0 + 1))
    assert wb.Session(model, [constant]).accept().check.verdict == "fail"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("s = Sigmoid(x) r = Relu(s) y = Neg(r)", "s = Sigmoid(x) y = Neg(s)"),
        ("a = Neg(x) b = Sin(a) y = Neg(b)", "a = Identity(x) b = Sin(a) y = Identity(b)"),
        ("a = Exp(x) b = Exp(x) c = Sin(a) y = Add(c, b)", "a = Exp(x) c = Sin(a) y = Add(c, a)"),
    ],
    ids=["a range", "names that change their meaning", "a shared value"],
)
def test_a_sound_tool_may_rely_on_more_than_the_changed_nodes(first, second):
    assert [check.verdict for check in checks(graph(first), graph(second))] == ["pass", "pass"]


def test_a_forced_step_keeps_the_model_from_passing():
    model = graph("s = Sin(x) t = Min(s, top) y = Neg(t)", constants="float top = {20}")
    session = wb.Session(model, [rule(lambda x: Rewrite(op.Min(x, 20), x))])
    session.accept(force=True)
    check = session.check()
    assert check.verdict == "unchecked" and "step 1 failed its own check" in check.reason


def test_a_step_whose_nodes_cannot_run_alone_is_settled_by_the_model():
    then = "t () => (float[] a) { s = Squeeze(x) i = Identity(s) a = Neg(i) }"
    model = graph(f"y = If(c) <then_branch = {then}, else_branch = e () => (float[] b) {{ b = Abs(x) }}>",
                  "float[N,8] x, bool c", "float[] y")  # fmt: skip
    (step,) = wb.Session(model, ["remove_identity"]).run().steps
    assert (step.check.region.verdict, step.check.verdict) == ("unchecked", "pass")


def image(tail, outputs="uint8[1,3,256,256] y", seed=0):
    norm = {name: np.abs(normal(3, seed=seed + n)) + 0.5 for n, name in enumerate("gbmv")}
    body = f"c = Conv<pads=[1,1,1,1]>(x, w) n = BatchNormalization(c, g, b, m, v) s = Sigmoid(n) t = Mul(s, k) {tail}"
    constants = "float k = {255}, float half = {0.5}, float step = {1}, uint8 z = {0}"
    return graph(body, "float[1,3,256,256] x", outputs, constants, w=normal(3, 3, 3, 3, seed=seed) / 5, **norm)


@pytest.mark.parametrize(
    ("tail", "outputs"),
    [
        ("y = Cast<to=2>(t)", "uint8[1,3,256,256] y"),
        ("r = Round(t) y = Cast<to=2>(r)", "uint8[1,3,256,256] y"),
        ("q = QuantizeLinear(t, step, z) d = DequantizeLinear(q, step, z) y = Conv(d, w)", "float[1,3,254,254] y"),
    ],
)
def test_a_pixel_that_rounds_the_other_way_is_no_failure(tail, outputs):
    found = [wb.Session(image(tail, outputs, seed), ["conv_bn"]).accept().check.model for seed in range(4)]
    assert {check.verdict for check in found} == {"pass"}
    assert max(check.error for check in found) > 0.1


def test_pixels_that_are_rounded_by_another_rule_fail():
    assert_fail(image("y = Cast<to=2>(t)"), image("h = Add(t, half) y = Cast<to=2>(h)"))


def test_a_float_that_becomes_an_index_must_round_as_before():
    tail, inputs = "i = Cast<to=7>(q) y = Gather(t, i)", "float[N] x"
    first, second = (
        graph(f"p = Mul(x, seven) q = {scale} {tail}", inputs, "int64[N] y", constants, t=np.arange(100))
        for scale, constants in [
            ("Div(p, k)", "float seven = {7}, float k = {3}"),
            ("Mul(x, k)", "float seven = {7}, float k = {2.3333333}"),
        ]
    )
    found = checks(first, second, feeds={"x": np.array([27, 1], np.float32)})
    assert [check.verdict for check in found] == ["fail", "fail"]


def test_onnxruntime_s_integer_kernels_may_be_one_step_off():
    weights = np.random.default_rng(0).integers(-40, 40, (3, 2, 3, 3), np.int8)
    body = """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) v = DequantizeLinear(w, ws, wz) c = Conv(d, v)
        r = QuantizeLinear(c, s2, z) y = DequantizeLinear(r, s2, z)"""
    constants = "float s = {0.05}, uint8 z = {128}, float s2 = {0.1}, float ws = {0.02}, int8 wz = {0}"
    assert wb.runtime(graph(body, "float[1,2,6,6] x", "float[1,3,4,4] y", constants, w=weights)).check.verdict == "pass"


def weighted():
    return graph("i = Identity(x) y = MatMul(i, w)", "float[1,512] x", "float[1,512] y", w=normal(512, 512))


@pytest.mark.parametrize("sweep", [shutil.rmtree, lambda folder: [path.unlink() for path in folder.iterdir()]])
def test_a_cleaner_may_remove_the_temporary_files(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with wb.Session(weighted()) as session:
        session.check()
        for folder in list(tmp_path.iterdir()):
            sweep(folder)
        check = session.accept().check
        assert (check.region.verdict, check.model.verdict) == ("pass", "pass")
    assert list(tmp_path.iterdir()) == []


def test_a_worker_that_is_killed_again_and_again_fails_no_step():
    worker, done = Worker.shared(), threading.Event()

    def kill():
        while not done.wait(0.02):
            if (process := worker._process) and process.child.poll() is None:
                os.kill(process.child.pid, signal.SIGKILL)

    session = wb.Session(weighted(), ["remove_identity"])
    session.check()
    killer = threading.Thread(target=kill)
    killer.start()
    try:
        worker._process.child.wait()
        step = session.accept()
    finally:
        done.set()
        killer.join()
    assert (step.applied, step.check.verdict) == (True, "unchecked")
    assert session.check().verdict == "pass"


def test_the_check_loads_the_declarations_that_will_be_saved():
    stale = graph("c = Cast<to=1>(k) y = Mul(x, c)", "float[N,8] x, int64[N,8] k")
    stale.graph.value_info.append(onnx.helper.make_tensor_value_info("c", onnx.TensorProto.FLOAT16, None))
    session = wb.Session(stale)
    assert session.check().verdict == "unchecked" and "refuses the declared types" in session.check().reason
    assert session.run().check.verdict == "pass"
    pairs = [(session.model, stale), (stale, stale), (stale, session.model)]
    assert [wb.diff(a, b).check.verdict for a, b in pairs] == ["fail", "unchecked", "pass"]
