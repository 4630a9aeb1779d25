"""Starts a worker process, sends it calls, and restarts it when it dies. Sessions on one interpreter share one."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ClassVar, TypeVar

from workbench.errors import WorkbenchError
from workbench.worker.interpreter import ENVIRONMENT, Interpreter, worker_command
from workbench.worker.serve import GREETING, HEADER, PROTOCOL

T = TypeVar("T")

#: Seconds that one call may take, unless a session says otherwise.
TIME_LIMIT = 120.0
_TIMED_OUT = "onnxruntime did not finish"
#: Signals that come from a person or from the system, as when memory runs out, and never from a kernel's own fault.
_FROM_OUTSIDE = ("SIGHUP", "SIGINT", "SIGKILL", "SIGTERM")


class RunError(WorkbenchError):
    """onnxruntime refused or failed to run a model."""


class CrashError(RunError):
    """onnxruntime crashed or ran out of time during this call."""

    @property
    def timed_out(self) -> bool:
        return str(self).startswith(_TIMED_OUT)


class LostError(RunError):
    """The worker was killed from outside, or died before it came to this call. The call can be made again."""


class _Process:
    """One worker process, from its start to its death. It answers calls in the order in which they were made."""

    def __init__(self, interpreter: Interpreter | None) -> None:
        self.child = subprocess.Popen(
            worker_command(interpreter),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Ctrl-C is for the parent alone.
            start_new_session=True,
            env=os.environ | ENVIRONMENT,
        )
        self.alive, self._stopped = True, False
        self._waiting: deque[tuple[Future[Any], float]] = deque()
        self._sending, self._ending = threading.Lock(), threading.Lock()
        threading.Thread(target=self._receive, name="workbench worker", daemon=True).start()

    def submit(self, function: Callable[..., T], arguments: tuple[Any, ...], seconds: float) -> Future[T]:
        future: Future[T] = Future()
        request = pickle.dumps((function, arguments), PROTOCOL)
        assert self.child.stdin
        with self._sending:
            with self._ending:
                if not self.alive:
                    future.set_exception(LostError("onnxruntime's process was restarted"))
                    return future
                self._waiting.append((future, seconds))
            try:
                self.child.stdin.write(HEADER.pack(len(request), seconds))
                self.child.stdin.write(request)
                self.child.stdin.flush()
            except (OSError, ValueError):
                self.child.kill()
            except BaseException:
                # Half a request has been sent, so the process cannot be spoken to again.
                self.stop()
                raise
        return future

    def _receive(self) -> None:
        assert self.child.stdout and self.child.stdin
        with contextlib.suppress(Exception), self.child.stdout:
            next(line for line in self.child.stdout if line.endswith(GREETING))
            while True:
                succeeded, result = pickle.load(self.child.stdout)
                future, _ = self._waiting.popleft()
                if succeeded:
                    future.set_result(result)
                else:
                    future.set_exception(RunError(result))
        self.child.kill()
        status = self.child.wait()
        with self._ending:
            self.alive = False
        with contextlib.suppress(OSError):
            self.child.stdin.close()
        for index, (future, seconds) in enumerate(self._waiting):
            if index or self._stopped:
                future.set_exception(LostError("onnxruntime's process was restarted"))
            elif status == 1:
                future.set_exception(CrashError(f"{_TIMED_OUT} within {seconds:g} s"))
            else:
                cause = signal.Signals(-status).name if status < 0 else f"status {status}"
                killed = LostError(f"onnxruntime's process was killed ({cause})")
                future.set_exception(killed if cause in _FROM_OUTSIDE else CrashError(f"onnxruntime crashed ({cause})"))

    def stop(self) -> None:
        self._stopped, self.alive = True, False
        self.child.kill()
        self.child.wait()


class Worker:
    """Runs functions of importable modules in a child process. It ends when nothing refers to it any more."""

    _shared: ClassVar[weakref.WeakValueDictionary[Interpreter | None, Worker]] = weakref.WeakValueDictionary()

    def __init__(self, interpreter: Interpreter | None = None) -> None:
        self._interpreter = interpreter
        self._process: _Process | None = None
        self._starting = threading.Lock()
        self._deferred: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._finalizer: Callable[[], object] = lambda: None

    @classmethod
    def shared(cls, interpreter: Interpreter | None = None) -> Worker:
        """The worker that open sessions use. Starting one is slow, so they take turns."""
        return cls._shared.setdefault(interpreter, Worker(interpreter))

    def start(self) -> object:
        """Start the process unless it is running. Return a token that changes when the process is lost."""
        return self._running()

    def _running(self) -> _Process:
        with self._starting:
            if self._process is None or not self._process.alive:
                self._finalizer()
                self._process = _Process(self._interpreter)
                self._finalizer = weakref.finalize(self, self._process.stop)
            return self._process

    def stop(self) -> None:
        """End the process and whatever it is doing. The next call starts another."""
        self._finalizer()

    def submit(self, function: Callable[..., T], *arguments: Any, seconds: float = TIME_LIMIT) -> Future[T]:
        process = self._running()
        while self._deferred:
            process.submit(*self._deferred.popleft(), TIME_LIMIT)
        return process.submit(function, arguments, seconds)

    def later(self, function: Callable[..., object], *arguments: Any) -> None:
        """Make a call along with the next one. It takes no lock, so a finalizer may use it."""
        self._deferred.append((function, arguments))

    def call(self, function: Callable[..., T], *arguments: Any, seconds: float = TIME_LIMIT) -> T:
        try:
            return self.wait(self.submit(function, *arguments, seconds=seconds))
        except LostError:
            return self.wait(self.submit(function, *arguments, seconds=seconds))

    def wait(self, future: Future[T]) -> T:
        """The result. An interrupt ends the call, so that later ones do not queue behind it."""
        try:
            error = future.exception()
        except KeyboardInterrupt:
            self.stop()
            raise
        if error is not None:
            # The future's own error would tie this frame into a cycle with it, and keep the worker alive.
            raise type(error)(*error.args)
        return future.result()
