"""A built wheel has all that the package needs, away from the checkout and with no `dot` on PATH."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from tests.oracle import export

_USE = """
import pathlib, sys, workbench.cli.lab, workbench.widgets.widget
print(workbench.__file__)
workbench.cli.lab.prepare(None, pathlib.Path("course"))
sys.exit(workbench.cli.main(["optimize", sys.argv[1], "-o", "out.onnx", "--report", "report.html"]))
"""


def test_a_wheel_optimizes_draws_and_has_the_course(tmp_path):
    root, site = Path(__file__).parent.parent, tmp_path / "site"
    (wheel,) = WheelBuilder(str(root)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    environment = os.environ | {"PYTHONPATH": str(site), "PATH": ""}
    command = [sys.executable, "-c", _USE, export("bert_ts")[0]]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and result.stdout.startswith(str(site)), result.stderr
    assert "<svg" in (tmp_path / "report.html").read_text("utf-8")
    assert {path.name for path in tmp_path.glob("course/*")} == {path.name for path in root.glob("notebooks/*.ipynb")}
    assert (site / "workbench" / "py.typed").is_file()
