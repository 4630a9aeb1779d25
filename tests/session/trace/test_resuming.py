"""What a resumed session keeps when one goes back, and what it says when the call has changed."""

import warnings

import pytest

import workbench as wb
from tests.oracle import ops, parse

TWICE = wb.rule(lambda x: wb.Rewrite(wb.op.Neg(wb.op.Neg(x)), x))


def graph(body):
    return parse(f"g (float[N] x, float r) => (float[N] y) {{ {body} }}")


@pytest.fixture
def opened(tmp_path):
    def open_session(body, *passes, **options):
        return wb.Session(graph(body), list(passes), journal=tmp_path / "j", **options)

    return open_session


def test_kept_decisions_wait_across_a_breakpoint_and_a_restart(opened):
    def again():
        body = "a = Neg(x) b = Identity(a) c = Neg(b) d = Relu(c) y = Sum(d, r)"
        return opened(body, "sum_to_add", "remove_identity", TWICE, check="off")

    session = again()
    session.accept(), session.accept(), session.reject()
    session.goto(0)
    # A run that stops before its first step leaves the decisions where they can be redone.
    assert session.run(keep_later=True, until=lambda _: True).waiting == ()
    run = session.run(keep_later=True, until=lambda proposal: proposal.pass_name == "remove_identity")
    assert len(run.waiting) == 1 and "Waits for its site: reject" in repr(run)
    session = again()
    assert session.run().waiting == () and session.history[-1].outcome == "rejected"


def test_a_waiting_edit_outlasts_a_restart_and_a_decision_replaces_the_one_that_waits(opened):
    def again():
        return opened("a = Neg(x) b = Identity(a) c = Neg(b) y = Relu(c)", "remove_identity", TWICE)

    session = again()
    session.reject()
    session.edit("y", lambda node: wb.op.Max(node.input, 0))
    session.goto(0)
    assert len(session.run(keep_later=True, until=lambda _: True).waiting) == 1
    assert again().run().waiting == () and ops(again().model) == ["Neg", "Identity", "Neg", "Max"]

    session = again()
    session.start_over()
    session.edit("y", lambda node: wb.op.Max(node.input, 0))
    session.accept(), session.reject()
    session.goto(0)
    assert len(session.run(keep_later=True, until=lambda proposal: proposal.pass_name != "edit").waiting) == 1
    session.accept(), session.accept()
    assert session.run().waiting == ()


@pytest.mark.parametrize("at", ["c", "y"])
@pytest.mark.parametrize(
    "function",
    [
        lambda node: wb.op.Mul(node.input, 1),
        lambda node: wb.op.Neg(wb.op.Neg(node.input)),
        lambda node: node.input,
    ],
)
def test_an_edit_is_kept_without_its_function(opened, at, function):
    def again():
        return opened("a = Sum(x, r) b = Abs(a) c = Identity(b) y = Identity(c)", "sum_to_add")

    session = again()
    session.accept()
    session.edit(at, function)
    result = ops(session.model)
    session = again()
    session.goto(0)
    run = session.run(keep_later=True)
    assert [(step.pass_name, step.check.verdict) for step in run.steps] == [("edit", "pass"), ("sum_to_add", "pass")]
    assert ops(session.model) == result


def test_a_run_names_the_forced_step_that_it_could_not_keep(opened):
    session = opened("a = Relu(x) y = Sum(a, r)", "sum_to_add")
    session.edit("a", lambda node: node.input, force=True)
    session.undo()
    assert "Dropped, as it was forced: accept edit" in repr(session.run(keep_later=True))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"values": {"r": 2}}, {"values": {"r": 3}}, "'r' is a constant with another value"),
        ({"values": {"r": 2}}, {}, "'r' is a constant"),
        ({"opset": 23}, {"opset": 21}, "the opset is 23, not 21"),
        ({"shapes": {"x": [4]}}, {"shapes": {"x": [8]}}, r"'x' is fixed to \[4\]"),
        ({"shapes": {"x": [4]}}, {}, r"'x' is fixed to \[4\]"),
    ],
)
def test_options_that_the_steps_contradict_get_a_warning_each_time_until_one_starts_over(
    opened, first, second, message
):
    body, made = "y = Mul(x, r)", opened("y = Mul(x, r)", check="off", **first).model
    for _ in range(2):
        with pytest.warns(UserWarning, match=message):
            session = opened(body, check="off", **second)
        session.run()
        assert session.model == made
    session.start_over()
    fresh = wb.Session(graph(body), [], check="off", **second)
    with warnings.catch_warnings(action="error"):
        assert opened(body, check="off", **second).model == fresh.model


def test_a_target_that_the_call_no_longer_allows_gets_a_warning(tmp_path):
    def again(**options):
        passes = ["layer_norm", "skip_layer_norm"]
        return wb.Session(wb.examples.tiny_gpt(1), passes, opset=20, check="off", journal=tmp_path / "j", **options)

    again(target="onnxruntime").run()
    with pytest.warns(UserWarning, match=r"com\.microsoft operators"):
        again()


def test_more_options_and_a_remedy_get_no_warning(opened, tmp_path):
    def gpt():
        return wb.Session(wb.examples.tiny_gpt(1), ["attention"], opset=20, check="off", journal=tmp_path / "gpt")

    session = gpt()
    session.apply_remedy(session.explain("attention")[0])
    opened("y = Mul(x, r)", values={"r": 2}, check="off")
    with warnings.catch_warnings(action="error"):
        assert len(gpt().history) == 2
        assert len(opened("y = Mul(x, r)", values={"r": 2}, shapes={"x": [4]}, opset=23, check="off").history) == 3


def test_a_journal_is_not_taken_for_a_damaged_trace(opened, tmp_path):
    session = opened("y = Sum(x, r)", "sum_to_add", check="off")
    session.run()
    for load in (session.load_trace, lambda path: wb.replay(session.model, path)):
        with pytest.raises(wb.TraceError, match="is a journal, not a trace"):
            load(tmp_path / "j")
