"""Defines `Session`, the public interface for stepping through the optimisation of one model."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

from onnx import ModelProto

from workbench import display, words
from workbench.check.feeds.given import FeedSource, read_feeds
from workbench.check.verdict import Check
from workbench.errors import WorkbenchError
from workbench.graph.io.files import replacing
from workbench.graph.io.load import ModelSource, load
from workbench.graph.io.save import refuse_overwriting_weights, save, to_proto
from workbench.graph.nodes import Node, Value
from workbench.passes import catalogue
from workbench.passes.catalogue import Passes
from workbench.rules.blockers import Blocker
from workbench.rules.findings import Proposal
from workbench.rules.protocol import Pass, Target
from workbench.session.engine import Engine
from workbench.session.explain.explanation import Explanation, Site
from workbench.session.history import Decision, Step
from workbench.session.run import Run
from workbench.session.stepper import NOTHING_TO_CHECK, CheckMode
from workbench.session.trace.write import save_trace
from workbench.worker.client import Runtime
from workbench.worker.process import TIME_LIMIT

_Path = str | os.PathLike[str]
_Choice = TypeVar("_Choice", bound=enum.StrEnum)
_SITE = "one site of an explanation, such as `explain()[0]`"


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
        engine = self._engine = Engine(loaded, runtime, read_feeds(feeds, loaded), chosen, first_target, mode)
        for requested in engine.request(opset, shapes, freeze, values):
            if proposal := engine.agenda.next([requested.name]):
                engine.stepper.accept(proposal, whole=True)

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
    def history(self) -> tuple[Step, ...]:
        """The steps in order, without those that were undone."""
        with self._engine.lock:
            return tuple(self._engine.history.steps)

    @property
    def passes(self) -> tuple[Pass, ...]:
        """The passes in the order in which they are tried. Assign names or passes to change them."""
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

    # Deciding

    def accept(self, proposal: Proposal | _Next | None = _Next.PROPOSAL, *, force: bool = False) -> Step:
        """Apply and check a proposal, by default the next. A step that fails is rolled back, unless forced."""
        with self._engine.deciding():
            return self._engine.stepper.accept(self._chosen(proposal), whole=True, force=force)

    def reject(self, proposal: Proposal | _Next | None = _Next.PROPOSAL) -> Step:
        """Reject a proposal, by default the next. Its site is not proposed again, whatever else is rewritten."""
        with self._engine.deciding():
            return self._engine.history.record(Decision.REJECT, self._chosen(proposal), False, NOTHING_TO_CHECK)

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
            return history.undone[-1]

    def redo(self) -> Step | None:
        """Redo the step that was undone last and return it, or return None if there is none."""
        history = self._engine.history
        with self._engine.changing():
            if not history.undone:
                return None
            history.goto(len(history.steps) + 1)
            return history.steps[-1]

    def goto(self, count: int) -> None:
        """Undo or redo until the history has this many steps. 0 is the model as it was loaded."""
        with self._engine.changing():
            last = len(self._engine.history.timeline)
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
    ) -> Run:
        """Accept proposals until none is left, from all passes or from those in `only`.

        It stops before a proposal for which `until` is true. A long run shows a progress bar, and Ctrl-C ends it
        between two steps.
        """
        _require(until, Callable | None, "a function of a proposal for `until`")
        own = self._engine.agenda.passes
        chosen = None if only is None else catalogue.resolve(only, own)
        if foreign := [owner.name for owner in chosen or () if owner not in own]:
            raise WorkbenchError(f"This session has no pass {foreign[0]!r}. Add it to its `passes` first.")
        names = None if chosen is None else {owner.name for owner in chosen}
        return self._engine.run(names, until, stop_on_failure, progress)

    # Asking why not

    def explain(self, only: Passes | None = None, *, at: str | Node | Value | None = None) -> Explanation:
        """List the ready and blocked sites of all passes, or of those in `only`.

        With `at`, list only the sites at that node or value.
        """
        _require(at, str | Node | Value | None, "a node, a value, or the name of one for `at`")
        name = at.label if isinstance(at, Node) else at.name if isinstance(at, Value) else at
        explainer = self._engine.explainer
        with self._engine.lock:
            named = () if only is None else catalogue.resolve(only, self._engine.agenda.passes)
            return explainer.explain(named, name, None if name is None else explainer.node_named(name))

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
        """Save the model. An existing file is replaced only once the new one is completely written."""
        with self._engine.lock:
            refuse_overwriting_weights(self._engine.model, path)
            save(self._engine.model, path)

    def save_trace(self, path: _Path) -> None:
        """Write the decisions as JSON, for `replay`. Large tensors go to a file beside it."""
        with self._engine.lock:
            refuse_overwriting_weights(self._engine.model, path)
            save_trace(path, self._engine.history, self._engine.settings)

    def save_report(self, path: _Path) -> None:
        """Write one self-contained HTML file with the steps, their pictures and checks, and the blocked sites."""
        with self._engine.lock:
            refuse_overwriting_weights(self._engine.model, path)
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
        steps = words.count(len(self.history), "step")
        return f"<Session {self.name}: {steps}, {self.nodes_before} → {self.node_count} nodes>"

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return display.live(self)


def engine_of(session: Session) -> Engine:
    """Return a session's engine, for the package's own views and commands."""
    _require(session, Session, "a Session")
    return session._engine
