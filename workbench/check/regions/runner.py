"""Sends region trials to the worker, and tries again where the machine, and not the step, was at fault."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from workbench.check.captured import Activations
from workbench.check.regions.setup import MadeUp, trial_of
from workbench.check.regions.sides import Sides
from workbench.check.regions.trial import Outcome, Trial, old_side_alone, run_trial
from workbench.check.verdict import Check, Verdict
from workbench.errors import FeedError
from workbench.worker.process import CrashError, RunError

T = TypeVar("T")


class Pending(Generic[T]):
    """A result that the worker may still be working on."""

    def __init__(self, future: Future[Any] | None, finish: Callable[[], T]) -> None:
        self._future, self.result = future, finish

    @property
    def done(self) -> bool:
        """Whether the worker has answered what was sent ahead."""
        return self._future is None or self._future.done()

    def then(self, convert: Callable[[T], Any]) -> Pending[Any]:
        return Pending(self._future, lambda: convert(self.result()))


def settled(result: T) -> Pending[T]:
    return Pending(None, lambda: result)


class RegionRunner:
    def __init__(self, activations: Activations) -> None:
        self._activations, self._runtime = activations, activations.runtime

    def check(self, sides: Sides, relative: float | None = None) -> Outcome:
        """Check a region and wait for the outcome. If its real inputs give only empty results, use made-up ones."""
        outcome = self._with_retry(sides, relative, None)
        if outcome.was_empty and (second := self._with_retry(sides, relative, {})).check.runs:
            return Outcome(second.check, outcome.kept)
        return outcome

    def check_on(self, sides: Sides, made_up: MadeUp) -> Outcome:
        """Check a region without running the model."""
        return self._with_retry(sides, None, made_up)

    def _with_retry(self, sides: Sides, relative: float | None, made_up: MadeUp | None) -> Outcome:
        for _ in range(2):
            if isinstance(result := self.start(sides, relative, made_up).result(), Outcome):
                return result
        if not isinstance(result, CrashError):
            return Outcome(Check(Verdict.UNCHECKED, f"the check could not be made: {result}"))
        # onnxruntime crashes or hangs. That is the step's fault only if the old side by itself does not.
        alone = self.start(sides, relative, made_up, old_side_alone).result()
        if isinstance(alone, Outcome) and alone.check.runs:
            return Outcome(Check(Verdict.FAIL, f"on the new nodes {result}"))
        return Outcome(Check(Verdict.UNCHECKED, f"on the old nodes {result}"))

    def start(
        self,
        sides: Sides,
        relative: float | None = None,
        made_up: MadeUp | None = None,
        run: Callable[[int, Trial], Outcome] = run_trial,
    ) -> Pending[Outcome | RunError]:
        """Send a trial without waiting. The result is an error if the worker died, or lacked what the trial needs."""
        activations = self._activations
        try:
            trial, created = trial_of(sides, activations, relative, made_up)
        except FeedError as error:
            activations.expect(sides.created, {})
            return settled(Outcome(Check(Verdict.UNCHECKED, str(error))))
        activations.expect(sides.created, created)
        future = self._runtime.submit(run, activations.owner, trial)

        def finish() -> Outcome | RunError:
            kept = False
            try:
                outcome = self._runtime.worker.wait(future)
                kept = outcome.kept
                return outcome
            except RunError as error:
                activations.distrust()
                # A copy has no traceback, which would keep the session alive in a cycle.
                return type(error)(*error.args)
            finally:
                for key in () if kept else created:
                    activations.kept.pop(key, None)

        return Pending(future, finish)
