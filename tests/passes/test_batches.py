"""Batch and head axes that were joined."""

from tests.passes.cases import table_tests

FIRES = {
    "unflatten_batch: a product": (
        "unflatten_batch",
        """(float[N,2,3,4] q, float[N,2,3,4] k) => (y) {
            a = Reshape(q, [-1, 3, 4])  b = Reshape(k, [-1, 3, 4])  t = Transpose<perm=[0,2,1]>(b)
            p = MatMul(a, t)  s = Softmax(p)  y = Reshape(s, [-1, 2, 3, 3])
        }""",
        "Softmax(MatMul(q, Transpose(k)))",
    ),
    "unflatten_batch: one operand was never parted": (
        "unflatten_batch",
        """(float[2,2,3,4] x, float[4,3,4] z) => (y) {
            a = Reshape(x, [4, 3, 4])  s = Add(a, z)  y = Reshape(s, [2, 2, 3, 4])
        }""",
        "Add(x, Reshape(z, c))",
    ),
}

NEAR_MISSES = {
    "unflatten_batch: Softmax across the stack": (
        "unflatten_batch",
        """(float[N,2,3,4] x) => (y) {
            a = Reshape(x, [-1, 3, 4])  s = Softmax<axis=0>(a)  y = Reshape(s, [-1, 2, 3, 4])
        }""",
        None,
    ),
    "unflatten_batch: more Reshapes": (
        "unflatten_batch",
        """(float[2,2,3,4] x, float[4,3,4] z) => (y, a) {
            a = Reshape(x, [4, 3, 4])  s = Sum(a, z, z)  y = Reshape(s, [2, 2, 3, 4])
        }""",
        "guard",
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
