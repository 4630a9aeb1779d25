"""The commands that change the history: accept, reject, run, and going back and forth."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from workbench.check.verdict import Verdict
from workbench.rules.findings import Proposal
from workbench.session.explain.explanation import Move
from workbench.session.follower import standing
from workbench.session.history import Decision
from workbench.widgets.aim import aim
from workbench.widgets.commands.base import Commands, is_at, pick_of
from workbench.widgets.outcomes import held_back, run_summary
from workbench.widgets.prompts import Choice, Prompt
from workbench.widgets.view import Breakpoint, Tab
from workbench.words import count


class Deciding(Commands):
    def accept(self) -> None:
        def action(proposal: Proposal) -> None:
            step = self._session.accept(proposal, whole=False)
            self._view.checks.schedule(step)
            self._after_decision(step)

        self._decide_on_screen(Decision.ACCEPT, action)

    def reject(self) -> None:
        self._decide_on_screen(Decision.REJECT, lambda proposal: self._after_decision(self._session.reject(proposal)))

    def _decide_on_screen(self, decision: Decision, action: Callable[[Proposal], None]) -> None:
        found = aim(self._view).proposal
        if found is None:
            return
        proposal, undone = self._engine.current(found), self._engine.history.undone
        same = "accepted" if decision is Decision.ACCEPT else "rejected"
        if undone and undone[-1].outcome == same and is_at(self._engine.later_decisions()[0], proposal):
            # This is the decision that was undone, so all later ones stay as they are.
            self._session.goto(undone[-1].number)
            self._after_decision(self._engine.history.steps[-1])
        else:
            self._decide(decision.capitalize(), lambda: [Move("", decision, proposal)], partial(action, proposal))

    def keep_anyway(self) -> None:
        step = self._view.latest
        if step is None or step.check.verdict is not Verdict.FAIL:
            return

        def action() -> None:
            self._session.undo()
            self._session.accept(step.proposal, force=True)
            self._view.follow_history()

        self._decide("Force it", lambda: [] if step.applied else [Move("", Decision.ACCEPT, step.proposal)], action)

    def reject_all(self, pass_name: str) -> None:
        def moves() -> list[Move]:
            return [Move("", Decision.REJECT, p) for p in self._session.proposals() if p.pass_name == pass_name]

        def action() -> None:
            steps = self._session.reject_all(pass_name)
            self._view.follow_history()
            self._view.notice = f"Rejected {count(len(steps), 'site')} of {pass_name}. One Undo takes that back."

        self._decide("Reject all", moves, action)

    def answer(self, serial: int, index: int | None) -> None:
        """Carry out a choice of the question that was on screen, unless that has lapsed. None cancels."""
        prompt = self._view.asked
        if prompt and prompt.serial == serial and prompt.seconds_left > 0 and index is not None:
            prompt.choices[index].action()

    # Going back and forth

    def undo(self) -> None:
        if step := self._session.undo():
            self._view.follow_history()
            self._view.pick = pick_of(step.proposal)
            self._view.taken_back.add(step.proposal)

    def redo(self) -> None:
        if self._session.redo():
            self._view.follow_history()
            self._view.pick = None

    def goto(self, number: int | str) -> None:
        """Go to just after a step, and show it."""
        view = self._view
        self._session.goto(int(number))
        view.follow_history()
        view.reviewed, view.pick = view.latest, None
        view.taken_back.clear()
        if view.tab in (Tab.WHY_NOT, Tab.EXPORT):
            view.tab = Tab.PROPOSAL

    def go_before(self, number: int) -> None:
        self._session.goto(number)
        self.undo()
        self._view.tab = Tab.PROPOSAL

    # Running

    def break_at(self, key: str) -> None:
        """Choose the breakpoint: "" for none, "failure", "node" for the inspected node, or "pass:NAME"."""
        view = self._view
        if key != view.breakpoint.key:
            view.breakpoint = Breakpoint.of(key, view.inspected_node)

    def run(self) -> None:
        self._run_or_ask(self._view.breakpoint, None)

    def accept_all(self, pass_name: str) -> None:
        self._run_or_ask(Breakpoint(), pass_name)

    def _run_or_ask(self, stop_at: Breakpoint, only: str | None) -> None:
        """Run, and keep the undone decisions that a run would not make by itself. Ask first if any may be lost."""
        view, engine = self._view, self._engine
        own, on = engine.own_later_decisions(), {owner.name for owner in engine.agenda.passes}
        numbers = {each.number for each in own}
        others = (each for each in standing(engine.later_decisions()) if each.number not in numbers)
        dropped = [each for each in others if each.forced or each.pass_name not in on]
        unsure = engine.rehearse(own) if own else []
        # Undo takes a decision back, so the run must not bring it back without asking.
        taken_back = [each for each in own if engine.history.step(each.number).proposal in view.taken_back]
        run = partial(self._run, stop_at, only)
        if not (dropped or unsure or taken_back):
            run(True)
            return
        sentences = [
            f"You have gone back past {count(len(own) + len(dropped), 'decision')} that a run would not make.",
            unsure and f"{len(unsure):,} can be kept only if the run comes to the site.",
            dropped and f"{len(dropped):,} cannot be kept, being forced or of a pass that is switched off.",
        ]
        choices = [Choice("Keep them and run", partial(run, True))] if own else []
        choices.append(Choice("Drop them and run", partial(run, False), destroys=True))
        view.prompt = Prompt(" ".join(sentence for sentence in sentences if sentence), choices, about=[*dropped, *own])

    def _run(self, stop_at: Breakpoint, only: str | None, keep_later: bool) -> None:
        view, steps = self._view, self._engine.history.steps
        with view.tasks.running("Running…") as task:
            expected = sum(only in (None, proposal.pass_name) for proposal in view.pending())
            first, moved = len(steps), False

            def until(proposal: Proposal) -> bool:
                nonlocal moved
                done = len(steps) - first
                # Steps enable further steps, so the total is an estimate that grows.
                text = f"{count(done, 'step')}, {self._engine.model.node_count:,} nodes: {proposal.pass_name}"
                task.report(text, done / max(expected, done * 1.1, 1))
                # As in a debugger, a run that starts on its breakpoint moves on.
                is_reached, moved = moved and stop_at.is_at(proposal), True
                return task.stopping or is_reached

            view.pick = None
            on_failure = stop_at.key == "failure"
            try:
                run = self._session.run(
                    only, until=until, stop_on_failure=on_failure, progress=False, keep_later=keep_later
                )
            finally:
                view.follow_history()
            view.model_check = view.measured(run.check)
            was_stopped = task.stopping and self._session.propose() is not None
            view.notice = run_summary(view, run, stop_at, only, was_stopped)
            view.held = held_back(view) if self._session.propose() is None else ()
        if on_failure and any(step.outcome == "rolled back" for step in run.steps):
            view.tab = Tab.CHECK
