"""Activations that exporters spell out."""

from __future__ import annotations

import math

from onnx import TensorProto

from workbench.graph.data.dtypes import Array
from workbench.graph.nodes import Value
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Constant, Scalar, Term, op

microsoft = op["com.microsoft"]


@rule
def gelu_tanh(x: Term) -> Rewrite:
    """Fuse the tanh approximation of GELU into one node.

    Any order and grouping of the operands will do, and x may have any number of other readers. The constants may be
    rounded, but the exponent is 3 exactly, and no inner value may be read from outside.
    """
    c, k = math.sqrt(2 / math.pi), 0.044715
    arguments = [c * (x + k * x**3), c * x * (1 + k * x**2), c * x + c * k * x**3, x * (c + c * k * x**2)]

    def fast(x: Value) -> Term:
        """FastGelu takes no scalar, and has constants of 32 bits."""
        return microsoft.FastGelu(x) if x.rank and x.element != TensorProto.DOUBLE else op.Gelu(x, approximate="tanh")

    return Rewrite(
        find=[0.5 * x * (1 + op.Tanh(argument)) for argument in arguments],
        replace=op.Gelu(x, approximate="tanh"),
        onnxruntime=fast,
    )


@rule
def gelu_erf(x: Term) -> Rewrite:
    """Fuse the exact GELU into one node.

    x may be divided by the root of 2 or multiplied by its inverse, and the factors may be grouped in any way. It holds
    back where an inner value is read from outside.
    """
    return Rewrite(
        find=0.5 * x * (1 + op.Erf(x / math.sqrt(2))),
        replace=op.Gelu(x),
        onnxruntime=microsoft.Gelu(x),
    )


@rule
def bias_gelu(x: Term, bias: Constant) -> Rewrite:
    """With target="onnxruntime", let its Gelu or FastGelu add the bias that comes before it.

    The bias must be a constant vector as long as the last axis.
    """

    def fits(x: Value, bias: Array) -> bool | None:
        """A bias as long as the last axis."""
        return bias.shape == x.shape[-1:] if x.shape else None

    def fused(x: Value, bias: Array, root: Value) -> Term:
        return microsoft.BiasGelu(x, bias) if root.source("com.microsoft.Gelu") else microsoft.FastGelu(x, bias)

    return Rewrite(find=[microsoft.Gelu(x + bias), microsoft.FastGelu(x + bias)], where=fits, replace=fused)


@rule
def hard_swish(x: Term) -> Rewrite:
    """Fuse `x * HardSigmoid(x)` or `x * Clip(x + 3, 0, 6) / 6` into HardSwish.

    Both are the operator's definition. It holds back for any other slope, offset or bounds.
    """
    return Rewrite(
        find=[x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5), x * op.Clip(x + 3, min=0.0, max=6.0) / 6],
        replace=op.HardSwish(x),
    )


@rule
def hard_sigmoid(x: Term, alpha: Scalar, beta: Scalar, factor: Term = ABSENT) -> Rewrite:
    """Fuse `Clip(x + 3, 0, 6) / 6` or `Clip(alpha * x + beta, 0, 1)` into HardSigmoid.

    Another factor may stand in the product, as x does in a HardSwish at an opset that has none. It holds back in
    float64, since the attributes have 32 bits.
    """

    def fused(x: Value, alpha: float | None, beta: float | None, factor: Value | None) -> Term:
        result = op.HardSigmoid(x, alpha=1 / 6 if alpha is None else alpha, beta=0.5 if beta is None else beta)
        return result if factor is None else factor * result

    def single_precision(x: Value) -> bool:
        """Data of at most 32 bits, which is all that the attributes have."""
        return x.element != TensorProto.DOUBLE

    return Rewrite(
        find=[factor * op.Clip(x + 3, min=0.0, max=6.0) / 6, op.Clip(alpha * x + beta, min=0.0, max=1.0)],
        where=single_precision,
        replace=fused,
    )


@rule
def mish(x: Term) -> Rewrite:
    """Fuse `x * Tanh(Softplus(x))` into Mish.

    That is the operator's definition. It holds back below opset 18, and where an inner value is read from outside.
    """
    return Rewrite(find=x * op.Tanh(op.Softplus(x)), replace=op.Mish(x))


@rule
def swish(x: Term, alpha: Scalar = 1.0) -> Rewrite:
    """Fuse `x * Sigmoid(alpha * x)`, also known as SiLU, into Swish.

    That is the operator's definition. It holds back below opset 24, and where an inner value is read from outside.
    """
    return Rewrite(find=x * op.Sigmoid(alpha * x), replace=op.Swish(x, alpha=alpha))
