"""Expands the paths that users give, and writes files atomically, so that a failure leaves the old file intact."""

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
    """Return the path with `~` expanded. A name that starts with `~` and names no user stays as it is."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        return Path(path)


def target_of(path: str | os.PathLike[str]) -> Path:
    """Return the expanded path of a file to write, and refuse a folder."""
    target = expanded(path)
    try:
        is_folder = target.is_dir()
    except OSError as error:
        raise WorkbenchError(f"Cannot write {target}: {error.strerror}.") from None
    if is_folder or not target.name:
        raise WorkbenchError(f"Cannot write {os.fspath(path)!r}: it is a folder, or has no file name.")
    return target


def is_stream(path: Path) -> bool:
    """Return True for a device or a pipe, which is written to and never replaced.

    That includes /dev/stdout when it leads to a file.
    """
    return path.exists() and (not path.is_file() or path.absolute().parent in (Path("/dev"), Path("/dev/fd")))


def require_regular_file(target: Path) -> None:
    """Refuse a target that cannot have a data file beside it."""
    if is_stream(target):
        raise WorkbenchError(f"Cannot write {target}: it is not a regular file, and a data file has to go beside it.")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], mode_of: Path | None = None) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` once it is completely written.

    It gets the permissions of `mode_of`, by default those of the old file.
    """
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
        # Passing src_dir_fd makes Python follow the symbolic link. Its value is ignored, as the path is absolute.
        os.link(source, name, src_dir_fd=file.fileno())
    except OSError:
        # Some file systems and sandboxes do not support hard links.
        shutil.copy(source, name)


def _nameless(folder: Path) -> BinaryIO | None:
    """Open an unnamed file, which vanishes if the process is killed.

    Return None if the system has no such files, or cannot name them later.
    """
    if hasattr(os, "O_TMPFILE") and _DESCRIPTORS.is_dir():
        with contextlib.suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None
