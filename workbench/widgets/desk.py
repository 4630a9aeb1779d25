"""Takes the browser's commands in turn, carries them out, and renders the widget's parts again."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ort.profiling.measuring import known_costs
from workbench.render.markup import Markup
from workbench.session.session import Session, engine_of
from workbench.widgets.actions import ON_SCREEN, Actions
from workbench.widgets.aim import on_screen
from workbench.widgets.background_checks import ModelChecks
from workbench.widgets.jobs import Jobs
from workbench.widgets.panels import frame, status, toolbar
from workbench.widgets.panels.controls import alert, error_text
from workbench.widgets.tasks import Stopped, Tasks
from workbench.widgets.view import View
from workbench.words import count

#: Seconds between two updates of the Queue while pending sites are being counted.
_RECOUNT = 1.0
#: Seconds for which a click may have to wait for that counting.
_SLICE = 0.008
#: The time limit, in seconds, for the model run that captures activations before the first click.
_WARM_UP = 2.0


class Desk:
    """`publish` gets the parts that have been rendered, by name. `when_quiet` is called when no work is left."""

    def __init__(
        self, session: Session, publish: Callable[[Mapping[str, str]], None], when_quiet: Callable[[], None]
    ) -> None:
        self._engine, self._publish, self._when_quiet = engine_of(session), publish, when_quiet
        self._jobs, self._warm = Jobs(self._when_idle), False
        checks = ModelChecks(self._engine, lambda job: self._jobs.post(partial(self._do, job)))
        self.view = View(session, checks, Tasks(lambda progress: publish({"task": status.progress(progress)})))
        self._actions = Actions(self.view)
        if self._engine.journal and self._engine.resumed:
            self.view.notice = f"Resumed {count(self._engine.resumed, 'step')} from {self._engine.journal.path.name}."

    @property
    def is_replaced(self) -> bool:
        return self._engine.is_replaced

    @property
    def progress_key(self) -> object:
        """A key that changes with the history, its verdicts, the passes and the costs. None once it is closed."""
        engine = self._engine
        with engine.lock:
            return (tuple(engine.history.steps), engine.passes, known_costs(engine)) if engine.is_open else None

    def forget(self, observer: Callable[[], None]) -> None:
        self._engine.observers.remove(observer)

    def session_changed(self) -> None:
        """Show what a cell has done to the session."""
        if not self._jobs.is_current:
            self._jobs.post(self._catch_up)

    def _catch_up(self) -> None:
        def job() -> None:
            self.view.clear_messages()
            self.view.follow_history()
            self.view.pick = None

        self._do(job)

    def start(self) -> None:
        self._jobs.post(self._refresh)

    def receive(self, message: Mapping[str, Any]) -> None:
        """Take a command. This is called on the kernel's thread, and never waits for the session."""
        tasks = self.view.tasks
        if message.get("do") == "stop":
            tasks.stop()
        else:
            self._jobs.post(partial(self._do, partial(self._command, message, tasks.ended), str(message.get("ticket"))))

    def _command(self, message: Mapping[str, Any], tasks_ended: int) -> None:
        name, view = str(message.get("do")), self.view
        # The user cannot have seen what a task has done since, or the site that has come up since.
        if tasks_ended != view.tasks.ended or (name in ON_SCREEN and message.get("shown") != on_screen(view)):
            return
        view.room = int(message.get("room") or 0)
        if name != "more":
            view.clear_messages()
        if name.startswith("_") or not hasattr(self._actions, name):
            raise WorkbenchError(f"The widget has no command {name!r}.")
        getattr(self._actions, name)(*message.get("args", []))
        if view.prompt and view.prompt.seconds_left < threading.TIMEOUT_MAX:
            lapse = threading.Timer(view.prompt.seconds_left + 0.05, self.start)
            lapse.daemon = True
            lapse.start()

    def _do(self, job: Callable[[], None], ticket: str | None = None) -> None:
        try:
            with self._engine.lock:
                job()
        except Stopped:
            self.view.notice = "Stopped."
        except Exception as error:
            # An exception on this thread would be invisible, so show it in the widget.
            self.view.error = error_text(error)
        self._refresh(ticket)

    def _part(self, render: Callable[[View], Markup | str]) -> str:
        try:
            with self._engine.lock:
                return str(render(self.view))
        except Exception as error:
            return str(alert(error_text(error)))

    def main_parts(self) -> dict[str, str]:
        parts = {"stage": frame.stage, "head": toolbar.head, "status": status.status, "shown": on_screen}
        with self._engine.lock:
            return {name: self._part(render) for name, render in parts.items()} | {"task": ""}

    def _refresh(self, ticket: str | None = None) -> None:
        """Render the widget again. The picture is sent first, because the Queue must revisit every changed site."""
        if self._engine.is_replaced:
            return
        self._publish(self.main_parts())
        side = {} if self._jobs.waiting else {"side": self._part(frame.side)}
        self._publish(side | ({} if ticket is None else {"served": ticket}))
        if self.view.counting and not self._jobs.waiting:
            # Counting may take long, and must not hold back a step's verdict.
            self.view.checks.start_next()
            self._jobs.post(self._keep_counting)

    def _keep_counting(self) -> None:
        """Go on counting pending sites for a while, unless there is something else to do."""
        until = time.monotonic() + _RECOUNT
        done = False
        # If a pass raises, the Queue panel reports it.
        with contextlib.suppress(WorkbenchError):
            while not done and time.monotonic() < until:
                # Pause, so that a notebook cell that is waiting for the lock can get it.
                time.sleep(0.001)
                if self._jobs.waiting:
                    return
                with self._engine.lock:
                    done = not self._engine.is_open or self._engine.agenda.advance(_SLICE)
        self.view.counting = False
        if self._engine.is_open:
            if not done:
                # The desk is not idle for as long as the counting goes on.
                self._when_quiet()
            self._refresh()

    def _when_idle(self) -> None:
        self.view.checks.start_next()
        self._when_quiet()
        if not self._warm and self._engine.checker and self._engine.is_open:
            # The first check needs the activations, so capture them before the first click.
            self._warm = True
            with self._engine.lock, contextlib.suppress(WorkbenchError):
                self._engine.checker.warm_up(_WARM_UP)
