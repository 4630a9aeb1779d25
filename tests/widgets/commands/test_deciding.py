"""Accept and Reject act on what is shown, no decision is lost unasked, and a run says how it ended."""

import onnx
import pytest

import workbench as wb
from tests.oracle import census
from tests.widgets import models
from tests.widgets.by_hand import Desk
from workbench.widgets.view import Tab


def sums(length=4):
    return Desk(wb.Session(models.chain(length), ["sum_to_add"], check="off"))


def gpt(*passes, **options):
    return Desk(wb.Session(wb.examples.tiny_gpt(), list(passes), check="off", **options))


def test_accept_acts_on_the_ready_site_that_why_not_shows():
    desk = gpt("layer_norm", "gelu_tanh", opset=20)
    desk.do.ask_pass("gelu_tanh")
    desk.do.choose_site(0, 1)
    assert "act on gelu_tanh at /h.1/mlp/act/Tanh" in desk.stage
    desk.do.accept()
    assert desk.session.history[-1].proposal.anchor.label == "/h.1/mlp/act/Tanh"


@pytest.mark.parametrize("tab", [Tab.WHY_NOT, Tab.CHECK, Tab.TIMELINE, Tab.EXPORT])
def test_without_a_site_on_screen_they_say_why_and_offer_the_way_on(tab):
    desk = gpt("sum_to_add", "gelu_tanh")
    desk.do.tab(tab)
    desk.do.accept()
    desk.do.reject()
    assert not desk.outcomes and "Accept and Reject are off, as this" in desk.stage
    assert "Show the next proposal" in desk.stage
    desk.do.resume()
    desk.do.accept()
    assert desk.outcomes == ["accepted"]


def test_in_the_graph_they_act_inside_the_open_scope_which_stays_open():
    desk = gpt("gelu_tanh", "layer_norm", opset=20)
    desk.do.tab("Graph")
    for name in ("h.1", "mlp"):
        desk.do.click(f"scope:{name}")
    desk.do.accept()
    assert desk.session.history[-1].proposal.anchor.label == "/h.1/mlp/act/Tanh"
    assert "no site is pending here" in desk.stage and "Gelu" in desk.stage
    desk.do.run()
    assert "Model › h.1 › mlp" in desk.stage and "Gelu" in desk.stage


def test_going_back_and_running_keeps_the_later_rejections():
    desk = sums()
    for command in (desk.do.accept, desk.do.accept, desk.do.reject, desk.do.run):
        command()
    result = desk.session.model
    desk.do.goto(0)
    desk.do.run()
    assert desk.view.prompt is None and "kept 1 later decision" in desk.view.notice
    assert [node.op_type for node in desk.session.model.graph.node] == [node.op_type for node in result.graph.node]


@pytest.mark.parametrize(("answer", "left"), [("Keep them and run", 1), ("Drop them and run", 0)])
def test_a_run_asks_about_a_rejection_that_was_just_undone(answer, left):
    desk = sums()
    desk.do.reject()
    desk.do.undo()
    desk.do.run()
    assert not desk.outcomes and "reject sum_to_add at v1" in desk.status
    desk.answer(answer)
    assert census(desk.session.model)["Sum"] == left


def test_a_run_asks_about_a_rejection_whose_site_does_not_exist_yet():
    model = models.model("g (float[2] x) => (float[2] y) { a = Neg(x) b = Identity(a) c = Neg(b) y = Sin(c) }")
    twice = wb.rule(lambda x: wb.Rewrite(wb.op.Neg(wb.op.Neg(x)), x))
    desk = Desk(wb.Session(model, ["remove_identity", twice], check="off"))
    desk.do.accept()
    desk.do.reject()
    desk.do.goto(0)
    desk.do.run()
    assert "only if the run comes to the site" in desk.status
    desk.answer("Keep them and run")
    assert desk.outcomes == ["accepted", "rejected"]


def test_a_run_never_forces_a_step_again():
    desk = Desk(wb.Session(models.relu(), [models.drop_relu]))
    desk.do.accept()
    desk.do.keep_anyway()
    desk.do.goto(0)
    desk.do.run()
    desk.answer("Drop them and run")
    assert desk.outcomes == ["rolled back"]


