"""Nodes that give back their input."""

from tests.passes.cases import table_tests

FIRES = {
    "remove_identity: Identity": (
        "remove_identity",
        "(float[N,4] x) => (y) { a = Identity(x)  y = Relu(a) }",
        "Relu(x)",
    ),
    "remove_identity: before an output": (
        "remove_identity",
        "(float[N,4] x) => (y) { a = Relu(x)  y = Identity(a) }",
        "Relu(x)",
    ),
    "remove_identity: Dropout": (
        "remove_identity",
        "(float[N,4] x) => (y) { a, mask = Dropout(x, 0.5, false)  y = Relu(a) }",
        "Relu(x)",
    ),
    "remove_cast: to the same type": (
        "remove_cast",
        "(float[N,4] x) => (y) { a = Cast<to=1>(x)  y = Relu(a) }",
        "Relu(x)",
    ),
    "remove_cast: CastLike to the same type": (
        "remove_cast",
        "(float[N,4] x) => (y) { a = CastLike(x, 1.0)  y = Relu(a) }",
        "Relu(x)",
    ),
    "remove_cast: CastLike to another": ("remove_cast", "(float[N,4] x) => (y) { y = CastLike(x, 1) }", "Cast(x)"),
    "remove_no_op: Reshape": (
        "remove_no_op",
        "(float[N,4] x) => (y) { a = Reshape(x, [-1, 4])  y = Relu(a) }",
        "Relu(x)",
    ),
    "remove_no_op: Expand": ("remove_no_op", "(float[N,4] x) => (y) { a = Expand(x, [1, 4])  y = Relu(a) }", "Relu(x)"),
    "remove_no_op: Slice": (
        "remove_no_op",
        "(float[N,4] x) => (y) { a = Slice(x, [0], [9223372036854775807])  y = Relu(a) }",
        "Relu(x)",
    ),
    "remove_no_op: Pad": ("remove_no_op", "(float[N,4] x) => (y) { a = Pad(x, [0, 0, 0, 0])  y = Relu(a) }", "Relu(x)"),
    "remove_no_op: Transpose": (
        "remove_no_op",
        "(float[N,4] x) => (y) { a = Transpose<perm=[0,1]>(x)  y = Relu(a) }",
        "Relu(x)",
    ),
    "remove_no_op: Gather": (
        "remove_no_op",
        "(float[N,4] x) => (y) { a = Gather<axis=1>(x, [0, 1, 2, 3])  y = Relu(a) }",
        "Relu(x)",
    ),
    "remove_no_op: Resize": (
        "remove_no_op",
        "(float[N,1,4,4] x) => (y) { a = Resize(x, , [1.0, 1.0, 1.0, 1.0])  y = Relu(a) }",
        "Relu(x)",
    ),
    "remove_no_op: MaxPool": (
        "remove_no_op",
        "(float[N,1,4] x) => (y) { a = MaxPool<kernel_shape=[1]>(x)  y = Relu(a) }",
        "Relu(x)",
    ),
    "remove_no_op: Concat with an empty operand": (
        "remove_no_op",
        "(float[N,4] x, float[N,0] e) => (y) { a = Concat<axis=-1>(e, x)  y = Relu(a) }",
        "Relu(x)",
    ),
    "remove_no_op: from an input to an output": (
        "remove_no_op",
        "(float[N,4] x) => (y) { y = Tile(x, [1, 1]) }",
        "Identity(x)",
    ),
    "remove_scatter: every row": (
        "remove_scatter",
        "(float[2,4] x, float[2,4] u) => (y) { a = ScatterND(x, [[0], [1]], u)  y = Relu(a) }",
        "Relu(u)",
    ),
    "remove_scatter: counted rows": (
        "remove_scatter",
        """(float[N,4] x, float[N,4] u) => (y) {
            s = Shape(x)  n = Gather(s, 0)  r = Range(0, n, 1)  i = Unsqueeze(r, [1])  a = ScatterND(x, i, u)
            y = Relu(a)
        }""",
        "Relu(u)",
    ),
    "neutral_arithmetic: zeros and ones": (
        "neutral_arithmetic",
        "(float[N,4] x) => (y) { a = Add(0.0, x)  b = Mul(a, [1.0, 1.0, 1.0, 1.0])  d = Pow(b, 1)  y = Relu(d) }",
        "Relu(x)",
    ),
    "neutral_arithmetic: zeros of a run-time shape": (
        "neutral_arithmetic",
        "(float[N,4] x) => (y) { s = Shape(x)  z = ConstantOfShape(s)  a = Sub(x, z)  y = Relu(a) }",
        "Relu(x)",
    ),
    "neutral_arithmetic: a constant condition": (
        "neutral_arithmetic",
        "(float[N,4] x) => (y) { a = Where(false, 1.0, x)  y = Relu(a) }",
        "Relu(x)",
    ),
    "neutral_arithmetic: a mask that hides nothing": (
        "neutral_arithmetic",
        """(float[N] x) => (y) {
            n = Size(x)  r = Range(0, n, 1)  k = GreaterOrEqual(r, 0)  m = Where(k, 0.0, -inf)  a = Add(x, m)
            y = Relu(a)
        }""",
        "Relu(x)",
    ),
    "sum_to_add: two that broadcast": (
        "sum_to_add",
        "(float[N,4] x, float[4] z) => (y) { y = Sum(x, z) }",
        "Add(x, z)",
    ),
    "sum_to_add: one": ("sum_to_add", "(float[N,4] x) => (y) { a = Sum(x)  y = Relu(a) }", "Relu(x)"),
    "sum_to_add: one, from an input to an output": (
        "sum_to_add",
        "(float[N,4] x) => (y) { y = Sum(x) }",
        "Identity(x)",
    ),
}

