"""Defines the respellings of one or two nodes, such as swapped operands."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from onnx import helper

from workbench.graph.data.dtypes import FLOATS
from workbench.graph.edit import Edit, copy_of
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import operand_orders
from workbench.ort.repair.respellings import WIDE_FLOATS, Respelling
from workbench.ort.unfused import KEY_OPERATORS
from workbench.passes import catalogue
from workbench.passes.outside_readers import copy_for_outside_readers
from workbench.rules.blockers import Kind
from workbench.rules.protocol import Context
from workbench.rules.terms import Operand, like, op
from workbench.rules.visit import Answer, Draft, Visitor


def _respelling(
    name: str, condition: str, ops: tuple[str, ...], exact: bool, function: Callable[..., Answer]
) -> Respelling:
    owner = Visitor(function, ops, exact, name)
    owner.doc = f"Respell the graph so that {condition}."
    return Respelling(owner, condition)


def _swap(first_fixed: bool, second_fixed: bool) -> Callable[[Node], Answer]:
    def swap(node: Node) -> Answer:
        a, b = node.operands
        wanted = (a.fact.fixed, b.fact.fixed) == (first_fixed, second_fixed)
        return like(node, b, a) if wanted and a is not b and a.element in FLOATS else None

    return swap


def _single_use_producer(value: Value, *ops: str) -> Node | None:
    """The producer, if it is one of these operators and has no other reader."""
    return value.source(*ops) if value.uses == 1 and not value.fact.fixed else None


def _regroup(partner: int) -> Callable[[Node], Answer]:
    def regroup(node: Node) -> Answer:
        if node.output.element not in WIDE_FLOATS:
            return None
        for value, outer in operand_orders(node):
            if (inner := _single_use_producer(value, node.op)) and value is not outer:
                return like(node, getattr(op, node.op)(outer, inner.operands[partner]), inner.operands[1 - partner])
        return None

    return regroup


def _as_power(node: Node) -> Answer:
    a, b = node.operands
    if a.element not in FLOATS:
        return None
    for x, square in ((a, b), (b, a)):
        inner = _single_use_producer(square, "Mul", "Pow")
        if (
            inner
            and inner.input is x
            and (inner.operands[1] is x if inner.op == "Mul" else _is_scalar(inner.operands[1], 2))
        ):
            return op.Pow(x, np.array(3, x.dtype))
    in_cube = any(reader.op == "Mul" and a in reader.operands for reader in node.output.readers)
    return op.Pow(a, np.array(2, a.dtype)) if a is b and not in_cube else None


def _is_scalar(value: Value, number: float) -> bool:
    return value.scalar == number and value.rank == 0


def _as_product(node: Node) -> Answer:
    x, exponent = node.operands
    if x.element in FLOATS and (_is_scalar(exponent, 2) or _is_scalar(exponent, 3)):
        return op.Mul(x, x if _is_scalar(exponent, 2) else op.Mul(x, x))
    return None


def _inverse(value: Value) -> Operand:
    """One over a float constant of one element, where that loses no more than a rounding."""
    data = value.constant
    usable = data is not None and data.size == 1 and value.element in WIDE_FLOATS and 1e-30 < abs(data.item()) < 1e30
    return np.asarray(1 / data) if usable and data is not None else None


def _as_quotient(node: Node) -> Answer:
    if node.output.element not in FLOATS:
        return None
    for x, factor in operand_orders(node):
        inner = _single_use_producer(factor, "Reciprocal", "Div")
        if inner and (inner.op == "Reciprocal" or _is_scalar(inner.input, 1)):
            return op.Div(x, inner.operands[-1])
    return None


def _as_reciprocal(node: Node) -> Answer:
    x, divisor = node.operands
    if x.element not in WIDE_FLOATS or divisor.fact.fixed:
        return None
    return op.Reciprocal(divisor) if _is_scalar(x, 1) else op.Mul(x, op.Reciprocal(divisor))


def _scale_by_div(node: Node) -> Answer:
    pairs = ((x, _inverse(factor)) for x, factor in operand_orders(node))
    return next((op.Div(x, inverse) for x, inverse in pairs if inverse is not None), None)


def _scale_by_mul(node: Node) -> Answer:
    inverse = _inverse(node.operands[1])
    return None if inverse is None else op.Mul(node.input, inverse)


def _axes(from_back: bool) -> Callable[[Node, Context], Answer]:
    def axes(node: Node, context: Context) -> Answer:
        name, rank = "axes" if node.op == "ReduceMean" else "axis", node.input.rank
        found, given = node.attribute(name), node.operand(name)
        if not rank or not isinstance(found, int | tuple) or (from_back and context.model.opset < 11):
            return None
        written = given.constant if given else node.attributes.get(name)
        wanted = np.subtract(found, rank if from_back else 0)
        same = written is not None and np.array_equal(written, wanted)
        return None if same or node.results[1:] or not wanted.size else like(node, **{name: wanted.tolist()})

    return axes


def _own_copy(node: Node, context: Context) -> Answer:
    for owner in catalogue.resolve(list(KEY_OPERATORS)):
        finding = owner.look(node, context) if node.op in (owner.ops or ()) else None
        if finding is None or not finding.near:
            continue
        for blocker in finding.blockers:
            if blocker.kind is Kind.ESCAPES and blocker.value:
                answer: Answer = copy_for_outside_readers(blocker.value, finding.nodes).function(context)
                return answer
    return None


def copy_result(node: Node, context: Context) -> Answer:
    """Pass a node's result through an operator of one input that only copies it, and that no pattern expects."""
    value = node.output
    if node.op == "Constant" or node.bodies or value.fact.container or not value.element or value.rank is None:
        return None
    copier = helper.make_node("Concat", [], [], axis=0) if value.rank else helper.make_node("Max", [], [])
    edit = Edit(context.model)
    proto, inner = copy_of(node), node.graph.slot(edit.fresh_name(value.name))
    outputs = [inner if old is value else old and edit.take_over(old) for old in node.outputs]
    edit.add(proto, node.inputs, outputs, node)
    copier.name = edit.fresh_name("separator")
    added = edit.add(copier, [inner], [edit.take_over(value)], node)
    if context.runtime.has_kernel(added, [value.fact]) is False:
        return None
    return Draft(edit, f"copy the result of {node.op} with {copier.op_type}")


