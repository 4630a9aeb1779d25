"""Keeps a session's whole timeline in a file that only grows. See docs/journal.md."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from workbench.errors import TraceError, WorkbenchError
from workbench.graph.io.files import is_stream, replacing, target_of
from workbench.session.history import History, Step
from workbench.session.trace.decisions import Recorded
from workbench.session.trace.format import JOURNAL_FORMAT, JOURNAL_START, Json
from workbench.session.trace.places import places_of
from workbench.session.trace.read import SIGNS_OF_DAMAGE, Entries
from workbench.session.trace.waiting import pack, read_waiting, write_waiting
from workbench.session.trace.write import write_check, write_step

VERSION = 1


def _line(record: Json) -> bytes:
    text = json.dumps(record, separators=(",", ":")).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def _record(line: bytes) -> Json | None:
    """Return the record of a line, or None if the line is incomplete or does not match its checksum."""
    text = line[9:-1]
    return json.loads(text) if line.endswith(b"\n") and line[:9] == b"%08x " % zlib.crc32(text) else None


class Content:
    """What a journal holds once its records have been put together. A file that is missing or empty holds nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.fingerprint: str | None = None
        #: The steps of the timeline as a trace has them, and how many of them are not undone.
        self.steps: list[Json] = []
        self.position = 0
        self.settings: Json = {}
        #: The kept decisions that wait for their sites.
        self.waiting: list[Json] = []
        #: The bytes of the file that are complete records.
        self.size = 0
        try:
            with path.open("rb") as file:
                if start := file.read(len(JOURNAL_START)):
                    if start != JOURNAL_START:
                        raise TraceError(
                            f"{path} is not a workbench journal, and was left as it is. Name another file."
                        )
                    self._read(start + file.readline(), file)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise TraceError(f"Cannot read the journal {path}: {error.strerror}.") from None
        except SIGNS_OF_DAMAGE as error:
            raise self.damaged(f"a record cannot be read ({type(error).__name__}: {error})") from None

    def damaged(self, how: str) -> TraceError:
        return TraceError(f"The journal {self.path} is damaged, and was left as it is: {how}.")

    def _read(self, first: bytes, lines: Iterator[bytes]) -> None:
        head = json.loads(first)
        if head["version"] > VERSION:
            raise TraceError(
                f"{self.path} has journal format version {head['version']}, and this release reads up to {VERSION}. "
                "Upgrade the workbench."
            )
        self.fingerprint, self.size = str(head["model"]), len(first) if first.endswith(b"\n") else 0
        for number, line in enumerate(lines, 2):
            record = _record(line)
            if record is None:
                # Only the last record can be torn, and the call that wrote it never returned.
                if next(lines, None) is not None:
                    raise self.damaged(f"line {number} does not match its checksum")
                break
            self.steps[record["keep"] :] = record["add"]
            for step, check in record.get("checks", ()):
                self.steps[step - 1]["check"] = check
            self.position, self.size = record["at"], self.size + len(line)
            self.settings = record.get("settings", self.settings)
            self.waiting = record.get("waiting", self.waiting)

    def require_model(self, fingerprint: str) -> None:
        if self.fingerprint not in (None, fingerprint):
            raise TraceError(
                f"The journal {self.path} was made for another model, and was left as it is. Give this model a journal "
                f"of its own. If it is a new export of that one, `follow({str(self.path)!r})` then makes the same "
                "decisions on it."
            )

    @property
    def entries(self) -> Entries:
        return Entries(self.steps, b"", self.damaged)


