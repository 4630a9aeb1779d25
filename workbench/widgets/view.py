"""The widget's display state, such as the open tab and the selected node. The model and history are in the session."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from workbench.check.verdict import Check
from workbench.graph.nodes import Graph, Node
from workbench.ort.latency import Latency
from workbench.passes import catalogue
from workbench.rules.findings import Proposal
from workbench.rules.protocol import Pass
from workbench.session.engine import Engine
from workbench.session.explain.explanation import Explanation, Site
from workbench.session.explain.sites import examine
from workbench.session.history import Step
from workbench.session.session import Session, engine_of
from workbench.widgets.background_checks import ModelChecks
from workbench.widgets.lineage import successor

#: Seconds to spend counting pending sites in one go. Counting all at once would delay clicks on a large model.
COUNTING_SLICE = 0.04

T = TypeVar("T")


class Tab(enum.StrEnum):
    PROPOSAL = "Proposal"
    GRAPH = "Graph"
    WHY_NOT = "Why not?"
    CHECK = "Check"
    TIMELINE = "Timeline"
    EXPORT = "Export"


class SideTab(enum.StrEnum):
    QUEUE = "Queue"
    HISTORY = "History"
    INSPECTOR = "Inspector"


@dataclass(frozen=True)
class Pick:
    """The site that the user picked to decide next. After it, the same pass's other sites come first."""

    pass_name: str
    anchor: int | None


@dataclass(frozen=True)
class Question:
    """The pass and the node that the Why not? panel explains. None stands for all of them."""

    pass_name: str | None = None
    node: Node | None = None


@dataclass(frozen=True)
class Measured(Generic[T]):
    """A result together with the state of the model that it was measured on."""

    state: object
    result: T


@dataclass(eq=False)
class View:
    session: Session
    checks: ModelChecks
    tab: Tab = Tab.PROPOSAL
    side: SideTab = SideTab.QUEUE
    error: str = ""
    notice: str = ""

    pick: Pick | None = None
    #: A past step to draw in place of the next proposal. It is drawn only while it is the latest step.
    reviewed: Step | None = None
    #: The keys of the stubs that the user clicked to see more neighbours.
    opened: list[str] = field(default_factory=list)
    inspected: Node | None = None
    query: str = ""

    #: The Graph panel shows the neighbourhood of `centre` if that is set. Otherwise it shows a scope of `body`, or of
    #: the main graph if `body` is None.
    centre: Node | None = None
    body: Graph | None = None
    scopes: list[str] = field(default_factory=list)

    question: Question = Question()
    #: The chosen group of sites, and the site in it.
    chosen: tuple[int, int] = (0, 0)

    arranging: bool = False
    counting: bool = False
    #: Files that may be overwritten without asking again, each with what is saved there: model, trace or report.
    replaceable: dict[Path, str] = field(default_factory=dict)

    model_check: Measured[Check] | None = None
    latency: Measured[Latency] | None = None
    _order: list[Pass] = field(default_factory=list)
    _answer: tuple[object, Explanation] | None = None
    _remedied: dict[Site, Site] = field(default_factory=dict)

    @property
    def engine(self) -> Engine:
        return engine_of(self.session)

    def measured(self, result: T) -> Measured[T]:
        return Measured(self.engine.model.state, result)

    def if_current(self, measured: Measured[T] | None) -> T | None:
        return measured.result if measured and measured.state is self.engine.model.state else None

    @property
    def history_key(self) -> tuple[object, ...]:
        """A cache key that stays equal until a step is added or undone."""
        steps = self.engine.history.steps
        return self.engine.model.state, len(steps), steps and steps[-1].proposal

    @property
    def latest(self) -> Step | None:
        steps = self.engine.history.steps
        return steps[-1] if steps else None

    @property
    def step_shown(self) -> Step | None:
        latest, reviewed = self.latest, self.reviewed
        same = latest and reviewed and (latest.number, latest.proposal) == (reviewed.number, reviewed.proposal)
        return latest if same else None

    @property
    def proposal(self) -> Proposal | None:
        """The proposal that Accept and Reject act on."""
        session, pick = self.session, self.pick
        owner = pick and next((p for p in self.engine.agenda.passes if p.name == pick.pass_name), None)
        if pick and owner and pick.anchor in self.engine.model.nodes:
            finding = examine(self.engine.agenda, owner, self.engine.model.nodes[pick.anchor], near_misses=False)
            if finding and finding.proposal:
                return finding.proposal
        return (pick and self.engine.agenda.next([pick.pass_name])) or session.propose()

    def pending(self) -> list[Proposal]:
        """Return the pending proposals. While `counting` is True, these are only the ones found so far."""
        # Clear the flag first, so that counting stops if a pass raises.
        self.counting = False
        self.counting = not self.engine.agenda.advance(COUNTING_SLICE)
        return self.engine.agenda.known()

    @property
    def drawn(self) -> Proposal | None:
        return self.step_shown.proposal if self.step_shown else self.proposal

    @property
    def order(self) -> list[Pass]:
        """All passes in display order. A pass that is switched off keeps its place in the list."""
        on = list(self.session.passes)
        names = {owner.name for owner in on}
        known: dict[str, Pass] = {}
        for owner in (*self._order, *on, *catalogue.PASSES):
            known.setdefault(owner.name, owner)
        turns = iter(on)
        self._order = [next(turns) if name in names else owner for name, owner in known.items()]
        return self._order

    @property
    def explanation(self) -> Explanation:
        node = self.question.node
        question = self.question = Question(self.question.pass_name, node and successor(node, self.session.history))
        key = (self.history_key, question, self.session.passes)
        if self._answer is None or self._answer[0] != key:
            asked = [owner for owner in self.order if owner.name == question.pass_name]
            at = question.node.label if question.node else None
            self._answer = (key, self.engine.explainer.explain(asked, at, question.node, remedied=False))
            self.chosen, self._remedied = (0, 0), {}
        return self._answer[1]

    @property
    def groups(self) -> list[list[Site]]:
        """The explanation's sites in groups: the blocked ones, closest to a pattern first, then the ready ones."""
        explanation = self.explanation
        blocked = [group for name in explanation.pass_names for group in explanation.groups(name)]
        ready = [[site for site in explanation.ready if site.pass_name == name] for name in explanation.pass_names]
        blocked.sort(key=lambda group: (group[0].finding.pattern is None, group[0].finding.distance))
        return blocked + [group for group in ready if group]

    @property
    def site(self) -> Site | None:
        groups = self.groups
        if not groups:
            return None
        site = groups[self.chosen[0]][self.chosen[1]]
        if site not in self._remedied:
            self._remedied[site] = self.engine.explainer.with_remedy(site)
        return self._remedied[site]
