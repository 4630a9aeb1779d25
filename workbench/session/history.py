"""Records every decision in order, and undoes and redoes them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from workbench import display
from workbench.check.verdict import Check, Verdict
from workbench.graph.model import Model
from workbench.graph.nodes import Node
from workbench.rules.findings import Proposal
from workbench.rules.protocol import Target
from workbench.session.rejections import Protected

#: Identifies a site by the name of its pass and the id of a loaded node that its anchor stands for.
SiteKey = tuple[str, int]


class Decision(enum.StrEnum):
    ACCEPT = "accept"
    REJECT = "reject"
    #: Takes back a rejection, or opens a site at which an earlier definition of the pass failed.
    REOPEN = "reopen"
    #: Switches to target="onnxruntime".
    RETARGET = "retarget"


_OUTCOMES = {Decision.REJECT: "rejected", Decision.REOPEN: "reopened", Decision.RETARGET: "switched"}


@dataclass(frozen=True, eq=False, repr=False)
class Step(display.Drawn):
    """One decision. An accepted step that is not applied failed its check, and was rolled back."""

    #: Counts from 1.
    number: int
    decision: Decision
    proposal: Proposal
    applied: bool
    check: Check
    #: The model's node count after it.
    node_count: int
    #: Whether it was made together with the step before it, so that the two are undone together.
    joined: bool = False

    @property
    def pass_name(self) -> str:
        return self.proposal.pass_name

    @property
    def waived(self) -> bool:
        return bool(self.proposal.waived)

    @property
    def forced(self) -> bool:
        """Whether it was kept although its check failed."""
        return self.applied and self.check.verdict is Verdict.FAIL

    @property
    def outcome(self) -> str:
        """The result of the decision in a word or two, such as "accepted" or "rolled back"."""
        if self.decision is not Decision.ACCEPT:
            return _OUTCOMES[self.decision]
        if not self.applied:
            return "rolled back"
        return "forced" if self.forced else "waived" if self.waived else "accepted"

    def __repr__(self) -> str:
        verdict = f"; {self.check!r}" if self.decision is Decision.ACCEPT else ""
        return f"<Step {self.number} {self.outcome}: {self.pass_name}, {self.proposal.summary_with_bytes}{verdict}>"


def site_keys(pass_name: str, anchor: Node | None) -> list[SiteKey]:
    return [(pass_name, origin) for origin in (anchor.origins if anchor else (-1,))]


class History:
    def __init__(self, model: Model, target: Target) -> None:
        self.model, self.first_target = model, target
        self.steps: list[Step] = []
        #: The undone steps, the next one to redo last.
        self.undone: list[Step] = []
        self._marks: dict[SiteKey, list[Step]] = {}
        self._protected = Protected(model)
        self._retargets = 0
        #: Gives a pass's proposal at a node, for callers of `blocking_step` that do not have it. The agenda sets it.
        self.proposal_at: Callable[[str, Node], Proposal | None] = lambda pass_name, anchor: None

    @property
    def target(self) -> Target:
        return Target.ONNXRUNTIME if self._retargets else self.first_target

    @property
    def timeline(self) -> list[Step]:
        """The current steps, followed by those that can be redone."""
        return [*self.steps, *reversed(self.undone)]

    @property
    def end(self) -> tuple[int, Proposal | None]:
        """The number of steps and the last one's proposal. A new step, an undo or a redo changes the pair."""
        return len(self.steps), self.steps[-1].proposal if self.steps else None

    def step(self, number: int) -> Step:
        """Return the step of the timeline that has this number."""
        return self.steps[number - 1] if number <= len(self.steps) else self.undone[len(self.steps) - number]

    def stands(self, step: Step) -> bool:
        """Return True if the step is in the history and has not been undone."""
        return self.steps[step.number - 1 : step.number] == [step]

    def blocking_step(self, pass_name: str, anchor: Node | None, proposal: Proposal | None = None) -> Step | None:
        """Return the step that closed this site: its own `mark`, or the rejection of a rewrite that it includes."""
        mark = self.mark(pass_name, anchor)
        if mark or not self._protected or anchor is None:
            return mark
        proposal = proposal or self.proposal_at(pass_name, anchor)
        rejections = (self.steps[number - 1] for number in (self._protected.covered_by(proposal) if proposal else ()))
        return next((step for step in rejections if self.mark(step.pass_name, step.proposal.anchor)), None)

    def mark(self, pass_name: str, anchor: Node | None) -> Step | None:
        """Return the step that rejected this site or failed at it, unless the site has been reopened since."""
        if not self._marks:
            return None
        for key in site_keys(pass_name, anchor):
            marks = self._marks.get(key)
            if marks and marks[-1].decision is not Decision.REOPEN:
                return marks[-1]
        return None

    def record(self, decision: Decision, proposal: Proposal, applied: bool, check: Check, joined: bool = False) -> Step:
        """Carry out a decision."""
        # Cache the figure now. Later steps may change a body that this patch creates, and so would change the figure.
        _ = proposal.patch.bytes_change
        if applied:
            self.model.apply(proposal.patch)
        step = Step(len(self.steps) + 1, decision, proposal, applied, check, self.model.node_count, joined)
        self.steps.append(step)
        self._mark(step, True)
        return step

    def undo(self) -> Step:
        step = self.steps.pop()
        if step.applied:
            self.model.revert(step.proposal.patch)
        self._mark(step, False)
        return step

    def redo(self, step: Step) -> None:
        if step.applied:
            self.model.apply(step.proposal.patch)
        self.steps.append(step)
        self._mark(step, True)

    def goto(self, count: int) -> None:
        """Undo or redo until the history has this many steps."""
        while len(self.steps) > count:
            self.undone.append(self.undo())
        while len(self.steps) < count:
            self.redo(self.undone.pop())

    def drop_to(self, count: int) -> None:
        """Undo until the history has this many steps, and discard the undone ones."""
        while len(self.steps) > count:
            self.undo()

    @contextmanager
    def temporary_steps(self) -> Iterator[None]:
        """Undo, at the end of the `with` block, every step that was made inside it."""
        count = len(self.steps)
        try:
            yield
        finally:
            self.drop_to(count)

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """Give the `with` block an empty history to fill. If it raises, bring the old one back."""
        count = len(self.steps)
        self.goto(0)
        old, self.undone = self.undone, []
        try:
            yield
        except BaseException:
            self.drop_to(0)
            self.undone = old
            self.goto(count)
            raise

    @contextmanager
    def restoring_position(self) -> Iterator[None]:
        """Return, at the end of the `with` block, to the point of the history at which it began."""
        count = len(self.steps)
        try:
            yield
        finally:
            self.goto(count)

    def _mark(self, step: Step, doing: bool) -> None:
        if not doing:
            self._protected.undone(step.number)
        elif step.applied:
            self._protected.applied(step.number, step.proposal.patch)
        elif step.decision is Decision.REJECT:
            self._protected.rejected(step.number, step.proposal)
        elif step.decision is Decision.REOPEN and (rejection := self.mark(step.pass_name, step.proposal.anchor)):
            self._protected.reopened(step.number, rejection.number)
        if step.decision is Decision.RETARGET:
            self._retargets += 1 if doing else -1
            self.model.touched.add(Model.EVERYTHING)
        elif not step.applied:
            for key in site_keys(step.pass_name, step.proposal.anchor):
                if doing:
                    self._marks.setdefault(key, []).append(step)
                else:
                    self._marks[key].pop()
                self.model.touched.add(key)
