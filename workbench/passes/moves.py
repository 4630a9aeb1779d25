"""Passes that move elementwise operators past reshapes and Slices, so that other passes can merge or cancel them."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, INTEGERS
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import maker, varies
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.replacement import SameRounding
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Term, like, op

_REARRANGING = ("Reshape", "Squeeze", "Unsqueeze", "Slice")
#: Runtimes fuse an activation function into one of these, also after a bias or a BatchNormalization.
_FUSING = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_ALONG_AN_AXIS = ("Softmax", "LogSoftmax", "Hardmax")

rearrange = op.one_of(*_REARRANGING, called="rearrange")


@rule
def move_cast(x: Term) -> list[Rewrite]:
    """Sink a Cast to a float type below Reshape, Squeeze, Unsqueeze and Slice; lift one to an integer type above them.

    A Cast treats each element separately, so it commutes with these operators. Each kind of Cast moves in one direction
    only, so a run ends. The pass holds back if the value in between has another reader, or if moving above a Slice
    would cast more elements without reaching another Cast.
    """

    def adds_no_work(x: Value, shaper: Node) -> bool:
        """A move that casts no more elements, as one above a Slice would unless it meets another Cast."""
        while (higher := x.source(*_REARRANGING)) and x.uses == 1:
            x = higher.input
        return shaper.op != "Slice" or x.source("Cast") is not None

    to_float = op.Cast(x).where(lambda y: y.element in FLOATS and varies(y))
    after = rearrange(to_float, ...)
    before = rearrange(x, ...).where(varies).named("shaper")
    to_integer = op.Cast(before).where(lambda y: y.element in INTEGERS)
    return [
        Rewrite(find=after, replace=like(to_float, like(after, x)), exact=True),
        Rewrite(find=to_integer, replace=like(before, like(to_integer, x)), where=adds_no_work, exact=True),
    ]


def _elementwise(node: Node) -> Blocker | bool:
    found = f"{node.op}, which works along an axis"
    return node.op not in _ALONG_AN_AXIS or Blocker(Kind.OPERATOR, node, "an elementwise activation", found)


@rule
def move_activation(x: Term) -> Rewrite:
    """Sink an elementwise activation below Reshape, Squeeze, Unsqueeze and Slice.

    An elementwise function commutes with these operators; Softmax is not elementwise, and stays. Below a Slice, a
    function that runtimes approximate, such as Softplus, may round differently. The pass holds back if the activation
    function's result has another reader, or if the move would separate it from a Conv, Gemm or MatMul that runtimes
    fuse it with.
    """

    def treats_elements_alike(act: Node, root: Value) -> Blocker | bool:
        if act.op == "PRelu" and (slope := act.operands[1]).shape not in ((), (1,) if root.rank else ()):
            return Blocker(Kind.SHAPE, act, "one slope for all elements", show(slope.shape), slope)
        return _elementwise(act)

    def is_free(x: Value, act: Node) -> Blocker | bool:
        above = maker(x).operands if x.source("Add", "BatchNormalization", "DequantizeLinear") else [x]
        if partner := next(filter(None, (value.source(*_FUSING) for value in above)), None):
            found = f"that runtimes fuse it with the {partner.op} {partner.label}"
            return Blocker(Kind.GUARD, act, "an activation that is free to move", found)
        return True

    def swapped(x: Value, act: Node, root: Node) -> Term | SameRounding:
        result = like(act, like(root, x))
        return result if root.op == "Slice" and act.op in operators.APPROXIMATED else SameRounding(result)

    act = op.one_of(*operators.ACTIVATIONS, "PRelu", *_ALONG_AN_AXIS, called="activation")(x, ...)
    return Rewrite(rearrange(act.where(varies).named("act"), ...), swapped, where=[treats_elements_alike, is_free])


@rule
def squeeze_activation(x: Term, dropped: Term, added: Term) -> Rewrite:
    """Replace `Unsqueeze(act(Squeeze(x)))` by `act(x)`, for any chain of elementwise activations.

    The Unsqueeze undoes the Squeeze if both name the same axes, whether negative or not, and whether as an attribute or
    an input. The pass holds back for other axes, for Softmax, and for a PRelu whose slope would line up with other
    axes.
    """

    def restores(x: Value, dropped: tuple[int, ...] | None, added: tuple[int, ...]) -> Blocker | bool:
        if not dropped and sizes.static(x.shape) is None:
            return Blocker(Kind.SHAPE, None, "axes, or a static shape", show(x.shape), x)
        axes = sorted(dropped or (axis for axis, size in enumerate(x.shape or ()) if size == 1))
        return axes == sorted(added) or Blocker(Kind.ATTRIBUTE, None, f"axes={axes}", f"axes={list(added)}")

    def ignores_axes(x: Value, added: tuple[int, ...], chain: Sequence[Node]) -> Blocker | bool:
        """Broadcasting aligns a slope at the last axis, so it must not reach as far as an axis that comes back."""
        reach = min(-axis - 1 if axis < 0 else (x.rank or axis + 1) - axis - 1 for axis in added)
        for node in chain:
            slope = node.operands[1].shape if node.op == "PRelu" else ()
            if slope is None or any(size != 1 for size in slope[::-1][reach:]):
                return Blocker(Kind.SHAPE, node, "a slope that keeps its axes", show(slope), node.operands[1])
        return next((answer for answer in map(_elementwise, chain) if answer is not True), True)

    activation = op.one_of(*operators.UNARY, "PRelu", *_ALONG_AN_AXIS, called="activation")
    chain = activation.repeated(op.Squeeze(x, axes=dropped).where(varies).shared(), ...).named("chain")
    return Rewrite(op.Unsqueeze(chain, axes=added), like(chain, x), where=[restores, ignores_axes], exact=True)
