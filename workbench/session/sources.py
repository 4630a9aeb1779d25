"""Keeps saving from overwriting a journal, or a file that a session was opened on."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from workbench.check.feeds.given import FeedSource
from workbench.errors import WorkbenchError
from workbench.graph.io.files import expanded, target_of
from workbench.session.trace.format import is_journal

#: Files that must stay as they are, each with what it is, such as "the source model".
Sources = Mapping[Path, str]


def feed_files(source: FeedSource | None) -> Iterator[Path]:
    if isinstance(source, list | tuple):
        for item in source:
            yield from feed_files(item)
    elif isinstance(source, str | os.PathLike):
        path = expanded(source).resolve()
        yield from [*path.glob("input_*.pb"), *path.glob("test_data_set_*/input_*.pb")] if path.is_dir() else [path]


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
