"""Other ways to write the same computation. None is better in itself: only a runtime can say which it knows."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.compare.annotation import annotate_shapes
from workbench.compare.unfused import HALLMARKS, TIDYING
from workbench.graph.dtypes import FLOATS
from workbench.graph.nodes import Memo, Node, Value, operand_orders
from workbench.passes import catalogue, interface
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.protocol import Context, Pass
from workbench.rules.rewrite import Rewrite, Rule
from workbench.rules.sites import Finding
from workbench.rules.terms import Operand, Term, like, op
from workbench.rules.visit import Answer, Visitor

#: Regrouping can overflow a narrower type.
_ROOMY = (TensorProto.FLOAT, TensorProto.DOUBLE)
#: For each node that respellings wrote, their names.
_respelled: weakref.WeakKeyDictionary[Memo, frozenset[str]] = weakref.WeakKeyDictionary()


def role(node: Node | None) -> Hashable:
    """Equal for nodes that play the same part in different layers: the operators at and around a node."""
    if node is None:
        return None
    above = ("constant" if v.fact.fixed else v.producer.op if v.producer else "input" for v in node.operands)
    return node.op, tuple(above), frozenset(reader.op for reader in node.output.readers)


@dataclass(frozen=True)
class Respelling:
    owner: Pass
    #: Ends the sentence "It fuses once ...".
    condition: str
    #: Whether it only clears things away, and so comes to an end by itself.
    tidies: bool = False


class Limited(Pass):
    """A respelling at nodes of some roles, or of all. It leaves alone what it wrote itself, so that a run ends."""

    def __init__(self, respelling: Respelling, roles: frozenset[Hashable] | None = None) -> None:
        owner = respelling.owner
        super().__init__(owner.function, owner.exact, owner.name)
        self.doc, self.ops, self.whole_model = owner.doc, owner.ops, owner.whole_model
        self.respelling, self.roles = respelling, roles
        #: The roles that it has made proposals for.
        self.met: dict[Hashable, None] = {}

    def look(self, node: Node | None, context: Context) -> Finding | None:
        done = _respelled.get(node.memo, frozenset()) if node else frozenset()
        if self.name in done or (self.roles is not None and role(node) not in self.roles):
            return None
        finding = self.respelling.owner.look(node, context)
        if finding is None or finding.proposal is None:
            return None
        self.met[role(node)] = None
        for made in finding.proposal.patch.created:
            _respelled[made.memo] = done if self.respelling.tidies else done | {self.name}
        return finding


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


def _private(value: Value, *ops: str) -> Node | None:
    """The producer, if it is one of these operators and has no other reader."""
    return value.source(*ops) if value.uses == 1 and not value.fact.fixed else None


def _regroup(partner: int) -> Callable[[Node], Answer]:
    def regroup(node: Node) -> Answer:
        for value, outer in operand_orders(node) if node.output.element in _ROOMY else ():
            if (inner := _private(value, node.op)) and value is not outer:
                return like(node, getattr(op, node.op)(outer, inner.operands[partner]), inner.operands[1 - partner])
        return None

    return regroup


def _as_power(node: Node) -> Answer:
    a, b = node.operands
    if a.element not in FLOATS:
        return None
    for x, square in ((a, b), (b, a)):
        inner = _private(square, "Mul", "Pow")
        if inner and inner.input is x and (inner.operands[1] is x if inner.op == "Mul" else _is(inner.operands[1], 2)):
            return op.Pow(x, np.array(3, x.dtype))
    in_cube = any(reader.op == "Mul" and a in reader.operands for reader in node.output.readers)
    return op.Pow(a, np.array(2, a.dtype)) if a is b and not in_cube else None


def _is(value: Value, number: float) -> bool:
    return value.scalar == number and value.rank == 0


def _as_product(node: Node) -> Answer:
    x, exponent = node.operands
    if x.element in FLOATS and (_is(exponent, 2) or _is(exponent, 3)):
        return op.Mul(x, x if _is(exponent, 2) else op.Mul(x, x))
    return None


def _inverse(value: Value) -> Operand:
    """One over a float constant of one element, where that loses no more than a rounding."""
    data = value.constant
    usable = data is not None and data.size == 1 and value.element in _ROOMY and 1e-30 < abs(data.item()) < 1e30
    return np.asarray(1 / data) if usable and data is not None else None


def _as_quotient(node: Node) -> Answer:
    for x, factor in operand_orders(node) if node.output.element in FLOATS else ():
        inner = _private(factor, "Reciprocal", "Div")
        if inner and (inner.op == "Reciprocal" or _is(inner.input, 1)):
            return op.Div(x, inner.operands[-1])
    return None


def _as_reciprocal(node: Node) -> Answer:
    x, divisor = node.operands
    if x.element not in _ROOMY or divisor.fact.fixed:
        return None
    return op.Reciprocal(divisor) if _is(x, 1) else op.Mul(x, op.Reciprocal(divisor))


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
        wanted = np.subtract(found, rank * from_back)
        same = written is not None and np.array_equal(written, wanted)
        return None if same or node.results[1:] or not wanted.size else like(node, **{name: wanted.tolist()})

    return axes


def _own_copy(node: Node, context: Context) -> Answer:
    for owner in catalogue.resolve(list(HALLMARKS)):
        finding = owner.look(node, context) if node.op in (owner.ops or ()) else None
        for blocker in finding.blockers if finding and finding.near else ():
            if finding and blocker.kind is Kind.ESCAPES and blocker.value:
                answer: Answer = interface.copy_for_outside_readers(blocker.value, finding.nodes).function(context)
                return answer
    return None


def _formula(pattern: str, name: str, condition: str, spelling: Callable[..., Operand | Blocker]) -> Respelling:
    """A shipped rule that writes its pattern out again in one spelling. That takes many small steps at once."""
    (shipped,) = catalogue.resolve([pattern])

    @functools.wraps(shipped.function)
    def respelled(**variables: Any) -> Rewrite:
        rewrite: Rewrite = shipped.function(**variables)
        return replace(rewrite, replace=spelling, onnxruntime=None)

    owner = Rule(respelled)
    owner.name, owner.doc = name, f"Respell the graph so that {condition}."
    return Respelling(owner, condition)


def _erf_term(x: Value) -> Term:
    return op.Erf(op.Div(x, math.sqrt(2))) + 1.0


def _tanh_term(x: Value) -> Term:
    return op.Tanh(op.Add(x, op.Pow(x, np.array(3, x.dtype)) * 0.044715) * math.sqrt(2 / math.pi)) + 1.0


def _norm(centred: bool) -> Callable[..., Operand | Blocker]:
    def textbook(x: Value, mean: Value, epsilon: float, scale: Value | None, bias: Value | None) -> Operand | Blocker:
        shape = x.shape or ()
        if x.element not in _ROOMY or not shape or mean.shape != (*shape[:-1], 1) or not isinstance(shape[-1], int):
            return Blocker(Kind.GUARD, None, "float32 or float64 data, normalised over its last axis", "another norm")
        d: Operand = op.Sub(x, op.ReduceMean(x, axes=[-1])) if centred else x
        root = op.Sqrt(op.ReduceMean(op.Pow(d, np.array(2, x.dtype)), axes=[-1]) + epsilon)

        def vector(value: Value | None, neutral: int) -> Operand:
            if value is not None and (value.constant is None or value.shape == shape[-1:]):
                return value
            data = np.array(neutral, x.dtype) if value is None else np.ravel(np.asarray(value.constant))
            return np.broadcast_to(data, np.array(shape[-1:], int).tolist())

        scaled = op.Div(d, root) * vector(scale, 1)
        return scaled + vector(bias, 0) if centred else scaled

    return textbook if centred else lambda x, mean, epsilon, scale: textbook(x, mean, epsilon, scale, None)


def _rewordings() -> Iterator[Respelling]:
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
    yield _respelling("copy_for_reader", copied, (*HALLMARKS.values(), "Conv"), True, _own_copy)


def _formulas() -> Iterator[Respelling]:
    tanh = "tanh((x + 0.044715 * x**3) * sqrt(2 / pi))"
    for pattern, text, term in (("gelu_erf", "erf(x / sqrt(2))", _erf_term), ("gelu_tanh", tanh, _tanh_term)):
        for name, form, spelling in _gelus(term):
            yield _formula(pattern, f"{pattern}_{name}", f"GELU is written as {form.format(text)}", spelling)
    layer = "the norm is written as d / sqrt(mean(d**2) + epsilon) * scale + bias, with d = x - mean(x)"
    yield _formula("layer_norm", "layer_norm_textbook", layer, _norm(True))
    rms = "the norm is written as x / sqrt(mean(x**2) + epsilon) * scale"
    yield _formula("rms_norm", "rms_norm_textbook", rms, _norm(False))


def _gelus(term: Callable[[Value], Term]) -> Iterator[tuple[str, str, Callable[[Value], Term]]]:
    yield "half_first", "(x * 0.5) * ({} + 1)", lambda x: op.Mul(x, 0.5) * term(x)
    yield "half_last", "(x * ({} + 1)) * 0.5", lambda x: op.Mul(x, term(x)) * 0.5


@dataclass(frozen=True)
class Repertoire:
    """The respellings, with those that make the plainest explanation first."""

    rewordings: tuple[Respelling, ...]
    formulas: tuple[Respelling, ...]
    tidying: tuple[Respelling, ...]
    annotation: Respelling


@functools.cache
def repertoire() -> Repertoire:
    tidying = (Respelling(owner, TIDYING[owner.name], True) for owner in catalogue.resolve(list(TIDYING)))
    annotation = Respelling(annotate_shapes, "the shapes of inner values are declared")
    return Repertoire(tuple(_rewordings()), tuple(_formulas()), tuple(tidying), annotation)
