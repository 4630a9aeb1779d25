"""The widget's display state, such as the open tab and the selected node. The model and history are in the session."""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeAlias, TypeVar

from workbench.check.verdict import Check
from workbench.graph.nodes import Graph, Node, Value
from workbench.ort.latency import Latency
from workbench.ort.profiling.costs import Costs, Measure
from workbench.ort.profiling.measuring import costs_of, known_costs
from workbench.passes import catalogue
from workbench.render.names import node_name
from workbench.render.pictures.scopes import Scope, descend
from workbench.rules.findings import Proposal
from workbench.rules.protocol import Pass
from workbench.session.engine import Engine
from workbench.session.explain.attempt import Attempt, attempt_at
from workbench.session.explain.explanation import Explanation, Site
from workbench.session.explain.held_back import Row
from workbench.session.explain.sites import examine
from workbench.session.history import Step
from workbench.session.session import Session, engine_of
from workbench.session.trace.decisions import Recorded
from workbench.testing.search.refutation import Refutation
from workbench.widgets.background_checks import ModelChecks
from workbench.widgets.lineage import successor
from workbench.widgets.prompts import Prompt
from workbench.widgets.tasks import Stopped, Tasks

#: Seconds to spend counting pending sites in one go. Counting all at once would delay clicks on a large model.
_COUNTING_SLICE = 0.04

T = TypeVar("T")


class Tab(enum.StrEnum):
    PROPOSAL = "Proposal"
    GRAPH = "Graph"
    WHY_NOT = "Why not?"
    CHECK = "Check"
    TIMELINE = "Timeline"
    PROFILE = "Profile"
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
class Stepping:
    """The attempt that the Why not? panel steps through."""

    pass_name: str
    node: Node
    #: The comparison on screen.
    index: int = 0


@dataclass(frozen=True)
class Source:
    """The line of code that the Why not? panel shows, and what it said."""

    #: "file.py:LINE"
    line: str
    text: str


@dataclass(frozen=True)
class Breakpoint:
    #: "" for none, "failure", "pass:NAME", or "node:ID" for the node that was inspected when it was chosen.
    key: str = ""
    text: str = ""
    origins: frozenset[int] = frozenset()

    @classmethod
    def of(cls, key: str, node: Node | None) -> Breakpoint:
        if key.startswith("node"):
            return cls(f"node:{node.id}", node_name(node, 30), node.origins) if node else cls()
        return cls(key, key.removeprefix("pass:"))

    def is_at(self, proposal: Proposal) -> bool:
        touched = (*proposal.nodes, *proposal.patch.deleted) if self.origins else ()
        return self.key == f"pass:{proposal.pass_name}" or any(self.origins & node.origins for node in touched)


@dataclass(frozen=True)
class Place:
    """What the Graph panel shows: the innermost of `scopes`, or the neighbourhood of `centre`, which lies in it."""

    #: None stands for the main graph.
    body: Graph | None = None
    scopes: tuple[Scope, ...] = ()
    centre: Node | None = None


class Listing(enum.Enum):
    #: The values that enter and leave the open scope. For the whole model, they are its interface.
    EDGE = enum.auto()


#: What the Inspector shows. A proposal stands for its pass, and None for what suits the open tab.
Inspected: TypeAlias = Node | Value | Proposal | Listing | None


@dataclass(frozen=True)
class Measured(Generic[T]):
    """A result together with the state of the model that it was measured on."""

    state: object
    result: T


