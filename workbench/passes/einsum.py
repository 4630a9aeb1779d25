"""A pass that rewrites an Einsum as MatMul where it is a matrix product."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from workbench.graph.nodes import Node, Value
from workbench.passes.attention_operators import has_attention
from workbench.passes.transposes import transposed
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.protocol import Context
from workbench.rules.terms import Operand, op
from workbench.rules.visit import Answer, Remote, visit

#: The operators that may stand between the scores of an attention block and its Softmax.
_MASKING = ("Add", "Mul", "Div", "Where")


class _Spelling(NamedTuple):
    transposes: int
    term: Operand


def _spellings(operands: list[tuple[Value, str]], result: str) -> Iterator[_Spelling]:
    """The ways to compute an Einsum as one MatMul, with Transposes around it."""
    for (a, left), (b, right) in (operands, operands[::-1]):
        rows, columns, inner = set(left) - set(right), set(right) - set(left), set(left + right) - set(result)
        if not len(rows) == len(columns) == len(inner) == 1 or inner & (rows | columns):
            continue
        (m,), (n,), (k,) = rows, columns, inner
        # Einsum would broadcast a summed axis of size 1, and MatMul does not.
        if a.shape is None or b.shape is None or a.shape[left.index(k)] != b.shape[right.index(k)]:
            continue
        for order in (left, result):
            batch = "".join(axis for axis in order if axis not in (m, n, k))
            moves = [(left, batch + m + k), (right, batch + k + n), (batch + m + n, result)]
            first, second, last = ([old.index(axis) for axis in new] for old, new in moves)
            term = transposed(op.MatMul(transposed(a, first), transposed(b, second)), last)
            yield _Spelling(sum(old != new for old, new in moves), term)


def _beside_softmax(node: Node) -> bool:
    """Return True if the node computes the input of a Softmax, or reads its output."""
    readers = node.output.readers
    for _ in range(3):
        if len(readers) == 1 and readers[0].op in _MASKING:
            readers = readers[0].output.readers
    return any(reader.op == "Softmax" for reader in readers) or any(value.source("Softmax") for value in node.operands)


@visit("Einsum")
def einsum_to_matmul(node: Node, context: Context) -> Answer:
    """Write an Einsum that is a matrix product as MatMul.

    Both sum the same products. The pass holds back if the MatMul would need Transposes, unless the Einsum is next to a
    Softmax and there is an attention operator, which then absorbs them. Keras and JAX write attention that way. It is a
    visitor because its work is reading one node's equation.
    """
    given, arrow, result = node.attribute("equation").replace(" ", "").partition("->")
    labels = given.split(",")
    plain = all(part.isalpha() and len(set(part)) == len(part) for part in (*labels, result))
    if not (arrow and plain and len(labels) == len(node.operands) == 2):
        return None
    best = min(_spellings(list(zip(node.operands, labels)), result), key=lambda found: found.transposes, default=None)
    if best and best.transposes and not (has_attention(context) and _beside_softmax(node)):
        return Remote(
            [
                Blocker(
                    Kind.GUARD, node, "axes in the order of MatMul", f"an order that needs {best.transposes} Transposes"
                )
            ]
        )
    return best.term if best else None
