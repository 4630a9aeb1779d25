"""Without feeds, inputs are made up from what the graph demands of them."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests import oracle
from workbench.session.session import engine_of


def samples(model, **options):
    with wb.Session(model, [], **options) as session:
        assert session.check().verdict == "pass", session.check()
        return engine_of(session).checker.feeds


def anonymous(model):
    """The model with names that say nothing about its inputs or their axes."""
    names = {info.name: f"in{index}" for index, info in enumerate(model.graph.input)}
    axes = {}
    for info in model.graph.input:
        info.name = names[info.name]
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = axes.setdefault(dim.dim_param, f"d{len(axes)}")
    for node in oracle.all_nodes(model.graph):
        node.input[:] = [names.get(name, name) for name in node.input]
    del model.graph.value_info[:]
    return model


@pytest.mark.parametrize("name", [name for name in oracle.EXPORTS if "_kv_" in name])
def test_a_mask_is_as_long_as_the_cache_and_the_new_tokens_whatever_their_names(name):
    feeds = samples(anonymous(onnx.load(oracle.export(name)[0])))
    assert len(feeds) == 2
    for feed in feeds:
        new, total, past = feed["in0"].shape[1], feed["in1"].shape[1], feed["in3"].shape[2]
        assert total == past + new and min(past, new) > 1
        assert set(np.unique(feed["in1"])) <= {0, 1}


def test_one_given_feed_is_shortened_within_the_constraints():
    path, feed = oracle.export("modern/llama_kv_ts")
    first, second = samples(path, feeds=feed)
    assert second["input_ids"].shape[1] < first["input_ids"].shape[1]


@pytest.mark.parametrize(
    ("inputs", "body", "holds"),
    [
        ("float[B,S] x", "s = Constant<value_ints=[0,-1,13]>() y = Reshape(x, s)", lambda b, s: s == 13),
        ("float[B,1,H,W] x", "y = SpaceToDepth<blocksize=6>(x)", lambda b, c, h, w: h % 6 == w % 6 == 0),
        ("float[B,S] x", "i = Constant<value_int=299>() y = Gather<axis=1>(x, i)", lambda b, s: s == 300),
        ("float[B,1,T] x", "y = MaxPool<kernel_shape=[400]>(x)", lambda b, c, t: t == 401),
        ("float[B,1,T] x", "s = Constant<value_ints=[0,16000]>() y = Reshape(x, s)", lambda b, c, t: t == 16000),
    ],
)
def test_sizes_are_the_smallest_that_the_graph_takes(inputs, body, holds):
    assert all(holds(*feed["x"].shape) for feed in samples(oracle.parse(f"g ({inputs}) => (y) {{ {body} }}")))


def test_each_branch_of_a_flag_gets_the_sizes_that_it_needs():
    cached = "t () => (float[B,T] a) { j = Concat<axis=1>(past, x) a = Mul(j, weights) }"
    fresh = "e () => (float[B,T] b) { b = Mul(x, weights) }"
    model = oracle.parse(f"""g (float[B,S] x, float[B,P] past, float[B,T] weights, bool[1] cache) => (float[B,T] y)
        {{ y = If(cache) <then_branch = {cached}, else_branch = {fresh}> }}""")
    lengths = {bool(f["cache"][0]): [f[name].shape[1] for name in ("x", "past", "weights")] for f in samples(model)}
    assert lengths[True][2] == lengths[True][0] + lengths[True][1] and lengths[False][2] == lengths[False][0]


def test_a_factor_of_the_output_s_length_starts_at_one():
    model = oracle.parse("""g (float[1] speed, float[1] x) => (float[?] y) <float[1] k = {100}>
        { q = Div(k, speed) n = Cast<to=7>(q) y = Expand(x, n) }""")
    assert [feed["speed"].item() for feed in samples(model)] == [1, 1.5]


def test_where_nothing_runs_the_input_to_give_is_named():
    model = oracle.parse("""g (float[6,7] x, int64[2] target, float[1] bias) => (y)
        { r = Reshape<allowzero=1>(x, target) y = Add(r, bias) }""")
    check = wb.Session(model).check()
    assert check.verdict == "unchecked" and "Give real data for 'target' with feeds=" in check.reason
    assert wb.Session(model, feeds={"target": np.array([3, 14])}).check().verdict == "pass"
