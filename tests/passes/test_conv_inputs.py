"""Scales, shifts and permutations of the channels before a Conv."""

from tests.passes.cases import table_tests


def before(first, conv="Conv(s, W)", x="[N,4,5]", k="[4,1]", w="[6,4,3]", kind="float", outputs="y"):
    weights = f"{kind}{k} K, {kind}{w} W, {kind}[6] B, {kind}[4] G"
    return f"({kind}{x} x, {weights}) => ({outputs}) {{ {first}  y = {conv} }}"


MUL, SUB, NORM = "s = Mul(K, x)", "s = Sub(x, K)", "s = BatchNormalization(x, G, G, G, G)"
PADDED, GROUPED, ORDER = "Conv<pads=[1,1]>(s, W)", "Conv<group=2>(s, W, B)", "s = Gather<axis=1>(x, [2, 0, -1, 1])"
SHARED = "Conv(s, W)  z = Conv(x, W)"

FIRES = {
    "scale_conv: with padding": ("scale_conv", before(MUL, PADDED), "Conv(x, c)"),
    "scale_conv: a Div, and groups": ("scale_conv", before("s = Div(x, K)", GROUPED, w="[6,2,3]"), "Conv(x, c, c)"),
    "scale_conv: channels last": (
        "scale_conv",
        before("m = Mul(x, K)  s = Transpose<perm=[0,2,1]>(m)", x="[N,5,4]", k="[4]"),
        "Conv(Transpose(x), c)",
    ),
    "shift_conv: groups": ("shift_conv", before(SUB, GROUPED, w="[6,2,3]"), "Conv(x, c, c)"),
    "shift_conv: an image's normalisation": (
        None,
        before("a = Div(x, 255.0)  b = Sub(a, K)  s = Div(b, K)"),
        "Conv(x, c, c)",
    ),
    "bn_conv: groups": ("bn_conv", before(NORM, GROUPED, w="[6,2,3]"), "Conv(x, c, c)"),
    "gather_conv: a permutation": ("gather_conv", before(ORDER, PADDED), "Conv(x, c)"),
}

NEAR_MISSES = {
    "scale_conv: along the width": ("scale_conv", before(MUL, x="[N,4,4]", k="[4]"), "shape"),
    "scale_conv: a scale that makes the channels": ("scale_conv", before(MUL, x="[N,1,5]"), "shape"),
    "scale_conv: a scale that makes the batch": ("scale_conv", before(MUL, x="[4,5]", k="[1,1,1]"), "shape"),
    "scale_conv: the constant is divided": ("scale_conv", before("s = Div(K, x)"), None),
    "scale_conv: shared weights": ("scale_conv", before(MUL, SHARED, outputs="y, z"), "guard"),
    "scale_conv: the half of a GELU": ("scale_conv", before("e = Erf(x)  p = Mul(x, e)  s = Mul(p, 0.5)"), "guard"),
    "scale_conv: weights that overflow": ("scale_conv", before("s = Div(x, 1e-6)", kind="float16"), "dtype"),
    "shift_conv: padding": ("shift_conv", before(SUB, PADDED), "attribute"),
    "shift_conv: computed padding": ("shift_conv", before(SUB, 'Conv<auto_pad="SAME_LOWER">(s, W)'), "attribute"),
    "shift_conv: float16": ("shift_conv", before(SUB, kind="float16"), "dtype"),
    "shift_conv: a large shift": ("shift_conv", before("s = Sub(x, 1e4)"), "constant"),
    "bn_conv: padding": ("bn_conv", before(NORM, PADDED), "attribute"),
    "bn_conv: shared weights": ("bn_conv", before(NORM, SHARED, outputs="y, z"), "guard"),
    "bn_conv: a large mean": (
        "bn_conv",
        before("s = BatchNormalization(x, G, G, [1e4, 0.0, 0.0, 0.0], G)"),
        "constant",
    ),
    "gather_conv: a channel twice": ("gather_conv", before("s = Gather<axis=1>(x, [0, 1, 3, -1])"), "guard"),
    "gather_conv: some of the channels": (
        "gather_conv",
        before("s = Gather<axis=1>(x, [0, 1, 3, 2])", x="[N,5,5]"),
        "guard",
    ),
    "gather_conv: groups": ("gather_conv", before(ORDER, GROUPED, w="[6,2,3]"), "attribute"),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
