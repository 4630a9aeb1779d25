"""The rule that moves a factor into the two numbers that a Where chooses between."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.graph import operators
from workbench.graph.data.dtypes import Array
from workbench.graph.nodes import Node, Value
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Constant, Term, either, like, op


@rule
def scale_choice(condition: Term, a: Constant, b: Constant, factor: Constant) -> Rewrite:
    """Multiply the two numbers of a Where by a factor, in the place of the whole tensor that it gives.

    Attention masks are made in that way, and may be cut or reshaped before they are scaled. Each element is the same
    product as before. The rule holds back if another node reads the tensor without the factor.
    """

    def are_numbers(_: Value, a: Array, b: Array, factor: Array) -> bool:
        """Three single numbers."""
        return a.size == b.size == 1 and factor.ndim == 0

    def scaled(condition: Value, a: Array, b: Array, factor: Array, moves: Sequence[Node] | None) -> Term:
        with np.errstate(all="ignore"):
            chosen = op.Where(condition, np.asarray(a * factor), np.asarray(b * factor))
        return like(moves, chosen) if moves else chosen

    choice = op.Where(condition, a, b)
    moved = op.one_of("Expand", "Slice", *operators.RESHAPES, called="move").repeated(choice, ...).named("moves")
    return Rewrite(op.one_of("Mul")(either(choice, moved), factor).where(are_numbers), scaled)
