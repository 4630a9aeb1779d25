"""Transposes."""

from tests.passes.cases import table_tests

FIRES = {
    "merge_transposes: compose in the right order": (
        "merge_transposes",
        "(float[2,2,2] x) => (y) { a = Transpose<perm=[1,0,2]>(x)  y = Transpose<perm=[0,2,1]>(a) }",
        "Transpose(x)",
    ),
    "merge_transposes: cancel": (
        "merge_transposes",
        "(float[N,3,4] x) => (y) { a = Transpose(x)  b = Transpose(a)  y = Relu(b) }",
        "Relu(x)",
    ),
    "merge_transposes: the first stays for its other reader": (
        "merge_transposes",
        "(float[N,3,4] x) => (y, a) { a = Transpose(x)  y = Transpose<perm=[1,0,2]>(a) }",
        "Transpose(x); Transpose(x)",
    ),
    "merge_layout: around a joined axis": (
        "merge_layout",
        """(float[2,3,4,5] x) => (y) {
            a = Reshape(x, [6, 4, 5])  b = Transpose<perm=[0,2,1]>(a)  y = Reshape(b, [2, 3, 5, 4])
        }""",
        "Transpose(x)",
    ),
    "merge_layout: only a 1 moves": (
        "merge_layout",
        "(float[N,1,4] x) => (y) { a = Transpose<perm=[1,0,2]>(x)  y = Squeeze(a, [0]) }",
        "Squeeze(x, c)",
    ),
    "move_transpose: below a Squeeze": (
        "move_transpose",
        "(float[N,3,1,4] x) => (y) { a = Transpose<perm=[0,2,3,1]>(x)  b = Squeeze(a, [1])  y = Relu(b) }",
        "Relu(Transpose(Squeeze(x, c)))",
    ),
    "move_transpose: above an Unsqueeze": (
        "move_transpose",
        "(float[N,3,4] x) => (y) { r = Relu(x)  a = Unsqueeze(r, [1])  y = Transpose<perm=[0,3,1,2]>(a) }",
        "Unsqueeze(Transpose(Relu(x)), c)",
    ),
}

NEAR_MISSES = {
    "merge_transposes: no perm and no rank": (
        "merge_transposes",
        "(float[] x) => (y) { a = Transpose(x)  y = Transpose<perm=[1,0,2]>(a) }",
        "guard",
    ),
    "merge_layout: an axis is split": (
        "merge_layout",
        """(float[2,6] x) => (y) {
            a = Reshape(x, [2, 2, 3])  b = Transpose<perm=[0,2,1]>(a)  y = Reshape(b, [2, 6])
        }""",
        None,
    ),
    "move_transpose: nothing to meet": (
        "move_transpose",
        "(float[N,3,1,4] x) => (y) { a = Transpose<perm=[0,2,3,1]>(x)  y = Squeeze(a, [1]) }",
        None,
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
