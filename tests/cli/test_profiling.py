import json

import onnx

from tests.ort.profiling.timings import SWISH, inject
from workbench.cli import main


def test_profile_takes_the_options_of_optimize(monkeypatch, tmp_path, capsys):
    inject(monkeypatch, {"Swish": 1})
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(SWISH), "m.onnx")
    assert main(["profile", "m.onnx", "--shape", "x=3,8", "--skip", "remove_identity", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [(each["pass"], each["verdict"]) for each in found["passes"]] == [
        ("pin_shapes", "same"),
        ("swish", "slower"),
    ]
    assert found["shapes"] == {"x": [3, 8]} and {each["node"] for each in found["nodes"]} == {"gate", "last"}
    assert found["nodes"][0]["seconds"] >= found["nodes"][1]["seconds"]

    assert main(["profile", "m.onnx", "--report", "r.html", "-o", "out.onnx", "--check", "off"]) == 0
    assert "add --skip swish" in capsys.readouterr().out and len(onnx.load("out.onnx").graph.node) == 2
    assert "slower" in (tmp_path / "r.html").read_text("utf-8")


def test_bad_options_are_refused_before_any_work(capsys):
    assert main(["profile", "missing.onnx", "--seconds", "-1"]) == 2
    assert "above 0" in capsys.readouterr().err
