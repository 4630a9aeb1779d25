import numpy as np
import pytest

import workbench as wb
from tests import oracle
from tests.conversions import anonymous, change, half, static

X = {"x": np.random.default_rng(0).standard_normal((8, 4), np.float32)}
WEIGHTS = ", ".join(map(str, np.linspace(-1, 1, 16) ** 3))
LAYERS = "[one] a = MatMul(x, v) [relu] b = Relu(a) [two] c = MatMul(b, w) [last] y = Tanh(c)"


def graph(body=LAYERS, wrong=None):
    constants = f"float[4,4] v = {{{WEIGHTS}}}, float[4,4] w = {{{WEIGHTS}}}, float low = {{-3e38}}, float zero = {{0}}"
    model = oracle.parse(f"g (float[8,4] x) => (float[8,4] y) <{constants}> {{ {body} }}")
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name == wrong):
        change(tensor, lambda weight: weight * 1.5)
    return model


def compared(a, b):
    return wb.diff(a, b, feeds=X, tolerance=0.05)


@pytest.mark.parametrize(("wrong", "value", "node"), [("v", "a", "one"), ("w", "c", "two")])
def test_a_float16_value_can_be_the_first_and_its_weight_is_named(wrong, value, node):
    second = half(graph(wrong=wrong), keep_io_types=True)
    result = compared(graph(), second)
    assert (result.first_difference.value, result.first_difference.nodes) == (value, (node, node))
    assert [region.summary for region in result.regions] == [f"add 2 Cast; now in float16; other data in {wrong}"]
    assert compared(graph(), anonymous(second)[0]).first_difference.value == value


def test_a_value_before_a_dropped_relu_is_not_compared_with_the_one_after_it():
    second = static(graph(wrong="w"), X)
    assert "Relu" not in oracle.ops(second)
    assert compared(graph(), second).first_difference.nodes == ("two", "two")


def test_a_mask_that_shrank_is_neither_the_first_difference_nor_other_data():
    body = "hide = Less(x, zero) m = Where(hide, low, zero) a = MatMul(x, v) s = Add(a, m) y = Softmax<axis=0>(s)"
    result = compared(graph(body), half(graph(body, "v"), keep_io_types=True))
    assert result.first_difference.value == "a" and "low" not in "".join(region.summary for region in result.regions)
