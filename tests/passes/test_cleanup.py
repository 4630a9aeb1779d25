"""Dead code, constant branches and local functions."""

import numpy as np
import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import fires, holds_back, optimised

FIRES = {
    "constant_if: then": (
        "constant_if",
        """(float[N,4] x) => (y) {
            y = If<then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (t) { t = Neg(x) }>(true)
        }""",
        "Relu(x)",
    ),
    "constant_if: two that use one name": (
        "constant_if",
        """(float[N,4] x) => (y) {
            p = If<then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (t) { t = Neg(x) }>(true)
            q = If<then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (t) { t = Neg(x) }>(false)
            y = Add(p, q)
        }""",
        "Add(Relu(x), Neg(x))",
    ),
    "constant_if: a static size decides": (
        "constant_if",
        """(float[N,4] x) => (y) {
            s = Shape<start=1>(x)  k = Equal(s, [1])
            y = If<then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (t) { t = Neg(x) }>(k)
        }""",
        "Neg(x)",
    ),
}

NEAR_MISSES = {
    "constant_if: an input decides": (
        "constant_if",
        """(float[N,4] x, bool k) => (y) {
            y = If<then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (t) { t = Neg(x) }>(k)
        }""",
        "not_constant",
    ),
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


@pytest.mark.parametrize("case", FIRES)
def test_fires(case):
    fires(*FIRES[case])


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_holds_back(case):
    holds_back(*NEAR_MISSES[case])


def test_dead_code_goes_with_what_only_it_needed():
    result = optimised("dead_code", "(float[N] x) => (y) { a = Exp(x)  b = Mul(a, 2.0)  y = Relu(x) }")
    assert (oracle.ops(result), list(result.graph.initializer)) == (["Relu"], [])


def test_an_unused_initializer_goes_unless_it_is_an_input():
    text = "(float[N] x, float k) => (y) <float k = {1}, float unused = {2}> { y = Relu(x) }"
    assert [tensor.name for tensor in optimised("unused_initializers", text).graph.initializer] == ["k"]


def test_nested_functions_get_their_callers_attributes_and_then_go():
    model = oracle.parse("""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[2] x) => (float[2] y) { t = local.Twice<slope=0.5>(x)  y = local.Leak(t) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice <slope> (x) => (y) { t = local.Leak<alpha: float = @slope>(x)  y = Add(t, t) }
        <domain: "local", opset_import: ["": 18]>
        Leak <alpha: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }""")
    session = wb.Session(model, ["inline_functions"], check="off")
    session.run()
    assert (oracle.ops(session.model), len(session.model.functions)) == (["LeakyRelu", "Add", "LeakyRelu"], 0)
    oracle.assert_stands_in(model, session.model, {"x": np.array([-1, 2], np.float32)})


def test_a_function_of_another_opset_stays():
    model = oracle.parse("""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[2,2,2] x) => (float[2,2,2] y) { y = local.Soft(x) }
        <domain: "local", opset_import: ["": 11]> Soft (x) => (y) { y = Softmax(x) }""")
    (site,) = wb.Session(model, ["inline_functions"], check="off").explain().sites
    assert [blocker.kind for blocker in site.blockers] == ["opset"]
