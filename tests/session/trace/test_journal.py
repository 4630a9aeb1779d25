"""A journal has each decision when its call returns, and brings the session back from any point."""

import gc
import os
import random
import shutil
import subprocess
import sys
import threading
import weakref

import pytest

import workbench as wb
from tests.oracle import DATA
from tests.widgets import models
from workbench.session.session import engine_of


def state(session):
    """The model's bytes, and the whole timeline with the position in it."""
    steps = [(s.pass_name, s.outcome, s.proposal.summary, s.check.reason) for s in engine_of(session).history.timeline]
    return session.model.SerializeToString(), steps, len(session.history), [owner.name for owner in session.passes]


def act(session, seed):
    """Make one random decision, which depends on the seed and on the state of the session alone."""
    rng, pending = random.Random(seed), session.proposals()
    proposal, left = rng.choice(pending) if pending else None, iter(range(rng.randrange(6)))
    always = [
        session.undo,
        session.undo,
        session.redo,
        lambda: session.goto(rng.randint(0, len(engine_of(session).history.timeline))),
        lambda: setattr(session, "passes", rng.sample(session.passes, len(session.passes))),
        lambda: session.run(until=lambda _: next(left, None) is None, keep_later=rng.random() < 0.5),
    ]
    at_a_site = [
        *[lambda: session.accept(proposal)] * 5,
        *[lambda: session.reject(proposal)] * 2,
        lambda: session.reject_all(proposal.pass_name),
    ]
    rng.choice(always + at_a_site * bool(proposal and proposal.anchor))()


def gpt(journal=None):
    passes = ["gelu_tanh", "skip_layer_norm", "layer_norm", "merge_duplicates", "sum_to_add", "attention", "move_cast"]
    return wb.Session(wb.examples.tiny_gpt(), passes, opset=23, target="onnxruntime", check="off", journal=journal)


