"""Constant folding."""

import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import graph, table_tests

FIRES = {
    "fold_constants: an expression": (
        "fold_constants",
        "(float[N,4] x) => (y) { a = Sqrt(2.0)  b = Add(a, 1.0)  y = Mul(x, b) }",
        "Mul(x, c)",
    ),
    "fold_constants: an output": ("fold_constants", "(float[N,4] x) => (y) { y = Exp([1.0, 2.0]) }", "c"),
    "fold_constants: Softmax before opset 13": (
        "fold_constants",
        "(float[N,4] x) => (y) { y = Softmax([[[1.0, 2.0], [3.0, 5.0]]]) }",
        "c",
        11,
    ),
    "fold_constants: vast only on the way": (
        "fold_constants",
        "(float[N,4] x) => (y) { a = Expand(1.0, [1000, 1000])  y = ReduceSum(a) }",
        "c",
    ),
    "fold_constants: up to a vast result": (
        "fold_constants",
        "(float[N,4] x) => (y) { a = Sqrt(2.0)  y = Expand(a, [1000, 1000]) }",
        "Expand(c, c)",
    ),
    "fold_constants: an integer output before Constant could hold one": (
        "fold_constants",
        "(float[N,4] x) => (y) { y = Shape([1.0, 2.0]) }",
        "Identity(c)",
        7,
    ),
}

NEAR_MISSES = {
    "fold_constants: against the declared shape": (
        "fold_constants",
        "() => (int64[1,2] y) { y = NonZero([1.0, 0.0]) }",
        "shape",
    ),
    "fold_constants: a vast result": (
        "fold_constants",
        "(float[N,4] x) => (y) { y = Expand(1.0, [1000, 1000]) }",
        "size",
    ),
    "fold_constants: random": ("fold_constants", "(float[N,4] x) => (y) { y = RandomUniformLike([1.0]) }", "guard"),
    "fold_constants: a default that callers can override": (
        "fold_constants",
        "(float k) => (y) <float k = {2}> { y = Sqrt(k) }",
        "not_constant",
    ),
    "fold_constants: quantised weights": (
        "fold_constants",
        "(float[N,4] x) => (y) { q = QuantizeLinear([1.0], 0.1)  y = DequantizeLinear(q, 0.1) }",
        None,
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


def test_a_connected_expression_is_one_step():
    model, _ = graph("(float[N] x) => (y, z) { a = Sqrt(2.0)  b = Exp(3.0)  d = Add(a, b)  y = Mul(x, d)  z = Neg(b) }")
    assert len(wb.Session(model, ["fold_constants"]).run().steps) == 1


@pytest.mark.parametrize("divisor", [0, -1])
def test_survives_what_the_runtime_does_not(divisor):
    model = oracle.parse(f"g () => (int32 y) <int32 a = {{-2147483648}}, int32 b = {{{divisor}}}> {{ y = Div(a, b) }}")
    session = wb.Session(model, ["fold_constants"], check="off")
    assert session.proposals() == []
    assert [blocker.kind for site in session.explain().sites for blocker in site.blockers] == ["guard"]
