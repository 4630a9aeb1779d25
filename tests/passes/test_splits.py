"""Cutting a tensor into parts."""

from tests.passes.cases import table_tests

FIRES = {
    "slices_to_split: halves": (
        "slices_to_split",
        "(float[N,4] x) => (a, b) { b = Slice(x, [-2], [99], [-1])  a = Slice(x, [0], [2], [1]) }",
        "Split(x, c); Split(x, c)",
    ),
    "slices_to_split: as an attribute": (
        "slices_to_split",
        "(float[N,4] x) => (a, b) { a = Slice(x, [0], [1], [1])  b = Slice(x, [1], [4], [1]) }",
        "Split(x); Split(x)",
        11,
    ),
    "split_concat: in order": (
        "split_concat",
        "(float[N,4] x) => (y) { a, b = Split<axis=1>(x, [1, 3])  j = Concat<axis=-1>(a, b)  y = Relu(j) }",
        "Relu(x)",
    ),
}

NEAR_MISSES = {
    "slices_to_split: a gap": (
        "slices_to_split",
        "(float[N,4] x) => (a, b) { a = Slice(x, [0], [1], [1])  b = Slice(x, [2], [4], [1]) }",
        "guard",
    ),
    "slices_to_split: an overlap": (
        "slices_to_split",
        "(float[N,4] x) => (a, b) { a = Slice(x, [0], [3], [1])  b = Slice(x, [2], [4], [1]) }",
        "guard",
    ),
    "slices_to_split: a step": (
        "slices_to_split",
        "(float[N,4] x) => (a, b) { a = Slice(x, [0], [2], [1])  b = Slice(x, [2], [4], [1], [2]) }",
        "guard",
    ),
    "slices_to_split: a dynamic axis": (
        "slices_to_split",
        "(float[N,4] x) => (a, b) { a = Slice(x, [0], [1])  b = Slice(x, [1], [99]) }",
        None,
    ),
    "split_concat: swapped": (
        "split_concat",
        "(float[N,4] x) => (y) { a, b = Split<axis=1>(x, [1, 3])  y = Concat<axis=1>(b, a) }",
        "wiring",
    ),
    "split_concat: another axis": (
        "split_concat",
        "(float[N,4] x) => (y) { a, b = Split<axis=1>(x, [2, 2])  y = Concat<axis=0>(a, b) }",
        "attribute",
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
