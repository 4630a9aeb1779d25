"""Reshape targets that can be constants."""

import pytest

from tests import oracle
from tests.passes.cases import graph, optimised, table_tests

FIRES = {
    "reshape_target: sizes are copied": (
        "reshape_target",
        "(float[N,M,4] x) => (y) { s = Shape<end=2>(x)  t = Concat<axis=0>(s, [2, -1])  y = Reshape(x, t) }",
        "Reshape(x, c)",
    ),
    "reshape_target: a product is the rest": (
        "reshape_target",
        "(float[N,M,4] x) => (y) { n = Size(x)  r = Div(n, [2])  t = Concat<axis=0>(r, [2])  y = Reshape(x, t) }",
        "Reshape(x, c)",
    ),
    "reshape_target: only a 1 is added": (
        "reshape_target",
        "(float[N,M] x) => (y) { s = Shape(x)  t = Concat<axis=0>([1], s)  y = Reshape(x, t) }",
        "Unsqueeze(x, c)",
    ),
    "reshape_rest: the target tells the size": (
        "reshape_rest",
        "(float[?] x, float[N] z) => (y) { s = Shape(z)  t = Concat<axis=0>(s, [1])  y = Reshape(x, t) }",
        "Reshape(x, c)",
    ),
}

NEAR_MISSES = {
    "reshape_target: dynamic sizes change places": (
        "reshape_target",
        "(float[N,M] x) => (y) { s = Shape(x)  t = Gather(s, [1, 0])  y = Reshape(x, t) }",
        "shape",
    ),
    "reshape_target: a true zero": (
        "reshape_target",
        "(float[N,0] x) => (y) { s = Shape(x)  y = Reshape<allowzero=1>(x, s) }",
        "attribute",
    ),
    "reshape_target: the target tells the size": (
        "reshape_target",
        "(float[?] x, float[N] z) => (y) { s = Shape(z)  t = Concat<axis=0>(s, [1])  y = Reshape(x, t) }",
        None,
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


@pytest.mark.parametrize(
    "text",
    [
        """(float[N,M,4] x) => (y) { f = Flatten(x)  r = Softmax(f)
            m = Shape<start=1, end=2>(x)  t = Concat<axis=0>([-1], m, [4])  y = Reshape(r, t) }""",
        """(float[1,N,M,4] x) => (y) { s = Squeeze(x, [0])  n = Shape<start=1, end=2>(x)  m = Shape<start=2, end=3>(x)
            t = Concat<axis=0>(n, [4], m, [1])  y = Reshape(s, t) }""",
    ],
)
def test_an_empty_batch_still_runs(text):
    model, feeds = graph(text)
    empty = {"x": feeds[0]["x"][..., :0, :, :]}
    oracle.assert_stands_in(model, optimised(None, text), [empty])
