"""The commands that measure costs, colour the graph by them, and reject a pass that slows the model."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.errors import StaleError
from workbench.ort.profiling.costs import Measure
from workbench.ort.profiling.measuring import costs_of
from workbench.ort.profiling.profiler import SECONDS, known_profile, profile_reporting
from workbench.ort.profiling.rejection import reject_passes
from workbench.render.text.profiles import dependents
from workbench.session.trace.decisions import Recorded
from workbench.widgets.commands.navigating import Navigating
from workbench.widgets.prompts import Choice, Prompt
from workbench.words import count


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
        """Ask whether to turn a pass's steps into rejections, and say what would be lost."""
        found = known_profile(self._session)
        entry = next((entry for entry in (found.passes if found else ()) if entry.pass_name == name), None)
        if entry is None:
            raise StaleError("The model has changed since it was profiled. Profile it again.")
        undone = self._engine.history.undone
        lost = [dependents(entry), count(len(undone), "undone step") if undone else ""]
        text = f"This turns {count(entry.steps, 'step')} of {name} into rejections, and Undo does not take that back."
        text += f" It also drops {' and '.join(filter(None, lost))}." if any(lost) else " The other decisions stay."
        self._view.prompt = Prompt(text, [Choice("Reject the pass", lambda: self._reject_pass(name), destroys=True)])

    def _reject_pass(self, name: str) -> None:
        view = self._view

        def follow(decisions: Sequence[Recorded]) -> list[Recorded]:
            self._follow(decisions)
            return list(view.missed)

        view.missed, view.pick = reject_passes(self._session, [name], follow), None
        view.notice = f"Rejected {name}. {view.notice}"
