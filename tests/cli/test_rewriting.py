import json
import subprocess
import sys

import onnx
import pytest

import workbench as wb
from tests.graphs import gelu
from tests.oracle import assert_stands_in, census, export, ops
from workbench import Rewrite, op, rule
from workbench.cli import main
from workbench.passes import catalogue

PATH, FEED = export("bert_ts")


@pytest.fixture
def workbench(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        return main([str(argument) for argument in arguments]), *capfd.readouterr()

    return call


def test_optimize_and_replay(workbench, tmp_path):
    flags = ["--opset", 20, "--trace", "t.json", "--feeds", PATH.with_suffix(".npz"), "--json"]
    status, out, err = workbench("optimize", PATH, "-o", "a.onnx", *flags)
    result = json.loads(out)
    assert (status, err, result["verdict"], result["nodes_before"]) == (0, "", "pass", 188)
    assert result["nodes_after"] == len(ops(onnx.load("a.onnx")))
    assert result["steps"][0]["pass"] == "raise_opset"
    assert {(step["verdict"], step["applied"]) for step in result["steps"]} == {("pass", True)}
    assert census(onnx.load("a.onnx"))["Gelu"] == 2
    assert_stands_in(onnx.load(PATH), onnx.load("a.onnx"), FEED)
    assert workbench("replay", PATH, "t.json", "-o", "b.onnx")[0] == 0
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_the_summary_names_the_flag_that_frees_blocked_sites(workbench):
    _, out, _ = workbench("optimize", PATH, "-o", "a.onnx")
    assert "2 sites blocked by the opset; they need --opset 20 or --target onnxruntime" in out
    assert "5 sites blocked by the opset; they need --opset 17" in out


def test_a_failed_check_exits_1_and_writes_the_model_without_that_step(workbench, monkeypatch):
    @rule
    def wrong(x):
        return Rewrite(find=op.Erf(x), replace=op.Tanh(x))

    monkeypatch.setattr(catalogue, "PASSES", (wrong, *catalogue.PASSES))
    status, out, _ = workbench("optimize", PATH, "-o", "a.onnx")
    assert status == 1
    assert "(wrong) failed and was rolled back" in out
    assert_stands_in(onnx.load(PATH), onnx.load("a.onnx"), FEED)


def test_a_model_that_cannot_run_exits_0_and_says_so(workbench):
    model = gelu(extra="z = custom.Mystery(y)", outputs=", float[N,8] z")
    model.opset_import.add(domain="custom", version=1)
    onnx.save(model, "m.onnx")
    status, out, _ = workbench("optimize", "m.onnx", "-o", "m.onnx")
    assert status == 0
    assert "unchecked: onnxruntime cannot run the original model" in out
    assert ops(onnx.load("m.onnx")) == ["Gelu", "Mystery"]


def test_explain_as_json(workbench):
    onnx.save(gelu(cubic="0.05"), "m.onnx")
    (site,) = json.loads(workbench("explain", "m.onnx", "--pass", "gelu_tanh", "--json")[1])["sites"]
    assert (site["pass"], site["status"], site["nodes"][:2]) == ("gelu_tanh", "blocked", ["Pow_p", "Mul_a"])
    message = "Mul_a: expected 0.044715, found 0.05."
    fields = {"kind": "constant", "node": "Mul_a", "expected": "0.044715", "found": "0.05", "message": message}
    assert site["blockers"] == [fields | {"remedy": None, "source": None}]
    assert site["equivalence"] == "different" and site["check"]["error"] > 0
    sites = json.loads(workbench("explain", PATH, "--pass", "gelu_erf", "--json")[1])["sites"]
    assert [site["blockers"][0]["remedy"]["verified"] for site in sites] == [True, True]
    assert workbench("explain", PATH, "--pass", "gelu_erf", "--opset", 20)[1].startswith("gelu_erf: 2 ready, 0 blocked")


def test_a_models_names_cannot_drive_the_terminal(workbench):
    model = gelu(cubic="0.05")
    model.graph.node[1].name = "\x1b[2Jgone"
    onnx.save(model, "m.onnx")
    assert "\\x1b[2Jgone" in workbench("explain", "m.onnx")[1]


def test_passes_are_listed(workbench):
    assert [line.split()[0] for line in workbench("passes")[1].splitlines()] == [p.name for p in catalogue.PASSES]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["optimize", "missing.onnx", "-o", "a.onnx"], "Cannot read missing.onnx"),
        (["optimize", PATH], "required: -o"),
        (["optimize", PATH, "-o", "no/folder.onnx"], "folder does not exist"),
        (["optimize", PATH, "-o", "a.onnx", "--trace", "a.onnx"], "same path"),
        (["optimize", PATH, "-o", "a.onnx", "--passes", "layernorm"], "Did you mean 'layer_norm'"),
        (["optimize", PATH, "-o", "a.onnx", "--shape", "input_ids=a"], "input=1,128"),
        (["optimize", PATH, "-o", "a.onnx", "--shape", "ids=1,2"], "no tensor input 'ids'"),
        (["optimize", PATH, "-o", "a.onnx", "--feeds", export("vit_ts")[0].with_suffix(".npz")], "no input"),
        (["explain", PATH, "--at", "nowhere", "--json"], "no node or value 'nowhere'"),
        (["replay", PATH, PATH.with_suffix(".npz"), "-o", "a.onnx"], "damaged"),
        (["polish"], "invalid choice"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(workbench, arguments, message, tmp_path):
    status, out, err = workbench(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["-c", "import workbench"], {"ipywidgets", "onnxruntime", "sympy", "onnx"}),
        (["-m", "workbench", "--help"], {"ipywidgets", "onnxruntime", "sympy", "onnx"}),
        (["-m", "workbench", "optimize", str(PATH), "-o", "a.onnx"], {"ipywidgets", "onnxruntime", "sympy"}),
    ],
)
def test_only_what_is_needed_is_imported(arguments, unwanted, tmp_path):
    command = [sys.executable, "-X", "importtime", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "workbench" in imported
    assert not imported & unwanted


def test_an_empty_output_name_is_refused(workbench):
    assert workbench("optimize", PATH, "-o", "") == (
        2,
        "",
        "workbench: Cannot write '': it is a folder, or has no file name.\n",
    )


def test_replay_follows_a_trace_on_another_export(workbench):
    onnx.save(wb.examples.tiny_gpt(2), "old.onnx")
    onnx.save(wb.examples.tiny_gpt(1), "new.onnx")
    workbench("optimize", "old.onnx", "-o", "a.onnx", "--opset", 20, "--passes", "gelu_tanh", "--trace", "t.json")
    status, _, err = workbench("replay", "new.onnx", "t.json", "-o", "b.onnx")
    assert status == 2 and "--follow" in err
    status, out, _ = workbench("replay", "new.onnx", "t.json", "-o", "b.onnx", "--follow", "--json")
    missed = [{"step": 3, "pass": "gelu_tanh", "decision": "accept", "site": "/h.1/mlp/act/Tanh"}]
    assert (status, json.loads(out)["verdict"], json.loads(out)["missed"]) == (0, "pass", missed)
    assert census(onnx.load("b.onnx"))["Gelu"] == 1
    assert "1 decision found no site" in workbench("replay", "new.onnx", "t.json", "-o", "b.onnx", "--follow")[1]


def test_extract_cuts_out_the_site_at_a_node_or_the_named_nodes(workbench):
    onnx.save(wb.examples.tiny_gpt(), "m.onnx")
    status, out, _ = workbench("extract", "m.onnx", "--at", "/h.1/mlp/act/Tanh", "-o", "p.onnx")
    assert status == 0 and "8 nodes, the site of gelu_tanh" in out
    status, out, _ = workbench("optimize", "p.onnx", "-o", "q.onnx", "--feeds", "p.npz", "--opset", 20)
    assert status == 0 and ops(onnx.load("q.onnx")) == ["Gelu"]
    workbench("extract", "m.onnx", "--at", "/h.1/mlp/act/Tanh", "--at", "/h.1/mlp/act/Pow", "-o", "p.onnx")
    assert ops(onnx.load("p.onnx")) == ["Pow", "Tanh"]
    for flags, message in [
        (["--at", "/h.1/mlp/act/Tan", "-o", "p.onnx"], "Did you mean"),
        (["--at", "/h.1/mlp/act/Tanh", "-o", "m.onnx"], "would overwrite"),
        (["--at", "/h.1/mlp/act/Tanh", "-o", "p.onnx", "--feeds", "p.npz"], "would overwrite"),
        (["--at", "/h.1/mlp/act/Tanh", "-o", "p.onnx", "--pass", "conv_bn"], "has no site"),
    ]:
        status, _, err = workbench("extract", "m.onnx", *flags)
        assert status == 2 and message in err
