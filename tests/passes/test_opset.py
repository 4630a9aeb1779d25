"""Raising the opset."""

import numpy as np
import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import graph

IMAGE = "(float[N,2,5,4] x) => (y)"
RESPELLED = {
    "Softmax over several axes": (f"{IMAGE} {{ y = Softmax(x) }}", 11),
    "Softmax of unknown rank": ("(float[] x) => (y) { y = LogSoftmax<axis=0>(x) }", 11),
    "Softmax over the last axis": (f"{IMAGE} {{ y = Softmax<axis=3>(x) }}", 11),
    "Hardmax": (f"{IMAGE} {{ y = Hardmax<axis=2>(x) }}", 11),
    "Upsample": (f'{IMAGE} {{ y = Upsample<mode="linear", scales=[1.0,1.0,2.0,1.5]>(x) }}', 7),
    "nearest Upsample": (f"{IMAGE} {{ y = Upsample(x, [1.0, 1.0, 1.7, 3.0]) }}", 9),
    "linear Resize": (f'{IMAGE} {{ y = Resize<mode="linear">(x, [1.0, 1.0, 0.6, 2.0]) }}', 10),
    "nearest Resize": (f"{IMAGE} {{ y = Resize(x, [1.0, 1.0, 1.5, 2.0]) }}", 10),
    "Resize to sizes": ("(float[1,1,4] x, float[0] E) => (y) { y = Resize(x, E, E, [1, 1, 7]) }", 11),
    "Clip in float16": ("(float16[N,4] x) => (y) { y = Clip<min=-0.5>(x) }", 9),
    "Pad in float64": ("(double[N,4] x) => (y) { y = Pad<pads=[0,1,0,1], value=2.0>(x) }", 9),
    "Pad with a value that it ignores": (
        '(float[N,4] x) => (y) { y = Pad<mode="edge", pads=[0,1,0,1], value=2.0>(x) }',
        9,
    ),
    "Slice": (f"{IMAGE} {{ y = Slice<starts=[1], ends=[3], axes=[2]>(x) }}", 9),
    "Split in equal parts": (f"{IMAGE} {{ z, y = Split<axis=3>(x) }}", 11),
    "Split by a list": (f"{IMAGE} {{ z, y = Split<axis=2, split=[2,3]>(x) }}", 11),
    "reductions": (f"{IMAGE} {{ a = ReduceSum<axes=[1]>(x)  b = ReduceMax<axes=[-1]>(a)  y = ReduceMean(b) }}", 11),
    "TopK": (f"{IMAGE} {{ y, i = TopK<k=2>(x) }}", 9),
    "Dropout": (f"{IMAGE} {{ y = Dropout<ratio=0.5>(x) }}", 10),
    "Scatter": ("(float[3] x) => (y) { y = Scatter(x, [1], [5.0]) }", 10),
    "BatchNormalization": (
        "(float[N,2,3] x, float[2] G) => (y) { y = BatchNormalization<spatial=1>(x, G, G, G, G) }",
        7,
    ),
    "pooling": (
        f"{IMAGE} {{ y = AveragePool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x) }}",
        11,
    ),
    "GridSample": ('(float[1,2,5,4] x, float[1,2,2,2] g) => (y) { y = GridSample<mode="bicubic">(x, g) }', 16),
    "DFT": ("(float[1,4,3,1] x) => (y) { y = DFT(x) }", 17),
    "inside a body": (
        """(float[N,2,3] x, bool k) => (y) {
            y = If<then_branch = a () => (float[N,2,3] t) { t = Softmax(x) },
                   else_branch = b () => (float[N,1,3] t) { t = ReduceSum<axes=[1]>(x) }>(k)
        }""",
        11,
    ),
}
KEPT = {
    "a nearest Resize that shrinks": (f"{IMAGE} {{ y = Resize(x, [1.0, 1.0, 0.6, 0.6]) }}", 10),
    "a Dropout's mask": ("(float[N] x) => (y, mask) { y, mask = Dropout(x) }", 10),
    "a random operator would lose its kernel": ("(float[N] x) => (y) { y = RandomNormalLike(x) }", 18),
}


