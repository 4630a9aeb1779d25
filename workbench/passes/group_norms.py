"""The rule that fuses a group normalisation."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import Array
from workbench.graph.data.facts import show
from workbench.graph.nodes import Value
from workbench.graph.operands import maker
from workbench.passes.cast_weights import cast_weights
from workbench.passes.norm_axes import are_last, axes_of, casts_only_widen
from workbench.passes.norm_spellings import other_layer_norms, reduce_mean, sqrt
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Constant, Operand, Scalar, Term, like, op


@dataclass(frozen=True)
class _Groups:
    """How a normalisation between two Reshapes divides the channels of its result."""

    batch: sizes.Dim
    count: int
    channels: int
    are_channels_last: bool

    def per_channel(self, k: Array, shape: sizes.Shape) -> Array | None:
        """Return one number for each channel, or None if k, broadcast to this shape, varies along something else."""
        if k.ndim > len(shape) or not sizes.fits(k.shape, shape):
            return None
        if (k == k.flat[0]).all():
            return np.full(self.channels, k.flat[0], np.float64)
        # The channels, or runs of them, lie along some axes after the batch or at the end.
        for n in range(1, len(shape)) if shape[0] == self.batch else ():
            along = sizes.static(shape[-n:] if self.are_channels_last else shape[1 : n + 1])
            room = along and (along if self.are_channels_last else (*along, *[1] * (len(shape) - n - 1)))
            if not room or not sizes.fits(k.shape, whole := sizes.padded(room, len(shape))):
                continue
            run, rest = divmod(self.channels, math.prod(room))
            if not rest and (run == 1 or not self.are_channels_last):
                return np.repeat(np.broadcast_to(k, sizes.static(whole) or ()).ravel(), run).astype(np.float64)
        return None


def _groups(grouped: Value, mean: Value, restored: Value) -> _Groups | None:
    """Return the groups, if each mean provably covers whole channels of one sample."""
    inner, outer, axes = grouped.shape, restored.shape, axes_of(grouped, mean)
    if not inner or not outer or not axes or len(outer) < 2 or 0 in (*inner, *outer):
        return None
    if are_last(axes):
        count, channels = sizes.exact_quotient(sizes.product(inner[: axes[0]]), outer[0]), outer[1]
    elif axes == (*range(1 - len(inner), -2), -1) and (inner[0], inner[-2] * inner[-1]) == (outer[0], outer[-1]):
        count, channels = inner[-2], outer[-1]
    else:
        return None
    if isinstance(count, int) and isinstance(channels, int) and channels % count == 0:
        return _Groups(outer[0], count, channels, not are_last(axes))
    return None


def _affine(
    groups: _Groups, shape: sizes.Shape, scale: Array | None, bias: Array | None
) -> tuple[Array, Array] | Blocker:
    """Return a scale and a bias for each channel."""
    given = np.ones(()) if scale is None else scale, np.zeros(()) if bias is None else bias
    factor, shift = (groups.per_channel(k, shape) for k in given)
    if factor is None or shift is None:
        found = show(given[factor is not None].shape)
        return Blocker(Kind.SHAPE, None, f"a constant that varies only with the channels of {show(shape)}", found)
    return factor, shift


@rule
def group_norm(
    x: Term,
    split: Term,
    join: Term,
    axes: Term,
    epsilon: Scalar,
    gamma: Constant = ABSENT,
    beta: Constant = ABSENT,
    scale: Constant = ABSENT,
    bias: Constant = ABSENT,
) -> Rewrite:
    """Fuse a group normalisation of any rank into one node.

    The formula is the definition of GroupNormalization: split the channels into groups, normalise each group, and join
    them again. PyTorch writes the middle as an InstanceNormalization. Keras keeps the channels last, which the rule
    wraps in Transposes. It holds back below opset 21, and unless the shapes prove that each group is a fixed number of
    whole channels of one sample. A scale or bias that is not a constant for each channel stays outside the new node.

    The operator's definition takes the variance as `E[x*x] - E[x]^2`, which cancels on a flat image. So the new node
    asks for statistics in float64, also for float16. onnxruntime's CPU provider has no kernel and expands that
    definition, which takes about four times as long as PyTorch's nodes (1.8 times with float32 statistics) and refuses
    an empty image. The fusion is for runtimes and compilers that have a kernel. For the CPU, skip the pass.
    """
    grouped, mean = op.Reshape(x, split).named("grouped"), reduce_mean(axes)
    d = grouped - mean(grouped).named("mean")
    textbook = d / sqrt(mean(d**2) + epsilon) * gamma + beta
    pytorch = op.InstanceNormalization(grouped, gamma, beta, epsilon=epsilon).named("mean")
    half_fused = op.LayerNormalization(grouped, gamma, beta, epsilon=epsilon).named("mean")
    middles = [textbook, pytorch, half_fused, *other_layer_norms(mean, grouped, epsilon, gamma, beta)]

    def is_no_layer_norm(grouped: Value, mean: Value, restored: Value) -> bool:
        """Groups of several channels, or an InstanceNormalization. Anything else is a layer normalisation."""
        if not grouped.source("Reshape") or not restored.source("Reshape"):
            return False
        groups = _groups(grouped, mean, restored)
        return bool(mean.source("InstanceNormalization") or (groups and groups.count < groups.channels))

    def whole_channels(x: Value, grouped: Value, mean: Value, restored: Value, join: Value) -> Blocker | bool:
        if _groups(grouped, mean, restored) is None:
            expected, found = "groups of whole channels", f"{show(grouped.shape)} reshaped to {show(restored.shape)}"
            return Blocker(Kind.SHAPE, restored.producer, expected, found, restored)
        # In a Reshape's target a 0 copies a size from its input, which will then be x.
        target = join.fact.content or (0, 0)
        is_portable = 0 not in target[1:] and None not in target and (x.shape or ())[:1] == (grouped.shape or ())[:1]
        if x.shape != restored.shape and not is_portable:
            return Blocker(Kind.SHAPE, restored.producer, f"a Reshape back to {show(x.shape)}", show(restored.shape), x)
        return True

    def fused(
        x: Value, grouped: Value, mean: Value, restored: Value, epsilon: float, **given: Array | None
    ) -> Term | Blocker:
        groups, inner, outer = _groups(grouped, mean, restored), grouped.shape, restored.shape
        assert groups and inner and outer
        gamma, beta = given["gamma"], given["beta"]
        if mean.source("InstanceNormalization") and gamma is not None and beta is not None:
            gamma, beta = (k.reshape(-1, *[1] * (len(inner) - 2)) for k in (gamma, beta))
        first, second = _affine(groups, inner, gamma, beta), _affine(groups, outer, given["scale"], given["bias"])
        if isinstance(first, Blocker):
            return first
        if isinstance(second, Blocker):
            return second
        with np.errstate(all="ignore"):
            stored = cast_weights(first[0] * second[0], first[1] * second[0] + second[1], x.element, None)
        if isinstance(stored, Blocker):
            return stored
        data = x if x.shape == outer else like(maker(restored), x)
        settings = {"num_groups": groups.count, "epsilon": epsilon, "stash_type": TensorProto.DOUBLE}

        def normalised(data: Operand) -> Term:
            return op.GroupNormalization(data, *stored, **settings)

        if not groups.are_channels_last:
            return normalised(data)
        perm = [0, len(outer) - 1, *range(1, len(outer) - 1)]
        return op.Transpose(normalised(op.Transpose(data, perm=perm)), perm=np.argsort(perm).tolist())

    return Rewrite(
        find=[op.Reshape(middle, join).named("restored") * scale + bias for middle in middles],
        only=is_no_layer_norm,
        where=[whole_channels, casts_only_widen],
        replace=fused,
        opset=21,
    )
