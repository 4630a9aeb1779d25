"""Dead code and unused initializers."""

import pytest

from tests import oracle
from tests.passes.cases import holds_back, optimised

NEAR_MISSES = {
    "dead_code: a captured value is read": (
        "dead_code",
        """(float[N,4] v, bool k) => (y) {
            x = Abs(v)
            y = If<then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (t) { t = Neg(x) }>(k)
        }""",
        None,
    ),
    "dead_code: one of two outputs is read": (
        "dead_code",
        "(float[N,4] x) => (y) { unread, y = Split<axis=1>(x, [1, 3]) }",
        None,
    ),
}


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_holds_back(case):
    holds_back(*NEAR_MISSES[case])


def test_dead_code_goes_with_what_only_it_needed():
    result = optimised("dead_code", "(float[N] x) => (y) { a = Exp(x)  b = Mul(a, 2.0)  y = Relu(x) }")
    assert (oracle.ops(result), list(result.graph.initializer)) == (["Relu"], [])


def test_an_unused_initializer_goes_unless_it_is_an_input():
    text = "(float[N] x, float k) => (y) <float k = {1}, float unused = {2}> { y = Relu(x) }"
    assert [tensor.name for tensor in optimised("unused_initializers", text).graph.initializer] == ["k"]
