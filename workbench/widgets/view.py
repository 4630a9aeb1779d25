"""What a widget is looking at. The model and the decisions are the session's alone."""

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
from workbench.widgets.lineage import heir
from workbench.widgets.model_checks import ModelChecks

#: Seconds spent counting pending sites at a time. All at once would keep a click on a large model waiting.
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
    """A site that goes before the others. Once it is decided, the pass's next site does."""

    pass_name: str
    anchor: int | None


@dataclass(frozen=True)
class Question:
    """What the why-not panel is asked."""

    pass_name: str | None = None
    node: Node | None = None


@dataclass(frozen=True)
class Measured(Generic[T]):
    """A result, and the state of the model that it holds for."""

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
    #: The step that is drawn in place of the next proposal, while it is the latest.
    reviewed: Step | None = None
    #: The keys of the stubs that were expanded.
    opened: list[str] = field(default_factory=list)
    inspected: Node | None = None
    query: str = ""

    #: The graph panel shows the neighbourhood of `centre`, or else a scope of `body`, or else of the main graph.
    centre: Node | None = None
    body: Graph | None = None
    scopes: list[str] = field(default_factory=list)

    question: Question = Question()
    #: The chosen group of sites, and the site in it.
    chosen: tuple[int, int] = (0, 0)

    arranging: bool = False
    counting: bool = False
    #: Files that this view wrote, or was told to replace, and with what.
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
    def moment(self) -> tuple[object, ...]:
        """Equal for as long as the same decisions stand."""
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
        """What Accept and Reject are about."""
        session, pick = self.session, self.pick
        owner = pick and next((p for p in self.engine.agenda.passes if p.name == pick.pass_name), None)
        if pick and owner and pick.anchor in self.engine.model.nodes:
            finding = examine(self.engine.agenda, owner, self.engine.model.nodes[pick.anchor], near_misses=False)
            if finding and finding.proposal:
                return finding.proposal
        return (pick and self.engine.agenda.next([pick.pass_name])) or session.propose()

    def pending(self) -> list[Proposal]:
        """The pending proposals, or while `counting` those that are known so far."""
        # A pass that raises ends the counting.
        self.counting = False
        self.counting = not self.engine.agenda.advance(COUNTING_SLICE)
        return self.engine.agenda.known()

    @property
    def drawn(self) -> Proposal | None:
        return self.step_shown.proposal if self.step_shown else self.proposal

    @property
    def order(self) -> list[Pass]:
        """Every pass, on or off. One that is switched off keeps its place."""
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
        question = self.question = Question(self.question.pass_name, node and heir(node, self.session.history))
        key = (self.moment, question, self.session.passes)
        if self._answer is None or self._answer[0] != key:
            asked = [owner for owner in self.order if owner.name == question.pass_name]
            at = question.node.label if question.node else None
            self._answer = (key, self.engine.explainer.explain(asked, at, question.node, remedied=False))
            self.chosen, self._remedied = (0, 0), {}
        return self._answer[1]

    @property
    def groups(self) -> list[list[Site]]:
        """The explanation's sites: alike blocked ones together, those nearest to a pattern first, then ready ones."""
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
