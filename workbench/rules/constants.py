"""Compares the constants of a graph with those of a pattern, and builds the blocker where they differ."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.graph.data.dtypes import rounding
from workbench.graph.nodes import Node
from workbench.rules.blockers import Blocker, Kind, not_constant
from workbench.rules.flattening import Leaf
from workbench.rules.pattern import Chain
from workbench.rules.terms import formula, number

RELATIVE_TOLERANCE = 1e-5
#: The cost of a part of the pattern that is missing. A part that is present but wrong costs 1.
MISSING = 2


def same_number(found: float, expected: float, element: int, count: int = 1) -> bool:
    """Whole numbers match exactly; others within 1e-5, or the rounding of `count` constants of their type."""
    if not math.isfinite(expected) or (expected == int(expected) and count <= 1):
        return found == expected
    return abs(found - expected) <= abs(expected) * max(RELATIVE_TOLERANCE, rounding(element) * count / 2)


def same_setting(a: Any, b: Any) -> bool:
    if isinstance(a, float) and isinstance(b, int | float):
        return same_number(b, a, 0)
    is_plain = isinstance(a, int | str | None) and isinstance(b, int | str | None)
    return a == b if is_plain else bool(np.array_equal(a, b))


class Leftovers:
    """The operands of a sum or product that no item of the pattern matched.

    For a match they must all be numbers, and must combine to the pattern's coefficient.
    """

    __slots__ = ("chain", "numbers", "strays", "total")

    def __init__(self, chain: Chain, leaves: Sequence[Leaf]) -> None:
        self.chain = chain
        self.numbers = [(leaf, n) for leaf in leaves if (n := leaf.value.scalar) is not None and (n or leaf.sign > 0)]
        self.strays = [leaf for leaf in leaves if all(leaf is not known for known, _ in self.numbers)]
        if chain.is_product:
            self.total = math.prod(n**leaf.sign for leaf, n in self.numbers)
        else:
            self.total = sum(n for _, n in self.numbers)

    @property
    def equal_coefficient(self) -> bool:
        if self.strays or self.chain.scalar:
            return False
        if not self.numbers:
            return self.chain.coefficient == self.chain.neutral
        return same_number(self.total, self.chain.coefficient, self.numbers[0][0].value.element, len(self.numbers))

    def scalar(self, sign: int) -> float | None:
        """The number that the pattern's Scalar variable stands for. None where that would divide by zero."""
        chain = self.chain
        own = self.total / chain.coefficient if chain.is_product else self.total - chain.coefficient
        return own**sign if own or sign > 0 else None

    def mismatch(self, top: Node | None) -> tuple[Blocker, int] | None:
        """Return the blocker and its cost, or None if the operands are too far off for a near miss."""
        chain = self.chain
        if self.strays:
            return self._stray(self.strays[0]) if len(self.strays) == 1 else None
        if self.numbers:
            leaf, found = self.numbers[0]
            return Blocker(Kind.CONSTANT, leaf.reader, self._instead_of(leaf, found), number(found), leaf.value), 1
        wanted = chain.scalar[0].name if chain.scalar else number(chain.coefficient)
        expected = f"a factor {wanted}" if chain.is_product else f"an added {wanted}"
        return (Blocker(Kind.CONSTANT, top, expected, "none"), MISSING) if top else None

    def _stray(self, leaf: Leaf) -> tuple[Blocker, int]:
        """Return the blocker for an unmatched operand that is not a number: it replaces the number, or is extra."""
        chain, value = self.chain, leaf.value
        complete = bool(self.numbers) if chain.scalar else same_number(self.total, chain.coefficient, value.element)
        if complete and (self.numbers or value.shape not in ((), (1,))):
            return Blocker(Kind.WIRING, leaf.reader, "no further operand", repr(value.name), value), MISSING
        wanted = chain.scalar[0].name if chain.scalar else self._instead_of(leaf, chain.neutral)
        if value.is_constant:
            blocker = Blocker(Kind.CONSTANT, leaf.reader, wanted, formula(value.constant), value)
        else:
            blocker = not_constant(leaf.reader, value, f"the constant {wanted}")
        # A whole tensor in a number's place is less likely to be meant as that number.
        plausible = value.producer is None or value.shape is None or all(size == 1 for size in value.shape)
        return blocker, 1 if plausible else MISSING

    def _instead_of(self, leaf: Leaf, found: float) -> str:
        """Return the number that this leaf would have to be for the chain's coefficient to match."""
        chain, total = self.chain, self.total
        if not chain.is_product:
            return number(chain.coefficient - (total - found))
        rest = total / found**leaf.sign if total else 1.0
        return number(float((chain.coefficient / rest) ** leaf.sign) if chain.coefficient else 0.0)
