"""Reads the options that several commands share, checks output paths, and prints results as text or JSON."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from workbench.errors import WorkbenchError
from workbench.graph.io.files import expanded, is_stream, target_of
from workbench.render.text.records import printable


def emit(arguments: Namespace, data: Callable[[], dict[str, Any]], text: Callable[[], str]) -> None:
    """Print a result as JSON or as text, escaping any character that the terminal cannot encode."""
    result = json.dumps(data(), indent=1) if arguments.json else printable(text())
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        result = result.replace("→", "->").replace("µs", "us").replace("±", "+-")
    print(result.encode(encoding, "backslashreplace").decode(encoding))


def running_options(arguments: Namespace) -> dict[str, Any]:
    limit = {} if arguments.time_limit is None else {"time_limit": arguments.time_limit}
    return {"feeds": arguments.feeds, "custom_ops": arguments.custom_ops, "python": arguments.python, **limit}


def session_options(arguments: Namespace) -> dict[str, Any]:
    """Return the keywords for `Session` that the options of `optimize` give, without those that were not given."""
    options = {
        "passes": arguments.passes,
        "opset": arguments.opset,
        "target": None if arguments.target == "onnx" else arguments.target,
        "shapes": dict(arguments.shape) or None,
        "freeze": arguments.freeze or None,
        "values": dict(arguments.values) or None,
        "skip": arguments.skip,
        **running_options(arguments),
        "custom_ops": arguments.custom_ops or None,
    }
    return {name: value for name, value in options.items() if value is not None}


def require_writable(*paths: str | None, protected: str | None = None) -> None:
    """Raise before any work is done if a path cannot be written, is given twice, or is the input `protected`."""
    given = [target_of(path) for path in paths if path is not None]
    for path in given:
        if not path.absolute().parent.is_dir():
            raise WorkbenchError(f"Cannot write {path}: its folder does not exist.")
        if protected and path.resolve() == expanded(protected).resolve():
            raise WorkbenchError(
                f"That would overwrite {protected}, which is being read. Give the new file another path."
            )
    files = [path.resolve() for path in given if not is_stream(path)]
    if len(set(files)) < len(files):
        raise WorkbenchError("Two of the files to write have the same path. Give each its own.")
