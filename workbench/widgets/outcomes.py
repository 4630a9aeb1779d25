"""Puts into words how a run ended, and which sites are held back."""

from __future__ import annotations

from workbench.render.text.held_back import held_back_in_python
from workbench.session.explain.held_back import Row
from workbench.session.history import Decision
from workbench.session.run import Run, Stop
from workbench.widgets.view import Breakpoint, View
from workbench.words import count


def held_back(view: View) -> list[Row]:
    key = (view.history_key, view.session.passes)
    return view.remembered("held back", key, lambda: held_back_in_python(view.engine))


def run_summary(view: View, run: Run, stop_at: Breakpoint, only: str | None, was_stopped: bool) -> str:
    made = [step for step in run.steps if step.decision is Decision.ACCEPT]
    failed, kept = sum(not step.applied for step in made), len(run.steps) - len(made)
    start = f"Ran {count(len(made), 'step')}" + (f", {failed:,} of them rolled back" if failed else "")
    start += f", kept {count(kept, 'later decision')}" if kept else ""
    if was_stopped or run.stopped is not Stop.DONE:
        cause = Stop.ASKED if was_stopped else run.stopped
        where = f" ({stop_at.text})" if cause is Stop.BREAKPOINT else ""
        return f"{start}, and stopped because {cause}{where}."
    if only:
        return f"{start}, and stopped because {only} has no ready site left."
    sentences = [f"{start}, and stopped because no site is ready."]
    if stop_at.key:
        sentences.append(
            "No check failed." if stop_at.key == "failure" else f"The breakpoint at {stop_at.text} was never reached."
        )
    return " ".join(sentences)
