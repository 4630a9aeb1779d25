"""Local functions, and branches that are always taken."""

import numpy as np

import workbench as wb
from tests import oracle
from tests.passes.cases import table_tests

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
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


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


def test_a_function_with_unsorted_nodes_is_inlined_in_order():
    text = """<ir_version: 10, opset_import: ["": 20, "local": 1]> g (float[N] x) => (float[N] y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 20]> F (a) => (c) { c = Relu(b)  b = Neg(a) }"""
    session = wb.Session(text, ["inline_functions"], check="off")
    session.run()
    assert oracle.ops(session.model) == ["Neg", "Relu"] and oracle.is_valid(session.model)


def test_calls_share_the_function_s_weights():
    weights = ", ".join(str(n / 1000) for n in range(1024))
    model = oracle.parse(f"""<ir_version: 10, opset_import: ["": 20, "local": 1]>
        g (float[N,32] x) => (float[N,32] y) <float a = {{2}}, float b = {{3}}> {{
            t = local.F(x, a)  y = local.F(t, b) }}
        <domain: "local", opset_import: ["": 20]> F (x, k) => (y) {{
            w = Constant <value = float[32,32] {{{weights}}}> ()  u = Mul(w, k)  y = MatMul(x, u) }}""")
    with wb.Session(model) as session:
        session.run(progress=False)
        assert not session.model.functions and session.model.ByteSize() < 1.2 * model.ByteSize()
        oracle.assert_stands_in(model, session.model, {"x": np.ones((1, 32), np.float32)})
