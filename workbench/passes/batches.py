"""Batch and head axes that were joined for `torch.bmm`, which MatMul does not need."""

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


def _treats_matrices_alike(node: Node) -> bool:
    """Whether it does the same to each matrix of a stack, and nothing across them."""
    if node.op == "Transpose":
        return bool(node.attribute("perm") == (0, 2, 1))
    if node.op == "Softmax":
        return bool(node.attribute("axis") == 2)
    if node.op == "MatMul":
        return all(value.rank in (2, 3) for value in node.operands)
    return node.op in operators.BROADCASTING or node.op in operators.UNARY


class _Parting:
    """Rebuilds the nodes above a Reshape from [batch * heads, m, n] to [batch, heads, m, n] in the second form."""

    def __init__(self, reshape: Node, joined: Shape, parted: Shape) -> None:
        self.reshape, self.joined, self.leading = reshape, joined, parted[:2]

    def opened(self, value: Value, depth: int = _MAX_DEPTH) -> tuple[Operand, int] | None:
        """The value from its own operands, if some were joined just before, and the Reshapes that this saves."""
        node, shape = value.producer, value.shape
        if node is None or not shape or len(shape) != 3 or shape[0] != self.joined[0]:
            return None
        if node.op in operators.RESHAPES:
            term = reshaped(node.input, node.input.shape, self.leading + shape[1:])
            return None if term is None else (term, int(value.uses == 1) - int(term is not node.input))
        if not depth or value.uses > 1 or node.graph is not self.reshape.graph or not _treats_matrices_alike(node):
            return None
        inner = [self.opened(operand, depth - 1) for operand in node.operands]
        found = [pair or self._as_it_is(operand) for pair, operand in zip(inner, node.operands)]
        pairs = list(filter(None, found))
        if not any(inner) or len(pairs) < len(found):
            return None
        settings = _WITH_FOUR_AXES.get(node.op, {})
        return like(node, *(term for term, _ in pairs), **settings), sum(saved for _, saved in pairs)

    def _as_it_is(self, value: Value) -> tuple[Operand, int] | None:
        shape = value.shape
        if shape is not None and (len(shape) < 3 or shape[0] == 1):
            return value, 0
        if shape == self.joined:
            return like(self.reshape, value), -1
        fitting = shape is not None and shape[0] == self.joined[0]
        term = reshaped(value, shape, self.leading + shape[1:]) if shape and fitting else None
        return None if term is None else (term, -1)


@visit("Reshape", exact=True)
def unflatten_batch(node: Node) -> Answer:
    """Work on `[batch, heads, m, n]` throughout, where Reshapes join the first two axes and part them again.

    Matrix products, Softmax and elementwise operators treat each matrix alone, so the joining changes nothing.
    Without it an attention block shows its usual form. It holds back where it would add Reshapes.
    """
    joined, parted = node.input.shape, node.output.shape
    if not joined or not parted or (len(joined), len(parted)) != (3, 4) or joined[1:] != parted[2:]:
        return None
    if node.input.source(*operators.RESHAPES) or node.output.fact.fixed or joined[0] != parted[0] * parted[1]:
        return None
    found = _Parting(node, joined, parted).opened(node.input) if joined[0] != 1 else None
    if found and found[1] < -1:
        return Remote([Blocker(Kind.GUARD, node, "no more Reshapes than before", f"{-1 - found[1]} more")])
    return found[0] if found else None
