"""The worker in another interpreter, which has the oldest supported onnxruntime and nothing of the workbench."""

import json
import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import graph
from workbench.cli import main
from workbench.worker.client import Runtime
from workbench.worker.programs import SETTLED

pytestmark = pytest.mark.xdist_group("old onnxruntime")

OLDEST = "1.23.2"
GELU = oracle.parse(
    """g (float[N,8] x) => (float[N,8] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        d = Div(x, root) e = Erf(d) s = Add(e, one) h = Mul(half, s) y = Mul(x, h) }"""
)


def environment(folder):
    venv.create(folder, symlinks=os.name != "nt")
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    python = environment(tmp_path_factory.mktemp("old"))
    install = ["install", "--no-deps", "--no-compile", "--only-binary", ":all:", f"onnxruntime=={OLDEST}", "numpy"]
    done = subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], capture_output=True, text=True)
    if done.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"pip cannot install {OLDEST}: {done.stderr[-300:]}")
    assert subprocess.run([python, "-I", "-c", "import onnx"], capture_output=True).returncode
    # Holding a runtime keeps the worker, which saves a start in every test.
    held = Runtime(python=python)
    yield python
    held.close()


def test_the_oldest_supported_release_is_the_one_tested_here(old):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert f"onnxruntime>={OLDEST}" in project["dependencies"]
    assert Runtime(python=old).programs.settled == SETTLED


@pytest.mark.parametrize("name", ["bert_dynamo", "gpt2_ts"])
def test_every_step_of_a_run_is_checked_there(old, name):
    path, feed = oracle.export(name)
    session = wb.Session(path, opset=23, python=old)
    run = session.run()
    assert {step.check.verdict for step in session.history} == {run.check.verdict} == {"pass"}
    assert oracle.census(session.model)["Attention"] == 2
    oracle.assert_stands_in(onnx.load(path), session.model, feed)


def test_verdicts_traces_and_reports_name_its_version(old, tmp_path):
    session = wb.Session(GELU, opset=20, python=old)
    run = session.run()
    session.undo()
    step = session.accept()
    for check in (run.check, *(made.check for made in run.steps), step.check.region, step.check.model):
        assert check.reason.count(f"onnxruntime {OLDEST}") == 1
    for save, path in ((session.save_trace, tmp_path / "t.json"), (session.save_report, tmp_path / "r.html")):
        save(path)
        assert f"onnxruntime {OLDEST}" in path.read_text("utf-8")
    # A replayed step keeps the verdict of the runtime that gave it.
    replayed = wb.replay(GELU, tmp_path / "t.json")
    assert OLDEST in replayed.history[-1].check.reason and OLDEST not in replayed.check().reason


def test_the_profile_is_taken_there(old):
    session = wb.Session(GELU, opset=20, python=old)
    session.run()
    found = wb.profile(session, seconds=0.01)
    assert found.version == OLDEST and [entry.pass_name for entry in found.passes] == ["raise_opset", "gelu_erf"]
    assert [(entry.op, entry.kernels, len(entry.covers)) for entry in found.nodes] == [("Erf", ("Gelu",), 5)]


def test_its_highest_opset_and_ir_version_count(old):
    text = "g (float[N] x) => (float[N] y) { s = Sigmoid(x) y = Mul(x, s) }"
    there, here = (wb.Session(oracle.parse(text), opset=24, python=python) for python in (old, None))
    there.run(), here.run()
    assert (oracle.ops(there.model), oracle.ops(here.model)) == (["Sigmoid", "Mul"], ["Swish"])
    assert "at most 23" in repr(there.explain())
    newer = oracle.parse(text)
    newer.ir_version = 13
    assert wb.diff(oracle.parse(text), newer).check.verdict == "pass"
    refused = wb.diff(oracle.parse(text), newer, python=old).check
    assert refused.verdict == "fail" and "IR version" in refused.reason


