"""Builds the still: a static view of a session that follows its widget, and is what a saved notebook shows."""

from __future__ import annotations

from typing import Any

from workbench.errors import WorkbenchError
from workbench.render.html.inline import faint, line
from workbench.render.html.static import to_html
from workbench.render.markup import Markup, tag
from workbench.session.session import Session, engine_of

#: Without its kernel, JupyterLab shows "model not found" in the widget's output, which is the one before the still.
_HIDE_ERROR = Markup(".jp-OutputArea-child:has(+ * > * > .wb-still):not(:has(.wb-widget)) { display: none }")


def way_back(session: Session) -> str:
    """Say what to do when the kernel is gone."""
    if engine_of(session).journal:
        return "Run the cell again to resume from the journal, which has every decision."
    return "Run the cell again to start anew. With journal= among its options, a session resumes where it stopped."


def still(session: Session, name: str) -> dict[str, Any]:
    """Return the MIME bundle of the still. A live widget hides the elements of the class `name`."""
    text = repr(session)
    try:
        engine = engine_of(session)
        with engine.lock:
            note = f"The workbench as it was last seen. It is disconnected from its kernel. {way_back(session)}"
            parts = [line(faint(note)), engine.forced_warning and line(tag("b", engine.forced_warning))]
            page = tag(f"div.wb-still.{name}", tag("style", _HIDE_ERROR), parts, Markup(to_html(session)))
    except WorkbenchError as error:
        # The widget shows the error too, and lets the user switch off a pass that raises.
        page = tag(f"div.wb-still.{name}", line(text), line(str(error)))
    return {"text/plain": text, "text/html": str(page)}
