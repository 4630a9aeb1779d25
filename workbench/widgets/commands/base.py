"""What all groups of commands share: the view, the session, and the rule that no decision is lost unasked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from workbench.check.verdict import Verdict
from workbench.errors import StaleError
from workbench.graph.nodes import Node
from workbench.rules.findings import Proposal
from workbench.session.explain.explanation import Move
from workbench.session.follower import standing
from workbench.session.history import Step
from workbench.session.trace.decisions import Recorded
from workbench.widgets.prompts import Choice, Prompt
from workbench.widgets.view import Pick, Tab, View
from workbench.words import count


def pick_of(proposal: Proposal) -> Pick:
    return Pick(proposal.pass_name, proposal.anchor.id if proposal.anchor else None)


def is_at(decision: Recorded, proposal: Proposal) -> bool:
    origins = proposal.anchor.origins if proposal.anchor else {None}
    return decision.pass_name == proposal.pass_name and decision.origin in origins


class Commands:
    def __init__(self, view: View) -> None:
        self._view, self._session, self._engine = view, view.session, view.engine

    def _node(self, key: int) -> Node:
        if key not in self._engine.model.nodes:
            raise StaleError("That node is no longer in the graph.")
        return self._engine.model.nodes[key]

    def _switch(self, name: str, on: bool) -> None:
        names = {owner.name for owner in self._session.passes}
        if (name in names) != on and any(owner.name == name for owner in self._view.order):
            self._session.passes = [owner for owner in self._view.order if owner.name in names ^ {name}]

    def _after_decision(self, step: Step) -> None:
        view = self._view
        view.follow_history()
        view.refutation = None
        if view.pick:
            view.pick = Pick(view.pick.pass_name, None) if self._engine.agenda.next([view.pick.pass_name]) else None
        if step.check.verdict is Verdict.FAIL:
            view.tab = Tab.CHECK
        elif view.tab in (Tab.WHY_NOT, Tab.EXPORT):
            view.tab = Tab.PROPOSAL

    def _decide(self, verb: str, moves: Callable[[], Sequence[Move]], action: Callable[[], None]) -> None:
        """Carry out an action that makes these moves. If that would discard undone steps, ask about them first."""
        planned = moves() if self._engine.history.undone else ()
        # To decide a site again is to replace its earlier decision.
        later = [d for d in standing(self._engine.later_decisions()) if not any(is_at(d, m.proposal) for m in planned)]
        if not later:
            action()
            return
        with self._view.tasks.running("Finding the later decisions that still apply…") as task:
            lost = self._engine.rehearse(later, planned, task.check)
        kept = len(later) - len(lost)
        text = f"You have gone back past {count(len(later), 'other decision')}. {kept:,} of them can be made again."
        text += " These would have no site:" if lost else ""

        def keep() -> None:
            action()
            self._follow(later)

        choices = [Choice(f"{verb} and keep {kept:,}", keep)] if kept else []
        choices.append(Choice(f"{verb} and drop {len(later):,}", action, destroys=True))
        self._view.prompt = Prompt(text, choices, about=lost)

    def _follow(self, decisions: Sequence[Recorded]) -> None:
        view, steps = self._view, self._engine.history.steps
        first = len(steps)
        with view.tasks.running("Making the decisions again…") as task:

            def until(proposal: Proposal) -> bool:
                done = len(steps) - first
                task.report(
                    f"{done:,} of {count(len(decisions), 'decision')}: {proposal.pass_name}", done / len(decisions)
                )
                return task.stopping

            missed = self._session.follow(decisions, until=until, progress=False)
        view.follow_history()
        failed = sum(step.outcome == "rolled back" for step in steps[first:])
        view.notice = f"Made {count(len(steps) - first, 'decision')} again"
        view.notice += f", {failed:,} of them rolled back." if failed else "."
        if missed and task.stopping:
            choice = Choice("Go on", partial(self._follow, missed))
            view.prompt = Prompt(f"Stopped with {count(len(missed), 'decision')} to go. Cancel drops them.", [choice])
        elif missed:
            view.missed = missed
