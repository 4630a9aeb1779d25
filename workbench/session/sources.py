"""Keeps saving from overwriting a journal, or a file that a session was opened on."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.graph.io.files import target_of
from workbench.session.trace.format import is_journal

#: Files that must stay as they are, each with what it is, such as "the source model".
Sources = Mapping[Path, str]


def _is_same(a: Path, b: Path) -> bool:
    try:
        return a.samefile(b)
    except OSError:
        return a == b.resolve()


def refuse_overwriting(path: str | os.PathLike[str], sources: Sources) -> None:
    target = target_of(path)
    same = (what for source, what in sources.items() if _is_same(source, target))
    what = next(same, "a journal" if is_journal(target) else "")
    if what:
        raise WorkbenchError(f"{target} is {what}, and is not overwritten. Choose another name.")
