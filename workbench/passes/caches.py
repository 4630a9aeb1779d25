"""Passes that let an attention operator keep the cache of keys and values itself."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from workbench.graph.data import sizes
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.passes.heads import has_no_cache, joined_heads, repeated, unrepeated_shape
from workbench.passes.size_lists import sizes_of
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.guards import Guard
from workbench.rules.protocol import Context
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Term, like, op, together

_CONTRIBUTED = op["com.microsoft"]


def has_no_cache_or_causal_mask(fused: Node) -> bool:
    """An operator without a cache, and without a causal mask of its own, which a cache would shift."""
    return has_no_cache(fused) and not (fused.attribute("is_causal") or fused.attribute("unidirectional"))


def parts_line_up(past_k: Value, k: Value, past_v: Value, v: Value, keys: Node) -> Blocker | bool:
    shapes = [value.shape or () for value in (past_k, k, past_v, v)]
    if all(len(shape) == 4 for shape in shapes) and shapes[1][2] == shapes[3][2] != 0:
        return True
    return Blocker(Kind.SHAPE, keys, "four axes, and as many new keys as values", ", ".join(map(show, shapes)), k)


def new_keys_are_not_empty(q: Value, k: Value, keys: Node) -> Blocker | bool:
    """The operator takes an empty past, and refuses empty new keys, as it does empty queries."""
    length, queries = (k.shape or ())[2], (q.shape or (0, 0))[-2]
    expected = "the cache first, and then a key for each query or a fixed number of keys"
    return isinstance(length, int) or length == queries or Blocker(Kind.SHAPE, keys, expected, show(k.shape), k)


def heads_are_static(k: Value, v: Value, keys: Node) -> Blocker | bool:
    is_static = all(sizes.static((value.shape or ())[1::2]) for value in (k, v))
    return is_static or Blocker(Kind.SHAPE, keys, "static heads", show(k.shape), k)


def _grown(past_k: Term, k: Term, past_v: Term, v: Term) -> tuple[Term, Term]:
    return op.Concat(past_k, k, axis=2).named("keys"), op.Concat(past_v, v, axis=2).named("values")


def _with_cache(operator: Term) -> Term:
    """The result of an attention operator, and the grown keys and values."""
    return together(operator[0], operator[1], operator[2])


@rule
def attention_cache(q: Term, past_k: Term, k: Term, past_v: Term, v: Term, mask: Term = ABSENT) -> list[Rewrite]:
    """Let Attention append the new keys and values to the cache, and give the grown cache as its further outputs.

    The operator concatenates in the same order, also where the cache is empty. The pass holds back if the operator
    makes its own causal mask, or if something that it needs is computed from the grown cache.
    """
    keys, values = _grown(past_k, k, past_v, v)
    fused = op.Attention(q, keys, values, mask).named("fused")
    cached = like(fused, q, k, v, mask, past_k, past_v)
    guards: list[Guard] = [has_no_cache_or_causal_mask, parts_line_up, new_keys_are_not_empty]
    standard = Rewrite(together(fused, keys, values), _with_cache(cached), where=guards)

    def contributed(fused: Node, k: Value, v: Value, mask: Value | None, past_k: Value, past_v: Value) -> Term:
        new = joined_heads(k)[0], joined_heads(v)[0]
        return _with_cache(like(fused, fused.input, *new, None, None, mask, past_k, past_v))

    own = together(_CONTRIBUTED.MultiHeadAttention(q, keys, values, None, None, mask).named("fused"), keys, values)
    return [standard, Rewrite(own, None, where=[*guards, heads_are_static], onnxruntime=contributed)]


def heads_suit_groups(k: Value, v: Value, keys: Node) -> Blocker | bool:
    shape = k.shape or (0,)
    is_fit = shape == v.shape and isinstance(shape[-1], int) and shape[-1] % 8 == 0
    return is_fit or Blocker(Kind.SHAPE, keys, "keys and values of one size, a multiple of 8", show(k.shape))


def cache_is_repeated(keys: Value, values: Value, fused: Node) -> bool:
    """A cache whose own heads are repeated, and not regrouped first."""
    return [keys.shape, values.shape] == [unrepeated_shape(each) for each in fused.operands[1:3]]


def each_query_brings_a_key(q: Value, k: Value, fused: Node) -> Blocker | bool:
    is_equal = q.shape and k.shape and q.shape[1:2] == k.shape[2:3]
    return bool(is_equal) or Blocker(
        Kind.SHAPE, fused, "as many queries as new keys", f"{show(q.shape)}, {show(k.shape)}"
    )


def takes_every_feed(k: Value, fused: Node) -> Blocker | bool:
    expected = "a batch of 1, because GroupQueryAttention refuses a larger one with a cache and several new tokens"
    shape = k.shape or ()
    return 1 in shape[:3:2] or Blocker(Kind.SHAPE, fused, expected, f"a batch of {show(shape[:1])[1:-1]}", k)


def runtime_takes_any_mask(fused: Node, context: Context) -> Blocker | bool:
    expected = "an onnxruntime whose GroupQueryAttention can leave the causal mask to its caller"
    return context.runtime.groups_take_any_mask or Blocker(Kind.GUARD, fused, expected, "an older one")


@rule
def group_query_attention(q: Term, past_k: Term, k: Term, past_v: Term, v: Term, mask: Term = ABSENT) -> Rewrite:
    """Fuse a cache and the repeating of its heads into GroupQueryAttention, for `target="onnxruntime"`.

    The mask is passed on as it is, so padding keeps its effect. The operator refuses a batch of two or more that has
    both a cache and several new tokens. So the rule holds back unless the batch or the number of new tokens is 1, and
    `explain` offers to fix the batch as a remedy. From opset 23 the standard Attention does the same for any batch.
    """

    def grouped(fused: Node, k: Value, v: Value, past_k: Value, past_v: Value, **matched: Any) -> Term:
        assert k.shape and past_k.shape
        total = op.Add(sizes_of(past_k.shape[2:3], past_k), sizes_of(k.shape[2:3], k))
        last = op.Cast(total - 1, to=TensorProto.INT32)
        lengths = last if k.shape[0] == 1 else op.Expand(last, sizes_of(k.shape[:1], k))
        inputs = fused.input, joined_heads(k)[0], joined_heads(v)[0], past_k, past_v, lengths
        settings = {"num_heads": fused.attribute("num_heads"), "kv_num_heads": k.shape[1], "causal": 0}
        rest = op.Cast(total, to=TensorProto.INT32), None, None, None, matched["mask"]
        return _with_cache(_CONTRIBUTED.GroupQueryAttention(*inputs, *rest, scale=fused.attribute("scale"), **settings))

    keys, values = _grown(past_k, k, past_v, v)
    fused = _CONTRIBUTED.MultiHeadAttention(q, repeated(keys), repeated(values), None, None, mask).named("fused")
    guards: list[Guard] = [
        has_no_cache_or_causal_mask,
        parts_line_up,
        heads_are_static,
        heads_suit_groups,
        cache_is_repeated,
        each_query_brings_a_key,
        takes_every_feed,
        runtime_takes_any_mask,
    ]
    return Rewrite(together(fused, keys, values), None, where=guards, onnxruntime=grouped)
