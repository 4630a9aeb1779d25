"""A session from a trace."""

from __future__ import annotations

import os
from typing import Any

from workbench.graph.load import ModelSource
from workbench.passes import catalogue
from workbench.session.session import Session
from workbench.session.trace import Trace


def replay(model: ModelSource, trace: str | os.PathLike[str], **options: Any) -> Session:
    """A session in the state that a trace was saved in. `options` are those of `Session`, for what comes after.

    The recorded patches are applied as they are: no pass runs, and no code from the trace.
    """
    recorded = Trace(trace)
    settings, shipped = recorded.settings, {owner.name for owner in catalogue.PASSES}
    try:
        passes, target = [name for name in settings["passes"] if name in shipped], str(settings["target"])
        unrelated = [str(name) for name in settings["unrelated_axes"]]
        opset = options.pop("opset", None) or settings["opset"]
    except (KeyError, TypeError):
        raise recorded.damaged("its settings are incomplete") from None
    shapes = options.pop("shapes", None)
    session = Session(model, **{"passes": passes, "target": target, **options})
    if unrelated:
        session._graph.separate_axes(unrelated)
    recorded.play(session._history)
    session._request(opset, shapes)
    return session
