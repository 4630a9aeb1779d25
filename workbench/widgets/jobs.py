"""Runs the widget's commands on a background thread, so that the kernel stays free for cells and for Stop."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable

#: Seconds without a job before background work starts, so that it does not get in the way of quick clicks.
_QUIET = 0.3


class Jobs:
    """Runs jobs in order, and `when_idle` after the last. The thread lives only while there is work."""

    def __init__(self, when_idle: Callable[[], None]) -> None:
        self._when_idle = when_idle
        self._waiting: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    @property
    def waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def post(self, job: Callable[[], None]) -> None:
        """Add a job to the queue, unless the same job is already last in it."""
        with self._changed:
            if not self._waiting or self._waiting[-1] != job:
                self._waiting.append(job)
            self._changed.notify()
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._work, name="workbench widget", daemon=True)
                self._thread.start()

    def _work(self) -> None:
        while True:
            with self._changed:
                job = self._waiting.popleft() if self._changed.wait_for(lambda: self._waiting, _QUIET) else None
            (job or self._when_idle)()
            with self._changed:
                if job is None and not self._waiting:
                    self._thread = None
                    return
