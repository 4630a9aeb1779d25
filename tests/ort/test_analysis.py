from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import workbench as wb
from tests import oracle
from workbench.ort.latency import latency
from workbench.ort.repair.candidates import candidates
from workbench.ort.repair.respellings import LimitedPass


def gelu(product, outputs=""):
    return oracle.parse(
        f"""g (float[N,8] x) => (float[N,8] y {outputs}) <float root = {{1.4142135}}, float one = {{1}},
        float half = {{0.5}}> {{ d = Div(x, root) e = Erf(d) s = Add(e, one) {product} }}"""
    )


MISSED = gelu("h = Mul(half, s) y = Mul(x, h)")


def as_onnxruntime_leaves_it(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(folder / "optimised.onnx"), 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return oracle.census(onnx.load(folder / "optimised.onnx"))


def test_the_timeline_leads_to_what_onnxruntime_leaves(tmp_path):
    path, _ = oracle.export("bert_ts")
    report = wb.runtime(path)
    assert Counter(report.operators) == as_onnxruntime_leaves_it(onnx.load(path), tmp_path)
    counts = [report.nodes_before, *(change.nodes_after for change in report.timeline)]
    assert [change.nodes_before for change in report.timeline] == counts[:-1] and counts[-1] == report.nodes_after
    norms = next(change for change in report.timeline if change.transformer.startswith("LayerNormFusion"))
    assert [[node.op for node in region.after] for region in norms.regions] == [["LayerNormalization"]] * 5
    assert [site.pattern for site in report.unfused] == ["attention"] * 2
    assert report.check.verdict == "pass" and not report.culprits and report.repair is None
    assert "<img" in report._repr_html_() and norms.transformer in repr(report)


@pytest.mark.parametrize("name", oracle.TRAPS)
def test_a_transformer_is_blamed_exactly_where_turning_it_off_mends_a_trap(name):
    model, feeds = oracle.trap(name)
    report = wb.runtime(model)
    assert bool(report.culprits) == (report.check.verdict == "fail")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.log_severity_level = 4
    disabled = set(report.culprits)
    mended = onnxruntime.InferenceSession(model.SerializeToString(), options, disabled_optimizers=disabled)
    for feed in feeds:
        for want, got in zip(oracle.run(model, feed), mended.run(None, feed)):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("name", "fused"), [("bert_ts", "Attention"), ("bert_dynamo", "BiasGelu")])
def test_a_repaired_export_is_standard_onnx_that_fuses(name, fused, tmp_path):
    path, feed = oracle.export(name)
    original, repair = onnx.load(path), wb.runtime(path, repair=True, budget=600).repair
    model = repair.session.model
    assert as_onnxruntime_leaves_it(original, tmp_path)[fused] == 0
    assert as_onnxruntime_leaves_it(model, tmp_path)[fused] == 2
    assert {node.domain for node in model.graph.node} == {""} and model.opset_import == original.opset_import
    oracle.assert_stands_in(original, model, feed)
    assert {step.check.verdict for step in repair.session.history} == {repair.check.verdict} == {"pass"}
    repair.session.save_trace(tmp_path / "t.json")
    assert wb.replay(path, tmp_path / "t.json").model == model


def test_the_cause_is_one_edit_that_can_be_undone_and_rejected():
    report = wb.runtime(MISSED, repair=True)
    (cause,), session = report.repair.causes, report.repair.session
    assert [site.pattern for site in report.unfused] == ["gelu_erf"] and not report.repair.unfused
    assert cause.text.startswith("GeluFusion") and len(cause.steps) == 1 and cause.nodes_after == 1
    assert report.repair.latency.after > 0 and cause.transformers[0] in report._repr_html_()
    session.undo()
    session.reject()
    assert session.propose() is None and session.model == MISSED


def test_an_outside_reader_gets_its_own_copy():
    model = gelu("h = Mul(x, half) y = Mul(h, s)", ", float[N,8] d")
    (cause,) = wb.runtime(model, repair=True).repair.causes
    assert "its own copy" in cause.text and "Gelu" in cause.effect


