"""The anywidget class that shows a session. Python renders each part as HTML, and the browser sends back commands."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from workbench.errors import WorkbenchError
from workbench.render.markup import Markup, asset
from workbench.session.session import Session, engine_of
from workbench.widgets.actions import Actions
from workbench.widgets.background_checks import ModelChecks
from workbench.widgets.jobs import Jobs
from workbench.widgets.panels import frame, toolbar
from workbench.widgets.panels.controls import alert, error_text
from workbench.widgets.view import COUNTING_SLICE, View

#: Seconds between two updates of the Queue while pending sites are being counted.
_RECOUNT = 1.0
#: The time limit, in seconds, for the model run that captures activations before the first click.
_WARM_UP = 2.0


def _read_assets(*names: str) -> str:
    return "\n".join((Path(__file__).parent / "assets" / name).read_text(encoding="utf-8") for name in names)


class Workbench(anywidget.AnyWidget):
    # anywidget takes one module, and joining the files needs no build step.
    _esm = _read_assets("morph.js", "viewport.js", "commands.js", "widget.js")
    _css = "\n".join(
        [*map(asset, ("colours.css", "picture.css", "page.css")), _read_assets("controls.css", "frame.css")]
    )

    head = traitlets.Unicode().tag(sync=True)
    status = traitlets.Unicode().tag(sync=True)
    stage = traitlets.Unicode().tag(sync=True)
    side = traitlets.Unicode().tag(sync=True)
    #: The id of the latest finished command. The browser shows itself as busy until its own id arrives here.
    served = traitlets.Unicode().tag(sync=True)

    def __init__(self, session: Session) -> None:
        self._engine = engine_of(session)
        self._jobs = Jobs(self._when_idle)
        self._warm = False
        self._view = View(session, ModelChecks(self._engine, lambda job: self._jobs.post(partial(self._do, job))))
        self._actions = Actions(self._view, self._show_progress)
        super().__init__(layout={"width": "100%"}, **self._main_parts())
        self.on_msg(self._receive)
        self._engine.observers.append(self._session_changed)
        self._jobs.post(self._refresh)

    def _when_idle(self) -> None:
        self._view.checks.start_next()
        if not self._warm and self._engine.checker and self._engine.is_open:
            # The first check needs the activations, so capture them before the first click.
            self._warm = True
            with self._engine.lock, contextlib.suppress(WorkbenchError):
                self._engine.checker.warm_up(_WARM_UP)

    def close(self) -> None:
        with contextlib.suppress(AttributeError, ValueError):
            self._engine.observers.remove(self._session_changed)
        super().close()

    def _session_changed(self) -> None:
        if not self._jobs.is_current:
            self._view.error = self._view.notice = ""
            self._view.pick = None
            self._jobs.post(self._refresh)

    def _receive(self, _: object, message: dict[str, Any], buffers: object) -> None:
        name = str(message.get("do"))
        if name == "stop":
            self._engine.stop()
        else:
            command = partial(self._command, name, message.get("args", []))
            self._jobs.post(partial(self._do, command, str(message.get("ticket", ""))))

    def _command(self, name: str, arguments: list[Any]) -> None:
        self._view.error = self._view.notice = ""
        if name.startswith("_") or not hasattr(self._actions, name):
            raise WorkbenchError(f"The widget has no command {name!r}.")
        getattr(self._actions, name)(*arguments)

    def _do(self, job: Callable[[], None], ticket: str | None = None) -> None:
        try:
            with self._engine.lock:
                job()
        except Exception as error:
            # An exception on this thread would be invisible, so show it in the widget.
            self._view.error = error_text(error)
        self._refresh(ticket)

    def _panel(self, render: Callable[[View], Markup]) -> str:
        try:
            with self._engine.lock:
                return str(render(self._view))
        except Exception as error:
            return str(alert(error_text(error)))

    def _main_parts(self) -> dict[str, str]:
        parts = {"head": toolbar.head, "status": toolbar.status, "stage": frame.stage}
        return {name: self._panel(render) for name, render in parts.items()}

    def _refresh(self, ticket: str | None = None) -> None:
        """Render the widget again. The picture is sent first, because the Queue must revisit every changed site."""
        with self.hold_sync():
            for name, markup in self._main_parts().items():
                setattr(self, name, markup)
        with self.hold_sync():
            if not self._jobs.waiting:
                self.side = self._panel(frame.side)
            if ticket is not None:
                self.served = ticket
        if self._view.counting and not self._jobs.waiting:
            # Counting may take long, and must not hold back a step's verdict.
            self._view.checks.start_next()
            self._jobs.post(self._keep_counting)

    def _keep_counting(self) -> None:
        """Go on counting pending sites for a while, unless there is something else to do."""
        until = time.monotonic() + _RECOUNT
        done = False
        # If a pass raises, the Queue panel reports it.
        with contextlib.suppress(WorkbenchError):
            while not done and time.monotonic() < until:
                # Pause, so that a notebook cell that is waiting for the lock can get it.
                time.sleep(0.002)
                if self._jobs.waiting:
                    return
                with self._engine.lock:
                    done = not self._engine.is_open or self._engine.agenda.advance(COUNTING_SLICE)
        self._view.counting = False
        if self._engine.is_open:
            self._refresh()

    def _show_progress(self, share: float, text: str) -> None:
        self.status = str(toolbar.progress(share, text))
