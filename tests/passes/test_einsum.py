"""Einsum nodes that are matrix products."""

from tests.passes.cases import table_tests

FIRES = {
    "einsum_to_matmul: in order": (
        "einsum_to_matmul",
        '(float[N,3,4] a, float[N,4,2] b) => (y) { y = Einsum<equation="bij, bjk -> bik">(a, b) }',
        "MatMul(a, b)",
    ),
    "einsum_to_matmul: the operands swapped": (
        "einsum_to_matmul",
        '(float[3,4] a, float[4,2] b) => (y) { y = Einsum<equation="jk,ij->ik">(b, a) }',
        "MatMul(a, b)",
    ),
    "einsum_to_matmul: attention": (
        "merge_transposes attention einsum_to_matmul",
        """(float[N,3,2,4] q, float[N,3,2,4] k, float[N,3,2,4] v) => (y) {
            s = Einsum<equation="aecd,abcd->acbe">(k, q)  p = Softmax(s)
            y = Einsum<equation="acbe,aecd->abcd">(p, v)
        }""",
        "Transpose(Attention(Transpose(q), Transpose(k), Transpose(v)))",
        23,
    ),
}

NEAR_MISSES = {
    "einsum_to_matmul: Transposes that nothing takes up": (
        "einsum_to_matmul",
        """(float[N,3,2,4] q, float[N,3,2,4] k, float[N,3,2,4] v) => (y) {
            s = Einsum<equation="aecd,abcd->acbe">(k, q)  p = Softmax(s)
            y = Einsum<equation="acbe,aecd->abcd">(p, v)
        }""",
        "guard",
    ),
    "einsum_to_matmul: a summed axis that broadcasts": (
        "einsum_to_matmul",
        '(float[3,1] a, float[4,2] b) => (y) { y = Einsum<equation="ij,jk->ik">(a, b) }',
        None,
    ),
    "einsum_to_matmul: a diagonal": (
        "einsum_to_matmul",
        '(float[3,3] a, float[3,2] b) => (y) { y = Einsum<equation="ii,ik->k">(a, b) }',
        None,
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
