"""Runs two sides on the same inputs and gives the verdict. This runs in the worker, which keeps the activations."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from workbench.check.compare import compare, identical, input_scale, is_float
from workbench.check.verdict import Check, Difference, Verdict
from workbench.worker.execute import Compiled, Program, cause

Feed = Mapping[str, Any]

#: What float inputs are replaced by: a name, and a function of standard normal draws.
VARIATIONS: tuple[tuple[str, Callable[[Any], Any]], ...] = (
    ("random values", lambda draws: draws),
    ("small values", lambda draws: draws * 0.01),
    ("large values", lambda draws: draws * 30),
    ("negative values", lambda draws: np.abs(draws) * -2),
    ("zeros", np.zeros_like),
)
#: Small tensors get further draws, until about this many elements have been tried.
_ENOUGH_ELEMENTS = 256
_NOISE_ULPS = 4
_POOL = 2**16

#: For each checker: a value's activation on each of its feeds.
_activations: dict[int, dict[Hashable, list[Any]]] = {}
#: For each checker: the feeds that a reference model ran on, with its outputs.
_references: dict[int, dict[Hashable, list[tuple[Feed, list[Any]]]]] = {}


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


@dataclass(frozen=True)
class Trial:
    old: Program
    new: Program
    sources: tuple[Source, ...]
    outputs: tuple[str, ...]
    #: The keys under which to keep the new side's results, which has the compared outputs first.
    keep: tuple[Hashable, ...]
    relative: float
    runs: int


def forget(owner: int) -> None:
    _activations.pop(owner, None)
    _references.pop(owner, None)


def usable(program: Program, candidates: Sequence[Sequence[Feed]]) -> tuple[list[Feed], str]:
    """From each list of candidates the first that the program runs on, and why the first that failed did."""
    run, chosen, why = Compiled(program), [], ""
    for ladder in candidates:
        for feed in ladder:
            try:
                run(feed)
            except Exception as error:
                why = why or cause(error)
            else:
                chosen.append(feed)
                break
    return chosen, why


def capture(owner: int, program: Program, keys: Sequence[Hashable], feeds: Sequence[Feed]) -> list[str]:
    """Keep the program's outputs on each feed. Gives each one's dtype, or "" for what is no tensor."""
    run = Compiled(program)
    columns = list(zip(*(run(feed) for feed in feeds)))
    _activations[owner] = {key: list(column) for key, column in zip(keys, columns)}
    return [column[0].dtype.str if isinstance(column[0], np.ndarray) else "" for column in columns]


def activation(owner: int, key: Hashable) -> Any:
    return _activations[owner][key][0]


@cache
def _pool() -> Any:
    return np.random.default_rng(0).standard_normal(_POOL, np.float32)


def _draws(shape: tuple[int, ...], seed: int) -> Any:
    size, start = int(np.prod(shape)), seed * 7919 % (_POOL // 2)
    return (_pool()[start : start + size] if start + size <= _POOL else np.resize(_pool()[start:], size)).reshape(shape)


def _variations(real: Feed, varied: Sequence[str]) -> Iterator[tuple[str, Feed]]:
    names = [name for name in varied if is_float(real[name])]
    size = max((real[name].size for name in names), default=0)
    again = (
        [VARIATIONS[0], ("wider values", lambda draws: draws * 3)] * min(_ENOUGH_ELEMENTS // (2 * size), 6)
        if size
        else []
    )
    for number, (label, vary) in enumerate((*VARIATIONS, *again) if size else ()):
        seeds = enumerate(names, number * len(names))
        yield label, {**real, **{n: np.asarray(vary(_draws(real[n].shape, seed)), real[n].dtype) for seed, n in seeds}}


def _wobbles(run: Compiled, feed: Feed) -> list[list[Any]]:
    """The outputs when float inputs are a few ulps off, which is how ill-conditioned the computation is."""
    results = []
    for seed in range(3):
        noisy = dict(feed)
        for index, (name, data) in enumerate(feed.items()):
            if is_float(data):
                factor = 1 + np.clip(_draws(data.shape, 101 * seed + index), -1, 1) * _NOISE_ULPS * np.finfo(
                    data.dtype
                ).eps.astype(np.float64)
                with np.errstate(over="ignore"):
                    moved = np.asarray(data * factor, data.dtype)
                noisy[name] = np.where(np.isfinite(moved), moved, data)
        try:
            results.append(run(noisy))
        except Exception:
            continue
    return results


class _Tally:
    """Each output's worst difference so far."""

    def __init__(self, names: Sequence[str], relative: float) -> None:
        self.names, self.relative, self.runs = names, relative, 0
        self.worst = [Difference(name) for name in names]

    def add(
        self, old: Callable[[], Compiled], feed: Feed, want: list[Any], got: list[Any], floor: Callable[[], float]
    ) -> Difference | None:
        """Count one run. Gives the difference that fails it, if one does."""
        self.runs += 1
        wobbles = again = None
        for index, name in enumerate(self.names):
            if self.worst[index].random or (self.runs > 1 and identical(want[index], got[index])):
                continue
            found = compare(name, want[index], got[index], self.relative)
            if not found.agrees:
                again = again or [old()(feed) for _ in range(3)]
                if not all(identical(want[index], results[index]) for results in again):
                    self.worst[index] = Difference(name, random=True)
                    continue
                small = {
                    key: data
                    for key, data in old().constants.items()
                    if np.ndim(data) == 1 and not any(map(is_float, feed.values()))
                }
                wobbles = wobbles or _wobbles(old(), {**small, **feed})
                found = compare(name, want[index], got[index], self.relative, floor(), [w[index] for w in wobbles])
            if found.severity >= self.worst[index].severity:
                self.worst[index] = found
        return next((worst for worst in self.worst if not worst.agrees), None)

    def failed(self, reason: str, feed: Feed) -> Check:
        return Check(
            Verdict.FAIL,
            reason,
            tuple(self.worst),
            {name: np.array(data) if isinstance(data, np.ndarray) else data for name, data in feed.items()},
            self.runs,
        )

    def survived(self, what: str) -> Check:
        random = [worst for worst in self.worst if worst.random]
        if random:
            return Check(
                Verdict.UNCHECKED, f"{random[0]}, so it cannot be compared", tuple(self.worst), None, self.runs
            )
        error = max((worst.error for worst in self.worst), default=0.0)
        how = f"agree within {error:.2g}" if error else "are identical"
        inputs = f"{self.runs} input{'s' * (self.runs != 1)}"
        return Check(Verdict.PASS, f"{what} {how} on {inputs}", tuple(self.worst), None, self.runs)


