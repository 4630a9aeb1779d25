import json

import onnx
import pytest

from tests import oracle
from workbench.cli import main

TRAP = str(oracle.DATA / "traps" / "noop-tiny-epsilon.onnxtxt")
TWIN = str(oracle.DATA / "traps" / "broken" / "noop-tiny-epsilon.onnxtxt")


def test_diff_exits_1_and_names_the_first_difference(capsys):
    assert main(["diff", TRAP, TWIN, "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert result["differs"] and result["verdict"] == "fail" and result["first_difference"]["value"] == "y"
    assert main(["diff", TRAP, TRAP]) == 0
    assert "the graphs are the same" in capsys.readouterr().out


def test_repair_writes_a_model_and_a_trace_that_gives_it_again(tmp_path, capsys):
    path, feed = oracle.export("control_flow_ts")
    out, trace, again = (str(tmp_path / name) for name in ("out.onnx", "t.json", "again.onnx"))
    assert main(["runtime", str(path), "--repair", "-o", out, "--trace", trace, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [site["pass"] for site in result["unfused"]] == ["gelu_tanh"] and not result["repair"]["unfused"]
    assert result["repair"]["nodes_after"] < result["nodes_after"] and result["repair"]["latency"]["after"] > 0
    oracle.assert_stands_in(onnx.load(path), onnx.load(out), feed)
    assert main(["replay", str(path), trace, "-o", again]) == 0
    assert onnx.load(again) == onnx.load(out)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["diff", TRAP, "missing.onnx"], "Cannot read"),
        (["diff", TRAP, TWIN, "--tolerance", "nan"], "tolerance"),
        (["runtime", TRAP, "-o", "out.onnx"], "Add --repair"),
        (["runtime", TRAP, "--provider", "Abacus"], "no provider"),
        (["runtime", TRAP, "--repair", "-o", "nowhere/out.onnx"], "folder does not exist"),
    ],
)
def test_bad_input_exits_2_with_one_message(arguments, words, capsys):
    assert main(arguments) == 2
    out, error = capsys.readouterr()
    assert not out and words in error and error.count("\n") == 1
