"""Carries out the commands that the browser sends when the user clicks, types or presses a key."""

from __future__ import annotations

from onnx import ModelProto

from workbench.errors import WorkbenchError
from workbench.ort.latency import latency
from workbench.rules.rewrite import Rule
from workbench.testing.search.refute import refute
from workbench.widgets.aim import aim
from workbench.widgets.commands.asking import Asking
from workbench.widgets.commands.base import pick_of
from workbench.widgets.commands.deciding import Deciding
from workbench.widgets.commands.files import Files
from workbench.widgets.commands.profiling import Profiling
from workbench.widgets.view import Pick, SideTab, Tab

#: The commands that decide about the site on screen. They are dropped if another has taken its place meanwhile.
ON_SCREEN = frozenset({"accept", "reject", "apply_remedy", "waive"})


class Actions(Deciding, Profiling, Asking, Files):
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
        """Go to the next or the previous pending site, or in an attempt to the next or the previous comparison."""
        if self._view.tab is Tab.WHY_NOT and self._view.stepping:
            self.compare(self._view.stepping.index + way)
            return
        current, pending = aim(self._view).proposal or self._view.proposal, self._view.pending()
        picks = [pick_of(proposal) for proposal in pending]
        if current and pick_of(current) in picks:
            chosen = picks[(picks.index(pick_of(current)) + way) % len(picks)]
            self.pick(chosen.pass_name, chosen.anchor)

    def arrange(self, arranging: bool) -> None:
        self._view.arranging, self._view.pass_filter = arranging, ""
        self._view.show_side(SideTab.QUEUE)

    def filter_passes(self, text: str) -> None:
        self._view.pass_filter = text.strip()

    def switch_pass(self, name: str, on: bool) -> None:
        self._switch(name, on)

    def move_pass(self, name: str, way: int | None) -> None:
        """Move a pass up or down by one place, or with None to the top."""
        passes = list(self._session.passes)
        index = [owner.name for owner in passes].index(name)
        passes.insert(0 if way is None else max(index + way, 0), passes.pop(index))
        self._session.passes, self._view.pick = passes, None

    def reset_passes(self) -> None:
        self._session.passes, self._view.pick = self._engine.first_passes, None
        self._view.forget_order()

    # Checking, refuting and latency

    def check_model(self) -> None:
        with self._view.tasks.running("Checking the model…", can_stop=False):
            self._view.model_check = self._view.measured(self._session.check())

    def refute(self, name: str) -> None:
        """Search for a small graph on which a pass changes the results."""
        view, owner = self._view, self._view.pass_named(name)
        with view.tasks.running(f"Searching for a graph on which {name} is wrong…", can_stop=False):
            # The graphs that are built from a pattern have plain names, so the model's own come second.
            found = refute(owner) if owner.is_shipped or isinstance(owner, Rule) else None
            if found is None or not found.fired:
                found = refute(owner, self._examples(name))
            view.refutation = found
        view.tab = Tab.CHECK

    def _examples(self, name: str) -> list[ModelProto]:
        """Return a pending site of a pass as a model, since a pass without a pattern can only be tried on examples."""
        shown = aim(self._view).proposal
        proposal = shown if shown and shown.pass_name == name else self._engine.agenda.next([name])
        if proposal is None:
            return []
        try:
            return [self._session.extract(proposal).model if proposal.anchor else self._session.model]
        except WorkbenchError:
            return []

    def measure(self) -> None:
        with self._view.tasks.running("Measuring…", can_stop=False):
            self._view.latency = self._view.measured(latency(self._session))
