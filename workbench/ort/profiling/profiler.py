"""Implements `profile`, which says where a session's model spends its time, and what each pass did to that time."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from workbench import display
from workbench.errors import WorkbenchError
from workbench.graph.model import Model
from workbench.ort.profiling.comparison import Comparison
from workbench.ort.profiling.costs import Costs
from workbench.ort.profiling.measuring import feed_shapes, measure_nodes, timing
from workbench.ort.profiling.pass_times import Stopwatch, time_passes
from workbench.ort.profiling.records import Inserted, NodeTime, PassTime
from workbench.ort.profiling.rejection import reject_passes
from workbench.ort.profiling.variants import fired
from workbench.session.progress import progress_bar
from workbench.session.session import Session, engine_of
from workbench.session.trace.decisions import Recorded

#: Seconds for one comparison, unless the user says otherwise.
SECONDS = 1.5

_latest: weakref.WeakKeyDictionary[Session, Profile] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class Profile(display.Drawn):
    """The times of one state of a session."""

    name: str
    version: str
    #: The shapes of the inputs that it was measured on, and whether the workbench made those up.
    shapes: Mapping[str, tuple[int, ...]]
    is_feed_made_up: bool
    #: The current model against the model as loaded. None if no step has changed it.
    overall: Comparison | None
    #: In the order in which they first fired.
    passes: tuple[PassTime, ...]
    #: Why a pass that fired is not among those.
    unmeasured: Mapping[str, str]
    #: Slowest first.
    nodes: tuple[NodeTime, ...]
    inserted: tuple[Inserted, ...]
    costs: Costs
    _session: weakref.ref[Session]

    @property
    def node_seconds(self) -> float:
        return sum(entry.seconds for entry in self.nodes)

    def reject(self, *names: str) -> list[Recorded]:
        """Turn the session's accepted steps of these passes into rejections, and make its later decisions again.

        Return the decisions of other passes that find no site any more.
        """
        session = self._session()
        if session is None:
            raise WorkbenchError("The session of this profile is gone. Keep it in a variable to reject a pass.")
        if not names:
            raise WorkbenchError('Name the passes to reject, as in `reject("swish")`.')
        return reject_passes(session, names, session.follow)

    def to_json(self) -> dict[str, Any]:
        overall = self.overall
        return {
            "onnxruntime": self.version,
            "shapes": self.shapes,
            "overall": overall
            and {"before": overall.before, "after": overall.after}
            | {"ratio": overall.ratio, "verdict": overall.verdict, "noise": overall.noise},
            "passes": [entry.to_json() for entry in self.passes],
            "unmeasured": [{"pass": name, "reason": reason} for name, reason in self.unmeasured.items()],
            "inserted": [entry.to_json() for entry in self.inserted],
            "nodes": [entry.to_json() for entry in self.nodes],
        }

    def __repr__(self) -> str:
        return display.text(self)


def require_seconds(seconds: float) -> None:
    if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise WorkbenchError(f"The time for a pass is a number of seconds above 0, not {seconds!r}.")


def profile(session: Session, *, seconds: float = SECONDS, progress: bool = True) -> Profile:
    """Time each node of the current model, and the model with and without each pass that has fired.

    The session stays as it is. Everything is measured on its first feed, on one thread with onnxruntime's optimizer on.

    seconds: about how long to measure each pass. More lowers the noise. A large model needs longer in any case.
    """
    trials = itertools.count()
    with progress_bar("trials", progress) as tick:
        return profile_reporting(session, seconds, lambda what, _: tick(next(trials), what))


def profile_reporting(session: Session, seconds: float, report: Callable[[str, float], None]) -> Profile:
    """Like `profile`. `report` is told what is being timed and which share is done, and may raise to end the work."""
    engine = engine_of(session)
    require_seconds(seconds)
    with engine.lock, timing(engine) as (experiments, feed):
        model, names, begun = engine.model, fired(engine.history.steps), dict[str, int]()

        def tick(what: str) -> None:
            report(what, begun.setdefault(what, len(begun)) / (len(names) + 1))

        times, costs = measure_nodes(engine, experiments, feed)
        watch, overall = Stopwatch(experiments, feed, seconds, tick), None
        if names:
            paths = (experiments.files.put(each) for each in (Model(model.proto, model.folder), model))
            overall = watch.compare("all steps", *paths)
        passes, unmeasured = time_passes(engine, watch) if names else ([], {})
        found = _latest[session] = Profile(
            session.name,
            experiments.version,
            feed_shapes(feed),
            not engine.given,
            overall,
            tuple(passes),
            unmeasured,
            times.nodes,
            times.inserted,
            costs,
            weakref.ref(session),
        )
        return found


def known_profile(session: Session) -> Profile | None:
    """Return the session's latest profile, unless the model has changed since."""
    found = _latest.get(session)
    return found if found and found.costs.is_current else None
