"""Runs each step's model check in the background, so that a click on Accept does not wait for it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial

from workbench.check.regions.runner import Pending, settled
from workbench.check.verdict import Check, Verdict
from workbench.session.engine import Engine
from workbench.session.history import Step
from workbench.session.stepper import since_forced


class ModelChecks:
    """The queue of model checks.

    Only one runs at a time, because they share the worker with the region checks, which a click does wait for.
    """

    def __init__(self, engine: Engine, post: Callable[[Callable[[], None]], None]) -> None:
        self._engine, self._post = engine, post
        #: Steps that have had only their region check. An undone step stays in the list in case it is redone.
        self._scheduled: list[Step] = []
        self._running = False
        self._failed: list[Step] = []

    def schedule(self, step: Step) -> None:
        if self._engine.checker and step.applied and step.check.model is None:
            history = self._engine.history
            self._scheduled = [*(old for old in self._scheduled if history.stands(old) or old in history.undone), step]

    def checking(self, step: Step) -> bool:
        return step in self._scheduled

    def failed_late(self, step: Step) -> bool:
        """Return True if the step failed its model check in the background, after it had been applied."""
        return step in self._failed

    @property
    def first_failure(self) -> Step | None:
        return min(filter(self._engine.history.stands, self._failed), key=lambda step: step.number, default=None)

    def start_next(self) -> None:
        engine = self._engine
        with engine.lock:
            step = next(filter(self._engine.history.stands, self._scheduled), None)
            if step is None or self._running or engine.checker is None or not engine.is_open:
                return
            with engine.history.restoring_position():
                engine.history.goto(step.number)
                try:
                    questions = engine.stepper.questions(step.number - 1)
                    forced, against = engine.stepper.baseline()
                    pending = engine.checker.start_whole(against, questions).then(partial(since_forced, forced=forced))
                except Exception as error:
                    pending = settled(Check(Verdict.UNCHECKED, str(error)))
        self._running = True
        threading.Thread(target=self._wait, args=(step, pending), name="workbench model check", daemon=True).start()

    def _wait(self, step: Step, pending: Pending[Check]) -> None:
        check = None
        try:
            check = pending.result()
        finally:
            self._post(partial(self._finish, step, check or Check(Verdict.UNCHECKED, "the check was cut short")))

    def _finish(self, step: Step, check: Check) -> None:
        self._running = False
        with self._engine.lock:
            if self._engine.is_open and (checked := self._engine.add_model_check(step, check)):
                self._scheduled.remove(step)
                if check.verdict is Verdict.FAIL:
                    self._failed.append(checked)