def region(owner: int, trial: Trial) -> tuple[Check, bool]:
    """The verdict on a region, and whether the new side's activations were kept."""
    store = _activations.setdefault(owner, {})
    columns = {s.name: s.data if isinstance(s.data, list) else store[s.data] for s in trial.sources}
    real = [{name: column[index] for name, column in columns.items()} for index in range(trial.runs)]
    try:
        old = Compiled(trial.old)
    except Exception as error:
        return Check(Verdict.UNCHECKED, f"onnxruntime cannot load the old nodes: {cause(error)}"), False
    tally, kept, why = _Tally(trial.outputs, trial.relative), [], ""

    def failed(reason: str, feed: Feed) -> tuple[Check, bool]:
        return tally.failed(reason, {source.label: feed[source.name] for source in trial.sources}), False

    for feed in real:
        for source in trial.sources:
            found = getattr(feed[source.name], "shape", None)
            if (
                source.shape is not None
                and found is not None
                and (
                    len(found) != len(source.shape)
                    or any(size not in (None, n) for size, n in zip(source.shape, found))
                )
            ):
                return failed(
                    f"the pass took {source.label!r} to have shape {list(source.shape)}, and it has {list(found)}", feed
                )
    new = None
    varied = [source.name for source in trial.sources if source.varied]
    for label, feed in (*(("the sample inputs", feed) for feed in real), *_variations(real[0], varied)):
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
        if label == "the sample inputs":
            kept.append(got)
        if worst := tally.add(
            lambda: old, feed, want, got, lambda feed=feed: input_scale(feed[name] for name in varied)
        ):  # type: ignore[misc]
            return failed(f"on {label} {worst}", feed)
    if not tally.runs:
        return Check(Verdict.UNCHECKED, f"onnxruntime cannot run the old nodes: {why}"), False
    if complete := len(kept) == trial.runs:
        store.update({key: list(column) for key, column in zip(trial.keep, zip(*kept)) if key is not None})
    return tally.survived("the changed values"), complete


def old_side_alone(owner: int, trial: Trial) -> tuple[Check, bool]:
    """After a crash: the same trial with the old side against itself, to see which side it was."""
    return region(owner, replace(trial, new=trial.old, keep=()))[0], False


def whole(
    owner: int,
    reference: Hashable,
    old: Program,
    new: Program,
    names: Sequence[str],
    feeds: Sequence[Feed],
    relative: float,
) -> Check:
    """The verdict on a model's outputs. The reference's own are worked out once."""
    compiled = cache(lambda: Compiled(old))
    known = _references.setdefault(owner, {})
    try:
        if reference not in known:
            known[reference] = [(feed, compiled()(feed)) for feed in feeds]
    except Exception as error:
        return Check(Verdict.UNCHECKED, f"onnxruntime cannot run the original model: {cause(error)}")
    tally, run = _Tally(names, relative), None
    for feed, want in known[reference]:
        try:
            run = run or Compiled(new)
            got = run(feed)
        except Exception as error:
            return tally.failed(f"the model no longer runs: {cause(error)}", feed)
        if worst := tally.add(compiled, feed, want, got, lambda: 0.0):
            return tally.failed(f"the model's output {worst}", feed)
    return tally.survived("the model's outputs")
