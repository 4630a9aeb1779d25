"""Holds the graph, history, agenda and checker of one session under one lock."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.check.feeds.given import contradicted_axes
from workbench.check.feeds.variations import Feed
from workbench.check.verdict import Check, combined
from workbench.errors import StaleError
from workbench.graph.io.save import refuse_overwriting_weights, save
from workbench.graph.io.size import current_bytes
from workbench.graph.model import Model
from workbench.passes import catalogue, constant_inputs, input_shapes
from workbench.passes.failing_branches import WithoutFailingBranches
from workbench.passes.opset import raise_opset
from workbench.rules.findings import Proposal
from workbench.rules.protocol import Pass, Target
from workbench.session import interrupts
from workbench.session.agenda import Agenda
from workbench.session.definitions import Definitions, with_successors
from workbench.session.explain.explanation import Move
from workbench.session.follower import OPTION_STEPS, Follower, standing
from workbench.session.history import Decision, History, Step
from workbench.session.options import Options
from workbench.session.progress import progress_bar
from workbench.session.run import Run, Stop
from workbench.session.sources import Sources, refuse_overwriting
from workbench.session.stepper import NOTHING_TO_CHECK, CheckMode, Stepper
from workbench.session.trace.decisions import EDIT, Recorded
from workbench.session.trace.format import Settings
from workbench.session.trace.journal import Journal
from workbench.words import some
from workbench.worker.client import Runtime

# These two are imported on first use, since an unchecked run needs neither.
if TYPE_CHECKING:
    from workbench.check.checker import Checker
    from workbench.session.explain.explainer import Explainer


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
        self.checker = None if mode is CheckMode.OFF else self.new_checker()
        self.history = History(model, target)
        self.agenda = Agenda(self.history, runtime, passes)
        #: The passes that the session was opened with.
        self.first_passes = tuple(passes)
        self.stepper = Stepper(self.history, self.checker, mode)
        #: Held while the graph is read or changed, for views that work from other threads.
        self.lock = threading.RLock()
        #: Called after each change.
        self.observers: list[Callable[[], None]] = []
        #: Called after each change of the history's steps.
        self.listeners: list[Callable[[], None]] = []
        self.journal: Journal | None = None
        #: How many steps came from the journal when it was opened.
        self.resumed = 0
        #: The later decisions that a run was told to keep, and whose sites have not come up yet.
        self.waiting: tuple[Recorded, ...] = ()
        #: The files that the feeds came from.
        self.feed_files: Sequence[Path] = ()
        self._source = model.folder.model_path and model.folder.model_path.resolve()
        #: The function of each edit, by the proposal that it made.
        self.edits: weakref.WeakKeyDictionary[Proposal, Pass] = weakref.WeakKeyDictionary()
        #: What closing frees, last first.
        self.resources = contextlib.ExitStack()
        self.resources.callback(runtime.close)
        if self.checker:
            self.resources.callback(self.checker.release)
        self._finalizer = weakref.finalize(self, self.resources.close)
        #: Whether a newer session has taken over the journal. Views must then let go of this one.
        self.is_replaced = False
        self._depth = 0
        self._definitions = Definitions()
        #: A hash of the options that the session was opened with.
        self._options = ""
        self._requested: list[Pass] = []
        self._asked = Options()
        #: The name of a requested step that contradicts the journal's steps, and so is not offered.
        self._withheld = ""
        #: How the journal's steps differed from the options when it was opened.
        self._differences: set[str] = set()
        self._stopping = False

    def new_checker(self) -> Checker:
        """Return a checker that takes the model as it is now for the original."""
        from workbench.check.checker import Checker

        return Checker(self.model, self.runtime, self.given)

    @cached_property
    def explainer(self) -> Explainer:
        from workbench.session.explain.explainer import Explainer

        return Explainer(self.agenda, self.given)

    @property
    def is_open(self) -> bool:
        return not self.runtime.programs.closed

    def require_open(self) -> None:
        self.runtime.programs.require_open()

    def close(self) -> None:
        self._finalizer()

    def keep_journal(self, path: Path) -> None:
        """Resume from a journal, and write to it from now on. Nothing may have been decided yet."""
        journal = Journal(path, self.history)
        self.resources.callback(journal.close)
        journal.resume()
        self.resumed, self.waiting = len(self.history.steps), journal.waiting
        # The same call finds things as they were left. Another call's options apply from here on.
        is_same_call = journal.settings.get("options") == self._options
        names, known = journal.settings.get("passes", ()), self.explainer.known_passes
        with self.changing():
            self.journal = journal
            self._try_again(self._definitions.resume(journal.settings.get("definitions", {})))
            if is_same_call and all(name in known for name in names):
                self.set_passes(names)
            if self._asked.refixes_sizes(self.model):
                self._withhold("pin_shapes")
            if not is_same_call and not self.history.undone:
                self.make_requested()
            # Under one call, such a difference is a remedy that the user chose.
            is_same_target = journal.settings.get("target") == self.history.first_target
            if journal.settings.get("differs") or not (is_same_call and is_same_target):
                self._differences = set(self._asked.differences(self.history))
                with self.history.restoring_position():
                    self.history.goto(len(self.history.timeline))
                    self._differences.update(self._asked.differences(self.history))

    def _withhold(self, name: str) -> None:
        if name != self._withheld:
            self._withheld = name
            self.set_passes(self.passes)

    def start_over(self) -> None:
        with self.replacing_history():
            self._withhold("")
            self.make_requested()

    @property
    def options_warning(self) -> str:
        """A sentence on how the journal's steps make the model differ from what the call asks for, or ""."""
        found = self._asked.differences(self.history) if self._differences else ()
        clauses = "; ".join(clause for clause in found if clause in self._differences)
        return clauses and f"The journal's steps were made with other options than this call's: {clauses}."

    @contextlib.contextmanager
    def replacing_history(self) -> Iterator[None]:
        """Give the `with` block an empty history to fill. Unless it raises, nothing of the old one is left."""
        with self.deciding():
            with self.history.replacing():
                yield
            self.waiting, self._differences = (), set()

    @property
    def sources(self) -> Sources:
        """The files that the session was opened on."""
        weights = (file.path for file in self.model.folder.files.values() if file.unchanged)
        found = dict.fromkeys(weights, "the file of the model's weights")
        found |= dict.fromkeys(self.feed_files, "a file of this session's feeds")
        found |= {self._source: "this session's source model"} if self._source else {}
        return found | ({self.journal.path: "this session's journal"} if self.journal else {})

    def require_writable(self, path: str | os.PathLike[str], *, is_model: bool = False) -> None:
        """Refuse to overwrite a file that the session depends on. Only the model may take the place of its source."""
        refuse_overwriting_weights(self.model, path)
        refuse_overwriting(path, {p: what for p, what in self.sources.items() if not is_model or p != self._source})

    def save(self, path: str | os.PathLike[str]) -> None:
        self.require_writable(path, is_model=True)
        save(self.model, path)

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the lock during a change. Afterwards, write it to the journal and notify the observers."""
        calls: list[Callable[[], None]] = []
        try:
            with self.lock:
                self.require_open()
                before, self._depth = self.history.end, self._depth + 1
                try:
                    yield
                finally:
                    self._depth -= 1
                    if not self._depth:
                        calls = [*self.observers, *(self.listeners if self.history.end != before else ())]
                        if self.journal:
                            self.journal.write(self._journal_settings, self.waiting)
        finally:
            for call in calls:
                call()

    @property
    def _journal_settings(self) -> dict[str, object]:
        settings = self.settings
        lists = {"passes": list(settings.passes), "unrelated_axes": list(settings.unrelated_axes)}
        own = {"definitions": dict(self._definitions.hashes)} if self._definitions.hashes else {}
        return {"options": self._options, "target": settings.target, "differs": bool(self._differences), **lists, **own}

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
                    self._stop_waiting_at(self.history.steps[count:])

    def _stop_waiting_at(self, steps: Sequence[Step]) -> None:
        """To decide a site anew is to replace the decision that waits for it."""
        self.waiting = tuple(each for each in self.waiting if not any(each.is_at(step.proposal) for step in steps))

    def drop_waiting(self) -> None:
        with self.changing():
            self.waiting = ()

    @property
    def passes(self) -> tuple[Pass, ...]:
        """The user's passes, without the steps that were requested by an option."""
        return tuple(owner for owner in self.agenda.passes if owner not in self._requested)

    def set_passes(self, passes: catalogue.Passes) -> None:
        """A pass that is defined again takes the place of its earlier definition, and is tried where that failed."""
        with self.changing():
            requested = (owner for owner in self._requested if owner.name != self._withheld)
            given = with_successors(passes, self.passes) if isinstance(passes, list | tuple) else passes
            chosen = catalogue.resolve(given, self.passes)
            self.agenda.set_passes([*requested, *chosen])
            again = {owner.name: owner for owner in chosen}
            self.first_passes = tuple(p if p.is_shipped else again.get(p.name, p) for p in self.first_passes)
            self._try_again(self._definitions.note(chosen))

    def _try_again(self, names: Collection[str]) -> None:
        """Reopen the sites at which these passes failed their checks. What the user has rejected stays closed."""
        history, count = self.history, len(self.history.steps)
        for step in list(history.steps) if names else ():
            is_closed = step.pass_name in names and step.outcome == "rolled back"
            if is_closed and history.mark(step.pass_name, step.proposal.anchor) is step:
                history.record(Decision.REOPEN, step.proposal, False, NOTHING_TO_CHECK, len(history.steps) > count)
        if added := len(history.steps) - count:
            # The graph is as it was, so the undone steps can still be redone.
            history.undone[:] = [replace(step, number=step.number + added) for step in history.undone]

    def request(
        self,
        opset: int | None,
        shapes: Mapping[str, Sequence[int]] | None,
        freeze: bool | str | Sequence[str] = False,
        values: Mapping[str, object] | None = None,
    ) -> None:
        """Put the steps that options asked for ahead of all passes. One that is blocked stays pending."""
        chosen, narrowing = self.passes, []
        tensors = constant_inputs.fitting_values(values or {}, self.model)
        if frozen := [value for value in constant_inputs.to_freeze(freeze, self.model) if value not in tensors]:
            narrowing.append(constant_inputs.freeze(frozen))
        if shapes:
            narrowing.append(input_shapes.pin_shapes(input_shapes.fitting(shapes, self.model)))
        if tensors:
            narrowing.append(constant_inputs.set_values(tensors))
        constants = [(value.name, tensor.identity) for value, tensor in tensors.items()]
        fixed = {name: tuple(shape) for name, shape in (shapes or {}).items()}
        options = opset, fixed, [value.name for value in frozen], constants, [owner.name for owner in chosen]
        self._options = hashlib.sha256(ascii(options).encode()).hexdigest()
        given = {value.name: tensor for value, tensor in tensors.items()}
        self._asked = Options(opset, fixed, [value.name for value in frozen], given)
        self._requested = [] if opset is None else [raise_opset(opset)]
        self._requested += map(WithoutFailingBranches, narrowing)
        self.set_passes(chosen)

    def make_requested(self) -> None:
        """Make the steps that options asked for, as far as they are pending."""
        for requested in self._requested:
            if proposal := self.agenda.next([requested.name]):
                self.stepper.accept(proposal, whole=True)

    @property
    def forced_warning(self) -> str:
        """A sentence that names the steps that were kept although they failed, or "" if there is none."""
        forced = [step for step in self.history.steps if step.forced]
        if not forced:
            return ""
        names = some([f"{step.number} ({step.pass_name})" for step in forced])
        which = f"steps {names}, which failed their checks" if forced[1:] else f"step {names}, which failed its check"
        return f"The model includes {which}: {forced[0].check.reason}."

    @property
    def settings(self) -> Settings:
        axes, names = tuple(sorted(self.model.unrelated_axes)), tuple(owner.name for owner in self.passes)
        return Settings(str(self.history.first_target), self._asked.opset, axes, names)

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
            if self.journal:
                self.journal.note_check(checked)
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

    def later_decisions(self) -> list[Recorded]:
        """Describe the steps that can be redone."""
        return [Recorded.of(step, self.edits.get(step.proposal)) for step in reversed(self.history.undone)]

    def own_later_decisions(self) -> list[Recorded]:
        """Describe the undone steps that a run would not make by itself, such as rejections, remedies and edits.

        Forced steps are left out: a run never keeps a step that fails.
        """
        return [each for each in standing(self.later_decisions()) if not each.forced and self._is_own(each)]

    def _is_own(self, each: Recorded) -> bool:
        if each.decision is not Decision.ACCEPT:
            return True
        if each.pass_name in OPTION_STEPS and each.applied:
            # A remedy makes steps of the same passes as the options do, but asks for something else.
            requested = self.agenda.next([each.pass_name])
            return requested is None or requested.summary != each.summary
        return each.applied and (bool(each.waived) or each.pass_name == EDIT)

    def unkept_later_decisions(self) -> list[Recorded]:
        """Describe the undone steps that no run makes again: those that were forced, or whose pass is off."""
        on = {owner.name for owner in self.agenda.passes}
        applied = (each for each in self.later_decisions() if each.applied)
        return [each for each in applied if each.forced or not (each.pass_name in on or self._is_own(each))]

    def run_keeping(
        self,
        later: Sequence[Recorded],
        only: Collection[str] | None,
        until: Callable[[Proposal], bool] | None,
        stop_on_failure: bool,
        progress: bool,
    ) -> Run:
        """Run, and make these undone decisions and the waiting ones. Those that it does not come to go on waiting."""
        with self.changing():
            follower = self.follower([*later, *self.waiting]) if later or self.waiting else None
            try:
                return self.run(only, until, stop_on_failure, progress, follower)
            finally:
                # A run that made no step has left the undone ones in place.
                if follower:
                    self.waiting = tuple(d for d in follower.missed if not self.history.undone or d in self.waiting)

    def follower(self, decisions: Sequence[Recorded]) -> Follower:
        return Follower(self.agenda, self.stepper, self.explainer.known_passes, decisions)

    def rehearse(
        self, decisions: Sequence[Recorded], after: Sequence[Move] = (), tick: Callable[[], None] = lambda: None
    ) -> list[Recorded]:
        """Return the decisions that would find no site after these moves. Nothing is checked, and nothing changes."""
        history, unchecked = self.history, Stepper(self.history, None, CheckMode.OFF)
        with self.lock, history.temporary_steps():
            for move in after:
                history.record(move.decision, move.proposal, move.decision is Decision.ACCEPT, NOTHING_TO_CHECK)
            follower = Follower(self.agenda, unchecked, self.explainer.known_passes, decisions)
            while proposal := follower.next():
                unchecked.accept(proposal, whole=False)
                tick()
            return follower.missed

    def stop(self) -> None:
        """End a run between two steps. It may be called from any thread."""
        self._stopping = True

    def run(
        self,
        only: Collection[str] | None = None,
        until: Callable[[Proposal], bool] | None = None,
        stop_on_failure: bool = False,
        progress: bool = False,
        follower: Follower | None = None,
    ) -> Run:
        """Make the follower's decisions, and accept the proposals of the passes in `only`, by default of all."""
        with self.changing(), interrupts.deferred(self.stop), progress_bar("steps", progress) as tick:
            steps, self._stopping = self.history.steps, False
            first, before, stopped = len(steps), self.model.node_count, Stop.DONE
            bytes_before = current_bytes(self.model)

            def following() -> Proposal | None:
                count, proposal = len(steps), follower.next() if follower else None
                if len(steps) != count:
                    self.history.undone.clear()
                return proposal

            def propose() -> Proposal | None:
                nonlocal stopped
                if len(steps) > first:
                    tick(len(steps) - first, f"{steps[-1].pass_name}, {self.model.node_count} nodes")
                if stop_on_failure and len(steps) > first and steps[-1].outcome == "rolled back":
                    stopped = Stop.FAILURE
                elif self._stopping:
                    stopped = Stop.ASKED
                elif (proposal := following() or self.agenda.next(only)) is None:
                    stopped = Stop.DONE
                elif until and until(proposal):
                    stopped = Stop.BREAKPOINT
                else:
                    self.history.undone.clear()
                    return proposal
                return None

            check = self.stepper.run(propose)
            made, after = tuple(steps[first:]), self.model.node_count
            bytes_after = current_bytes(self.model)
            return Run(made, check, before, after, stopped, bytes_before=bytes_before, bytes_after=bytes_after)
