"""Builds the model that a session would have if one pass had been rejected, without touching the session."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from workbench.graph.model import Model
from workbench.session.agenda import Agenda
from workbench.session.engine import Engine
from workbench.session.follower import OPTION_STEPS, Follower
from workbench.session.history import Decision, History, Step
from workbench.session.stepper import CheckMode, Stepper
from workbench.session.trace.decisions import EDIT, Recorded
from workbench.session.trace.replacement import Replacement


def fired(steps: Iterable[Step]) -> Counter[str]:
    """Count the applied steps of each pass, in the order in which the passes first fired."""
    return Counter(step.pass_name for step in steps if step.applied)


def decisions_of(engine: Engine, steps: Iterable[Step]) -> list[Recorded]:
    """Describe steps so that they can be made again. One whose pass the session lacks brings its own result."""
    known = {*engine.explainer.known_passes, *OPTION_STEPS}

    def described(step: Step) -> Recorded:
        recorded = Recorded.of(step, engine.edits.get(step.proposal))
        if step.pass_name in known or not step.proposal.patch.equals:
            return recorded
        return replace(recorded, replacement=Replacement.of(step.proposal.patch))

    return [described(step) for step in steps]


def rejecting(decisions: Sequence[Recorded], names: Collection[str]) -> tuple[int, list[Recorded]]:
    """Return how many decisions come before these passes first fire, and the rest with their steps as rejections."""
    first = next(index for index, each in enumerate(decisions) if each.applied and each.pass_name in names)
    return first, [
        replace(each, decision=Decision.REJECT, applied=False) if each.applied and each.pass_name in names else each
        for each in decisions[first:]
    ]


class Replica:
    """A second model, on which the session's decisions are made again without checks."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.model = Model(engine.model.proto, engine.model.folder)
        if engine.model.unrelated_axes:
            self.model.separate_axes(engine.model.unrelated_axes)
        self.history = History(self.model, engine.history.first_target)
        self._agenda = Agenda(self.history, engine.runtime, ())
        decisions = decisions_of(engine, engine.history.steps)
        self._follow(decisions)
        # The engine knows the functions of its own edits, and not those of their copies.
        functions = {(each.origin, each.summary): each.owner for each in decisions if each.owner}
        self._decisions = [
            replace(each, owner=functions.get((each.origin, each.summary)) if each.pass_name == EDIT else None)
            for each in decisions_of(engine, self.history.steps)
        ]
        #: How often each pass has fired here.
        self.steps = fired(self.history.steps)
        #: The passes whose steps did not come out as they did in the session.
        self.unfaithful = {name for name, _ in _changes(engine.history.steps) - _changes(self.history.steps)}

    def _follow(self, decisions: Sequence[Recorded]) -> None:
        stepper = Stepper(self.history, None, CheckMode.OFF)
        follower = Follower(self._agenda, stepper, self._engine.explainer.known_passes, decisions)
        while proposal := follower.next():
            stepper.accept(proposal, whole=False)

    def leave_out(self, name: str) -> Counter[str]:
        """Put the model in the state without a pass, and return the steps of other passes that go with it.

        Passes must be left out in the reverse of the order in `steps`, so that the steps before each are in place.
        """
        first, later = rejecting(self._decisions, [name])
        self.history.drop_to(first)
        self._follow(later)
        lost = self.steps - fired(self.history.steps)
        del lost[name]
        return lost


def _changes(steps: Iterable[Step]) -> Counter[tuple[str, str]]:
    # An option's step is made again from the header that it left, and may then be worded otherwise.
    return Counter((s.pass_name, "" if s.pass_name in OPTION_STEPS else s.proposal.summary) for s in steps if s.applied)