NEAR_MISSES = {
    "remove_identity: from an input to an output": (
        "remove_identity",
        "(float[N,4] x) => (y) { y = Identity(x) }",
        "guard",
    ),
    "remove_identity: training": (
        "remove_identity",
        "(float[N,4] x) => (y) { y = Dropout(x, 0.5, true) }",
        "attribute",
    ),
    "remove_identity: a flag that is an input": (
        "remove_identity",
        "(float[N,4] x, bool t) => (y) { y = Dropout(x, 0.5, t) }",
        "not_constant",
    ),
    "remove_identity: the mask is used": (
        "remove_identity",
        "(float[N,4] x) => (y, mask) { y, mask = Dropout(x) }",
        "escapes",
    ),
    "remove_cast: to another type": ("remove_cast", "(float[N,4] x) => (y) { y = Cast<to=11>(x) }", "dtype"),
    "remove_no_op: Transpose of a square": ("remove_no_op", "(float[N,N] x) => (y) { y = Transpose(x) }", "shape"),
    "remove_no_op: a backward Slice": (
        "remove_no_op",
        "(float[N,4] x) => (y) { y = Slice(x, [-1], [-9], [1], [-1]) }",
        "shape",
    ),
    "remove_no_op: a Slice that is whole for small inputs only": (
        "remove_no_op",
        "(float[N,4] x) => (y) { y = Slice(x, [0], [64]) }",
        "shape",
    ),
    "remove_no_op: a Pad that shifts": ("remove_no_op", "(float[N,4] x) => (y) { y = Pad(x, [0, 1, 0, -1]) }", "shape"),
    "remove_no_op: a Gather that shuffles": (
        "remove_no_op",
        "(float[N,4] x) => (y) { y = Gather<axis=1>(x, [0, 2, 1, 3]) }",
        "shape",
    ),
    "remove_no_op: a Resize that rounds to the same shape": (
        "remove_no_op",
        '(float[N,1,4,4] x) => (y) { y = Resize<mode="linear">(x, , [1.0, 1.0, 1.2, 1.2]) }',
        "shape",
    ),
    "remove_no_op: two unknown sizes": (
        "remove_no_op",
        "(float[?,4] x, float[?,4] z) => (y) { s = Shape(z)  y = Expand(x, s) }",
        "shape",
    ),
    "remove_scatter: out of order": (
        "remove_scatter",
        "(float[2,4] x, float[2,4] u) => (y) { y = ScatterND(x, [[1], [0]], u) }",
        "constant",
    ),
    "remove_scatter: adding": (
        "remove_scatter",
        '(float[2,4] x, float[2,4] u) => (y) { y = ScatterND<reduction="add">(x, [[0], [1]], u) }',
        "attribute",
    ),
    "neutral_arithmetic: a mask that hides the first": (
        "neutral_arithmetic",
        """(float[N] x) => (y) {
            n = Size(x)  r = Range(0, n, 1)  k = GreaterOrEqual(r, 1)  m = Where(k, 0.0, -inf)  y = Add(x, m)
        }""",
        None,
    ),
    "neutral_arithmetic: zeros that broadcast": (
        "neutral_arithmetic",
        "(float[N,1] x) => (y) { y = Add(x, [0.0, 0.0]) }",
        "shape",
    ),
    "neutral_arithmetic: zeros that may broadcast": (
        "neutral_arithmetic",
        "(float[N] x) => (y) { y = Add(x, [[0.0]]) }",
        "shape",
    ),
    "neutral_arithmetic: an epsilon": ("neutral_arithmetic", "(float[N,4] x) => (y) { y = Add(x, 1e-12) }", None),
    "neutral_arithmetic: zero first": ("neutral_arithmetic", "(float[N,4] x) => (y) { y = Sub(0.0, x) }", None),
    "sum_to_add: three": ("sum_to_add", "(float[N,4] x) => (y) { y = Sum(x, x, x) }", "guard"),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
