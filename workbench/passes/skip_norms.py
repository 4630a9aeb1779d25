"""Passes that fuse a residual Add with the normalisation after it, into onnxruntime's own operators."""

from __future__ import annotations

from collections.abc import Callable

from workbench.graph.data import sizes
from workbench.graph.data.facts import show
from workbench.graph.nodes import Value
from workbench.passes.norm_axes import affine_fits, affine_operands, axes_of, casts_only_widen, normalised_axes
from workbench.passes.norm_spellings import other_rms_norms, reduce_mean, sqrt
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.guards import Guard
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Scalar, Term, like, op, together

microsoft = op["com.microsoft"]
#: The place of the optional bias among each operator's inputs.
_BIAS_INPUT = {"com.microsoft.SkipLayerNormalization": 4, "com.microsoft.SkipSimplifiedLayerNormalization": 3}


def _full_and_skip(a: Value, b: Value) -> tuple[Value, Value] | None:
    """Return the addends in the order in which the kernels take them: only the second may lack the batch."""
    for full, skip in ((a, b), (b, a)):
        shape = full.shape or ()
        if len(shape) in (2, 3) and skip.shape in (shape, shape[-2:], (1, *shape[-2:])[-len(shape) :]):
            return full, skip
    return None


def is_residual(a: Value, b: Value) -> bool:
    """A sum of two tensors, and not the Add of a bias."""
    return a.rank not in (0, 1) and b.rank not in (0, 1)


def addends_fit(a: Value, b: Value) -> Blocker | bool:
    expected = "addends of rank 2 or 3 that have one shape, except that one may lack the batch"
    found = f"{show(a.shape)} and {show(b.shape)}"
    return _full_and_skip(a, b) is not None or Blocker(Kind.SHAPE, None, expected, found, a)


def static_last_axis(x: Value, mean: Value) -> Blocker | bool:
    if (axes := axes_of(x, mean)) not in (None, (-1,)):
        return Blocker(Kind.ATTRIBUTE, mean.producer, "the last axis", f"axes={list(axes or ())}")
    is_static = x.shape and isinstance(x.shape[-1], int)
    return bool(is_static) or Blocker(Kind.SHAPE, mean.producer, "a static size for the last axis", show(x.shape), x)


def usual_epsilon(epsilon: float) -> bool:
    """An epsilon that is not negative, since the kernels refuse one."""
    return epsilon >= 0


def _rewrite(find: list[Term], operator: Callable[..., Term], *more: Guard) -> Rewrite:
    """The guards and the replacement for a norm of `x`, the sum of `a` and `b`. A fused norm is its own `mean`."""

    def fused(a: Value, b: Value, x: Value, mean: Value, epsilon: float, scale: Value, bias: Value | None) -> Term:
        return operator(*_full_and_skip(a, b) or (), *affine_operands(x, mean, scale, bias), epsilon=epsilon)

    guards: list[Guard] = [addends_fit, static_last_axis, usual_epsilon, normalised_axes, affine_fits, *more]
    return Rewrite(find, None, only=is_residual, where=guards, onnxruntime=fused)


@rule
def skip_layer_norm(
    a: Term, b: Term, axes: Term, epsilon: Scalar, scale: Term = ABSENT, bias: Term = ABSENT
) -> Rewrite:
    """With target="onnxruntime", fuse a residual Add and the layer normalisation after it into SkipLayerNormalization.

    The operator computes the same sum and normalisation. The rule holds back unless only the last axis is normalised,
    and the addends have rank 2 or 3 and provably one shape, except that one may lack the batch. An Add that has other
    readers stays until `skip_sum` removes it. Other spellings than the textbook's need `layer_norm` first.

    On onnxruntime's CPU provider the operator is slower than the two nodes on long sequences, but onnxruntime makes
    this fusion itself where it can. It is for providers on which each node has a cost, such as CUDA.
    """
    x, mean = (a + b).shared().named("x"), reduce_mean(axes)
    d = x - mean(x).named("mean")
    spellings = [
        op.LayerNormalization(x, scale, bias, epsilon=epsilon).named("mean"),
        d / sqrt(mean(d**2) + epsilon) * scale + bias,
    ]
    return _rewrite(spellings, microsoft.SkipLayerNormalization)


@rule
def skip_rms_norm(a: Term, b: Term, axes: Term, epsilon: Scalar, scale: Term = ABSENT, bias: Term = ABSENT) -> Rewrite:
    """With target="onnxruntime", fuse a residual Add and the RMS normalisation after it into one node, at any opset.

    SkipSimplifiedLayerNormalization computes the same sum and normalisation. The rule holds back where
    `skip_layer_norm` does.

    On onnxruntime's CPU provider the operator is slower than the two nodes on long sequences. It is for decoding one
    token at a time, and for providers on which each node has a cost, such as CUDA.
    """
    x, mean = (a + b).shared().named("x"), reduce_mean(axes)
    spellings = [
        op.RMSNormalization(x, scale, epsilon=epsilon).named("mean"),
        x / sqrt(mean(x**2).named("mean") + epsilon) * scale,
        *other_rms_norms(mean, x, epsilon, scale),
    ]
    return _rewrite(spellings, microsoft.SkipSimplifiedLayerNormalization, casts_only_widen)


@rule
def skip_sum(x: Term, skip: Term) -> Rewrite:
    """Read a residual sum from the fourth output of the skip normalisation that computes it too, and remove the Add.

    A pre-norm block both normalises the sum and passes it on. The pass holds back if the node adds a bias as well, or
    has further outputs already.
    """

    def is_plain(y: Value) -> bool:
        """A node with one output, which adds no bias."""
        node = y.producer
        return node is not None and len(node.results) == 1 and not any(node.inputs[_BIAS_INPUT[node.op] :])

    def keeps_shape(x: Value, skip: Value) -> bool | None:
        """A skip that does not enlarge x, whose shape the node's outputs have."""
        return sizes.fits(skip.shape, x.shape)

    norms = microsoft.one_of("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", called="normalise")
    norm = norms(x, skip, ...)
    fused = like(norm, x, skip)
    return Rewrite(
        together(norm.where(is_plain), op.one_of("Add")(x, skip)), together(fused, fused[3]), where=keeps_shape
    )
