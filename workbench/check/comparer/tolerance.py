"""Measures how far two results are apart, and whether that is within the tolerance."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.check.verdict import Difference

#: Masks are filled with numbers like these, by width of the type. They say nothing about the size of the data.
_FILL = {2: 6e4, 4: 1e30, 8: 1e30}
_LARGEST_MASK = -1e4
#: One element may be off by this many times the largest noise, and all together by this many times the typical noise.
_WORST_NOISE, _TYPICAL_NOISE = 4, 8


def is_float(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind == "f"


def scale(array: Any) -> float:
    """Return the root mean square of the finite elements that are not mask fill values."""
    magnitudes = np.abs(array, dtype=np.float64).ravel()
    ordinary = magnitudes[magnitudes < _FILL[array.itemsize]]
    return float(np.sqrt(ordinary @ ordinary / ordinary.size)) if ordinary.size else 0.0


def input_scale(inputs: Iterable[Any]) -> float:
    floats = [data for data in inputs if is_float(data) and data.size]
    return max((scale(data) for data in floats if not (data.min() <= _LARGEST_MASK and data.max() <= 0)), default=0.0)


def identical(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        if a.dtype != b.dtype or a.shape != b.shape:
            return False
        return a.tolist() == b.tolist() if a.dtype == object else a.tobytes() == b.tobytes()
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(identical, a, b))
    return type(a) is type(b) and bool(a == b)


def compare(name: str, want: Any, got: Any, relative: float, floor: float = 0.0) -> Difference:
    """Compare one output.

    A float may be off by `relative` times the sum of its own size and the larger of the output's scale and `floor`.
    """
    if isinstance(want, dict) and isinstance(got, dict):
        if list(want) != list(got):
            return Difference(name, mismatch="has other keys")
        return compare(name, np.array(list(want.values())), np.array(list(got.values())), relative, floor)
    if isinstance(want, list) and isinstance(got, list):
        if len(want) != len(got):
            return Difference(name, mismatch=f"had {len(want)} elements and has {len(got)}")
        parts = (compare(name, a, b, relative, floor) for a, b in zip(want, got))
        return max(parts, key=lambda part: part.severity, default=Difference(name))
    if not (isinstance(want, np.ndarray) and isinstance(got, np.ndarray)):
        return Difference(name, mismatch="" if identical(want, got) else "is another kind of value")
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return Difference(name, mismatch=f"was {want.dtype}{list(want.shape)} and is {got.dtype}{list(got.shape)}")
    if not want.size:
        return Difference(name)
    if not is_float(want):
        return _first_unequal(name, want, got, want != got)
    return compare_noisy(name, want, got, relative, floor)


def compare_noisy(
    name: str, want: Any, got: Any, relative: float, floor: float, wobbles: Sequence[Any] = ()
) -> Difference:
    """Compare two float arrays of one shape, and allow for how far the old side itself moves in the `wobbles`."""
    with np.errstate(all="ignore"):
        finite = np.isfinite(want) & np.isfinite(got)
        if not finite.all():
            unequal = ~finite & (want != got) & ~(np.isnan(want) & np.isnan(got))
            if unequal.any():
                return _first_unequal(name, want, got, unequal)
            want, got = np.where(finite, want, 0), np.where(finite, got, 0)
        error = np.abs(np.subtract(want, got, dtype=np.float64))
        allowed = relative * (np.abs(want, dtype=np.float64) + max(scale(want), floor))
        allowed = allowed + float(np.finfo(want.dtype).smallest_subnormal) * 2
        if not wobbles:
            return _worst(name, want, got, error, allowed)
        ordinary = finite & (np.abs(want) < _FILL[want.itemsize])
        moves = [np.abs(np.subtract(want, w, dtype=np.float64)) for w in wobbles if np.shape(w) == want.shape]
        moves = [np.where(ordinary & np.isfinite(move), move, 0) for move in moves]
        found = _worst(name, want, got, error, allowed + _WORST_NOISE * max(map(np.max, moves), default=0))
        # Noise in a few elements must not excuse an error in all of them.
        typical = _TYPICAL_NOISE * max(map(scale, moves), default=0)
        if found.agrees and scale(np.maximum(error - allowed, 0)) > typical:
            return _worst(name, want, got, error, allowed + typical)
        # A chaotic output may take another course, but noise does not silence it.
        size, is_signal = scale(want), moves and min(map(scale, moves)) < scale(want) / 2
        if found.agrees and is_signal and scale(got) < size / 10 and size > _TYPICAL_NOISE * relative * floor:
            return Difference(name, mismatch=f"has faded: its root mean square was {size:.2g} and is {scale(got):.2g}")
    return found


def compare_between(name: str, want: Any, got: Any, others: Sequence[Any], relative: float, floor: float) -> Difference:
    """Compare two arrays of one shape, where each element may lie anywhere between `want` and the `others`."""
    results = np.stack([want, *others])
    with np.errstate(all="ignore"):
        nearest = np.asarray(np.clip(got, results.min(axis=0), results.max(axis=0)))
        nearest = np.where((nearest == nearest) & (want == want), nearest, want)
        if not (found := compare(name, nearest, got, relative, floor)).agrees:
            return found
        error = np.nan_to_num(np.abs(np.subtract(want, got, dtype=np.float64)), posinf=0)
    found = _worst(name, want, got, error, np.ones_like(error))
    return replace(found, tolerance=found.error)


def _worst(name: str, want: Any, got: Any, error: Any, allowed: Any) -> Difference:
    index = _index(int(np.argmax(error / allowed)), want.shape)
    return Difference(name, float(error[index]), float(allowed[index]), index, float(want[index]), float(got[index]))


def _index(flat: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(flat, shape))


def _first_unequal(name: str, want: Any, got: Any, unequal: Any) -> Difference:
    if not np.any(unequal):
        return Difference(name)
    index = _index(int(np.argmax(unequal)), want.shape)
    expected, found = want.item(index), got.item(index)
    return Difference(
        name, 0.0, 0.0, index, expected, found, f"differs at {list(index)}: {expected!r} became {found!r}"
    )
