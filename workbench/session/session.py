"""The Session: one model, the passes to try on it, and the user's decisions."""

from __future__ import annotations

import contextlib
import enum
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from onnx import ModelProto

from workbench import display
from workbench.check.checker import Checker
from workbench.check.feeds import FeedSource, contradicted_axes, read_feeds
from workbench.check.verdict import Check, combined
from workbench.errors import RuleError, StaleError, WorkbenchError
from workbench.graph.load import ModelSource, load
from workbench.graph.save import replacing, save, to_proto
from workbench.passes import catalogue, interface
from workbench.passes.opset import raise_opset
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.protocol import Pass, Target
from workbench.rules.sites import Proposal
from workbench.session import interrupts, trace
from workbench.session.agenda import Agenda
from workbench.session.explanation import Explanation, Site
from workbench.session.history import Decision, History, Step
from workbench.session.inquiry import Inquiry
from workbench.session.progress import progress_bar
from workbench.session.stepper import NOT_CHECKED, NOTHING_TO_CHECK, CheckMode, Stepper
from workbench.worker.process import TIME_LIMIT
from workbench.worker.runtime import Runtime

_Path = str | os.PathLike[str]
_Choice = TypeVar("_Choice", bound=enum.StrEnum)


@dataclass(frozen=True, repr=False)
class Run:
    """What one call of `Session.run` did, and why it stopped."""

    steps: tuple[Step, ...]
    #: The model against the original.
    check: Check
    nodes_before: int
    nodes_after: int
    stopped: str

    def __repr__(self) -> str:
        return display.text(self)


def _choice(kind: type[_Choice], given: str, what: str) -> _Choice:
    if given not in list(kind):
        raise WorkbenchError(f"{what} is {' or '.join(repr(str(option)) for option in kind)}, not {given!r}.")
    return kind(given)


def _release(checker: Checker | None, runtime: Runtime) -> None:
    if checker:
        checker.release()
    runtime.close()


