"""Passes that merge Transposes with each other and with reshapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import maker, varies
from workbench.passes.reshapes import reshaped
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Operand, Term, op

ELEMENTWISE = operators.ELEMENTWISE | {"PRelu"}
_MAX_CHAIN = 6


def transposed(value: Operand, perm: Sequence[int]) -> Operand:
    return value if list(perm) == sorted(perm) else op.Transpose(value, perm=[int(axis) for axis in perm])


@rule
def merge_transposes(x: Term, first: Term, second: Term) -> Rewrite:
    """Merge two consecutive Transposes into one, or remove both if they cancel.

    Axis i of the result is axis `first[second[i]]` of x. Without `perm` a Transpose reverses all axes, so the rank must
    then be known.
    """

    def known(first: Sequence[int] | None, second: Sequence[int] | None) -> bool | None:
        """Two permutations that are known."""
        return None if first is None or second is None else len(first) == len(second)

    def composed(x: Value, first: Sequence[int], second: Sequence[int]) -> Operand:
        return transposed(x, [first[axis] for axis in second])

    twice = op.Transpose(op.Transpose(x, perm=first).shared(), perm=second)
    return Rewrite(find=twice, where=known, replace=composed, exact=True)


def _regrouped(order: list[int], source: sizes.Shape, shape: sizes.Shape) -> list[list[int]] | None:
    """Return the source axes that make up each axis of `shape`, or None if a source axis is split."""
    groups: list[list[int]] = []
    rest = list(order)
    for size in shape:
        groups.append([])
        while sizes.product(source[axis] for axis in groups[-1]) != size:
            if not rest:
                return None
            groups[-1].append(rest.pop(0))
    return None if rest else groups


def _shortcut(chain: Sequence[Node]) -> tuple[Operand, int] | None:
    """Return a short equivalent of a chain of Transposes and reshapes, and its number of nodes."""
    x, result = chain[0].input, chain[-1].output.shape
    source = x.shape
    if source is None or result is None or 0 in source:
        return None
    order = [axis for axis, size in enumerate(source) if size != 1]
    for node in chain:
        if node.op == "Transpose":
            groups = _regrouped(order, source, node.input.shape) if node.input.shape is not None else None
            if groups is None:
                return None
            order = [axis for index in node.attribute("perm") for axis in groups[index]]
    # Axes of size 1 can move freely. If the result has as many of them, one Transpose puts them in place.
    ones = [axis for axis, size in enumerate(source) if size == 1]
    same_axes = len(result) == len(source) and [n for n in result if n != 1] == [source[a] for a in order]
    if same_axes and order != sorted(order):
        return transposed(x, [(ones if size == 1 else order).pop(0) for size in result]), 1
    perm = [axis if source[axis] == 1 else order.pop(0) for axis in range(len(source))]
    moved = transposed(x, perm)
    final = reshaped(moved, tuple(source[axis] for axis in perm), result)
    return None if final is None else (final, (moved is not x) + (final is not moved))


@rule
def merge_layout(x: Term) -> Rewrite:
    """Shorten a chain of Transposes and reshapes to at most one of each.

    The pass tracks where each axis goes, so it applies only where the reshapes merge axes, split them again, or add and
    drop axes of size 1. A Transpose that moves only axes of size 1 counts as a reshape.
    """

    def shortens(y: Value, chain: Sequence[Node]) -> bool:
        """Nodes that nothing else reads, and for which fewer would do."""
        is_candidate = 1 < len(chain) <= _MAX_CHAIN and varies(y) and any(node.op == "Transpose" for node in chain)
        found = _shortcut(chain) if is_candidate and all(node.output.uses == 1 for node in chain[:-1]) else None
        return found is not None and found[1] < len(chain)

    chain = op.one_of("Transpose", *operators.RESHAPES, called="move").repeated(x, ...).named("chain")
    return Rewrite(chain.where(shortens), lambda chain: (_shortcut(chain) or [None])[0], exact=True)


@rule
def move_transpose(x: Term, perm: Term, axes: Term) -> list[Rewrite]:
    """Move a Transpose past a Squeeze or Unsqueeze, to the side with fewer axes, when elementwise operators are there.

    This brings together the Transposes that TensorFlow exports put around one-dimensional convolutions. Axes of size 1
    do not affect the order of elements. The pass holds back unless the axes are constant and no other node reads the
    value in between.
    """

    def helps(y: Value, x: Value, perm: Sequence[int] | None, axes: Sequence[int] | None) -> bool:
        """Known axes, and an elementwise operator or a Transpose on the side with fewer of them."""
        neighbours = y.readers if y.source("Squeeze") else [x.producer]
        is_useful = any(node and (node.op in ELEMENTWISE or node.op == "Transpose") for node in neighbours)
        return is_useful and varies(y) and maker(y).input.uses == 1 and perm is not None and min(axes or [-1]) >= 0

    def without(perm: Sequence[int], dropped: Sequence[int]) -> list[int]:
        return list(np.argsort(np.argsort([axis for axis in perm if axis not in dropped])))

    def squeezed_first(x: Value, perm: Sequence[int], axes: Sequence[int]) -> Operand:
        dropped = sorted(perm[axis] for axis in axes)
        return transposed(op.Squeeze(x, axes=dropped), without(perm, dropped))

    def transposed_first(x: Value, perm: Sequence[int], axes: Sequence[int]) -> Term:
        return op.Unsqueeze(transposed(x, without(perm, axes)), axes=sorted(map(perm.index, axes)))

    return [
        Rewrite(op.Squeeze(op.Transpose(x, perm=perm), axes=axes).where(helps), squeezed_first, exact=True),
        Rewrite(op.Transpose(op.Unsqueeze(x, axes=axes), perm=perm).where(helps), transposed_first, exact=True),
    ]
