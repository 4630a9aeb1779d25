"""Why not? says what the search has established, and no more."""

import itertools

import pytest

import workbench as wb
from tests.widgets import models
from tests.widgets.by_hand import Desk, words
from workbench import display
from workbench.widgets.aim import aim
from workbench.widgets.pictured import pictured
from workbench.widgets.tasks import Task
from workbench.widgets.view import Tab


def asking(model, *passes, **options):
    desk = Desk(wb.Session(model, passes, **options))
    desk.do.ask_about(passes[0])
    return desk


def test_a_search_that_is_stopped_anywhere_claims_nothing_and_changes_nothing(monkeypatch):
    desk = asking(wb.examples.tiny_gpt(1), "attention", "gelu_tanh", check="off")
    before, stops = desk.session.model, 0
    for stop_at in (3**n for n in itertools.count()):
        calls = itertools.count(1)
        monkeypatch.setattr(Task, "report", lambda task, _, calls=calls, n=stop_at: next(calls) == n and task.stop())
        desk.do.ask_again()
        if "The search was stopped" not in desk.stage:
            break
        stops += 1
        assert "No site was found" not in desk.stage and desk.session.model == before and not desk.session.history
    assert stops > 1 and "attention opset 1 blocked" in desk.stage


def test_a_pass_without_a_site_says_what_was_searched_and_offers_the_attempt():
    desk = asking(models.relu(), "gelu_tanh")
    assert desk.session.explain("gelu_tanh").absences["gelu_tanh"] in desk.stage
    desk.do.ask_node(desk.node("Neg").id)
    desk.do.ask_pass("gelu_tanh")
    assert "Step through" in desk.stage
    desk.do.attempt(desk.node("Neg").id, "gelu_tanh")
    assert "a run never tries it here" in desk.stage and "It does not match" in desk.stage


def test_a_partial_remedy_reads_as_partial_and_leads_to_what_is_left():
    model = models.near_gelu()
    model.opset_import[0].version = 17
    desk = asking(model, "gelu_tanh")
    assert "Part of a remedy:" in desk.stage and "Apply this part" in desk.stage and "verified" not in desk.stage
    assert "This is a different computation" in desk.stage
    desk.do.apply_remedy(repr(desk.view.site))
    assert desk.view.tab is Tab.WHY_NOT and "The site is not ready yet" in desk.status
    assert [blocker.kind for blocker in desk.view.site.blockers] == ["constant"]


def test_accept_acts_on_the_attempt_on_screen():
    desk = asking(wb.examples.tiny_gpt(), "gelu_tanh", "layer_norm", opset=23, check="off")
    node = desk.node("/h.1/mlp/act/Tanh")
    desk.do.attempt(node.id, "layer_norm")
    assert aim(desk.view).proposal is None
    desk.do.attempt(node.id, "gelu_tanh")
    desk.do.tab(Tab.EXPORT)
    assert "Tanh" in pictured(desk.view).figure().to_graphviz().source
    desk.do.tab(Tab.WHY_NOT)
    desk.do.accept()
    assert desk.session.history[-1].proposal.anchor.label == "/h.1/mlp/act/Tanh" and desk.view.attempt is None


@pytest.mark.parametrize("name", ["attention", "layer_norm", "fold_constants", "sum_to_add"])
def test_every_comparison_of_an_attempt_is_drawn(name):
    desk = asking(wb.examples.tiny_gpt(1), name, check="off")
    desk.do.attempt(desk.node("ReduceMean" if name == "layer_norm" else "Softmax").id, name)
    total = len(desk.view.attempt.comparisons)
    for index in (*range(0, total, 9), total - 1, total, -1):
        desk.do.compare(index)
        assert f"{desk.view.stepping.index + 1} of {total}" in desk.stage
    assert desk.view.stepping.index == total - 1


def weights_as_inputs():
    return models.model(
        "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { a = Neg(w)\n y = Mul(x, a) }"
    )


def residual_norm():
    return models.model(
        """g (float[B,S,2] x, float[B,S,2] z) => (float[B,S,2] y) <float[2] w = {1, 2}, float[2] b = {3, 4}> {
        a = Add(x, z)\n y = LayerNormalization(a, w, b) }"""
    )


@pytest.mark.parametrize(
    ("model", "says"),
    [
        (weights_as_inputs, "blocked by weights that are also inputs; it needs freeze=True"),
        (residual_norm, 'blocked by the target; it needs target="onnxruntime"'),
    ],
)
def test_a_run_and_the_report_name_the_option_that_frees_a_site(model, says):
    desk = Desk(wb.Session(model(), check="off"))
    desk.do.run()
    assert says in desk.stage and says in words(display.report(desk.session))


def test_a_site_that_failed_its_check_does_not_read_as_rejected():
    desk = Desk(wb.Session(models.relu(), [models.drop_relu]))
    desk.do.run()
    assert "drop_relu : 1 site blocked (failed its check)" in desk.stage


def test_the_report_has_the_diagnosis_and_the_attempt():
    report = words(display.report(wb.Session(models.near_gelu(), ["gelu_tanh"])))
    assert "This is a different computation" in report and "The rule starts at each Tanh" in report


def test_a_pass_without_a_pattern_is_refuted_on_its_site():
    @wb.visit("Relu")
    def drop(node):
        return node.operands[0]

    desk = Desk(wb.Session(models.relu(), [drop]))
    desk.do.refute("drop")
    assert "drop refuted" in desk.stage and not desk.session.history


def test_a_site_has_a_graphviz_picture():
    (site,) = wb.Session(models.near_gelu(), ["gelu_tanh"]).explain()
    assert all(text in site.to_graphviz().source for text in ("Pattern", "Graph", "0.044715", "wrong"))
    assert site.to_svg().startswith("<svg")
