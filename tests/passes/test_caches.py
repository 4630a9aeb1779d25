"""Attention with a cache of keys and values."""

import numpy as np
import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import formula, graph, optimised, table_tests
from tests.session.test_follower import traced

INPUTS = "(float[N,2,S,4] q, float[N,2,S,4] k, float[N,2,S,4] v, float[N,2,M,4] pk, float[N,2,M,4] pv)"
GROWN = "keys = Concat<axis=2>(pk, k)  values = Concat<axis=-2>(pv, v)"
CACHED = "Attention(q, k, v, _, pk, pv)"
PASSES = "attention_sizes attention attention_groups attention_cache group_query_attention attention_heads"

FIRES = {
    "attention_cache: the grown cache is an output": (
        "attention_cache",
        f"{INPUTS} => (y, keys, values) {{ {GROWN}  y = Attention(q, keys, values) }}",
        "; ".join([CACHED] * 3),
        23,
    ),
    "attention_cache: nothing else reads the grown cache": (
        "attention_cache",
        f"{INPUTS} => (y) {{ {GROWN}  y = Attention(q, keys, values) }}",
        CACHED,
        23,
    ),
    "attention_cache: a window of the cache is kept": (
        "attention_cache",
        f"""{INPUTS} => (y, kept) {{ keys = Concat<axis=2>(pk, k)  kept = Slice(keys, [-3], [99], [2])
            values = Concat<axis=2>(pv, v)  r = Relu(q)  y = Attention(r, keys, values) }}""",
        "Attention(Relu(q), k, v, _, pk, pv); Slice(Attention(Relu(q), k, v, _, pk, pv), c, c, c)",
        23,
    ),
    "attention_sizes: the length of the grown cache": (
        "attention_sizes",
        f"{INPUTS} => (y, n) {{ {GROWN}  n = Shape<start=2, end=3>(keys)  y = Attention(q, keys, values) }}",
        "Attention(q, Concat(pk, k), Concat(pv, v)); Add(Shape(pk), Shape(k))",
        23,
    ),
}

NEAR_MISSES = {
    "attention_cache: a causal operator": (
        "attention_cache",
        f"{INPUTS} => (y) {{ {GROWN}  y = Attention<is_causal=1>(q, keys, values) }}",
        "guard",
        23,
    ),
    "attention_cache: keys and values that are divided differently": (
        "attention_cache",
        f"{INPUTS} => (y) {{ {GROWN.replace('pv, v', 'v, pv')}  y = Attention(q, keys, values) }}",
        "shape",
        23,
    ),
    "attention_cache: a cache that comes second, and may be empty": (
        "attention_cache",
        f"""{INPUTS} => (y) {{ keys = Concat<axis=2>(k, pk)  values = Concat<axis=2>(v, pv)
            y = Attention(q, keys, values) }}""",
        "shape",
        23,
    ),
    "attention_cache: queries that are computed from the grown cache": (
        "attention_cache",
        f"{INPUTS} => (y) {{ {GROWN}  r = Relu(keys)  y = Attention(r, keys, values) }}",
        "wiring",
        23,
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


def decoder(batch="N", heads=2):
    """A block with four query heads, whose mask is cut to the size of the scores."""

    def repeated(name):
        return f"""{name}1 = Unsqueeze({name}, [2])  {name}2 = Expand({name}1, [1, 1, {4 // heads}, 1, 1])
            {name}3 = Reshape({name}2, [0, 4, -1, 8])"""

    caches = f"float[{batch},{heads},M,8] pk, float[{batch},{heads},M,8] pv"
    new = f"float[{batch},4,S,8] q, float[{batch},{heads},S,8] k, float[{batch},{heads},S,8] v"
    keys, values = ("keys", "values") if heads == 4 else ("keys3", "values3")
    return f"""({new}, {caches}, bool[{batch},1,1,12] keep) => (y, keys, values) {{
        {GROWN}  {"" if heads == 4 else repeated("keys") + repeated("values")}
        t = Transpose<perm=[0,1,3,2]>({keys})  s = MatMul(q, t)  n = Shape(s)  l = Gather(n, [3])
        all = Where(keep, 0.0, -3.4028234e38)  mask = Slice(all, [0], l, [3])  m = Add(s, mask)
        p = Softmax(m)  y = MatMul(p, {values})
    }}"""


@pytest.mark.parametrize(
    ("text", "opset", "target", "operator"),
    [
        (decoder(), 23, "onnx", "Attention"),
        (decoder(heads=1), 23, "onnxruntime", "Attention"),
        (decoder(heads=4), 14, "onnxruntime", "MultiHeadAttention"),
        (decoder(batch=1), 17, "onnxruntime", "GroupQueryAttention"),
    ],
    ids=["groups", "one key head", "onnxruntime", "onnxruntime, a batch of 1"],
)
def test_left_padding_and_an_empty_cache_keep_their_results(text, opset, target, operator):
    model, (feed, _) = graph(text, opset)
    result = optimised(PASSES, text, opset, target=target)
    (fused,) = [node for node in result.graph.node if node.op_type == operator]
    assert list(fused.output[1:]) == ["keys", "values"]
    empty = feed | {"pk": feed["pk"][:, :, :0], "pv": feed["pv"][:, :, :0]}
    masks = [np.broadcast_to(np.arange(12) >= padding, feed["keep"].shape).copy() for padding in (0, 3, 12)]
    oracle.assert_stands_in(model, result, [each | {"keep": mask} for each in (feed, empty) for mask in masks])


def test_a_fusion_that_refuses_larger_batches_is_a_remedy():
    model, feeds = graph(decoder(), 17)
    with wb.Session(model, target="onnxruntime") as session:
        session.run(progress=False)
        oracle.assert_stands_in(model, session.model, feeds)
        (site,) = session.explain("group_query_attention").blocked
        assert site.remedy.verified and site.remedy.changes_interface
        assert "fix the axis N to 1, after which the model refuses a larger batch" in repr(site.remedy)
        session.apply_remedy(site)
        assert session.run(progress=False).check.verdict == "pass"
        assert "GroupQueryAttention" in formula(session.model)
        assert [dim.dim_param or dim.dim_value for dim in session.model.graph.input[0].type.tensor_type.shape.dim] == [
            1,
            4,
            "S",
            8,
        ]


def test_grouped_heads_stay_where_the_new_keys_are_not_those_of_the_queries():
    text = decoder(batch=1).replace("float[1,4,S,8] q", "float[1,4,1,8] q")
    assert "MultiHeadAttention" in oracle.ops(optimised(PASSES, text, 17, target="onnxruntime"))


def test_another_session_follows_the_fixing_of_the_batch(tmp_path):
    model, _ = graph(decoder(), 17)
    options = {"target": "onnxruntime", "check": "off"}
    with wb.Session(model, **options) as old, wb.Session(model, **options) as new:
        old.run(progress=False)
        old.apply_remedy(old.explain("group_query_attention").blocked[0])
        old.run(progress=False)
        assert new.follow(traced(old, tmp_path)) == []
        assert "GroupQueryAttention" in oracle.ops(new.model)
