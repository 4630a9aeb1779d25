"""Tensors that hold one number throughout."""

from tests.passes.cases import table_tests

FIRES = {
    "fold_fills: a Cast of an Expand": (
        "fold_fills",
        "(float[N,4] x) => (y) { s = Shape(x)  e = Expand(1.0, s)  y = Cast<to=9>(e) }",
        "ConstantOfShape(Shape(x))",
    ),
    "fold_fills: arithmetic": (
        "fold_fills",
        "(float[N,4] x) => (y) { s = Shape(x)  z = ConstantOfShape(s)  a = Add(z, 2.0)  y = Mul(a, 3.0) }",
        "ConstantOfShape(Shape(x))",
    ),
    "zero_state: zeros": (
        "zero_state",
        """(float[S,N,3] x, float[1,4,3] W, float[1,4,1] R) => (y) {
            n = Shape<start=1, end=2>(x)  s = Concat<axis=0>([1], n, [1])  z = ConstantOfShape(s)
            all, y = LSTM<hidden_size=1>(x, W, R, , , z, z)
        }""",
        "LSTM(x, c, c)",
    ),
    "zero_state: one of two": (
        "zero_state",
        """(float[S,1,3] x, float[1,4,3] W, float[1,4,1] R) => (y) {
            y = LSTM<hidden_size=1>(x, W, R, , , [[[0.0]]], [[[1.0]]])
        }""",
        "LSTM(x, c, c, _, _, _, c)",
    ),
}

NEAR_MISSES = {
    "fold_fills: a constant that varies": (
        "fold_fills",
        "(float[N,4] x) => (y) { s = Shape(x)  z = ConstantOfShape(s)  y = Add(z, [1.0, 2.0, 3.0, 4.0]) }",
        None,
    ),
    "fold_fills: a constant that raises the rank": (
        "fold_fills",
        "(float[N,4] x) => (y) { s = Shape(x)  z = ConstantOfShape(s)  y = Add(z, [[[1.0]]]) }",
        None,
    ),
    "fold_fills: a second reader": (
        "fold_fills",
        "(float[N] x) => (y, z) { s = Shape(x)  z = ConstantOfShape(s)  y = Add(z, 2.0) }",
        "escapes",
    ),
    "zero_state: ones": (
        "zero_state",
        """(float[S,1,3] x, float[1,4,3] W, float[1,4,1] R) => (y) {
            y = LSTM<hidden_size=1>(x, W, R, , , [[[1.0]]])
        }""",
        None,
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
