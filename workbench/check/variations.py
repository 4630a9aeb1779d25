"""Seeded stand-ins for float data, which reach what the sample inputs do not. This runs in the worker."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from workbench.check.compare import is_float

Feed = Mapping[str, Any]

#: What float inputs are replaced by, as functions of standard normal draws.
VARIATIONS: dict[str, Callable[[Any], Any]] = {
    "random values": lambda draws: draws,
    "wider values": lambda draws: draws * 3,
    "small values": lambda draws: draws * 0.01,
    "large values": lambda draws: draws * 30,
    "negative values": lambda draws: np.abs(draws) * -2,
    "zeros": np.zeros_like,
}
#: Small tensors get further draws, until about this many elements have been tried.
_ENOUGH_ELEMENTS = 256
_NOISE_ULPS = 4
_POOL = 2**16


@cache
def _normal() -> Any:
    return np.random.default_rng(0).standard_normal(_POOL, np.float32)


@lru_cache(maxsize=32)
def _pool(label: str, dtype: np.dtype[Any]) -> Any:
    return VARIATIONS[label](_normal()).astype(dtype)


def _draws(pool: Any, shape: tuple[int, ...], seed: int) -> Any:
    size, start = math.prod(shape), seed * 7919 % (_POOL // 2)
    return (pool[start : start + size] if start + size <= _POOL else np.resize(pool[start:], size)).reshape(shape)


def variations(real: Feed, varied: Sequence[str]) -> Iterator[tuple[str, Feed]]:
    """The feed with the named floats replaced, in each of the ways, and what each way is called."""
    floats = {name: real[name] for name in varied if is_float(real[name])}
    size = max((data.size for data in floats.values()), default=0)
    if not size:
        return
    again = ["random values", "wider values"] * min(_ENOUGH_ELEMENTS // (2 * size), 6)
    for number, label in enumerate([*VARIATIONS, *again]):
        seeded = enumerate(floats.items(), number * len(floats))
        yield label, {**real, **{n: _draws(_pool(label, data.dtype), data.shape, seed) for seed, (n, data) in seeded}}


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
