"""Paths as people give them, and writing files so that a failure at any moment leaves the old ones whole."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from workbench.errors import WorkbenchError

_DESCRIPTORS = Path("/proc/self/fd")


def expanded(path: str | os.PathLike[str]) -> Path:
    """The path with a home folder for its `~`. A name that merely starts with one stays as it is."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        return Path(path)


def target_of(path: str | os.PathLike[str]) -> Path:
    target = expanded(path)
    try:
        is_folder = target.is_dir()
    except OSError as error:
        raise WorkbenchError(f"Cannot write {target}: {error.strerror}.") from None
    if is_folder or not target.name:
        raise WorkbenchError(f"Cannot write {os.fspath(path)!r}: it is a folder, or has no file name.")
    return target


def is_stream(path: Path) -> bool:
    """Whether it is a device or a pipe, which is written to and never replaced. /dev/stdout may lead to a file."""
    return path.exists() and (not path.is_file() or path.absolute().parent in (Path("/dev"), Path("/dev/fd")))


def require_beside(target: Path) -> None:
    if is_stream(target):
        raise WorkbenchError(f"Cannot write {target}: it is no ordinary file, and a data file has to go beside it.")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], mode_of: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is completely written, with its permissions or `mode_of`'s."""
    target = target_of(path)
    try:
        with target.open("wb") if is_stream(target) else _draft(target, mode_of or target) as file:
            yield file
    except OSError as error:
        raise WorkbenchError(f"Cannot write {target}: {error.strerror or error}. Nothing was overwritten.") from None


@contextlib.contextmanager
def _draft(target: Path, mode_of: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    nameless = _nameless(target.parent)
    try:
        with nameless or draft.open("xb") as file:
            if mode_of.is_file():
                (_DESCRIPTORS / str(file.fileno()) if nameless else draft).chmod(mode_of.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                _give_name(file, draft)
        draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()


def _give_name(file: BinaryIO, name: Path) -> None:
    source = _DESCRIPTORS / str(file.fileno())
    try:
        # Given a folder's descriptor, which an absolute path ignores, Python links what the path leads to.
        os.link(source, name, src_dir_fd=file.fileno())
    except OSError:
        # Some file systems and sandboxes make no links.
        shutil.copy(source, name)


def _nameless(folder: Path) -> BinaryIO | None:
    """A file that is gone if the process is killed, where the system has those and can name one later."""
    if hasattr(os, "O_TMPFILE") and _DESCRIPTORS.is_dir():
        with contextlib.suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None
