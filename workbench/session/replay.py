"""Restores a session by replaying a trace on its model."""

from __future__ import annotations

import os
from typing import Any

from workbench.graph.io.load import ModelSource
from workbench.passes import catalogue
from workbench.session.session import Session, engine_of
from workbench.session.trace.read import Trace


def replay(model: ModelSource, trace: str | os.PathLike[str], **options: Any) -> Session:
    """Return a session in the state that a trace was saved in.

    `options` are those of `Session`, and apply to later steps.

    The recorded patches are applied as they are: no pass runs, and no code from the trace.
    """
    recorded = Trace(trace)
    settings, shipped = recorded.settings, {owner.name for owner in catalogue.PASSES}
    defaults: dict[str, Any] = {
        "passes": [name for name in settings.passes if name in shipped],
        "target": settings.target,
    }
    # These are steps, which come after the recorded ones.
    opset, shapes = options.pop("opset", None) or settings.opset, options.pop("shapes", None)
    freeze, values = options.pop("freeze", False), options.pop("values", None)
    session = Session(model, **(defaults | options))
    engine = engine_of(session)
    # A journal that has steps has gone on from this trace.
    if not engine.history.timeline:
        session.load_trace(trace)
    engine.request(opset, shapes, freeze, values)
    return session
