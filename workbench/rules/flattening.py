"""Reads nested Mul and Add nodes as the flat products and sums that they compute, without changing them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from workbench.graph import operators
from workbench.graph.data.dtypes import FLOATS
from workbench.graph.nodes import Node, Value
from workbench.rules.blockers import Blocker, Kind, interposed, not_constant
from workbench.rules.pattern import PRODUCT_OPS, SUM_OPS, Chain
from workbench.rules.terms import number

#: Nodes that exporters leave in the middle of a formula.
INTERPOSERS = ("Identity", "Cast", "CastLike", "Dropout")
_MAX_NUMBERS = 3


class Leaf(NamedTuple):
    value: Value
    sign: int
    reader: Node | None


class Flattening(NamedTuple):
    """One way to flatten a tree of nodes into operands. Each blocker marks a node that was read as another operator."""

    leaves: tuple[Leaf, ...] = ()
    nodes: tuple[Node, ...] = ()
    blockers: tuple[Blocker, ...] = ()


def flattenings(chain: Chain, value: Value, reader: Node | None, budget: int) -> Iterator[Flattening]:
    """Yield every flattening with about as many operands as the chain has.

    None is preferred, because a variable of the pattern may itself stand for a product.
    """
    wanted = len(chain.items)

    def grow(todo: tuple[Leaf, ...], done: Flattening, numbers: int) -> Iterator[Flattening]:
        """`numbers` counts the leaves of `todo` and `done` that are numbers."""
        left = budget - len(done.blockers)
        if len(todo) + len(done.leaves) - numbers > wanted + min(left, 1) or numbers > wanted + _MAX_NUMBERS:
            return
        if not todo:
            yield done
            return
        first, rest = todo[0], todo[1:]
        if len(done.nodes) <= 2 * (wanted + _MAX_NUMBERS):
            for step in _expansions(chain, first, left, not done.nodes):
                wider = Flattening(done.leaves, done.nodes + step.nodes, done.blockers + step.blockers)
                yield from grow(step.leaves + rest, wider, numbers + _count_numbers(step.leaves))
        yield from grow(rest, Flattening((*done.leaves, first), done.nodes, done.blockers), numbers)

    start = (Leaf(value, 1, reader),)
    return grow(start, Flattening(), _count_numbers(start))


def _count_numbers(leaves: tuple[Leaf, ...]) -> int:
    return sum(leaf.value.scalar is not None for leaf in leaves)


def _expansions(chain: Chain, leaf: Leaf, budget: int, is_root: bool) -> Iterator[Flattening]:
    node = leaf.value.producer
    if node and not budget and node.op not in (PRODUCT_OPS if chain.is_product else SUM_OPS):
        return
    if node is None or leaf.value.is_constant or node.bodies or not node.operands or node.output is not leaf.value:
        return
    if leaf.reader is not None and node.graph is not leaf.reader.graph:
        return
    # Integer division truncates, so nothing can be regrouped around it.
    floats = leaf.value.element in FLOATS
    if node.op == "Div" and not floats and not is_root:
        return

    def read(*signs: int, of: Value | None = None, fault: Blocker | None = None) -> Flattening:
        values = [of] * len(signs) if of else node.operands
        leaves = tuple(Leaf(value, leaf.sign * sign, node) for value, sign in zip(values, signs))
        return Flattening(leaves, (node,), (fault,) if fault else ())

    def as_if(op: str) -> Blocker | None:
        return None if node.op == op else Blocker(Kind.OPERATOR, node, op, node.op)

    if node.op in INTERPOSERS and budget and leaf.reader is not None:
        for inner in _expansions(chain, Leaf(node.input, leaf.sign, node), budget - 1, is_root):
            yield Flattening(inner.leaves, (node, *inner.nodes), (interposed(node), *inner.blockers))
    binary = len(node.operands) == 2 and (node.op in operators.BROADCASTING or node.op == "PRelu")
    if not chain.is_product:
        if node.op in ("Add", "Sum") or (binary and budget):
            yield read(*[1] * len(node.operands), fault=None if node.op == "Sum" else as_if("Add"))
        return
    if node.op == "Reciprocal" or (budget and chain.inverts and node.op in operators.UNARY and not is_root):
        yield read(-1, fault=as_if("Reciprocal"))
    if not binary:
        return
    second = node.operands[1]
    if node.op == "Mul" or budget:
        yield read(1, 1, fault=as_if("Mul"))
    if floats and (node.op == "Div" or (budget and (chain.inverts or second.scalar is not None))):
        yield read(1, -1, fault=as_if("Div"))
    if node.op != "Pow" and not budget:
        return
    for power in chain.powers:
        if second.scalar == power:
            yield read(*[1] * power, of=node.input, fault=as_if("Pow"))
        elif node.op == "Pow" and budget:
            if second.is_constant:
                found = "a tensor" if second.scalar is None else number(second.scalar)
                fault = Blocker(Kind.CONSTANT, node, str(power), found, second)
            else:
                fault = not_constant(node, second, f"the constant {power}")
            yield read(*[1] * power, of=node.input, fault=fault)
