"""Loads the passes that Python files define, and names the file's line in any error that they raise."""

from __future__ import annotations

import contextlib
import os
import runpy
import sys
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path

from workbench.errors import RuleError, WorkbenchError
from workbench.graph.io.files import expanded
from workbench.passes import catalogue
from workbench.rules.protocol import Pass
from workbench.testing.source_lines import line_in

_Path = str | os.PathLike[str]


def passes_with(*files: _Path, only: Sequence[str] | None = None) -> tuple[Pass, ...]:
    """Run Python files, and return the passes that they define, followed by the shipped ones.

    A pass takes the place of an earlier or a shipped one with its name.
    only: the names of the passes to follow. If it names one from the files, it is the whole list.
    """
    own = {owner.name: owner for file in files for owner in _load(expanded(file).absolute())}
    names = [owner.name for owner in catalogue.PASSES] if only is None else only
    is_whole_list = only is not None and not own.keys().isdisjoint(only)
    return catalogue.resolve(names if is_whole_list else [*own, *names], list(own.values()))


def located(error: RuleError, files: Iterable[_Path]) -> RuleError:
    """Return the error with the file and the line in front, if a pass from one of these files raised it."""
    paths = [expanded(file).absolute() for file in files]
    for path in paths:
        if line_in(error, str(path)):
            return RuleError(_with_line(error, path))
    # Where a pass has answered with something that cannot be used, its definition has to do.
    for frame, _ in traceback.walk_tb(error.__traceback__):
        owner = frame.f_locals.get("self")
        code = getattr(owner.function, "__code__", None) if isinstance(owner, Pass) else None
        if code and Path(code.co_filename) in paths:
            return RuleError(f"{Path(code.co_filename).name}, line {code.co_firstlineno}: {error}")
    return error


def _load(path: Path) -> list[Pass]:
    if not path.is_file():
        raise WorkbenchError(f"Cannot read {path}: there is no such file.")
    # As for a script, so that the file can import its neighbours.
    sys.path.insert(0, str(path.parent))
    try:
        # What the file prints must not get into the output of --json.
        with contextlib.redirect_stdout(sys.stderr):
            variables = runpy.run_path(str(path), run_name="rules")
    except (Exception, SystemExit) as error:
        raise RuleError(_with_line(error, path)) from None
    finally:
        sys.path.remove(str(path.parent))
    if found := [value for value in variables.values() if isinstance(value, Pass) and not value.is_shipped]:
        return found
    raise RuleError(f"{path.name} defines no pass. Decorate a function with @rule or @visit to make one.")


def _with_line(error: BaseException, path: Path) -> str:
    cause = str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename == str(path):
        number, text, cause = error.lineno, error.text, f"{type(error).__name__}: {error.msg}"
    elif frame := line_in(error, str(path)):
        number, text = frame.lineno, frame.line
    else:
        return f"{path.name}: {cause}"
    return f"{path.name}, line {number}: {cause}" + (f"\n    {text.strip()}" if text else "")
