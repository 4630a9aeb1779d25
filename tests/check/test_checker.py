import math
import re

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import chain, gelu, named
from tests.oracle import export, ops, parse
from workbench import Rewrite, op, rule, visit
from workbench.worker import client, programs


@rule
def drop_abs(x):
    return Rewrite(find=op.Abs(x), replace=x)


def test_a_rule_that_is_wrong_only_off_the_sample_fails_with_a_counterexample():
    model = chain("Sigmoid", "Abs", "Sin")
    session = wb.Session(model, [drop_abs])
    step = session.accept()
    assert (step.applied, step.check.verdict, step.outcome) == (False, "fail", "rolled back")
    (worst,) = step.check.outputs
    assert step.check.counterexample["v0"][worst.index] == worst.found == -worst.expected
    assert session.model == model
    assert session.propose() is None
    assert "failed check at step 1" in session.explain()[0].blockers[0].found


def test_a_pass_may_rely_on_a_producer_that_it_looked_at():
    @visit("Abs")
    def already_positive(node):
        return node.input if node.input.source("Sigmoid") else None

    assert wb.Session(chain("Sigmoid", "Abs", "Sin"), [already_positive]).accept().check.verdict == "pass"


@pytest.mark.parametrize("source", ["bert_ts", "control_flow_ts"])
def test_tanh_gelu_for_erf_gelu_fails(source):
    @rule
    def nearly(x):
        return Rewrite(find=0.5 * x * (1 + op.Erf(x / math.sqrt(2))), replace=op.Gelu(x, approximate="tanh"))

    run = wb.Session(export(source)[0], [nearly], opset=20).run()
    assert {(step.applied, step.check.verdict) for step in run.steps} == {(False, "fail")}
    assert all(step.check.error < 1e-3 for step in run.steps)
    assert run.check.verdict == "pass"


@pytest.mark.parametrize(
    ("body", "find", "replace", "reason"),
    [
        ("y = Softplus(x)", op.Softplus, lambda x: op.Log(1 + op.Exp(x)), "became inf"),
        ("a = Add(x, tiny) y = Neg(a)", lambda x: x + 1e-9, lambda x: x, "zeros"),
        ("y = Round(x)", op.Round, lambda x: op.Floor(x + 0.5), "edge values"),
        ("a = Min(x, cap) y = Neg(a)", lambda x: op.Min(x, 1000), lambda x: x, "edge values"),
        ("y = Sign(x)", op.Sign, lambda x: x / op.Abs(x), "became nan"),
        ("y = Neg(x)", op.Neg, lambda x: op.Reshape(-x, np.array([2, -1])), "was float32.* and is|do not run"),
    ],
)
def test_each_kind_of_variation_catches_its_mistake(body, find, replace, reason):
    model = parse(f"g (float[N,8] x) => (float[N,8] y) <float tiny = {{1e-9}}, float cap = {{1000}}> {{ {body} }}")
    check = wb.Session(model, [rule(lambda x: Rewrite(find(x), replace(x)))]).accept().check
    assert check.verdict == "fail"
    assert re.search(reason, check.reason), check.reason


def test_integers_that_are_plain_data_are_tried_negative():
    check = wb.Session(chain("Abs", kind="int64[N]"), [drop_abs]).accept().check
    assert "on negative integers" in check.reason


def test_a_forced_step_stays_and_does_not_fail_later_ones():
    session = wb.Session(chain("Abs", "Identity", "Sin"), [drop_abs, "remove_identity"])
    assert session.accept(force=True).forced
    assert session.accept().check.verdict == "pass"
    assert session.run().check.verdict == "fail"
    assert ops(session.model) == ["Sin"]


@rule
def nudge(x):
    return Rewrite(find=op.Neg(op.Neg(x)), replace=x * 1.000005)


_AMPLIFIED = """g (float[N,8] x) => (float[N,8] y, float[N,8] z) { i = Identity(x) a = Neg(i) b = Neg(a)
    d = Sub(b, x) y = Sign(d) j = Identity(x) z = Sin(j) }"""


@pytest.mark.parametrize("check", ["auto", "model"])
def test_a_step_that_only_the_model_shows_to_be_wrong_is_found_and_rolled_back(check):
    passes = ["merge_duplicates", nudge, "remove_identity"]
    run = wb.Session(parse(_AMPLIFIED), passes, check=check).run()
    assert [(step.pass_name, step.applied) for step in run.steps] == list(
        zip(["merge_duplicates", "nudge", "remove_identity"], [True, False, True])
    )
    assert (run.steps[1].check.region.verdict, run.steps[1].check.model.verdict) == ("pass", "fail")
    assert run.check.verdict == "pass"


def test_a_run_that_checks_ahead_ends_like_single_steps():
    model = chain(*["Identity", "Abs", "Sin", "Identity", "Cos"] * 20)
    ahead, single = (wb.Session(model, [drop_abs, "remove_identity"]) for _ in range(2))
    ahead.run()
    while single.propose():
        single.accept()
    assert [(s.applied, s.check.verdict) for s in ahead.history] == [
        (s.applied, s.check.verdict) for s in single.history
    ]
    assert ahead.model == single.model
    assert ops(ahead.model) == ["Abs", "Sin", "Cos"] * 20


