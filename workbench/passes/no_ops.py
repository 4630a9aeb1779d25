"""Passes that remove nodes whose output equals their input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import type_name
from workbench.graph.data.facts import show
from workbench.graph.edit import Edit
from workbench.graph.inference.shapes.registry import numbers
from workbench.graph.inference.shapes.slices import FAR
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import maker
from workbench.passes.fills import fill_of
from workbench.rules.blockers import Blocker, Kind, not_constant
from workbench.rules.replacement import SameRounding
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Term, op
from workbench.rules.visit import Answer, Remote, visit


@rule
def remove_identity(x: Term) -> list[Rewrite]:
    """Remove an Identity, or a Dropout that is not training.

    Both return their input. The pass holds back if a Dropout's mask is used or its training flag is not constant, and
    if an Identity is needed to give a graph output its name.
    """

    def is_spare(x: Value, root: Value) -> bool:
        """An Identity that is not needed to give an output its name."""
        return not root.is_output or Edit(x.graph.model).can_rename(x, root)

    def is_inference(root: Node) -> Blocker | bool:
        if (flag := root.operand("training_mode")) and not flag.is_constant:
            return not_constant(root, flag, "a constant training flag")
        return root.is_pure or Blocker(Kind.ATTRIBUTE, root, "training_mode=False", "training_mode=True")

    return [
        Rewrite(find=op.Identity(x), replace=x, only=is_spare, exact=True),
        Rewrite(find=op.Dropout(x, ...), replace=x, where=is_inference, exact=True),
    ]


@rule
def remove_cast(x: Term) -> list[Rewrite]:
    """Remove a Cast or CastLike to the type that the value already has. A CastLike to a known type becomes a Cast.

    A Cast stays where the type of its input is not known.
    """

    def has_the_type(x: Value, root: Value) -> Blocker | bool:
        same = x.element == root.element != 0
        return same or Blocker(Kind.DTYPE, None, f"an input of {type_name(root.element)}", type_name(x.element))

    known = op.CastLike(x, ...).where(lambda y, x: y.element not in (0, x.element) and not y.is_constant)
    return [
        Rewrite(known, lambda x, root: op.Cast(x, to=root.element, **maker(root).attributes), exact=True),
        Rewrite(op.one_of("Cast", "CastLike")(x, ...), x, only=has_the_type, exact=True),
    ]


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
    operands of a Concat. It is a visitor because each operator needs a test of its own, which a table holds best.
    """
    if node.op == "Concat" and (axis := node.attribute("axis")) is not None and axis >= 0:
        filled = [value for value in node.operands if not value.shape or value.shape[axis] != 0]
        if 0 < len(filled) < len(node.operands):
            return op.Concat(*filled, axis=axis) if filled[1:] else filled[0]
    if _CHANGES_NOTHING[node.op](node):
        return node.input
    found = f"one from {show(node.input.shape)} to {show(node.output.shape)}"
    return Remote([Blocker(Kind.SHAPE, node, f"a {node.op} that moves nothing", found)])


@rule
def remove_scatter(data: Term, indices: Term, updates: Term) -> Rewrite:
    """Replace a ScatterND that overwrites every row, in order, by its updates. PyTorch exports `x[:] = y` so.

    No element of the original data survives. The pass holds back for other indices, and for a reduction, which reads
    the data.
    """

    def in_order(indices: Value) -> Blocker | bool:
        reshape, listed = indices.source(*operators.RESHAPES), indices.constant
        counter = reshape and reshape.input.source("Range")
        counts = counter is not None and (counter.operands[0].scalar, counter.operands[2].scalar) == (0, 1)
        lists = listed is not None and np.array_equal(listed.ravel(), np.arange(listed.size))
        return counts or lists or Blocker(Kind.CONSTANT, None, "the indices of all rows, in order", "others", indices)

    def all_rows(y: Value, data: Value, indices: Value, updates: Value) -> bool:
        return bool(data.shape and indices.shape == (data.shape[0], 1)) and updates.shape == data.shape

    scatter = op.ScatterND(data, indices, updates, reduction={None, "none"})
    return Rewrite(find=scatter.where(all_rows), only=in_order, replace=updates, exact=True)


@rule
def neutral_arithmetic(x: Term, k: Term, other: Term) -> Rewrite:
    """Remove `x + 0`, `x - 0`, `x * 1`, `x / 1`, `x ** 1`, `x and true`, `x or false`, and a Where on a constant.

    The pass holds back unless every element of the other operand is exactly neutral, and that operand does not
    broadcast x to a larger shape. The only change in the numbers is that `-0.0 + 0` stays negative.
    """

    def keeps_shape(x: Value, k: Value, other: Value | None) -> Blocker | bool:
        wide = next((value for value in (k, other) if value and not sizes.fits(value.shape, x.shape)), None)
        return not wide or Blocker(Kind.SHAPE, None, f"operands that fit {show(x.shape)}", show(wide.shape), wide)

    zero, one = k.where(lambda k: fill_of(k) == 0), k.where(lambda k: fill_of(k) == 1)
    find = [op.one_of("Add", "Sub", "Or")(x, zero), op.one_of("Mul", "Div", "Pow", "And")(x, one)]
    return Rewrite([*find, op.Where(one, x, other), op.Where(zero, other, x)], SameRounding(x), where=keeps_shape)


@rule
def sum_to_add(terms: Term) -> Rewrite:
    """Write a Sum of two inputs as an Add, and remove a Sum of one.

    Both broadcast alike, and more runtimes and fusions know Add. A Sum of three or more stays, since it would take
    several nodes.
    """

    def one_or_two(terms: Sequence[Value | None]) -> bool:
        """A Sum of one or two inputs, none of which is empty."""
        return len(terms) <= 2 and None not in terms

    return Rewrite(op.Sum(*terms), lambda terms: reduce(op.Add, terms), where=one_or_two, exact=True)
