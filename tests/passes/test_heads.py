"""The heads around an Attention node."""

from tests.passes.cases import table_tests

FIRES = {
    "attention_groups: repeated heads": (
        "attention_groups",
        """(float[1,4,3,2] q, float[1,2,3,2] k) => (y) {
            u = Unsqueeze(k, [2])  e = Expand(u, [1, 2, 2, 3, 2])  r = Reshape(e, [1, 4, 3, 2])
            y = Attention(q, r, r)
        }""",
        "Attention(q, k, k)",
        23,
    ),
    "attention_groups: heads repeated before they are split off": (
        "attention_groups",
        """(float[1,4,3,2] q, float[1,3,2,2] k) => (y) {
            u = Unsqueeze(k, [3])  e = Tile(u, [1, 1, 1, 2, 1])  r = Reshape(e, [1, 3, 4, 2])
            t = Transpose<perm=[0,2,1,3]>(r)  y = Attention(q, t, t)
        }""",
        "Attention(q, Transpose(k), Transpose(k))",
        23,
    ),
    "attention_groups: one Reshape splits the heads and makes room for the copies": (
        "attention_groups",
        """(float[1,4,3,2] q, float[1,3,4] k) => (y) {
            u = Reshape(k, [1, 3, 2, 1, 2])  e = Tile(u, [1, 1, 1, 2, 1])  r = Reshape(e, [1, 3, 4, 2])
            t = Transpose<perm=[0,2,1,3]>(r)  y = Attention(q, t, t)
        }""",
        "Attention(q, Transpose(Squeeze(Reshape(k, c), c)), Transpose(Squeeze(Reshape(k, c), c)))",
        23,
    ),
    "attention_heads: split and joined": (
        "attention_heads",
        """(float[N,S,8] x) => (y) {
            r = Reshape(x, [0, 0, 2, 4])  h = Transpose<perm=[0,2,1,3]>(r)  a = Attention(h, h, h)
            t = Transpose<perm=[0,2,1,3]>(a)  y = Reshape(t, [0, 0, 8])
        }""",
        "Attention(x, x, x)",
        23,
    ),
}

NEAR_MISSES = {
    "attention_groups: heads repeated as a whole": (
        "attention_groups",
        """(float[1,4,3,2] q, float[1,2,3,2] k) => (y) {
            u = Unsqueeze(k, [1])  e = Expand(u, [1, 2, 2, 3, 2])  r = Reshape(e, [1, 4, 3, 2])
            y = Attention(q, r, r)
        }""",
        "guard",
        23,
    ),
    "attention_heads: heads that come apart": (
        "attention_heads",
        "(float[N,2,S,4] h) => (y) { a = Attention(h, h, h)  y = Transpose<perm=[0,2,1,3]>(a) }",
        "guard",
        23,
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
