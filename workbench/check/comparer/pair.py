"""Runs an old and a new program on one feed, and compares their outputs."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Protocol

import numpy as np

from workbench.check.comparer import randomness, tolerance
from workbench.check.comparer.evidence import Blind, Evidence, evidence_of
from workbench.check.feeds.variations import EDGES, Feed, Probe, kind_of, noisy
from workbench.check.verdict import Difference
from workbench.worker.execute import Compiled, Program, cause

#: The input of a nudged program that says how far, relatively, each float moves before it is rounded.
NUDGE = "workbench nudge"
#: The most that it moves. In 8 bits that is under half a step.
_LARGEST_NUDGE = 2e-3
#: An input counts only if the tolerance is at most this share of the output's size.
_SMALL_SHARE = 0.1
_REPEATS = 3

Run = Callable[[Feed], list[Any]]


class Runnable(Protocol):
    """A model that the worker can make ready to run."""

    def compiled(self) -> Run: ...


class Rounded(enum.IntEnum):
    """How an output depends on floats that were rounded, compared or ranked on the way to it."""

    NO = 0
    #: Each element depends on a few such floats of its own, as a pixel of a uint8 image does.
    BY_ELEMENT = 1
    #: Later layers mix them, as in a quantised network.
    MIXED = 2


@dataclass(frozen=True)
class Output:
    name: str
    #: Whether inference shows that it is empty on every input.
    always_empty: bool = False
    rounded: Rounded = Rounded.NO
    #: Whether its elements come from constants and shapes alone, so that no data can change them.
    ignores_data: bool = False


@dataclass(frozen=True)
class Pair:
    """Two programs that should compute the same. The compared outputs come first on both sides."""

    old: Program
    new: Runnable
    outputs: tuple[Output, ...]
    relative: float
    #: For each input that the new side has under another name, the old side's name.
    renamed: Mapping[str, str] = field(default_factory=dict)
    #: The old side with the input NUDGE, if it rounds anything.
    nudged: Program | None = None
    #: Whether the old side has nodes that may give other results on each run.
    may_be_random: bool = True
    #: Whether the old side is a step function of its inputs. At an edge, noise would then excuse any result.
    jumps: bool = False
    #: The inputs whose size sets a floor under the tolerance, because the result may be a difference of them.
    scaled: tuple[str, ...] = ()
    #: The constants that the old side adds to its data. None stands for every stored vector.
    biases: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Round:
    """What came of one feed."""

    differences: tuple[Difference, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    #: Why the old side, or else the new side, did not run.
    old_error: str = ""
    new_error: str = ""


class Comparer:
    """Keeps a pair compiled. It raises OSError and MemoryError, which are faults of the machine and of neither side."""

    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        #: The results of the old and of the new side on the latest feed.
        self.want: list[Any] = []
        self.got: list[Any] = []
        #: The outputs that have been found to differ from run to run.
        self._random: set[int] = set()

    @cached_property
    def old(self) -> Compiled:
        return Compiled(self.pair.old)

    @cached_property
    def _new(self) -> Run:
        return self.pair.new.compiled()

    @cached_property
    def _nudged(self) -> Compiled:
        assert self.pair.nudged is not None
        return Compiled(self.pair.nudged)

    def new(self, feed: Feed) -> list[Any]:
        if self.pair.renamed:
            feed = {**feed, **{theirs: feed[ours] for theirs, ours in self.pair.renamed.items() if ours in feed}}
        return self._new(feed)

    def play(self, probe: Probe, want: list[Any] | None = None) -> Round:
        """Run both sides and compare them. `want` has the old side's results, if they are known."""
        feed, self.got = probe.feed, []
        try:
            want = self.want = self.old(feed) if want is None else want
            self.got = self.new(feed)
        except (OSError, MemoryError):
            raise
        except Exception as error:
            return Round(old_error=cause(error)) if want is None else Round(new_error=cause(error))
        reruns, differences, evidence = None, [], []
        for index, output in enumerate(self.pair.outputs):
            found, worth = Difference(output.name), evidence_of(want[index])
            if index in self._random:
                found = Difference(output.name, random=True)
            elif not tolerance.identical(want[index], self.got[index]):
                found = tolerance.compare(output.name, want[index], self.got[index], self.pair.relative)
            if not found.agrees:
                reruns = reruns or _Reruns(self, feed)
                found, is_sharp = self._second_look(found, index, want[index], reruns, probe.label == EDGES)
                worth = worth if is_sharp else Evidence(Blind.NOISY)
            if found.random:
                self._random.add(index)
            if output.ignores_data and worth.blind is Blind.NOT_FINITE and _is_infinite(want[index]):
                worth = Evidence(None, ())
            differences.append(found)
            evidence.append(Evidence(None) if output.always_empty else worth)
        return Round(tuple(differences), tuple(evidence))

    def _second_look(
        self, found: Difference, index: int, want: Any, reruns: _Reruns, at_edges: bool
    ) -> tuple[Difference, bool]:
        """Tell a fault from randomness, ill conditioning and rounding. Also return whether the input still counts."""
        pair, name, got = self.pair, found.name, self.got[index]
        if pair.may_be_random and any(not tolerance.identical(want, reruns.old(n)[index]) for n in range(_REPEATS)):
            mismatch = randomness.mismatch(
                lambda n: reruns.old(n - 1)[index] if n else want, lambda n: reruns.new(n - 1)[index] if n else got
            )
            return Difference(name, mismatch=mismatch, random=not mismatch), True
        floor = tolerance.input_scale(reruns.feed[name] for name in pair.scaled)
        if kind_of(want) == "O" or kind_of(got) == "O" or want.dtype != got.dtype or (at_edges and pair.jumps):
            return tolerance.compare(name, want, got, pair.relative, floor), True
        rounded = pair.outputs[index].rounded if pair.nudged else Rounded.NO
        nudged = [results[index] for results in reruns.nudged] if rounded else []
        if any(other.shape != want.shape for other in nudged):
            # Near ties decide even how many results there are, as among the boxes of a detector.
            return Difference(name), False
        if want.shape != got.shape:
            return found, True
        moved = any(not tolerance.identical(want, other) for other in nudged)
        if moved:
            within = tolerance.compare_between(name, want, got, nudged, pair.relative, floor)
            if within.agrees or rounded is Rounded.BY_ELEMENT:
                spread = tolerance.scale(np.ptp(np.stack([want, *nudged]).astype(np.float64), axis=0))
                return within, spread <= _SMALL_SHARE * tolerance.scale(want.astype(np.float64))
        elif not tolerance.is_float(want):
            return found, True
        wobbles = [*nudged, *(results[index] for results in reruns.wobbles)]
        if not tolerance.is_float(want):
            want, got = want.astype(np.float64), got.astype(np.float64)
        found = tolerance.compare_noisy(name, want, got, pair.relative, floor, wobbles)
        size = tolerance.scale(want) + (abs(found.expected or 0) if found.agrees else 0)
        return found, found.tolerance <= max(_SMALL_SHARE, 2 * pair.relative) * size

    def run_nudged(self, feed: Feed, sign: int) -> list[Any]:
        return self._nudged({**feed, NUDGE: np.array(sign * min(self.pair.relative, _LARGEST_NUDGE), np.float32)})