def test_a_search_that_finds_nothing_says_what_it_tried():
    model = oracle.parse("g (float[N] x) => (float[N] y) <float k = {3}> { a = Mul(k, x) y = Sin(a) }")
    repair = wb.runtime(model, repair=True).repair
    assert repair.finished and not repair.causes and repair.session.model == model
    assert "the constant is Mul's second operand" in repr(repair)


def test_the_search_keeps_to_its_budget():
    repair = wb.runtime(MISSED, repair=True, budget=1e-9).repair
    assert not repair.finished and repair.experiments == 0 and "time ran out" in repr(repair)


SPELLINGS = oracle.parse(
    """g (float[2,4] x, float[2,4] w) => (float[2,4] y, float[2,4] z, float[2,4] n, float[2,4] r, float[2,4] f,
        float[2,4] s)
    <float k = {3}, float two = {2}, float one = {1}, float half = {0.5}, float eps = {1e-5}, int64[1] last = {1},
     int64[1] back = {-1}, float root = {1.4142135}, float c = {0.044715}, float q = {0.7978846}> {
        a = Add(k, x) b = Add(a, w) b2 = Add(b, k) e = Exp(w) i = Reciprocal(e) m = Mul(b2, i) y = Mul(k, m)
        x2 = Mul(x, x) x3 = Mul(x2, x) cx = Mul(x3, c) in = Add(x, cx) arg = Mul(in, q) t = Tanh(arg)
        t1 = Add(t, one) h = Mul(t1, half) z = Mul(x, h)
        mean = ReduceMean(x, last) d = Sub(x, mean) d2 = Pow(d, two) v = ReduceMean(d2, last) ve = Add(v, eps)
        sd = Sqrt(ve) n = Div(d, sd)
        w2 = Pow(w, two) ms = ReduceMean(w2, back) me = Add(ms, eps) rs = Sqrt(me) r = Div(w, rs)
        g = Div(w, root) ge = Erf(g) g1 = Add(ge, one) gh = Mul(half, g1) f = Mul(w, gh)
        kw = Mul(k, w) gate = Sigmoid(kw) s = Mul(gate, w)
    }"""
)
KNOWN = candidates()
#: These need an outside reader and an attention block, and have tests of their own.
NEED_MORE = ("copy_for_reader", "attention_textbook")


@pytest.mark.parametrize(
    "respelling",
    [one for one in (*KNOWN.node_rewrites, *KNOWN.formulas, KNOWN.annotation) if one.owner.name not in NEED_MORE],
    ids=lambda one: one.owner.name,
)
def test_each_respelling_ends_and_keeps_the_meaning(respelling):
    session = wb.Session(SPELLINGS, [LimitedPass(respelling)], check="off")
    assert session.run().steps and session.model != SPELLINGS
    random = np.random.default_rng(0)
    oracle.assert_stands_in(SPELLINGS, session.model, {name: random.standard_normal((2, 4), "f") for name in "xw"})


def test_a_model_that_onnxruntime_cannot_run_is_unchecked():
    model = oracle.parse(
        '<ir_version: 10, opset_import: ["": 18, "mine": 1]> g (float[2] x) => (float[2] y) { y = mine.Own(x) }'
    )
    report = wb.runtime(model, repair=True)
    assert (report.check.verdict, report.nodes_after, report.repair.causes) == ("unchecked", None, ())
    assert "Own" in repr(report)
    with pytest.raises(wb.WorkbenchError, match="cannot be measured"):
        latency(wb.Session(model))


@pytest.mark.parametrize("options", [{"level": "most"}, {"provider": "Abacus"}, {"budget": 0}, {"opset": 999}])
def test_bad_options_are_refused(options):
    with pytest.raises(wb.WorkbenchError, match=next(iter(options))):
        wb.runtime(MISSED, repair=True, **options)


def test_what_only_the_check_can_run_is_not_blamed_on_the_optimizer():
    twins = oracle.parse("g (float[N] x) => (float[N] y) { [same] a = Sin(x) [same] y = Cos(a) }")
    narrow = oracle.parse("g (bfloat16[N] x) => (float[N] y) { y = Cast<to=1>(x) }")
    reports = [wb.runtime(model) for model in (twins, narrow)]
    assert [(report.check.verdict, report.culprits) for report in reports] == [("pass", ()), ("unchecked", ())]
