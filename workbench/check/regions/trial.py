"""Runs the two sides of a region on real activations and on variations of them. This runs in the worker."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.check import store
from workbench.check.comparer.evidence import Blind
from workbench.check.comparer.pair import Comparer, Pair
from workbench.check.comparer.tally import Tally
from workbench.check.comparer.tolerance import identical
from workbench.check.feeds import variations
from workbench.check.feeds.variations import NON_FINITE, SAMPLE, Feed, Probe, kind_of
from workbench.check.verdict import Check, Clues, Verdict
from workbench.graph.data.sizes import clash
from workbench.worker.execute import cause


@dataclass(frozen=True)
class Source:
    """One input of a region."""

    name: str
    #: The name of its value in the graph.
    label: str
    #: The key of its activations, or the data for each run.
    data: Hashable | list[Any]
    #: Whether it may be given any data of its type.
    varied: bool
    #: Whether it holds booleans that are not known ahead. They may select, so they are varied only as a last resort.
    is_flag: bool
    #: The sizes that the pass took it to have; None for one that is not static.
    shape: tuple[int | None, ...] | None


@dataclass(frozen=True)
class Table:
    """A constant that differs between the sides, and of which a run reads only a part."""

    label: str
    #: Its rows, those that changed most first.
    rows: Sequence[int]
    #: The input that picks the rows, if there is one. Otherwise the old side's name for it and the element to test.
    indices: str = ""
    constant: str = ""
    element: tuple[int, ...] = ()


@dataclass(frozen=True)
class Trial:
    """Everything that the worker needs to check one region."""

    pair: Pair
    sources: tuple[Source, ...]
    #: The number of samples.
    runs: int
    #: The keys under which to keep the new side's results as activations; None for one that is not to be kept.
    keep: tuple[Hashable, ...]
    tables: tuple[Table, ...]
    #: How many feeds may go into reading the rows of one table.
    sweeps: int
    #: Whether the old side has an If, so that each of its branches should be taken.
    branches: bool
    #: Thresholds that only one side has, and that are too far out for the usual variations.
    far_thresholds: tuple[float, ...]
    #: The inputs that a side tests for NaN or infinity.
    tested: tuple[str, ...]


@dataclass(frozen=True)
class Outcome:
    check: Check
    #: Whether the new side's results were kept as activations.
    kept: bool = False
    #: Whether the sides differ on the real activations, and not only on a variation.
    differs_on_sample: bool = False
    #: Whether it is unchecked because the results were empty.
    was_empty: bool = False


def run_trial(owner: int, trial: Trial) -> Outcome:
    known = store.activations[owner]
    columns = {s.name: s.data if isinstance(s.data, list) else known[s.data] for s in trial.sources}
    samples = [{name: column[index] for name, column in columns.items()} for index in range(trial.runs)]
    run = _Run(trial, samples)
    outcome = run.outcome()
    if outcome.check.inconclusive and run.tally.blind_runs(Blind.NOISY):
        # On every input the result was far smaller than the inputs. It is then no difference of them, but a product.
        strict = _Run(replace(trial, pair=replace(trial.pair, scaled=())), samples)
        outcome = strict.first_failure(Probe(SAMPLE, sample) for sample in samples) or outcome
    if outcome.kept:
        known.update({key: list(column) for key, column in zip(trial.keep, zip(*run.results)) if key is not None})
    return outcome


def old_side_alone(owner: int, trial: Trial) -> Outcome:
    """Run the old side against itself, to learn after a crash which side caused it."""
    return Outcome(run_trial(owner, replace(trial, pair=replace(trial.pair, new=trial.pair.old), keep=())).check)


class _Run:
    def __init__(self, trial: Trial, samples: Sequence[Feed]) -> None:
        self.trial, self.samples, self.comparer = trial, samples, Comparer(trial.pair)
        self.varied = [source.name for source in trial.sources if source.varied]
        self.tally = Tally(trial.pair.outputs, exhaustive=not self.varied)
        #: The new side's results on each sample.
        self.results: list[list[Any]] = []
        self._old_error = ""

    def outcome(self) -> Outcome:
        try:
            constants = self.comparer.old.constants
        except (OSError, MemoryError):
            raise
        except Exception as error:
            return Outcome(Check(Verdict.UNCHECKED, f"onnxruntime cannot load the old nodes: {cause(error)}"))
        numbers = [data.item() for data in constants.values() if kind_of(data) in "fiu" and data.size == 1]
        if failure := self._contradiction() or self.first_failure(self._probes(numbers)):
            return failure
        if not self.tally.runs:
            return Outcome(Check(Verdict.UNCHECKED, f"onnxruntime cannot run the old nodes: {self._old_error}"))
        check = self.tally.conclude("the changed values")
        if check.verdict is Verdict.PASS and (table := next(filter(self._is_unread, self.trial.tables), None)):
            reason = f"{table.label!r} changed at {list(table.element)}, which none of the inputs reads"
            check = replace(check, verdict=Verdict.UNCHECKED, reason=reason, clues=Clues(tuple(table.rows)))
        was_empty = check.verdict is Verdict.UNCHECKED and bool(self.tally.blind_runs(Blind.EMPTY))
        return Outcome(check, len(self.results) == len(self.samples), was_empty=was_empty)

    def _probes(self, numbers: Sequence[float]) -> Iterator[Probe]:
        yield from (Probe(SAMPLE, sample) for sample in self.samples)
        base = min(self.samples, key=lambda sample: sum(getattr(data, "size", 1) == 0 for data in sample.values()))
        yield from variations.usual(base, self.varied, numbers)
        yield from variations.around(base, self.varied, self.trial.far_thresholds, far=True)
        yield from variations.non_finite(base, self.trial.tested)
        for table in self.trial.tables:
            if table.indices:
                yield from variations.rows(base, table.indices, table.rows, self.trial.sweeps)
        if self.tally.wants_more:
            yield from variations.unusual(base, self.varied, numbers)
        if self.tally.wants_more or self.trial.branches:
            yield from variations.flags(base, {s.name: s.label for s in self.trial.sources if s.is_flag})

    def first_failure(self, probes: Iterator[Probe]) -> Outcome | None:
        for probe in probes:
            played = self.comparer.play(probe)
            if played.old_error:
                self._old_error = self._old_error or played.old_error
                continue
            if played.new_error:
                return self._failed(f"the new nodes do not run: {played.new_error}", probe)
            if probe.label == SAMPLE:
                self.results.append(self.comparer.got)
            if worst := self.tally.add(played):
                return self._failed(str(worst), probe)
        return None

    def _contradiction(self) -> Outcome | None:
        """Fail if an activation does not have the shape that inference gave it, since the pass relied on that."""
        for sample in self.samples:
            for source in self.trial.sources:
                data = sample[source.name]
                if isinstance(data, np.ndarray) and clash(source.shape, data.shape):
                    shapes = f"{list(source.shape or ())}, and it has {list(data.shape)}"
                    reason = f"the pass took {source.label!r} to have shape {shapes}"
                    return Outcome(self.tally.failed(reason, self._labelled(sample)))
        return None

    def _labelled(self, feed: Feed) -> Feed:
        return {source.label: feed[source.name] for source in self.trial.sources}

    def _failed(self, what: str, probe: Probe) -> Outcome:
        check = self.tally.failed(f"on {probe.label} {what}", self._labelled(probe.feed))
        picked = (probe.feed[table.indices].ravel().tolist() for table in self.trial.tables if table.indices)
        rows = [*(row for rows in picked for row in rows), *(row for t in self.trial.tables for row in t.rows[:1])]
        clues = Clues(tuple(dict.fromkeys(rows)), non_finite=probe.label == NON_FINITE)
        return Outcome(replace(check, clues=clues), False, probe.label == SAMPLE)

    def _is_unread(self, table: Table) -> bool:
        """Spoil the element that changed most, and return True if the old side's results stay as they are."""
        old = self.comparer.old
        if table.constant not in old.constants:
            return False
        spoilt = np.array(old.constants[table.constant])
        spoilt[table.element] = np.nan if spoilt.dtype.kind == "f" else not spoilt[table.element]
        try:
            return all(identical(old(sample), old({**sample, table.constant: spoilt})) for sample in self.samples)
        except Exception:
            return False
