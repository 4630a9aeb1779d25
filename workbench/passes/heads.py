"""Passes that fold the splitting, joining and repeating of attention heads into the Attention node itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import maker
from workbench.passes.attention_operators import ROTARIES
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Operand, Term, either, like, op, together

SPLIT_HEADS = (0, 2, 1, 3)


def _without(shape: sizes.Shape | None, axis: int) -> sizes.Shape:
    return (shape or ())[:axis] + (shape or ())[axis + 1 :]


def _copied(repeats: Value) -> tuple[Value, Value]:
    """Return the input and the result of the Expand or Tile that makes these repeated heads."""
    wide = repeats if repeats.source("Expand", "Tile") else maker(repeats).input
    return maker(wide).input, wide


def unrepeated_shape(repeats: Value, axis: int = 1) -> sizes.Shape:
    """Return the shape of these heads before they were repeated."""
    narrow, _ = _copied(repeats)
    return _without(narrow.shape, axis + 1) if narrow.rank == 5 else narrow.shape or ()


def repeated(heads: Term, axis: int = 1) -> Term:
    """K or V, with each head repeated for its group of query heads. `axis` is that of the heads."""

    def repeats(y: Value) -> bool:
        """Each head several times in a row."""
        (narrow, wide), small = _copied(y), unrepeated_shape(y, axis)
        if len(small) != 4 or _without(y.shape, axis) != _without(small, axis):
            return False
        if narrow.rank == 4:
            return y is wide and small[axis] == 1
        return (narrow.shape or ())[axis + 1] == 1 and _without(wide.shape, axis + 1) == small

    reshape, copy = op.one_of(*operators.RESHAPES, called="reshape"), op.one_of("Expand", "Tile")
    several = reshape(copy(reshape(heads, ...).where(lambda y: y.rank == 5), ...), ...)
    return either(several, copy(heads, ...).where(lambda y: maker(y).input.rank == 4)).where(repeats).shared()


@rule
def attention_groups(q: Term, k: Term, v: Term) -> list[Rewrite]:
    """Remove the Expand that repeats key and value heads, because Attention shares them among query heads itself.

    The operator gives each group of consecutive query heads one key head, which is the order that the Expand produces.
    The pass holds back unless K and V are repeated in the same way, and if the node already has a cache.
    """

    def case(axis: int, laid_out: Callable[[Any], Term]) -> Rewrite:
        def are_alike(y: Value, keys: Value, values: Value) -> bool:
            """K and V with the same number of heads, and no cache."""
            counts = {unrepeated_shape(each, axis)[axis] for each in (keys, values)}
            return len(counts) == 1 and has_no_cache(maker(y))

        def unrepeated(heads: Value, repeats: Value) -> Term:
            is_split = heads.shape == unrepeated_shape(repeats, axis)
            return laid_out(heads if is_split else op.Squeeze(_copied(repeats)[0], axes=[axis + 1]))

        def shared(root: Node, k: Value, v: Value, keys: Value, values: Value) -> Term:
            heads = unrepeated(k, keys), unrepeated(v, values)
            return like(root, root.input, *heads, q_num_heads=None, kv_num_heads=None)

        keys, values = repeated(k, axis).named("keys"), repeated(v, axis).named("values")
        return Rewrite(op.Attention(q, laid_out(keys), laid_out(values), ...).where(are_alike), shared, exact=True)

    # Meta's Llama repeats the heads while they are still behind the positions.
    return [case(1, lambda heads: heads), case(2, lambda heads: op.Transpose(heads, perm=SPLIT_HEADS))]


def has_no_cache(node: Node) -> bool:
    """Return True if the attention operator neither reads nor writes a cache."""
    return len(node.results) == 1 and not any(node.inputs[4 if node.op == "Attention" else 6 :])


def joined_heads(value: Value, perm: Sequence[int] = (0, 1, 2, 3)) -> tuple[Operand, int]:
    """Return [batch, heads, length, size] as [batch, length, heads * size], and the number of nodes that this saves.

    `perm` brings the value's axes into the first of those orders.
    """
    batch, heads, length, size = ((value.shape or ())[axis] for axis in perm)
    order, source, saved = [perm[axis] for axis in SPLIT_HEADS], value, 0
    if order == list(SPLIT_HEADS) and value.uses == 1 and (rotary := value.source(*ROTARIES)):
        inner, saved = joined_heads(rotary.input)
        return like(rotary, inner, num_heads=heads), saved
    if transpose := value.source("Transpose"):
        order, source, saved = [transpose.attribute("perm")[axis] for axis in order], transpose.input, 1
    in_order = [axis for axis in order if (source.shape or ())[axis] != 1]
    if in_order != sorted(in_order):
        return op.Reshape(op.Transpose(source, perm=order), np.array([0, 0, heads * size], np.int64)), saved - 2
    reshape = source.source(*operators.RESHAPES)
    if reshape and reshape.input.shape == (batch, length, heads * size):
        return reshape.input, saved + 1
    target = [0, 0 if order[1] == 1 else -1, heads * size] if order[0] == 0 else [1, -1, heads * size]
    if order[0] != 0 and batch != 1:
        return op.Reshape(op.Transpose(source, perm=order), np.array([0, 0, heads * size], np.int64)), saved - 2
    return op.Reshape(source, np.array(target, np.int64)), saved - 1


def _joins(reshaped: Value) -> bool:
    """A Reshape that joins the heads."""
    shape = maker(reshaped).input.shape or ()
    return len(shape) == 4 and reshaped.shape == (*shape[:2], shape[2] * shape[3])


def _is_joined(value: Value) -> bool:
    return any(reader.op == "Reshape" and _joins(reader.output) for reader in value.readers)


@rule
def attention_heads() -> list[Rewrite]:
    """Remove the Reshapes and Transposes that split and join heads, because Attention can do both itself.

    So can a RotaryEmbedding before it. The operator's form with three axes splits the last axis in the same order, but
    may round differently. The pass holds back if it would add more nodes than it saves.
    """

    def is_static(fused: Node) -> Blocker | bool:
        shapes = [value.shape or () for value in fused.operands[:3]]
        known = all(len(shape) == 4 and sizes.static(shape[1::2]) for shape in shapes)
        return known or Blocker(Kind.SHAPE, fused, "static heads", ", ".join(map(show, shapes)), fused.input)

    def saves_nodes(y: Value, fused: Node) -> bool:
        """Q, K and V that come straight from a split into heads."""
        is_joined = _is_joined(y)
        return is_static(fused) is not True or sum(joined_heads(v)[1] for v in fused.operands[:3]) + 2 * is_joined > 0

    def unsplit(fused: Node, root: Value) -> Term:
        q, k = (value.shape or () for value in fused.operands[:2])
        result = like(fused, *(joined_heads(v)[0] for v in fused.operands[:3]), q_num_heads=q[1], kv_num_heads=k[1])
        y = result if root.rank == 3 else op.Reshape(result, np.array([0, 0, *(root.shape or ())[2:]], np.int64))
        return together(y, result[1], result[2]) if len(fused.results) == 3 else y

    def cases(outputs: int) -> Rewrite:
        call = op.Attention(...)
        fused = call.where(lambda y: y.shape and len(maker(y).outputs) == len(maker(y).results) == outputs).named(
            "fused"
        )
        turned = op.Transpose(fused, perm=SPLIT_HEADS).where(saves_nodes)
        ends = [op.Reshape(turned, ...).where(_joins), turned.where(lambda y: y.uses > 1 or not _is_joined(y))]
        return Rewrite(
            ends if outputs == 1 else [together(end, call[1], call[2]) for end in ends], unsplit, where=is_static
        )

    return [cases(outputs=1), cases(outputs=3)]
