"""The widget's logic, with the jobs of its thread run by hand."""

import subprocess
import sys

import onnx
import pytest

import workbench as wb
from tests import oracle
from tests.widgets import models
from tests.widgets.by_hand import Desk
from workbench.session.session import engine_of
from workbench.widgets.panels import frame, status, toolbar
from workbench.widgets.view import SideTab, Tab


def test_a_step_reads_checking_until_the_model_has_run():
    desk = Desk(wb.Session(models.chain(3)))
    desk.do.accept()
    desk.do.accept()
    desk.start_check()()
    assert [step.check.model is not None for step in desk.session.history] == [True, False]
    assert "checking" in status.status(desk.view) and "✓ pass" not in status.status(desk.view)
    desk.start_check()()
    assert "✓ pass" in status.status(desk.view)


def test_the_check_of_an_undone_step_is_dropped_and_made_again_after_redo():
    desk = Desk(wb.Session(models.amplified(), [models.nudge]))
    desk.do.accept()
    deliver = desk.start_check()
    desk.do.undo()
    deliver()
    assert desk.view.checks.first_failure is None
    desk.do.redo()
    assert "checking" in status.status(desk.view)
    desk.start_check()()
    assert desk.view.checks.first_failure is desk.session.history[0]
    desk.do.keep_anyway()
    assert desk.view.checks.first_failure is None and desk.session.history[0].forced


def test_with_the_check_off_nothing_reads_checking():
    desk = Desk(wb.Session(models.chain(1), check="off"))
    desk.do.accept()
    assert "unchecked" in status.status(desk.view)


def test_accept_waits_while_an_old_step_is_shown():
    desk = Desk(wb.Session(models.chain(3), check="off"))
    desk.do.run()
    desk.do.goto(1)
    desk.do.accept()
    assert len(desk.session.history) == 1
    desk.do.resume()
    desk.do.accept()
    assert len(desk.session.history) == 2 and desk.session.redo().number == 3


def test_a_run_stops_at_a_node_and_at_a_failure():
    desk = Desk(wb.Session(models.chain(6), check="off"))
    desk.do.show_node(4)
    desk.do.break_at("node:4")
    desk.do.run()
    assert desk.session.propose().anchor.id == 4
    desk = Desk(wb.Session(models.relu(), [models.drop_relu]))
    desk.do.break_at("failure")
    desk.do.run()
    assert desk.view.tab is Tab.CHECK and "rolled back" in desk.view.notice


def test_counting_in_slices_ends_with_every_proposal():
    session = wb.Session(wb.examples.tiny_gpt(), opset=23, check="off")
    slices = 1
    while not engine_of(session).agenda.advance(seconds=-1):
        slices += 1
    whole = wb.Session(wb.examples.tiny_gpt(), opset=23, check="off").proposals()
    assert slices > 100 and list(map(repr, engine_of(session).agenda.known())) == list(map(repr, whole))


def test_a_pass_that_is_switched_off_and_on_keeps_its_place():
    desk = Desk(wb.Session(models.relu(), ["sum_to_add", models.drop_relu, "gelu_erf"], check="off"))
    before = desk.session.passes
    desk.do.switch_pass("drop_relu", False)
    assert desk.session.propose() is None
    desk.do.switch_pass("drop_relu", True)
    assert desk.session.passes == before


def test_a_remedy_for_a_site_that_is_no_longer_shown_is_refused():
    desk = Desk(wb.Session(wb.examples.tiny_gpt(), ["gelu_tanh"], check="off"))
    shown = repr(desk.view.site)
    desk.session.apply_remedy(desk.view.site)
    with pytest.raises(wb.StaleError):
        desk.do.apply_remedy(shown)


@pytest.mark.parametrize("name", ["gpt2_dynamo", "control_flow_ts", "sklearn_pipeline", "cnn_qdq"])
def test_every_panel_renders_before_and_after_a_run(name):
    path, feed = oracle.export(name)
    desk = Desk(wb.Session(path, feeds=feed))
    for _ in range(2):
        shown = [toolbar.head(desk.view), status.status(desk.view)]
        for panel in (*Tab, *SideTab):
            (desk.do.tab if isinstance(panel, Tab) else desk.do.side)(panel)
            shown.append(frame.stage(desk.view) if isinstance(panel, Tab) else frame.side(desk.view))
        for key in list(desk.view.engine.model.nodes)[::9]:
            desk.do.show_node(key)
            shown += [frame.stage(desk.view), frame.side(desk.view)]
        assert [markup for markup in shown if "wb-error" in markup] == []
        desk.do.run()


def test_batch_use_loads_no_widgets(tmp_path):
    code = (
        "import sys, workbench as wb; s = wb.Session(wb.examples.tiny_gpt(), ['sum_to_add'], check='off'); s.run();"
        "s.save_report(sys.argv[1]); s._repr_mimebundle_(); print({'ipywidgets', 'anywidget'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", code, tmp_path / "r.html"], capture_output=True, text=True)
    assert result.stdout == "set()\n", result.stderr


def test_a_step_after_one_that_failed_late_is_not_blamed_for_it():
    model = models.amplified()
    model.graph.node.append(onnx.helper.make_node("Sum", ["x", "x"], ["twice"]))
    model.graph.output.add().CopyFrom(model.graph.input[0])
    model.graph.output[-1].name = "twice"
    desk = Desk(wb.Session(model, [models.nudge, "sum_to_add"]))
    for _ in range(2):
        desk.do.accept()
        desk.start_check()()
    assert [step.check.verdict for step in desk.session.history] == ["fail", "pass"]


def test_a_warm_up_that_is_cut_short_decides_nothing():
    session = wb.Session(wb.examples.tiny_gpt())
    engine_of(session).checker.warm_up(seconds=1e-4)
    assert session.accept().check.model.verdict == "pass"
