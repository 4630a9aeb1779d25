"""Questions about a node's operands that several passes ask."""

from __future__ import annotations

from collections.abc import Hashable

from workbench.graph import operators
from workbench.graph.nodes import Node, Value


def operand_key(value: Value | None) -> Hashable:
    """Equal for operands that may be the same thing: one value, or constants that look alike."""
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
    """A node's two operands as they stand, and swapped too if it commutes. Nothing unless it has two."""
    if len(node.operands) != 2:
        return []
    a, b = node.operands
    return [(a, b), (b, a)] if node.op in operators.COMMUTATIVE else [(a, b)]


def maker(value: Value) -> Node:
    """The producer of a value that is known to have one, such as a part of a matched pattern."""
    assert value.producer is not None
    return value.producer