class _Reruns:
    """Further runs on one feed. They are made only once a difference needs an explanation."""

    def __init__(self, comparer: Comparer, feed: Feed) -> None:
        self._comparer, self.feed = comparer, feed
        self.old = cache(lambda _: comparer.old(feed))
        self.new = cache(lambda _: comparer.new(feed))

    @cached_property
    def wobbles(self) -> list[list[Any]]:
        """The results with noise on the inputs, and on the biases, which may cancel the data."""
        old, biases = self._comparer.old, self._comparer.pair.biases
        names = [name for name, data in old.constants.items() if np.ndim(data) == 1] if biases is None else biases
        feed = {name: old.constants[name] for name in names if name in old.constants} | dict(self.feed)
        return _results(lambda seed: old(noisy(feed, seed)), range(_REPEATS))

    @cached_property
    def nudged(self) -> list[list[Any]]:
        """The results with every float moved up, and then down, by its tolerance before it is rounded."""
        return _results(lambda sign: self._comparer.run_nudged(self.feed, sign), (1, -1))


def _is_infinite(result: Any) -> bool:
    return tolerance.is_float(result) and bool(np.isinf(result).all())


def _results(run: Callable[[int], list[Any]], settings: Sequence[int]) -> list[list[Any]]:
    results = []
    for setting in settings:
        with contextlib.suppress(Exception):
            results.append(run(setting))
    return results
