"""Passes that merge Transposes with each other and with reshapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.nodes import Node, Value
from workbench.passes.reshapes import reshaped
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Operand, Term, op
from workbench.rules.visit import Answer, visit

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


@visit("Transpose", *operators.RESHAPES, exact=True)
def merge_layout(node: Node) -> Answer:
    """Shorten a chain of Transposes and reshapes to at most one of each.

    The pass tracks where each axis goes, so it applies only where the reshapes merge axes, split them again, or add and
    drop axes of size 1. A Transpose that moves only axes of size 1 counts as a reshape.
    """
    if node.output.fact.fixed:
        return None
    chain = [node]
    while len(chain) < _MAX_CHAIN and (above := chain[0].input.source("Transpose", *operators.RESHAPES)):
        if above.output.uses > 1 or above.graph is not node.graph:
            break
        chain.insert(0, above)
    for start in range(len(chain) - 1):
        part = chain[start:]
        if any(link.op == "Transpose" for link in part) and (found := _shortcut(part)) and found[1] < len(part):
            return found[0]
    return None


@visit("Squeeze", "Transpose", exact=True)
def move_transpose(node: Node) -> Answer:
    """Move a Transpose past a Squeeze or Unsqueeze, to the side with fewer axes, when elementwise operators are there.

    This brings together the Transposes that TensorFlow exports put around one-dimensional convolutions. Axes of size 1
    do not affect the order of elements. The pass holds back unless the axes are constant and no other node reads the
    value in between.
    """
    first = node.input.source("Transpose" if node.op == "Squeeze" else "Unsqueeze")
    if first is None or node.input.uses > 1 or node.output.fact.fixed:
        return None
    shaper, transpose = (node, first) if node.op == "Squeeze" else (first, node)
    neighbours = node.output.readers if node.op == "Squeeze" else list(filter(None, [first.input.producer]))
    axes, perm = shaper.attribute("axes"), transpose.attribute("perm")
    if not any(other.op in ELEMENTWISE or other.op == "Transpose" for other in neighbours):
        return None
    if not isinstance(axes, tuple) or not axes or perm is None or min(axes) < 0:
        return None
    dropped = [perm[axis] for axis in axes] if node.op == "Squeeze" else axes
    short = np.argsort(np.argsort([axis for axis in perm if axis not in dropped])).tolist()
    if node.op == "Squeeze":
        return transposed(op.Squeeze(first.input, axes=sorted(dropped)), short)
    return op.Unsqueeze(transposed(first.input, short), axes=sorted(perm.index(axis) for axis in axes))
