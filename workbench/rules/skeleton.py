"""Rules out most places before the matcher runs, by comparing only a pattern's operators with the graph.

A skeleton leaves out variables, numbers and attributes, so comparing it needs no bindings and no backtracking.
Every exact match fits the skeleton. The reverse is not true, and the matcher decides the rest.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import repeat

from workbench.graph import operators
from workbench.graph.nodes import Node, Value
from workbench.rules.guards import call_with, parameters

#: A sum or product with more parts than this is left to the matcher.
_MAX_PARTS = 24


class Where(enum.Enum):
    """Where the parts of a skeleton have to be found."""

    #: Each at the input with its own index.
    IN_ORDER = enum.auto()
    #: Each at any input.
    AMONG_INPUTS = enum.auto()
    #: Each anywhere in the tree of nodes that computes the sum or product.
    IN_CHAIN = enum.auto()
    #: One of them, at the value itself.
    EITHER = enum.auto()


@dataclass(frozen=True, eq=False, slots=True)
class Skeleton:
    """What a part of a pattern demands of the operators that compute a value."""

    #: The operators that the value's producer can have; None if it needs no producer.
    ops: frozenset[str] | None = None
    parts: tuple[Skeleton, ...] = ()
    where: Where = Where.IN_ORDER
    #: For a sum or product, the operators that it is made of.
    chain_ops: frozenset[str] = frozenset()
    #: Whether the producer has to be the anchor.
    is_key: bool = False
    #: The pattern's test of the value, where that needs nothing but the value.
    test: Callable[..., object] | None = None


#: These two are told apart by identity: the first fits anything, and the second any constant.
ANY, CONSTANT = Skeleton(), Skeleton()
#: Makes each skeleton once, so that the spellings of a rule share the answers for the parts that they have in common.
skeleton = cache(Skeleton)


class Screen:
    """Compares skeletons with the graph around one anchor, and remembers the answers."""

    def __init__(self, anchor: Node) -> None:
        self._anchor, self._result = anchor, next(filter(None, anchor.outputs), None)
        self._answers: dict[tuple[Skeleton, Value], bool] = {}
        self._trees: dict[tuple[frozenset[str], Value], list[Value]] = {}

    def fits_anchor(self, wanted: Skeleton) -> bool:
        return self.fits(wanted, self._result)

    def fits(self, wanted: Skeleton, value: Value | None) -> bool:
        if wanted is ANY or value is None:
            return wanted is ANY
        if wanted is CONSTANT:
            return value.is_constant
        node = value.producer
        if wanted.ops is not None and (node is None or node.op not in wanted.ops):
            return False
        if wanted.is_key and node is not self._anchor:
            return False
        if (answer := self._answers.get((wanted, value))) is None:
            answer = self._answers[wanted, value] = self._parts_fit(wanted, value, node)
        return answer

    def fits_one(self, choices: Iterable[Skeleton], value: Value) -> bool:
        return any(map(self.fits, choices, repeat(value)))

    def _parts_fit(self, wanted: Skeleton, value: Value, node: Node | None) -> bool:
        if wanted.where is Where.EITHER:
            return self.fits_one(wanted.parts, value) and (not wanted.test or _may_pass(wanted.test, value))
        if wanted.where is Where.IN_CHAIN:
            if (tree := self._trees.get((wanted.chain_ops, value))) is None:
                tree = self._trees[wanted.chain_ops, value] = _tree(value, wanted.chain_ops)
            return len(tree) > _MAX_PARTS or self._each_among(wanted.parts, tree)
        assert node is not None
        if wanted.where is Where.AMONG_INPUTS or node.op in operators.COMMUTATIVE:
            return node.is_wide or self._each_among(wanted.parts, node.operands)
        return all(map(self.fits, wanted.parts, node.inputs))

    def _each_among(self, parts: tuple[Skeleton, ...], values: list[Value]) -> bool:
        return all(any(map(self.fits, repeat(part), values)) for part in parts if part is not ANY)


def _may_pass(test: Callable[..., object], value: Value) -> bool:
    (name,) = parameters(test)
    try:
        return bool(call_with(test, {name: value}))
    except Exception:
        # The test may not have been written for this value. The matcher reports the error if it gets this far.
        return True


def _tree(value: Value, ops: frozenset[str]) -> list[Value]:
    """Return the value and those that it is computed from by these operators, until there are too many."""
    found = [value]
    for each in found:
        if len(found) <= _MAX_PARTS and (node := each.producer) and node.op in ops:
            found += node.operands
    return found
