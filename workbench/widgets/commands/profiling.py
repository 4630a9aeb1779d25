"""The commands that measure costs, colour the graph by them, and reject a pass that slows the model."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.errors import StaleError
from workbench.ort.profiling.costs import Measure
from workbench.ort.profiling.measuring import costs_of
from workbench.ort.profiling.profiler import SECONDS, known_profile, profile_reporting
from workbench.ort.profiling.rejection import reject_passes
from workbench.session.trace.decisions import Recorded
from workbench.widgets.commands.navigating import Navigating
from workbench.widgets.prompts import Choice, Prompt
from workbench.words import count, some


class Profiling(Navigating):
    def profile(self) -> None:
        with self._view.tasks.running("Timing the nodes…") as task:

            def report(what: str, done: float) -> None:
                task.check()
                task.report(f"Timing the model with and without {what}", done)

            profile_reporting(self._session, SECONDS, report)

    def colour(self, name: str) -> None:
        """Colour the Graph panel by a measure, or with "" by none."""
        measure = Measure.named(name) if name else None
        if measure:
            with self._view.tasks.running(f"Measuring the {measure.noun}…", can_stop=False, at_once=False):
                costs_of(self._engine, measure)
        self._view.colour = measure

    def show_cost(self, name: str, key: int | None) -> None:
        """Show a node, or the whole model, in the graph coloured by a measure."""
        self.colour(name)
        if key is None:
            self.show_body(None)
        else:
            self.show_node(key)

    def reject_pass(self, name: str) -> None:
        """Turn a pass's steps into rejections. If other decisions would be lost by that, ask first."""
        found = known_profile(self._session)
        entry = next((entry for entry in (found.passes if found else ()) if entry.pass_name == name), None)
        if entry is None:
            raise StaleError("The model has changed since it was profiled. Profile it again.")
        lost = [f"{count(number, 'step')} of {other}" for other, number in entry.dependents.items()]
        lost += [count(len(undone), "undone step")] if (undone := self._engine.history.undone) else []
        if not lost:
            self._reject_pass(name)
            return
        choice = Choice("Reject it and drop them", lambda: self._reject_pass(name), destroys=True)
        self._view.prompt = Prompt(f"Rejecting {name} also drops {some(lost, 6)}.", [choice])

    def _reject_pass(self, name: str) -> None:
        view = self._view

        def follow(decisions: Sequence[Recorded]) -> list[Recorded]:
            self._follow(decisions)
            return list(view.missed)

        view.missed, view.pick = reject_passes(self._session, [name], follow), None
        view.notice = f"Rejected {name}. {view.notice}"