def test_with_the_check_off_nothing_passes():
    run = wb.Session(chain("Abs", "Sin"), [drop_abs], check="off").run()
    assert [(step.applied, step.check.verdict) for step in run.steps] == [(True, "unchecked")]
    assert run.check.verdict == "unchecked"


def test_random_outputs_are_reported_as_such():
    run = wb.Session(gelu(extra="r = RandomNormalLike(x)", outputs=", float[N,8] r")).run()
    assert [step.check.verdict for step in run.steps] == ["pass"]
    assert (run.check.verdict, run.check.reason) == (
        "unchecked",
        "'r' differs from run to run, so it cannot be compared",
    )


def test_merging_two_random_draws_fails():
    @visit("RandomNormalLike")
    def merge(node):
        first = node.input.readers[0]
        return first.output if first is not node else None

    text = "g (float[N,8] x) => (float[N,8] y) { a = RandomNormalLike(x) b = RandomNormalLike(x) y = Add(a, b) }"
    assert "no longer is" in wb.Session(parse(text), [merge]).accept().check.reason


def test_regions_are_checked_in_a_model_that_onnxruntime_cannot_run():
    model = gelu(extra="z = custom.Mystery(y)", outputs=", float[N,8] z")
    model.opset_import.add(domain="custom", version=1)
    run = wb.Session(model).run()
    assert [(step.pass_name, step.check.verdict) for step in run.steps] == [("gelu_tanh", "pass")]
    assert run.check.verdict == "unchecked"
    assert "Mystery" in run.check.reason


def test_an_opset_newer_than_onnxruntime_still_gets_its_passes_and_region_checks():
    model = gelu(opset=onnx.defs.onnx_opset_version())
    model.ir_version = onnx.IR_VERSION
    session = wb.Session(model)
    run = session.run()
    assert ops(session.model) == ["Gelu"]
    assert run.steps[0].check.verdict == "pass"
    assert run.check.verdict != "fail"


def test_a_model_that_crashes_onnxruntime_leaves_the_session_alive():
    model = gelu(extra='z = Sum(y, "")', outputs=", float[N,8] z")
    session = wb.Session(model, ["gelu_tanh"])
    step = session.accept()
    assert (step.applied, step.check.region.verdict, step.check.model.verdict) == (True, "pass", "unchecked")
    assert "crashed (SIGSEGV)" in step.check.model.reason
    assert wb.Session(gelu()).accept().check.verdict == "pass"


@pytest.mark.parametrize("one_by_one", [True, False])
def test_a_replacement_that_crashes_onnxruntime_fails(one_by_one):
    @rule
    def crash(x):
        return Rewrite(find=op.Sin(x), replace=op.Sum(x, None, x))

    session = wb.Session(chain("Sin", "Identity", "Cos"), [crash, "remove_identity"])
    if one_by_one:
        session.accept()
    assert session.run().check.verdict == "pass"
    assert [step.check.verdict for step in session.history] == ["fail", "pass"]
    assert "crashed" in session.history[0].check.reason


def test_a_model_that_never_ends_is_cut_off():
    body = "turn (int64 i, bool q, float[N,8] u) => (bool r, float[N,8] v) { r = Or(q, q) v = Neg(u) }"
    loop = f'go = Constant<value = bool {{1}}>() z = Loop("", go, y) <body = {body}>'
    run = wb.Session(gelu(extra=loop, outputs=", float[N,8] z"), ["gelu_tanh"], time_limit=3).run()
    assert run.steps[0].applied
    assert (run.check.verdict, "within 3 s" in run.check.reason) == ("unchecked", True)


@pytest.mark.parametrize("kind", ["float16[N,8]", "double[N,8]", "bfloat16[N,8]", "string[N]", "float[0,8]", "float[]"])
def test_other_types_and_shapes_are_checked(kind):
    run = wb.Session(chain("Identity", "Identity", "Identity", kind=kind)).run()
    assert [step.check.verdict for step in run.steps] == ["pass", "pass"]
    assert run.check.verdict == "pass"


def test_a_model_with_too_many_weights_to_serialise_is_unchecked(monkeypatch):
    monkeypatch.setattr(programs, "_MAX_EMBEDDED", 1)
    text = "g (bfloat16[2] x) => (bfloat16[4] y) <bfloat16[2] w = {1, 2}> { i = Identity(x) y = Concat<axis=0>(i, w) }"
    run = wb.Session(parse(text)).run()
    assert (run.steps[0].check.verdict, run.check.verdict) == ("pass", "unchecked")
    assert "types that numpy lacks" in run.check.reason


