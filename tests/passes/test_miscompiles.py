"""Corners where a pass or a shape rule once changed results with the check off, judged by onnxruntime alone."""

import itertools

import numpy as np
import pytest
from onnx import numpy_helper

import workbench as wb
from tests import oracle
from tests.activations import wrong_facts
from tests.passes.cases import fires, graph, holds_back

SETTINGS = [{}, {"opset": 23}, {"target": "onnxruntime"}]


def assert_sound(model, feeds, passes=None):
    """Every setting keeps the results, and keeps them bit for bit where all its steps are exact."""
    for options in SETTINGS:
        with wb.Session(model, passes, check="off", **options) as session:
            session.run(progress=False)
            exact = all(step.proposal.exact for step in session.history)
            oracle.assert_stands_in(model, session.model, feeds, 0 if exact else 1e-4)


def ramps(*lengths):
    return [{"x": np.arange(1, n + 1, dtype=np.float32).reshape(1, 1, n)} for n in lengths]


def test_a_clip_keeps_its_absent_bound_when_the_batch_is_unflattened():
    text = "(float[2,2,3,4] x) => (y) { a = Reshape(x, [4,3,4])  c = Clip(a, , 0.5)  y = Reshape(c, [2,2,3,4]) }"
    fires("unflatten_batch", text, "Clip(x, _, c)")


def test_a_layer_normalisation_below_its_opset_has_the_standard_defaults():
    model, _ = oracle.trap("skip-layer-norm-default-axis")
    with wb.Session(model, check="off", target="onnxruntime") as session:
        session.run(progress=False)
        (node,) = session.model.graph.node
    assert (node.op_type, node.attribute[0].f) == ("SkipLayerNormalization", pytest.approx(1e-5))


def test_a_mean_of_no_axes_is_not_one_of_all_axes():
    text = """(float[3,4] x) => (y) { m = ReduceMean(x)  d = Sub(x, m)  q = Mul(d, d)
        v = ReduceMean<noop_with_empty_axes=1>(q)  e = Add(v, 0.1)  r = Sqrt(e)  y = Div(d, r) }"""
    holds_back("layer_norm", text, "attribute")


def test_grouped_heads_drop_the_old_head_counts():
    text = """(float[2,4,3,8] q, float[2,2,5,8] x) => (y) { u = Unsqueeze(x, [2])  e = Expand(u, [2,2,2,5,8])
        k = Reshape(e, [2,4,5,8])  y = Attention<q_num_heads=4, kv_num_heads=4>(q, k, k) }"""
    model, feeds = graph(text, 23)
    with wb.Session(model, ["attention_groups"], check="off") as session:
        assert session.run(progress=False).nodes_after == 1
        oracle.assert_stands_in(model, session.model, feeds)


@pytest.mark.parametrize(
    "opset, node",
    [
        (7, "Affine<alpha=2.0, beta=1.0>"),
        (7, "MeanVarianceNormalization<across_channels=1>"),
        (7, "MeanVarianceNormalization"),
        (9, "MeanVarianceNormalization"),
    ],
)
def test_an_old_operator_still_loads_after_raising_the_opset(opset, node):
    assert_sound(*graph(f"(float[2,3,4,4] x) => (y) {{ y = {node}(x) }}", opset))


def test_the_declared_shape_of_an_unknown_operator_is_not_trusted():
    model = oracle.parse("""<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
        g (float[N,4] x) => (int64[2] y) <float[1,1] m> { m = com.microsoft.FusedMatMul<transB=1>(x, x)  y = Shape(m) }
    """)
    assert_sound(model, [{"x": np.ones((3, 4), np.float32)}])


