"""What `workbench lab` prepares. The browser tests start their JupyterLab with it."""

import os

import nbformat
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
