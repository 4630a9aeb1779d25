"""Compares and orders the operands of nodes, for the passes that need to."""

from __future__ import annotations

from collections.abc import Hashable

from workbench.graph import operators
from workbench.graph.nodes import Node, Value


def operand_key(value: Value | None) -> Hashable:
    """Return a cheap key that is equal for one value, and for constants that may hold the same data."""
    tensor = value.raw_fact.tensor if value else None
    return value if tensor is None else tensor.sketch


def same_operand(a: Value | None, b: Value | None) -> bool:
    """Whether they are one value, or constants of the same dtype, shape and bits."""
    if a is b or a is None or b is None:
        return a is b
    first, second = a.fact.tensor, b.fact.tensor
    if first is None or second is None:
        return False
    return first.sketch == second.sketch and first.identity == second.identity


def operand_orders(node: Node) -> list[tuple[Value, Value]]:
    """Return a binary node's operands in order, and also swapped if it commutes. Return [] for other nodes."""
    if len(node.operands) != 2:
        return []
    a, b = node.operands
    return [(a, b), (b, a)] if node.op in operators.COMMUTATIVE else [(a, b)]


def varies(value: Value) -> bool:
    """A value that is not computed from constants alone, since folding takes care of those."""
    return not value.fact.fixed


def maker(value: Value) -> Node:
    """The producer of a value that is known to have one, such as a part of a matched pattern."""
    assert value.producer is not None
    return value.producer
