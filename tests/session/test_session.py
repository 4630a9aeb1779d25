import gc
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import workbench as wb
from tests.graphs import chain, gelu
from tests.oracle import TARGETS, TRAPS, assert_stands_in, census, export, ops, parse, trap
from workbench import Rewrite, op, rule
from workbench.session.session import engine_of


def snapshot(session):
    return session.model.SerializeToString()


def test_a_step_is_proposed_checked_and_applied():
    model = gelu()
    before = model.SerializeToString()
    session = wb.Session(model)
    proposal = session.propose()
    assert (proposal.pass_name, len(proposal.nodes), proposal.bindings["x"].name) == ("gelu_tanh", 8, "x")
    assert session.proposals() == [proposal]
    assert snapshot(session) == before
    step = session.accept(proposal)
    assert step.applied
    assert (step.check.verdict, step.check.region.verdict, step.check.model.verdict) == ("pass",) * 3
    assert 0 < step.check.error < 1e-5
    assert ops(session.model) == ["Gelu"]
    assert not session.model.graph.initializer
    assert session.history == (step,)
    assert session.propose() is None
    assert model.SerializeToString() == before


@pytest.mark.parametrize("name", TARGETS)
def test_undo_redo_and_replay_give_the_same_bytes(name, tmp_path):
    path, _ = export(name)
    session = wb.Session(path, opset=23, check="off")
    states = [path.read_bytes(), snapshot(session)]
    while proposal := session.propose():
        (session.reject if len(states) % 9 == 0 else session.accept)(proposal)
        states.append(snapshot(session))
    session.save_trace(tmp_path / "trace.json")
    replayed = wb.replay(path, tmp_path / "trace.json", check="off")
    assert replayed.propose() is None
    for state in reversed(states):
        assert snapshot(session) == state == snapshot(replayed)
        session.undo()
        replayed.undo()
    assert session.history == ()
    session.goto(len(states) - 1)
    assert snapshot(session) == states[-1]


@pytest.mark.parametrize("name", TRAPS)
def test_traps_come_back_as_they_were_loaded(name, tmp_path):
    model, _ = trap(name)
    session = wb.Session(model, opset=23, check="off")
    session.run()
    session.save_trace(tmp_path / "trace.json")
    assert snapshot(wb.replay(model, tmp_path / "trace.json", check="off")) == snapshot(session)
    session.goto(0)
    assert snapshot(session) == model.SerializeToString()


