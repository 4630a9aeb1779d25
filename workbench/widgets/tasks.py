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
#: Seconds for which a task that is often quick stays out of sight.
_GRACE = 0.4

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
        self.is_shown = False

    def show(self) -> None:
        self.is_shown, self._shown = True, time.monotonic()
        self._show(self._progress)

    def report(self, text: str, share: float | None = None) -> None:
        """Show how far the work is. It may be called as often as is convenient."""
        if self.is_shown and not self.stopping and time.monotonic() - self._shown > _INTERVAL:
            self._progress = replace(self._progress, text=text, share=share)
            self.show()

    def check(self) -> None:
        """Raise `Stopped` if the user has asked for that. Call it where the work can be left without harm."""
        if self.stopping:
            raise Stopped

    def stop(self) -> None:
        if self._progress.can_stop:
            self.stopping, self._progress = True, Progress("Stopping…", self._progress.share, can_stop=False)
            self.show()


class Tasks:
    """The tasks of one widget, of which one runs at a time. `show` gets each report."""

    def __init__(self, show: Callable[[Progress], None] = lambda progress: None) -> None:
        self._show = show
        #: Keeps other threads from showing a task after it has ended.
        self._ending = threading.RLock()
        self.current: Task | None = None
        #: How many tasks have ended. Input from before the end of one was meant for a screen that is gone.
        self.ended = 0
        _all.add(self)

    @contextmanager
    def running(self, text: str, can_stop: bool = True, at_once: bool = True) -> Iterator[Task]:
        """Show the `with` block as a task. Inside another task, it is a part of that one.

        Without `at_once`, it is shown only if it takes long, and until then no input is dropped.
        """
        if self.current:
            yield self.current
            return
        task = self.current = Task(Progress(text, can_stop=can_stop), self._show)
        later = threading.Timer(_GRACE, self._show_if_running, [task])
        later.daemon = True
        try:
            (task.show if at_once else later.start)()
            yield task
        finally:
            later.cancel()
            with self._ending:
                self.current, self.ended = None, self.ended + task.is_shown

    def _show_if_running(self, task: Task) -> None:
        with self._ending:
            if task is self.current:
                task.show()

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
