"""What is computed or stored twice."""

import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import optimised, table_tests

FIRES = {
    "merge_duplicates: both output names survive": (
        "merge_duplicates",
        "(float[N,4] x) => (y, z) { y = Relu(x)  z = Relu(x) }",
        "Relu(x); Identity(Relu(x))",
    ),
}

NEAR_MISSES = {
    "merge_duplicates: another attribute": (
        "merge_duplicates",
        "(float[N,4] x) => (y) { a = LeakyRelu(x)  b = LeakyRelu<alpha=0.5>(x)  y = Add(a, b) }",
        "attribute",
    ),
    "merge_duplicates: another permutation": (
        "merge_duplicates",
        "(float[2,2,2] x) => (y) { a = Transpose<perm=[0,2,1]>(x)  b = Transpose(x)  y = Add(a, b) }",
        "attribute",
    ),
    "merge_duplicates: another number of outputs": (
        "merge_duplicates",
        "(float[N,6] x) => (a, d) { a, b = Split<axis=1>(x)  d, e, f = Split<axis=1>(x) }",
        "attribute",
        13,
    ),
    "merge_duplicates: random": (
        "merge_duplicates",
        "(float[N,4] x) => (y) { a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b) }",
        "guard",
    ),
    "merge_duplicates: training Dropout": (
        "merge_duplicates",
        "(float[N,4] x) => (y) { a = Dropout(x, 0.5, true)  b = Dropout(x, 0.5, true)  y = Sub(a, b) }",
        "guard",
    ),
    "merge_duplicates: zeros of either sign": (
        "merge_duplicates",
        "(float[N,4] x) => (y) { a = Div(x, 0.0)  b = Div(x, -0.0)  y = Max(a, b) }",
        None,
    ),
    "merge_duplicates: constants of another shape": (
        "merge_duplicates",
        "(float x) => (a, b) { a = Add(x, 1.0)  b = Add(x, [1.0]) }",
        None,
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("p = Relu(x)  a = Exp(p)  q = Relu(x)  b = Exp(q)", ["Relu", "Exp"]),
        ("a = Mul(x, 2.0)  k = Constant<value_float=2.0>()  b = Mul(x, k)", ["Mul"]),
        ("a = Selu<alpha=1.0, gamma=2.0>(x)  b = Selu<gamma=2.0, alpha=1.0>(x)", ["Selu"]),
        ("a = Softmax(x)  b = Softmax<axis=1>(x)", ["Softmax"]),
        ("a = Transpose(x)  b = Transpose<perm=[1,0]>(x)", ["Transpose"]),
        ("a, p = Split<axis=1, num_outputs=2>(x)  q, b = Split<axis=1, num_outputs=2>(x)", ["Split"]),
        ("a = Dropout(x, 0.5)  b = Dropout(x, 0.5)", ["Dropout"]),
    ],
)
def test_what_computes_the_same_becomes_one(nodes, expected):
    result = optimised("merge_duplicates", f"(float[N,4] x) => (y) {{ {nodes}  y = Add(a, b) }}")
    assert oracle.ops(result) == [*expected, "Add"]


def test_an_operator_of_another_domain_is_another_operator():
    model = oracle.parse("""<ir_version: 10, opset_import: ["": 20, "local": 1]>
        g (float[2] x) => (float[2] y) { a = Relu(x)  b = local.Relu(x)  y = Add(a, b) }
        <domain: "local", opset_import: ["": 20]> Relu (v) => (w) { w = Neg(v) }""")
    assert wb.Session(model, ["merge_duplicates"], check="off").proposals() == []


def test_constants_are_shared_by_dtype_shape_and_bits():
    text = """(float[N,4] x, float k) => (y) <float k = {2}> {
        a = Mul(x, 2.0)  b = Add(a, 2.0)  d = Sub(b, [2.0])  e = Pow(d, 2)  y = Mul(e, k)
    }"""
    assert [tensor.name for tensor in optimised("merge_constants", text).graph.initializer] == ["k", "k0", "k2", "k3"]


def test_weights_that_differ_only_in_the_middle_stay_apart():
    def weight(name, middle):
        return f"float[99] {name} = {{{'1, ' * 49}{middle}{', 1' * 49}}}"

    stored = ", ".join([weight("u", 2), weight("v", 3), weight("w", 2)])
    text = f"(float[99] x) => (y) <{stored}> {{ a = Mul(x, u)  b = Add(a, v)  y = Sub(b, w) }}"
    assert [tensor.name for tensor in optimised("merge_constants", text).graph.initializer] == ["u", "v"]
