"""Compares the outputs of two models, and the values that their graphs have in common."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from workbench.check.comparer.pair import Output, Pair
from workbench.check.feeds.given import fits
from workbench.check.feeds.maker import FeedMaker
from workbench.check.feeds.variations import Feed
from workbench.check.models import jobs
from workbench.check.models.reference import Questions, Reference
from workbench.check.models.search import Names
from workbench.check.models.snapshot import as_saved
from workbench.check.regions.between_models import Findings, examine_changes
from workbench.check.verdict import Check, Verdict
from workbench.compare.divergence import Compared
from workbench.compare.interfaces import counterparts
from workbench.graph.correspondence import Correspondence
from workbench.graph.data.dtypes import NATIVE
from workbench.graph.data.sizes import Size
from workbench.graph.model import Model
from workbench.worker.client import Runtime
from workbench.worker.process import RunError
from workbench.worker.programs import fed_name

_NO_FIT = "no feed fits the inputs of both models"


class OutputComparison:
    """Runs both models and compares their results. If feeds are given, the whole models run only on those."""

    def __init__(self, first: Model, pairs: Correspondence, runtime: Runtime, given: Sequence[Feed]) -> None:
        self._first, self._second, self._pairs, self._runtime = first, pairs.second.model, pairs, runtime
        self._inputs = counterparts(first.main.inputs, self._second.main.inputs)
        self._outputs = counterparts(first.main.outputs, self._second.main.outputs)
        self._renamed = {fed_name(b.name, b.element): fed_name(a.name, a.element) for a, b in self._inputs.items()}
        # Where the second model has fixed a size that the first leaves open, both run only at that size.
        axes = (pair for a, b in self._inputs.items() if a.rank == b.rank for pair in zip(a.shape or (), b.shape or ()))
        pinned = {mine.text: theirs for mine, theirs in axes if isinstance(mine, Size) and isinstance(theirs, int)}
        self._given = given
        self._fitting = list(filter(self._fits, given))
        maker = FeedMaker(first, self._fitting, self._second, pinned, only_given=True)
        names = Names("the first model", "the second model")
        self._reference = Reference(first, runtime, lambda: maker, names, list(self._outputs))

    def check(self, relative: float, is_users_tolerance: bool) -> Check:
        reference, second = self._reference, self._runtime.programs.whole(self._second, self._outputs.values())
        # Only of a runtime that the user has named is it a finding that the model is too new for it.
        too_new = self._runtime.interpreter and self._runtime.programs.too_new(self._second.opset)
        if second.obstacle and not too_new:
            return Check(Verdict.UNCHECKED, f"the second model cannot be run: {second.obstacle}")
        if not self._outputs:
            return Check(Verdict.UNCHECKED, "the models have no output in common")
        try:
            samples = reference.activations.feeds
            if not all(map(self._fits, samples)) or (self._given and not self._fitting):
                return Check(Verdict.UNCHECKED, _NO_FIT)
            if not samples:
                return Check(Verdict.UNCHECKED, reference.activations.why_no_feeds)
            if too_new:
                # The first model runs, so this is a difference, as is any other refusal to load the second.
                return Check(Verdict.FAIL, f"the second model does not run: {too_new}")
            if self._given and is_users_tolerance:
                # The models are meant to differ, and the user has said on what and by how much.
                found = Findings(bodies=[node.graph for before, _ in self._pairs.changes for node in before])
            else:
                found = examine_changes(reference.regions, self._first, self._pairs, relative)
            ops = [op for op, nodes in self._second.by_op.items() if nodes]
            questions = Questions(True, found.doubts, reference.tripwires(found.bodies))
            search = reference.search(as_saved(second, self._second), relative, ops, questions)
            search = replace(search, pair=replace(search.pair, renamed=self._renamed))
            return search.run_as_saved(reference.original.saved_program, second)
        finally:
            reference.release()

    def samples(self) -> tuple[Sequence[Feed], str]:
        """Return the ordinary feeds that the first model runs on and that fit the second, and why there are none."""
        activations = self._reference.activations
        try:
            feeds = [feed for feed in activations.feeds if self._fits(feed)] if self._fitting or not self._given else []
        finally:
            self._reference.release()
        return feeds, activations.why_no_feeds or _NO_FIT

    def _fits(self, feed: Feed) -> bool:
        return all(fits(feed.get(a.name), b) for a, b in self._inputs.items())

    def inner_values(self, feed: Feed, relative: float) -> Compared:
        """Compare the paired values of the main graphs on one feed."""
        pairs = self._pairs.forward
        values = [value for node in self._first.main.ordered() for value in node.results]
        shown = [v for v in values if v in pairs and v.element in NATIVE and pairs[v].graph.parent is None]
        programs = self._runtime.programs
        sides = programs.whole(self._first, shown), programs.whole(self._second, [pairs[value] for value in shown])
        pair = Pair(*sides, tuple(Output(value.name) for value in shown), relative, self._renamed)
        try:
            results = self._runtime.call(jobs.inner_differences, pair, feed)
        except RunError:
            results = []
        return {value: (pairs[value], result) for value, result in zip(shown, results) if not result.random}
