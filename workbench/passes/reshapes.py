"""Passes that replace a Reshape's computed target by a constant, while dynamic axes stay dynamic."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from workbench.graph.data import sizes
from workbench.graph.data.facts import show
from workbench.graph.data.sizes import Dim, Shape
from workbench.graph.nodes import Node
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.terms import Operand, op
from workbench.rules.visit import Answer, Remote, visit


def constant_target(old: Sequence[Dim] | None, new: Sequence[Dim | None]) -> list[int] | None:
    """Return a constant Reshape target from `old` to `new`, in which 0 copies a size and -1 is inferred.

    Reshape cannot infer a -1 next to a size of 0, so a new -1 is used only where the other sizes are static.
    """
    target = [
        size if isinstance(size, int) else 0 if old is not None and tuple(old[axis : axis + 1]) == (size,) else -1
        for axis, size in enumerate(new)
    ]
    if target.count(-1) > 1 or 0 in new or (0 in target and -1 in target and -1 not in new):
        return None
    return target


def reshaped(value: Operand, old: Shape | None, new: Shape | None) -> Operand:
    """Return the value reshaped from `old` to `new` by at most one node, or None if that needs a computed target."""
    if new is None:
        return None
    if old is not None and (axes := _extra_ones(new, old)) is not None:
        return op.Unsqueeze(value, axes=axes) if axes else value
    if old is not None and (axes := _extra_ones(old, new)) is not None:
        return op.Squeeze(value, axes=axes)
    target = constant_target(old, new)
    return None if target is None else op.Reshape(value, np.array(target, np.int64))


def _extra_ones(longer: Shape, shorter: Shape) -> list[int] | None:
    """The axes of size 1 by which two shapes differ, if they differ by nothing else."""
    axes: list[int] = []
    for axis, size in enumerate(longer):
        if shorter[axis - len(axes) :][:1] != (size,):
            axes.append(axis)
    return axes if len(longer) - len(axes) == len(shorter) and all(longer[axis] == 1 for axis in axes) else None


#: Repeated layers have the same shapes, and multiplying symbolic sizes is slow.
_count = lru_cache(maxsize=256)(sizes.product)


def _target_informs_inference(node: Node) -> bool:
    """Return True if shape inference learns something from this Reshape's target that the input's shape lacks."""
    old, new, wanted = node.input.shape, node.output.shape, node.operands[1].fact.content
    return wanted is not None and new is not None and (old is None or _count(old) != _count(new))


@visit("Reshape", exact=True)
def reshape_target(node: Node) -> Answer:
    """Replace a Reshape's computed target by a constant, in which 0 copies a size and -1 is inferred.

    Shape inference proves that both targets give the same shape. The pass holds back if two sizes would have to be -1,
    or if a new -1 would stand next to a copied size, because an empty batch would then fail. Where shape inference
    knows a size only from this Reshape, the site is left to `reshape_rest`.

    The pass assumes that a computed size is not 0. If it were 0 at run time, on an axis where the input's size is not,
    the old Reshape would copy the input's size and give an empty tensor of another shape. It is a visitor because it
    works from inferred sizes, whichever nodes compute them.
    """
    return None if _target_informs_inference(node) else _with_constant_target(node)


@visit("Reshape", exact=True)
def reshape_rest(node: Node) -> Answer:
    """Do what `reshape_target` does, also where shape inference knows a size only from this Reshape.

    Once the target has -1 in its place, that size is no longer known. This pass therefore runs after the fusions, which
    need the size. It holds back where `reshape_target` would. It is a visitor because it works from inferred sizes,
    whichever nodes compute them.
    """
    return _with_constant_target(node) if _target_informs_inference(node) else None


def _with_constant_target(node: Node) -> Answer:
    data, target = node.operands
    wanted, result = target.fact.content, node.output.shape
    if target.fact.fixed or result is None:
        return None
    if wanted is not None and 0 in wanted and node.attribute("allowzero"):
        return Blocker(Kind.ATTRIBUTE, node, "allowzero=0", "allowzero=1 with a size of 0")
    # Where the target has a -1 that inference has worked out, either spelling may be the one that can be constant.
    spellings = [result, [-1 if asked == -1 else size for asked, size in zip(wanted or (), result)]]
    if wanted is not None and -1 in wanted:
        own = (*(data.shape or ()), *[None] * len(result))
        moved = [size if isinstance(size, int) or size == old else -1 for size, old in zip(result, own)]
        # The size that was left to -1 may be 0, so it cannot be copied beside a new -1.
        if isinstance(moved[wanted.index(-1)], int):
            spellings.append(moved)
    if wanted is not None and wanted.count(None) <= 1:
        for spelling in spellings:
            if (constant := constant_target(data.shape, spelling)) is not None:
                return op.Reshape(data, np.array(constant, np.int64))
    if (shorter := reshaped(data, data.shape, result)) is not None:
        return shorter
    found = f"{show(data.shape)} to {show(result)}"
    return Remote(
        [Blocker(Kind.SHAPE, node, "a target whose dynamic sizes can be copied or left to -1", found, target)]
    )
