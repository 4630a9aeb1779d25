"""The parts of a session that people compose: extracts, activations, edits, observers and the widget."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import chain, gelu
from tests.oracle import export, ops, parse, run
from tests.widgets import models


@pytest.mark.parametrize("name", ["bert_ts", "control_flow_ts", "tf_conv1d_gelu"])
def test_an_extract_of_each_kind_of_site_computes_what_the_model_does(name):
    path, feed = export(name)
    session = wb.Session(path, feeds=feed, opset=23, check="off")
    for proposal in {p.pass_name: p for p in session.proposals() if p.nodes and p.anchor.op != "Constant"}.values():
        piece = session.extract(proposal)
        onnx.checker.check_model(piece.model, full_check=True)
        output = piece.model.graph.output[0].name
        np.testing.assert_array_equal(run(piece.model, piece.feeds)[0], session.activation(output))


def test_a_saved_extract_shows_the_same_blocker(tmp_path):
    session = wb.Session(gelu(cubic="0.05", extra="z = Neg(t)", outputs=", float[N,8] z"), check="off")
    site = session.explain("gelu_tanh")[0]
    session.extract(site).save(tmp_path / "bug.onnx")
    again = wb.Session(tmp_path / "bug.onnx", feeds=tmp_path / "bug.npz")
    assert [b.kind for b in again.explain("gelu_tanh")[0].blockers] == [b.kind for b in site.blockers]
    np.testing.assert_array_equal(again.activation("y"), session.activation("y"))


def test_an_extract_takes_named_nodes_their_functions_and_the_node_around_a_body(tmp_path):
    model = parse(
        """<ir_version: 10, opset_import: ["": 18, "my": 1]> g (float[2] file) => (float[2] y) {
        [call] a = my.F(file) y = Sin(a) } <domain: "my", opset_import: ["": 18]> F (p) => (q) { q = Neg(p) }"""
    )
    session = wb.Session(model, feeds={"file": np.float32([1, 2])})
    piece = session.extract("call")
    piece.save(tmp_path / "p.onnx")
    assert run(piece.model, dict(np.load(tmp_path / "p.npz")))[0].tolist() == [-1, -2]
    assert session.extract(["y"]).feeds["a"].tolist() == [-1, -2] and not session.extract(["y"]).model.functions
    assert ops(wb.Session(models.branching()).extract("inner").model) == ["If", "Sum", "Neg"]


def test_an_activation_is_that_of_the_current_model():
    session = wb.Session(chain("Abs", "Identity", "Neg"), feeds={"x": np.full((1, 8), -2, np.float32)})
    assert [session.activation(name)[0, 0] for name in ("x", "v0", "Neg_y")] == [-2, 2, -2]
    session.run()
    session.edit("Abs_v0", lambda node: node.input, force=True)
    assert session.activation("y")[0, 0] == 2


def test_an_edit_is_a_checked_step(tmp_path):
    model = chain("Relu", "Sin")
    session = wb.Session(model, [])
    assert session.edit("Relu_v0", lambda node: wb.op.Abs(node.input)).outcome == "rolled back"
    step = session.edit("v0", lambda node: wb.op.Max(node.input, 0))
    assert (step.pass_name, step.outcome, step.check.verdict) == ("edit", "accepted", "pass")
    session.save_trace(tmp_path / "t.json")
    assert ops(wb.replay(model, tmp_path / "t.json").model) == ["Max", "Sin"]
    session.goto(1)
    session.run(keep_later=True)
    assert ops(session.model) == ["Max", "Sin"]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda s: s.activation("v9"), "no value 'v9'"),
        (lambda s: s.activation("v1"), "A step has removed"),
        (lambda s: s.extract("Identity_v1"), "A step has removed"),
        (lambda s: s.extract([]), "nothing to extract"),
        (lambda s: s.extract(3), "Expected a site"),
        (lambda s: s.edit("y", lambda node: None), "returned None"),
        (lambda s: s.edit("y", lambda node: wb.Blocker("guard", node, "luck", "none")), "expected luck"),
        (lambda s: s.edit("y", lambda node: 1 / 0), "ZeroDivisionError"),
        (lambda s: s.follow(3), "Expected the path"),
        (lambda s: s.observe(3), "Expected a function"),
    ],
)
def test_misuse_is_named_and_changes_nothing(misuse, message):
    session = wb.Session(chain("Sin", "Identity", "Cos"), check="off")
    session.run()
    with pytest.raises(wb.WorkbenchError, match=message):
        misuse(session)
    assert len(session.history) == 1


def test_an_observer_is_called_after_each_change_of_the_history_and_no_other_time():
    session, seen = wb.Session(models.chain(4), check="off"), []
    stop = session.observe(lambda s: seen.append(len(s.history)))
    for action in (session.undo, session.accept, session.reject, session.undo, session.redo, session.explain):
        action()
    session.passes = ["sum_to_add"]
    session.run()
    stop()
    session.undo()
    assert seen == [1, 2, 1, 2, 4]


def test_the_widget_goes_into_a_box():
    import ipywidgets

    session = wb.Session(models.chain(2), check="off")
    assert ipywidgets.VBox([session.widget()]).children == (session.widget(),)
    session.widget().close()


def test_saving_spares_the_files_that_the_session_needs_and_those_that_were_not_named(tmp_path):
    onnx.save(chain("Sin", "Identity", "Cos"), tmp_path / "m.onnx")
    for name in ("feeds", "other"):
        np.savez(tmp_path / name, x=np.ones((1, 8), np.float32))
    wb.Session(tmp_path / "m.onnx", check="off", journal=tmp_path / "closed").close()
    session = wb.Session(tmp_path / "m.onnx", feeds=tmp_path / "feeds.npz", check="off", journal=tmp_path / "open")
    piece = session.extract("y")
    before = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    attempts = [(piece.save, name) for name in ("feeds.onnx", "other.onnx", "m.onnx", "open", "closed")]
    attempts += [(session.save, name) for name in ("feeds.npz", "open", "closed")]
    for save in (session.save_trace, session.save_report):
        attempts += [(save, name) for name in ("feeds.npz", "m.onnx", "open", "closed")]
    for save, name in attempts:
        with pytest.raises(wb.WorkbenchError, match="Choose another name"):
            save(tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*")} == before
    piece.save(tmp_path / "piece.onnx")
    session.extract("v0").save(tmp_path / "piece.onnx")
    assert list(np.load(tmp_path / "piece.npz")) == ["x"]
