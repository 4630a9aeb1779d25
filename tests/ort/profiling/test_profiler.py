import gc
import itertools
import json
import weakref

import pytest

import workbench as wb
from tests import oracle
from tests.graphs import gelu
from tests.ort.profiling.timings import GELU, SWISH, inject
from workbench.ort.profiling.costs import Measure
from workbench.ort.profiling.measuring import costs_of
from workbench.render.text.profiles import slower
from workbench.session.session import engine_of

PASSES = ["remove_identity", "swish"]


def finished(model=SWISH, passes=PASSES, **options):
    session = wb.Session(model, passes, **options)
    session.run()
    return session


def by_name(profile):
    return {entry.pass_name: entry for entry in profile.passes}


def outcomes(session):
    return [(step.pass_name, step.outcome) for step in session.history]


def test_each_pass_is_timed_with_and_without_its_steps(monkeypatch):
    inject(monkeypatch, {"Swish": 2, "Mul": 0.5, "Tanh": 1})
    found = wb.profile(finished())
    assert [(e.pass_name, round(e.ratio, 6), e.verdict) for e in found.passes] == [
        ("remove_identity", 1, "same"),
        ("swish", 1.6, "slower"),
    ]
    data = json.loads(json.dumps(found.to_json()))
    assert (data["overall"]["before"], data["overall"]["after"], data["overall"]["verdict"]) == (2.5, 4, "slower")
    assert [data["passes"][1][key] for key in ("pass", "seconds_without", "seconds_with")] == ["swish", 2.5, 4]
    assert "fuses its site by itself, into QuickGelu" in repr(found)
    assert '.reject("swish")' in found._repr_html_().replace("&quot;", '"')


def test_it_says_where_onnxruntime_would_have_done_the_same(monkeypatch):
    inject(monkeypatch, {})
    (entry,) = wb.profile(finished(GELU, ["gelu_erf"])).passes
    assert (entry.same_graph, entry.fused_anyway) == (True, {"Gelu": 1})

    @wb.rule
    def negated_twice(x):
        return wb.Rewrite(find=wb.op.Neg(wb.op.Neg(x)), replace=x)

    text = "g (float[4] x) => (float[4] y) { a = Neg(x) b = Neg(a) y = Sin(b) }"
    (entry,) = wb.profile(finished(oracle.parse(text), [negated_twice])).passes
    assert (entry.same_graph, entry.fused_anyway, entry.runs_without, entry.runs_with) == (False, {}, {"Neg": 2}, {})


def test_a_difference_between_two_equal_optimised_graphs_raises_the_noise_of_all(monkeypatch):
    inject(monkeypatch, {"Identity": 0.3, "Swish": 0.1})
    found = by_name(wb.profile(finished()))
    assert [entry.verdict for entry in found.values()] == ["same", "same"]
    assert found["swish"].ratio == pytest.approx(1.1) and found["swish"].noise == pytest.approx(1.4 / 1.1 - 1)


def test_loads_that_disagree_hide_a_small_difference(monkeypatch):
    errors = itertools.cycle([1.0, 1.5, 0.8, 1.2, 0.7, 1.1, 1.3])
    inject(monkeypatch, {"Swish": 0.05}, lambda: next(errors))
    entry = by_name(wb.profile(finished()))["swish"]
    assert entry.verdict == "same" and entry.noise > 0.05


def test_steps_that_depend_on_a_pass_are_named(monkeypatch):
    inject(monkeypatch, {"Gelu": 1})
    found = by_name(profile := wb.profile(finished(gelu(opset=18), ["gelu_tanh"], opset=20)))
    assert (found["raise_opset"].dependents, found["gelu_tanh"].dependents) == ({"gelu_tanh": 1}, {})
    assert found["raise_opset"].ratio == found["gelu_tanh"].ratio == pytest.approx(2)
    assert slower(profile) == ["gelu_tanh"]


def test_profiling_changes_nothing(monkeypatch, tmp_path):
    inject(monkeypatch, {})
    session = wb.Session(SWISH, PASSES, journal=tmp_path / "journal")
    session.accept(), session.reject(), session.undo()
    calls, pending = [], session.propose()
    session.observe(calls.append)

    def state():
        return session.model, session.history, session.passes, (tmp_path / "journal").read_bytes()

    before = state()
    assert list(by_name(wb.profile(session))) == ["remove_identity"]
    assert state() == before and not calls and session.propose() is pending
    assert session.redo().outcome == "rejected"


def test_a_profile_does_not_keep_its_session_alive(monkeypatch):
    inject(monkeypatch, {})
    session = finished()
    found, engine = wb.profile(session), weakref.ref(engine_of(session))
    del session
    gc.collect()
    assert engine() is None and "<svg" in found.to_svg()
    with pytest.raises(wb.WorkbenchError, match="is gone"):
        found.reject("swish")


