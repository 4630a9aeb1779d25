"""Passes that move elementwise operators past reshapes and Slices, so that other passes can merge or cancel them."""

from __future__ import annotations

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, INTEGERS
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.rules.blockers import Blocker, Kind, collect_blockers, computed_settings, escape, origin_of
from workbench.rules.terms import Operand, Term, like
from workbench.rules.visit import Answer, Remote, SameRounding, visit

_REARRANGING = ("Reshape", "Squeeze", "Unsqueeze", "Slice")
#: Runtimes fuse an activation function into one of these, also after a bias or a BatchNormalization.
_FUSING = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_ALONG_AN_AXIS = ("Softmax", "LogSoftmax", "Hardmax")


def _swapped(first: Node, second: Node, blockers: list[Blocker | None]) -> Term | list[Blocker]:
    """Return the two nodes in the opposite order, or blockers if the value between them has another reader."""
    return collect_blockers(escape(first.output, [second]), *blockers) or like(first, like(second, first.input))


def _producer_among(node: Node, *ops: str) -> Node | None:
    source = node.input.source(*ops)
    return source if source and source.graph is node.graph and not source.output.fact.fixed else None


@visit("Cast", *_REARRANGING, exact=True)
def move_cast(node: Node) -> Answer:
    """Sink a Cast to a float type below Reshape, Squeeze, Unsqueeze and Slice; lift one to an integer type above them.

    A Cast treats each element separately, so it commutes with these operators. Each kind of Cast moves in one direction
    only, so a run ends. The pass holds back if the value in between has another reader, or if moving above a Slice
    would cast more elements without reaching another Cast.
    """
    if node.op != "Cast":
        cast = _producer_among(node, "Cast")
        return _swapped(cast, node, []) if cast and cast.output.element in FLOATS else None
    shaper = _producer_among(node, *_REARRANGING)
    if shaper is None or node.output.element not in INTEGERS:
        return None
    top = shaper
    while (higher := _producer_among(top, *_REARRANGING)) and higher.output.uses == 1:
        top = higher
    wasteful = shaper.op == "Slice" and not top.input.source("Cast")
    guard = Blocker(
        Kind.GUARD, shaper, "a move that adds no work", "a Slice, above which the Cast would convert more elements"
    )
    return _swapped(shaper, node, [guard if wasteful else None])


def _along_an_axis(node: Node) -> Blocker:
    return Blocker(Kind.OPERATOR, node, "an elementwise activation", f"{node.op}, which works along an axis")


def _one_slope(slope: Value, result: Value) -> bool:
    """Return True if a PRelu's slope is a single number that does not raise the result's rank."""
    return slope.shape == () or (slope.shape == (1,) and bool(result.rank))


def _fuses_with(activation: Node) -> Node | None:
    source = activation.input.producer
    if source and source.op in ("Add", "BatchNormalization", "DequantizeLinear"):
        return next(filter(None, (value.source(*_FUSING) for value in source.operands)), None)
    return activation.input.source(*_FUSING)


@visit(*_REARRANGING)
def move_activation(node: Node) -> Answer:
    """Sink an elementwise activation below Reshape, Squeeze, Unsqueeze and Slice.

    An elementwise function commutes with these operators; Softmax is not elementwise, and stays. Below a Slice, a
    function that runtimes approximate, such as Softplus, may round differently. The pass holds back if the activation
    function's result has another reader, or if the move would separate it from a Conv, Gemm or MatMul that runtimes
    fuse it with.
    """
    activation = _producer_among(node, *operators.ACTIVATIONS, "PRelu", *_ALONG_AN_AXIS)
    if activation is None:
        return None
    if activation.op in _ALONG_AN_AXIS:
        return _along_an_axis(activation)
    blockers: list[Blocker | None] = []
    if activation.op == "PRelu" and not _one_slope(slope := activation.operands[1], node.output):
        blockers.append(Blocker(Kind.SHAPE, activation, "one slope for all elements", show(slope.shape), slope))
    if partner := _fuses_with(activation):
        found = f"that runtimes fuse it with the {partner.op} {partner.label}"
        blockers.append(Blocker(Kind.GUARD, activation, "an activation that is free to move", found))
    swapped = _swapped(activation, node, blockers)
    may_round = node.op == "Slice" and activation.op in operators.APPROXIMATED
    return swapped if isinstance(swapped, list) or may_round else SameRounding(swapped)


def _dropped_axes(squeeze: Node) -> object:
    axes, shape = squeeze.attribute("axes"), sizes.static(squeeze.input.shape)
    if not axes and shape is not None:
        return tuple(axis for axis, size in enumerate(shape) if size == 1)
    return axes


def _axes_blocker(squeeze: Node, unsqueeze: Node) -> Blocker | None:
    if unknown := computed_settings(squeeze, "axes") or computed_settings(unsqueeze, "axes"):
        return unknown[0]
    dropped, added = _dropped_axes(squeeze), unsqueeze.attribute("axes")
    if not isinstance(dropped, tuple):
        return Blocker(Kind.SHAPE, squeeze, "axes, or a static shape", show(squeeze.input.shape), squeeze.input)
    if sorted(dropped) != sorted(added):
        return Blocker(Kind.ATTRIBUTE, unsqueeze, f"axes={list(dropped)}, like {squeeze.label}", f"axes={list(added)}")
    return None


def _realigns(slope: Value, squeeze: Node) -> bool:
    """Return True if a PRelu's slope, aligned at the last axis, would meet other axes once the Squeeze is gone."""
    axes, rank = _dropped_axes(squeeze), squeeze.input.rank
    if slope.shape is None or not isinstance(axes, tuple) or (rank is None and any(axis >= 0 for axis in axes)):
        return slope.shape not in ((), (1,))
    reach = len(slope.shape) - next((axis for axis, size in enumerate(slope.shape) if size != 1), len(slope.shape))
    return any(reach >= ((rank or 0) - axis if axis >= 0 else -axis) for axis in axes)


@visit("Unsqueeze", exact=True)
def squeeze_activation(node: Node) -> Answer:
    """Replace `Unsqueeze(act(Squeeze(x)))` by `act(x)`, for any chain of elementwise activations.

    The Unsqueeze undoes the Squeeze if both name the same axes, whether negative or not, and whether as an attribute or
    an input. The pass holds back for other axes, for Softmax, and for a PRelu whose slope would line up with other
    axes.
    """
    chain, top = [], node
    while above := _producer_among(top, *operators.UNARY, "PRelu", *_ALONG_AN_AXIS):
        chain.append(top := above)
    squeeze = _producer_among(top, "Squeeze")
    if squeeze is None or not chain:
        found = top.input.producer.op if top.input.producer else origin_of(top.input)
        return Remote([Blocker(Kind.OPERATOR, top, "a Squeeze and an activation before it", found)]) if chain else None
    blockers = [_axes_blocker(squeeze, node)]
    result: Operand = squeeze.input
    for activation in reversed(chain):
        blockers.append(escape(activation.output, [*chain, node]))
        if activation.op in _ALONG_AN_AXIS:
            blockers.append(_along_an_axis(activation))
        elif activation.op == "PRelu" and _realigns(slope := activation.operands[1], squeeze):
            blockers.append(Blocker(Kind.SHAPE, activation, "a slope that keeps its axes", show(slope.shape), slope))
        result = like(activation, result)
    return collect_blockers(*blockers) or result