@pytest.mark.parametrize(
    ("answer", "outcomes"),
    [("Reject and keep 2", ["rejected", "rejected", "accepted"]), ("Reject and drop 2", ["rejected"])],
)
def test_another_decision_after_going_back_asks_about_the_later_ones(answer, outcomes):
    desk = sums()
    for command in (desk.do.accept, desk.do.reject, desk.do.accept):
        command()
    desk.do.goto(0)
    desk.do.reject()
    assert desk.outcomes == [] and len(desk.view.engine.history.undone) == 3
    desk.answer(answer)
    assert desk.outcomes == outcomes


def test_the_question_names_the_decisions_that_would_have_no_site():
    desk = gpt("gelu_tanh", opset=20)
    desk.do.run()
    desk.do.goto(0)
    desk.do.reject()
    assert "0 of them can be made again" in desk.status and "accept gelu_tanh at /h.0/mlp/act/Tanh" in desk.status


def test_reject_all_is_one_undo():
    desk = sums()
    desk.do.accept()
    desk.do.reject_all("sum_to_add")
    desk.do.undo()
    assert desk.outcomes == ["accepted"]
    desk.do.redo()
    assert desk.outcomes == ["accepted", *["rejected"] * 3]


def test_a_run_says_what_ended_it_and_what_is_held_back():
    desk = gpt("sum_to_add", "merge_duplicates", "gelu_tanh", "layer_norm")
    desk.do.accept_all("sum_to_add")
    assert "because sum_to_add has no ready site left" in desk.status
    desk.do.break_at("pass:gelu_tanh")
    desk.do.run()
    assert "The breakpoint at gelu_tanh was never reached" in desk.status
    assert "7 sites are held back." in desk.status
    assert "gelu_tanh : 2 sites blocked by the opset; opset=20 " in desk.stage
    desk.do.tab(Tab.GRAPH)
    assert "gelu_tanh : 2 sites blocked by the opset; opset=20 " in desk.status


def test_a_forced_step_stays_marked_and_verdicts_say_what_they_compare_with(tmp_path):
    model = models.model("g (float[N,4] x) => (float[N,4] y) { a = Relu(x) y = Sum(a, x) }")
    desk = Desk(wb.Session(model, [models.drop_relu, "sum_to_add"]))
    for command in (desk.do.accept, desk.do.keep_anyway, desk.do.resume, desk.do.accept):
        command()
    desk.start_check()()
    assert "against forced step 1, not the original, the model's outputs are identical" in desk.status
    assert "forced step 1, not the original" in desk.session.history[1].check.reason
    warning = "The model includes step 1 (drop_relu), which failed its check"
    assert warning in desk.status
    desk.do.save("model", str(tmp_path / "m.onnx"))
    assert warning in desk.view.notice
    with pytest.warns(UserWarning, match="includes step 1"):
        desk.session.save(tmp_path / "m.onnx")


def test_a_waived_step_reads_waived_whatever_became_of_it():
    desk = Desk(wb.Session(models.near_gelu(), ["gelu_tanh"]))
    desk.do.waive(repr(desk.view.site))
    assert "Step 1 waived and rolled back" in desk.status
    desk.do.keep_anyway()
    desk.do.side("History")
    assert "Step 1 waived and forced" in desk.status and "waived" in desk.side


def test_a_counterexample_shows_the_element_that_breaks_the_rule():
    data = onnx.numpy_helper.to_array(onnx.helper.make_tensor("x", 1, [5, 4], [1.0] * 18 + [-3.5, 1.0]))
    desk = Desk(wb.Session(models.relu(), [models.drop_relu], feeds={"x": data}))
    desk.do.accept()
    assert "x float32[5,4] [4,2] = -3.5" in desk.stage


def test_passes_can_be_filtered_moved_to_the_top_and_reset():
    desk = Desk(wb.Session(models.relu(), check="off"))
    first = desk.session.passes
    desk.do.arrange(True)
    desk.do.filter_passes("GELU")
    assert "gelu_erf" in desk.side and "softmax" not in desk.side
    desk.do.move_pass("gelu_erf", None)
    desk.do.switch_pass("softmax", False)
    assert desk.session.passes[0].name == "gelu_erf"
    desk.do.reset_passes()
    assert desk.session.passes == first == tuple(desk.view.order)