def raised(model, opset):
    with wb.Session(model, [], opset=opset, check="off") as session:
        return session.model, [blocker.kind for site in session.explain().sites for blocker in site.blockers]


@pytest.mark.parametrize("wanted", [13, 18, 23])
@pytest.mark.parametrize("case", RESPELLED)
def test_operators_keep_their_meaning(case, wanted):
    model, feeds = graph(*RESPELLED[case])
    result, blockers = raised(model, wanted)
    assert (result.opset_import[0].version, blockers) == (max(wanted, RESPELLED[case][1]), [])
    oracle.assert_stands_in(model, result, feeds)


def test_softmax_of_an_empty_tensor_keeps_its_shape():
    model, feeds = graph("(float[2,4,0] x) => (y) { y = Softmax(x) }", 11)
    result, _ = raised(model, 20)
    assert "Reshape" in oracle.ops(result)
    oracle.assert_stands_in(model, result, feeds)


def test_a_default_that_changed_is_written_out():
    model, feeds = graph(f"{IMAGE} {{ y = RoiAlign(x, [[0.0, 0.5, 3.0, 3.0]], [0]) }}", 10)
    result, _ = raised(model, 18)
    assert [attribute.s for attribute in result.graph.node[0].attribute] == [b"output_half_pixel"]
    oracle.assert_stands_in(model, result, feeds)


@pytest.mark.parametrize("case", KEPT)
def test_the_opset_stays_and_a_blocker_says_why(case):
    model, _ = graph(*KEPT[case])
    assert raised(model, 23) == (model, ["opset"])


def test_local_functions_come_along():
    model = oracle.parse("""<ir_version: 8, opset_import: ["": 11, "local": 1]>
        g (float[2,3] x) => (float[2,1] y) { y = local.Total(x) }
        <domain: "local", opset_import: ["": 11]> Total (x) => (y) { r = Relu(x)  y = ReduceSum<axes=[1]>(r) }""")
    result, _ = raised(model, 20)
    assert [function.opset_import[0].version for function in result.functions] == [20]
    oracle.assert_stands_in(model, result, {"x": np.arange(6, dtype=np.float32).reshape(2, 3) - 2})


def test_a_function_whose_conversion_needs_its_types_keeps_the_opset():
    model = oracle.parse("""<ir_version: 8, opset_import: ["": 11, "local": 1]>
        g (float[2,3,2] x) => (float[2,3,2] y) { y = local.Soft(x) }
        <domain: "local", opset_import: ["": 11]> Soft (x) => (y) { y = Softmax(x) }""")
    assert raised(model, 20) == (model, ["opset"])


def test_initializers_of_ir_version_3_stay_constants():
    model = oracle.parse("""<ir_version: 3, opset_import: ["": 8]>
        g (float[2] x, float k) => (float[1,2] y) <float k = {2}> { a = Mul(x, k)  y = Unsqueeze<axes=[0]>(a) }""")
    result, _ = raised(model, 20)
    assert [info.name for info in result.graph.input] == ["x"]
    oracle.assert_stands_in(model, result, {"x": np.ones(2, np.float32)})


def test_an_opset_that_does_not_exist_is_refused():
    with pytest.raises(wb.WorkbenchError, match="no opset 999"):
        wb.Session(graph(*KEPT["a Dropout's mask"])[0], opset=999)


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (13, '(float[N,4] x) => (y, z) { y, z = Split<axis=1>(x, "") }'),
        (10, "(float16[N] x) => (y) { a = Abs(x)  i = Div(a, 0.0)  y = Clip<min=0.0>(i) }"),
    ],
)
def test_what_is_left_out_keeps_its_meaning(opset, text):
    model, feeds = graph(text, opset)
    result = wb.Session(model, [], opset=23, check="off").model
    assert result.opset_import[0].version == 23
    oracle.assert_stands_in(model, result, feeds)
