"""Builds the MIME bundle by which Jupyter displays a session."""

from __future__ import annotations

import sys
from typing import Any

from workbench.errors import WorkbenchError
from workbench.render.html.static import to_html
from workbench.render.pictures import dot
from workbench.session.session import Session, engine_of


def _in_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def bundle(session: Session) -> dict[str, Any]:
    """Return the widget, with static HTML for readers of the saved notebook and plain text for terminals."""
    data: dict[str, Any] = {"text/plain": repr(session)}
    if not _in_kernel():
        return data
    dot.warm_up()
    from workbench.widgets.widget import Workbench

    owners = (getattr(observer, "__self__", None) for observer in engine_of(session).observers)
    widget = next((owner for owner in owners if isinstance(owner, Workbench)), None) or Workbench(session)
    try:
        data["text/html"] = str(to_html(session))
    except WorkbenchError as error:
        # Return the widget anyway: it shows the error too, and lets the user switch off a pass that raises.
        data["text/plain"] += f"\n{error}"
    view = {"version_major": 2, "version_minor": 1, "model_id": widget.model_id}
    return data | {"application/vnd.jupyter.widget-view+json": view}
