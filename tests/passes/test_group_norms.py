"""Group normalisation."""

import numpy as np

from tests import oracle
from tests.passes.cases import fires, graph, optimised, table_tests

FUSED = "GroupNormalization(x, c, c)"
INSTANCE = "n = InstanceNormalization(g, G, B)"


def means(axes):
    return f"""m = ReduceMean(g, {axes})  d = Sub(g, m)  q = Mul(d, d)  v = ReduceMean(q, {axes})  e = Add(v, 1e-3)
        r = Sqrt(e)  n = Div(d, r)"""


def norm(shape, affine, split="[0, 2, -1]", middle=INSTANCE, join="s", kind="float", inner="[2]"):
    return f"""({kind}{shape} x, {kind}{inner} G, {kind}{inner} B, {kind}{affine} K, {kind}{affine} C) => (y) {{
        g = Reshape(x, {split})  {middle}  s = Shape(x)  j = Reshape(n, {join})  p = Mul(K, j)  y = Add(p, C)
    }}"""


KERAS = """m = ReduceMean(g, [1, 2, 4])  d = Sub(g, m)  q = Mul(d, d)  v = ReduceMean(q, [1, 2, 4])  e = Add(v, 1e-3)
    r = Sqrt(e)  i = Reciprocal(r)  f = Mul(i, G)  a = Mul(g, f)  o = Mul(m, f)  t = Sub(B, o)  n = Add(a, t)"""

FIRES = {
    name: ("group_norm", text, expected, 21)
    for name, (text, expected) in {
        "PyTorch's form, with dynamic sizes": (norm("[N,6,M,S]", "[6,1,1]"), FUSED),
        "rank 2": (norm("[N,6]", "[6]"), FUSED),
        "rank 5, in float16": (norm("[2,4,2,3,2]", "[1,4,1,1,1]", kind="float16"), FUSED),
        "from means": (norm("[N,6,S]", "[6,1]", middle=means("[2]")), FUSED),
        "from means, in float64": (norm("[N,6,S]", "[6,1]", middle=means("[2]"), kind="double"), FUSED),
        "groups in the batch": (norm("[N,6,4]", "[6,1]", "[-1, 3, 4]", means("[1, 2]")), FUSED),
        "a scale before the groups are joined": (
            norm(
                "[N,6,4]",
                "[1]",
                "[0, 2, 3, 4]",
                means("[2, 3]").replace("n = Div(d, r)", "u = Div(d, r)  n = Mul(u, G)"),
                inner="[2,3,1]",
            ),
            FUSED,
        ),
        "the middle is fused already": (
            norm("[N,6,1]", "[6,1]", middle="n = LayerNormalization(g, G)", inner="[3]"),
            FUSED,
        ),
        "Keras's form": (
            norm("[N,2,4,6]", "[6]", "[0, 2, 4, 2, 3]", KERAS, inner="[2,3]"),
            "Transpose(GroupNormalization(Transpose(x), c, c))",
        ),
        "another shape afterwards": (
            norm("[N,6,2,4]", "[6,1]", join="[0, 6, 8]"),
            "GroupNormalization(Reshape(x, c), c, c)",
        ),
        "a scale along the width stays outside": (norm("[N,4,4]", "[4]"), f"Add(Mul(c, {FUSED}), c)"),
    }.items()
}

NEAR_MISSES = {
    "one scale for each group, as at opset 18": ("group_norm", norm("[N,6,S]", "[6,1]"), "opset", 18),
    "groups that cut a channel in two": ("group_norm", norm("[N,3,4]", "[3,1]"), "shape", 21),
    "groups across samples": ("group_norm", norm("[4,6,2]", "[6,1]", "[1, 2, -1]"), "shape", 21),
    "a dynamic number of channels": ("group_norm", norm("[N,M,4]", "[1]"), "shape", 21),
    "a bias for each group of another batch": ("group_norm", norm("[2,2]", "[1]", join="[-1, 4]"), "shape", 21),
    "no elements": ("group_norm", norm("[2,4,0]", "[1]"), "shape", 21),
    "a target that copies the number of groups": (
        "group_norm",
        norm("[N,6,2,4]", "[1]", join="[0, 0, 24]"),
        "shape",
        21,
    ),
    "a scale that varies within a channel": (
        "group_norm",
        norm("[N,6,4]", "[1]", middle="n = LayerNormalization(g, G)", inner="[12]"),
        "shape",
        21,
    ),
    "a layer norm of each token": ("group_norm", norm("[2,3,4]", "[4]", "[6, 4]", means("[1]")), None, 21),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


def test_groups_are_fused_before_their_means_become_a_layer_norm():
    fires(None, norm("[N,6,4]", "[6,1]", middle=means("[2]")), FUSED, 21)


def test_one_channel_in_each_group_of_a_sequence_is_an_instance_norm():
    fires(None, norm("[N,2,S]", "[2,1]"), "InstanceNormalization(x, c, c)", 21)


def test_a_nearly_flat_image_keeps_its_results():
    text = norm("[N,6,8,8]", "[6,1,1]")
    flat = {"x": np.random.default_rng(0).normal(3, 0.02, (2, 6, 8, 8)).astype(np.float32)}
    before, after = (oracle.run(model, flat) for model in (graph(text, 21)[0], optimised("group_norm", text, 21)))
    np.testing.assert_allclose(after, before, atol=3e-4)


def test_a_flat_image_in_float16_gives_the_bias():
    text = norm("[N,4,M,S]", "[4,1,1]", kind="float16")
    result = optimised("group_norm", text, 21)
    flat = [oracle.run(result, {"x": np.full((1, 4, size, size), 10.1, np.float16)})[0] for size in (2, 32)]
    assert np.isfinite(flat[1]).all()
    np.testing.assert_allclose(flat[1][..., :2, :2], flat[0], atol=1e-2)
