"""Displays a session in Jupyter, and as text in a terminal, where it must not load ipywidgets."""

from __future__ import annotations

import sys
from typing import Any

from workbench import display
from workbench.errors import WorkbenchError
from workbench.session.session import Session
from workbench.widgets.stills import still


def _widget(session: Session) -> Any:
    """Return the session's widget, or None outside a kernel and for a session that has been replaced."""
    ipython = sys.modules.get("IPython")
    try:
        return display.widget(session) if ipython and hasattr(ipython.get_ipython(), "kernel") else None
    except WorkbenchError:
        return None


def show(session: Session) -> None:
    from IPython.display import publish_display_data

    if widget := _widget(session):
        widget._ipython_display_()
    else:
        publish_display_data({"text/plain": repr(session)})


def bundle(session: Session) -> dict[str, Any]:
    """Return the widget and its still as one output, for callers that cannot show two. That still is never updated."""
    widget = _widget(session)
    if widget is None:
        return {"text/plain": repr(session)}
    view = {"version_major": 2, "version_minor": 1, "model_id": widget.model_id}
    return still(session, widget.still_id) | {"application/vnd.jupyter.widget-view+json": view}