def output_copy() -> Respelling:
    """Some fusions, such as FastGelu's, leave a pattern alone whose result is a graph output."""

    def copy_output(node: Node, context: Context) -> Answer:
        return copy_result(node, context) if node.output.is_output else None

    return _respelling("copy_output", "the graph's output is a copy of the result", ("Add", "Mul"), True, copy_output)


def node_rewrites() -> Iterator[Respelling]:
    for operator, word in (("Add", "bias"), ("Mul", "factor")):
        ops, constant = (operator,), "the bias" if operator == "Add" else "the constant"
        yield _respelling(f"{word}_second", f"{constant} is {operator}'s second operand", ops, True, _swap(True, False))
        yield _respelling(f"{word}_first", f"{constant} is {operator}'s first operand", ops, True, _swap(False, True))
        swapped = f"{operator}'s operands change places"
        yield _respelling(f"swap_{operator.lower()}", swapped, ops, True, _swap(False, False))
    for operator, sign in (("Mul", "*"), ("Add", "+")):
        for partner, result in enumerate(("(c * a) * b", "(c * b) * a")):
            condition = f"(a * b) * c is grouped as {result}".replace("*", sign)
            name = f"regroup_{operator.lower()}_{'ab'[partner]}"
            yield _respelling(name, condition, (operator,), False, _regroup(partner))
    yield _respelling("mul_to_pow", "x * x and x * x * x are written with Pow", ("Mul",), False, _as_power)
    yield _respelling("pow_to_mul", "squares and cubes are written with Mul", ("Pow",), False, _as_product)
    yield _respelling("reciprocal_to_div", "x * (1 / y) is written as x / y", ("Mul",), False, _as_quotient)
    yield _respelling("div_to_reciprocal", "x / y is written with Reciprocal", ("Div",), False, _as_reciprocal)
    yield _respelling("scale_by_div", "a constant factor is written as a divisor", ("Mul",), False, _scale_by_div)
    yield _respelling("scale_by_mul", "a constant divisor is written as a factor", ("Div",), False, _scale_by_mul)
    with_axes = ("ReduceMean", "Softmax", "LayerNormalization")
    yield _respelling("axes_from_back", "axes are counted from the back", with_axes, True, _axes(True))
    yield _respelling("axes_from_front", "axes are counted from the front", with_axes, True, _axes(False))
    copied = "an outside reader has its own copy of an inner value"
    yield _respelling("copy_for_reader", copied, (*KEY_OPERATORS.values(), "Conv"), True, _own_copy)
