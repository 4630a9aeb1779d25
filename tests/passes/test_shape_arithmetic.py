"""Shape arithmetic."""

from tests.passes.cases import formula, optimised, table_tests

FIRES = {
    "fold_shapes: a static size": ("fold_shapes", "(float[N,4] x) => (y) { s = Shape(x)  y = Gather(s, -1) }", "c"),
    "fold_shapes: start and end": ("fold_shapes", "(float[N,3,4] x) => (y) { y = Shape<start=-2, end=2>(x) }", "c"),
    "fold_shapes: a size that is never -1": (
        "fold_shapes",
        "(float[N,4] x) => (y) { s = Shape(x)  y = Equal(s, -1) }",
        "c",
    ),
    "merge_sizes: one axis of two tensors": (
        "merge_sizes",
        "(float[N,4] x, float[N,3] z) => (y) { a = Shape<end=1>(x)  b = Shape<end=1>(z)  y = Concat<axis=0>(a, b) }",
        "Concat(Shape(x), Shape(x))",
    ),
    "simplify_sizes: one Gather for the list": (
        "simplify_sizes",
        """(float[N,M] x) => (y) {
            s = Shape(x)  n = Gather(s, 0)  m = Gather(s, 1)  a = Unsqueeze(n, [0])  b = Unsqueeze(m, [0])
            y = Concat<axis=0>(b, a)
        }""",
        "Gather(Shape(x), c)",
    ),
    "remove_size_limit: the Reshape needs all of n": (
        "remove_size_limit",
        """(float[N,4] x) => (y) {
            n = Shape<end=1>(x)  m = Min(n, [64])  t = Concat<axis=0>([4], m)  y = Reshape(x, t)
        }""",
        "Reshape(x, Concat(c, Shape(x)))",
    ),
}

NEAR_MISSES = {
    "fold_shapes: a dynamic size": ("fold_shapes", "(float[N,4] x) => (y) { s = Shape(x)  y = Gather(s, 0) }", "shape"),
    "fold_shapes: a size that depends on the data": (
        "fold_shapes",
        "(float[N,4] x) => (y) { i = NonZero(x)  y = Shape(i) }",
        "shape",
    ),
    "merge_sizes: axes without names": (
        "merge_sizes",
        "(float[?,4] x, float[?,4] z) => (y) { a = Shape(x)  b = Shape(z)  y = Concat<axis=0>(a, b) }",
        None,
    ),
    "remove_size_limit: -1 may take the rest": (
        "remove_size_limit",
        """(float[N,4] x) => (y) {
            n = Shape<end=1>(x)  m = Min(n, [2])  t = Concat<axis=0>([-1], m)  y = Reshape(x, t)
        }""",
        None,
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


def test_bodies_that_use_one_name_do_not_share_its_size():
    def found(data):
        branch = f"() => (int64[1,?] t) {{ t = NonZero({data}) }}"
        return f"If<then_branch = a {branch}, else_branch = b {branch}>(k)"

    text = f"""(float[N] x, bool k) => (y) {{
        z = Sub(x, x)  p = {found("x")}  q = {found("z")}  a = Shape(p)  b = Shape(q)  y = Sub(a, b)
    }}"""
    assert formula(optimised(None, text)).count("Shape(") == 2
