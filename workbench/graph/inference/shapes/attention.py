"""Shape rules for the attention operators, whose further outputs are the grown cache."""

from __future__ import annotations

from workbench.graph.data import sizes
from workbench.graph.data.facts import Fact
from workbench.graph.data.sizes import Dim, Shape
from workbench.graph.inference.shapes.registry import Facts, outputs_rule, owner
from workbench.graph.nodes import Node

#: For each operator: its attributes for the query and key heads, and the position of the input `past_key`.
_OPERATORS = {
    "Attention": ("q_num_heads", "kv_num_heads", 4),
    "com.microsoft.MultiHeadAttention": ("num_heads", "num_heads", 6),
    "com.microsoft.GroupQueryAttention": ("num_heads", "kv_num_heads", 3),
}


def _split(shape: Shape, heads: int) -> Shape:
    return shape if len(shape) == 4 else (shape[0], heads, shape[1], sizes.quotient(shape[2], heads))


@outputs_rule(*_OPERATORS)
def _attention(node: Node, given: Facts) -> list[Fact] | None:
    of_queries, of_keys, past = _OPERATORS[node.op]
    q, k, v, past_key = (given[index].shape if index < len(given) else None for index in (0, 1, 2, past))
    if not (q and k and v and {len(q), len(k), len(v)} <= {3, 4}) or len(node.outputs) > 3:
        return None
    heads, shared = node.attributes.get(of_queries, 1), node.attributes.get(of_keys, 1)
    k, v = _split(k, shared), _split(v, shared)
    result = Fact(given[0].element, (*q[:3], v[3]) if len(q) == 4 else (*q[:2], v[3] * heads))
    # onnxruntime's own operators may be given a buffer that is longer than its contents, and then write into it.
    is_buffer = node.op.endswith("GroupQueryAttention") or (node.op != "Attention" and node.operand(8))
    if is_buffer or (node.operand(past) and not past_key):
        length: Dim = sizes.unknown(owner(node.output), 2)
    else:
        length = k[2] + (past_key[2] if past_key else 0)
    caches = (Fact(fact.element, (*shape[:2], length, shape[3])) for fact, shape in zip(given[1:], (k, v)))
    return [result, *caches][: len(node.outputs)]