class Session:
    """Steps through the optimisation of one model. As the last line of a notebook cell, it is the workbench.

    model: a path, an onnx.ModelProto, bytes or ONNX text. The caller's object is never changed.
    passes: names of shipped passes and rules of your own, in the order to try them; by default all shipped ones.
    feeds: a dict of inputs, an .npz file, a test_data_set folder or a list of those; by default they are made up.
    opset: raise the opset to at least this, as the first step.
    target: "onnx" for standard operators alone, or "onnxruntime" to allow com.microsoft ones.
    check: "auto", "model" or "off".
    shapes: fix the shapes of inputs, by name, as a step.
    custom_ops: paths of custom operator libraries for onnxruntime.
    time_limit: seconds that one job in onnxruntime may take.
    """

    def __init__(
        self,
        model: ModelSource,
        passes: Sequence[str | Pass] | None = None,
        *,
        feeds: FeedSource | None = None,
        opset: int | None = None,
        target: str = "onnx",
        check: str = "auto",
        shapes: Mapping[str, Sequence[int]] | None = None,
        custom_ops: Sequence[_Path] = (),
        time_limit: float = TIME_LIMIT,
    ) -> None:
        self._mode = _choice(CheckMode, check, "check")
        first_target, chosen = _choice(Target, target, "target"), catalogue.resolve(passes)
        self._runtime = Runtime(custom_ops, time_limit)
        if self._mode is not CheckMode.OFF or passes is None:
            # The worker takes about as long to start as a model to load.
            self._runtime.worker.start()
        self._graph = load(model)
        self._given = read_feeds(feeds, self._graph)
        if unrelated := contradicted_axes(self._given, self._graph):
            self._graph.separate_axes(unrelated)
        self._checker = Checker(self._graph, self._runtime, self._given) if self._mode is not CheckMode.OFF else None
        self._finalizer = weakref.finalize(self, _release, self._checker, self._runtime)
        self._history = History(self._graph, first_target)
        self._agenda = Agenda(self._history, self._runtime, chosen)
        self._stepper = Stepper(self._history, self._checker)
        self._inquiry = Inquiry(self._agenda, self._given)
        self._requested: list[Pass] = []
        self._settings: dict[str, Any] = {"target": target}
        #: Held while the graph is read or changed, for views that work from other threads.
        self._lock = threading.RLock()
        self._observers: list[Callable[[], None]] = []
        self._stopping = False
        self.name = self._graph.folder.model_name or self._graph.proto.graph.name or "model"
        self.nodes_before = self._graph.node_count
        self._request(opset, shapes)
        for requested in self._requested:
            if proposal := self._agenda.next(requested.name):
                self._stepper.accept(proposal, whole=True)

    # Looking

    @property
    def model(self) -> ModelProto:
        """The model as it stands, as a new proto."""
        with self._lock:
            return to_proto(self._graph)

    @property
    def node_count(self) -> int:
        """Nodes other than Constant, those in If, Loop and Scan bodies included."""
        with self._lock:
            return self._graph.node_count

    @property
    def history(self) -> tuple[Step, ...]:
        """Every decision that stands, in order."""
        with self._lock:
            return tuple(self._history.steps)

    @property
    def passes(self) -> tuple[Pass, ...]:
        """The passes in the order in which they are tried. Assign names or passes to change them."""
        return tuple(owner for owner in self._agenda.passes if owner not in self._requested)

    @passes.setter
    def passes(self, passes: Sequence[str | Pass]) -> None:
        with self._changing():
            self._agenda.set_passes([*self._requested, *catalogue.resolve(passes, self.passes)])

    def propose(self) -> Proposal | None:
        """The next proposal, by the order of passes and then of nodes."""
        with self._lock:
            return self._agenda.next()

    def proposals(self) -> list[Proposal]:
        """All pending proposals. Accepting one may make others that overlap it stale."""
        with self._lock:
            self._agenda.advance()
            return self._agenda.known()

    def check(self) -> Check:
        """The model as it stands against the original."""
        with self._lock:
            self._require_open()
            return self._checker.whole() if self._checker else NOT_CHECKED

    # Deciding

    def accept(self, proposal: Proposal | None = None, force: bool = False) -> Step:
        """Apply and check a proposal, by default the next. A step that fails is rolled back, unless forced."""
        return self._accept(proposal, force, whole=True)

    def reject(self, proposal: Proposal | None = None) -> Step:
        """Skip a site for good, whatever else is rewritten."""
        with self._deciding():
            return self._history.record(Decision.REJECT, self._current(proposal), False, NOTHING_TO_CHECK)

    def undo(self) -> Step | None:
        """Take back the latest decision and give it, or None if there is none."""
        with self._changing():
            if not self._history.steps:
                return None
            self._history.goto(len(self._history.steps) - 1)
            return self._history.undone[-1]

    def redo(self) -> Step | None:
        with self._changing():
            if not self._history.undone:
                return None
            self._history.goto(len(self._history.steps) + 1)
            return self._history.steps[-1]

    def goto(self, count: int) -> None:
        """Undo or redo until this many decisions stand. 0 is the model as it was loaded."""
        with self._changing():
            last = len(self._history.steps) + len(self._history.undone)
            if not 0 <= count <= last:
                raise WorkbenchError(f"There is no step {count}: the history goes from 0 to {last}.")
            self._history.goto(count)

    def run(
        self,
        only: str | None = None,
        *,
        until: Callable[[Proposal], bool] | None = None,
        stop_on_failure: bool = False,
        progress: bool = True,
    ) -> Run:
        """Accept until nothing is left, or nothing of the pass named `only`.

        It stops before a proposal for which `until` is true. A long run shows a progress bar, and Ctrl-C ends it
        between two steps.
        """
        with self._changing(), interrupts.deferred(self._stop), progress_bar(self._history, progress) as tick:
            if only is not None and only not in (owner.name for owner in self._agenda.passes):
                raise WorkbenchError(f"This session has no pass {catalogue.resolve([only], self.passes)[0].name!r}.")
            steps, self._stopping = self._history.steps, False
            first, before, stopped = len(steps), self.node_count, ""

            def propose() -> Proposal | None:
                nonlocal stopped
                if stop_on_failure and len(steps) > first and not steps[-1].applied:
                    proposal, stopped = None, "a check failed"
                elif self._stopping:
                    proposal, stopped = None, "it was asked to"
                elif (proposal := self._agenda.next(only)) and until and until(proposal):
                    proposal, stopped = None, "it reached a breakpoint"
                else:
                    stopped = "nothing is left"
                if proposal:
                    self._history.undone.clear()
                return proposal

            check = self._stepper.run(propose, self._mode, tick)
            return Run(tuple(steps[first:]), check, before, self.node_count, stopped)

    # Asking why not

    def explain(self, pass_name: str | Pass | None = None, *, at: str | None = None) -> Explanation:
        """Every site of one pass or of all, ready or blocked; with `at`, those at the node or value of that name."""
        with self._lock:
            return self._inquiry.explain(pass_name, at, self._inquiry.node_named(at) if at is not None else None)

    def apply_remedy(self, site: Site) -> list[Step]:
        """Make the decisions of a site's remedy, as ordinary checked steps. The site is then ready to accept."""
        with self._deciding():
            now, remedy = self._inquiry.now(site), site.remedy
            if site.state is not self._graph.state or (remedy and remedy.moves[0].decision is not Decision.ACCEPT):
                remedy = self._inquiry.remedies([(site.owner, now)])[0]
            if remedy is None:
                raise WorkbenchError(f"This site has no remedy. {site.advice or 'It is ready.'}")
            steps = []
            for move in remedy.moves:
                if move.decision is Decision.ACCEPT:
                    steps.append(self._stepper.accept(move.proposal, whole=True))
                    if not steps[-1].applied:
                        break
                else:
                    steps.append(self._history.record(move.decision, move.proposal, False, NOTHING_TO_CHECK))
            return steps

    def waive(self, site: Site, blocker: Blocker | None = None, force: bool = False) -> Step:
        """Fire a rule despite a blocker, by default despite all, and let the check show the damage."""
        with self._deciding():
            now = self._inquiry.now(site)
            chosen = [b for b in now.blockers if blocker is None or (b.kind, b.node) == (blocker.kind, blocker.node)]
            if others := [b for b in now.blockers if b not in chosen]:
                raise WorkbenchError(f"The site has a further blocker. Lift it or waive all: {others[0].message}")
            try:
                finding = site.owner.examine(
                    now.anchor, self._agenda.context, [b for b in chosen if b.kind is not Kind.REJECTED]
                )
            except RuleError:
                finding = None
            if finding is None or finding.proposal is None:
                raise WorkbenchError(
                    f"No replacement can be built despite this blocker: {(chosen or site.blockers)[0].message}"
                )
            return self._stepper.accept(replace(finding.proposal, waived=tuple(chosen)), whole=True, force=force)

    # Keeping

    def save(self, path: _Path) -> None:
        """Write the model. The old file stays whole until the new one is."""
        with self._lock:
            save(self._graph, path)

    def save_trace(self, path: _Path) -> None:
        """Write the decisions as JSON, for `replay`. Large tensors go to a file beside it."""
        with self._lock:
            trace.save_trace(path, self._history, self._settings | {"passes": [owner.name for owner in self.passes]})

    def save_report(self, path: _Path) -> None:
        """Write one self-contained HTML file with the steps, their pictures and checks, and the blocked sites."""
        with self._lock:
            page = display.report(self)
        with replacing(path) as file:
            file.write(page.encode(errors="replace"))

    def close(self) -> None:
        """Free the worker and temporary files now, and not only when the session is collected."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session {self.name}: {len(self._history.steps)} steps, {self.nodes_before} → {self.node_count} nodes>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return display.live(self, **options)

    # The rest is for the package's own views and commands.

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            with self._lock:
                self._require_open()
                yield
        finally:
            for observer in list(self._observers):
                observer()

    @contextlib.contextmanager
    def _deciding(self) -> Iterator[None]:
        """A new decision ends the possibility of redoing."""
        with self._changing(), interrupts.deferred(lambda: None):
            count = len(self._history.steps)
            try:
                yield
            finally:
                if len(self._history.steps) > count:
                    self._history.undone.clear()

    def _request(self, opset: int | None, shapes: Mapping[str, Sequence[int]] | None) -> None:
        """Put the steps that the user asked for before all passes. One that is blocked stays pending."""
        chosen = self.passes
        self._requested = [raise_opset(opset)] if opset is not None else []
        self._requested += [interface.pin_shapes(interface.fitting(shapes, self._graph))] if shapes else []
        self._settings |= {"opset": opset, "unrelated_axes": sorted(self._graph.unrelated_axes)}
        self.passes = chosen

    def _require_open(self) -> None:
        if not self._finalizer.alive:
            raise WorkbenchError("This session is closed.")

    def _stop(self) -> None:
        self._stopping = True

    def _accept(self, proposal: Proposal | None, force: bool, whole: bool) -> Step:
        with self._deciding():
            return self._stepper.accept(self._current(proposal), whole, force)

    def _add_model_check(self, step: Step, check: Check) -> bool:
        """Give a step the verdict of a model check that ran in the background. False if it has been undone."""
        with self._changing():
            steps = self._history.steps
            stands = step.number <= len(steps) and steps[step.number - 1] is step
            if stands:
                steps[step.number - 1] = replace(step, check=combined(step.check.region, check))
            return stands

    def _current(self, proposal: Proposal | None) -> Proposal:
        """The proposal as it is for the present graph, provided that its site is still there."""
        if proposal is None:
            if (proposal := self._agenda.next()) is None:
                raise WorkbenchError("No proposal is pending. `explain()` says what holds the passes back.")
            return proposal
        if not isinstance(proposal, Proposal):
            raise WorkbenchError(
                f"Expected a proposal from `propose()` or `proposals()`, not {type(proposal).__name__}."
            )
        if proposal.state is self._graph.state:
            return proposal
        owner = self._inquiry.known_passes.get(proposal.pass_name)
        anchor = proposal.anchor and self._graph.nodes.get(proposal.anchor.id)
        same = anchor is None if proposal.anchor is None else anchor is not None and anchor.memo is proposal.anchor.memo
        finding = owner.look(anchor, self._agenda.context) if owner and same else None
        if finding is None or finding.proposal is None:
            raise StaleError(f"{proposal!r} is stale: its site has changed since, or is in another session. Ask again.")
        return finding.proposal
