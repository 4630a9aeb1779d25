"""Rejects the steps that some passes have made in a session, and keeps its other decisions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from workbench.errors import WorkbenchError
from workbench.ort.profiling.variants import decisions_of, fired, rejecting
from workbench.session.session import Session, engine_of
from workbench.session.trace.decisions import Recorded
from workbench.words import did_you_mean


def reject_passes(
    session: Session, names: Sequence[str], follow: Callable[[Sequence[Recorded]], list[Recorded]]
) -> list[Recorded]:
    """Go back to before these passes first fired, and have `follow` make the later decisions with theirs rejected.

    Return the decisions of other passes that found no site. After an error or Ctrl-C, the session is as it was.
    """
    engine = engine_of(session)
    history = engine.history
    with engine.changing():
        known = fired(history.steps)
        for name in names:
            if name not in known:
                raise WorkbenchError(f"The session has no accepted step of {name!r}.{did_you_mean(str(name), known)}")
        first, later = rejecting(decisions_of(engine, history.steps), names)
        count, timeline = len(history.steps), history.timeline
        try:
            history.goto(first)
            missed = follow(later)
        except BaseException:
            history.drop_to(first)
            history.undone[:] = reversed(timeline[len(history.steps) :])
            history.goto(count)
            raise
        return [each for each in missed if each.pass_name not in names]
