"""The shipped passes, in the order in which they are tried."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from workbench.errors import WorkbenchError
from workbench.passes import (
    activations,
    arithmetic,
    attention,
    attention_sizes,
    batches,
    blocks,
    caches,
    choices,
    cleanup,
    conv,
    conv_inputs,
    declarations,
    duplicates,
    einsum,
    failing_branches,
    fills,
    flattened,
    folding,
    gemm,
    group_norms,
    heads,
    inlining,
    merges,
    moves,
    no_ops,
    norms,
    pads,
    quantised,
    reductions,
    reshapes,
    rotary,
    sequences,
    shape_arithmetic,
    sinking,
    skip_norms,
    splits,
    transposes,
)
from workbench.rules.protocol import Pass
from workbench.words import did_you_mean

#: A pass, the name of one, or a list of those.
Passes: TypeAlias = str | Pass | Sequence[str | Pass]

PASSES: tuple[Pass, ...] = (
    # First mend what keeps onnxruntime from loading the model.
    declarations.stale_declarations,
    failing_branches.failing_branch,
    # Then remove the nodes that hide a pattern, or that read its inner values.
    inlining.inline_functions,
    cleanup.dead_code,
    inlining.constant_if,
    sequences.split_sequence,
    sequences.open_sequence,
    shape_arithmetic.remove_size_limit,
    # A constant Reshape target removes all of its shape arithmetic in one step, so it goes before folding.
    reshapes.reshape_target,
    shape_arithmetic.fold_shapes,
    folding.fold_constants,
    no_ops.remove_identity,
    no_ops.remove_cast,
    no_ops.remove_no_op,
    no_ops.remove_scatter,
    shape_arithmetic.merge_sizes,
    merges.merge_casts,
    reductions.keep_dims,
    reductions.sum_to_mean,
    # Then the fusions, before another pass rewrites one of their nodes.
    activations.gelu_tanh,
    activations.gelu_erf,
    activations.bias_gelu,
    activations.hard_swish,
    activations.hard_sigmoid,
    activations.swish,
    activations.mish,
    reductions.softmax,
    flattened.unflatten_softmax,
    group_norms.group_norm,
    skip_norms.skip_layer_norm,
    norms.layer_norm,
    skip_norms.skip_rms_norm,
    norms.rms_norm,
    norms.norm_casts,
    blocks.depth_to_space,
    blocks.space_to_depth,
    blocks.slices_to_depth,
    blocks.dilated_conv,
    quantised.move_quantised,
    no_ops.neutral_arithmetic,
    duplicates.merge_duplicates,
    no_ops.sum_to_add,
    einsum.einsum_to_matmul,
    batches.unflatten_batch,
    transposes.merge_transposes,
    merges.merge_reshapes,
    transposes.merge_layout,
    rotary.rotary,
    attention_sizes.attention_sizes,
    attention.attention,
    heads.attention_groups,
    caches.attention_cache,
    caches.group_query_attention,
    heads.attention_heads,
    merges.merge_slices,
    splits.split_concat,
    merges.merge_concats,
    merges.merge_expands,
    merges.merge_clips,
    moves.squeeze_activation,
    transposes.move_transpose,
    sinking.sink_transposes,
    pads.pad_conv,
    pads.crop_conv,
    pads.pad_pool,
    conv.conv_bn,
    conv.conv_mul,
    conv.conv_add,
    conv.lift_bias,
    norms.norm_affine,
    conv_inputs.gather_conv,
    conv_inputs.scale_conv,
    conv_inputs.shift_conv,
    conv_inputs.bn_conv,
    gemm.unflatten_matmul,
    gemm.scale_matmul,
    gemm.matmul_add,
    gemm.transpose_gemm,
    # Then the passes whose results would hide a pattern from those above.
    fills.zero_state,
    fills.fold_fills,
    gemm.matmul_broadcast,
    choices.scale_choice,
    arithmetic.remove_broadcast,
    arithmetic.absorb_inverse,
    arithmetic.merge_scales,
    arithmetic.merge_shifts,
    splits.slices_to_split,
    reshapes.reshape_rest,
    skip_norms.skip_sum,
    # Last the passes that save no node by themselves, and the clean-up.
    moves.move_cast,
    moves.move_activation,
    shape_arithmetic.simplify_sizes,
    duplicates.merge_constants,
    cleanup.unused_initializers,
)


def without(passes: Sequence[Pass], skipped: Passes) -> tuple[Pass, ...]:
    """Return the passes, less those that `skipped` names."""
    if not (isinstance(skipped, Iterable | Pass) or callable(skipped)):
        raise WorkbenchError(f"skip is a pass, its name, or a list of those, not {skipped!r}.")
    names = {owner.name for owner in resolve(skipped, passes)}
    return tuple(owner for owner in passes if owner.name not in names)


def resolve(passes: Passes | None, own: Sequence[Pass] = ()) -> tuple[Pass, ...]:
    """Turn names and passes into a tuple of passes. A name is looked up in `own` first, then in the shipped ones."""
    if passes is None:
        return PASSES
    known = {owner.name: owner for owner in (*PASSES, *own)}
    chosen: dict[str, Pass] = {}
    for item in [passes] if isinstance(passes, str | Pass) or callable(passes) else passes:
        if isinstance(item, str) and item not in known:
            nearest = did_you_mean(item, known, 0.4)
            raise WorkbenchError(f"There is no pass {item!r}.{nearest} `workbench passes` lists them.")
        owner = known[item] if isinstance(item, str) else item
        if not isinstance(owner, Pass):
            raise WorkbenchError(f"{item!r} is not a pass. Decorate a function with @rule or @visit to make one.")
        if chosen.setdefault(owner.name, owner) is not owner:
            raise WorkbenchError(f"Two different passes are named {owner.name!r}. Rename one.")
    return tuple(chosen.values())
