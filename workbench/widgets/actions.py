"""Carries out the commands that the browser sends when the user clicks, types or presses a key."""

from __future__ import annotations

import time
from collections.abc import Callable

from workbench.check.verdict import Verdict
from workbench.errors import StaleError, WorkbenchError
from workbench.graph.io.files import target_of
from workbench.graph.nodes import Node
from workbench.ort.latency import latency
from workbench.rules.findings import Proposal
from workbench.session.explain.explanation import Site
from workbench.session.explain.sites import reexamine
from workbench.session.history import Step
from workbench.widgets.lineage import successor
from workbench.widgets.view import Pick, Question, SideTab, Tab, View
from workbench.words import count

#: Seconds between two reports of a run's progress.
_PROGRESS = 0.2


class Actions:
    """Each public method is one command. Its arguments arrive from the browser as JSON."""

    def __init__(self, view: View, progress: Callable[[float, str], None]) -> None:
        self._view, self._session, self._progress = view, view.session, progress
        self._engine = view.engine

    # Deciding

    def accept(self) -> None:
        if proposal := self._to_decide():
            step = self._engine.accept_quickly(proposal)
            self._view.checks.schedule(step)
            self._after_decision(step)

    def reject(self) -> None:
        if proposal := self._to_decide():
            self._after_decision(self._session.reject(proposal))

    def _to_decide(self) -> Proposal | None:
        return None if self._view.step_shown else self._view.proposal

    def _after_decision(self, step: Step) -> None:
        view = self._view
        self._reset_view()
        if view.pick:
            view.pick = Pick(view.pick.pass_name, None) if self._engine.agenda.next([view.pick.pass_name]) else None
        if step.check.verdict is Verdict.FAIL:
            view.tab = Tab.CHECK
        elif view.tab in (Tab.WHY_NOT, Tab.EXPORT):
            view.tab = Tab.PROPOSAL

    def _reset_view(self) -> None:
        """Stop showing a past step, close the expanded stubs, and follow the inspected node to its successor."""
        view = self._view
        view.reviewed, view.opened = None, []
        view.inspected = view.inspected and successor(view.inspected, self._session.history)

    def undo(self) -> None:
        if step := self._session.undo():
            self._reset_view()
            self._view.pick = _pick(step.proposal)

    def redo(self) -> None:
        if self._session.redo():
            self._reset_view()
            self._view.pick = None

    def goto(self, number: int | str) -> None:
        """Go to just after a step, and show it."""
        self._session.goto(int(number))
        self._reset_view()
        self._view.reviewed, self._view.pick = self._view.latest, None
        if self._view.tab in (Tab.WHY_NOT, Tab.EXPORT):
            self._view.tab = Tab.PROPOSAL

    def review(self, number: int) -> None:
        self.goto(number)
        self._view.tab = Tab.PROPOSAL

    def resume(self) -> None:
        self._reset_view()

    def go_before(self, number: int) -> None:
        self._session.goto(number)
        self.undo()
        self._view.tab = Tab.PROPOSAL

    def keep_anyway(self) -> None:
        step = self._view.latest
        if step and step.check.verdict is Verdict.FAIL:
            self._session.undo()
            self._session.accept(step.proposal, force=True)
            self._reset_view()

    def run(self, stop_at: str = "", only: str | None = None) -> None:
        """Accept proposals up to a breakpoint.

        `stop_at` is empty for none, "failure" for a failed check, "node" for the inspected node, or "pass:NAME".
        """
        view = self._view
        origins = view.inspected.origins if stop_at == "node" and view.inspected else frozenset()
        expected = sum(only in (None, proposal.pass_name) for proposal in view.pending())
        first, reported = len(self._engine.history.steps), 0.0

        def until(proposal: Proposal) -> bool:
            nonlocal reported
            done = len(self._engine.history.steps) - first
            if time.monotonic() - reported > _PROGRESS:
                reported = time.monotonic()
                # Steps enable further steps, so the total is an estimate that grows.
                share = done / max(expected, done * 1.1, 1)
                self._progress(
                    share, f"{count(done, 'step')}, {self._engine.model.node_count:,} nodes: {proposal.pass_name}"
                )
            touched = (*proposal.nodes, *proposal.patch.deleted) if origins else ()
            # As in a debugger, a run that starts on its breakpoint moves on.
            return done > 0 and (stop_at == f"pass:{proposal.pass_name}" or any(origins & n.origins for n in touched))

        view.pick = None
        run = self._session.run(only, until=until, stop_on_failure=stop_at == "failure", progress=False)
        self._reset_view()
        view.model_check = view.measured(run.check)
        failed = [step for step in run.steps if not step.applied]
        rolled_back = f", {len(failed):,} of them rolled back" if failed else ""
        view.notice = f"Ran {count(len(run.steps), 'step')}{rolled_back}, and stopped because {run.stopped}."
        if failed and stop_at == "failure":
            view.tab = Tab.CHECK

    def accept_all(self, pass_name: str) -> None:
        self.run(only=pass_name)

    def reject_all(self, pass_name: str) -> None:
        while proposal := self._engine.agenda.next([pass_name]):
            self._session.reject(proposal)
        self._reset_view()

    # The queue

    def pick(self, pass_name: str, anchor: int | None) -> None:
        self._reset_view()
        self._view.pick, self._view.inspected = Pick(pass_name, anchor), None
        if self._view.tab is not Tab.GRAPH:
            self._view.tab = Tab.PROPOSAL

    def next_site(self, way: int) -> None:
        current, pending = self._view.proposal, self._view.pending()
        picks = [_pick(proposal) for proposal in pending]
        if current and _pick(current) in picks:
            chosen = picks[(picks.index(_pick(current)) + way) % len(picks)]
            self.pick(chosen.pass_name, chosen.anchor)

    def arrange(self, arranging: bool) -> None:
        self._view.arranging = arranging

    def switch_pass(self, name: str, on: bool) -> None:
        names = {owner.name for owner in self._session.passes} - {name} | ({name} if on else set())
        self._session.passes = [owner for owner in self._view.order if owner.name in names]

    def move_pass(self, name: str, way: int) -> None:
        passes = list(self._session.passes)
        index = [owner.name for owner in passes].index(name)
        passes.insert(max(index + way, 0), passes.pop(index))
        self._session.passes, self._view.pick = passes, None

    # Navigating

    def tab(self, name: str) -> None:
        self._view.tab, self._view.opened = Tab(name), []

    def side(self, name: str) -> None:
        self._view.side = SideTab(name)

    def click(self, key: str) -> None:
        """Handle a click on a box in a picture, or on the stub that stands for its hidden neighbours."""
        view, (kind, _, rest) = self._view, key.partition(":")
        if kind in ("above", "below"):
            view.opened.append(key)
        elif kind == "scope":
            view.scopes.append(rest)
        elif kind == "node":
            drawn = view.drawn if view.tab is Tab.PROPOSAL else None
            others = (*drawn.patch.removed, *drawn.patch.added) if drawn else ()
            found = self._engine.model.nodes.get(int(rest)) or next((n for n in others if n.id == int(rest)), None)
            view.inspected, view.side, view.query = found, SideTab.INSPECTOR, ""

    def inspect_rule(self) -> None:
        self._view.inspected, self._view.query, self._view.side = None, "", SideTab.INSPECTOR

    def search(self, query: str) -> None:
        self._view.query, self._view.side = query.strip(), SideTab.INSPECTOR

    def _node(self, key: int) -> Node:
        if key not in self._engine.model.nodes:
            raise StaleError("That node is no longer in the graph.")
        return self._engine.model.nodes[key]

    def show_node(self, key: int) -> None:
        view = self._view
        view.centre = view.inspected = self._node(key)
        view.tab, view.side, view.query, view.opened = Tab.GRAPH, SideTab.INSPECTOR, "", []

    def show_body(self, owner: int | None, index: int = 0) -> None:
        """Show the overview of a node's body, or of the main graph if `owner` is None."""
        view = self._view
        view.body = None if owner is None else self._node(owner).bodies[index]
        view.tab, view.centre, view.scopes = Tab.GRAPH, None, []

    def show_scope(self, depth: int) -> None:
        del self._view.scopes[depth:]

    def check_model(self) -> None:
        self._view.model_check = self._view.measured(self._session.check())

    def measure(self) -> None:
        self._view.latency = self._view.measured(latency(self._session))

    # Asking why not

    def ask_pass(self, name: str) -> None:
        self._ask(Question(name or None, self._view.question.node))

    def ask_node(self, key: int | None) -> None:
        self._ask(Question(None, None if key is None else self._node(key)))

    def _ask(self, question: Question) -> None:
        self._view.question, self._view.tab, self._view.opened = question, Tab.WHY_NOT, []

    def choose_site(self, group: int, index: int) -> None:
        groups = self._view.groups
        if group < len(groups):
            self._view.chosen, self._view.opened = (group, index % len(groups[group])), []

    def _site(self, label: str) -> Site:
        """Return the chosen site, or raise StaleError if it is not the one that the browser showed."""
        site = self._view.site
        if site is None or repr(site) != label:
            raise StaleError("The model has changed since this site was shown. Choose it again.")
        return site

    def apply_remedy(self, label: str) -> None:
        site = self._site(label)
        steps = self._session.apply_remedy(site)
        if steps:
            self._after_decision(steps[-1])
        now = reexamine(self._engine.agenda, site.owner, site.finding)
        if now and now.proposal:
            if site.pass_name not in (owner.name for owner in self._session.passes):
                self.switch_pass(site.pass_name, True)
            self._view.pick = _pick(now.proposal)
            self._view.notice = f"The remedy took {count(len(steps), 'step')}. The site is ready to accept."

    def waive(self, label: str) -> None:
        self._after_decision(self._session.waive(self._site(label)))
        self._view.tab = Tab.CHECK

    # Saving

    def save(self, what: str, name: str) -> None:
        session, replaceable = self._session, self._view.replaceable
        write = {"model": session.save, "trace": session.save_trace, "report": session.save_report}[what]
        if not name.strip():
            raise WorkbenchError(f"Give the {what} a file name.")
        path = target_of(name.strip()).absolute()
        if path.is_file() and replaceable.get(path) != what:
            replaceable[path] = what
            raise WorkbenchError(f"{path} exists. Save again to replace it.")
        write(path)
        replaceable[path] = what
        self._view.notice = f"Saved the {what} as {path} ({path.stat().st_size:,} bytes)."


def _pick(proposal: Proposal) -> Pick:
    return Pick(proposal.pass_name, proposal.anchor.id if proposal.anchor else None)
