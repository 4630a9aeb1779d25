"""Checks one model's steps, on the changed nodes alone and on the whole."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from workbench.check import trials
from workbench.check.captured import Activations, key_of
from workbench.check.feeds import Feed
from workbench.check.trial_setup import model_tolerance, trial_of
from workbench.check.verdict import Check, Verdict
from workbench.errors import FeedError
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch
from workbench.worker.client import Runtime
from workbench.worker.execute import Program, cause
from workbench.worker.process import CrashError, LostError, RunError

_numbers = itertools.count()


@dataclass(frozen=True)
class Snapshot:
    """A model as it was at one moment, to compare others with."""

    program: Program
    number: int


class Pending:
    """A check that the worker may still be making."""

    def __init__(self, future: Future[Any] | None, finish: Callable[[], Check | None]) -> None:
        self._future, self._finish = future, finish

    @classmethod
    def settled(cls, check: Check) -> Pending:
        return cls(None, lambda: check)

    @property
    def done(self) -> bool:
        return self._future is None or self._future.done()

    def result(self) -> Check | None:
        """The check; None where the worker lost what it needed, and it has to be made again."""
        return self._finish()


class Checker:
    def __init__(self, model: Model, runtime: Runtime, given: Sequence[Feed]) -> None:
        self.model, self.runtime = model, runtime
        self.original = self.snapshot()
        self._activations = Activations(model, runtime, given, self.original.program)
        self._owner, self._last_crash = self._activations.owner, ""

    def snapshot(self) -> Snapshot:
        return Snapshot(self.runtime.programs.whole(self.model), next(_numbers))

    def release(self) -> None:
        """Free what the worker holds for this model."""
        if self._activations.interface is not None:
            self.runtime.worker.later(trials.forget, self._owner)

    @property
    def feeds(self) -> list[Feed]:
        """Feeds that the original runs on, and that fit the model's inputs as they are now."""
        return self._activations.feeds

    @property
    def why_no_feeds(self) -> str:
        return self._activations.why_no_feeds

    def warm_up(self, seconds: float) -> None:
        self._activations.warm_up(seconds)

    def activation(self, value: Value) -> Any:
        """A live value's data on the first feed, or None where the worker does not have it."""
        if value.raw_fact.tensor is not None or not value.defined or not self._activations.have([value]):
            return value.constant
        return self.runtime.call(trials.activation, self._owner, key_of(value, value.raw_producer))

    def region(self, patch: Patch, matched: Sequence[Node]) -> Check:
        """The check of a patch that is about to be applied."""
        for _ in range(2):
            if check := self.start_region(patch, matched).result():
                return check
        # It crashes or hangs. That is the step's fault only if the old side by itself does not.
        alone = self.start_region(patch, matched, trials.old_side_alone).result()
        if alone and alone.verdict is Verdict.PASS:
            return Check(Verdict.FAIL, f"on the new nodes {self._last_crash}")
        return Check(Verdict.UNCHECKED, f"on the old nodes {self._last_crash}")

    def start_region(
        self,
        patch: Patch,
        matched: Sequence[Node],
        run: Callable[[int, trials.Trial], tuple[Check, bool]] = trials.region,
    ) -> Pending:
        if patch.is_global:
            return Pending.settled(Check(Verdict.UNCHECKED, "the step changes the model as a whole"))
        if not patch.equals:
            return Pending.settled(Check(Verdict.PASS, "no value that is used changes"))
        activations = self._activations
        try:
            trial, created = trial_of(patch, matched, activations)
        except FeedError as error:
            activations.expect(patch, {})
            return Pending.settled(Check(Verdict.UNCHECKED, str(error)))
        activations.expect(patch, created)
        future = self.runtime.submit(run, self._owner, trial)

        def finish() -> Check | None:
            kept = False
            try:
                check, kept = self.runtime.worker.wait(future)
                return check
            except RunError as error:
                # The worker died, or an earlier step's activations never came.
                self._last_crash = str(error)
                activations.distrust()
                return None
            finally:
                for key in () if kept else created:
                    activations.kept.pop(key, None)

        return Pending(future, finish)

    def whole(self, against: Snapshot | None = None) -> Check:
        """The check of the model as it stands, against the original or another snapshot."""
        attempts = (self.start_whole(against).result() for _ in range(2))
        return next(filter(None, attempts), Check(Verdict.UNCHECKED, "onnxruntime's process keeps being restarted"))

    def start_whole(self, against: Snapshot | None = None) -> Pending:
        reference, feeds = against or self.original, self.feeds
        if not feeds:
            return Pending.settled(Check(Verdict.UNCHECKED, self.why_no_feeds))
        programs = self.runtime.programs
        if (new := programs.whole(self.model)).obstacle:
            return Pending.settled(Check(Verdict.UNCHECKED, f"the model cannot be run: {new.obstacle}"))
        comparison = trials.Comparison(
            key=None if against is None else (against.number, hash(self._activations.interface)),
            old=programs.refreshed(reference.program),
            new=new,
            outputs=tuple(value.name for value in self.model.main.outputs),
            feeds=feeds,
            relative=model_tolerance(self.model),
        )
        future = self.runtime.submit(trials.whole, self._owner, comparison)

        def finish() -> Check | None:
            try:
                return self.runtime.worker.wait(future)
            except LostError:
                return None
            except CrashError as error:
                # The original ran on these feeds.
                return Check(Verdict.FAIL, f"the model no longer runs: {error}", counterexample=feeds[0])
            except RunError as error:
                return Check(Verdict.UNCHECKED, cause(error))

        return Pending(future, finish)
