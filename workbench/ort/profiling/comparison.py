"""Decides from timings whether one model is faster than another, slower, or the same within the noise.

Two loads of one model differ in speed for as long as they live, by where their memory happens to lie. More runs do
not average that out. So the unit of evidence is a trial: both models are loaded afresh and take turns, and the trial
yields one ratio. In half of the trials they are loaded in the opposite order, since the first gets other memory. The
noise comes from how much the trials of one order disagree, as in a crossover study.
"""

from __future__ import annotations

import enum
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

#: The numbers of trials after which a comparison may end, each with Student's t for 99% confidence.
#: The two orders take two degrees of freedom.
_STUDENT = {6: 4.604, 12: 3.169, 24: 2.819}
#: Any change to a graph moves its tensors in memory, alike in every trial, and can change its time by this much.
_LEAST_NOISE = 0.02


class Speed(enum.StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    SAME = "same"


def is_swapped(number: int) -> bool:
    """Return True if the trial of this number loads the second model first.

    This is the Thue-Morse sequence, which is balanced and has no period. Memory that one trial frees goes to the next
    in a regular pattern, so a plain alternation can give one model the better memory every time.
    """
    return bool(number.bit_count() % 2)


@dataclass(frozen=True)
class Trial:
    """The seconds of two freshly loaded models, turn by turn."""

    before: Sequence[float]
    after: Sequence[float]

    @property
    def log_ratio(self) -> float:
        """The median over the turns. The machine is equally busy in both runs of a turn, and outliers do not count."""
        return statistics.median(math.log(after / before) for before, after in zip(self.before, self.after))


@dataclass(frozen=True)
class Comparison:
    #: The median seconds of a run.
    before: float
    after: float
    #: The time after over the time before, estimated turn by turn.
    ratio: float
    #: The true ratio is within a factor of 1 + noise of `ratio`, with 99% confidence.
    noise: float

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> Comparison:
        logs = [trial.log_ratio for trial in trials]
        orders = ([log for number, log in enumerate(logs) if is_swapped(number) is way] for way in (False, True))
        variance = statistics.fmean(map(statistics.variance, orders))
        margin = _STUDENT[len(logs)] * math.sqrt(variance / len(logs))
        return cls(
            statistics.median(seconds for trial in trials for seconds in trial.before),
            statistics.median(seconds for trial in trials for seconds in trial.after),
            math.exp(statistics.fmean(logs)),
            max(math.expm1(margin), _LEAST_NOISE),
        )

    @property
    def difference(self) -> float:
        """How much longer the slower model takes, as a fraction."""
        return max(self.ratio, 1 / self.ratio) - 1

    @property
    def verdict(self) -> Speed:
        return Speed.SAME if self.difference <= self.noise else Speed.SLOWER if self.ratio > 1 else Speed.FASTER


def compare(make_trial: Callable[[int, float], Trial], seconds: float, clock: Callable[[], float]) -> Comparison:
    """Make trials for about this long. `make_trial` gets the trial's number, and the seconds for its turns.

    The number of trials depends on the clock alone. To stop once a difference shows would find some that are not there.
    """
    trials: list[Trial] = []
    start = clock()
    for count in _STUDENT:
        trials += [make_trial(number, seconds / max(_STUDENT) / 2) for number in range(len(trials), count)]
        if 2 * (clock() - start) > seconds:
            break
    return Comparison.of(trials)
