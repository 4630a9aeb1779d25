"""Elementwise arithmetic with fewer nodes."""

from tests.passes.cases import table_tests

FIRES = {
    "merge_scales: Mul and Div": (
        "merge_scales",
        "(float[N,4] x) => (y) { a = Mul([1.0, 2.0, 3.0, 4.0], x)  y = Div(a, 3.0) }",
        "Mul(x, c)",
    ),
    "merge_scales: integers": ("merge_scales", "(int64[N] x) => (y) { a = Mul(x, 2)  y = Mul(a, 3) }", "Mul(x, c)"),
    "merge_shifts: Add and Sub": (
        "merge_shifts",
        "(float[N,4] x) => (y) { a = Add(3.0, x)  y = Sub(a, 1.0) }",
        "Add(x, c)",
    ),
    "absorb_inverse: Reciprocal": (
        "absorb_inverse",
        "(float[N,4] x, float[N,1] z) => (y) { r = Reciprocal(z)  y = Mul(r, x) }",
        "Div(x, z)",
    ),
    "absorb_inverse: one divided": (
        "absorb_inverse",
        "(float[N,4] x, float[N,1] z) => (y) { r = Div(1.0, z)  y = Mul(x, r) }",
        "Div(x, z)",
    ),
    "absorb_inverse: Neg": (
        "absorb_inverse",
        "(float[N] x, float[N] z) => (y) { n = Neg(z)  y = Add(n, x) }",
        "Sub(x, z)",
    ),
    "absorb_inverse: Not": (
        "absorb_inverse",
        "(float[N] x, bool[N] k) => (y) { n = Not(k)  y = Where(n, x, 0.0) }",
        "Where(k, c, x)",
    ),
    "absorb_inverse: twice Neg": (
        "absorb_inverse",
        "(float[N,4] x) => (y) { a = Neg(x)  b = Neg(a)  y = Relu(b) }",
        "Relu(x)",
    ),
    "remove_broadcast: Expand": (
        "remove_broadcast",
        "(float[N,4] x, float[4] z) => (y) { s = Shape(x)  e = Expand(z, s)  y = Add(x, e) }",
        "Add(x, z)",
    ),
    "remove_broadcast: ConstantOfShape": (
        "remove_broadcast",
        "(float[N,4] x) => (y) { s = Shape(x)  e = ConstantOfShape(s)  y = Max(x, e) }",
        "Max(x, c)",
    ),
    "remove_broadcast: a leading Unsqueeze": (
        "remove_broadcast",
        "(float[N,4] x, float[4] z) => (y) { e = Unsqueeze(z, [0])  y = Sub(e, x) }",
        "Sub(z, x)",
    ),
}

NEAR_MISSES = {
    "merge_scales: integer division": ("merge_scales", "(int64[N] x) => (y) { a = Div(x, 2)  y = Mul(a, 2) }", "dtype"),
    "merge_scales: float16": (
        "merge_scales",
        "(float16[N] x) => (y) { a = Mul(x, 300.0)  y = Mul(a, 300.0) }",
        "dtype",
    ),
    "merge_scales: a product that overflows": (
        "merge_scales",
        "(float[N,4] x) => (y) { a = Mul(x, 1e38)  y = Mul(a, 1e-38) }",
        "constant",
    ),
    "merge_scales: constants that broadcast each other": (
        "merge_scales",
        "(float[2,2] x) => (y) { a = Mul(x, [1.0, 2.0])  y = Mul(a, [[1.0], [2.0]]) }",
        "shape",
    ),
    "merge_scales: a second reader": (
        "merge_scales",
        "(float[N] x) => (y, a) { a = Mul(x, 2.0)  y = Mul(a, 3.0) }",
        "escapes",
    ),
    "merge_shifts: a way to round": (
        "merge_shifts",
        "(float[N,4] x) => (y) { a = Add(x, 12582912.0)  y = Sub(a, 12582912.0) }",
        "constant",
    ),
    "merge_shifts: an epsilon": (
        "merge_shifts",
        "(float[N,4] x) => (y) { a = Sub(x, 1.0)  y = Add(a, 1e-9) }",
        "constant",
    ),
    "merge_shifts: x is subtracted": (
        "merge_shifts",
        "(float[N,4] x) => (y) { a = Sub(3.0, x)  y = Add(a, 1.0) }",
        None,
    ),
    "absorb_inverse: Neg first in a Sub": (
        "absorb_inverse",
        "(float[N] x, float[N] z) => (y) { n = Neg(z)  y = Sub(n, x) }",
        None,
    ),
    "absorb_inverse: a second reader": (
        "absorb_inverse",
        "(float[N] x, float[N] z) => (y, r) { r = Reciprocal(z)  y = Mul(r, x) }",
        "escapes",
    ),
    "remove_broadcast: a trailing Unsqueeze": (
        "remove_broadcast",
        "(float[4,4] x, float[4] z) => (y) { e = Unsqueeze(z, [1])  y = Sub(e, x) }",
        None,
    ),
    "remove_broadcast: an Expand that gives the shape": (
        "remove_broadcast",
        "(float[1,4] x) => (y) { e = Expand(x, [3, 4])  y = Add(x, e) }",
        None,
    ),
    "remove_broadcast: before Sum could broadcast": (
        "remove_broadcast",
        "(float[1,4] x, float[4] z) => (y) { e = Unsqueeze<axes=[0]>(z)  y = Sum(e, x) }",
        None,
        7,
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
