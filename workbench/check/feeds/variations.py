"""Replaces the data of a feed with seeded values that ordinary inputs do not reach. It needs numpy alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Feed: TypeAlias = Mapping[str, Any]


class Probe(NamedTuple):
    """A feed, with the words that a verdict uses for it."""

    label: str
    feed: Feed


SAMPLE = "the sample inputs"
EDGES = "edge values"
NON_FINITE = "NaN and infinities"

#: What float inputs are replaced by, as functions of standard normal draws. Every region check tries these.
_USUAL: dict[str, Callable[[Any], Any]] = {
    "random values": lambda draws: draws,
    "wider values": lambda draws: draws * 3,
    "small values": lambda draws: draws * 0.01,
    "large values": lambda draws: draws * 30,
    # Far enough out for Exp to overflow in float32.
    "huge values": lambda draws: draws * 120,
    "negative values": lambda draws: np.abs(draws) * -2,
    "zeros": np.zeros_like,
}
#: These are tried where the usual ones show nothing, and in a search for a difference between two models.
_UNUSUAL: dict[str, Callable[[Any], Any]] = {
    "positive values": np.abs,
    "values between 0 and 1": lambda draws: 1 / (1 + np.exp(draws)),
    "values near 1": lambda draws: 1 + np.abs(draws) * 0.01,
    "tiny values": lambda draws: draws * 1e-9,
    "thousands": lambda draws: draws * 2e3,
    "vast values": lambda draws: draws * 1e5,
}
#: Their squares overflow float16 in any spelling, which says nothing about a rewrite. It gets large values instead.
_BEYOND_FLOAT16 = ("huge values", "thousands", "vast values")
#: Small tensors get further draws, until about this many elements have been tried.
_ENOUGH_ELEMENTS = 256
#: The largest constant that makes an edge, for wide floats and for float16. Larger ones fill masks.
_LARGEST_EDGE = (1e6, 60)
#: The largest integer that makes an edge. Twice it, times itself, still fits 32 bits.
_LARGEST_INTEGER = 30_000
#: At most this many inputs get a variation of their own.
_ONE_BY_ONE = 6
_NOISE_ULPS = 4
_POOL = 2**16


def kind_of(data: Any) -> str:
    """Return numpy's letter for the type of an array, and "O" for anything else."""
    return data.dtype.kind if isinstance(data, np.ndarray) else "O"


def _of_kinds(feed: Feed, names: Sequence[str], kinds: str) -> Feed:
    return {name: feed[name] for name in names if kind_of(feed[name]) in kinds}


@cache
def _normal() -> Any:
    return np.random.default_rng(0).standard_normal(_POOL, np.float32)


@lru_cache(maxsize=48)
def _pool(label: str, dtype: np.dtype[Any]) -> Any:
    label = "large values" if label in _BEYOND_FLOAT16 and dtype.itemsize < 4 else label
    return (_USUAL | _UNUSUAL)[label](_normal()).astype(dtype)


@lru_cache(maxsize=32)
def _edges(numbers: tuple[float, ...], dtype: np.dtype[Any]) -> Any:
    """Return values at which comparisons, bounds and rounding turn: these numbers, values beyond them, and halves."""
    own = [factor * n for n in numbers if abs(n) <= _LARGEST_EDGE[dtype.itemsize < 4] for factor in (1, -1, 2)]
    return np.random.default_rng(0).choice(np.array([-2.5, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2.5, *own], dtype), _POOL)


