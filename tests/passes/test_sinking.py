"""Transposes that sink through a stretch of graph."""

from tests.passes.cases import table_tests

FIRES = {
    "sink_transposes: a pair cancels": (
        "sink_transposes",
        """(float[N,3,4] x, float[3] B) => (y) {
            a = Transpose<perm=[0,2,1]>(x)  b = Add(a, B)  r = Relu(b)  y = Transpose<perm=[0,2,1]>(r)
        }""",
        "Relu(Add(x, c))",
    ),
    "sink_transposes: two become one": (
        "sink_transposes",
        """(float[N,3,4] x, float[N,3,4] z) => (y) {
            a = Transpose<perm=[1,2,0]>(x)  b = Transpose<perm=[1,2,0]>(z)  y = Sub(a, b)
        }""",
        "Transpose(Sub(x, z))",
    ),
    "sink_transposes: Pad and Concat go along": (
        "sink_transposes",
        """(float[N,3,4] x) => (y) {
            a = Transpose<perm=[1,2,0]>(x)  p = Pad(a, [1, 0, 0, 0, 2, 0])  j = Concat<axis=-1>(p, p)
            y = Transpose<perm=[2,0,1]>(j)
        }""",
        "Concat(Pad(x, c), Pad(x, c))",
    ),
    "sink_transposes: a reduction takes it up": (
        "sink_transposes",
        "(float[N,3,4] x) => (y) { a = Transpose<perm=[0,2,1]>(x)  r = Relu(a)  y = ReduceMax<keepdims=0>(r, [1]) }",
        "ReduceMax(Relu(x), c)",
    ),
}

NEAR_MISSES = {
    "sink_transposes: nothing to gain": (
        "sink_transposes",
        "(float[N,3,4] x) => (y) { a = Transpose(x)  y = Relu(a) }",
        "guard",
    ),
    "sink_transposes: Softmax between": (
        "sink_transposes",
        "(float[N,3,4] x) => (y) { a = Transpose(x)  s = Softmax(a)  y = Transpose(s) }",
        None,
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
