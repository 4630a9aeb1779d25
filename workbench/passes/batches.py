"""A pass that removes the Reshapes which merge the batch and head axes for `torch.bmm`. MatMul does not need them."""

from __future__ import annotations

from workbench.graph import operators
from workbench.graph.data.sizes import Shape
from workbench.graph.nodes import Node, Value
from workbench.passes.reshapes import reshaped
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.terms import Operand, like
from workbench.rules.visit import Answer, Remote, visit

_MAX_DEPTH = 8
_WITH_FOUR_AXES: dict[str, dict[str, object]] = {"Transpose": {"perm": [0, 1, 3, 2]}, "Softmax": {"axis": -1}}


def _works_per_matrix(node: Node) -> bool:
    """Return True if the node processes each matrix of a stack separately, and all in the same way."""
    if node.op == "Transpose":
        return bool(node.attribute("perm") == (0, 2, 1))
    if node.op == "Softmax":
        return bool(node.attribute("axis") == 2)
    if node.op == "MatMul":
        return all(value.rank in (2, 3) for value in node.operands)
    return node.op in operators.BROADCASTING or node.op in operators.UNARY


def _regrouped(value: Value, shape: Shape) -> Operand:
    """Return the value in a shape of as many elements. If all its other sizes agree, so does the remaining one."""
    differing = [own for own, size in zip(value.shape or (), shape) if own != size]
    is_alike = value.rank == len(shape) and len(differing) == 1 and not isinstance(differing[0], int)
    return value if is_alike else reshaped(value, value.shape, shape)


class _Unflattener:
    """Rebuilds the nodes before a Reshape from [batch * heads, m, n] to [batch, heads, m, n] to work on four axes."""

    def __init__(self, reshape: Node, merged: Shape, split: Shape) -> None:
        self.reshape, self.merged, self.leading = reshape, merged, split[:2]

    def rebuilt(self, value: Value, depth: int = _MAX_DEPTH) -> tuple[Operand, int] | None:
        """Return the value rebuilt with four axes and the Reshapes saved, if an earlier Reshape merged the two."""
        node, shape = value.producer, value.shape
        if node is None or not shape or len(shape) != 3 or shape[0] != self.merged[0]:
            return None
        if node.op in operators.RESHAPES:
            term = _regrouped(node.input, self.leading + shape[1:])
            return None if term is None else (term, int(value.uses == 1) - int(term is not node.input))
        if not depth or value.uses > 1 or node.graph is not self.reshape.graph or not _works_per_matrix(node):
            return None
        inner = [self.rebuilt(operand, depth - 1) if operand else None for operand in node.inputs]
        found = [pair or self._as_leaf(operand) for pair, operand in zip(inner, node.inputs)]
        pairs = list(filter(None, found))
        if not any(inner) or len(pairs) < len(found):
            return None
        settings = _WITH_FOUR_AXES.get(node.op, {})
        return like(node, *(term for term, _ in pairs), **settings), sum(saved for _, saved in pairs)

    def _as_leaf(self, value: Value | None) -> tuple[Operand, int] | None:
        if value is None:
            return None, 0
        shape = value.shape
        if shape is not None and (len(shape) < 3 or shape[0] == 1):
            return value, 0
        if shape == self.merged:
            return like(self.reshape, value), -1
        fitting = shape is not None and shape[0] == self.merged[0]
        term = reshaped(value, shape, self.leading + shape[1:]) if shape and fitting else None
        return None if term is None else (term, -1)


@visit("Reshape", exact=True)
def unflatten_batch(node: Node) -> Answer:
    """Compute on `[batch, heads, m, n]` throughout, where Reshapes merge the first two axes and split them again.

    Matrix products, Softmax and elementwise operators treat each matrix separately, so merging the axes changes no
    result. Without the Reshapes, `attention` can match the block. The pass holds back if it would add Reshapes. It is a
    visitor because it rebuilds a tree of any shape.
    """
    merged, split = node.input.shape, node.output.shape
    if not merged or not split or (len(merged), len(split)) != (3, 4) or merged[1:] != split[2:]:
        return None
    if node.input.source(*operators.RESHAPES) or node.output.fact.fixed or merged[0] != split[0] * split[1]:
        return None
    found = _Unflattener(node, merged, split).rebuilt(node.input) if merged[0] != 1 else None
    if found and found[1] < -1:
        return Remote([Blocker(Kind.GUARD, node, "no more Reshapes than before", f"{-1 - found[1]} more")])
    return found[0] if found else None
