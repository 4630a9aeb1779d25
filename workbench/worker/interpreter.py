"""Finds out whether another Python interpreter can be the worker, and says how to start the worker in one."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from workbench.errors import WorkbenchError

#: onnxruntime's telemetry would use the network, and leave a file in the temporary folder.
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}

_OLDEST_PYTHON = (3, 11)
_SECONDS = 60
_SERVE = "from workbench.worker.serve import main; main()"
#: `-c` puts the current folder on the path, where a folder named onnxruntime would hide the real one.
_CLEAN_PATH = "import sys; sys.path[:] = filter(None, sys.path)"
#: Imports this package by its location. On the path, its folder would bring our own onnxruntime and numpy with it.
_IMPORT_PACKAGE = """
import importlib.util
spec = importlib.util.spec_from_file_location("workbench", {init!r})
sys.modules["workbench"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["workbench"])
"""
_INTRODUCE = """
import json
try:
    import onnxruntime, numpy
    version, error = onnxruntime.__version__, ""
except Exception as caught:
    version, error = "", "%s: %s" % (type(caught).__name__, caught)
print("\\nworkbench:" + json.dumps([sys.version_info[:2], version, error]))
"""


@dataclass(frozen=True)
class Interpreter:
    """A Python interpreter other than the running one. It needs only onnxruntime and numpy."""

    path: str
    #: The version of its onnxruntime.
    onnxruntime: str


def worker_command(interpreter: Interpreter | None) -> list[str]:
    """Return the command that starts the worker in that interpreter, or in the running one."""
    if interpreter is None:
        return [sys.executable, "-P", "-c", f"import sys; sys.path[:] = {sys.path!r}; {_SERVE}"]
    package = _IMPORT_PACKAGE.format(init=str(Path(__file__).parents[1] / "__init__.py"))
    return _command(interpreter.path, package + _SERVE)


def _command(path: str, code: str) -> list[str]:
    # -E keeps out PYTHONPATH and PYTHONHOME, which describe the running interpreter.
    return [path, "-E", "-c", _CLEAN_PATH + code]


def _executable(python: str | os.PathLike[str]) -> str:
    if not isinstance(python, str | os.PathLike):
        raise WorkbenchError(f"python is the path of an interpreter, not {type(python).__name__}.")
    given = os.path.expanduser(python)  # noqa: PTH111, since Path would drop the "./" that tells a file from a command
    if found := shutil.which(given) or shutil.which(os.path.join(os.curdir, given)):  # noqa: PTH118
        # Links are not resolved: a virtual environment's interpreter is a link to one without its packages.
        return str(Path(found).absolute())
    if given and Path(given).is_dir():
        problem = "is a folder. Name the interpreter in it, such as bin/python or Scripts\\python.exe"
    else:
        problem = "cannot be executed" if given and Path(given).exists() else "does not exist"
    raise WorkbenchError(f"The Python interpreter {given!r} {problem}.")


def find_interpreter(python: str | os.PathLike[str]) -> Interpreter:
    """Ask the interpreter at this path, or of this name, for its onnxruntime. Raise if it cannot be the worker."""
    path = _executable(python)
    try:
        done = subprocess.run(
            _command(path, _INTRODUCE),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            env=os.environ | ENVIRONMENT,
        )
    except OSError as error:
        raise WorkbenchError(f"The Python interpreter {path} cannot be started: {error.strerror}.") from None
    except subprocess.TimeoutExpired:
        raise WorkbenchError(f"The Python interpreter {path} did not answer within {_SECONDS} s.") from None
    try:
        (major, minor), version, failure = json.loads(done.stdout.split(b"\nworkbench:")[1].splitlines()[0])
    except (ValueError, TypeError, IndexError):
        said = done.stderr.decode(errors="replace").strip().splitlines()[-1:] or [f"status {done.returncode}"]
        raise WorkbenchError(
            f"{path} is not a Python interpreter, or crashes when it imports onnxruntime ({said[0][:200]})."
        ) from None
    if (major, minor) < _OLDEST_PYTHON:
        raise WorkbenchError(
            f"{path} is Python {major}.{minor}, and the worker needs {'.'.join(map(str, _OLDEST_PYTHON))} or later. "
            f"Install onnxruntime{f'=={version}' if version else ''} for a newer Python, and name that one."
        )
    if failure:
        raise WorkbenchError(
            f"The Python interpreter {path} cannot import onnxruntime ({failure}). "
            f"Install it there with: {path} -m pip install onnxruntime"
        )
    return Interpreter(path, version)
