"""Holds the graph, history, agenda and checker of one session under one lock."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from workbench.check.checker import Checker
from workbench.check.feeds.given import contradicted_axes
from workbench.check.feeds.variations import Feed
from workbench.check.verdict import Check, combined
from workbench.errors import StaleError
from workbench.graph.model import Model
from workbench.passes import catalogue, constant_inputs, on_request
from workbench.passes.failing_branches import WithoutFailingBranches
from workbench.passes.opset import raise_opset
from workbench.rules.findings import Proposal
from workbench.rules.protocol import Pass, Target
from workbench.session import interrupts
from workbench.session.agenda import Agenda
from workbench.session.explain.explainer import Explainer
from workbench.session.explain.explanation import Move
from workbench.session.history import Decision, History, Step
from workbench.session.progress import progress_bar
from workbench.session.run import Run, Stop
from workbench.session.stepper import NOTHING_TO_CHECK, CheckMode, Stepper
from workbench.session.trace.format import Settings
from workbench.worker.client import Runtime


def _release(checker: Checker | None, runtime: Runtime) -> None:
    if checker:
        checker.release()
    runtime.close()


class Engine:
    """The implementation behind `Session`. The package's own views and commands use it directly."""

    def __init__(
        self,
        model: Model,
        runtime: Runtime,
        given: Sequence[Feed],
        passes: Sequence[Pass],
        target: Target,
        mode: CheckMode,
    ) -> None:
        if unrelated := contradicted_axes(given, model):
            model.separate_axes(unrelated)
        self.model, self.runtime, self.given = model, runtime, given
        self.checker = None if mode is CheckMode.OFF else Checker(model, runtime, given)
        self.history = History(model, target)
        self.agenda = Agenda(self.history, runtime, passes)
        self.stepper = Stepper(self.history, self.checker, mode)
        self.explainer = Explainer(self.agenda, given)
        #: Held while the graph is read or changed, for views that work from other threads.
        self.lock = threading.RLock()
        #: Called after each change.
        self.observers: list[Callable[[], None]] = []
        self._finalizer = weakref.finalize(self, _release, self.checker, runtime)
        self._requested: list[Pass] = []
        self._opset: int | None = None
        self._stopping = False

    @property
    def is_open(self) -> bool:
        return not self.runtime.programs.closed

    def require_open(self) -> None:
        self.runtime.programs.require_open()

    def close(self) -> None:
        self._finalizer()

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the lock during a change, and notify the observers afterwards."""
        try:
            with self.lock:
                self.require_open()
                yield
        finally:
            for observer in list(self.observers):
                observer()

    @contextlib.contextmanager
    def deciding(self) -> Iterator[None]:
        """Like `changing`, but defer Ctrl-C, and discard the undone steps if a new step is made."""
        with self.changing(), interrupts.deferred(lambda: None):
            count = len(self.history.steps)
            try:
                yield
            finally:
                if len(self.history.steps) > count:
                    self.history.undone.clear()

    @property
    def passes(self) -> tuple[Pass, ...]:
        """The user's passes, without the steps that were requested by an option."""
        return tuple(owner for owner in self.agenda.passes if owner not in self._requested)

    def set_passes(self, passes: catalogue.Passes) -> None:
        with self.changing():
            self.agenda.set_passes([*self._requested, *catalogue.resolve(passes, self.passes)])

    def request(
        self,
        opset: int | None,
        shapes: Mapping[str, Sequence[int]] | None,
        freeze: bool | str | Sequence[str] = False,
        values: Mapping[str, object] | None = None,
    ) -> list[Pass]:
        """Put the steps that options asked for ahead of all passes. One that is blocked stays pending."""
        chosen, narrowing = self.passes, []
        tensors = constant_inputs.fitting_values(values or {}, self.model)
        if frozen := [value for value in constant_inputs.to_freeze(freeze, self.model) if value not in tensors]:
            narrowing.append(constant_inputs.freeze(frozen))
        if shapes:
            narrowing.append(on_request.pin_shapes(on_request.fitting(shapes, self.model)))
        if tensors:
            narrowing.append(constant_inputs.set_values(tensors))
        self._opset, self._requested = opset, [] if opset is None else [raise_opset(opset)]
        self._requested += map(WithoutFailingBranches, narrowing)
        self.set_passes(chosen)
        return self._requested

    @property
    def settings(self) -> Settings:
        axes, names = tuple(sorted(self.model.unrelated_axes)), tuple(owner.name for owner in self.passes)
        return Settings(str(self.history.first_target), self._opset, axes, names)

    def check(self) -> Check:
        with self.lock:
            self.require_open()
            return self.stepper.check_model()

    def current(self, proposal: Proposal) -> Proposal:
        """Return the proposal as its pass makes it for the current graph, or raise StaleError if its site is gone."""
        if proposal.state is self.model.state:
            return proposal
        owner = self.explainer.known_passes.get(proposal.pass_name)
        anchor = proposal.anchor and self.model.nodes.get(proposal.anchor.id)
        same = proposal.anchor is None or (anchor is not None and anchor.memo is proposal.anchor.memo)
        finding = owner.look(anchor, self.agenda.context) if owner and same else None
        if finding is None or finding.proposal is None:
            raise StaleError(
                f"{proposal!r} is stale: its site has changed, or belongs to another session. "
                "Call `propose()` or `proposals()` again."
            )
        return finding.proposal

    def accept_quickly(self, proposal: Proposal) -> Step:
        """Accept a proposal with the region check alone. The caller must add the model check later."""
        with self.deciding():
            return self.stepper.accept(self.current(proposal), whole=False)

    def add_model_check(self, step: Step, check: Check) -> Step | None:
        """Add the verdict of a background model check to a step. Return the new step, or None if it was undone."""
        with self.changing():
            if not self.history.stands(step):
                return None
            checked = self.history.steps[step.number - 1] = replace(step, check=combined(step.check.region, check))
            return checked

    def play(self, moves: Sequence[Move]) -> list[Step]:
        """Make a remedy's decisions, and stop after the first one that fails its check."""
        steps = []
        for move in moves:
            if move.decision is not Decision.ACCEPT:
                steps.append(self.history.record(move.decision, move.proposal, False, NOTHING_TO_CHECK))
                continue
            steps.append(self.stepper.accept(move.proposal, whole=True))
            if not steps[-1].applied:
                break
        return steps

    def stop(self) -> None:
        """End a run between two steps. It may be called from any thread."""
        self._stopping = True

    def run(
        self,
        only: Collection[str] | None = None,
        until: Callable[[Proposal], bool] | None = None,
        stop_on_failure: bool = False,
        progress: bool = False,
    ) -> Run:
        with self.changing(), interrupts.deferred(self.stop), progress_bar("steps", progress) as tick:
            steps, self._stopping = self.history.steps, False
            first, before, stopped = len(steps), self.model.node_count, Stop.DONE

            def propose() -> Proposal | None:
                nonlocal stopped
                if len(steps) > first:
                    tick(len(steps) - first, f"{steps[-1].pass_name}, {self.model.node_count} nodes")
                if stop_on_failure and len(steps) > first and not steps[-1].applied:
                    stopped = Stop.FAILURE
                elif self._stopping:
                    stopped = Stop.ASKED
                elif (proposal := self.agenda.next(only)) is None:
                    stopped = Stop.DONE
                elif until and until(proposal):
                    stopped = Stop.BREAKPOINT
                else:
                    self.history.undone.clear()
                    return proposal
                return None

            check = self.stepper.run(propose)
            return Run(tuple(steps[first:]), check, before, self.model.node_count, stopped)
