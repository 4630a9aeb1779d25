"""The ways in which exporters spell layer and RMS normalisation, other than the textbook's.

Each names its first mean `mean`, and the result of a Cast to a wider type `wide`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from workbench.rules.terms import Term, either, op

Mean: TypeAlias = Callable[[Term], Term]


def reduce_mean(axes: Term) -> Mean:
    return lambda t: op.ReduceMean(t, axes=axes, keepdims=1)


def means(axes: Term, kernel: Term, pads: Term, auto_pad: Term) -> list[Mean]:
    """A mean as a reduction, and as the poolings that converters for mobile runtimes write."""
    return [
        reduce_mean(axes),
        op.GlobalAveragePool,
        lambda t: op.AveragePool(t, kernel_shape=kernel, pads=pads, auto_pad=auto_pad),
    ]


def sqrt(radicand: Term) -> Term:
    return either(op.Sqrt(radicand), radicand**0.5)


def other_layer_norms(mean: Mean, x: Term, epsilon: Term, scale: Term, bias: Term) -> list[Term]:
    centre = mean(x).named("mean")
    d = x - centre
    shifted, raw = mean(d**2) - mean(d) ** 2, mean(x**2) - centre**2
    differences = [op.Max(shifted, 0), shifted, op.Max(raw, 0), raw]
    variance = either(mean(d**2), *differences)

    keras_and_flax = d / sqrt(either(*differences) + epsilon) * scale + bias
    torch_var = d / sqrt(mean((x - mean(x)) ** 2) + epsilon) * scale + bias
    by_power = d * (variance + epsilon) ** -0.5 * scale + bias
    factor = (scale / op.Sqrt(variance + epsilon)).named("factor")
    tensorflow = x * factor + either(bias - centre * factor, -centre * factor + bias)

    wide = op.Cast(d).named("wide")
    pytorch_float16 = [normed * scale + bias for normed in _cast_back_early(mean, d, wide, epsilon)]
    pytorch_autocast = op.Cast(either(wide, op.Cast(d)) / op.Sqrt(mean(wide**2) + epsilon) * scale + bias)
    return [keras_and_flax, torch_var, by_power, *pytorch_float16, pytorch_autocast, tensorflow]


def other_rms_norms(mean: Mean, x: Term, epsilon: Term, scale: Term) -> list[Term]:
    def named_mean(t: Term) -> Term:
        return mean(t).named("mean")

    by_power = x * (named_mean(x**2) + epsilon) ** -0.5 * scale

    wide = op.Cast(x).named("wide")
    llama_and_t5 = [normed * scale for normed in _cast_back_early(named_mean, x, wide, epsilon)]
    data, radicand = either(wide, op.Cast(x)), named_mean(wide**2) + epsilon
    gemma = op.Cast(either(data / sqrt(radicand) * scale, data * radicand**-0.5 * scale))
    return [by_power, *llama_and_t5, gemma]


def _cast_back_early(mean: Mean, t: Term, wide: Term, epsilon: Term) -> list[Term]:
    """t over its root mean square, which is computed in a wider type and cast back at any place up to the quotient."""
    square = mean(wide**2)
    radicand, data = square + epsilon, either(wide, op.Cast(t))
    narrow = either(op.Cast(radicand), op.Cast(square) + epsilon)
    return [
        op.Cast(either(data / sqrt(radicand), data * radicand**-0.5)),
        t * op.Cast(either(1 / op.Sqrt(radicand), radicand**-0.5)),
        t / either(op.Cast(op.Sqrt(radicand)), op.Sqrt(narrow)),
        t / op.Sqrt(mean(op.Cast(wide**2)) + epsilon),
    ]
