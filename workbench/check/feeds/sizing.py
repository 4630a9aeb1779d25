"""Chooses a size for each dynamic axis of the inputs: small ones that meet the graph's constraints."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from workbench.check.feeds.constraints import Constraint
from workbench.check.feeds.inputs import Input
from workbench.check.feeds.limits import LONGEST
from workbench.check.verdict import SizeLimit
from workbench.graph.data import sizes
from workbench.graph.data.sizes import Size

#: A size for each symbol.
Sizes: TypeAlias = dict[str, int]

#: Every size up to this one is tried. Above it only round numbers are, and multiples of those in the constraints.
_DENSE = 1024
#: How many sizes that fit are tried for one axis before the search goes back to the previous axis.
_BRANCHES = 8
#: How many orders of the axes are tried, in search of sizes of which none is below the wished one.
_ORDERS = 4
#: The search gives up after this many sizes in all.
_EFFORT = 12_000
#: Lengths to try where the constraints say too little, as they do about operators of other domains.
_GUESSES = (16, 32, 64, 224)


def sizes_in(inputs: Sequence[Input], feed: Mapping[str, Any]) -> Sizes:
    """Return the sizes that a feed gives to the dynamic axes."""
    axes = (pair for each in inputs for pair in zip(each.fact.shape or (), getattr(feed.get(each.key), "shape", ())))
    return {size.text: found for size, found in axes if isinstance(size, Size)}


def wished_sizes(inputs: Sequence[Input], batch: int, length: int, spread: int = 1) -> Sizes:
    """Give `batch` to each first axis, and to the other axes lengths from `length` on that are `spread` apart."""
    chosen: Sizes = {}
    others = 0
    for each in sorted(inputs, key=lambda each: len(each.fact.shape or ()) == 1):
        shape = each.fact.shape or ()
        for axis, size in enumerate(shape):
            for name in sorted(sizes.symbols(size) - chosen.keys()):
                is_batch = axis == 0 and len(shape) > 1
                # Axes with different names get different sizes, or a rule that mixes them up would pass.
                if is_batch or name.startswith("?"):
                    chosen[name] = batch if is_batch else length
                else:
                    chosen[name], others = length + others * spread, others + 1
    return chosen


def size_lookup(chosen: Mapping[str, int], default: int) -> Callable[[str], int]:
    return lambda name: chosen.get(name, default)


def reaching(limit: SizeLimit, present: Sizes) -> Iterator[Sizes]:
    """Yield wishes, each for one axis, at which a size first passes its limit, and just short of that."""
    size, number = limit
    if size is None or not sizes.symbols(size) <= present.keys():
        yield from ({name: length} for length in (number + 1, number) for name in reversed(present))
        return
    for name in sorted(sizes.symbols(size)):

        def passes(length: int, name: str = name) -> bool:
            return sizes.evaluate(size, (present | {name: length}).__getitem__) > number

        if 1 < (length := bisect.bisect_left(range(LONGEST), True, 1, key=passes)) < LONGEST:
            yield from ({name: length}, {name: length - 1})


def solve(constraints: Sequence[Constraint], wished: Sizes, fixed: Container[str], strictly: bool) -> Sizes | None:
    """Return sizes that meet the constraints and are near the wished ones, or None if the search finds none."""
    broken = (each for each in constraints if not each.holds(wished, strictly))
    movable = dict.fromkeys(name for each in broken for name in sorted(each.symbols) if name not in fixed)
    # The axis that is chosen last gives way to the others. For a decoder that should be the mask, not the cache.
    best = None
    for last in list(movable)[:_ORDERS] or [""]:
        order = sorted(wished, key=lambda name: (name not in fixed, name == last))
        found = _search(constraints, wished, fixed, strictly, order)
        if found is not None and all(found[name] >= size for name, size in wished.items()):
            return found
        best = best or found
    return best


def _search(
    constraints: Sequence[Constraint], wished: Sizes, fixed: Container[str], strictly: bool, order: Sequence[str]
) -> Sizes | None:
    """Choose the sizes in this order, and go back where one cannot be chosen."""
    places = {name: index for index, name in enumerate(order)}
    due: list[list[Constraint]] = [[] for _ in order]
    for each in constraints:
        due[max(places[name] for name in each.symbols)].append(each)
    chosen, effort = dict(wished), itertools.count()

    def fitting(index: int) -> Iterator[int]:
        name = order[index]
        for size in [wished[name]] if name in fixed or not due[index] else _near(wished[name], due[index]):
            if next(effort) > _EFFORT:
                return
            chosen[name] = size
            if all(each.holds(chosen, strictly) for each in due[index]):
                yield size

    searches: list[Iterator[int]] = []
    while len(searches) < len(order):
        searches.append(itertools.islice(fitting(len(searches)), _BRANCHES))
        while next(searches[-1], None) is None:
            searches.pop()
            if not searches:
                return None
    return chosen


def _near(wished: int, constraints: Sequence[Constraint]) -> Iterator[int]:
    """Yield sizes from the wished one up, then the smaller ones, and then large ones."""
    yield from range(wished, max(wished, _DENSE) + 1)
    yield from range(wished - 1, 0, -1)
    numbers = {side for each in constraints for side in (each.left, each.right) if isinstance(side, int)}
    large = {number << shift for number in (1, 1000, *numbers) for shift in range(17)}
    yield from sorted(size for size in large if _DENSE < size <= 2**17)


def size_ladder(
    inputs: Sequence[Input], constraints: Sequence[Constraint], fixed: Sizes, batch: int, length: int
) -> Iterator[Sizes]:
    """Yield sizes to try in turn until the model runs: solutions of the constraints, and then guesses."""

    def wish(batch: int, length: int, spread: int = 0) -> Sizes:
        return wished_sizes(inputs, batch, length, spread) | fixed

    wished = wish(batch, length, 1)
    solutions = (solve(constraints, wished, fixed, strictly) for strictly in (True, False))
    yield from filter(None, solutions)
    # The search changes one axis at a time, and so misses a square image of a given area.
    square = (wish(batch, side) for side in range(1, _DENSE + 1))
    yield from itertools.islice((s for s in square if all(each.holds(s, True) for each in constraints)), 1)
    yield wished
    yield from _sums(wished, [name for name in wished if name not in fixed and wished[name] != batch])
    for guess in (wish(rows, side) for side in (length, *_GUESSES) for rows in (batch, 1)):
        yield solve(constraints, guess, fixed, False) or guess
    yield wish(1, 1)


def _sums(wished: Sizes, names: Sequence[str]) -> Iterator[Sizes]:
    """Yield the sizes with one axis as long as two others together, which is how a cache grows."""
    for total in sorted(names, key=lambda name: "total" not in name)[:4]:
        others = [name for name in wished if name != total and (name in names or wished[name] > 1)]
        for first, second in itertools.islice(itertools.combinations(reversed(others), 2), 3):
            yield wished | {total: wished[first] + wished[second]}