class Journal:
    """An open journal, which no other session can open meanwhile."""

    def __init__(self, path: Path, history: History) -> None:
        # Imported here, since it is slow to import and most sessions have no journal.
        from filelock import FileLock, Timeout

        self.path, self._history = path, history
        self._lock = FileLock(path.with_name(f".{path.name}.lock"), blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise TraceError(
                f"The journal {path} is in use by another kernel or program, and was left as it is. "
                "Close the session there or shut that kernel down, or name another file."
            ) from None
        except OSError as error:
            raise TraceError(f"Cannot write the journal {path}: {error.strerror}.") from None
        #: The timeline, the position and the settings as the file has them.
        self._steps: list[Step] = []
        self._position, self._size = 0, 0
        self.settings: Json = {}
        self._rechecked: list[int] = []
        self.waiting: tuple[Recorded, ...] = ()

    @staticmethod
    def locate(given: str | os.PathLike[str]) -> Path:
        path = target_of(given)
        if is_stream(path) or not path.absolute().parent.is_dir():
            raise TraceError(f"Cannot keep a journal in {path}: it is no regular file, or its folder does not exist.")
        return path.resolve()

    def close(self) -> None:
        self._lock.release()

    def resume(self) -> None:
        """Bring the history, which must be empty, to the state that the file holds."""
        history, content = self._history, Content(self.path)
        content.require_model(history.model.fingerprint)
        try:
            if axes := content.settings.get("unrelated_axes"):
                history.model.separate_axes(axes)
            content.entries.play(history)
            history.goto(content.position)
            self.waiting = tuple(map(read_waiting, content.waiting))
        except SIGNS_OF_DAMAGE as error:
            raise content.damaged(f"its last state cannot be restored ({type(error).__name__}: {error})") from None
        self._steps, self._position, self._size = history.timeline, content.position, content.size
        self.settings = content.settings
        # Records hold the places of their sites. Working those out now keeps the first decision quick.
        places_of(history.model)

    def note_check(self, step: Step) -> None:
        """Have the next record include the verdict that has been added to an earlier step."""
        if step.number <= len(self._steps) and self._steps[step.number - 1].proposal is step.proposal:
            self._steps[step.number - 1] = step
            self._rechecked.append(step.number)

    def write(self, settings: Json, waiting: tuple[Recorded, ...]) -> None:
        """Append what has changed since the last call, and wait until it is on disk."""
        try:
            if not self._size or not self.path.is_file() or self.path.stat().st_size < self._size:
                self._begin()
            self._append(settings, waiting)
        except (OSError, WorkbenchError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
            raise TraceError(
                f"The journal {self.path} cannot be written: {cause}. The session has all its decisions, and writes "
                "those that the journal lacks along with the next one."
            ) from None

    def _begin(self) -> None:
        head = (
            json.dumps({"format": JOURNAL_FORMAT, "version": VERSION, "model": self._history.model.fingerprint}) + "\n"
        )
        with replacing(self.path) as file:
            file.write(head.encode())
        self._steps, self._position, self._size, self.settings, self._rechecked = [], 0, len(head), {}, []
        self.waiting = ()

    def _append(self, settings: Json, waiting: tuple[Recorded, ...]) -> None:
        history = self._history
        position, length = len(history.steps), len(history.steps) + len(history.undone)
        # A step belongs to one sequence of earlier steps, so the timelines agree up to the last step that they share.
        keep = min(len(self._steps), length)
        while keep and self._steps[keep - 1] is not history.step(keep):
            keep -= 1
        added: Sequence[Step] = [history.step(number) for number in range(keep + 1, length + 1)]
        record: dict[str, Any] = {"keep": keep, "add": [self._entry(step) for step in added], "at": position}
        if checks := [[n, write_check(history.step(n).check)] for n in self._rechecked if n <= keep]:
            record["checks"] = checks
        if settings != self.settings:
            record["settings"] = settings
        if waiting != self.waiting:
            record["waiting"] = list(map(write_waiting, waiting))
        if record == {"keep": len(self._steps), "add": [], "at": self._position}:
            return
        line = _line(record)
        with self.path.open("r+b") as file:
            file.truncate(self._size)
            file.seek(self._size)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._steps[keep:], self.waiting = added, waiting
        self._position, self._size, self.settings, self._rechecked = position, self._size + len(line), settings, []

    @staticmethod
    def _entry(step: Step) -> Json:
        return write_step(step, pack) | ({"joined": True} if step.joined else {})
