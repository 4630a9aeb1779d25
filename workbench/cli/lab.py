"""The `lab` command, which opens JupyterLab on the tour, or on a notebook that loads the user's model."""

from __future__ import annotations

import argparse
import itertools
import json
import math
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from workbench.cli.options_and_output import session_options
from workbench.errors import WorkbenchError
from workbench.graph.io.files import expanded
from workbench.session.session import Session
from workbench.testing.rule_files import passes_with
from workbench.worker.interpreter import find_interpreter

_TOUR = "01-tour.ipynb"
_INTRODUCTION = """\
**Accept** applies the proposal and checks it in onnxruntime, and **Reject** skips its site from then on.
Click a pass in the **Queue** to see its sites. **Run** accepts all that is left, and **Export** saves the model.

Some fusions need a newer opset. **Why not?** says which and can raise it, or you can add `opset=23` below.

Each decision goes to the journal as you make it. After a restart, run the cell again to go on where you stopped."""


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


def _notebook(arguments: list[str], journal: Path) -> dict[str, Any]:
    lines = "".join(f"    {argument},\n" for argument in [*arguments, f"journal={str(journal)!r}"])
    imports = "\nfrom workbench.testing import passes_with" * any(
        each.startswith("passes=passes_with(") for each in arguments
    )
    code: dict[str, Any] = {
        "cell_type": "code",
        "execution_count": None,
        "outputs": [],
        "source": f"from pathlib import Path\n\nimport workbench as wb{imports}\n\ns = wb.Session(\n{lines})\ns",
    }
    cells: list[dict[str, Any]] = [{"cell_type": "markdown", "source": _INTRODUCTION}, code]
    return {
        "cells": [cell | {"id": f"cell-{index}", "metadata": {}} for index, cell in enumerate(cells)],
        "metadata": {
            "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
            "workbench": {"arguments": arguments},
        },
        "nbformat": 4,
        "nbformat_minor": 5,
    }


def _source(value: object) -> str:
    """Write an option's value as Python code. Infinity and NaN have no literal."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_source(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_source, value))}]"
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _arguments_of(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())["metadata"]["workbench"]["arguments"]
    except (OSError, LookupError, TypeError, ValueError):
        return None


def _notebook_for(model: Path, options: Mapping[str, Any], rules: Sequence[str], folder: Path) -> Path:
    """Return the notebook that the same call wrote earlier, with the user's edits, or write a new one."""
    sources = {name: _source(value) for name, value in options.items()}
    if rules:
        # The cell reads the files each time that it runs, and so takes up their edits.
        only = [f"only={sources['passes']}"] if "passes" in sources else []
        sources["passes"] = f"passes_with({', '.join([*map(repr, rules), *only])})"
    arguments = [f"Path({str(model)!r})", *(f"{name}={source}" for name, source in sources.items())]
    stem = re.sub(r"[^\w-]+", "_", model.stem)[:80]
    for number in itertools.count(1):
        path = folder / (f"{stem}.ipynb" if number == 1 else f"{stem}-{number}.ipynb")
        journal = path.with_suffix(".journal").absolute()
        if _arguments_of(path) == arguments:
            break
        if not os.path.lexists(path) and not os.path.lexists(journal):
            path.write_text(json.dumps(_notebook(arguments, journal), indent=1), encoding="utf-8")
            break
    return path


def prepare(
    model: str | None, folder: Path, options: Mapping[str, Any] | None = None, rules: Sequence[str] = ()
) -> Path:
    """Put the notebooks in a folder, and return the one to open. `options` are keywords for `Session`."""
    given = dict(options or {})
    if model is None and (given or rules):
        raise WorkbenchError("The options of `optimize` need a model: write `workbench lab MODEL --opset 23`.")
    # The kernel starts in the notebook's folder.
    if "python" in given:
        given["python"] = find_interpreter(given["python"]).path
    if "feeds" in given:
        given["feeds"] = str(expanded(given["feeds"]).absolute())
    if "custom_ops" in given:
        given["custom_ops"] = [str(expanded(library).absolute()) for library in given["custom_ops"]]
    files = [str(expanded(file).absolute()) for file in rules]
    if model is not None:
        # Bad options are refused here, and not in the notebook.
        unchecked: dict[str, Any] = {**given, "check": "off"}
        if files:
            unchecked["passes"] = passes_with(*files, only=given.get("passes"))
        Session(expanded(model), **unchecked).close()
    try:
        _copy_course(folder)
        return folder / _TOUR if model is None else _notebook_for(expanded(model).absolute(), given, files, folder)
    except OSError as error:
        raise WorkbenchError(f"Cannot put the notebooks in {folder}: {error.strerror}. Choose another --dir.") from None


def lab(arguments: argparse.Namespace) -> int:
    folder = expanded(arguments.dir).absolute()
    check = {} if arguments.check == "auto" else {"check": arguments.check}
    notebook = prepare(arguments.model, folder, session_options(arguments) | check, arguments.rules)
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
