"""Reductions and the nodes after them."""

from tests.passes.cases import table_tests

FIRES = {
    "keep_dims: Unsqueeze": (
        "keep_dims",
        "(float[N,4] x) => (y) { a = ReduceSum<keepdims=0>(x, [-1])  y = Unsqueeze(a, [1]) }",
        "ReduceSum(x, c)",
    ),
    "keep_dims: Flatten": (
        "keep_dims",
        "(float[N,3,2,2] x) => (y) { a = ReduceMean<axes=[2,3]>(x)  y = Flatten(a) }",
        "ReduceMean(x)",
        13,
    ),
    "softmax: spelled out": (
        "softmax",
        """(float[N,4] x) => (y) {
            m = ReduceMax(x, [-1])  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, [1])  y = Div(e, s)
        }""",
        "Softmax(x)",
    ),
    "softmax: the maximum before the operator": (
        "softmax",
        "(float[N,4] x) => (y) { m = ReduceMax<axes=[1]>(x)  d = Sub(x, m)  y = Softmax(d) }",
        "Softmax(x)",
        11,
    ),
    "sum_to_mean: divided": (
        "sum_to_mean",
        "(float[N,4] x) => (y) { a = ReduceSum<keepdims=0>(x, [-1])  y = Div(a, 4.0) }",
        "ReduceMean(x, c)",
    ),
    "sum_to_mean: multiplied": (
        "sum_to_mean",
        "(float[N,4] x) => (y) { a = ReduceSum(x, [1])  y = Mul(0.25, a) }",
        "ReduceMean(x)",
        13,
    ),
}

NEAR_MISSES = {
    "keep_dims: another axis": (
        "keep_dims",
        "(float[N,4] x) => (y) { a = ReduceSum<keepdims=0>(x, [-1])  y = Unsqueeze(a, [0]) }",
        None,
    ),
    "keep_dims: a second reader": (
        "keep_dims",
        "(float[N,4] x) => (y, a) { a = ReduceSum(x, [1])  y = Squeeze(a, [1]) }",
        "escapes",
    ),
    "softmax: the maximum over another axis": (
        "softmax",
        "(float[N,4] x) => (y) { m = ReduceMax(x, [0])  d = Sub(x, m)  y = Softmax(d) }",
        "attribute",
    ),
    "sum_to_mean: one fewer": (
        "sum_to_mean",
        "(float[N,4] x) => (y) { a = ReduceSum(x, [1])  y = Div(a, 3.0) }",
        "guard",
    ),
    "sum_to_mean: a dynamic axis": (
        "sum_to_mean",
        "(float[N,4] x) => (y) { a = ReduceSum(x, [0])  y = Div(a, 2.0) }",
        "guard",
    ),
    "sum_to_mean: integers": ("sum_to_mean", "(int64[N,4] x) => (y) { a = ReduceSum(x, [1])  y = Div(a, 4) }", "dtype"),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
