import pytest

import workbench as wb
from tests.graphs import gelu
from tests.ort.profiling.timings import SWISH, inject
from tests.widgets.by_hand import Desk
from workbench.widgets.tasks import Stopped, Task


def profiled(monkeypatch, *arguments, **options):
    inject(monkeypatch, {"Swish": 1})
    desk = Desk(wb.Session(*arguments, **options))
    desk.do.run()
    desk.do.tab("Profile")
    assert "has no profile yet" in desk.stage
    desk.do.profile()
    return desk


def test_a_slowing_pass_is_rejected_from_the_panel_after_a_question(monkeypatch):
    desk = profiled(monkeypatch, SWISH, ["swish", "remove_identity"])
    assert "swish 1 2.00 ±2% slower" in desk.stage
    desk.do.reject_pass("swish")
    assert desk.outcomes == ["accepted", "accepted"] and "The other decisions stay" in desk.view.prompt.text
    desk.answer("Reject the pass")
    assert desk.outcomes == ["rejected", "accepted"] and "has no profile yet" in desk.stage
    with pytest.raises(wb.StaleError):
        desk.do.reject_pass("remove_identity")


def test_the_question_names_what_would_be_lost(monkeypatch):
    desk = profiled(monkeypatch, gelu(opset=18), ["gelu_tanh"], opset=20)
    desk.do.reject_pass("raise_opset")
    assert "It also drops 1 step of gelu_tanh." in desk.view.prompt.text


def test_profiling_can_be_stopped(monkeypatch):
    desk = Desk(wb.Session(SWISH, ["swish"]))
    desk.do.run()
    monkeypatch.setattr(Task, "report", lambda task, *_: task.stop())
    inject(monkeypatch, {})
    with pytest.raises(Stopped):
        desk.do.profile()
    assert desk.outcomes == ["accepted"]


def test_after_a_step_bytes_follow_and_other_colours_are_not_shown_until_measured_again():
    desk = Desk(wb.Session(gelu(), ["gelu_tanh"]))
    desk.do.show_cost("error", None)
    assert "Added error" in desk.stage
    desk.do.accept()
    assert "has changed since its added error was measured" in desk.stage and desk.view.costs is None
    desk.do.colour("error")
    desk.do.show_node(desk.node("Gelu").id)
    assert "Added error" in desk.stage and "Cost added error" in desk.side
    desk.do.colour("bytes")
    desk.do.undo()
    assert "4 bytes, 20%" in desk.stage
    desk.do.colour("")
    assert "bytes, " not in desk.stage
