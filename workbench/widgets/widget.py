"""The anywidget class that shows a session. Python renders each part as HTML, and the browser sends back commands."""

from __future__ import annotations

import gc
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display

from workbench.render.markup import asset
from workbench.render.pictures import dot
from workbench.session.session import Session, engine_of
from workbench.widgets.desk import Desk
from workbench.widgets.stills import still, way_back
from workbench.widgets.tasks import stop_on_interrupt

_REPLACED = "A newer session has resumed from this one's journal. Go on in its widget, or run this cell again."


def _read_assets(*names: str) -> str:
    return "\n".join((Path(__file__).parent / "assets" / name).read_text(encoding="utf-8") for name in names)


class Workbench(anywidget.AnyWidget):
    # anywidget takes one module, and joining the files needs no build step.
    _esm = _read_assets("morph.js", "viewport.js", "commands.js", "connection.js", "widget.js")
    _css = "\n".join(
        [*map(asset, ("colours.css", "picture.css", "page.css")), _read_assets("controls.css", "frame.css")]
    )

    head = traitlets.Unicode().tag(sync=True)
    status = traitlets.Unicode().tag(sync=True)
    task = traitlets.Unicode().tag(sync=True)
    stage = traitlets.Unicode().tag(sync=True)
    side = traitlets.Unicode().tag(sync=True)
    #: Identifies the site on screen. The browser sends it along with each command.
    shown = traitlets.Unicode().tag(sync=True)
    #: The id of the latest finished command. The browser shows itself as busy until its own id arrives here.
    served = traitlets.Unicode().tag(sync=True)
    #: Why the widget takes no more commands, and what to do should the kernel be lost.
    ended = traitlets.Unicode().tag(sync=True)
    way_back = traitlets.Unicode().tag(sync=True)
    #: The id of the outputs that hold the widget's still.
    still_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, session: Session) -> None:
        dot.warm_up()
        #: None once the session has been replaced. ipywidgets keeps every widget, which must not keep the model.
        self._desk: Desk | None = Desk(session, self._publish, self._update_still)
        self._still: dict[str, Any] | None = None
        self._still_of: object = None
        super().__init__(layout={"width": "100%"}, way_back=way_back(session), **self._desk.main_parts())
        self.still_id = f"wb-still-{self.model_id}"
        self.on_msg(self._receive)
        engine_of(session).observers.append(self._session_changed)
        if kernel := getattr(get_ipython(), "kernel", None):
            stop_on_interrupt(kernel)
        self._desk.start()

    @classmethod
    def of(cls, session: Session) -> Workbench:
        """Return the session's one widget, which any number of outputs may show."""
        owners = (getattr(observer, "__self__", None) for observer in engine_of(session).observers)
        return next((owner for owner in owners if isinstance(owner, cls)), None) or cls(session)

    def close(self) -> None:
        desk, self._desk = getattr(self, "_desk", None), None
        if desk and not self.ended:
            desk.forget(self._session_changed)
        super().close()

    def _session_changed(self) -> None:
        if self._desk and self._desk.is_replaced:
            self._desk.view.tasks.stop()
            self._desk, self._still_of, self.ended = None, None, _REPLACED
            # The desk's thread may hold the model for a moment longer.
            sweep = threading.Timer(2, gc.collect)
            sweep.daemon = True
            sweep.start()
        elif self._desk:
            self._desk.session_changed()

    def _receive(self, _: object, message: dict[str, Any], buffers: object) -> None:
        if message.get("do") == "ping":
            self.send({"pong": True})
        elif self._desk:
            self._desk.receive(message)

    def _publish(self, parts: Mapping[str, str]) -> None:
        with self.hold_sync():
            for name, text in parts.items():
                setattr(self, name, str(text))

    # The still

    def _ipython_display_(self) -> None:
        view = {"version_major": 2, "version_minor": 1, "model_id": self.model_id}
        text = repr(self._desk.view.session) if self._desk else _REPLACED
        display({"text/plain": text, "application/vnd.jupyter.widget-view+json": view}, raw=True)
        if self._desk:
            self._still = still(self._desk.view.session, self.still_id)
            display(self._still, raw=True, display_id=self.still_id, metadata={"workbench": self.still_id})

    def _update_still(self) -> None:
        desk = self._desk
        if desk and self._still and self._still_of != (key := desk.progress_key) and key is not None:
            self._still_of, current = key, still(desk.view.session, self.still_id)
            if current != self._still:
                self._still, metadata = current, {"workbench": self.still_id}
                display(current, raw=True, display_id=self.still_id, metadata=metadata, update=True)
                # After the page is reloaded, Jupyter no longer knows which output that id belongs to.
                self.send({"still": current})
