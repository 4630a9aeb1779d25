"""Defines the respellings that rewrite a whole pattern, such as GELU, in its textbook form."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.graph.nodes import Node, Value
from workbench.ort.repair.attention_rewrites import textbook_attention
from workbench.ort.repair.respellings import WIDE_FLOATS, Respelling
from workbench.passes import catalogue
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Finding
from workbench.rules.protocol import Context
from workbench.rules.rewrite import Rewrite, Rule
from workbench.rules.terms import Operand, Term, op


class _BesideOutsideReaders(Rule):
    """A rule that also fires where an inner value is read from outside. The old nodes stay for that reader."""

    def look(self, node: Node | None, context: Context) -> Finding | None:
        finding = super().look(node, context)
        if finding and {blocker.kind for blocker in finding.blockers} == {Kind.ESCAPES}:
            finding = self.examine(node, context, finding.blockers)
        return finding and replace(finding, proposal=finding.proposal and replace(finding.proposal, waived=()))


def _formula(pattern: str, name: str, condition: str, spelling: Callable[..., Operand | Blocker]) -> Respelling:
    """Return a respelling that matches a shipped rule's pattern and rewrites it in one spelling.

    This does the work of many small respellings at once.
    """
    (shipped,) = catalogue.resolve([pattern])

    @functools.wraps(shipped.function)
    def respelled(**variables: Any) -> Rewrite:
        rewrite: Rewrite = shipped.function(**variables)
        return replace(rewrite, replace=spelling, onnxruntime=None)

    owner = _BesideOutsideReaders(respelled)
    owner.name, owner.doc = name, f"Respell the graph so that {condition}."
    return Respelling(owner, condition, pattern=pattern)


def _erf_term(x: Value) -> Term:
    return op.Erf(op.Div(x, math.sqrt(2))) + 1.0


def _tanh_term(x: Value) -> Term:
    return op.Tanh(op.Add(x, op.Pow(x, np.array(3, x.dtype)) * 0.044715) * math.sqrt(2 / math.pi)) + 1.0


def _normalised(x: Value, centred: bool, epsilon: float) -> Term:
    d: Operand = op.Sub(x, op.ReduceMean(x, axes=[-1])) if centred else x
    return op.Div(d, op.Sqrt(op.ReduceMean(op.Pow(d, np.array(2, x.dtype)), axes=[-1]) + epsilon))


def _norm(centred: bool) -> Callable[..., Operand | Blocker]:
    def textbook(x: Value, mean: Value, epsilon: float, scale: Value | None, bias: Value | None) -> Operand | Blocker:
        shape = x.shape or ()
        if (
            x.element not in WIDE_FLOATS
            or not shape
            or mean.shape != (*shape[:-1], 1)
            or not isinstance(shape[-1], int)
        ):
            return Blocker(Kind.GUARD, None, "float32 or float64 data, normalised over its last axis", "another norm")

        def vector(value: Value | None, neutral: int) -> Operand:
            if value is not None and (value.constant is None or value.shape == shape[-1:]):
                return value
            data = np.array(neutral, x.dtype) if value is None else np.ravel(np.asarray(value.constant))
            return np.broadcast_to(data, np.array(shape[-1:], int).tolist())

        scaled = _normalised(x, centred, epsilon) * vector(scale, 1)
        return scaled + vector(bias, 0) if centred else scaled

    return textbook if centred else lambda x, mean, epsilon, scale: textbook(x, mean, epsilon, scale, None)


def _swish(x: Value, alpha: float) -> Term:
    return op.Mul(x, op.Sigmoid(x if alpha == 1 else op.Mul(x, alpha)))


def formulas() -> Iterator[Respelling]:
    tanh = "tanh((x + 0.044715 * x**3) * sqrt(2 / pi))"
    for pattern, text, term in (("gelu_erf", "erf(x / sqrt(2))", _erf_term), ("gelu_tanh", tanh, _tanh_term)):
        for name, form, spelling in _gelus(term):
            yield _formula(pattern, f"{pattern}_{name}", f"GELU is written as {form.format(text)}", spelling)
    layer = "the norm is written as d / sqrt(mean(d**2) + epsilon) * scale + bias, with d = x - mean(x)"
    rms = "the norm is written as x / sqrt(mean(x**2) + epsilon) * scale"
    for pattern, condition in (("layer_norm", layer), ("rms_norm", rms)):
        yield _formula(pattern, f"{pattern}_textbook", condition, _norm(pattern == "layer_norm"))
    yield _formula("swish", "swish_textbook", "Swish is written as x * sigmoid(x * slope)", _swish)
    attention = "attention is written as softmax(Q @ K.T / sqrt(d) + (1 - mask) * low) @ V"
    yield _formula("attention", "attention_textbook", attention, textbook_attention)


def _gelus(term: Callable[[Value], Term]) -> Iterator[tuple[str, str, Callable[[Value], Term]]]:
    yield "half_first", "(x * 0.5) * ({} + 1)", lambda x: op.Mul(x, 0.5) * term(x)
    yield "half_last", "(x * ({} + 1)) * 0.5", lambda x: op.Mul(x, term(x)) * 0.5
