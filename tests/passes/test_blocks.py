"""SpaceToDepth, DepthToSpace, and the dilated convolution that is written with them."""

import pytest

from tests.passes.cases import fires, table_tests


def shuffle(shape, split, perm, join, after="y = Neg(j)"):
    return f"""(float{shape} x, float[2,12,1,1] W) => (y) {{
        b = Reshape(x, {split})  t = Transpose<perm={perm}>(b)  j = Reshape(t, {join})  {after}
    }}"""


def focus(order, shape="[N,3,4,6]", end=2**40, block=2, after="y = Neg(j)"):
    slices = (
        f"p{n} = Slice(x, [{i}, {j}], [{end}, {end}], [2, -1], [{block}, {block}])" for n, (i, j) in enumerate(order)
    )
    names = ", ".join(f"p{n}" for n in range(len(order)))
    return f"(float{shape} x, float[2,12,1,1] W) => (y) {{ {'  '.join(slices)}  j = Concat<axis=1>({names})  {after} }}"


def dilated(conv="Conv", mode="DCR"):
    return f"""(float[2,N,12,12] x, float[3,2,3,2] W, float[3] B) => (y) {{
        s = SpaceToDepth<blocksize=2>(x)  t = Transpose<perm=[1,0,2,3]>(s)  c = {conv}(t, W, B)
        u = Transpose<perm=[1,0,2,3]>(c)  y = DepthToSpace<blocksize=2, mode="{mode}">(u)
    }}"""


ROWS, YOLO, CONV = ["00", "01", "10", "11"], ["00", "10", "01", "11"], "y = Conv(j, W)"
DCR, CRD, DOWN, UNSHUFFLE = [0, 3, 4, 1, 5, 2], [0, 1, 4, 2, 5, 3], [0, 3, 5, 1, 2, 4], [0, 1, 3, 5, 2, 4]
TILED = "[N,3,4,6]", [0, 3, 2, 2, 3, 2]

FIRES = {
    "depth_to_space: DCR": (
        "depth_to_space",
        shuffle("[N,12,2,5]", [0, 2, 2, 3, 2, 5], DCR, [0, 3, 4, 10]),
        "Neg(DepthToSpace(x))",
    ),
    "depth_to_space: CRD": (
        "depth_to_space",
        shuffle("[N,18,2,5]", [-1, 2, 3, 3, 2, 5], CRD, [-1, 2, 6, 15]),
        "Neg(DepthToSpace(x))",
    ),
    "space_to_depth: the definition": ("space_to_depth", shuffle(*TILED, DOWN, [0, 12, 2, 3]), "Neg(SpaceToDepth(x))"),
    "space_to_depth: PyTorch's order at opset 28": (
        "space_to_depth",
        shuffle(*TILED, UNSHUFFLE, [0, 12, 2, 3]),
        "Neg(SpaceToDepth(x))",
        28,
    ),
    "space_to_depth: PyTorch's order before a Conv": (
        None,
        shuffle(*TILED, UNSHUFFLE, [0, 12, 2, 3], CONV),
        "Conv(SpaceToDepth(x), c)",
    ),
    "slices_to_depth: row by row": ("slices_to_depth", focus(ROWS), "Neg(SpaceToDepth(x))"),
    "slices_to_depth: blocks of three": (
        "slices_to_depth",
        focus([(i, j) for i in range(3) for j in range(3)], "[N,M,3,6]", 6, 3),
        "Neg(SpaceToDepth(x))",
    ),
    "slices_to_depth: YOLO's order": ("slices_to_depth", focus(YOLO), "Neg(Gather(SpaceToDepth(x), c))"),
    "slices_to_depth: one axis at a time, before a Conv": (
        None,
        """(float[N,3,4,6] x, float[2,12,1,1] W) => (y) {
            e = Slice(x, [0], [9], [2], [2])  o = Slice(x, [1], [9], [2], [2])
            a = Slice(e, [0], [9], [3], [2])  b = Slice(o, [0], [9], [3], [2])
            c = Slice(e, [1], [9], [3], [2])  d = Slice(o, [1], [9], [3], [2])
            j = Concat<axis=1>(a, b, c, d)  y = Conv(j, W)
        }""",
        "Conv(SpaceToDepth(x), c)",
    ),
    "dilated_conv: with pads and dilations of its own": (
        "dilated_conv",
        dilated("Conv<pads=[1,0,2,1], dilations=[2,1]>"),
        "Transpose(Conv(Transpose(x), c, c))",
    ),
}