@pytest.mark.parametrize("op", ["MaxPool<", "LpPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
@pytest.mark.parametrize("kernel, stride, pad", [(2, 2, 0), (3, 2, 0), (3, 2, 1), (4, 3, 1), (5, 3, 2)])
def test_a_pooling_of_an_input_shorter_than_its_kernel(op, kernel, stride, pad):
    text = f"""(float[1,1,S] x) => (y, z) {{ r = Relu(x)  p = Pad(r, [0, 0, {pad}, 0, 0, 0])
        y = {op}kernel_shape=[{kernel}], strides=[{stride}]>(p)  z = Shape(y) }}"""
    model, feeds = graph(text, 17)[0], ramps(*range(1, 7))
    assert [value for feed in feeds for value in wrong_facts(model, feed)] == []
    assert_sound(model, feeds)


@pytest.mark.parametrize("kernel, stride, pad", [(2, 2, 0), (3, 2, 1), (3, 3, 0), (4, 3, 1)])
def test_an_average_with_ceil_mode_keeps_its_divisor_at_a_newer_opset(kernel, stride, pad):
    attributes = f"kernel_shape=[{kernel}], strides=[{stride}], pads=[{pad}, {pad}], ceil_mode=1, count_include_pad=1"
    assert_sound(graph(f"(float[1,1,S] x) => (y) {{ y = AveragePool<{attributes}>(x) }}", 17)[0], ramps(*range(1, 7)))


def test_a_pooling_that_cannot_overhang_is_still_raised_and_padded():
    text = """(float[1,1,S] x) => (y) { p = Pad(x, [0, 0, 1, 0, 0, 1])
        y = AveragePool<kernel_shape=[3], strides=[2]>(p) }"""
    with wb.Session(graph(text, 17)[0], check="off", opset=23) as session:
        session.run(progress=False)
        assert (oracle.ops(session.model), session.model.opset_import[0].version) == (["AveragePool"], 23)


def test_a_transposed_convolution_has_the_size_that_it_asks_for():
    text = "(float[1,1,4] x, float[1,1,5] W) => (y) { c = ConvTranspose<output_shape=[2]>(x, W)  y = Shape(c) }"
    assert_sound(*graph(text))


CLIPS = ["Relu({})", "Clip({})", "Clip({}, -0.5)", "Clip({}, , 2.0)", "Max({}, -inf)", "Clip({}, -inf, inf)"]


@pytest.mark.parametrize("first, second", list(itertools.permutations(CLIPS, 2)))
def test_merged_clips_treat_infinities_alike(first, second):
    model, _ = graph(f"(float[N] x) => (y) {{ a = {first.format('x')}  y = {second.format('a')} }}")
    assert_sound(model, [{"x": np.array([-np.inf, -1, 0, 7, np.inf, np.nan], np.float32)}], ["merge_clips"])


EXACT = {
    "a broadcast exponent": ("(float[37,41] x) => (y) { e = Expand(k, [37, 41])  y = Pow(x, e) }", "remove_broadcast"),
    "a sliced Softplus": (
        "(float[37,41] x) => (y) { a = Softplus(x)  y = Slice(a, [3], [38], [1]) }",
        "move_activation",
    ),
}


@pytest.mark.parametrize("case", EXACT)
def test_exact_steps_keep_every_bit(case):
    text, name = EXACT[case]
    model, feeds = graph(text.replace("x) =>", "x, float k) =>"))
    assert_sound(model, [feed | {"k": np.array(3, np.float32)} for feed in feeds], [name])


def test_a_constant_is_cast_to_float16_as_onnxruntime_does_it():
    model = oracle.parse("g () => (float16[1] y) { y = Cast<to=10>(x) }")
    model.graph.initializer.append(numpy_helper.from_array(np.array([1 + 2**-11 + 2**-30]), "x"))
    assert_sound(model, [{}])


def test_zeros_of_both_signs_are_not_one_fill():
    text = """(float[N] x) => (y) { s = Shape(x)
        t = Concat<axis=0>(s, [2])  o = ConstantOfShape<value=float[1]{1}>(t)  m = Mul(o, [0.0, -0.0])
        y = Reciprocal(m) }"""
    assert_sound(*graph(text))
