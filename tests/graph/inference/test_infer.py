"""Inferred types, shapes and elements, by themselves and against onnxruntime's activations."""

import random

import onnx
import pytest

from tests import oracle
from tests.activations import wrong_facts
from tests.passes.cases import graph
from tests.random_graphs import random_model
from workbench.graph.io.load import load

SHAPES = {
    "y = Reshape(x, [0, -1, 2])": "(N, 4*S, 2)",
    "s = Shape(x)  t = Gather(s, [2, 0, 1])  y = Reshape(x, t)": "(S, N, 8)",
    "y = Concat<axis=-1>(x, x)": "(N, 8, 2*S)",
    "y = Slice(x, [0], [4], [2])": "(N, 8, min(4,S))",
    "y = Pad(x, [0, 0, 1, 0, 0, 2])": "(N, 8, S+3)",
    "y = Conv<strides=[2], pads=[1,1]>(x, W)": "(N, 4, div(S+1,2))",
    "y = MaxPool<kernel_shape=[3], strides=[2], pads=[1,1]>(x)": "(N, 8, div(S+1,2))",
    "y = Resize(x, , [1.0, 1.0, 2.0])": "(N, 8, 2*S)",
    "a, y = Split<axis=1>(x, [3, 5])": "(N, 5, S)",
    "n = Size(x)  y = Range(0, n, 8)": "(N*S,)",
    "y = Squeeze(x)": "None",
    "y = If<then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (t) { t = Neg(x) }>(true)": "(N, 8, S)",
}


@pytest.mark.parametrize("nodes", SHAPES)
def test_sizes_are_followed_symbolically(nodes):
    model, feeds = graph(f"(float[N,8,S] x, float[4,8,3] W) => (y) {{ {nodes} }}")
    assert str(load(model).main.outputs[0].shape) == SHAPES[nodes]
    assert [value for feed in feeds for value in wrong_facts(model, feed)] == []


def test_a_node_that_cannot_run_has_no_facts():
    model = oracle.parse("g (float[2,3] x) => (float[?] y) { y = Transpose<perm=[0,5]>(x) }")
    assert load(model).main.outputs[0].shape is None


@pytest.mark.parametrize("name", oracle.TARGETS)
def test_facts_hold_on_the_exports(name):
    path, feed = oracle.export(name)
    assert wrong_facts(onnx.load(path), feed) == []


def test_facts_hold_on_random_graphs():
    for seed in range(100):
        model, feeds, _ = random_model(random.Random(seed))
        assert [value for feed in feeds for value in wrong_facts(model, feed)] == [], seed


def test_the_caches_of_two_branches_have_lengths_of_their_own():
    def branch(past):
        return f"""() => (float[?,?,?,?] kept) {{ y, kept, values = com.microsoft.GroupQueryAttention
            <num_heads = 1, kv_num_heads = 1> (x, x, x, {past}, {past}, last, total) }}"""

    model = load(f"""<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
        g (bool c, float[1,1,8] x, float[1,1,P,8] p, float[1,1,Q,8] q, int32[1] last, int32[1] total)
        => (float[?,?,?,?] z) {{ z = If <then_branch = a {branch("p")}, else_branch = b {branch("q")}> (c) }}""")
    first, second = (body.outputs[0].shape for body in model.ordered()[0].bodies)
    assert first[:2] == second[:2] == (1, 1) and first[2] != second[2]
