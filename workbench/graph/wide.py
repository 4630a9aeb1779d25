"""Compares and edits the operands of very wide nodes, such as a Concat of thousands of values, without a full loop.

A run may rewire such a node once for each operand, so a Python loop over all of them would make it quadratic.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

#: A node with more inputs or outputs than this is wide.
WIDE = 64

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Rewired:
    """An entry of `Model.touched` that stands for a wide node's new record, and all of its inputs and outputs."""

    node_id: int


def differences(old: tuple[_Item, ...], new: tuple[_Item, ...]) -> list[tuple[_Item, _Item]]:
    """Return the old and the new item at each position where two tuples of one length differ."""
    if old is new:
        return []
    # Equal slices are skipped at the speed of C.
    starts = (start for start in range(0, len(old), WIDE) if old[start : start + WIDE] != new[start : start + WIDE])
    pairs = (pair for start in starts for pair in zip(old[start : start + WIDE], new[start : start + WIDE]))
    return [(a, b) for a, b in pairs if a is not b]


def substituted(items: tuple[_Item, ...], old: _Item, new: _Item) -> tuple[_Item, ...]:
    """Return the tuple with `new` wherever it has `old`."""
    result, index = list(items), -1
    with suppress(ValueError):
        while True:
            index = items.index(old, index + 1)
            result[index] = new
    return tuple(result)


class LiveReaders(MutableMapping[int, _Item]):
    """The readers of an operand of a wide node, by id.

    It looks each record up in the model's own index, so rewiring the node need not update each of its operands.
    """

    def __init__(self, ids: Iterable[int], nodes: Mapping[int, _Item]) -> None:
        self._ids, self._nodes = dict.fromkeys(ids), nodes

    def __getitem__(self, key: int) -> _Item:
        if key not in self._ids:
            raise KeyError(key)
        return self._nodes[key]

    def __setitem__(self, key: int, node: _Item) -> None:
        self._ids[key] = None

    def __delitem__(self, key: int) -> None:
        del self._ids[key]

    def __iter__(self) -> Iterator[int]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)
