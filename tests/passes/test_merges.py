"""Two like operators in a row."""

import workbench as wb
from tests import oracle
from tests.passes.cases import table_tests

FIRES = {
    "merge_reshapes: two Reshapes": (
        "merge_reshapes",
        "(float[N,4] x) => (y) { a = Reshape(x, [-1])  y = Reshape(a, [-1, 2]) }",
        "Reshape(x, c)",
    ),
    "merge_reshapes: Squeeze and Unsqueeze cancel": (
        "merge_reshapes",
        "(float[N,1,4] x) => (y) { a = Squeeze(x, [1])  b = Unsqueeze(a, [1])  y = Relu(b) }",
        "Relu(x)",
    ),
    "merge_reshapes: two Unsqueezes": (
        "merge_reshapes",
        "(float[N,M] x) => (y) { a = Unsqueeze(x, [0])  y = Unsqueeze(a, [2]) }",
        "Unsqueeze(x, c)",
    ),
    "merge_reshapes: a 0 that copies a static size": (
        "merge_reshapes",
        "(float[2,6] x) => (y) { a = Reshape(x, [3, 4])  y = Reshape(a, [0, 2, 2]) }",
        "Reshape(x, c)",
    ),
    "merge_casts: there and back": (
        "merge_casts",
        "(int32[N] x) => (y) { a = Cast<to=7>(x)  b = Cast<to=6>(a)  y = Neg(b) }",
        "Neg(x)",
    ),
    "merge_casts: through a wider type": (
        "merge_casts",
        "(bool[N] x) => (y) { a = Cast<to=7>(x)  y = Cast<to=1>(a) }",
        "Cast(x)",
    ),
    "merge_slices: two axes": (
        "merge_slices",
        "(float[N,4] x) => (y) { a = Slice(x, [1], [9], [0])  y = Slice(a, [0], [4], [-1], [2]) }",
        "Slice(x, c, c, c, c)",
    ),
    "merge_slices: one axis": (
        "merge_slices",
        "(float[N,4] x) => (y) { a = Slice(x, [1], [3], [1])  y = Slice(a, [1], [9223372036854775807], [-1]) }",
        "Slice(x, c, c, c)",
    ),
    "merge_slices: as attributes": (
        "merge_slices",
        "(float[N,4] x) => (y) { a = Slice<starts=[1], ends=[9]>(x)  y = Slice<starts=[0,1], ends=[1,3]>(a) }",
        "Slice(x)",
        9,
    ),
    "merge_concats: one axis": (
        "merge_concats",
        "(float[N,4] x) => (y) { a = Concat<axis=1>(x, x)  y = Concat<axis=-1>(a, x) }",
        "Concat(x, x, x)",
    ),
    "merge_expands: the second covers the first": (
        "merge_expands",
        "(float[1,1] x) => (y) { a = Expand(x, [1, 4])  y = Expand(a, [3, 4]) }",
        "Expand(x, c)",
    ),
    "merge_clips: Relu and Clip": (
        "merge_clips",
        "(float[N,4] x) => (y) { a = Relu(x)  y = Clip(a, -1.0, 1.0) }",
        "Clip(x, c, c)",
    ),
    "merge_clips: absent bounds": (
        "merge_clips",
        "(float[N,4] x) => (y) { a = Clip(x, , 1.0)  y = Clip(a, , 0.5) }",
        "Clip(x, _, c)",
    ),
    "merge_clips: ranges that do not overlap": (
        "merge_clips",
        "(float[N,4] x) => (y) { a = Clip(x, 1.0, 2.0)  y = Clip(a, -1.0, 0.0) }",
        "Clip(x, c, c)",
    ),
    "merge_clips: as attributes": (
        "merge_clips",
        "(float[N,4] x) => (y) { a = Relu(x)  y = Clip<max=1.0>(a) }",
        "Clip(x)",
        9,
    ),
    "merge_clips: two Relus": ("merge_clips", "(float[N,4] x) => (y) { a = Relu(x)  y = Relu(a) }", "Relu(x)"),
    "merge_clips: Min and Max": (
        "merge_clips",
        "(float[N,4] x) => (y) { a = Min(x, 1.0)  y = Max(-1.0, a) }",
        "Clip(x, c, c)",
    ),
    "merge_clips: two Max": ("merge_clips", "(float[N,4] x) => (y) { a = Max(x, 1.0)  y = Max(a, 0.5) }", "Max(x, c)"),
}

NEAR_MISSES = {
    "merge_reshapes: a 0 that copies a dynamic size": (
        "merge_reshapes",
        "(float[N,M,4] x) => (y) { a = Unsqueeze(x, [0])  y = Reshape(a, [0, 0, 0, 2, 2]) }",
        "shape",
    ),
    "merge_casts: through float16": (
        "merge_casts",
        "(float[N,4] x) => (y) { a = Cast<to=10>(x)  y = Cast<to=1>(a) }",
        "dtype",
    ),
    "merge_casts: int32 through float32": (
        "merge_casts",
        "(int32[N] x) => (y) { a = Cast<to=1>(x)  y = Cast<to=6>(a) }",
        "dtype",
    ),
    "merge_casts: signed through unsigned": (
        "merge_casts",
        "(int8[N] x) => (y) { a = Cast<to=12>(x)  y = Cast<to=7>(a) }",
        "dtype",
    ),
    "merge_slices: steps along one axis": (
        "merge_slices",
        "(float[N,4] x) => (y) { a = Slice(x, [0], [4], [1], [2])  y = Slice(a, [1], [2], [1]) }",
        "attribute",
    ),
    "merge_slices: a computed bound": (
        "merge_slices",
        "(float[N,4] x, int64[1] n) => (y) { a = Slice(x, n, [4], [1])  y = Slice(a, [1], [2]) }",
        "not_constant",
    ),
    "merge_slices: unknown rank": (
        "merge_slices",
        "(float[] x) => (y) { a = Slice(x, [1], [3], [2])  y = Slice(a, [1], [2], [-1]) }",
        "shape",
    ),
    "merge_slices: a second reader": (
        "merge_slices",
        "(float[N,4] x) => (y, a) { a = Slice(x, [1], [9], [0])  y = Slice(a, [0], [2], [1]) }",
        "escapes",
    ),
    "merge_concats: two axes": (
        "merge_concats",
        "(float[N,4] x) => (y) { a = Concat<axis=1>(x, x)  y = Concat<axis=0>(a, a) }",
        None,
    ),
    "merge_expands: each adds an axis": (
        "merge_expands",
        "(float[1,1] x) => (y) { a = Expand(x, [1, 4])  y = Expand(a, [3, 1]) }",
        "shape",
    ),
    "merge_clips: a computed bound": (
        "merge_clips",
        "(float[N,4] x, float low) => (y) { a = Relu(x)  y = Clip(a, low) }",
        "not_constant",
    ),
    "merge_clips: a bound that raises the rank": (
        "merge_clips",
        "(float[N,4] x) => (y) { a = Relu(x)  y = Min(a, [[[1.0]]]) }",
        "shape",
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


def test_a_bound_is_not_given_a_guessed_type():
    model = oracle.parse("""<ir_version: 10, opset_import: ["": 18, "custom": 1]>
        g (float[2] x) => (float[2] y) { a = custom.Thing(x)  b = Relu(a)  y = Clip(b) }""")
    (site,) = wb.Session(model, ["merge_clips"], check="off").explain().sites
    assert [blocker.kind for blocker in site.blockers] == ["dtype"]
