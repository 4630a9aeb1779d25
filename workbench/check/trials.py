"""Runs two sides on the same inputs. This runs in the worker, which keeps each model's data between calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from workbench.check.tally import Tally
from workbench.check.variations import EDGES, Feed, variations
from workbench.check.verdict import Check, Verdict
from workbench.graph.data.sizes import clash
from workbench.worker.execute import Compiled, Program, cause

_SAMPLE = "the sample inputs"

#: For each model: a value's activation on each feed.
_activations: defaultdict[int, dict[Hashable, list[Any]]] = defaultdict(dict)
#: For each model: the outputs on each feed of the original, under None, and of other references.
_references: defaultdict[int, dict[Hashable, list[list[Any]]]] = defaultdict(dict)


@dataclass(frozen=True)
class Source:
    """One input of a region."""

    name: str
    label: str
    #: The key of its activations, or the data for each run.
    data: Hashable | list[Any]
    varied: bool
    #: The sizes that the pass took it to have; None for one that is not static.
    shape: tuple[int | None, ...] | None

    def contradicted_by(self, data: Any) -> bool:
        return isinstance(data, np.ndarray) and clash(self.shape, data.shape)


@dataclass(frozen=True)
class Trial:
    """The two sides of a patch."""

    old: Program
    new: Program
    sources: tuple[Source, ...]
    outputs: tuple[str, ...]
    #: The keys under which to keep the new side's results, which has the compared outputs first.
    keep: tuple[Hashable, ...]
    #: The constants that the old side adds to its data, by their names there.
    biases: tuple[str, ...]
    relative: float
    runs: int
    #: Whether the old side is a step function. On an edge, noise would then excuse any result.
    jumps: bool


@dataclass(frozen=True)
class Comparison:
    """Two whole models. The old one's outputs are kept under `key`, which is None for the original."""

    key: Hashable
    old: Program
    new: Program
    outputs: tuple[str, ...]
    feeds: Sequence[Feed]
    relative: float


def forget(owner: int) -> None:
    _activations.pop(owner, None)
    _references.pop(owner, None)


def usable(owner: int, original: Program, candidates: Sequence[Sequence[Feed]]) -> tuple[list[dict[str, Any]], str]:
    """From each list of candidates the first that the original runs on, and why the first that failed did."""
    run, chosen, outputs, why = Compiled(original), [], [], ""
    for ladder in candidates:
        for feed in ladder:
            try:
                outputs.append(run(feed))
            except Exception as error:
                why = why or cause(error)
            else:
                chosen.append(dict(feed))
                break
    _references[owner][None] = outputs
    return chosen, why


def capture(owner: int, program: Program, keys: Sequence[Hashable], feeds: Sequence[Feed]) -> list[str]:
    """Keep the program's outputs on each feed. Gives each one's dtype, or "" for what is no tensor."""
    _activations.pop(owner, None)
    run = Compiled(program)
    columns = list(zip(*(run(feed) for feed in feeds)))
    _activations[owner] = {key: list(column) for key, column in zip(keys, columns)}
    return [column[0].dtype.str if isinstance(column[0], np.ndarray) else "" for column in columns]


def activation(owner: int, key: Hashable) -> Any:
    return _activations[owner][key][0]


def region(owner: int, trial: Trial) -> tuple[Check, bool]:
    """The verdict on a region, and whether the new side's activations were kept."""
    store = _activations[owner]
    columns = {s.name: s.data if isinstance(s.data, list) else store[s.data] for s in trial.sources}
    real = [{name: column[index] for name, column in columns.items()} for index in range(trial.runs)]
    try:
        old = Compiled(trial.old)
    except Exception as error:
        return Check(Verdict.UNCHECKED, f"onnxruntime cannot load the old nodes: {cause(error)}"), False
    varied = [source.name for source in trial.sources if source.varied]
    tally, new, kept, why = Tally(lambda: old, trial.outputs, trial.relative, varied, trial.biases), None, [], ""

    def failed(reason: str, feed: Feed) -> tuple[Check, bool]:
        return tally.failed(reason, {source.label: feed[source.name] for source in trial.sources}), False

    for sample in real:
        for source in trial.sources:
            if source.contradicted_by(sample[source.name]):
                shapes = f"{list(source.shape or ())}, and it has {list(sample[source.name].shape)}"
                return failed(f"the pass took {source.label!r} to have shape {shapes}", sample)
    runs: list[tuple[str, Feed]] = [(_SAMPLE, sample) for sample in real]
    for label, feed in (*runs, *variations(real[0], varied, old.constants)):
        try:
            want = old(feed)
        except Exception as error:
            why = why or cause(error)
            continue
        try:
            new = new or Compiled(trial.new)
            got = new(feed)
        except Exception as error:
            return failed(f"on {label} the new nodes do not run: {cause(error)}", feed)
        if label == _SAMPLE:
            kept.append(got)
        if worst := tally.add(feed, want, got, new, lenient=not (label == EDGES and trial.jumps)):
            return failed(f"on {label} {worst}", feed)
    if not tally.runs:
        return Check(Verdict.UNCHECKED, f"onnxruntime cannot run the old nodes: {why}"), False
    if complete := len(kept) == trial.runs:
        store.update({key: list(column) for key, column in zip(trial.keep, zip(*kept)) if key is not None})
    return tally.survived("the changed values"), complete


def old_side_alone(owner: int, trial: Trial) -> tuple[Check, bool]:
    """After a crash: the same trial with the old side against itself, to see which side it was."""
    return region(owner, replace(trial, new=trial.old, keep=()))[0], False


def whole(owner: int, comparison: Comparison) -> Check:
    """The verdict on a model's outputs."""
    old, known = cache(lambda: Compiled(comparison.old)), _references[owner]
    try:
        if comparison.key not in known:
            known[comparison.key] = [old()(feed) for feed in comparison.feeds]
    except Exception as error:
        return Check(Verdict.UNCHECKED, f"onnxruntime cannot run the original model: {cause(error)}")
    tally, new = Tally(old, comparison.outputs, comparison.relative), None
    for feed, want in zip(comparison.feeds, known[comparison.key], strict=True):
        try:
            new = new or Compiled(comparison.new)
            got = new(feed)
        except Exception as error:
            return tally.failed(f"the model no longer runs: {cause(error)}", feed)
        if worst := tally.add(feed, want, got, new):
            return tally.failed(f"the model's output {worst}", feed)
    return tally.survived("the model's outputs")
