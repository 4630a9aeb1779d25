"""The splitting and repeating of heads around an Attention node, which it can do by itself."""

from __future__ import annotations

import numpy as np

from workbench.graph.data import sizes
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.terms import Operand, like, op
from workbench.rules.visit import Answer, Remote, visit

_SPLIT_HEADS = (0, 2, 1, 3)


def _ungrouped(value: Value) -> Value | None:
    """K or V as it was before each head was repeated for its group of query heads."""
    reshape = value.source("Reshape")
    expand = reshape and reshape.input.source("Expand")
    unsqueeze = expand and expand.input.source("Unsqueeze", "Reshape")
    if not (expand and unsqueeze and (small := unsqueeze.input.shape) and len(small) == 4 and value.shape):
        return None
    wide = expand.output.shape or ()
    if expand.input.shape != (*small[:2], 1, *small[2:]) or (*wide[:2], *wide[3:]) != small:
        return None
    return unsqueeze.input if value.shape == (small[0], small[1] * wide[2], *small[2:]) else None


@visit("Attention", exact=True)
def attention_groups(node: Node) -> Answer:
    """Let Attention share key and value heads among query heads itself, in place of the Expand that repeats them.

    The operator gives each run of query heads one key head, which is the order that the Expand makes. It holds back
    unless K and V are repeated alike, and where there is a cache.
    """
    q, k, v = node.operands[:3]
    keys, values = _ungrouped(k), _ungrouped(v)
    if keys and values and keys.shape and values.shape and keys.shape[1] == values.shape[1] and _is_plain(node):
        return like(node, q, keys, values)
    return Remote([Blocker(Kind.OPERATOR, node, "K and V whose heads an Expand repeats", "others")])


def _is_plain(node: Node) -> bool:
    """Whether it has no cache going in or out."""
    return len(node.results) == 1 and not any(node.inputs[4:])


def _unsplit(value: Value) -> tuple[Operand, int]:
    """[batch, heads, length, size] as [batch, length, heads * size], and how many nodes that saves."""
    assert value.shape is not None
    batch, heads, length, size = value.shape
    transpose = value.source("Transpose")
    if transpose is None or transpose.attribute("perm") != _SPLIT_HEADS:
        return op.Reshape(op.Transpose(value, perm=_SPLIT_HEADS), np.array([0, 0, heads * size], np.int64)), -2
    reshape = transpose.input.source("Reshape")
    if reshape and reshape.input.shape == (batch, length, heads * size):
        return reshape.input, 2
    return op.Reshape(transpose.input, np.array([0, 0, heads * size], np.int64)), 0


@visit("Transpose", exact=True)
def attention_heads(node: Node) -> Answer:
    """Let Attention split and join the heads itself, in place of the Reshapes and Transposes around it.

    It holds back where that would take more nodes than it saves, as when a rotary embedding needs the heads apart.
    """
    fused = node.input.source("Attention")
    if fused is None or node.attribute("perm") != _SPLIT_HEADS or not _is_plain(fused) or node.output.shape is None:
        return None
    if node.input.uses > 1:
        return Blocker(Kind.ESCAPES, fused, "a result that only the Transpose reads", "another reader", node.input)
    shapes = [value.shape or () for value in fused.operands[:3]]
    if not all(len(shape) == 4 and sizes.static(shape[1::2]) for shape in shapes):
        return Blocker(
            Kind.SHAPE, fused, "a static number and size of heads", ", ".join(map(show, shapes)), fused.input
        )
    operands, savings = zip(*map(_unsplit, fused.operands[:3]))
    batch, length, heads, size = node.output.shape
    readers = node.output.readers
    joined = [r for r in readers if r.op == "Reshape" and r.output.shape == (batch, length, heads * size)]
    if sum(savings) + (2 if joined else 0) <= 0:
        return Remote(
            [Blocker(Kind.GUARD, fused, "Q, K and V that are split from one axis just before", "more work between")]
        )
    result = like(fused, *operands, q_num_heads=shapes[0][1], kv_num_heads=shapes[1][1])
    if len(joined) == node.output.uses == 1:
        return {joined[0].output: result}
    return op.Reshape(result, np.array([0, 0, heads, size], np.int64))