def test_sequences_and_maps_are_compared():
    text = """<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 2]>
        g (seq(float[N,2]) s) => (seq(map(int64, float)) y) { t = Identity(s) x = ConcatFromSequence<axis=0>(t)
        a = Abs(x) y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(a) }"""
    session = wb.Session(named(parse(text)), ["remove_identity", drop_abs])
    assert session.accept().check.model.verdict == "pass"
    assert session.accept(force=True).check.model.verdict == "fail"


@pytest.mark.parametrize(
    ("body", "find", "replace"),
    [
        ("a = GreaterOrEqual(x, k) y = Cast<to=7>(a)", lambda x: x >= 1000, lambda x: x > 1000),
        ("a = Min(x, k) y = Neg(a)", lambda x: op.Min(x, 1000), lambda x: x),
        ("a = Mod<fmod=1>(x, k) y = Neg(a)", lambda x: op.Mod(x, 1000), lambda x: x),
        ("a = Div(x, k) b = Mul(a, k) y = Sub(x, b)", lambda x: x - x / 1000 * 1000, lambda x: op.Mod(x, 1000)),
    ],
)
def test_integers_are_tried_around_the_constants_of_their_region(body, find, replace):
    model = parse(f"g (int64[N,4] x) => (int64[N,4] y) <int64 k = {{1000}}> {{ {body} }}")
    assert wb.Session(model, [rule(lambda x: Rewrite(find(x), replace(x)))]).accept().check.verdict == "fail"


def test_an_integer_divisor_is_not_varied_into_a_zero():
    model = parse("g (int64[4] x, int64[4] d) => (int64[4] y) { n = Neg(x) y = Div(n, d) }")
    sign_last = rule(lambda x, d: Rewrite(-x / d, -(x / d)))
    session = wb.Session(model, [sign_last], feeds={"x": np.arange(4), "d": np.arange(1, 5)})
    check = session.accept().check.region
    assert check.verdict == "pass" and check.runs > 2


def test_single_booleans_are_tried_in_each_combination():
    model = parse("g (bool a, bool b) => (bool y) { m = Not(a) n = Not(b) y = And(m, n) }")

    def verdict(joined):
        de_morgan = rule(lambda a, b: Rewrite(op.And(op.Not(a), op.Not(b)), op.Not(joined(a, b))))
        return wb.Session(model, [de_morgan]).accept().check.verdict

    assert (verdict(op.Or), verdict(op.And)) == ("pass", "fail")


def test_the_steps_before_a_rule_that_raises_get_the_model_check():
    broken = rule(lambda x: Rewrite(op.Sin(x), x, where=lambda x: x.shape[7] == 1))
    session = wb.Session(parse(_AMPLIFIED), ["merge_duplicates", nudge, broken])
    with pytest.raises(wb.RuleError, match=r"IndexError.*\nThe run made 2 steps before that"):
        session.run()
    assert [step.applied for step in session.history] == [True, False]
    assert session.check().verdict == "pass"


def test_an_opset_that_onnxruntime_does_not_know_is_no_failure(monkeypatch):
    monkeypatch.setattr(client, "_newest_opset", lambda: 23)
    text = "g (float[N,8] x) => (float[N,8] y) { s = Sigmoid(x) y = Mul(x, s) }"
    run = wb.Session(parse(text, 24), ["swish"]).run()
    assert [(step.applied, step.check.verdict) for step in run.steps] == [(True, "unchecked")]
    assert "knows opsets up to 23" in run.steps[0].check.reason and run.check.verdict == "unchecked"
    assert wb.diff(parse(text, 18), parse(text, 24)).check.verdict == "unchecked"
    kept = wb.Session(parse(text, 18), [], opset=24)
    assert kept.history == () and "at most 23" in kept.explain().blocked[0].blockers[0].expected


def test_a_custom_operator_library_lets_the_whole_model_run():
    library = pytest.importorskip("onnxruntime_extensions").get_library_path()
    text = """<ir_version: 10, opset_import: ["": 18, "ai.onnx.contrib": 1]>
        g (float[N,8] x) => (float[N,8] y, float[N,8] z) { a = Abs(x) y, z = ai.onnx.contrib.NegPos(a) }"""
    assert wb.Session(text, []).check().verdict == "unchecked"
    session = wb.Session(text, [drop_abs], custom_ops=[library])
    assert session.check().verdict == "pass"
    assert session.accept(force=True).check.model.verdict == "fail"


def test_there_need_be_no_time_limit():
    assert wb.Session(gelu(), time_limit=math.inf).check().verdict == "pass"


def test_a_bias_that_nearly_cancels_is_no_failure():
    model = parse("""g (float[2,1,8] x) => (float[2,1,8] y) <float[1] s = {0.6774155}, float[1] b = {0.64068455},
        float[1] m = {0.69939405}, float[1] v = {0.54579496}, float k = {0.6723079}>
        { n = BatchNormalization(x, s, b, m, v) y = Mul(k, n) }""")
    assert wb.Session(model, ["norm_affine"]).accept().check.verdict == "pass"
