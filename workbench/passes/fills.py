"""Tensors that hold one number throughout, whatever their shape at run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workbench.graph import operators
from workbench.graph.dtypes import NATIVE, Array, numpy_type
from workbench.graph.nodes import Node, Value
from workbench.rules.terms import like, op
from workbench.rules.visit import Answer, Because, visit

_MAX_DEPTH = 8
#: Each element of the result is an element of the first input.
_PICKING = operators.RESHAPES | {"Expand", "Gather", "Identity", "Slice", "Tile", "Transpose"}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Not": np.logical_not,
    "Equal": np.equal,
}


class Fill(NamedTuple):
    #: An array of rank 0, of the tensor's type.
    number: Array
    #: The nodes that make it so.
    proof: tuple[Node, ...] = ()


def fill_of(value: Value, depth: int = _MAX_DEPTH) -> Fill | None:
    """The number that every element of a value is, if there provably is one."""
    if value.element not in NATIVE:
        return None
    if (data := value.constant) is not None:
        uniform = data.size and data.flat[0] == data.flat[-1] and (data == data.flat[0]).all()
        return Fill(np.array(data.flat[0])) if uniform else None
    node = value.producer
    found = _filled_by(node, depth - 1) if node and depth else None
    return Fill(np.asarray(found.number), (*found.proof, node)) if node and found else None


def _filled_by(node: Node, depth: int) -> Fill | None:
    if node.op == "ConstantOfShape":
        return Fill(np.reshape(node.attributes.get("value", np.float32(0)), ()))
    if node.op in _PICKING:
        return fill_of(node.input, depth)
    if node.op == "GreaterOrEqual":
        return _positions_reach(node)
    if node.op not in ("Cast", "Where", *_ARITHMETIC) or (first := fill_of(node.input, depth)) is None:
        return None
    if node.op == "Where":
        chosen = fill_of(node.operands[1 if first.number else 2], depth)
        return chosen and Fill(chosen.number, first.proof + chosen.proof)
    with np.errstate(all="ignore"):
        if node.op == "Cast":
            cast = first.number.astype(numpy_type(node.output.element))
            return Fill(cast, first.proof) if cast.item() == first.number.item() else None
        if node.op == "Not":
            return Fill(~first.number, first.proof)
        second = fill_of(node.operands[1], depth)
        return second and Fill(_ARITHMETIC[node.op](first.number, second.number), first.proof + second.proof)


def _positions_reach(node: Node) -> Fill | None:
    """`arange(n) >= 0` is how exporters write a mask that hides nothing."""
    path, bound = [node], node.operands[1].scalar
    while len(path) < _MAX_DEPTH and (above := path[-1].input.source(*_PICKING)):
        path.append(above)
    counter = path[-1].input.source("Range")
    if counter is None or bound is None:
        return None
    start, _, step = (value.scalar for value in counter.operands)
    rising = start is not None and step is not None and step > 0 and start >= bound
    return Fill(np.array(True), (counter, *path[1:])) if rising else None


def _shape_operand(node: Node) -> Value | None:
    """The operand that spells out the shape of a node's result."""
    if node.op == "ConstantOfShape":
        return node.input
    spelled = node.op == "Expand" and (node.input.rank == 0 or node.operands[1].fact.content == node.output.shape)
    return node.operands[1] if spelled else None


@visit("Cast", "Where", "Expand", *_ARITHMETIC)
def fold_fills(node: Node) -> Answer:
    """Make one ConstantOfShape of arithmetic on tensors that hold one number throughout.

    It is constant folding for tensors whose shape is only known at run time. It holds back unless a node is saved.
    """
    shape = node.output.shape
    saves = any(value.uses == 1 and not value.fact.fixed and value.producer for value in node.operands[:1])
    if node.output.fact.fixed or shape is None or not saves or (fill := fill_of(node.output)) is None:
        return None
    for source in fill.proof:
        if source.output.shape == shape and (target := _shape_operand(source)):
            return Because(op.ConstantOfShape(target, value=fill.number.reshape(1)), fill.proof)
    return None


@visit("LSTM", "GRU", "RNN")
def zero_state(node: Node) -> Answer:
    """Leave out a recurrent layer's initial state where it is all zeros, which is the default."""
    states = {name: fill_of(value) for name in ("initial_h", "initial_c") if (value := node.operand(name))}
    zeros = {name: fill for name, fill in states.items() if fill and fill.number == 0}
    if not zeros:
        return None
    proof = [step for fill in zeros.values() for step in fill.proof]
    return Because({node.outputs: like(node, **dict.fromkeys(zeros))}, proof)
