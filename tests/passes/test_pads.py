"""Padding that a convolution or a pooling takes over."""

import pytest

from tests.passes.cases import fires, holds_back, table_tests

FIRES = {
    "pad_conv: adds to the Conv's own": (
        "pad_conv",
        "(float[N,2,5] x, float[4,2,3] W) => (y) { p = Pad(x, [0, 0, 1, 0, 0, 2])  y = Conv<pads=[1,0]>(p, W) }",
        "Conv(x, c)",
    ),
    "pad_conv: with axes": (
        "pad_conv",
        """(float[N,2,5] x, float[4,2,3] W) => (y) {
            p = Pad(x, [1, 2], 0.0, [-1])  y = Conv<auto_pad="VALID">(p, W)
        }""",
        "Conv(x, c)",
    ),
    "pad_conv: as attributes": (
        "pad_conv",
        "(float[N,2,5] x, float[4,2,3] W) => (y) { p = Pad<pads=[0,0,1,0,0,1]>(x)  y = Conv(p, W) }",
        "Conv(x, c)",
        9,
    ),
    "pad_pool: an average": (
        "pad_pool",
        "(float[N,2,5] x) => (y) { p = Pad(x, [0, 0, 1, 0, 0, 1])  y = AveragePool<kernel_shape=[3]>(p) }",
        "AveragePool(x)",
    ),
    "pad_pool: a maximum after Relu": (
        "pad_pool",
        "(float[N,2,5] x) => (y) { r = Relu(x)  p = Pad(r, [0, 0, 1, 0, 0, 1])  y = MaxPool<kernel_shape=[3]>(p) }",
        "MaxPool(Relu(x))",
    ),
    "pad_pool: a maximum with -inf": (
        "pad_pool",
        "(float[N,2,5] x) => (y) { p = Pad(x, [0, 0, 1, 0, 0, 1], -inf)  y = MaxPool<kernel_shape=[3]>(p) }",
        "MaxPool(x)",
    ),
}

NEAR_MISSES = {
    "pad_conv: reflecting": (
        "pad_conv",
        '(float[N,2,5] x, float[4,2,3] W) => (y) { p = Pad<mode="reflect">(x, [0, 0, 1, 0, 0, 1])  y = Conv(p, W) }',
        "attribute",
    ),
    "pad_conv: with ones": (
        "pad_conv",
        "(float[N,2,5] x, float[4,2,3] W) => (y) { p = Pad(x, [0, 0, 1, 0, 0, 1], 1.0)  y = Conv(p, W) }",
        "constant",
    ),
    "pad_conv: cropping": (
        "pad_conv",
        "(float[N,2,5] x, float[4,2,3] W) => (y) { p = Pad(x, [0, 0, -1, 0, 0, 1])  y = Conv(p, W) }",
        "attribute",
    ),
    "pad_conv: the batch": (
        "pad_conv",
        "(float[N,2,5] x, float[4,2,3] W) => (y) { p = Pad(x, [1, 0, 0, 0, 0, 0])  y = Conv(p, W) }",
        "attribute",
    ),
    "pad_conv: auto_pad": (
        "pad_conv",
        """(float[N,2,5] x, float[4,2,3] W) => (y) {
            p = Pad(x, [0, 0, 1, 0, 0, 1])  y = Conv<auto_pad="SAME_UPPER">(p, W)
        }""",
        "attribute",
    ),
    "pad_pool: zeros may win": (
        "pad_pool",
        "(float[N,2,5] x) => (y) { p = Pad(x, [0, 0, 1, 0, 0, 1])  y = MaxPool<kernel_shape=[3]>(p) }",
        "constant",
    ),
    "pad_pool: uncounted pads": (
        "pad_pool",
        """(float[N,2,5] x) => (y) {
            p = Pad(x, [0, 0, 1, 0, 0, 1])  y = AveragePool<kernel_shape=[3], pads=[1,1]>(p)
        }""",
        "attribute",
    ),
    "pad_pool: a window of padding alone": (
        "pad_pool",
        "(float[N,2,5] x) => (y) { p = Pad(x, [0, 0, 2, 0, 0, 0])  y = AveragePool<kernel_shape=[2]>(p) }",
        "attribute",
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


CROPPED = "(float[N,2,{}] x, float[3,2,3] W) => (y) {{ c = Conv<pads=[2,2], strides=[{}]>(x, W)  y = Slice(c, {}) }}"


@pytest.mark.parametrize("bounds", ["[0], [-2], [2]", "[0, 1], [3, 7], [1, -1]"])
def test_a_crop_takes_away_padding(bounds):
    fires("crop_conv", CROPPED.format(6, 1, bounds), "Conv(x, c)")


@pytest.mark.parametrize(
    ("length", "stride", "bounds", "kind"),
    [
        (6, 1, "[0], [-3], [2]", "attribute"),
        (6, 2, "[0], [-1], [2]", "attribute"),
        (6, 1, "[0], [-1], [1]", "attribute"),
        (6, 1, "[0], [-1], [2], [2]", "attribute"),
        ("S", 1, "[0], [-2], [2]", "shape"),
    ],
)
def test_another_slice_stays(length, stride, bounds, kind):
    holds_back("crop_conv", CROPPED.format(length, stride, bounds), kind)
