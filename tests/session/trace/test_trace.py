import json
import shutil

import pytest

import workbench as wb
from tests.graphs import chain, gelu
from tests.oracle import DATA, export, ops
from workbench import Rewrite, op, rule


@pytest.fixture
def recorded(tmp_path):
    path, _ = export("resnet_ts")
    session = wb.Session(path, check="off")
    session.run()
    session.save_trace(tmp_path / "t.json")
    return path, tmp_path / "t.json"


def test_replay_needs_neither_the_rule_nor_the_check(tmp_path):
    @rule
    def mine(x):
        return Rewrite(find=op.Neg(op.Neg(x)), replace=x)

    @rule
    def wrong(x):
        return Rewrite(find=op.Abs(x), replace=x)

    model = chain("Neg", "Neg", "Abs", "Sin")
    session = wb.Session(model, [mine, wrong])
    session.run()
    session.save_trace(tmp_path / "t.json")
    replayed = wb.replay(model, tmp_path / "t.json")
    assert ops(replayed.model) == ["Abs", "Sin"]
    assert [(s.pass_name, s.outcome, s.check.verdict, s.check.reason, s.check.error) for s in replayed.history] == [
        (s.pass_name, s.outcome, s.check.verdict, s.check.reason, s.check.error) for s in session.history
    ]


def test_remedies_and_waivers_are_recorded(tmp_path):
    model = gelu(cubic="0.04471", opset=17)
    session = wb.Session(model, target="onnxruntime")
    session.waive(session.explain("gelu_tanh")[0])
    session.save_trace(tmp_path / "t.json")
    (step,) = wb.replay(model, tmp_path / "t.json").history
    assert [(blocker.kind, blocker.node, blocker.found) for blocker in step.proposal.waived] == [
        ("constant", "Mul_a", "0.04471")
    ]


def test_a_replayed_session_goes_on_as_the_first_would(tmp_path):
    path, _ = export("bert_ts")
    session = wb.Session(path, opset=23)
    session.reject(next(p for p in session.proposals() if p.pass_name == "gelu_erf"))
    session.run("layer_norm")
    session.save_trace(tmp_path / "t.json")
    replayed = wb.replay(path, tmp_path / "t.json")
    assert replayed.run().check.verdict == session.run().check.verdict == "pass"
    assert replayed.model.SerializeToString() == session.model.SerializeToString()


def test_another_model_is_refused(recorded):
    with pytest.raises(wb.TraceError, match="made for another model"):
        wb.replay(export("vit_ts")[0], recorded[1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "not JSON"),
        (lambda text: "[1, 2]", "not a workbench trace"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2.*Upgrade"),
        (lambda text: text.replace('"applied": true', '"applied": false', 1), "checksum"),
        (lambda text: text.replace('"target": "onnx", ', ""), "settings are incomplete"),
    ],
)
def test_damage_is_named(recorded, damage, message):
    model, trace = recorded
    trace.write_text(damage(trace.read_text()))
    with pytest.raises(wb.TraceError, match=message):
        wb.replay(model, trace)


def test_large_tensors_go_to_a_side_file(recorded):
    model, trace = recorded
    side = trace.with_name(json.loads(trace.read_text())["data"]["file"])
    assert side.stat().st_size > trace.stat().st_size
    side.write_bytes(side.read_bytes()[:-1])
    with pytest.raises(wb.TraceError, match="checksum"):
        wb.replay(model, trace)
    side.unlink()
    with pytest.raises(wb.TraceError, match="holds the trace's large tensors"):
        wb.replay(model, trace)


def test_a_trace_opens_after_an_editor_has_saved_it(recorded):
    model, trace = recorded
    expected = wb.replay(model, trace).model
    trace.write_text(json.dumps(json.loads(trace.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n")
    assert wb.replay(model, trace).model == expected


def test_a_version_1_trace_still_opens(tmp_path):
    """The files in traces/v1 are never written again: they stand for what users have stored."""
    folder = shutil.copytree(DATA / "traces" / "v1", tmp_path / "v1")
    session = wb.replay(folder / "model.onnx", folder / "trace.json")
    assert session.model.SerializeToString() == (folder / "result.onnx").read_bytes()
    outcomes = {step.outcome for step in session.history}
    assert outcomes == {"accepted", "rejected", "reopened", "switched", "rolled back", "waived"}
    assert session.check().verdict == "pass"
    session.goto(0)
    assert session.model.SerializeToString() == (folder / "model.onnx").read_bytes()


def test_steps_after_a_replayed_forced_one_are_compared_with_it(tmp_path):
    model = chain("Abs", "Identity", "Sin")
    session = wb.Session(model, [wb.rule(lambda x: wb.Rewrite(wb.op.Abs(x), x)), "remove_identity"])
    assert session.accept(force=True).forced
    session.save_trace(tmp_path / "t.json")
    assert wb.replay(model, tmp_path / "t.json").accept().check.verdict == "pass"
