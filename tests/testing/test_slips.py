"""A beginner's slip in a formula gets a sentence that says what to write."""

import math

import numpy as np
import pytest

import workbench as wb
from tests.oracle import parse
from workbench import Rewrite, Scalar, op, rule, visit
from workbench.testing import assert_fires

SLIPS = [
    (lambda x: np.tanh(x), "Write op.Tanh(x)."),
    (lambda x: math.tanh(x), "Write op.Tanh(x)."),
    (lambda x: math.erf(x / math.sqrt(2)), "op.Erf("),
    (lambda x: np.maximum(x, 0), "Write op.Max(x, ...)."),
    (lambda x: np.mean(x, axis=-1), "Write op.ReduceMean(x, ...)."),
    (lambda x: np.clip(x, 0, 6), "Write op.Clip(x, ...)."),
    (lambda x: x.mean(), "op.ReduceMean(x, ...)"),
    (lambda x: x.T, "op.Transpose(x)"),
    (lambda x: x.shape[0] * x, "Read it in a guard"),
    (lambda x: max(x, 0), "op.Max(x, 0)"),
    (lambda x: x if x > 0 else -x, "op.Where"),
    (lambda x: x ^ 2, "Write x ** 2."),
    (lambda x: x == 0, "op.Equal(x, 0)"),
    (lambda x: x // 2, "op.Floor(x / 2)"),
    (lambda x: x % 2, "op.Mod(x, 2)"),
    (lambda x: round(x), "op.Round(x)"),
    (lambda x: math.floor(x), "op.Floor(x)"),
    (lambda x: (x > 0) & (x < 1), "op.And("),
    (lambda x: op.tanh(x), "Did you mean 'Tanh'"),
]


@pytest.mark.parametrize(("formula", "advice"), SLIPS)
def test_a_slip_in_a_pattern(formula, advice):
    with pytest.raises((wb.RuleError, AttributeError)) as caught:
        rule(lambda x: Rewrite(find=op.Relu(formula(x)), replace=x))
    assert advice in str(caught.value)


MODEL = parse("g (float[N] x) => (float[N] y) <float k = {2}> { m = Mul(x, k)  y = Tanh(m) }")


@pytest.mark.parametrize("answer", [lambda x: np.tanh(x), lambda x: math.tanh(x)])
def test_a_slip_with_a_matched_value(answer):
    with pytest.raises(wb.RuleError, match=r"Write op.Tanh\(m\)"):
        wb.Session(MODEL, [visit("Tanh")(lambda node: answer(node.input))]).propose()


def test_matched_values_have_the_arithmetic_of_variables():
    @rule
    def by_sigmoid(x, k: Scalar):
        return Rewrite(op.Tanh(x * k), lambda x, k: 2 * op.Sigmoid(np.float32(2 * k) * x + (x - x) / 4) - 1)

    assert_fires(by_sigmoid, MODEL)