@dataclass(eq=False)
class View:
    session: Session
    checks: ModelChecks
    tasks: Tasks = field(default_factory=Tasks)
    tab: Tab = Tab.PROPOSAL
    #: The tab from which Export takes its picture and its extract.
    picture_tab: Tab = Tab.PROPOSAL
    side: SideTab = SideTab.QUEUE
    #: The tabs that have the whole width, without the side panel.
    wide: set[Tab] = field(default_factory=lambda: {Tab.WHY_NOT, Tab.PROFILE})
    #: The width in pixels that is left beside the side panel, as of the last command, or 0 if that is not known.
    room: int = 0
    #: The tabs on which the user has hidden or shown the side panel.
    toggled: set[Tab] = field(default_factory=set)
    error: str = ""
    notice: str = ""
    #: The sites that were held back at the end of the run that the notice is about.
    held: Sequence[Row] = ()
    #: The decisions that found no site when they were last followed.
    missed: Sequence[Recorded] = ()
    #: The question to show, and the one that was shown when the command at hand was given.
    prompt: Prompt | None = None
    asked: Prompt | None = None
    breakpoint: Breakpoint = Breakpoint()
    #: The proposals whose steps were taken back with Undo, and not by going to an earlier step.
    taken_back: set[Proposal] = field(default_factory=set)

    pick: Pick | None = None
    #: A past step to draw in place of the next proposal. It is drawn only while it is in the history.
    reviewed: Step | None = None
    #: The keys of the stubs that the user clicked to see more neighbours.
    opened: list[str] = field(default_factory=list)
    inspected: Inspected = None
    query: str = ""

    #: How many items each cut list shows, where the user has opened it.
    limits: dict[str, int] = field(default_factory=dict)

    place: Place = Place()
    #: What the Graph panel is coloured by.
    colour: Measure | None = None
    visited: deque[tuple[Place, Inspected]] = field(default_factory=lambda: deque(maxlen=200))

    question: Question = Question()
    #: The chosen group of sites, and the site in it.
    chosen: tuple[int, int] = (0, 0)
    stepping: Stepping | None = None
    source: Source | None = None

    arranging: bool = False
    pass_filter: str = ""
    counting: bool = False

    model_check: Measured[Check] | None = None
    latency: Measured[Latency] | None = None
    refutation: Refutation | None = None
    _order: list[Pass] = field(default_factory=list)
    _answer: tuple[object, Explanation | None] | None = None
    _remedied: dict[Site, Site] = field(default_factory=dict)
    _memory: dict[str, tuple[object, Any]] = field(default_factory=dict)
    _turns: tuple[object, int] = (None, 0)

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
    def turn(self) -> int:
        """A number that grows whenever the history has changed."""
        if self._turns[0] != self.history_key:
            self._turns = self.history_key, self._turns[1] + 1
        return self._turns[1]

    def remembered(self, name: str, key: object, make: Callable[[], T]) -> T:
        """Return what `make` gave for this name, and call it again only if the key has changed."""
        if name not in self._memory or self._memory[name][0] != key:
            self._memory[name] = key, make()
        found: T = self._memory[name][1]
        return found

    def show_side(self, side: SideTab) -> None:
        self.side = side
        self.wide.discard(self.tab)

    def clear_messages(self) -> None:
        self.error, self.notice, self.held, self.missed = "", "", (), ()
        self.asked, self.prompt = self.prompt, None

    def follow_history(self) -> None:
        """After a change: stop showing a past step, close the stubs, and follow the shown nodes to their successors."""
        self.reviewed, self.opened, self.stepping, self.source = None, [], None, None
        self.place, self.inspected = self._current(self.place, self.inspected)

    def _current(self, place: Place, subject: Inspected) -> tuple[Place, Inspected]:
        steps, model = self.engine.history.steps, self.engine.model
        if isinstance(subject, Node):
            subject = successor(subject, steps)
        body = place.body
        while body and model.graphs.get(body.id) is not body:
            # A step that rebuilds a node gives it new bodies, and one that inlines it leaves none.
            owner = model.loaded.get(body.id[0])
            heir = owner and successor(owner, steps)
            body = heir.bodies[body.id[1]] if heir and body.id[1] < len(heir.bodies) else body.parent
            place = replace(place, body=body, scopes=())
        return replace(place, centre=place.centre and successor(place.centre, steps)), subject

    def visit(self, place: Place, subject: Inspected) -> None:
        """Show a place and a subject, and remember those before for Back."""
        if (place, subject) != (self.place, self.inspected):
            self.visited.append((self.place, self.inspected))
        self.place, self.inspected = place, subject

    def go_back(self) -> None:
        if self.visited:
            place, self.inspected = self._current(*self.visited.pop())
            self.tab = self.tab if place == self.place else Tab.GRAPH
            self.place, self.query, self.opened = place, "", []

    @property
    def inspected_node(self) -> Node | None:
        return self.inspected if isinstance(self.inspected, Node) else None

    @property
    def scope(self) -> Scope:
        """The open scope of the Graph panel, with the nodes that it has now."""
        model, place = self.engine.model, self.place
        key = (model.state, place.body, place.scopes)
        return self.remembered("scope", key, lambda: descend(place.body or model.main, place.scopes))

    @property
    def costs(self) -> Costs | None:
        """The costs to colour the graph by. Bytes follow each step, and the others wait to be measured again."""
        if self.colour is Measure.BYTES:
            return costs_of(self.engine, self.colour)
        return known_costs(self.engine).get(self.colour) if self.colour else None

    @property
    def latest(self) -> Step | None:
        steps = self.engine.history.steps
        return steps[-1] if steps else None

    @property
    def step_shown(self) -> Step | None:
        reviewed = self.reviewed
        steps = self.engine.history.steps[reviewed.number - 1 : reviewed.number] if reviewed else []
        return next((step for step in steps if reviewed and step.proposal is reviewed.proposal), None)

    @property
    def proposal(self) -> Proposal | None:
        """The next proposal, which is the picked one while that is pending."""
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
        self.counting = not self.engine.agenda.advance(_COUNTING_SLICE)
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
        for owner in (*self._order, *self.engine.first_passes, *on, *catalogue.PASSES):
            known.setdefault(owner.name, owner)
        turns = iter(on)
        self._order = [next(turns) if name in names else owner for name, owner in known.items()]
        return self._order

    def forget_order(self) -> None:
        self._order = []

    def pass_named(self, name: str) -> Pass:
        return next(owner for owner in (*self.order, *self.engine.agenda.passes) if owner.name == name)

    @property
    def explanation(self) -> Explanation | None:
        """The answer to the question, or None if the user has stopped the search for it."""
        node = self.question.node
        question = self.question = Question(self.question.pass_name, node and successor(node, self.session.history))
        key = (self.history_key, question, self.session.passes)
        if self._answer is None or self._answer[0] != key:
            self._answer = (key, self._explain(question))
            self.chosen, self._remedied = (0, 0), {}
        return self._answer[1]

    def _explain(self, question: Question) -> Explanation | None:
        asked = [self.pass_named(question.pass_name)] if question.pass_name else []
        at = question.node.label if question.node else None
        with self.tasks.running("Asking why not…", at_once=False) as task:

            def progress(text: str) -> None:
                task.check()
                task.report(f"Asking why not: {text}")

            try:
                return self.engine.explainer.explain(asked, at, question.node, remedied=False, progress=progress)
            except Stopped:
                return None

    def ask(self, question: Question) -> None:
        """Show the answer to a question. A search that was stopped starts again."""
        self.question, self.tab, self.opened, self.stepping, self.source = question, Tab.WHY_NOT, [], None, None
        if self._answer and self._answer[1] is None:
            self._answer = None

    @property
    def groups(self) -> list[list[Site]]:
        """The explanation's sites in groups: the blocked ones in the order of their rank, then the ready ones."""
        explanation = self.explanation
        if explanation is None:
            return []
        blocked = [group for name in explanation.pass_names for group in explanation.groups(name)]
        ready = [[site for site in explanation.ready if site.pass_name == name] for name in explanation.pass_names]
        blocked.sort(key=lambda group: explanation.sites.index(group[0]))
        return blocked + [group for group in ready if group]

    @property
    def site(self) -> Site | None:
        groups = self.groups
        if not groups:
            return None
        site = groups[self.chosen[0]][self.chosen[1]]
        if site not in self._remedied:
            with self.tasks.running(f"Trying remedies for {site.pass_name}…", can_stop=False, at_once=False):
                self._remedied[site] = self.engine.explainer.with_remedy(site)
        return self._remedied[site]

    @property
    def attempt(self) -> Attempt | None:
        """The attempt that is being stepped through, if any."""
        # A cell may have changed the graph since it was opened.
        if self.stepping is None or not self.stepping.node.alive:
            return None
        owner, node = self.pass_named(self.stepping.pass_name), self.stepping.node
        key = (self.history_key, owner, node)
        return self.remembered("attempt", key, lambda: attempt_at(self.engine.agenda, owner, node))
