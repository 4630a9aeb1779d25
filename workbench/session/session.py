"""Defines `Session`, the public interface for stepping through the optimisation of one model."""

from __future__ import annotations

import enum
import gc
import os
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from onnx import ModelProto

from workbench import display, words
from workbench.check.feeds.given import FeedSource, feed_files, read_feeds
from workbench.check.verdict import Check
from workbench.errors import WorkbenchError
from workbench.graph.io.files import replacing
from workbench.graph.io.load import ModelSource, load
from workbench.graph.io.save import to_proto
from workbench.graph.io.size import current_bytes
from workbench.graph.nodes import Node, Value
from workbench.passes import catalogue
from workbench.passes.catalogue import Passes
from workbench.rules.blockers import Blocker
from workbench.rules.findings import Proposal
from workbench.rules.protocol import Pass, Target
from workbench.rules.visit import Answer, Visitor
from workbench.session.activations import activations, value_named
from workbench.session.engine import Engine
from workbench.session.explain.blocked import blocked_sites
from workbench.session.explain.explanation import Explanation, Site
from workbench.session.extract import Extract, Piece, extract, nodes_of
from workbench.session.history import Decision, Step
from workbench.session.run import Run, Stop
from workbench.session.stepper import NOTHING_TO_CHECK, CheckMode
from workbench.session.trace.decisions import EDIT, Recorded
from workbench.session.trace.files import read_decisions
from workbench.session.trace.journal import Content, Journal
from workbench.session.trace.read import Trace
from workbench.session.trace.write import save_trace
from workbench.worker.client import Runtime
from workbench.worker.process import TIME_LIMIT

if TYPE_CHECKING:
    from workbench.session.explain.attempt import Attempt

_Path = str | os.PathLike[str]
_Choice = TypeVar("_Choice", bound=enum.StrEnum)
_SITE = "one site of an explanation, such as `explain()[0]`"

#: The session that has each journal open in this process.
_journalled: weakref.WeakValueDictionary[Path, Session] = weakref.WeakValueDictionary()


class _Next(enum.Enum):
    """The default argument that means the next proposal.

    None cannot serve, since it is the proposal of a blocked site.
    """

    PROPOSAL = enum.auto()

    def __repr__(self) -> str:
        return "the next"


def _choice(kind: type[_Choice], given: str, what: str) -> _Choice:
    if given not in list(kind):
        raise WorkbenchError(f"{what} is {' or '.join(repr(str(option)) for option in kind)}, not {given!r}.")
    return kind(given)


def _require(given: object, kind: Any, what: str) -> None:
    if not isinstance(given, kind):
        raise WorkbenchError(f"Expected {what}, not {type(given).__name__}.")


def _name_of(at: str | Node | Value) -> str:
    _require(at, str | Node | Value, "a node, a value, or the name of one for `at`")
    return at.label if isinstance(at, Node) else at.name if isinstance(at, Value) else at


