"""The live view of a session. Python renders each part as HTML; the page sends commands back."""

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
from workbench.widgets.jobs import Jobs
from workbench.widgets.model_checks import ModelChecks
from workbench.widgets.panels import frame, toolbar
from workbench.widgets.panels.controls import alert, cause
from workbench.widgets.view import COUNTING_SLICE, View

#: Seconds between two updates of a count that is under way.
_RECOUNT = 1.0
#: Seconds that a run of the model may take when nobody has asked for one.
_WARM_UP = 2.0


def _own(*names: str) -> str:
    return "\n".join((Path(__file__).parent / "assets" / name).read_text(encoding="utf-8") for name in names)


class Workbench(anywidget.AnyWidget):
    # anywidget takes one module, and joining the files needs no build step.
    _esm = _own("morph.js", "viewport.js", "commands.js", "widget.js")
    _css = "\n".join([*map(asset, ("colours.css", "picture.css", "page.css")), _own("controls.css", "frame.css")])

    head = traitlets.Unicode().tag(sync=True)
    status = traitlets.Unicode().tag(sync=True)
    stage = traitlets.Unicode().tag(sync=True)
    side = traitlets.Unicode().tag(sync=True)
    #: The ticket of the latest command whose result the page has.
    served = traitlets.Unicode().tag(sync=True)

    def __init__(self, session: Session) -> None:
        self._engine = engine_of(session)
        self._jobs = Jobs(self._when_idle)
        self._warm = False
        self._view = View(session, ModelChecks(self._engine, lambda job: self._jobs.post(partial(self._do, job))))
        self._actions = Actions(self._view, self._show_progress)
        super().__init__(layout={"width": "100%"}, **self._front())
        self.on_msg(self._receive)
        self._engine.observers.append(self._session_changed)
        self._jobs.post(self._refresh)

    def _when_idle(self) -> None:
        self._view.checks.start_next()
        if not self._warm and self._engine.checker and self._engine.is_open:
            # The first check has to capture the activations. They can be ready before the first click.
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
            # In a callback it would show nowhere.
            self._view.error = cause(error)
        self._refresh(ticket)

    def _panel(self, render: Callable[[View], Markup]) -> str:
        try:
            with self._engine.lock:
                return str(render(self._view))
        except Exception as error:
            return str(alert(cause(error)))

    def _front(self) -> dict[str, str]:
        parts = {"head": toolbar.head, "status": toolbar.status, "stage": frame.stage}
        return {name: self._panel(render) for name, render in parts.items()}

    def _refresh(self, ticket: str | None = None) -> None:
        """The picture goes first, since the queue has to look at every site that a step touched."""
        with self.hold_sync():
            for name, markup in self._front().items():
                setattr(self, name, markup)
        with self.hold_sync():
            if not self._jobs.waiting:
                self.side = self._panel(frame.side)
            if ticket is not None:
                self.served = ticket
        if self._view.counting and not self._jobs.waiting:
            # Counting may take long, and must not hold back a step's verdict.
            self._view.checks.start_next()
            self._jobs.post(self._count_on)

    def _count_on(self) -> None:
        """Go on counting pending sites for a while, unless there is something else to do."""
        until = time.monotonic() + _RECOUNT
        done = False
        # A pass that raises is for the queue to report.
        with contextlib.suppress(WorkbenchError):
            while not done and time.monotonic() < until:
                # A cell that waits for the lock would otherwise never get it.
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
