import copy
import json
import math
import random

import numpy as np
import onnx
import pytest

import workbench as wb
from tests import conversions, oracle
from tests.conversions import anonymous, change, half, static, weighted_nodes

FAULTS = (
    lambda weight: weight * 1.2,
    lambda weight: -weight,
    lambda weight: weight * 1.2,
    lambda weight: np.roll(weight, 1),
)
X = {"x": np.random.default_rng(0).standard_normal((8, 4), np.float32)}


def graph(body, constants=""):
    return oracle.parse(f"g (float[8,4] x) => (float[8,4] y) {f'<{constants}>' if constants else ''} {{ {body} }}")


def exported(name):
    path, feed = oracle.export(name)
    return onnx.load(path), feed


def compared(a, b, feed=X):
    return wb.diff(a, b, feeds=feed, tolerance=0.01)


def blamed(result, above=1e-4):
    return [entry.node for entry in result.errors if entry.error > above]


def test_a_planted_fault_ranks_first_in_nine_of_ten_conversions():
    draws, missed, tried = random.Random(0), [], 0
    for name in ("resnet_ts", "keras_cnn_nhwc", "tf_conv1d_gelu", "vit_ts"):
        model, feed = exported(name)
        for kind, convert in conversions.CONVERTERS.items():
            faulty = copy.deepcopy(model)
            node, weight = draws.choice(list(weighted_nodes(faulty)))
            change(weight, draws.choice(FAULTS))
            converted, old_names = convert(faulty, feed), {}
            if tried % 2:
                converted, old_names = anonymous(converted)
            first = compared(model, converted, feed).errors[0].node
            if old_names.get(first, first) not in (node.name, f"{node.name}_quant"):
                missed.append((name, kind, node.name, old_names.get(first, first)))
            tried += 1
    assert len(missed) <= tried // 10, missed


def test_a_node_that_inherits_an_error_is_not_blamed():
    body = "[scale] t = Mul(x, k) [grow] u = Exp(t) [last] y = Mul(u, u)"
    result = compared(graph(body, "float k = {1.5}"), graph(body, "float k = {1.8}"))
    (entry,) = result.errors
    assert (entry.node, entry.op, entry.value, entry.depth) == ("scale", "Mul", "t", 1)
    assert entry.error == pytest.approx(0.2) and entry.factor == pytest.approx(1.2)
    assert result.error_survey.measured[-1].accumulated > 1
    assert (result.error_survey.feeds, result.error_survey.gaps) == ("1 given feed", ())


def test_a_subtraction_is_not_blamed_for_the_rounding_of_its_operands():
    model = graph("t = Add(x, k) u = Sin(x) v = Add(u, k) y = Sub(t, v)", "float k = {1000}")
    result = compared(model, half(model, keep_io_types=True))
    assert result.error_survey.measured[-1].accumulated > 0.1
    assert blamed(result, 1e-3) == []


@pytest.mark.parametrize(
    "wrong",
    ["LeakyRelu<alpha=0.5>(t)", "Identity(t)", "Sigmoid(t)", "Neg(t)"],
)
def test_a_wrong_operator_or_attribute_is_blamed_alone_without_names(wrong):
    body = "t = Sin(x) [act] u = {} v = Mul(u, x) y = Cos(v)"
    second, old_names = anonymous(half(graph(body.format(wrong)), keep_io_types=True))
    result = compared(graph(body.format("LeakyRelu<alpha=0.1>(t)")), second)
    assert [old_names[node] for node in blamed(result, 1e-3)] == ["act"]


def test_two_faults_are_both_found():
    body = "[a] t = Mul(x, p) u = Tanh(t) [b] v = Add(u, q) y = Exp(v)"
    result = compared(graph(body, "float p = {1}, float q = {1}"), graph(body, "float p = {3}, float q = {1.1}"))
    assert blamed(result) == ["a", "b"]


def test_a_scale_that_was_moved_is_no_error():
    body = "t = Mul(x, p) u = Relu(t) v = Neg(u) w = Mul(v, q) y = Tanh(w)"
    assert (
        blamed(compared(graph(body, "float p = {2}, float q = {3}"), graph(body, "float p = {3}, float q = {2}"))) == []
    )


@pytest.mark.parametrize("name", ["bert_ts", "tf_conv1d_gelu_raw"])
def test_fused_and_decomposed_forms_line_up_either_way(name):
    model, feed = exported(name)
    with wb.Session(model, opset=23, check="off") as session:
        session.run()
        fused = session.model
    assert blamed(compared(fused, anonymous(model)[0], feed)) == []
    faulty, old_names = anonymous(fused)
    norm = next(node for node in faulty.graph.node if node.op_type == "LayerNormalization")
    change(next(tensor for tensor in faulty.graph.initializer if tensor.name == norm.input[1]), FAULTS[0])
    assert blamed(compared(model, faulty, feed)) == [norm.name], old_names[norm.name]


