"""The pass that stops mask code from measuring the scores and the cache, so that attention can be fused."""

from __future__ import annotations

from workbench.graph.nodes import Node, Value
from workbench.passes.attention_operators import ATTENTIONS, REPEATING, has_attention
from workbench.passes.size_lists import sizes_of
from workbench.rules.protocol import Context
from workbench.rules.visit import Answer, visit

#: The operators that may stand between the two MatMuls of an attention block.
_SCORING = ("Add", "Cast", "Div", "Max", "Mul", "Reshape", "Softmax", "Tanh", "Where")
_MAX_SCORING = 10


def _is_attended(value: Value, depth: int = 3) -> bool:
    """Return True if an attention operator reads the value as K or V, perhaps after its heads are repeated."""
    return any(
        (node.op in ATTENTIONS and value in node.inputs[1:3])
        or (depth > 0 and node.op in REPEATING and _is_attended(node.output, depth - 1))
        for node in value.readers
    )


def _cache_operands(value: Value) -> list[Value]:
    """Return the value itself if it is the Concat of a cache that an attention operator reads."""
    joined = value.producer
    is_cache = joined and joined.op == "Concat" and len(joined.operands) == 2 and joined.attribute("axis") == 2
    if not (joined and is_cache and _is_attended(value) and all(part.rank == 4 for part in joined.operands)):
        return []
    others = ((part.shape or ())[:2] + (part.shape or ())[3:] for part in (value, joined.input))
    return [value] if len(set(others)) == 1 else []


def _along(value: Value, upward: bool) -> list[Node]:
    """Return the nodes that process the scores, from this value to the MatMul before or after them."""
    found: list[Node] = []
    while len(found) < _MAX_SCORING:
        nodes = [value.producer] if upward else [reader for reader in value.readers if reader.op != "Shape"]
        node = max(filter(None, nodes), key=lambda node: node.order, default=None)
        if node is None or node.op not in (*_SCORING, "MatMul"):
            return []
        found.append(node)
        if node.op == "MatMul":
            return found
        value = max(node.operands, key=_is_scores) if upward else node.output
    return []


def _is_scores(value: Value, depth: int = _MAX_SCORING) -> bool:
    node = value.producer
    if node is None or not depth or node.op not in _SCORING:
        return node is not None and node.op == "MatMul"
    return any(_is_scores(operand, depth - 1) for operand in node.operands)


def _score_operands(value: Value) -> list[Value]:
    """Return Q and K if the value is the scores or the probabilities of an attention block."""
    before = _along(value, upward=True)
    is_attention = before and any(node.op == "Softmax" for node in (*before, *_along(value, upward=False)))
    return before[-1].operands if is_attention else []


@visit("Shape", exact=True)
def attention_sizes(node: Node, context: Context) -> Answer:
    """Read the sizes of attention scores from Q and K, and those of a grown cache from its two parts.

    Mask code often asks the scores or the cache how long they are. The fused operator needs the mask before it has
    computed either, and inference shows which earlier tensors have the same sizes. The pass does nothing unless an
    attention operator is available. It is a visitor because it searches the nodes around the Shape, to any depth.
    """
    wanted = node.output.fact.content
    if not wanted or not has_attention(context):
        return None
    sources = _cache_operands(node.input) or _score_operands(node.input)
    known = {size for value in sources for size in value.shape or ()}
    found = [size for size in wanted if isinstance(size, int) or (size is not None and size in known)]
    return sizes_of(found, *sources) if sources and len(found) == len(wanted) else None
