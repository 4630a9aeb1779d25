"""The commands of the Why not? tab: questions, attempts, source lines, remedies and waivers."""

from __future__ import annotations

from dataclasses import replace

from workbench.errors import StaleError
from workbench.session.explain.explanation import Move, Site
from workbench.session.explain.sites import reexamine
from workbench.session.history import Decision
from workbench.widgets.commands.base import Commands, pick_of
from workbench.widgets.view import Question, Source, Stepping, Tab
from workbench.words import count


class Asking(Commands):
    def ask_anew(self) -> None:
        self._view.ask(Question())

    def ask_again(self) -> None:
        self._view.ask(self._view.question)

    def ask_about(self, name: str) -> None:
        self._view.ask(Question(name))

    def ask_pass(self, name: str) -> None:
        self._view.ask(Question(name or None, self._view.question.node))

    def ask_node(self, key: int) -> None:
        self._view.ask(Question(None, self._node(key)))

    def ask_everywhere(self) -> None:
        self._view.ask(Question(self._view.question.pass_name))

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

    # Attempts and source lines

    def attempt(self, key: int, pass_name: str) -> None:
        """Step through what a pass does at a node."""
        view = self._view
        view.stepping, view.source, view.tab, view.opened = Stepping(pass_name, self._node(key)), None, Tab.WHY_NOT, []

    def compare(self, index: int) -> None:
        """Show one comparison of the attempt."""
        view = self._view
        if view.stepping and view.attempt and index in range(len(view.attempt.comparisons)):
            view.stepping, view.source = replace(view.stepping, index=index), None

    def close_attempt(self) -> None:
        self._view.stepping = self._view.source = None

    def blocker_source(self, label: str, index: int) -> None:
        blocker = self._site(label).blockers[index]
        self._view.source = Source(blocker.source, blocker.message) if blocker.source else None

    def comparison_source(self) -> None:
        view = self._view
        if view.stepping and view.attempt and (comparison := view.attempt.comparisons[view.stepping.index]).source:
            view.source = Source(comparison.source or "", comparison.text)

    def close_source(self) -> None:
        self._view.source = None

    # Remedies and waivers

    def apply_remedy(self, label: str) -> None:
        site = self._site(label)
        self._decide("Apply it", lambda: self._engine.explainer.moves(site), lambda: self._apply_remedy(site))

    def _apply_remedy(self, site: Site) -> None:
        view = self._view
        with view.tasks.running("Applying the remedy…", can_stop=False):
            steps = self._session.apply_remedy(site)
        if steps:
            self._after_decision(steps[-1])
        if view.tab is Tab.CHECK:
            view.notice = f"The remedy stopped at step {steps[-1].number}, which failed its check."
            return
        took, now = count(len(steps), "step"), reexamine(self._engine.agenda, site.owner, site.finding)
        if now and now.proposal:
            self._switch(site.pass_name, True)
            view.pick, view.notice = pick_of(now.proposal), f"The remedy took {took}. The site is ready to accept."
        else:
            view.ask(Question(site.pass_name, now.anchor if now else site.anchor))
            view.notice = f"That took {took}. The site is not ready yet."

    def waive(self, label: str) -> None:
        site = self._site(label)

        def action() -> None:
            self._after_decision(self._session.waive(site))
            self._view.tab = Tab.CHECK

        self._decide(
            "Waive", lambda: [Move("", Decision.ACCEPT, self._engine.explainer.waived_proposal(site, None))], action
        )
