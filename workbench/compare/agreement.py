"""Whether two models give the same outputs, and where they first part."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.check import samples
from workbench.check.feeds import Feed, as_fed, described, fits
from workbench.check.verdict import Check, Difference, Verdict
from workbench.compare import run_pair
from workbench.compare.interfaces import counterparts
from workbench.compare.probes import Probe, Probes
from workbench.compare.run_pair import ModelPair, Round, Runnable
from workbench.errors import FeedError
from workbench.graph.data.dtypes import NATIVE
from workbench.graph.model import Model
from workbench.graph.nodes import Value
from workbench.words import count
from workbench.worker.client import Runtime
from workbench.worker.execute import cause
from workbench.worker.process import CrashError, RunError
from workbench.worker.programs import fed_name

#: About this many bytes of feeds, and at most this many feeds, go to the worker at a time.
_BATCH_BYTES, _BATCH_FEEDS = 2**25, 16
#: Each crash costs a new process and each hang the time limit, so after this many no more feeds are tried.
_CRASHES = 2


@dataclass(frozen=True)
class Divergence:
    """The earliest value that differs on the way to an output that does."""

    value: str
    #: The nodes that compute it in the first model and in the second.
    nodes: tuple[str, str]
    difference: Difference

    def __str__(self) -> str:
        first, second = self.nodes
        return f"{self.difference}, at node {first}" + (f" ({second} in the second model)" if first != second else "")


class Reference:
    """A model as it stands now, to hold others against. `rival` adds to what made-up feeds look for."""

    def __init__(self, model: Model, runtime: Runtime, given: Sequence[Feed], rival: Model | None = None) -> None:
        self._model, self._rival, self._runtime = model, rival, runtime
        self._renamed = counterparts(model.main.inputs, rival.main.inputs) if rival else {}
        self._outputs = counterparts(model.main.outputs, (rival or model).main.outputs)
        self._compared = list(self._outputs) if rival else list(model.main.outputs)
        self._ifs = [node for node in model.main.ordered() if node.op == "If" and not node.input.is_constant]
        self._program = runtime.programs.whole(model, [*self._compared, *(node.input for node in self._ifs)])
        self._names = ("the first model", "the second model") if rival else ("the model", "the optimised model")
        self._fed_with = described(given)
        self._why, self._crashes = "", 0
        self._probes: Iterable[Probe] = ()
        try:
            self._probes = self._find_probes(given)
        except FeedError as error:
            self._why = str(error)
        except RunError as error:
            self._why = f"onnxruntime cannot run {self._names[0]}: {cause(error)}"

    def _find_probes(self, given: Sequence[Feed]) -> Iterable[Probe]:
        ladders = samples.candidates(self._model, given or self._rival_sizes())[: len(given) or None]
        bases = []
        for ladder in ladders:
            first = next(ladder)
            runs = (feed for feeds in ([first], ladder) for feed in feeds if self._runs(feed))
            bases.append(next(runs, first))
        if given:
            return [("the given feeds", feed) for feed in bases]
        return Probes([self._model, *filter(None, [self._rival])], bases)

    def _rival_sizes(self) -> list[Feed]:
        """Where the rival has fixed sizes that this model leaves open, those are the ones that both run at."""
        size_of = samples.sizing(list(self._renamed.values()), 2, 7)
        narrowed = [
            (mine, theirs)
            for mine, theirs in self._renamed.items()
            if mine.shape and theirs.shape and mine.rank == theirs.rank and not mine.initializer
            if any(isinstance(n, int) and not isinstance(m, int) for m, n in zip(mine.shape, theirs.shape))
        ]
        feed = {a.name: samples.sample(a, size_of, 0, fact=a.fact._replace(shape=b.shape)) for a, b in narrowed}
        return [feed] if feed else []

    def _runs(self, feed: Feed) -> bool:
        try:
            return self._runtime.call(run_pair.runs, self._program, self._fed(feed))
        except CrashError:
            self._crashes += 1
            if self._crashes >= _CRASHES:
                raise
            return False

    def _fed(self, feed: Feed) -> Feed:
        """The feed under the names of both models."""
        result: Feed = {}
        for value in self._model.main.inputs:
            if value.name in feed:
                for own in (value, self._renamed.get(value, value)):
                    result.setdefault(fed_name(own.name, own.element), as_fed(feed[value.name], own))
        return result

    def _batches(self) -> Iterator[list[Probe]]:
        batch: list[Probe] = []
        for probe in self._probes:
            if all(fits(probe[1].get(mine.name), theirs) for mine, theirs in self._renamed.items()):
                batch.append(probe)
            size = sum(getattr(data, "nbytes", 0) for _, feed in batch for data in feed.values())
            if size > _BATCH_BYTES or len(batch) == _BATCH_FEEDS:
                yield batch
                batch = []
        if batch:
            yield batch

    def _play(self, match: ModelPair, feeds: Sequence[Feed]) -> Iterator[Round]:
        try:
            yield from self._runtime.call(run_pair.play, match, feeds)
        except CrashError:
            for feed in itertools.takewhile(lambda _: self._crashes < _CRASHES, feeds):
                yield self._play_singly(match, feed)

    def _play_singly(self, match: ModelPair, feed: Feed) -> Round:
        """After a crash: which feed it was, and which model."""
        try:
            self._runtime.call(run_pair.play, match, [feed], True)
        except CrashError as error:
            self._crashes += 1
            return Round(first_error=str(error))
        try:
            return self._runtime.call(run_pair.play, match, [feed])[0]
        except CrashError as error:
            return Round(second_error=str(error))

    def against_rival(self, relative: float) -> Check:
        assert self._rival is not None
        second = self._runtime.programs.whole(self._rival, self._outputs.values())
        if second.obstacle:
            return Check(Verdict.UNCHECKED, f"the second model cannot be run: {second.obstacle}")
        return self.against(second, relative)

    def against(self, second: Runnable, relative: float) -> Check:
        if self._why or not self._compared:
            return Check(Verdict.UNCHECKED, self._why or "the models have no output in common")
        match = ModelPair(self._program, second, tuple(value.name for value in self._compared), relative)
        rounds, why = [], ""
        self._crashes = 0
        for batch in itertools.takewhile(lambda _: self._crashes < _CRASHES, self._batches()):
            try:
                for (label, feed), result in zip(batch, self._play(match, [self._fed(feed) for _, feed in batch])):
                    if result.first_error:
                        why = (
                            why or f"onnxruntime cannot run {self._names[0]} on {self._fed_with}: {result.first_error}"
                        )
                        continue
                    rounds.append(result)
                    if result.failed:
                        worst = max(result.differences, key=lambda found: found.severity, default=None)
                        what = (
                            f"the output {worst}" if worst else f"{self._names[1]} does not run: {result.second_error}"
                        )
                        return Check(Verdict.FAIL, f"on {label} {what}", result.differences, feed, len(rounds))
            except RunError as error:
                return Check(Verdict.UNCHECKED, cause(error))
        return self._survived(rounds) if rounds else Check(Verdict.UNCHECKED, why or "no feed fits the inputs of both")

    def _survived(self, rounds: Sequence[Round]) -> Check:
        columns = zip(*(result.differences for result in rounds))
        worst = tuple(max(column, key=lambda found: (found.random, found.severity)) for column in columns)
        if random := next((found for found in worst if found.random), None):
            return Check(Verdict.UNCHECKED, f"{random}, so it cannot be compared", worst, None, len(rounds))
        closest = max(worst, key=lambda found: found.severity)
        how = f"agree (at worst off by {closest.error:.2g}, with a tolerance of {closest.tolerance:.2g})"
        reason = f"the outputs {how if closest.error else 'are identical'} on {count(len(rounds), 'input')}"
        taken = zip(self._ifs, zip(*(result.conditions for result in rounds)))
        missed = [f"the {'else' if seen[0] else 'then'} branch of {n.label}" for n, seen in taken if len(set(seen)) < 2]
        if missed:
            reason += f", none of which took {' or '.join(missed[:3])}"
        return Check(Verdict.PASS, reason, worst, None, len(rounds))

    def divergence(self, failure: Check, pairs: Mapping[Value, Value], relative: float) -> Divergence | None:
        """Walk back from the outputs that differ, as far as the values do."""
        wrong = {found.name: found for found in failure.outputs if not found.agrees}
        if not wrong or self._rival is None or failure.counterexample is None:
            return None
        values = [value for node in self._model.main.ordered() for value in node.results]
        shown = [v for v in values if v in pairs and v.element in NATIVE and pairs[v].graph.parent is None]
        programs = self._runtime.programs
        sides = programs.whole(self._model, shown), programs.whole(self._rival, [pairs[value] for value in shown])
        match = ModelPair(*sides, tuple(value.name for value in shown), relative)
        try:
            results = self._runtime.call(run_pair.inner_differences, match, self._fed(dict(failure.counterexample)))
        except RunError:
            results = []
        found = {value: result for value, result in zip(shown, results) if not result.random}
        reached = {value for value in self._compared if value.name in wrong}
        found |= {value: wrong[value.name] for value in reached}
        earliest = None
        for value in reversed(values):
            if value in reached and value.raw_producer and not (value in found and found[value].agrees):
                earliest = value if value in found else earliest
                reached.update(value.raw_producer.reads)
        if earliest is None:
            return None
        first, second = (v.raw_producer for v in (earliest, pairs.get(earliest) or self._outputs[earliest]))
        nodes = (first.label if first else "(none)", second.label if second else "(none)")
        return Divergence(earliest.name, nodes, replace(found[earliest], name=earliest.name))
