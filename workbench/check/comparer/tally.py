"""Adds up the rounds of one check to a verdict, and counts only the inputs that could have shown a difference."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from workbench.check.comparer.evidence import Blind, Evidence
from workbench.check.comparer.pair import Output, Round
from workbench.check.feeds.variations import Feed
from workbench.check.verdict import Check, Difference, Verdict
from workbench.words import count

#: An output that never changes is taken for a constant once this many inputs have given it.
_ENOUGH_FOR_A_CONSTANT = 3
#: Outlines that are closer than this, relatively, are the same.
_SAME_OUTLINE = 1e-4


class _OutputTally:
    def __init__(self, name: str) -> None:
        self.worst = Difference(name)
        self.counted = 0
        self.blind: Counter[Blind] = Counter()
        #: Whether two inputs have given it different values.
        self.responds = False
        self._outline: tuple[float, ...] | None = None

    def add(self, found: Difference, evidence: Evidence) -> None:
        if evidence.blind:
            self.blind[evidence.blind] += 1
        else:
            self.counted += 1
        is_excused = evidence.blind is Blind.NOISY and found.agrees
        if not self.worst.random and (found.random or (not is_excused and found.severity >= self.worst.severity)):
            self.worst = found
        if not self.responds and evidence.blind in (None, Blind.ZERO):
            first = self._outline = self._outline or evidence.outline
            pairs = zip(first or (), evidence.outline or ())
            self.responds = first is None or not all(math.isclose(a, b, rel_tol=_SAME_OUTLINE) for a, b in pairs)

    def inputs(self, runs: int, exhaustive: bool) -> int:
        """Return how many inputs its agreement rests on."""
        if self.responds:
            return self.counted
        if exhaustive:
            return runs - self.blind[Blind.NOISY] - self.blind[Blind.EMPTY]
        constant = self.counted + self.blind[Blind.ZERO]
        return constant if constant >= min(runs, _ENOUGH_FOR_A_CONSTANT) and not self.blind[Blind.NOISY] else 0


class Tally:
    """The rounds of one check so far.

    `exhaustive` says that no input can be given other data. A result then counts even if it is NaN.
    """

    def __init__(self, outputs: Sequence[Output], exhaustive: bool = False) -> None:
        self._outputs, self._exhaustive = [_OutputTally(output.name) for output in outputs], exhaustive
        self.runs = 0

    def add(self, played: Round) -> Difference | None:
        """Count a round in which both sides ran. Return the difference that fails it, if there is one."""
        self.runs += 1
        for output, found, evidence in zip(self._outputs, played.differences, played.evidence):
            output.add(found, evidence)
        return next((output.worst for output in self._outputs if not output.worst.agrees), None)

    @property
    def is_random(self) -> bool:
        return any(output.worst.random for output in self._outputs)

    @property
    def is_all_random(self) -> bool:
        return self.is_random and all(output.worst.random for output in self._outputs)

    @property
    def wants_more(self) -> bool:
        """Whether further inputs should be tried: an output has had none that counts, or none has ever changed."""
        open_outputs = [output for output in self._outputs if not output.worst.random]
        unseen = any(not output.counted or not output.inputs(self.runs, False) for output in open_outputs)
        return unseen or (bool(open_outputs) and not any(output.responds for output in open_outputs))

    def blind_runs(self, reason: Blind) -> int:
        """Return how often this reason has held for an output that has had no input that counts."""
        unseen = (output for output in self._outputs if not (output.responds and output.counted))
        return max((output.blind[reason] for output in unseen), default=0)

    def failed(self, reason: str, feed: Feed) -> Check:
        return Check(Verdict.FAIL, reason, tuple(output.worst for output in self._outputs), dict(feed), self.runs)

    def conclude(self, subject: str) -> Check:
        """Return the verdict after no round has failed. `subject` names the outputs."""
        worst = tuple(output.worst for output in self._outputs)
        if random := next((found for found in worst if found.random), None):
            return Check(Verdict.UNCHECKED, f"{random}, so it cannot be compared", worst, None, self.runs)
        inputs = [output.inputs(self.runs, self._exhaustive) for output in self._outputs]
        if 0 in inputs:
            unseen = self._outputs[inputs.index(0)]
            causes = [*(blind for blind, _ in unseen.blind.most_common()), *["always the same"] * bool(unseen.counted)]
            reason = f"no input counts: on {count(self.runs, 'input')}, {unseen.worst.name!r} was"
            return Check(Verdict.UNCHECKED, f"{reason} {', or '.join(causes)}", worst, None, self.runs)
        error, fewest = max((found.error for found in worst), default=0.0), min(inputs, default=self.runs)
        how = f"agree within {error:.2g}" if error else "are identical"
        rest = f" ({self.runs} were tried)" if fewest < self.runs else ""
        return Check(Verdict.PASS, f"{subject} {how} on {count(fewest, 'input')}{rest}", worst, None, self.runs)
