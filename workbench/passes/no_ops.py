"""Passes that remove nodes whose output equals their input."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import type_name
from workbench.graph.data.facts import show
from workbench.graph.edit import Edit
from workbench.graph.inference.shapes.registry import numbers
from workbench.graph.inference.shapes.slices import FAR
from workbench.graph.nodes import UNKNOWN, Node
from workbench.graph.operands import operand_orders
from workbench.passes.fills import fill_of
from workbench.rules.blockers import Blocker, Kind, not_constant
from workbench.rules.protocol import Context
from workbench.rules.terms import op
from workbench.rules.visit import Answer, Remote, SameRounding, visit


def _input_if(same: bool, node: Node, kind: Kind, expected: str, found: str) -> Answer:
    return node.input if same else Remote([Blocker(kind, node, expected, found)])


@visit("Identity", "Dropout", exact=True)
def remove_identity(node: Node, context: Context) -> Answer:
    """Remove an Identity, or a Dropout that is not training.

    Both return their input. The pass holds back if a Dropout's mask is used or its training flag is not constant, and
    if an Identity is needed to give a graph output its name.
    """
    if node.op == "Identity":
        if node.output.is_output and not Edit(context.model).can_rename(node.input, node.output):
            return Remote(
                [Blocker(Kind.GUARD, node, "an Identity that can be removed", "one that gives an output its name")]
            )
        return node.input
    flag = node.operand("training_mode")
    if flag is not None and node.attribute("training_mode") is UNKNOWN:
        return not_constant(node, flag, "a constant training flag")
    if not node.is_pure:
        return Blocker(Kind.ATTRIBUTE, node, "training_mode=False", "training_mode=True")
    for mask in filter(None, node.outputs[1:]):
        if mask.uses:
            return Blocker(Kind.ESCAPES, node, "a mask that is not used", f"that {mask.name!r} is", mask)
    return node.input


@visit("Cast", "CastLike", exact=True)
def remove_cast(node: Node) -> Answer:
    """Remove a Cast or CastLike to the type that the value already has. A CastLike to a known type becomes a Cast.

    A Cast stays where the type of its input is not known.
    """
    source, target = node.input.element, node.output.element
    if node.op == "CastLike" and target and source != target and not node.output.is_constant:
        return op.Cast(node.input, to=target, **node.attributes)
    return _input_if(source == target != 0, node, Kind.DTYPE, f"an input of {type_name(target)}", type_name(source))


def _keeps_shape(node: Node) -> bool:
    return node.input.shape is not None and node.input.shape == node.output.shape


def _slice_keeps_all(node: Node) -> bool:
    given = node.input_facts
    starts, ends = (numbers(node, given, name) for name in ("starts", "ends"))
    steps = numbers(node, given, "steps", ())
    if steps is None or any(step != 1 for step in steps):
        return False
    to_the_end = ends is not None and all(isinstance(end, int) and end >= FAR for end in ends)
    return _keeps_shape(node) or (to_the_end and starts is not None and all(start == 0 for start in starts))


def _all(found: object, wanted: int) -> bool:
    return isinstance(found, tuple) and all(item == wanted for item in found)


def _gathers_all(node: Node) -> bool:
    indices = node.operands[1]
    data = indices.constant if indices.rank == 1 and _keeps_shape(node) else None
    return data is not None and np.array_equal(data, np.arange(data.size))


def _resize_keeps_all(node: Node) -> bool:
    """Require scales of exactly 1. Other scales may round to the same shape and still interpolate."""
    cropping = node.attribute("coordinate_transformation_mode") in ("tf_crop_and_resize", "tf_half_pixel_for_nn")
    return _keeps_shape(node) and not cropping and _all(node.attribute("scales") or (), 1)


def _pool_keeps_all(node: Node) -> bool:
    plain = _all(node.attribute("strides") or (), 1) and _all(node.attribute("pads") or (), 0)
    return plain and _all(node.attribute("kernel_shape"), 1) and len(node.results) == 1


_CHANGES_NOTHING: dict[str, Callable[[Node], bool]] = {
    **dict.fromkeys([*operators.RESHAPES, "Expand", "Tile"], _keeps_shape),
    **dict.fromkeys(["AveragePool", "MaxPool"], _pool_keeps_all),
    "Slice": _slice_keeps_all,
    "Gather": _gathers_all,
    "Resize": _resize_keeps_all,
    "Pad": lambda node: _all(node.attribute("pads"), 0),
    "Transpose": lambda node: (perm := node.attribute("perm")) is not None and list(perm) == sorted(perm),
    "Split": lambda node: len(node.outputs) == 1,
    **dict.fromkeys(["Concat", "Max", "Mean", "Min"], lambda node: len(node.operands) == 1),
}


@visit(*_CHANGES_NOTHING, exact=True)
def remove_no_op(node: Node) -> Answer:
    """Remove a Reshape, Expand, Slice, Pad, Concat, Transpose or the like that leaves every element where it is.

    Equal input and output shapes prove this only for operators that keep the order of elements, so a Transpose or a
    backward Slice of a square tensor stays. Two unknown sizes never count as equal. The pass also drops the empty
    operands of a Concat.
    """
    if node.op == "Concat" and (axis := node.attribute("axis")) is not None and axis >= 0:
        filled = [value for value in node.operands if not value.shape or value.shape[axis] != 0]
        if 0 < len(filled) < len(node.operands):
            return op.Concat(*filled, axis=axis) if filled[1:] else filled[0]
    found = f"one from {show(node.input.shape)} to {show(node.output.shape)}"
    return _input_if(_CHANGES_NOTHING[node.op](node), node, Kind.SHAPE, f"a {node.op} that moves nothing", found)


@visit("ScatterND", exact=True)
def remove_scatter(node: Node) -> Answer:
    """Replace a ScatterND that overwrites every row, in order, by its updates. PyTorch exports `x[:] = y` so.

    No element of the original data survives. The pass holds back for other indices, and for a reduction, which reads
    the data.
    """
    data, indices, updates = node.operands
    rows = data.shape[0] if data.shape else None
    if rows is None or indices.shape != (rows, 1) or updates.shape != data.shape:
        return None
    reshape = indices.source(*operators.RESHAPES)
    counter = reshape.input.source("Range") if reshape else None
    counts = counter is not None and (counter.operands[0].scalar, counter.operands[2].scalar) == (0, 1)
    listed = indices.constant
    if not counts and (listed is None or not np.array_equal(listed.ravel(), np.arange(listed.size))):
        return Remote([Blocker(Kind.CONSTANT, node, "the indices of all rows, in order", "others", indices)])
    if (reduction := node.attribute("reduction")) not in (None, "none"):
        return Blocker(Kind.ATTRIBUTE, node, "reduction='none'", f"reduction={reduction!r}")
    return updates


_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1, "Or": 0}


@visit(*_NEUTRAL, "Where")
def neutral_arithmetic(node: Node) -> Answer:
    """Remove `x + 0`, `x - 0`, `x * 1`, `x / 1`, `x ** 1`, `x and true`, `x or false`, and a Where on a constant.

    The pass holds back unless every element of the other operand is exactly neutral, and that operand does not
    broadcast x to a larger shape. The only change in the numbers is that `-0.0 + 0` stays negative.
    """
    if node.op == "Where":
        condition, *choices = node.operands
        fill = fill_of(condition)
        choices = choices if fill else choices[::-1]
        found = [] if fill is None else [(choices[0], [condition, choices[1]])]
    else:
        found = [(kept, [other]) for kept, other in operand_orders(node) if fill_of(other) == _NEUTRAL[node.op]]
    for kept, others in found:
        if all(sizes.fits(other.shape, kept.shape) for other in others):
            return SameRounding(kept)
    if found:
        kept, others = found[0]
        return Blocker(
            Kind.SHAPE, node, f"operands that broadcast to {show(kept.shape)}", show(others[-1].shape), others[-1]
        )
    return None


@visit("Sum", exact=True)
def sum_to_add(node: Node) -> Answer:
    """Write a Sum of two inputs as an Add, and remove a Sum of one.

    Both broadcast alike, and more runtimes and fusions know Add. A Sum of three or more stays, since it would take
    several nodes.
    """
    if len(node.operands) != len(node.inputs):
        return Blocker(Kind.WIRING, node, "that every input is given", "an empty one")
    if len(node.operands) > 2:
        return Blocker(Kind.GUARD, node, "a Sum of one or two inputs", f"{len(node.operands)} inputs")
    return op.Add(*node.operands) if len(node.operands) == 2 else node.input
