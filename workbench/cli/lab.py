"""The `lab` command, which opens JupyterLab on the tour, or on a notebook that loads the user's model."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

from workbench.errors import WorkbenchError
from workbench.graph.io.files import expanded
from workbench.graph.io.load import load

_TOUR = "01-tour.ipynb"
_INTRODUCTION = """\
**Accept** applies the proposal and checks it in onnxruntime, and **Reject** skips its site from then on.
Click a pass in the **Queue** to see its sites. **Run** accepts all that is left, and **Export** saves the model.

Some fusions need a newer opset. **Why not?** says which and can raise it, or you can add `opset=23` below."""


def _shipped_notebooks() -> Path:
    """Find the course's notebooks, which are inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).parents[1]
    for folder in (package / "notebooks", package.parent / "notebooks"):
        if (folder / _TOUR).is_file():
            return folder
    raise WorkbenchError("This installation has no notebooks. Install the workbench again.")


def _copy_course(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in _shipped_notebooks().glob("*.ipynb"):
        if not os.path.lexists(folder / notebook.name):
            shutil.copyfile(notebook, folder / notebook.name)


def _notebook(line: str) -> dict[str, Any]:
    code: dict[str, Any] = {
        "cell_type": "code",
        "execution_count": None,
        "outputs": [],
        "source": f"from pathlib import Path\n\nimport workbench as wb\n\n{line}\ns",
    }
    cells: list[dict[str, Any]] = [{"cell_type": "markdown", "source": _INTRODUCTION}, code]
    return {
        "cells": [cell | {"id": f"cell-{index}", "metadata": {}} for index, cell in enumerate(cells)],
        "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}},
        "nbformat": 4,
        "nbformat_minor": 5,
    }


def _notebook_for(model: Path, folder: Path) -> Path:
    """Return the notebook that an earlier call wrote for this model, with the user's edits, or write a new one."""
    literal, stem = repr(str(model)), re.sub(r"[^\w-]+", "_", model.stem)[:80]
    spellings = [json.dumps(literal, ensure_ascii=escaped)[1:-1] for escaped in (True, False)]
    for number in itertools.count(1):
        path = folder / (f"{stem}.ipynb" if number == 1 else f"{stem}-{number}.ipynb")
        if not os.path.lexists(path):
            path.write_text(json.dumps(_notebook(f"s = wb.Session(Path({literal}))"), indent=1), encoding="utf-8")
            break
        if path.is_file() and any(text in path.read_text("utf-8", "replace") for text in spellings):
            break
    return path


def prepare(model: str | None, folder: Path) -> Path:
    """Put the notebooks in a folder, and return the one to open."""
    if model is not None:
        load(expanded(model))
    try:
        _copy_course(folder)
        return folder / _TOUR if model is None else _notebook_for(expanded(model).absolute(), folder)
    except OSError as error:
        raise WorkbenchError(f"Cannot put the notebooks in {folder}: {error.strerror}. Choose another --dir.") from None


def lab(arguments: argparse.Namespace) -> int:
    folder = expanded(arguments.dir).absolute()
    notebook = prepare(arguments.model, folder)
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    flags = [f"--ServerApp.root_dir={folder}", f"--LabApp.default_url=/lab/tree/{quote(notebook.name)}"]
    command = [sys.executable, "-m", "jupyterlab", *flags, *(["--allow-root"] if as_root else []), *arguments.rest]
    # The stock kernel is `python` from PATH, which must be this environment's even if it is not activated.
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])}
    print(f"Opening {notebook}", flush=True)
    if os.name == "posix":
        # Jupyter takes this process's place, and so gets Ctrl-C and other signals itself.
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)
