"""Seeded stand-ins for data, which reach what the sample inputs do not. This runs in the worker."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from workbench.check.tolerance import is_float

Feed = Mapping[str, Any]

#: What float inputs are replaced by, as functions of standard normal draws.
VARIATIONS: dict[str, Callable[[Any], Any]] = {
    "random values": lambda draws: draws,
    "wider values": lambda draws: draws * 3,
    "small values": lambda draws: draws * 0.01,
    "large values": lambda draws: draws * 30,
    # Far enough out for Exp to overflow in float32.
    "huge values": lambda draws: draws * 120,
    "negative values": lambda draws: np.abs(draws) * -2,
    "zeros": np.zeros_like,
}
#: Small tensors get further draws, until about this many elements have been tried.
_ENOUGH_ELEMENTS = 256
EDGES = "edge values"
#: The largest constant that makes an edge, for wide floats and for float16. Larger ones fill masks.
_LARGEST_EDGE = (1e6, 60)
#: The largest integer that makes an edge. Twice it, times itself, still fits 32 bits.
_LARGEST_INTEGER = 30_000
_NOISE_ULPS = 4
_POOL = 2**16


@cache
def _normal() -> Any:
    return np.random.default_rng(0).standard_normal(_POOL, np.float32)


@lru_cache(maxsize=32)
def _pool(label: str, dtype: np.dtype[Any]) -> Any:
    # Squares of huge values overflow float16 in any spelling, which says nothing about a rewrite.
    return VARIATIONS["large values" if label == "huge values" and dtype.itemsize < 4 else label](_normal()).astype(
        dtype
    )


def _draws(pool: Any, shape: tuple[int, ...], seed: int) -> Any:
    size, start = math.prod(shape), seed * 7919 % (_POOL // 2)
    return (pool[start : start + size] if start + size <= _POOL else np.resize(pool[start:], size)).reshape(shape)


def variations(real: Feed, varied: Sequence[str], constants: Feed) -> Iterator[tuple[str, Feed]]:
    """The feed with the named inputs replaced, in each of the ways, and what each way is called."""
    yield from _discrete({name: real[name] for name in varied if _kind(real[name]) in "biu"}, real, constants)
    floats = {name: real[name] for name in varied if is_float(real[name])}
    size = max((data.size for data in floats.values()), default=0)
    rounds = min(_ENOUGH_ELEMENTS // (2 * size or 1), 5)
    labels = [*VARIATIONS, EDGES, *["random values", "wider values", EDGES] * rounds] if size else []
    numbers = tuple(data.item() for data in constants.values() if is_float(data) and data.size == 1)
    for number, label in enumerate(labels):
        feed = dict(real)
        for seed, (name, data) in enumerate(floats.items(), number * len(floats)):
            pool = _edges(numbers, data.dtype) if label == EDGES else _pool(label, data.dtype)
            feed[name] = _draws(pool, data.shape, seed)
        yield label, feed


def _kind(data: Any) -> str:
    return data.dtype.kind if isinstance(data, np.ndarray) else "O"


def _discrete(chosen: Feed, real: Feed, constants: Feed) -> Iterator[tuple[str, Feed]]:
    """Integers below zero, then integers around the region's own constants together with any booleans."""
    size = max((data.size for data in chosen.values()), default=0)
    if not size:
        return
    if signed := {name: np.asarray(-1 - abs(data)) for name, data in chosen.items() if _kind(data) == "i"}:
        yield "negative integers", {**real, **signed}
    own = [int(data.item()) for data in constants.values() if _kind(data) in "iu" and data.size == 1]
    near = [n for c in own if abs(c) <= _LARGEST_INTEGER for n in (c - 1, c, c + 1, -c, 2 * c)]
    edges, random = sorted({-100, -7, -2, -1, 0, 1, 2, 7, 100, *near}), np.random.default_rng(0)
    for _ in range(min(max(_ENOUGH_ELEMENTS // (2 * size), 1), 32)):
        feed = dict(real)
        for name, data in chosen.items():
            low, high = (0, 1) if _kind(data) == "b" else (np.iinfo(data.dtype).min, np.iinfo(data.dtype).max)
            pool = np.array([n for n in edges if low <= n <= high], data.dtype)
            feed[name] = np.asarray(random.choice(pool, data.shape))
        yield EDGES, feed


@lru_cache(maxsize=32)
def _edges(constants: tuple[float, ...], dtype: np.dtype[Any]) -> Any:
    """Where comparisons, bounds and rounding turn: at the region's own constants, beyond them, and at halves."""
    own = [factor * c for c in constants if abs(c) <= _LARGEST_EDGE[dtype.itemsize < 4] for factor in (1, -1, 2)]
    return np.random.default_rng(0).choice(np.array([-2.5, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2.5, *own], dtype), _POOL)


def noisy(feed: Feed, seed: int) -> Feed:
    """The feed with each float a few units in the last place off."""
    result = dict(feed)
    for index, (name, data) in enumerate(feed.items()):
        if is_float(data):
            ulps = np.clip(_draws(_normal(), data.shape, 101 * seed + index), -1, 1).astype(np.float64) * _NOISE_ULPS
            with np.errstate(over="ignore"):
                moved = np.asarray(data * (1 + ulps * float(np.finfo(data.dtype).eps)), data.dtype)
            result[name] = np.where(np.isfinite(moved), moved, data)
    return result
