"""The Export tab: nothing is replaced or discarded without an answer."""

import dataclasses

import numpy as np
import onnx
import pytest

import workbench as wb
from tests import oracle
from tests.widgets import models
from tests.widgets.by_hand import Desk


def test_replacing_a_file_takes_an_answer_each_time_and_spares_a_links_target(tmp_path):
    desk, blob, link = Desk(wb.Session(models.chain(2), check="off")), tmp_path / "blob", tmp_path / "a.onnx"
    blob.write_text("blob")
    link.symlink_to(blob)
    for what in ("trace", "model", "model"):
        before = link.read_bytes()
        desk.do.save(what, str(link))
        desk.do.save(what, str(link))
        assert link.read_bytes() == before and "already exists" in desk.status
        desk.answer("Replace")
        assert (link.read_bytes() == desk.session.model.SerializeToString()) == (what == "model")
        desk.session.accept() if what == "trace" else None
    assert blob.read_text() == "blob"


def test_the_offer_to_replace_lapses(tmp_path):
    desk, path = Desk(wb.Session(models.relu(), check="off")), tmp_path / "out.onnx"
    path.write_text("mine")
    desk.do.save("model", str(path))
    serial = desk.view.prompt.serial
    for _ in range(2):
        desk.view.clear_messages()
    desk.do.answer(serial, 0)
    desk.do.save("model", str(path))
    assert 0 < desk.view.prompt.seconds_left < 60
    desk.view.prompt = dataclasses.replace(desk.view.prompt, deadline=0)
    assert "Replace" not in desk.status
    desk.answer("Replace")
    assert path.read_text() == "mine"


def test_the_source_model_gets_a_stronger_warning_and_the_journal_is_refused(tmp_path):
    onnx.save(models.chain(2), tmp_path / "m.onnx")
    desk = Desk(wb.Session(tmp_path / "m.onnx", check="off", journal=tmp_path / "j"))
    with pytest.raises(wb.WorkbenchError, match="source model"):
        desk.do.save("trace", str(tmp_path / "m.onnx"))
    desk.do.save("model", str(tmp_path / "m.onnx"))
    assert "the original is lost" in desk.status and "Replace the source model" in desk.status
    with pytest.raises(wb.WorkbenchError, match="this session's journal"):
        desk.do.save("model", str(tmp_path / "j"))


def test_the_picture_and_the_extract_are_those_of_the_tab_before(tmp_path):
    desk = Desk(wb.Session(wb.examples.tiny_gpt(), ["gelu_tanh"], opset=20, check="off"))
    desk.do.tab("Export")
    for what, name in (("picture", "p.svg"), ("picture", "p.gv"), ("extract", "e.onnx")):
        desk.do.save(what, str(tmp_path / name))
    assert (tmp_path / "p.svg").read_text("utf-8") == desk.session.propose().to_svg()
    assert (tmp_path / "p.gv").read_text("utf-8") == desk.session.propose().to_graphviz().source
    assert len(oracle.run(onnx.load(tmp_path / "e.onnx"), dict(np.load(tmp_path / "e.npz")))) == 1
    desk.do.export_node(desk.node("Softmax").id)
    desk.do.save("extract", str(tmp_path / "n.onnx"))
    assert oracle.ops(onnx.load(tmp_path / "n.onnx")) == ["Softmax"]


def test_a_trace_is_loaded_or_followed_and_starting_over_asks(tmp_path):
    made = wb.Session(models.chain(3), check="off")
    made.reject()
    made.run()
    made.save_trace(path := str(tmp_path / "t.json"))
    desk = Desk(wb.Session(models.chain(3), check="off"))
    desk.do.accept()
    desk.do.load(path)
    assert desk.outcomes == ["accepted"]
    desk.answer("Replace them")
    assert desk.session.model == made.model
    desk.do.start_over()
    assert len(desk.outcomes) == 3
    desk.answer("Discard and start over")
    assert desk.session.redo() is None and desk.session.model == models.chain(3)

    other = Desk(wb.Session(models.chain(2), check="off"))
    other.do.load(path)
    other.answer("Follow it")
    assert other.outcomes == ["rejected", "accepted"] and "step 3: accept sum_to_add at v3" in other.status


def test_an_extract_replaces_the_users_arrays_only_after_an_answer(tmp_path):
    desk = Desk(wb.Session(models.chain(2), check="off"))
    np.savez(tmp_path / "e.npz", mine=1)
    desk.do.save("extract", str(tmp_path / "e.onnx"))
    assert list(np.load(tmp_path / "e.npz")) == ["mine"]
    desk.answer("Replace")
    assert list(np.load(tmp_path / "e.npz")) == ["v0"]


def test_a_banner_says_that_the_journal_has_other_options_until_one_starts_over(tmp_path):
    wb.Session(models.chain(2), opset=23, check="off", journal=tmp_path / "j")
    with pytest.warns(UserWarning):
        desk = Desk(wb.Session(models.chain(2), opset=21, check="off", journal=tmp_path / "j"))
    desk.do.accept()
    assert "the opset is 23, not 21" in desk.status
    desk.do.start_over()
    desk.answer("Discard and start over")
    assert "other options" not in desk.status and desk.view.engine.model.opset == 21