def _draws(pool: Any, shape: tuple[int, ...], seed: int) -> Any:
    size, start = math.prod(shape), seed * 7919 % (_POOL // 2)
    return (pool[start : start + size] if start + size <= _POOL else np.resize(pool[start:], size)).reshape(shape)


def _drawn(base: Feed, floats: Feed, labels: Sequence[str], numbers: Sequence[float] = ()) -> Iterator[Probe]:
    for number, label in enumerate(labels):
        feed = dict(base)
        for seed, (name, data) in enumerate(floats.items(), number * len(floats)):
            pool = _edges(tuple(numbers), data.dtype) if label == EDGES else _pool(label, data.dtype)
            feed[name] = _draws(pool, data.shape, seed)
        yield Probe(label, feed)


def filled(base: Feed, names: Sequence[str], number: float) -> Feed:
    """Return the feed with every element of the named inputs set to a number."""
    with np.errstate(all="ignore"):
        return {**base, **{name: np.full(base[name].shape, number).astype(base[name].dtype) for name in names}}


def usual(base: Feed, varied: Sequence[str], numbers: Sequence[float]) -> Iterator[Probe]:
    """Vary the named inputs in sign and size, and around `numbers`, which are the graph's own constants."""
    yield from _discrete(base, _of_kinds(base, varied, "biu"), [n for n in numbers if isinstance(n, int)])
    floats = _of_kinds(base, varied, "f")
    if size := max((data.size for data in floats.values()), default=0):
        rounds = min(_ENOUGH_ELEMENTS // (2 * size), 5)
        labels = [*_USUAL, EDGES, *["random values", "wider values", EDGES] * rounds]
        yield from _drawn(base, floats, labels, [n for n in numbers if isinstance(n, float)])


def unusual(base: Feed, varied: Sequence[str], numbers: Sequence[float]) -> Iterator[Probe]:
    """Vary the named inputs in further ways: into the domain of a logarithm, past thresholds, and one at a time."""
    floats, integers = _of_kinds(base, varied, "f"), _of_kinds(base, varied, "iu")
    if floats:
        yield from _drawn(base, floats, list(_UNUSUAL))
    if len(floats) > 1:
        yield from (Probe(f"zeros in {name!r}", filled(base, [name], 0)) for name in list(floats)[:_ONE_BY_ONE])
    yield from around(base, [*floats, *integers], numbers)


def non_finite(base: Feed, names: Sequence[str]) -> Iterator[Probe]:
    """Put NaN, and then each infinity, into every other element of the named float inputs."""
    floats = {name: data for name, data in _of_kinds(base, names, "f").items() if data.size}
    for number in (np.nan, np.inf, -np.inf) if floats else ():
        spoilt = {name: data.copy() for name, data in floats.items()}
        for data in spoilt.values():
            data.flat[::2] = number
        yield Probe(NON_FINITE, {**base, **spoilt})


def moderate(base: Feed, names: Sequence[str]) -> Iterator[Probe]:
    """Vary float inputs without making them large, for those that go into a size."""
    labels = ["small values", "zeros", "random values", "positive values", "negative values", EDGES, "wider values"]
    return _drawn(base, _of_kinds(base, names, "f"), labels if names else [])


def around(base: Feed, names: Sequence[str], numbers: Sequence[float], far: bool = False) -> Iterator[Probe]:
    """Fill the named inputs with each number, and with larger ones of either sign."""
    names = list(_of_kinds(base, names, "fiu"))
    narrow = any(base[name].dtype == np.float16 for name in names)
    # Large float16 data overflows in most regions, so it is tried only for a bound that one side lacks.
    limit = (3e4 if far else _LARGEST_EDGE[1]) if narrow else 1e15
    fills = (fill for n in numbers if abs(n) <= limit for fill in (n, 2 * abs(n) + 1, -2 * abs(n) - 1))
    for fill in dict.fromkeys(fills if names else ()):
        yield Probe(f"values that are all {fill:g}", filled(base, names, fill))


def flags(base: Feed, names: Mapping[str, str]) -> Iterator[Probe]:
    """Set boolean inputs to up to 16 combinations of all true and all false. `names` has a label for each."""
    choices = itertools.product((False, True), repeat=len(names))
    for choice in dict.fromkeys([*itertools.islice(choices, 15), (True,) * len(names)] if names else ()):
        label = ", ".join(f"{name}={flag}" for name, flag in zip(names.values(), choice))
        yield Probe(label, {**base, **{name: np.full_like(base[name], flag) for name, flag in zip(names, choice)}})


def rows(base: Feed, name: str, wanted: Sequence[int], runs: int) -> Iterator[Probe]:
    """Fill an input of indices with the wanted rows of a table, in at most this many feeds."""
    data = base[name]
    for start in range(0, min(len(wanted), runs * data.size), data.size or 1):
        indices = np.resize(np.asarray(wanted[start : start + data.size]), data.shape).astype(data.dtype)
        yield Probe("other rows of a table", {**base, name: indices})


def _discrete(base: Feed, chosen: Feed, numbers: Sequence[int]) -> Iterator[Probe]:
    """Try negative integers, integers around the graph's constants together with random booleans, and large ones."""
    size = max((data.size for data in chosen.values()), default=0)
    if not size:
        return
    if signed := {name: np.asarray(-1 - abs(data)) for name, data in chosen.items() if kind_of(data) == "i"}:
        yield Probe("negative integers", {**base, **signed})
    near = [n for c in numbers if abs(c) <= _LARGEST_INTEGER for n in (c - 1, c, c + 1, -c, 2 * c)]
    edges, random = sorted({-100, -7, -2, -1, 0, 1, 2, 7, 100, *near}), np.random.default_rng(0)
    for _ in range(min(max(_ENOUGH_ELEMENTS // (2 * size), 1), 32)):
        feed = dict(base)
        for name, data in chosen.items():
            low, high = (0, 1) if kind_of(data) == "b" else (np.iinfo(data.dtype).min, np.iinfo(data.dtype).max)
            pool = np.array([n for n in edges if low <= n <= high], data.dtype)
            feed[name] = np.asarray(random.choice(pool, data.shape))
        yield Probe(EDGES, feed)
    if integers := _of_kinds(base, list(chosen), "iu"):
        large = {n: np.array(random.integers(-(2**26), 2**26, d.shape)).astype(d.dtype) for n, d in integers.items()}
        yield Probe("large integers", {**base, **large})


def noisy(feed: Feed, seed: int) -> Feed:
    """Return the feed with each float moved by a few units in the last place."""
    result = dict(feed)
    for index, (name, data) in enumerate(feed.items()):
        if kind_of(data) == "f":
            ulps = np.clip(_draws(_normal(), data.shape, 101 * seed + index), -1, 1).astype(np.float64) * _NOISE_ULPS
            with np.errstate(over="ignore"):
                moved = np.asarray(data * (1 + ulps * float(np.finfo(data.dtype).eps)), data.dtype)
            result[name] = np.where(np.isfinite(moved), moved, data)
    return result
