"""Carries out the commands that the browser sends when the user clicks, types or presses a key."""

from __future__ import annotations

from workbench.errors import StaleError
from workbench.ort.latency import latency
from workbench.session.explain.explanation import Move, Site
from workbench.session.explain.sites import reexamine
from workbench.session.history import Decision
from workbench.widgets.aim import aim
from workbench.widgets.commands.base import pick_of
from workbench.widgets.commands.deciding import Deciding
from workbench.widgets.commands.files import Files
from workbench.widgets.commands.navigating import Navigating
from workbench.widgets.view import Pick, Question, SideTab, Tab
from workbench.words import count

#: The commands that decide about the site on screen. They are dropped if another has taken its place meanwhile.
ON_SCREEN = frozenset({"accept", "reject", "apply_remedy", "waive"})


class Actions(Deciding, Navigating, Files):
    """Each public method is one command. Its arguments arrive from the browser as JSON."""

    # The queue

    def pick(self, pass_name: str, anchor: int | None) -> None:
        view = self._view
        view.reviewed, view.opened, view.pick = None, [], Pick(pass_name, anchor)
        if view.tab is Tab.GRAPH and (proposal := view.proposal) and proposal.anchor:
            self._go_to_node(proposal.anchor)
        else:
            view.tab, view.inspected = Tab.PROPOSAL, None

    def show_site(self, pass_name: str, anchor: int | None) -> None:
        self._view.tab = Tab.PROPOSAL
        self.pick(pass_name, anchor)

    def next_site(self, way: int) -> None:
        current, pending = aim(self._view).proposal or self._view.proposal, self._view.pending()
        picks = [pick_of(proposal) for proposal in pending]
        if current and pick_of(current) in picks:
            chosen = picks[(picks.index(pick_of(current)) + way) % len(picks)]
            self.pick(chosen.pass_name, chosen.anchor)

    def arrange(self, arranging: bool) -> None:
        self._view.arranging, self._view.side, self._view.pass_filter = arranging, SideTab.QUEUE, ""

    def filter_passes(self, text: str) -> None:
        self._view.pass_filter = text.strip()

    def switch_pass(self, name: str, on: bool) -> None:
        names = {owner.name for owner in self._session.passes} - {name} | ({name} if on else set())
        self._session.passes = [owner for owner in self._view.order if owner.name in names]

    def move_pass(self, name: str, way: int | None) -> None:
        """Move a pass up or down by one place, or with None to the top."""
        passes = list(self._session.passes)
        index = [owner.name for owner in passes].index(name)
        passes.insert(0 if way is None else max(index + way, 0), passes.pop(index))
        self._session.passes, self._view.pick = passes, None

    def reset_passes(self) -> None:
        self._session.passes, self._view.pick = self._engine.first_passes, None
        self._view.forget_order()

    # Measuring

    def check_model(self) -> None:
        with self._view.tasks.running("Checking the model…", can_stop=False):
            self._view.model_check = self._view.measured(self._session.check())

    def measure(self) -> None:
        with self._view.tasks.running("Measuring…", can_stop=False):
            self._view.latency = self._view.measured(latency(self._session))

    # Asking why not

    def ask_anew(self) -> None:
        self._ask(Question())

    def ask_about(self, name: str) -> None:
        self._ask(Question(name))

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
        self._decide("Apply it", lambda: self._engine.explainer.moves(site), lambda: self._apply_remedy(site))

    def _apply_remedy(self, site: Site) -> None:
        with self._view.tasks.running("Applying the remedy…", can_stop=False):
            steps = self._session.apply_remedy(site)
        if steps:
            self._after_decision(steps[-1])
        now = reexamine(self._engine.agenda, site.owner, site.finding)
        if now and now.proposal:
            if site.pass_name not in (owner.name for owner in self._session.passes):
                self.switch_pass(site.pass_name, True)
            self._view.pick = pick_of(now.proposal)
            self._view.notice = f"The remedy took {count(len(steps), 'step')}. The site is ready to accept."

    def waive(self, label: str) -> None:
        site = self._site(label)

        def action() -> None:
            self._after_decision(self._session.waive(site))
            self._view.tab = Tab.CHECK

        self._decide(
            "Waive", lambda: [Move("", Decision.ACCEPT, self._engine.explainer.waived_proposal(site, None))], action
        )
