"""Rules that fuse an activation function, which an exporter wrote as several nodes, into one operator."""

from __future__ import annotations

import math

from onnx import TensorProto

from workbench.graph.data.dtypes import Array
from workbench.graph.nodes import Node, Value
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Constant, Scalar, Term, either, op

microsoft = op["com.microsoft"]


def _multiplied_out(x: Term, gate: Term) -> list[Term]:
    """The spellings of `0.5 * x * (1 + gate)` with a factor taken into the sum."""
    return [x * (0.5 + 0.5 * gate), 0.5 * x + 0.5 * x * gate]


def single_precision(x: Value) -> bool:
    """Data of at most 32 bits, because the operator's constants are float32."""
    return x.element != TensorProto.DOUBLE


@rule
def gelu_tanh(x: Term) -> Rewrite:
    """Fuse the tanh approximation of GELU into one node.

    The formula is the operator's definition. Its operands may come in any order and grouping, its constants may be
    rounded, the gate may be multiplied out, and x may have other readers. The rule holds back if the exponent is not
    exactly 3, or if a value inside the pattern is read from outside.
    """
    c, k = math.sqrt(2 / math.pi), 0.044715
    arguments = [c * (x + k * x**3), c * x * (1 + k * x**2), c * x + c * k * x**3, x * (c + c * k * x**2)]
    multiplied_out = _multiplied_out(x, op.Tanh(either(*arguments)))

    def fast(x: Value) -> Term:
        """Use FastGelu where possible. It rejects a scalar input, and its constants have only 32 bits."""
        return microsoft.FastGelu(x) if x.rank and x.element != TensorProto.DOUBLE else op.Gelu(x, approximate="tanh")

    return Rewrite(
        find=[*(0.5 * x * (1 + op.Tanh(argument)) for argument in arguments), *multiplied_out],
        replace=op.Gelu(x, approximate="tanh"),
        onnxruntime=fast,
        opset=20,
    )


@rule
def gelu_erf(x: Term) -> Rewrite:
    """Fuse the exact GELU into one node.

    The formula is the operator's definition. x may be divided by the square root of 2 or multiplied by its inverse, and
    the factors may be grouped in any way or multiplied out. The rule holds back if a value inside the pattern is read
    from outside.
    """
    gate = op.Erf(x / math.sqrt(2))
    return Rewrite(
        find=[0.5 * x * (1 + gate), *_multiplied_out(x, gate)],
        replace=op.Gelu(x),
        onnxruntime=microsoft.Gelu(x),
        opset=20,
    )


@rule
def bias_gelu(x: Term, bias: Constant) -> Rewrite:
    """With target="onnxruntime", fuse a bias Add and the GELU after it into BiasGelu, or FastGelu for the tanh form.

    These operators add the bias themselves. The rule holds back unless the bias is a constant that varies only along
    the last axis and is as long as it, and in float64, because their constants have only 32 bits.
    """

    def fits(x: Value, bias: Array) -> bool | None:
        """A bias as long as the last axis."""
        return bias.shape[-1:] == x.shape[-1:] == (bias.size,) and bias.ndim <= len(x.shape) if x.shape else None

    def fused(x: Value, bias: Array, root: Node) -> Term:
        is_tanh = root.op == "com.microsoft.FastGelu" or root.attributes.get("approximate") == "tanh"
        return microsoft.FastGelu(x, bias.ravel()) if is_tanh else microsoft.BiasGelu(x, bias.ravel())

    return Rewrite(
        find=[op.Gelu(x + bias), microsoft.Gelu(x + bias), microsoft.FastGelu(x + bias)],
        where=[fits, single_precision],
        replace=None,
        onnxruntime=fused,
    )


@rule
def hard_swish(x: Term) -> Rewrite:
    """Fuse `x * HardSigmoid(x)` or `x * Clip(x + 3, 0, 6) / 6` into HardSwish.

    Both formulas are the operator's definition. The rule holds back for any other slope, offset or bounds.
    """
    return Rewrite(
        find=[x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5), x * op.Clip(x + 3, min=0.0, max=6.0) / 6],
        replace=op.HardSwish(x),
    )


@rule
def hard_sigmoid(x: Term, alpha: Scalar, beta: Scalar, factor: Term = ABSENT) -> Rewrite:
    """Fuse `Clip(x + 3, 0, 6) / 6` or `Clip(alpha * x + beta, 0, 1)` into HardSigmoid.

    Both formulas are the operator's definition. The product may have one more factor, such as the x of a HardSwish at
    an opset without that operator. The rule holds back in float64, because the operator's attributes have only 32 bits.
    """

    def fused(x: Value, alpha: float | None, beta: float | None, factor: Value | None) -> Term:
        result = op.HardSigmoid(x, alpha=1 / 6 if alpha is None else alpha, beta=0.5 if beta is None else beta)
        return result if factor is None else factor * result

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

    That is the operator's definition. It holds back below opset 24, and where an inner value is read from outside. With
    target="onnxruntime" it writes QuickGelu, which is the same function, at any opset.

    On onnxruntime's CPU provider Swish takes 1.5 to 2.4 times as long as the nodes that it replaces. It is for runtimes
    and compilers that have a kernel for it. For the CPU, skip the pass or choose that target.
    """
    return Rewrite(
        find=x * op.Sigmoid(alpha * x),
        replace=op.Swish(x, alpha=alpha),
        onnxruntime=microsoft.QuickGelu(x, alpha=alpha),
    )
