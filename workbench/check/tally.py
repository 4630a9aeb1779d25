"""Adds up the comparisons of several runs to a verdict. This runs in the worker."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.check.tolerance import compare, identical, input_scale
from workbench.check.variations import Feed, noisy
from workbench.check.verdict import Check, Difference, Verdict
from workbench.words import count
from workbench.worker.execute import Compiled

_REPEATS = 3


class Tally:
    """Each output's worst difference so far.

    For a region, `scaled` names the inputs whose size counts, and `biases` the constants that it adds.
    """

    def __init__(
        self,
        old: Callable[[], Compiled],
        names: Sequence[str],
        relative: float,
        scaled: Sequence[str] = (),
        biases: Sequence[str] | None = None,
    ) -> None:
        self.old, self.names, self.relative, self.scaled = old, names, relative, scaled
        self.biases = biases
        self.worst = [Difference(name) for name in names]
        self.runs = 0

    def add(
        self,
        feed: Feed,
        want: Sequence[Any],
        got: Sequence[Any],
        new: Callable[[Feed], Sequence[Any]],
        lenient: bool = True,
    ) -> Difference | None:
        """Count one run. Gives the difference that fails it, if one does. Only a lenient run allows for noise."""
        self.runs += 1
        wobbles = again = None
        for index, name in enumerate(self.names):
            if self.worst[index].random or identical(want[index], got[index]):
                continue
            found = compare(name, want[index], got[index], self.relative)
            if not found.agrees:
                # Only a difference pays for the runs that tell randomness and ill conditioning from a fault.
                again = again or [self.old()(feed) for _ in range(_REPEATS)]
                if not all(identical(want[index], results[index]) for results in again):
                    frozen = all(identical(got[index], new(feed)[index]) for _ in range(4 * _REPEATS))
                    mismatch = "was drawn afresh in each run, and no longer is" if frozen else ""
                    self.worst[index] = Difference(name, mismatch=mismatch, random=not frozen)
                    continue
                wobbles = wobbles or (self._wobbles(feed) if lenient else [])
                floor = input_scale(feed[name] for name in self.scaled)
                found = compare(name, want[index], got[index], self.relative, floor, [w[index] for w in wobbles])
            if found.severity >= self.worst[index].severity:
                self.worst[index] = found
        return next((worst for worst in self.worst if not worst.agrees), None)

    def _wobbles(self, feed: Feed) -> list[list[Any]]:
        """The old side's outputs under noise on its inputs, and on its biases, which may cancel.

        In a whole model every stored vector counts as a bias.
        """
        constants = self.old().constants
        names = [name for name, data in constants.items() if np.ndim(data) == 1] if self.biases is None else self.biases
        feed = {name: constants[name] for name in names if name in constants} | dict(feed)
        results = []
        for seed in range(_REPEATS):
            with contextlib.suppress(Exception):
                results.append(self.old()(noisy(feed, seed)))
        return results

    def failed(self, reason: str, feed: Feed) -> Check:
        return Check(Verdict.FAIL, reason, tuple(self.worst), dict(feed), self.runs)

    def survived(self, what: str) -> Check:
        outputs = tuple(self.worst)
        if random := [worst for worst in outputs if worst.random]:
            return Check(Verdict.UNCHECKED, f"{random[0]}, so it cannot be compared", outputs, None, self.runs)
        error = max((worst.error for worst in outputs), default=0.0)
        how = f"agree within {error:.2g}" if error else "are identical"
        return Check(Verdict.PASS, f"{what} {how} on {count(self.runs, 'input')}", outputs, None, self.runs)