def test_edits_options_and_passes_that_the_session_lacks_are_measured_too(monkeypatch, tmp_path):
    inject(monkeypatch, {"Neg": 1, "Mul": 1})

    @wb.rule
    def negated_twice(x):
        return wb.Rewrite(find=wb.op.Neg(wb.op.Neg(x)), replace=x)

    model = oracle.parse(
        "g (float[N] x, float k) => (float[N] y) { a = Neg(x) b = Neg(a) [twice] c = Add(b, b) y = Sub(c, k) }"
    )
    session = finished(model, [negated_twice], values={"k": 2.0}, shapes={"x": [3]})
    session.edit("twice", lambda node: node.input * 2.0)
    session.save_trace(tmp_path / "trace.json")
    # A trace has only the result of the edit, which relies on the step before it.
    for each, ratio, dependents in (
        (session, 2 / 4, {}),
        (wb.replay(model, tmp_path / "trace.json"), 2 / 3, {"edit": 1}),
    ):
        found = wb.profile(each)
        ratios = {name: entry.ratio for name, entry in by_name(found).items()}
        assert ratios == pytest.approx({"pin_shapes": 1, "set_values": 1, "negated_twice": ratio, "edit": 2})
        assert by_name(found)["negated_twice"].dependents == dependents


def test_the_model_as_loaded_is_fed_the_inputs_that_were_set():
    text = "g (float[2] x, float k) => (float[2] y) { y = Sub(x, k) }"
    session = wb.Session(oracle.parse(text), [], values={"k": 2.0})
    assert wb.latency(session).before > 0
    assert list(costs_of(engine_of(session), Measure.ERROR).amounts.values()) == [0]


def test_a_pass_that_no_longer_does_what_it_did_is_not_measured(monkeypatch):
    inject(monkeypatch, {})
    allowed = [True]

    @wb.visit("Identity")
    def moody(node):
        return node.input if allowed else None

    session = finished(passes=[moody, "swish"])
    allowed.clear()
    found = wb.profile(session)
    assert list(by_name(found)) == ["swish"] and "moody was not measured: its steps cannot be made again" in repr(found)


def test_rejecting_a_pass_keeps_the_other_decisions_and_a_run_does_not_bring_it_back(monkeypatch, tmp_path):
    inject(monkeypatch, {"Swish": 1})
    options = {"passes": PASSES[::-1], "journal": tmp_path / "journal"}
    session = finished(**options)
    found = wb.profile(session)
    assert found.reject("swish") == [] and not session.run().steps
    assert outcomes(session) == [("swish", "rejected"), ("remove_identity", "accepted")]
    assert oracle.ops(session.model) == ["Sigmoid", "Mul", "Tanh"] and session.history[1].check.verdict == "pass"
    with pytest.raises(wb.StaleError):
        found.to_svg()
    with pytest.raises(wb.WorkbenchError, match="no accepted step of 'swish'"):
        found.reject("swish")
    assert outcomes(wb.Session(SWISH, **options)) == [("swish", "rejected"), ("remove_identity", "accepted")]


def test_rejecting_returns_the_decisions_that_are_lost(monkeypatch):
    inject(monkeypatch, {})
    session = finished(gelu(opset=18), ["gelu_tanh"], opset=20)
    assert [each.pass_name for each in wb.profile(session).reject("raise_opset")] == ["gelu_tanh"]
    assert outcomes(session) == [("raise_opset", "rejected")] and session.propose() is None


def test_a_rejection_that_is_interrupted_leaves_the_session_as_it_was(monkeypatch):
    inject(monkeypatch, {})
    raising = []

    @wb.visit("Identity")
    def touchy(node):
        if raising:
            raise KeyboardInterrupt
        return node.input

    session = finished(passes=["swish", touchy])
    found, before = wb.profile(session), (session.history, session.model)
    raising.append(True)
    with pytest.raises(KeyboardInterrupt):
        found.reject("swish")
    assert (session.history, session.model) == before


def test_bad_input_gets_a_clear_error():
    with pytest.raises(wb.WorkbenchError, match="Expected a Session"):
        wb.profile(SWISH)
    with pytest.raises(wb.WorkbenchError, match="above 0"):
        wb.profile(wb.Session(SWISH, []), seconds=0)
    unknown = '<ir_version: 10, opset_import: ["": 20, "own": 1]> g (float[4] x) => (float[4] y) { y = own.Op(x) }'
    with pytest.raises(wb.WorkbenchError, match="The time cannot be measured"):
        wb.profile(wb.Session(unknown, []))
