"""Passes that fold the splitting and repeating of attention heads into the Attention node itself."""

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
    """Return K or V as it was before each head was repeated for its group of query heads, or None."""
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
    """Remove the Expand that repeats key and value heads, because Attention shares them among query heads itself.

    The operator gives each group of consecutive query heads one key head, which is the order that the Expand produces.
    The pass holds back unless K and V are repeated in the same way, and if the node has a cache.
    """
    q, k, v = node.operands[:3]
    keys, values = _ungrouped(k), _ungrouped(v)
    if keys and values and keys.shape and values.shape and keys.shape[1] == values.shape[1] and _has_no_cache(node):
        return like(node, q, keys, values, q_num_heads=None, kv_num_heads=None)
    return Remote([Blocker(Kind.OPERATOR, node, "K and V whose heads an Expand repeats", "others")])


def _has_no_cache(node: Node) -> bool:
    """Return True if the Attention node neither reads nor writes a cache."""
    return len(node.results) == 1 and not any(node.inputs[4:])


def _joined_heads(value: Value) -> tuple[Operand, int]:
    """Return [batch, heads, length, size] as [batch, length, heads * size], and the number of nodes that this saves."""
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
    """Remove the Reshapes and Transposes that split and join heads, because Attention can do both itself.

    The operator's form with three axes splits the last axis in the same order. The pass holds back if it would add more
    nodes than it saves, as when a rotary embedding needs the heads split.
    """
    fused = node.input.source("Attention")
    if fused is None or node.attribute("perm") != _SPLIT_HEADS or not _has_no_cache(fused) or node.output.shape is None:
        return None
    if node.input.uses > 1:
        return Blocker(Kind.ESCAPES, fused, "a result that only the Transpose reads", "another reader", node.input)
    shapes = [value.shape or () for value in fused.operands[:3]]
    if not all(len(shape) == 4 and sizes.static(shape[1::2]) for shape in shapes):
        return Blocker(
            Kind.SHAPE, fused, "a static number and size of heads", ", ".join(map(show, shapes)), fused.input
        )
    operands, savings = zip(*map(_joined_heads, fused.operands[:3]))
    batch, length, heads, size = node.output.shape
    readers = node.output.readers
    joined = [r for r in readers if r.op == "Reshape" and r.output.shape == (batch, length, heads * size)]
    if sum(savings) + (2 if joined else 0) <= 0:
        return Remote(
            [Blocker(Kind.GUARD, fused, "Q, K and V that come straight from a split into heads", "other nodes between")]
        )
    result = like(fused, *operands, q_num_heads=shapes[0][1], kv_num_heads=shapes[1][1])
    if len(joined) == node.output.uses == 1:
        return {joined[0].output: result}
    return op.Reshape(result, np.array([0, 0, heads, size], np.int64))
