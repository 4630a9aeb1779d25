"""Passes that fold the splitting and repeating of attention heads into the Attention node itself."""

from __future__ import annotations

import numpy as np

from workbench.graph.data import sizes
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import maker
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Operand, Term, like, op

_SPLIT_HEADS = (0, 2, 1, 3)


def _repeated(heads: Term) -> Term:
    """K or V, with each head repeated for its group of query heads."""

    def repeats(reshape: Node) -> bool:
        expand = maker(reshape.input)
        small, wide = maker(expand.input).input.shape or (), expand.output.shape or ()
        if len(small) != 4 or expand.input.shape != (*small[:2], 1, *small[2:]) or (*wide[:2], *wide[3:]) != small:
            return False
        return reshape.output.shape == (small[0], small[1] * wide[2], *small[2:])

    return op.Reshape(op.Expand(op.one_of("Unsqueeze", "Reshape")(heads, ...), ...), ...).where(repeats).shared()


@rule
def attention_groups(q: Term, k: Term, v: Term) -> Rewrite:
    """Remove the Expand that repeats key and value heads, because Attention shares them among query heads itself.

    The operator gives each group of consecutive query heads one key head, which is the order that the Expand produces.
    The pass holds back unless K and V are repeated in the same way, and if the node has a cache.
    """
    fused = op.Attention(q, _repeated(k), _repeated(v), ...)
    alike = fused.where(lambda y, k, v: k.shape[1] == v.shape[1] and _has_no_cache(maker(y)))
    return Rewrite(find=alike, replace=like(fused, q, k, v, q_num_heads=None, kv_num_heads=None), exact=True)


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


def _joins(reshaped: Value) -> bool:
    """A Reshape that joins the heads."""
    shape = maker(reshaped).input.shape or ()
    return len(shape) == 4 and reshaped.shape == (*shape[:2], shape[2] * shape[3])


def _is_joined(value: Value) -> bool:
    return any(reader.op == "Reshape" and _joins(reader.output) for reader in value.readers)


@rule
def attention_heads() -> Rewrite:
    """Remove the Reshapes and Transposes that split and join heads, because Attention can do both itself.

    The operator's form with three axes splits the last axis in the same order, but may round differently. The
    pass holds back if it would add more nodes than it saves, as when a rotary embedding needs the heads split.
    """

    def is_static(fused: Node) -> Blocker | bool:
        shapes = [value.shape or () for value in fused.operands[:3]]
        known = all(len(shape) == 4 and sizes.static(shape[1::2]) for shape in shapes)
        return known or Blocker(Kind.SHAPE, fused, "static heads", ", ".join(map(show, shapes)), fused.input)

    def saves_nodes(y: Value, fused: Node) -> bool:
        """Q, K and V that come straight from a split into heads."""
        is_joined = _is_joined(y)
        return is_static(fused) is not True or sum(_joined_heads(v)[1] for v in fused.operands[:3]) + 2 * is_joined > 0

    def unsplit(fused: Node, root: Value) -> Term:
        q, k = (value.shape or () for value in fused.operands[:2])
        result = like(fused, *(_joined_heads(v)[0] for v in fused.operands[:3]), q_num_heads=q[1], kv_num_heads=k[1])
        return result if root.rank == 3 else op.Reshape(result, np.array([0, 0, *(root.shape or ())[2:]], np.int64))

    fused = op.Attention(...).where(lambda y: y.shape and _has_no_cache(maker(y))).named("fused")
    turned = op.Transpose(fused, perm=_SPLIT_HEADS).where(saves_nodes)
    lone = turned.where(lambda y: y.uses > 1 or not _is_joined(y))
    return Rewrite([op.Reshape(turned, ...).where(_joins), lone], unsplit, where=is_static)
