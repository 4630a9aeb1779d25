"""The notebook that `workbench lab --rules` writes."""

import os
from pathlib import Path

import nbformat
import onnx

from tests.oracle import ops, parse
from workbench.cli import main

RULE = """from workbench import Rewrite, op, rule
@rule
def root_of_square(x):
    return Rewrite(find=op.Sqrt(x * x), replace=%s)
"""


def test_the_cell_takes_up_an_edit_and_tries_the_rule_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execve", lambda *_: None)
    monkeypatch.setattr("subprocess.call", lambda command, env: 0)
    onnx.save(parse("g (float[N] x) => (float[N] y) { m = Mul(x, x)  y = Sqrt(m) }"), "model.onnx")
    rules, command = tmp_path / "mine.py", ["lab", "model.onnx", "--dir", "n", "--rules", "mine.py", "--passes", "mish"]
    rules.write_text(RULE % "op.abs(x)")
    assert main(command) == 2 and "mine.py, line 4" in capsys.readouterr().err and not Path("n").exists()
    rules.write_text(RULE % "x")
    assert main(command) == 0
    monkeypatch.chdir("n")
    source, namespace = nbformat.read("model.ipynb", 4).cells[-1].source, {}
    exec(source, namespace)
    assert [owner.name for owner in namespace["s"].passes] == ["root_of_square", "mish"]
    assert namespace["s"].accept().outcome == "rolled back"
    exec(source, namespace)
    assert namespace["s"].propose() is None
    rules.write_text(RULE % "op.Abs(x)")
    for _ in range(2):
        exec(source, namespace)
    assert namespace["s"].accept().applied and ops(namespace["s"].model) == ["Abs"]
    namespace["s"].close()
