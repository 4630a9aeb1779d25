"""Runs Graphviz: the `dot` on PATH, or else the copy that pygraphviz bundles."""

from __future__ import annotations

import shutil
from functools import cache, lru_cache

from workbench.errors import WorkbenchError
from workbench.worker.process import RunError, Worker

_TIME_LIMIT = 30.0


@cache
def _child() -> Worker:
    """Return a separate process for pygraphviz.

    In this process it would hold the GIL, and in the check's worker it would wait behind the checks.
    """
    return Worker()


def _bundled(source: str) -> str:
    import pygraphviz

    plain: bytes = pygraphviz.AGraph(string=source).draw(format="plain", prog="dot")
    return plain.decode()


def warm_up() -> None:
    """Start the pygraphviz process before the first picture, unless `dot` is on PATH."""
    if not shutil.which("dot"):
        _child().submit(_bundled, "digraph {}")


@lru_cache(512)
def run_dot(source: str) -> str:
    """Return the layout in Graphviz's plain format. It is cached, because a model's layers repeat."""
    if shutil.which("dot"):
        import graphviz

        try:
            return str(graphviz.pipe_string("dot", "plain", source, encoding="ascii", quiet=True))
        except (graphviz.CalledProcessError, graphviz.ExecutableNotFound, OSError):
            pass  # If the installed `dot` is broken, fall back to the bundled one.
    try:
        return _child().call(_bundled, source, seconds=_TIME_LIMIT)
    except RunError as error:
        cause = str(error).replace("onnxruntime", "it")
        raise WorkbenchError(f"Graphviz could not lay out the picture: {cause}.") from None
