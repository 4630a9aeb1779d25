"""Compares an output that differs from run to run, by traits that chance leaves alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.check.comparer.tolerance import identical, scale

#: A trait must be apart on all of this many runs of each side. Chance does that less than once in a million times.
RUNS = 12


class _Trait(NamedTuple):
    name: str
    measure: Callable[[Any], float]
    #: The factor that must lie between the two sides, unless each side has the same on all of its runs.
    gap: float


def _root_mean_square(array: Any) -> float:
    return scale(array.astype(np.float64)) if array.dtype.kind in "biuf" else 0.0


def _share_not_finite(array: Any) -> float:
    return float(np.mean(~np.isfinite(array))) if array.dtype.kind == "f" and array.size else 0.0


def _traits(rank: int) -> list[_Trait]:
    def size_of(axis: int) -> _Trait:
        return _Trait(f"size on axis {axis}", lambda array: array.shape[axis] if axis < array.ndim else 0, 1.25)

    return [
        _Trait("rank", np.ndim, 1),
        *map(size_of, range(rank)),
        _Trait("share of NaN and infinities", _share_not_finite, 2),
        _Trait("root mean square", _root_mean_square, 2),
    ]


def mismatch(old: Callable[[int], Any], new: Callable[[int], Any]) -> str:
    """Return how a random output has changed, or "" if chance may explain it. `old` and `new` give the nth run.

    After two runs of each side, further ones are made only while a change is suspected.
    """
    if all(identical(new(0), new(number)) for number in range(1, RUNS + 1)):
        return "was drawn afresh in each run, and no longer is"
    if not isinstance(old(0), np.ndarray) or not isinstance(new(0), np.ndarray):
        return ""
    if old(0).dtype != new(0).dtype:
        return f"was {old(0).dtype} and is {new(0).dtype}"
    for trait in _traits(old(0).ndim):
        before, after = [trait.measure(old(0))], [trait.measure(new(0))]
        while len(before) < 2 or _are_apart(before, after, trait.gap):
            if len(before) == RUNS:
                return f"is random, but in {RUNS} runs its {trait.name} was {_span(before)} and is {_span(after)}"
            before.append(trait.measure(old(len(before))))
            after.append(trait.measure(new(len(after))))
    return ""


def _are_apart(before: Sequence[float], after: Sequence[float], gap: float) -> bool:
    is_steady = min(before) == max(before) and min(after) == max(after)
    factor = 1 if is_steady else gap
    return max(before) * factor < min(after) or max(after) * factor < min(before)


def _span(numbers: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{number:.6g}" for number in (min(numbers), max(numbers))))