def test_a_relu_that_the_quantiser_dropped_is_no_error_and_a_wrong_scale_is_one():
    weights = ", ".join(map(str, np.linspace(-1, 1, 16)))
    model = graph("[dense] t = MatMul(x, w) [relu] u = Relu(t) y = MatMul(u, w)", f"float[4,4] w = {{{weights}}}")
    quantised = static(model, X)
    assert "Relu" not in oracle.ops(quantised)
    assert blamed(compared(model, quantised), 0.03) == []
    change(next(tensor for tensor in quantised.graph.initializer if tensor.name == "u_scale"), lambda scale: scale / 3)
    assert blamed(compared(model, quantised), 0.03) == ["u_QuantizeLinear"]


def test_a_mask_may_shrink_but_not_swallow_the_scores():
    body = "hide = Less(x, low) m = Where(hide, lowest, zero) t = Sin(x) [masked] s = Add(t, m) y = Softmax(s)"
    model = graph(body, "float low = {-1}, float lowest = {-3e38}, float zero = {0}")
    assert blamed(compared(model, half(model, keep_io_types=True)), 1e-3) == []
    quantised = static(model, X, op_types_to_quantize=["Add"])
    assert blamed(compared(model, quantised), 0.03) == ["s_QuantizeLinear"]


@pytest.mark.parametrize(("epsilon", "expected"), [(1e-2, []), (0, ["square"])])
def test_an_underflow_counts_unless_the_next_nodes_absorb_it(epsilon, expected):
    body = "t = Mul(x, small) [square] u = Mul(t, t) v = Add(u, eps) y = Sqrt(v)"
    model = graph(body, f"float small = {{1e-4}}, float eps = {{{epsilon}}}")
    assert blamed(compared(model, half(model, keep_io_types=True)), 0.01) == expected


def test_an_overflow_counts_unless_it_is_clamped():
    for last, expected in (("Min(t, k)", []), ("Sqrt(t)", ["big"])):
        model = graph(f"u = Exp(x) [big] t = Mul(u, k) v = {last} y = Div(v, k)", "float k = {3e4}")
        second = half(model, keep_io_types=True, op_block_list=[], max_finite_val=65504)
        assert blamed(compared(model, second), 0.01) == expected


def test_a_new_nan_is_an_infinite_error_that_json_can_hold():
    result = compared(graph("t = Abs(x) y = Sqrt(t)"), graph("t = Abs(x) [root] y = Sqrt(x)"))
    assert (result.errors[0].node, result.errors[0].error) == ("root", math.inf)
    assert json.loads(json.dumps(result.to_json(), allow_nan=False))["errors"][0]["error"] > 1e300


def test_the_failing_feed_is_used_where_the_samples_show_nothing():
    result = wb.diff(graph("y = Neg(x)"), graph("[cap] t = Min(x, k) y = Neg(t)", "float k = {50}"))
    assert result.errors[0].nodes[0] == "cap"
    assert result.error_survey.feeds == "the feed on which the outputs differ"


def test_a_node_that_cannot_run_is_a_gap_and_the_rest_is_measured():
    second = graph("[odd] t = custom.Sin(x) [wrong] y = Abs(t)")
    second.opset_import.add(domain="custom", version=1)
    result = compared(graph("t = Sin(x) y = Neg(t)"), second)
    (gap,) = result.error_survey.gaps
    assert gap.nodes == ("odd",) and "cannot run it" in gap.reason
    assert blamed(result) == ["wrong"] and "Not measured: odd" in repr(result)


def test_nothing_is_claimed_where_nothing_lines_up_or_runs():
    other_shape = oracle.parse("g (float[8,4] x) => (float[4,8] y) { [flip] y = Transpose(x) }")
    result = compared(graph("y = Neg(x)"), other_shape)
    assert result.errors == [] and result.error_survey.gaps[0].nodes == ("flip",)
    assert "Added error: not measured" in repr(result)
    broken = graph("y = Reshape(x, shape)", "int64[1] shape = {5}")
    assert "Not measured: the whole model: onnxruntime cannot run the first" in repr(
        compared(broken, graph("y = Neg(x)"))
    )


def test_values_that_are_sequences_are_passed_through():
    body = "parts = SplitToSequence<axis=1>(x, widths) t = ConcatFromSequence<axis=1>(parts) [last] y = {}(t)"
    first, second = (graph(body.format(op), "int64[2] widths = {1, 3}") for op in ("Neg", "Abs"))
    result = compared(first, second)
    assert blamed(result) == ["last"] and result.error_survey.gaps == ()


def test_random_results_are_a_gap_and_no_error():
    body = "[noise] t = RandomNormalLike(x) y = {}(t, x)"
    result = compared(graph(body.format("Add")), graph(body.format("Sum")))
    assert result.errors == [] and [str(gap) for gap in result.error_survey.gaps] == ["noise: its results are random"]
