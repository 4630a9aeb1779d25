"""Checks the steps of one session: the changed nodes alone, and the whole model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from workbench.check import store
from workbench.check.allowances import model_tolerance
from workbench.check.captured import key_of
from workbench.check.feeds.limits import changed_limits, size_limits
from workbench.check.feeds.maker import FeedMaker
from workbench.check.feeds.variations import Feed
from workbench.check.models.reference import Questions, Reference
from workbench.check.models.search import Names
from workbench.check.models.snapshot import Snapshot, as_saved
from workbench.check.regions.between_models import Doubt, examine_changes
from workbench.check.regions.runner import Pending, settled
from workbench.check.regions.sides import sides_of
from workbench.check.regions.trial import Outcome
from workbench.check.verdict import Check, Clues, Verdict
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch
from workbench.worker.client import Runtime
from workbench.worker.process import RunError

_NAMES = Names("the original model", "the model", "the model's outputs")


class Checker:
    def __init__(self, model: Model, runtime: Runtime, given: Sequence[Feed]) -> None:
        self.model, self.runtime = model, runtime
        self._reference = Reference(model, runtime, lambda: FeedMaker(model, given), _NAMES)
        self._activations, self._regions = self._reference.activations, self._reference.regions

    def snapshot(self) -> Snapshot:
        return Snapshot(self.model, self.runtime.programs)

    def _signed(self, check: Check) -> Check:
        return replace(check, reason=self.runtime.signed(check.reason))

    def release(self) -> None:
        self._reference.release()

    @property
    def feeds(self) -> list[Feed]:
        """Feeds that the original runs on, and that fit the model's inputs as they are now."""
        return self._activations.feeds

    @property
    def why_no_feeds(self) -> str:
        return self._activations.why_no_feeds

    def warm_up(self, seconds: float) -> None:
        self._activations.warm_up(seconds)

    def activation(self, value: Value) -> Any:
        """Return a live value's data on the first feed, or None if the worker does not have it."""
        if value.raw_fact.tensor is not None or not value.defined or not self._activations.have([value]):
            return value.constant
        return self.runtime.call(store.activation, self._activations.owner, key_of(value, value.raw_producer))

    # The changed nodes

    def region(self, patch: Patch, matched: Sequence[Node]) -> Check:
        """Check a patch that is not global and is about to be applied."""
        if not patch.equals:
            return self._signed(Check(Verdict.PASS, "no value that is used changes"))
        return self._signed(self._regions.check(sides_of(patch, matched, self.model.header)).check)

    def start_region(self, patch: Patch, matched: Sequence[Node]) -> Pending[Check | None]:
        """Start that check without waiting. The result is None if it has to be made again, with `region`."""

        def final(result: Outcome | RunError) -> Check | None:
            return self._signed(result.check) if isinstance(result, Outcome) and not result.was_empty else None

        if not patch.equals:
            return settled(self.region(patch, matched))
        return self._regions.start(sides_of(patch, matched, self.model.header)).then(final)

    # The whole model

    def global_step(self, patch: Patch, against: Snapshot | None) -> Check:
        """Check a patch that changes the model as a whole and is about to be applied."""
        if patch.correspondence is None:
            bodies = [node.graph for node in patch.deleted if node.graph.parent and not self._passes_alone(node, patch)]
            with self.model.trying(patch):
                return self.whole(against, Questions(wires=self._reference.tripwires(bodies)))
        # Another tool made it. The probes compare with the model just before, so that no earlier step is blamed.
        baseline = against or self._reference.original
        before = baseline if baseline.state is self.model.state else self.snapshot()
        found = examine_changes(self._regions, self.model, patch.correspondence, before.tolerance)
        questions = Questions(True, found.doubts, self._reference.tripwires(found.bodies))
        with self.model.trying(patch):
            check = self.whole(before, questions)
            drift = self.whole(against) if before is not baseline and check.verdict is not Verdict.FAIL else check
        return drift if drift.verdict is Verdict.FAIL else check

    def _passes_alone(self, node: Node, patch: Patch) -> bool:
        """Return True if the nodes that take one node's place in a global patch pass the region check."""
        successors = tuple(new for new in patch.created if new.origins == node.origins)
        part = replace(patch, removed=(node,), added=successors, equals=tuple((v, v) for v in node.results))
        return bool(successors) and self.region(part, ()).verdict is Verdict.PASS

    def questions(self, steps: Sequence[tuple[str, Patch, Check]]) -> Questions:
        """Return what the model check has to settle for these applied steps, each with its name and its own check."""
        unsettled = [(name, patch, check) for name, patch, check in steps if check.verdict is not Verdict.PASS]
        bodies = (graph for _, patch, _ in unsettled for graph in patch.changed_graphs)
        return Questions(bool(unsettled), list(_doubts(unsettled)), self._reference.tripwires(bodies))

    def repeating(self, failure: Check) -> Questions:
        """Return the questions with which a model check also tries the inputs on which an earlier one failed."""
        return Questions(feeds=[failure.counterexample] if failure.counterexample else [])

    def whole(self, against: Snapshot | None = None, questions: Questions | None = None) -> Check:
        """Check the model as it stands against the original, or against another snapshot."""
        return self.start_whole(against, questions).result()

    def start_whole(self, against: Snapshot | None = None, questions: Questions | None = None) -> Pending[Check]:
        """Plan that check. Its result may be waited for in another thread, while the graph changes."""
        return self._plan_whole(against, questions).then(self._signed)

    def _plan_whole(self, against: Snapshot | None, questions: Questions | None) -> Pending[Check]:
        if not self.feeds:
            return settled(Check(Verdict.UNCHECKED, self.why_no_feeds))
        if (bare := self.runtime.programs.whole(self.model)).obstacle:
            return settled(Check(Verdict.UNCHECKED, f"the model cannot be run: {bare.obstacle}"))
        ops = [op for op, nodes in self.model.by_op.items() if nodes]
        saved, relative = as_saved(bare, self.model), model_tolerance(self.model)
        baseline = against or self._reference.original
        limits = changed_limits(baseline.limits, size_limits(self.model))
        search = self._reference.search(saved, relative, ops, questions or Questions(), against, limits)
        old = baseline.saved_program
        return Pending(None, lambda: search.run_as_saved(old, bare))


def _doubts(steps: Sequence[tuple[str, Patch, Check]]) -> Iterator[Doubt]:
    for name, _, check in steps:
        clues = (check.region or check).clues + Clues(insistent=True)
        if check.verdict is Verdict.FAIL:
            yield Doubt(f"{name} failed its own check: {check.reason}", clues)
        elif check.inconclusive:
            yield Doubt(f"{name} is unchecked: {check.reason}", clues)
