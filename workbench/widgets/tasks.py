"""Lets a command that takes long show its progress and be stopped. Other input is dropped meanwhile."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

#: Seconds between two reports of progress.
_INTERVAL = 0.2

_all: weakref.WeakSet[Tasks] = weakref.WeakSet()


class Stopped(Exception):
    """Ends a task that the user has stopped. The widget shows it as a notice, and not as an error."""


@dataclass(frozen=True)
class Progress:
    text: str
    #: How much is done, from 0 to 1; None if that is not known.
    share: float | None = None
    can_stop: bool = True


class Task:
    def __init__(self, progress: Progress, show: Callable[[Progress], None]) -> None:
        self._progress, self._show, self._shown = progress, show, time.monotonic()
        #: Whether the user has asked it to stop.
        self.stopping = False

    def report(self, text: str, share: float | None = None) -> None:
        """Show how far the work is. It may be called as often as is convenient."""
        if not self.stopping and time.monotonic() - self._shown > _INTERVAL:
            self._progress, self._shown = replace(self._progress, text=text, share=share), time.monotonic()
            self._show(self._progress)

    def check(self) -> None:
        """Raise `Stopped` if the user has asked for that. Call it where the work can be left without harm."""
        if self.stopping:
            raise Stopped

    def stop(self) -> None:
        if self._progress.can_stop:
            self.stopping = True
            self._show(Progress("Stopping, and checking what has been done…", self._progress.share, can_stop=False))


class Tasks:
    """The tasks of one widget, of which one runs at a time. `show` gets each report."""

    def __init__(self, show: Callable[[Progress], None] = lambda progress: None) -> None:
        self._show = show
        #: Keeps a Stop from another thread from being shown after its task has ended.
        self._ending = threading.RLock()
        self.current: Task | None = None
        #: How many tasks have ended. Input from before the end of one was meant for a screen that is gone.
        self.ended = 0
        _all.add(self)

    @contextmanager
    def running(self, text: str, can_stop: bool = True) -> Iterator[Task]:
        """Show the `with` block as a task. Inside another task, it is a part of that one."""
        if self.current:
            yield self.current
            return
        try:
            progress = Progress(text, can_stop=can_stop)
            self.current = Task(progress, self._show)
            self._show(progress)
            yield self.current
        finally:
            with self._ending:
                self.current, self.ended = None, self.ended + 1

    def stop(self) -> None:
        """Ask the task that is running, if any, to stop. It may be called from any thread."""
        with self._ending:
            if self.current:
                self.current.stop()


def stop_on_interrupt(kernel: Any) -> None:
    """Have Jupyter's interrupt stop every task while no cell is running, when ipykernel would ignore it."""
    # ipykernel installs this attribute as the handler of SIGINT after each message, and keeps it from then on.
    kernel.saved_sigint_handler = _on_interrupt


def _on_interrupt(*_: object) -> None:
    for tasks in list(_all):
        tasks.stop()
