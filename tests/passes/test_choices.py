"""A factor after a Where."""

from tests.passes.cases import table_tests

FIRES = {
    "scale_choice: a mask that is cut": (
        "scale_choice",
        """(float[N,4] x) => (y) {
            c = Less(x, 0.0)  w = Where(c, 0.5, -3e38)  s = Slice(w, [0], [3], [1])  y = Mul(0.25, s)
        }""",
        "Slice(Where(Less(x, c), c, c), c, c, c)",
    ),
}

NEAR_MISSES = {
    "scale_choice: the mask is also an output": (
        "scale_choice",
        "(float[N,4] x) => (y, w) { c = Less(x, 0.0)  w = Where(c, 0.5, -3.0)  y = Mul(w, 0.25) }",
        "escapes",
    ),
    "scale_choice: a factor for each column": (
        "scale_choice",
        "(float[N,2] x) => (y) { c = Less(x, 0.0)  w = Where(c, 0.5, -3.0)  y = Mul(w, [0.25, 2.0]) }",
        "guard",
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
