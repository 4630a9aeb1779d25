"""The worker's part of a trial: it plays a pair of programs on each input. It needs only numpy and onnxruntime."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.check.comparer.pair import Comparer, Pair
from workbench.check.comparer.tally import Tally
from workbench.check.feeds.variations import SAMPLE, Feed, Probe
from workbench.check.verdict import Check, Difference, Verdict
from workbench.worker.execute import Program, run

#: An entry of each feed that no model reads. As one of the pair's `scaled` inputs it keeps tolerances from vanishing.
UNIT = "workbench unit"
_CONFIRMATIONS = 6


@dataclass(frozen=True)
class Played:
    check: Check
    #: For a failure: the input, and the results of both sides. The new side has none if it does not run.
    probe: Probe | None = None
    before: Sequence[Any] = ()
    after: Sequence[Any] = ()
    #: The labels of the inputs that count and on which both sides agreed.
    agreed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Domain:
    """The inputs on which the specification defines the old side's result.

    It is a program of its own because further outputs change how onnxruntime rounds float16.
    """

    #: Gives the inner values that must stay within bounds.
    program: Program
    bounds: Sequence[tuple[float, float]]

    def holds(self, feed: Feed) -> bool:
        values = zip(run(self.program, feed), self.bounds)
        return all(((low <= data) & (data <= high)).all() for data, (low, high) in values)


def runs(program: Program, probes: Sequence[Probe]) -> bool:
    """Return True if the program runs on one of the inputs."""
    comparer = Comparer(Pair(program, program, (), 0.0))
    return any(not comparer.play(probe).old_error for probe in probes)


def play(pair: Pair, probes: Sequence[Probe], domain: Domain | None, to_the_end: bool) -> Played:
    """Return the first failure, or else the verdict on all inputs. With `to_the_end`, play on after a failure."""
    comparer = Comparer(pair)
    tally = Tally(pair.outputs, exhaustive=not any(probe.feed for probe in probes))
    failure, agreed, failed = None, list[str](), set[str]()
    for probe in probes:
        played = comparer.play(fed := Probe(probe.label, {**probe.feed, UNIT: np.ones((), np.float32)}))
        if played.old_error and not tally.runs and probe.label != SAMPLE:
            break
        worst = next((difference for difference in played.differences if not difference.agrees), None)
        if played.old_error or ((worst or played.new_error) and domain and not domain.holds(probe.feed)):
            continue
        if worst and not _counts(worst, pair, fed):
            continue
        if played.differences and failure is None:
            tally.add(played)
        if played.new_error or worst:
            reason = f"the output {worst}" if worst else f"the new graph does not run: {played.new_error}"
            # A scalar has no index.
            reason = reason.replace(" at []:", ":").replace(" at [] ", " ")
            failure = failure or (tally.failed(reason, probe.feed), probe, comparer.want, comparer.got)
            failed.add(probe.label)
            if not to_the_end:
                break
        elif not any(evidence.blind for evidence in played.evidence):
            agreed.append(probe.label)
    if failure:
        return Played(*failure, tuple(label for label in dict.fromkeys(agreed) if label not in failed))
    return Played(tally.conclude("the outputs") if tally.runs else Check(Verdict.UNCHECKED))


def _counts(found: Difference, pair: Pair, probe: Probe) -> bool:
    """Return False for a difference that says nothing about the pass."""
    numbers = [each for each in (found.expected, found.found) if isinstance(each, float)]
    # Rounding decides between NaN and an infinity, as in 0 / 0.
    if len(numbers) == 2 and np.isnan(numbers).any() and not np.isfinite(numbers).any():
        return False
    # A few random elements may by chance look fixed, so their difference has to come up every time.
    comparer = Comparer(pair)
    again = (comparer.play(probe) for _ in range(_CONFIRMATIONS if pair.may_be_random else 0))
    return not any(all(difference.agrees for difference in each.differences) for each in again)
