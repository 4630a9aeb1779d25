"""`--rules FILE.py`, and the `refute` command."""

import json
from pathlib import Path

import onnx
import pytest

from tests.oracle import ops, parse
from workbench.cli import main

HEAD = "import numpy as np\nfrom workbench import Rewrite, Scalar, op, rule, visit\n"
RULES = f"""{HEAD}
print("loading")

@rule
def scale_last(x, k: Scalar):
    return Rewrite(find=op.Relu(x * k), replace=op.Relu(x) * k)

@rule
def softsign(x):
    return Rewrite(find=x / (1 + op.Abs(x)), replace=op.Softsign(x))
"""
MODEL = """g (float[N] x) => (float[N] y) <float one = {1}, float k = {2}> {
    a = Abs(x)  b = Add(a, one)  d = Div(x, b)  i = Identity(d)  m = Mul(i, k)  y = Relu(m) }"""


@pytest.fixture
def workbench(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(RULES)
    onnx.save(parse(MODEL), "m.onnx")
    return lambda line: (main(line.split()), *capfd.readouterr())


@pytest.mark.parametrize(
    ("flags", "fired"),
    [
        ("", ["scale_last", "softsign", "remove_identity"]),
        ("--skip scale_last", ["softsign", "remove_identity"]),
        ("--passes mish", ["scale_last", "softsign"]),
        ("--passes remove_identity,softsign", ["remove_identity", "softsign"]),
    ],
)
def test_the_passes_of_a_file_go_first(workbench, flags, fired):
    status, out, _ = workbench(f"optimize m.onnx -o out.onnx --rules mine.py --json {flags}")
    assert (status, [step["pass"] for step in json.loads(out)["steps"]]) == (0, fired)
    assert "Softsign" in ops(onnx.load("out.onnx"))


def test_a_pass_takes_the_place_of_a_shipped_one_and_imports_its_neighbour(workbench):
    Path("rules").mkdir()
    Path("rules/neighbour_of_rules.py").write_text("ANSWER = None")
    source = "from neighbour_of_rules import ANSWER\n@visit('Identity')\ndef remove_identity(node):\n    return ANSWER"
    Path("rules/own.py").write_text(HEAD + source)
    assert workbench("optimize m.onnx -o out.onnx --rules rules/own.py --rules mine.py")[0] == 0
    assert {"Identity", "Softsign"} <= set(ops(onnx.load("out.onnx")))


def test_explain_knows_them(workbench):
    onnx.save(parse(MODEL.replace("{1}", "{3}")), "m.onnx")
    status, out, _ = workbench("explain m.onnx --rules mine.py --pass softsign")
    assert status == 0 and "softsign: 0 ready, 1 blocked" in out and "constant" in out


@pytest.mark.parametrize("command", ["optimize m.onnx -o out.onnx", "explain m.onnx"])
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(:", "bad.py, line 3: SyntaxError"),
        ("\nimport no_such_module", "bad.py, line 4: ModuleNotFoundError"),
        ("raise SystemExit(0)", "bad.py, line 3: SystemExit"),
        ("@rule\ndef f(x):\n    return Rewrite(np.tanh(x), x)", "bad.py, line 5: "),
        ("@rule\ndef f(x, z):\n    return Rewrite(op.Relu(x), z)", "bad.py, line 3: "),
        ("@visit('Relu')\ndef f(node):\n    return node.operands[1]", "bad.py, line 5: Pass 'f' failed at node"),
        ("@rule\ndef f(x):\n    return Rewrite(op.Relu(x), x,\n where=lambda x: 1 / 0)", "bad.py, line 6: Pass 'f'"),
        ("@visit('Relu')\ndef f(node):\n    return True", "bad.py, line 3: Pass 'f' failed at node"),
        ("def f(x): ...", "bad.py defines no pass"),
    ],
)
def test_an_error_in_the_file_names_its_line(workbench, command, source, message):
    Path("bad.py").write_text(HEAD + source)
    status, out, err = workbench(f"{command} --rules bad.py")
    assert (status, out) == (2, "") and err.startswith(f"workbench: {message}"), err
    assert not Path("out.onnx").exists()


def test_refute_prints_and_writes_a_counterexample(workbench):
    status, out, _ = workbench("refute scale_last m.onnx --rules mine.py --seconds 60 -o found.onnx")
    assert status == 1 and out.startswith("scale_last: refuted: ") and "Right where k >= 0, wrong at k = -" in out
    assert ops(onnx.load("found.onnx")) == ["Mul", "Relu"]
    assert json.loads(workbench("refute scale_last --rules mine.py --json")[1])["counterexample"]["feeds"].keys() == {
        "x"
    }
    assert "def test_scale_last_keeps_results" in workbench("refute scale_last --rules mine.py --test")[1]


def test_refute_exits_0_only_if_the_pass_fired_and_survived(workbench):
    status, out, _ = workbench("refute mish --seconds 0.2 -o found.onnx")
    assert status == 0 and out.startswith("mish: not refuted: ") and not Path("found.onnx").exists()
    Path("idle.py").write_text(f"{HEAD}@visit('Relu')\ndef idle(node): ...")
    assert workbench("refute idle --rules idle.py --seconds 0.1")[0] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("refute softsign", "no pass 'softsign'"),
        ("refute mish --rules missing.py", "no such file"),
        ("refute mish --seconds 0", "above 0"),
        ("refute mish m.onnx -o m.onnx", "would overwrite"),
        ("refute mish --rules mine.py -o mine.py", "would overwrite"),
        ("optimize m.onnx --rules mine.py -o mine.py", "would overwrite"),
    ],
)
def test_bad_input_is_refused(workbench, line, message):
    status, _, err = workbench(line)
    assert status == 2 and message in err and Path("mine.py").read_text() == RULES