@pytest.mark.parametrize("seed", range(int(os.environ.get("WORKBENCH_FUZZ", 3))))
def test_random_decisions_kills_and_resumes_end_as_an_uninterrupted_session_does(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "0.journal"
    steady, journalled = gpt(), gpt(path)
    for turn in range(1, 41):
        decision, before = rng.random(), path.read_bytes()
        act(steady, decision)
        act(journalled, decision)
        if rng.random() < 0.3:
            # A kill leaves the file as it is, with no chance to close it. It may come in the middle of a record.
            written = path.read_bytes()
            size = rng.choice([len(written), rng.randint(len(before), len(written))])
            path = tmp_path / f"{turn}.journal"
            path.write_bytes(written[:size])
            journalled = gpt(path)
            if size < len(written):
                act(journalled, decision)
            assert state(journalled) == state(steady)
    for session in (steady, journalled):
        session.run()
    assert state(gpt(path)) == state(steady)


_ANOTHER_KERNEL = """
import sys, workbench as wb
from tests.session.trace.test_journal import act, gpt
session = gpt(sys.argv[1])
for seed in range(12):
    act(session, seed)
print("done", flush=True)
sys.stdin.read()
"""


def test_a_journal_in_use_is_refused_and_a_killed_process_loses_nothing(tmp_path):
    path, steady = tmp_path / "j", gpt()
    command = [sys.executable, "-c", _ANOTHER_KERNEL, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=DATA.parents[1]) as other:
        for seed in range(12):
            act(steady, seed)
        assert other.stdout.readline().strip() == b"done"
        written = path.read_bytes()
        with pytest.raises(wb.TraceError, match="in use by another kernel"):
            gpt(path)
        assert path.read_bytes() == written
        other.kill()
    assert state(gpt(path)) == state(steady)


def test_a_record_does_not_grow_with_the_history(tmp_path):
    session, sizes = wb.Session(models.chain(150), ["sum_to_add"], check="off", journal=tmp_path / "j"), []
    while session.propose():
        before = (tmp_path / "j").read_bytes()
        session.accept()
        session.undo()
        session.redo()
        after = (tmp_path / "j").read_bytes()
        assert after.startswith(before)
        sizes.append(len(after) - len(before))
    assert max(sizes) < 1.15 * min(sizes)


def test_the_same_call_takes_over_and_frees_the_old_session(tmp_path):
    old = wb.Session(models.chain(3), check="off", journal=tmp_path / "j")
    old.accept()
    shown = wb.Session(models.chain(3), check="off", journal=tmp_path / "j")
    assert shown.model == old.model
    with pytest.raises(wb.WorkbenchError, match="closed"):
        old.accept()

    widget, graph = shown.widget(), weakref.ref(engine_of(shown).model)
    assert len(wb.Session(models.chain(3), check="off", journal=tmp_path / "j").history) == 1
    for thread in threading.enumerate():
        if thread.name == "workbench widget":
            thread.join()
    gc.collect()
    assert graph() is None and "newer session" in widget.ended
    with pytest.raises(wb.WorkbenchError, match="a newer one has resumed"):
        shown.accept()


def test_a_replay_with_a_journal_resumes_too(tmp_path):
    session = wb.Session(models.chain(3), check="off")
    session.accept()
    session.save_trace(tmp_path / "t.json")
    for count in (2, 3):
        assert (
            wb.replay(models.chain(3), tmp_path / "t.json", check="off", journal=tmp_path / "j").accept().number
            == count
        )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"my notes\n", "not a workbench journal"),
        (lambda data: data.replace(b'"version": 1', b'"version": 2'), "version 2.*Upgrade"),
        (lambda data: data.replace(b'"model": "', b'"model": "0'), "another model"),
        (lambda data: data.replace(b"accept", b"reject", 1), "damaged.*line 3"),
        (lambda data: data[:50], "damaged"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_and_left_alone(damage, message, tmp_path):
    with wb.Session(models.chain(3), check="off", journal=tmp_path / "j") as session:
        session.accept()
        session.accept()
    (tmp_path / "j").write_bytes(data := damage((tmp_path / "j").read_bytes()))
    with pytest.raises(wb.TraceError, match=message):
        wb.Session(models.chain(3), check="off", journal=tmp_path / "j")
    assert (tmp_path / "j").read_bytes() == data


def test_another_model_does_not_close_the_session_that_has_the_journal(tmp_path):
    session = wb.Session(models.chain(3), check="off", journal=tmp_path / "j")
    with pytest.raises(wb.TraceError, match="another model"):
        wb.Session(models.chain(4), check="off", journal=tmp_path / "j")
    assert session.accept().applied


def test_an_option_is_a_step_once_and_a_new_option_is_added(tmp_path):
    def opened(**options):
        return wb.Session(models.chain(3), check="off", journal=tmp_path / "j", **options)

    opened(opset=21).undo()
    assert opened(opset=21).history == ()
    opened(opset=21).run()
    names = [step.pass_name for step in opened(opset=21, shapes={"v0": (2, 4)}).history]
    assert names == ["raise_opset", *["sum_to_add"] * 3, "pin_shapes"]
    with pytest.warns(UserWarning, match="is fixed to"):
        opened(opset=21).start_over()
    assert [step.pass_name for step in opened(opset=21).history] == ["raise_opset"]


def test_a_verdict_that_arrives_later_is_kept(tmp_path):
    session = wb.Session(models.amplified(), [models.nudge], journal=tmp_path / "j")
    step = session.accept(whole=False)
    engine_of(session).add_model_check(step, session.check())
    assert wb.Session(models.amplified(), [models.nudge], journal=tmp_path / "j").history[0].forced


def test_a_journal_that_cannot_be_written_says_so_and_catches_up(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    session = wb.Session(models.chain(3), check="off", journal=folder / "j")
    session.accept()
    shutil.rmtree(folder)
    with pytest.raises(wb.TraceError, match="cannot be written"):
        session.accept()
    folder.mkdir()
    session.reject()
    expected = state(session)
    assert state(wb.Session(models.chain(3), check="off", journal=folder / "j")) == expected


def test_a_version_1_journal_still_opens(tmp_path):
    """The files in journals/v1 are never written again: they stand for what users have stored."""
    folder = shutil.copytree(DATA / "journals" / "v1", tmp_path / "v1")
    session = wb.Session(folder / "model.onnx", opset=20, journal=folder / "session.journal")
    assert session.model.SerializeToString() == (folder / "result.onnx").read_bytes()
    assert [step.outcome for step in session.history] == ["accepted", "waived", "rejected", "rejected"]
    assert session.redo().pass_name == "edit"
    session.undo()
    assert session.undo().number == 3