class Session:
    """Steps through the optimisation of one model. As the last line of a notebook cell, it shows the widget.

    model: a path, an onnx.ModelProto, bytes or ONNX text. The caller's object is never changed.
    passes: names of shipped passes and rules of your own, in the order to try them; by default all shipped ones.
    feeds: a dict of inputs, an .npz file, a test_data_set folder or a list of those; by default they are made up.
    opset: raise the opset to at least this, as the first step.
    target: "onnx" for standard operators alone, or "onnxruntime" to allow com.microsoft ones.
    check: "auto", "model" or "off".
    shapes: fix the shapes of inputs, by name, as a step.
    freeze: make constants of the initializers that are also inputs, all or those named, as a step.
    values: replace inputs by these constants, by name, as a step.
    skip: passes to leave out.
    custom_ops: paths of custom operator libraries for onnxruntime.
    time_limit: seconds that one job in onnxruntime may take.
    python: the path of another interpreter, whose onnxruntime is then the one that runs and is asked.
    journal: a file that gets each decision as it is made. If it exists, the session resumes where it ends.
    """

    def __init__(
        self,
        model: ModelSource,
        passes: Passes | None = None,
        *,
        feeds: FeedSource | None = None,
        opset: int | None = None,
        target: str = "onnx",
        check: str = "auto",
        shapes: Mapping[str, Sequence[int]] | None = None,
        custom_ops: Sequence[_Path] = (),
        time_limit: float = TIME_LIMIT,
        python: _Path | None = None,
        freeze: bool | Sequence[str] = False,
        values: Mapping[str, Any] | None = None,
        skip: Passes | None = None,
        journal: _Path | None = None,
    ) -> None:
        mode, first_target = _choice(CheckMode, check, "check"), _choice(Target, target, "target")
        chosen = catalogue.without(catalogue.resolve(passes), skip or ())
        runtime = Runtime(custom_ops, time_limit, python)
        if mode is not CheckMode.OFF or passes is None:
            # The worker takes about as long to start as a model to load.
            runtime.worker.start()
        loaded = load(model)
        self.name = path.name if (path := loaded.folder.model_path) else loaded.proto.graph.name or "model"
        self.nodes_before = loaded.node_count
        self.bytes_before = current_bytes(loaded)
        engine = Engine(loaded, runtime, read_feeds(feeds, loaded), chosen, first_target, mode)
        self._own_engine: Engine | None = engine
        engine.feed_files = list(feed_files(feeds))
        engine.request(opset, shapes, freeze, values)
        if journal is None:
            engine.make_requested()
        else:
            self._open_journal(journal)
            if warning := engine.options_warning:
                advice = "`start_over()` discards them and applies this call's options. Another journal keeps both."
                warnings.warn(f"{warning} {advice}", stacklevel=2)

    def _open_journal(self, given: _Path) -> None:
        engine = self._engine
        try:
            _require(given, str | os.PathLike, "a path for `journal`")
            path = Journal.locate(given)
            if earlier := _journalled.get(path):
                Content(path).require_model(engine.model.fingerprint)
                earlier._give_way()
                # A graph is full of cycles, and its weights do not count toward the collector's thresholds.
                gc.collect()
            engine.keep_journal(path)
        except BaseException:
            # A traceback keeps this session alive, which must not keep the journal locked.
            engine.close()
            raise
        _journalled[path] = self

    def _give_way(self) -> None:
        """Close. A session that a notebook has shown also lets go of its model, as the notebook never lets go of it."""
        if engine := self._own_engine:
            engine.stop()
            with engine.lock:
                engine.close()
                engine.is_replaced = True
            if observers := list(engine.observers):
                self._own_engine = None
                for observer in observers:
                    observer()

    @property
    def _engine(self) -> Engine:
        if self._own_engine is None:
            raise WorkbenchError("This session is closed: a newer one has resumed from its journal. Use that one.")
        return self._own_engine

    # Looking

    @property
    def model(self) -> ModelProto:
        """The current model, as a new proto."""
        with self._engine.lock:
            return to_proto(self._engine.model)

    @property
    def node_count(self) -> int:
        """The number of nodes other than Constant, including those in If, Loop and Scan bodies."""
        with self._engine.lock:
            return self._engine.model.node_count

    @property
    def byte_count(self) -> int:
        """The bytes of the model's constants: its initializers and Constant nodes, also those in data files."""
        with self._engine.lock:
            return current_bytes(self._engine.model)

    @property
    def history(self) -> tuple[Step, ...]:
        """The steps in order, without those that were undone."""
        with self._engine.lock:
            return tuple(self._engine.history.steps)

    @property
    def passes(self) -> tuple[Pass, ...]:
        """The passes in the order in which they are tried. Assign names or passes to change them.

        A pass that is defined again takes the place of the old one of its name, and is tried where that one failed.
        """
        return self._engine.passes

    @passes.setter
    def passes(self, passes: Passes) -> None:
        self._engine.set_passes(passes)

    def propose(self) -> Proposal | None:
        """Return the next proposal, by the order of passes and then of nodes, or None if none is pending."""
        with self._engine.lock:
            return self._engine.agenda.next()

    def proposals(self) -> list[Proposal]:
        """Return all pending proposals. Accepting one may make others that overlap it stale."""
        with self._engine.lock:
            self._engine.agenda.advance()
            return self._engine.agenda.known()

    def check(self) -> Check:
        """Run the current model and the original, and compare their outputs."""
        return self._engine.check()

    def activation(self, name: str) -> Any:
        """Return the array that a value of the current model holds on the first feed. A node stands for its output."""
        _require(name, str, "the name of a value")
        with self._engine.lock:
            return activations(self._engine, [value_named(self._engine, name)])[0]

    def extract(self, piece: Piece) -> Extract:
        """Cut out a site, a proposal's site or the named nodes, as a model that runs alone on its real inputs."""
        with self._engine.lock:
            return extract(self._engine, nodes_of(self._engine, piece))

    def observe(self, callback: Callable[[Session], object]) -> Callable[[], None]:
        """Call `callback(session)` after each decision, run, undo and redo. Return a function that ends this."""
        _require(callback, Callable, "a function of the session")
        listeners, session = self._engine.listeners, weakref.ref(self)

        def listener() -> None:
            if alive := session():
                callback(alive)

        listeners.append(listener)
        return lambda: listeners.remove(listener) if listener in listeners else None

    def widget(self) -> Any:
        """Return the session's widget, an `ipywidgets.Widget` that can go into a layout of your own."""
        return display.widget(self)

    def to_graphviz(self, colour: str | None = None) -> Any:
        """Return the model as a `graphviz.Digraph`. `colour` is as for `to_svg`."""
        return Picture(self, colour).to_graphviz()

    def to_svg(self, colour: str | None = None) -> str:
        """Return the model as the text of an SVG file. `colour` may be "time", "error" or "bytes"."""
        return Picture(self, colour).to_svg()

    # Deciding

    def accept(
        self, proposal: Proposal | _Next | None = _Next.PROPOSAL, *, force: bool = False, whole: bool = True
    ) -> Step:
        """Apply and check a proposal, by default the next. A step that fails is rolled back, unless forced.

        With `whole=False`, only the changed nodes are checked, and not the whole model.
        """
        with self._engine.deciding():
            return self._engine.stepper.accept(self._chosen(proposal), whole=whole, force=force)

    def reject(self, proposal: Proposal | _Next | None = _Next.PROPOSAL) -> Step:
        """Reject a proposal, by default the next. From then on no pass makes its rewrite, alone or in a larger one."""
        with self._engine.deciding():
            return self._engine.history.record(Decision.REJECT, self._chosen(proposal), False, NOTHING_TO_CHECK)

    def reject_all(self, only: Passes) -> list[Step]:
        """Reject every pending proposal of these passes. One `undo` takes it all back."""
        engine, steps = self._engine, list[Step]()
        with engine.deciding():
            names = self._own(only)
            while proposal := engine.agenda.next(names):
                steps.append(engine.history.record(Decision.REJECT, proposal, False, NOTHING_TO_CHECK, bool(steps)))
        return steps

    def edit(self, name: str, function: Callable[..., Answer], *, force: bool = False) -> Step:
        """Make a one-off change at a node, as a checked step. `function(node)` answers as a `@visit` pass does."""
        _require(name, str, "the name of a node")
        _require(function, Callable, "a function of a node")
        engine = self._engine
        with engine.deciding():
            owner, node = Visitor(function, (), False, EDIT), nodes_of(engine, name)[0]
            finding = owner.look(node, engine.agenda.context)
            if finding is None or finding.proposal is None:
                why = " ".join(b.message for b in finding.blockers) if finding else "The function returned None."
                raise WorkbenchError(f"The edit at {node.label!r} changed nothing. {why}")
            engine.edits[finding.proposal] = owner
            return engine.stepper.accept(finding.proposal, whole=True, force=force)

    def follow(
        self,
        trace: _Path | Sequence[Recorded],
        *,
        until: Callable[[Proposal], bool] | None = None,
        progress: bool = True,
    ) -> list[Recorded]:
        """Make the decisions of a trace or a journal, by pass and site name. Return those that found no site.

        The model may be another export than the one that they were made on. Each step is made afresh, and checked.
        `trace` may also be decisions that an earlier call returned. `until` and `progress` are as in `run`.
        """
        _require(trace, str | os.PathLike | list | tuple, "the path of a trace")
        decisions = read_decisions(trace) if isinstance(trace, str | os.PathLike) else trace
        for decision in decisions:
            _require(decision, Recorded, "decisions that `follow` has returned")
        with self._engine.changing():
            follower = self._engine.follower(decisions)
            self._engine.run((), until, False, progress, follower)
            return follower.missed

    def load_trace(self, path: _Path) -> None:
        """Replace the history by that of a trace of this model, as `replay` would give it."""
        trace, history = Trace(path), self._engine.history
        trace.require_model(history.model)
        with self._engine.replacing_history():
            if trace.settings.unrelated_axes:
                history.model.separate_axes(trace.settings.unrelated_axes)
            trace.play(history)

    def start_over(self) -> None:
        """Discard every decision, also in the journal, and make the steps that the options ask for again."""
        self._engine.start_over()

    def _own(self, only: Passes) -> set[str]:
        own = self._engine.agenda.passes
        chosen = catalogue.resolve(only, own)
        if foreign := [owner.name for owner in chosen if owner not in own]:
            raise WorkbenchError(f"This session has no pass {foreign[0]!r}. Add it to its `passes` first.")
        return {owner.name for owner in chosen}

    def _chosen(self, proposal: Proposal | _Next | None) -> Proposal:
        found = self._engine.agenda.next() if proposal is _Next.PROPOSAL else proposal
        if found is None:
            cause = (
                "No proposal is pending"
                if proposal
                else "The proposal is None: none is pending, or its site is blocked"
            )
            raise WorkbenchError(f"{cause}. `explain()` says why the passes do not fire.")
        _require(found, Proposal, "a proposal from `propose()` or `proposals()`")
        return self._engine.current(found)

    def undo(self) -> Step | None:
        """Undo the latest step and return it, or return None if there is none."""
        history = self._engine.history
        with self._engine.changing():
            if not history.steps:
                return None
            history.goto(len(history.steps) - 1)
            while history.steps and history.undone[-1].joined:
                history.goto(len(history.steps) - 1)
            return history.undone[-1]

    def redo(self) -> Step | None:
        """Redo the step that was undone last and return it, or return None if there is none."""
        history = self._engine.history
        with self._engine.changing():
            if not history.undone:
                return None
            history.goto(len(history.steps) + 1)
            while history.undone and history.undone[-1].joined:
                history.goto(len(history.steps) + 1)
            return history.steps[-1]

    def goto(self, count: int) -> None:
        """Undo or redo until the history has this many steps. 0 is the model as it was loaded."""
        with self._engine.changing():
            last = len(self._engine.history.steps) + len(self._engine.history.undone)
            if count not in range(last + 1):
                raise WorkbenchError(f"There is no step {count!r}: the history goes from 0 to {last}.")
            self._engine.history.goto(count)

    def run(
        self,
        only: Passes | None = None,
        *,
        until: Callable[[Proposal], bool] | None = None,
        stop_on_failure: bool = False,
        progress: bool = True,
        keep_later: bool = False,
    ) -> Run:
        """Accept proposals until none is left, from all passes or from those in `only`.

        It stops before a proposal for which `until` is true. A long run shows a progress bar, and Ctrl-C ends it
        between two steps. With `keep_later`, the rejections, waivers, remedies and edits among the undone steps are
        made again where their sites come up, in this run or a later one.
        """
        _require(until, Callable | None, "a function of a proposal for `until`")
        engine, names = self._engine, None if only is None else self._own(only)
        with engine.changing():
            kept, unkept = (engine.own_later_decisions(), engine.unkept_later_decisions()) if keep_later else ([], [])
            run = engine.run_keeping(kept, names, until, stop_on_failure, progress)
            run = replace(run, waiting=engine.waiting, dropped=() if engine.history.undone else tuple(unkept))
            return replace(run, held_back=blocked_sites(engine.agenda, names)) if run.stopped is Stop.DONE else run

    # Asking why not

    def explain(self, only: Passes | None = None, *, at: str | Node | Value | None = None) -> Explanation:
        """List the ready and blocked sites of all passes, or of those in `only`.

        With `at`, list only the sites at that node or value.
        """
        name, explainer = None if at is None else _name_of(at), self._engine.explainer
        with self._engine.lock:
            named = () if only is None else catalogue.resolve(only, self._engine.agenda.passes)
            return explainer.explain(named, name, None if name is None else explainer.node_named(name))

    def attempt(self, which: str | Pass, *, at: str | Node | Value) -> Attempt:
        """Return what one pass does at one node, comparison by comparison, however far the node is from a match."""
        _require(which, str | Pass, "one pass, or its name")
        with self._engine.lock:
            (owner,) = catalogue.resolve(which, self._engine.agenda.passes)
            return self._engine.explainer.attempt(owner, _name_of(at))

    def apply_remedy(self, site: Site) -> list[Step]:
        """Make the decisions of a site's remedy, as ordinary checked steps. A site that is ready by now needs none."""
        _require(site, Site, _SITE)
        with self._engine.deciding():
            return self._engine.play(self._engine.explainer.moves(site))

    def waive(self, site: Site, blocker: Blocker | None = None, *, force: bool = False) -> Step:
        """Fire a rule in spite of one blocker, by default of all. The check then shows whether results change."""
        _require(site, Site, _SITE)
        _require(blocker, Blocker | None, "one of the site's blockers")
        with self._engine.deciding():
            return self._engine.stepper.accept(
                self._engine.explainer.waived_proposal(site, blocker), whole=True, force=force
            )

    # Keeping

    def save(self, path: _Path) -> None:
        """Save the model. An existing file is replaced only once the new one is completely written.

        If the model includes a step that failed its check, a warning says so.
        """
        with self._engine.lock:
            self._engine.save(path)
            if warning := self._engine.forced_warning:
                warnings.warn(warning, stacklevel=2)

    def save_trace(self, path: _Path) -> None:
        """Write the decisions as JSON, for `replay`. Large tensors go to a file beside it."""
        with self._engine.lock:
            self._engine.require_writable(path)
            save_trace(path, self._engine.history, self._engine.settings)

    def save_report(self, path: _Path) -> None:
        """Write one self-contained HTML file with the steps, their pictures and checks, and the blocked sites."""
        with self._engine.lock:
            self._engine.require_writable(path)
            page = display.report(self)
        with replacing(path) as file:
            file.write(page.encode(errors="replace"))

    def close(self) -> None:
        """Release the worker and the temporary files now, instead of when the session is garbage collected."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._own_engine is None:
            return f"<Session {self.name}: replaced by a newer one>"
        steps = words.count(len(self.history), "step")
        return f"<Session {self.name}: {steps}, {self.nodes_before} → {self.node_count} nodes>"

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return display.live(self)

    def _ipython_display_(self) -> None:
        display.show(self)


@dataclass(frozen=True)
class Picture(display.Drawable):
    """A session's model, plain or coloured by a cost of its nodes."""

    session: Session
    colour: str | None


def engine_of(session: Session) -> Engine:
    """Return a session's engine, for the package's own views and commands."""
    _require(session, Session, "a Session")
    return session._engine