NEAR_MISSES = {
    "depth_to_space: blocks that are not square": (
        "depth_to_space",
        shuffle("[N,12,2,2]", [0, 2, 2, 3, 2, 2], CRD, [0, 2, 4, 6]),
        "shape",
    ),
    "depth_to_space: height and width change places": (
        "depth_to_space",
        shuffle("[N,4,2,3]", [0, 1, 2, 2, 3, 2], CRD, [0, 1, 4, 6]),
        "shape",
    ),
    "depth_to_space: another result": (
        "depth_to_space",
        shuffle("[N,4,2,3]", [0, 1, 2, 2, 2, 3], CRD, [0, 1, 6, 4]),
        "shape",
    ),
    "space_to_depth: blocks that do not tile": (
        "space_to_depth",
        shuffle("[N,3,6,4]", TILED[1], DOWN, [0, 12, 2, 3]),
        "shape",
    ),
    "space_to_depth: PyTorch's order": ("space_to_depth", shuffle(*TILED, UNSHUFFLE, [0, 12, 2, 3]), "opset"),
    "slices_to_depth: one place twice": ("slices_to_depth", focus(["00", "01", "10", "10"]), "wiring"),
    "slices_to_depth: a part of the image": ("slices_to_depth", focus(ROWS, end=4), "attribute"),
    "slices_to_depth: an end that a dynamic size may pass": (
        "slices_to_depth",
        focus(ROWS, "[N,3,H,6]", 6),
        "attribute",
    ),
    "slices_to_depth: dynamic channels to reorder": ("slices_to_depth", focus(YOLO, "[N,M,4,6]"), "shape"),
    "dilated_conv: strides": ("dilated_conv", dilated("Conv<strides=[2,1]>"), "attribute"),
    "dilated_conv: computed padding": ("dilated_conv", dilated('Conv<auto_pad="SAME_UPPER">'), "attribute"),
    "dilated_conv: another order of the samples": ("dilated_conv", dilated(mode="CRD"), "attribute"),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


@pytest.mark.parametrize(
    ("shape", "pads", "first", "last", "crop", "expected"),
    [
        ("[N,2,7,7]", [0, 0, 2, 2, 0, 0, 3, 3], [1, 0, 2, 3], [1, 0, 2, 3], [2, 3], "Conv(x, c)"),
        ("[N,7,7,2]", [0, 2, 2, 0, 0, 3, 3, 0], [3, 0, 1, 2], [1, 2, 3, 0], [1, 2], "Transpose(Conv(Transpose(x), c))"),
    ],
)
def test_a_dilated_conv_takes_in_its_pad_and_its_crop(shape, pads, first, last, crop, expected):
    text = f"""(float{shape} x, float[3,2,3,3] W) => (y) {{
        p = Pad(x, {pads})  a = Transpose<perm={first}>(p)  s = SpaceToDepth<blocksize=2>(a)
        t = Transpose<perm=[1,0,2,3]>(s)  c = Conv(t, W)  u = Transpose<perm=[1,0,2,3]>(c)
        d = DepthToSpace<blocksize=2>(u)  b = Transpose<perm={last}>(d)  y = Slice(b, [0, 0], [7, 7], {crop})
    }}"""
    fires(None, text, expected, 13)