@pytest.mark.parametrize("name", ["bert_dynamo", "control_flow_ts", "keras_cnn_nhwc_raw", "tf_conv1d_gelu_raw"])
def test_looking_again_near_a_change_finds_what_a_fresh_look_finds(name):
    session = wb.Session(export(name)[0], opset=23, check="off")
    while pending := session.proposals():
        fresh = wb.Session(session.model, check="off").proposals()
        assert [(p.pass_name, repr(p.anchor)) for p in pending] == [(p.pass_name, repr(p.anchor)) for p in fresh]
        assert session.propose().anchor is pending[0].anchor
        session.accept(pending[len(pending) // 2])


def test_looking_does_not_change_the_names_that_a_run_makes():
    path, _ = export("gpt2_ts")
    quiet, curious = (wb.Session(path, opset=23, check="off") for _ in range(2))
    curious.proposals()
    curious.explain()
    quiet.run()
    curious.run()
    assert snapshot(quiet) == snapshot(curious)


def test_a_rejection_outlasts_other_steps_until_it_is_undone():
    path, feed = export("gpt2_ts")
    session = wb.Session(path, opset=20)
    session.reject(next(p for p in session.proposals() if p.pass_name == "gelu_tanh"))
    assert session.run().check.verdict == "pass"
    assert (census(session.model)["Gelu"], census(session.model)["Tanh"]) == (1, 1)
    assert_stands_in(onnx.load(path), session.model, feed)
    session.goto(1)
    session.run()
    assert census(session.model)["Gelu"] == 2


def test_a_rejection_follows_its_node_through_a_merge():
    text = "g (float[2] x) => (float[2] y) { a = Sum(x, x) b = Sum(x, x) y = Mul(a, b) }"
    session = wb.Session(parse(text), ["merge_duplicates", "sum_to_add"])
    session.reject(session.proposals()[-1])
    session.run()
    assert ops(session.model) == ["Sum", "Mul"]


def test_a_new_decision_ends_redo():
    session = wb.Session(gelu())
    assert session.undo() is None
    accepted = session.accept()
    assert session.undo() is accepted
    assert session.redo() is accepted
    session.undo()
    session.reject()
    assert session.redo() is None
    with pytest.raises(wb.WorkbenchError, match="from 0 to 1"):
        session.goto(2)
    with pytest.raises(wb.WorkbenchError, match="No proposal is pending"):
        session.accept()


def test_proposals_stay_good_until_their_site_changes():
    session = wb.Session(export("bert_ts")[0], ["gelu_erf"], opset=20)
    first, second = session.proposals()
    assert session.accept(second).applied
    assert session.accept(first).applied
    with pytest.raises(wb.StaleError):
        session.accept(first)
    with pytest.raises(wb.StaleError):
        wb.Session(export("bert_ts")[0], opset=20).accept(second)


def test_raising_the_opset_is_the_first_checked_step():
    session = wb.Session(gelu(opset=13), opset=20)
    assert [(step.pass_name, step.check.verdict) for step in session.history] == [("raise_opset", "pass")]
    session.undo()
    assert session.model.opset_import[0].version == 13
    assert session.propose().pass_name == "raise_opset"
    assert wb.Session(gelu(opset=21), opset=20).history == ()


def test_pinned_shapes_let_shape_arithmetic_fold():
    path, feed = export("bert_ts")
    session = wb.Session(path, shapes={"input_ids": feed["input_ids"].shape}, feeds=feed)
    assert session.run().check.verdict == "pass"
    assert "Shape" not in ops(session.model)
    assert all(dim.dim_value for info in session.model.graph.input for dim in info.type.tensor_type.shape.dim)
    with pytest.raises(wb.WorkbenchError, match="does not fit"):
        wb.Session(path, shapes={"input_ids": (1, 2, 3)})


def test_feeds_that_contradict_an_axis_name_are_believed():
    text = "g (float[N] a, float[N] b) => (int64[1] y) { p = Shape(a) q = Shape(b) y = Sub(p, q) }"
    feed = {"a": np.zeros(2, np.float32), "b": np.zeros(5, np.float32)}
    session = wb.Session(parse(text), feeds=feed, check="off")
    session.run()
    assert_stands_in(parse(text), session.model, feed)


def test_a_run_stops_at_a_breakpoint_or_keeps_to_one_pass():
    session = wb.Session(export("bert_ts")[0], opset=20)
    assert session.run(until=lambda p: p.pass_name == "gelu_erf").stopped == "it reached a breakpoint"
    assert session.propose().pass_name == "gelu_erf"
    run = session.run("layer_norm")
    assert [step.pass_name for step in run.steps] == ["layer_norm"] * 5
    assert run.nodes_before - run.nodes_after == 40


def test_rules_that_undo_each_other_are_named():
    @rule
    def there(x):
        return Rewrite(find=op.Relu(x), replace=op.Max(x, 0))

    @rule
    def back(x):
        return Rewrite(find=op.Max(x, 0), replace=op.Relu(x))

    session = wb.Session(chain("Relu"), [there, back])
    with pytest.raises(wb.RuleError, match="'back' and 'there' undo each other"):
        session.run()
    assert {step.check.verdict for step in session.history} == {"pass"}


def test_a_rule_that_feeds_on_itself_is_named():
    @rule
    def grow(x):
        return Rewrite(find=op.Relu(x), replace=op.Relu(op.Relu(x)))

    with pytest.raises(wb.RuleError, match="'grow' keeps matching"):
        wb.Session(chain("Relu"), [grow], check="off").run()


def test_an_interrupt_leaves_a_usable_session():
    session = wb.Session(export("gpt2_ts")[0])

    def interrupt(_):
        if len(session.history) == 10:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        session.run(until=interrupt)
    assert [step.check.verdict for step in session.history] == ["pass"] * 11
    assert session.run().check.verdict == "pass"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"passes": ["gelu_tan"]}, "Did you mean 'gelu_tanh'"),
        ({"passes": [len]}, "is not a pass"),
        ({"check": "yes"}, "'auto' or 'model' or 'off'"),
        ({"target": "cuda"}, "'onnx' or 'onnxruntime'"),
        ({"opset": 999}, "no opset 999"),
        ({"custom_ops": [__file__]}, "cannot load a custom operator library"),
        ({"custom_ops": ["missing.so"]}, "does not exist"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Session(gelu(), **options)


def test_a_chain_of_100_000_nodes_meets_no_recursion_limit():
    model = chain("Sin", "Identity", "Cos")
    model.graph.node[0].input[0] = "n99999"
    links = (onnx.helper.make_node("Neg", [f"n{n - 1}" if n else "x"], [f"n{n}"]) for n in range(100_000))
    model.graph.node.extend(links)
    session = wb.Session(model, ["remove_identity", "dead_code"], check="off")
    session.run()
    assert len(session.model.graph.node) == session.node_count == 100_002


_LIFETIME = """
import gc, os, sys, psutil, workbench as wb
session = wb.Session(sys.argv[1])
session.accept()
print(psutil.Process().children()[0].pid, len(os.listdir(os.environ["TMPDIR"])), flush=True)
"""


@pytest.mark.parametrize("ending", ["session.close()", "del session", "os.kill(os.getpid(), 9)"])
def test_no_worker_or_temporary_file_outlives_its_session(ending, tmp_path):
    script = f"{_LIFETIME}\n{ending}\nassert not psutil.Process().children() and not os.listdir(os.environ['TMPDIR'])"
    command = [sys.executable, "-c", script, str(export("bert_ts")[0])]
    result = subprocess.run(command, env={**os.environ, "TMPDIR": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == (-9 if "kill" in ending else 0), result.stderr
    worker, folders = map(int, result.stdout.split())
    assert folders == 1
    if psutil.pid_exists(worker):
        psutil.wait_procs([psutil.Process(worker)], 5)
    assert not psutil.pid_exists(worker) or psutil.Process(worker).status() == psutil.STATUS_ZOMBIE
    assert not list(Path(tmp_path).iterdir())


_ENDLESS = '''
import os, threading, workbench as wb
body = "turn (int64 i, bool q, float[1] u) => (bool r, float[1] v) { r = Or(q, q) v = Neg(u) }"
s = wb.Session(f"""<ir_version: 10, opset_import: ["": 18]> g (float[1] x) => (float[1] y) <bool go = {{1}}>
    {{ y = Loop("", go, x) <body = {body}> }}""")
'''


def test_a_kill_during_an_endless_job_leaves_nothing_either(tmp_path):
    ending = "threading.Timer(2, os.kill, (os.getpid(), 9)).start()"
    command = [sys.executable, "-c", f"{_ENDLESS}\n{ending}; s.check()"]
    result = subprocess.run(command, env={**os.environ, "TMPDIR": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == -9, result.stderr
    for _ in range(300):
        if not list(tmp_path.iterdir()):
            break
        time.sleep(0.1)
    assert not list(tmp_path.iterdir())


def test_a_closed_session_starts_no_worker():
    with wb.Session(wb.examples.tiny_gpt(), opset=20) as session:
        pass
    with pytest.raises(wb.WorkbenchError, match="closed"):
        engine_of(session).runtime.call(abs, -1)


def test_a_closed_session_says_so():
    with wb.Session(gelu()) as session:
        session.accept()
    gc.collect()
    assert ops(session.model) == ["Gelu"]
    for action in (session.undo, session.check):
        with pytest.raises(wb.WorkbenchError, match="closed"):
            action()


def test_the_proposal_of_a_blocked_site_is_not_taken_for_the_next():
    session = wb.Session(wb.examples.tiny_gpt(), check="off")
    site = session.explain("gelu_tanh").blocked[0]
    for decide in (session.accept, session.reject):
        with pytest.raises(wb.WorkbenchError, match="its site is blocked"):
            decide(site.proposal)
    assert session.history == () and session.propose()


def test_run_and_explain_take_passes_names_and_lists_of_them():
    twice = rule(lambda x: Rewrite(op.Neg(op.Neg(x)), x))
    model, passes = chain("Neg", "Neg", "Identity", "Relu", "Relu", "Sin"), ["merge_clips", twice, "remove_identity"]
    for only, names in ((twice, [twice.name]), (["remove_identity", twice], [twice.name, "remove_identity"])):
        session = wb.Session(model, passes, check="off")
        assert {site.pass_name for site in session.explain(only).ready} == set(names)
        assert [step.pass_name for step in session.run(only).steps] == names
    with pytest.raises(wb.WorkbenchError, match=r"no pass 'gelu_erf'. Add it"):
        session.run("gelu_erf")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda s: s.run(until="gelu_tanh"),
        lambda s: s.explain(at=3),
        lambda s: s.waive(s.explain()[0], True),
        lambda s: s.apply_remedy(s.explain()),
        lambda s: s.accept("gelu_tanh"),
        lambda s: wb.latency(s.model),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(misuse):
    with pytest.raises(wb.WorkbenchError, match=r"Expected .*, not \w+\.$"):
        misuse(wb.Session(gelu(opset=18), check="off"))
