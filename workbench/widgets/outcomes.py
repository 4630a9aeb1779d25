"""Puts into words how a run ended, and which sites are held back."""

from __future__ import annotations

from collections import Counter

from workbench.rules.blockers import Kind
from workbench.session.explain.explanation import Site
from workbench.session.history import Decision
from workbench.session.run import Run, Stop
from workbench.widgets.view import Breakpoint, View
from workbench.words import count, some


def _cause(site: Site) -> tuple[int, str]:
    """Return why a site is blocked, after a rank that puts first what the user can change most easily."""
    blockers = site.blockers
    if all(blocker.opset for blocker in blockers):
        return 0, f"needs opset {max(blocker.opset or 0 for blocker in blockers)}"
    if closed := next((blocker for blocker in blockers if blocker.kind is Kind.REJECTED), None):
        return 1, "rejected" if closed.found.startswith("a rejection") else "failed its check"
    return 2, ", ".join(dict.fromkeys(blocker.kind.replace("_", " ") for blocker in blockers))


def held_back(view: View) -> list[tuple[str, int, str]]:
    """Return, for each pass and cause: the pass, the number of its sites that match but are blocked, and the cause."""

    def find() -> list[tuple[str, int, str]]:
        tally = Counter((*_cause(site), site.pass_name) for site in view.engine.explainer.held_back().blocked)
        return [
            (name, n, cause) for (_, cause, name), n in sorted(tally.items(), key=lambda item: (item[0][0], -item[1]))
        ]

    return view.remembered("held back", (view.history_key, view.session.passes), find)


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
    if held := held_back(view):
        causes = some([f"{sites:,} {name} ({cause})" for name, sites, cause in held], 4)
        sentences.append(f"Sites that are held back: {causes}.")
    return " ".join(sentences)
