"""What `workbench lab` prepares. The browser tests start their JupyterLab with it."""

import os
import sys
from pathlib import Path

import nbformat
import numpy as np
import onnx
import pytest

from tests.widgets import models
from workbench.cli import main
from workbench.cli.lab import prepare


def test_the_course_is_copied_and_edits_are_kept(tmp_path):
    tour = prepare(None, tmp_path / "new" / "folder")
    assert tour.name == "01-tour.ipynb" and len(list(tour.parent.glob("*.ipynb"))) >= 6
    tour.write_text("edited")
    assert prepare(None, tour.parent).read_text() == "edited"


@pytest.mark.skipif(os.name != "posix", reason="other systems have no such file names")
def test_the_notebook_for_a_model_loads_it_whatever_its_path(tmp_path):
    path = tmp_path / 'a\'); print("é\\n")\n#.onnx'
    onnx.save(models.chain(2), path)
    notebook = nbformat.read(prepare(str(path), tmp_path), 4)
    nbformat.validate(notebook)
    namespace = {}
    exec(notebook.cells[-1].source, namespace)
    assert (namespace["s"].name, namespace["s"].node_count) == (path.name, 2)


def test_each_model_keeps_its_own_notebook(tmp_path):
    paths = [tmp_path / folder / "model.onnx" for folder in "ab"]
    for path in paths:
        path.parent.mkdir()
        onnx.save(models.relu(), path)
    first, second = (prepare(str(path), tmp_path) for path in paths)
    assert (first.name, second.name) == ("model.ipynb", "model-2.ipynb")
    second.write_text(edited := second.read_text().replace("import workbench", "# mine\\nimport workbench"))
    assert prepare(str(paths[1]), tmp_path).read_text() == edited


def test_bad_input_is_refused_before_anything_starts(tmp_path, capsys):
    (tmp_path / "bad.onnx").write_text("no model")
    for model in ("bad.onnx", "missing.onnx"):
        assert main(["lab", str(tmp_path / model), "--dir", str(tmp_path / "notebooks")]) == 2
    assert not (tmp_path / "notebooks").exists()
    assert main(["lab", "--dir", str(tmp_path / "bad.onnx" / "notebooks")]) == 2
    assert "Choose another --dir" in capsys.readouterr().err


def test_the_notebook_has_the_options_of_optimize_and_a_journal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.chain(3), "model.onnx")
    np.savez("feed.npz", v0=np.ones((2, 4), np.float32))
    monkeypatch.setattr(os, "execve", lambda *_: None)
    monkeypatch.setattr("subprocess.call", lambda command, env: 0)
    flags = ["--opset", "23", "--passes", "sum_to_add", "--feeds", "feed.npz", "--shape", "v0=2,4", "--port=8890"]
    assert main(["lab", "model.onnx", "--dir", "n", *flags]) == main(["lab", "model.onnx", "--dir", "n"]) == 0
    assert sorted(path.name for path in tmp_path.glob("n/model*")) == ["model-2.ipynb", "model.ipynb"]
    monkeypatch.chdir("n")
    source, namespace = nbformat.read("model.ipynb", 4).cells[-1].source, {}
    exec(source, namespace)
    namespace["s"].reject()
    exec(source, namespace)
    assert [step.pass_name for step in namespace["s"].history] == ["raise_opset", "pin_shapes", "sum_to_add"]
    assert namespace["s"].activation("v0").tolist() == [[1] * 4] * 2


def test_another_interpreter_is_found_from_the_notebooks_folder_too(tmp_path, monkeypatch):
    onnx.save(models.chain(1), tmp_path / "model.onnx")
    monkeypatch.chdir(Path(sys.executable).parent)
    monkeypatch.setattr(os, "execve", lambda *_: None)
    monkeypatch.setattr("subprocess.call", lambda command, env: 0)
    python = f"./{Path(sys.executable).name}"
    assert main(["lab", str(tmp_path / "model.onnx"), "--dir", str(tmp_path), "--python", python]) == 0
    monkeypatch.chdir(tmp_path)
    source, namespace = nbformat.read("model.ipynb", 4).cells[-1].source, {}
    exec(source, namespace)
    assert f"python={sys.executable!r}" in source and namespace["s"].accept().check.verdict == "pass"


@pytest.mark.parametrize(
    ("arguments", "message"), [(["--opset", "23"], "need a model"), (["m.onnx", "--skip", "gelu"], "no pass 'gelu'")]
)
def test_bad_options_are_refused_before_anything_starts(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.relu(), "m.onnx")
    assert main(["lab", *arguments]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "workbench-notebooks").exists()
