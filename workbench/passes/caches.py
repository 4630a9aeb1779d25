"""Passes that let an attention operator keep the cache of keys and values itself."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from workbench.graph.data import sizes
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.passes.heads import has_no_cache, joined_heads, repeated
from workbench.passes.measuring import sizes_of
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.protocol import Context
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Term, like, op, together

_CONTRIBUTED = op["com.microsoft"]


def has_none_yet(fused: Node) -> bool:
    """An operator without a cache, and without a causal mask of its own, which a cache would shift."""
    return has_no_cache(fused) and not (fused.attribute("is_causal") or fused.attribute("unidirectional"))


def parts_line_up(past_k: Value, k: Value, past_v: Value, v: Value, keys: Node) -> Blocker | bool:
    shapes = [value.shape or () for value in (past_k, k, past_v, v)]
    if all(len(shape) == 4 for shape in shapes) and shapes[1][2] == shapes[3][2] != 0:
        return True
    return Blocker(Kind.SHAPE, keys, "four axes, and as many new keys as values", ", ".join(map(show, shapes)), k)


def heads_are_static(k: Value, v: Value, keys: Node) -> Blocker | bool:
    is_static = all(sizes.static((value.shape or ())[1::2]) for value in (k, v))
    return is_static or Blocker(Kind.SHAPE, keys, "static heads", show(k.shape), k)


def _grown(past_k: Term, k: Term, past_v: Term, v: Term) -> tuple[Term, Term]:
    return op.Concat(past_k, k, axis=2).named("keys"), op.Concat(past_v, v, axis=2).named("values")


@rule
def attention_cache(q: Term, past_k: Term, k: Term, past_v: Term, v: Term, mask: Term = ABSENT) -> list[Rewrite]:
    """Let Attention append the new keys and values to the cache, and give the grown cache as its further outputs.

    The operator concatenates in the same order, also where the cache is empty. The pass holds back if the operator
    makes its own causal mask, or if something that it needs is computed from the grown cache.
    """
    keys, values = _grown(past_k, k, past_v, v)
    standard = op.Attention(q, keys, values, mask)
    cached = like(standard, q, k, v, mask, past_k, past_v)

    def contributed(
        fused: Node, q: Value, k: Value, v: Value, mask: Value | None, past_k: Value, past_v: Value
    ) -> Term:
        cached = like(fused, q, joined_heads(k)[0], joined_heads(v)[0], None, None, mask, past_k, past_v)
        return together(cached[0], cached[1], cached[2])

    own = _CONTRIBUTED.MultiHeadAttention(q, keys, values, None, None, mask)
    guards = [has_none_yet, parts_line_up]
    return [
        Rewrite(
            together(standard.named("fused"), keys, values), together(cached[0], cached[1], cached[2]), where=guards
        ),
        Rewrite(
            together(own.named("fused"), keys, values), None, where=[*guards, heads_are_static], onnxruntime=contributed
        ),
    ]