def test_attention_holds_back_where_a_masked_row_would_become_nan(old):
    model, feeds = graph(
        """(float[N,2,S,4] q, float[N,2,4,S] k, float[N,2,S,4] v, bool[N,1,S,S] b) => (y) {
            s = MatMul(q, k)  w = Where(b, 0.0, -inf)  m = Add(s, w)  e = Softmax(m)  n = IsNaN(e)
            p = Where(n, 0.0, e)  y = MatMul(p, v) }""",
        23,
    )
    assert wb.Session(model, ["attention"]).propose()
    masked = feeds[0] | {"b": np.zeros_like(feeds[0]["b"])}
    session = wb.Session(model, ["attention"], feeds=masked, python=old)
    (site,) = session.explain("attention").blocked
    assert session.propose() is None and "NaN" in site.blockers[0].message
    assert [held.anchor for held in session.run().held_back] == [site.anchor]
    assert session.waive(site).check.verdict == "fail"


def test_diff_and_repair_through_it(old, tmp_path, capsys):
    model, repaired = tmp_path / "m.onnx", tmp_path / "r.onnx"
    onnx.save(GELU, model)
    assert main(["runtime", str(model), "--repair", "-o", str(repaired), "--python", str(old), "--json"]) == 0
    said = json.loads(capsys.readouterr().out)
    assert said["onnxruntime"] == OLDEST and said["repair"]["operators"] == {"Gelu": 1} and OLDEST in said["reason"]
    same = wb.diff(model, repaired, python=old).check
    assert same.verdict == "pass" and OLDEST in same.reason
    other = onnx.load(model)
    other.graph.initializer[0].float_data[0] = 1.5
    assert wb.diff(model, other, python=old).first_difference.value == "d"


def test_a_respelling_that_is_refused_is_listed_once(old):
    # This release takes any power for the square of an RMS norm.
    model = oracle.parse(
        """g (float[2,3,4] x) => (float[2,3,4] y)
        <float[4] w = {1, 2, 3, 4}, int64[1] last = {-1}, float eps = {1e-5}, float four = {4}> {
            p = Pow(x, four) m = ReduceMean(p, last) a = Add(m, eps) r = Sqrt(a) n = Div(x, r) y = Mul(n, w) }"""
    )
    refused = wb.runtime(model, repair=True, python=old).repair.refused
    assert refused and len(refused) == len(set(refused))


@pytest.mark.parametrize("too_new", ["IR version", "opset"])
def test_a_model_that_it_cannot_load_differs_and_is_not_written_as_repaired(old, too_new, tmp_path, capsys):
    text, (a, b, out) = "g (float[N] x) => (float[N] y) { y = Neg(x) }", (str(tmp_path / f"{n}.onnx") for n in "abc")
    newer = oracle.parse(text, 25 if too_new == "opset" else 18)
    newer.ir_version = 10 if too_new == "opset" else 13
    onnx.save(oracle.parse(text), a), onnx.save(newer, b)
    assert main(["diff", a, b, "--python", str(old)]) == 1 and too_new in capsys.readouterr().out
    assert wb.diff(b, b, python=old).check.verdict == "unchecked"
    assert main(["runtime", b, "--repair", "-o", out, "--python", str(old)]) == 1
    assert "Did not write" in capsys.readouterr().out and not Path(out).exists()


@pytest.mark.skipif(os.name == "nt", reason="The wrapper is a shell script.")
def test_a_wrapper_that_prints_can_be_named_by_its_bare_file_name(old, tmp_path, monkeypatch):
    wrapper = tmp_path / "wrapper.sh"
    wrapper.write_text(f'#!/bin/sh\necho hello\nprintf again\n"{old}" "$@"\necho bye\n')
    wrapper.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    check = wb.diff(GELU, GELU, python="wrapper.sh").check
    assert check.verdict == "pass" and OLDEST in check.reason


def test_an_interpreter_that_cannot_serve_is_refused_with_the_cause(tmp_path):
    bare, text = environment(tmp_path / "bare"), tmp_path / "notes.txt"
    text.write_text("no program")
    causes = {
        tmp_path / "nowhere": "does not exist",
        tmp_path / "bare": "is a folder",
        text: "cannot be executed",
        bare: "cannot import onnxruntime.*pip install onnxruntime",
        3: "path of an interpreter",
    }
    for python, cause in causes.items():
        for start in (wb.Session, wb.runtime, lambda model, python: wb.diff(model, model, python=python)):
            with pytest.raises(wb.WorkbenchError, match=cause):
                start(GELU, python=python)
