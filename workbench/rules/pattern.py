"""Prepares a formula for matching: flattens its sums and products, and picks the operator to search for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from onnx import defs

from workbench.errors import RuleError
from workbench.graph import operators
from workbench.graph.nodes import Node, Value
from workbench.rules.guards import parameters
from workbench.rules.skeleton import ANY, CONSTANT, Skeleton, Where, skeleton
from workbench.rules.terms import (
    Call,
    Copy,
    Either,
    Family,
    Named,
    Operand,
    Output,
    Role,
    Shared,
    Spread,
    Term,
    Tested,
    Together,
    Variable,
    bare,
    formula,
    has_spread,
    holds_formula,
    is_condition,
    is_optional,
    walk,
)
from workbench.words import did_you_mean

PRODUCT_OPS = frozenset({"Mul", "Div", "Pow", "Reciprocal"})
SUM_OPS = frozenset({"Add", "Sum"})
#: Operators that are too common to identify a site well, the commonest first.
_COMMON = ["Sub", "Neg", "Identity", "Cast", "Unsqueeze", "Reshape", "Transpose", "Squeeze", "Concat", "Gather"]
_COMMON += ["Slice", "Shape", "Expand", "Where", "Max", "Pow", "MatMul", "Gemm", "Conv", "Relu", "ReduceMean"]
_ONE_INPUT = operators.UNARY | {"Softmax", "LogSoftmax", "Hardmax", "Identity"}


@dataclass(frozen=True)
class Chain:
    """A sum or product, whatever its order and grouping."""

    is_product: bool
    #: Each operand that is not a number, with -1 for a divisor and 1 for the rest.
    items: tuple[tuple[Operand, int], ...]
    #: The sum or product of its numbers.
    coefficient: float
    #: The Scalar variable that stands for the numbers instead, and its sign.
    scalar: tuple[Variable, int] | None
    #: The exponents that its repeated operands can be written with.
    powers: frozenset[int]
    #: Whether an operand that is not a number divides; and whether anything does.
    inverts: bool
    divides: bool

    @property
    def neutral(self) -> float:
        return 1.0 if self.is_product else 0.0

    @property
    def needs_number(self) -> bool:
        """Whether every match has a constant among its operands."""
        return not self.scalar[0].optional if self.scalar else self.coefficient != self.neutral


def _is_power(call: Call) -> bool:
    return call.op == "Pow" and isinstance(call.operands[1], int | float) and call.operands[1] in (2, 3, 4)


def _family(term: Operand) -> bool | None:
    """True for a product, False for a sum, None for the rest."""
    if not isinstance(term, Call) or isinstance(term, Family) or term.attributes or has_spread(term):
        return None
    if term.op in ("Mul", "Div", "Reciprocal") or _is_power(term):
        return True
    return False if term.op == "Add" else None


def _chain(call: Call, is_product: bool) -> Chain:
    items: list[tuple[Operand, int]] = []
    scalars: list[tuple[Variable, int]] = []
    coefficient = 1.0 if is_product else 0.0
    todo: list[tuple[Operand, int]] = [(call, 1)]
    divides = False
    while todo:
        term, sign = todo.pop()
        divides |= sign < 0
        if isinstance(term, int | float):
            coefficient = coefficient * term**sign if is_product else coefficient + term
        elif isinstance(term, Variable) and term.role is Role.SCALAR:
            scalars.append((term, sign))
        elif not isinstance(term, Call) or _family(term) is not is_product:
            items.append((term, sign))
        elif _is_power(term):
            todo += [(term.operands[0], sign)] * int(term.operands[1])  # type: ignore[arg-type]
        else:
            signs = {"Div": (sign, -sign), "Reciprocal": (-sign,)}.get(term.op, (sign, sign))
            todo += zip(term.operands, signs)
    if len(scalars) > 1:
        items, scalars = items + scalars, []
    # Operators first, since they rule out the most; what may be absent last.
    items.sort(key=lambda item: (isinstance(item[0], Variable), is_optional(item[0])))
    repeats = {sum(term is other for other, _ in items) for term, _ in items}
    powers = frozenset(n for n in (2, 3, 4) if n <= max(repeats, default=0))
    inverts = any(sign < 0 for _, sign in items)
    return Chain(is_product, tuple(items), coefficient, scalars[0] if scalars else None, powers, inverts, divides)


class Pattern:
    """One spelling of what a rule finds."""

    def __init__(self, root: Operand) -> None:
        if not isinstance(root, Term) or isinstance(bare(first_root(root)), Variable | Spread):
            raise RuleError(f"`find` needs a formula with an operator in it, not {formula(root)}.")
        self.root = root
        terms = list(walk(root))
        #: For each product True, and for each sum False.
        self._is_product = {t: kind for t in terms if isinstance(t, Call) and (kind := _family(t)) is not None}
        self.names = {term.name for term in terms if isinstance(term, Variable | Named)}
        self.variables = {term.name: term for term in terms if isinstance(term, Variable)}
        calls = [term for term in terms if isinstance(term, Call)]
        for term in terms:
            _require_well_formed(term, root)
        #: Whether it is an ordinary formula: single operators, each with fixed inputs, one result and no condition.
        self.is_formula = not any(
            isinstance(t, Family | Output | Spread | Tested | Together) for t in terms
        ) and not any(is_condition(setting) for call in calls for setting in call.attributes.values())
        self.size = len(calls)
        self.ops = frozenset().union(*map(self._ops, calls))
        self._terms = terms
        self._required_in: dict[Term, set[Call]] = {}
        self._skeletons: dict[Term, Skeleton] = {}
        required = self._required(root) if self.is_formula else set()
        #: The rarest operator that every match of a formula has. Without one, the matching starts at the root.
        self.key = min((call for call in calls if call in required), key=lambda call: commonness(call.op), default=None)
        self.anchor_ops = self.root_ops if self.key is None else frozenset({self.key.op})
        self.is_rare = self.key is not None and not commonness(self.key.op)

    # The rest is worked out on first use, since most spellings never meet their key in a model.

    @cached_property
    def chains(self) -> dict[Call, Chain]:
        return {term: _chain(term, is_product) for term, is_product in self._is_product.items()}

    @cached_property
    def root_ops(self) -> frozenset[str]:
        return self._root_ops(self.root)

    @cached_property
    def around_key(self) -> set[Term]:
        """The parts of the pattern that contain the key, whichever choices of `either` are taken."""
        return {term for term in self._terms if self.key is not None and self.key in self._required(term)}

    @cached_property
    def ops_after_key(self) -> set[str]:
        """The operators that every match has between the key and the root."""
        return {call.op for call in self._required(self.root) if call in self.around_key}

    @cached_property
    def producer_ops(self) -> dict[Term, frozenset[str]]:
        """For each part that must be a node's output, the operators that this node can have."""
        return {term: self._root_ops(term) for term in self._terms if not self._may_be_bare(term)}

    @cached_property
    def key_readers(self) -> frozenset[str]:
        """The operators that can read the key's result."""
        calls = (term for term in self._terms if isinstance(term, Call))
        return frozenset().union(*(self._ops(call) for call in calls if self._reads_key(call)))

    @cached_property
    def feeders(self) -> frozenset[str] | None:
        """One of the anchor's operands must come from one of these operators. None if nothing is known about them."""
        return self._feeders(self.root if self.key is None else self.key)

    @cached_property
    def reach(self) -> int:
        """How many nodes can lie between the key and the root."""
        return 0 if self.key is None else self._reach(self.root) or 0

    @cached_property
    def root_skeleton(self) -> Skeleton:
        return self._skeleton(self.root)

    @cached_property
    def anchor_skeleton(self) -> Skeleton:
        return self.root_skeleton if self.key is None else self._skeleton(self.key)

    @cached_property
    def skeletons_by_op(self) -> dict[str, list[Skeleton]]:
        """For each operator, what a node of it has to fit in order to be part of a match. One of them is enough."""
        found: dict[str, list[Skeleton]] = {op: [] for op in self.ops}
        for call in (term for term in self._terms if isinstance(term, Call)):
            for op in self._ops(call):
                # A node inside a sum or product need not compute any one part of the pattern.
                found[op].append(ANY if call in self.chains else self._skeleton(call))
        return {op: [ANY] if ANY in choices else choices for op, choices in found.items()}

    @property
    def lookalikes(self) -> frozenset[str]:
        """The operators that may stand where the key should, in a near miss."""
        if not self.is_formula:
            return self.root_ops
        if self.key is None:
            return self.root_ops | {"Add", "Sub", "Mul", "Div", "Max", "Min"}
        return similar_ops(self.key.op) if self.size > 1 else self.anchor_ops

    def result_of(self, node: Node) -> Value | None:
        """Return the output that the pattern stands for, if its root is at this node."""
        if (index := self._output_index) is None:
            return node.output
        return node.outputs[index] if index < len(node.outputs) else None

    @cached_property
    def _output_index(self) -> int | None:
        term = first_root(self.root)
        while isinstance(term, Named | Shared | Tested):
            term = term.inner
        return term.index if isinstance(term, Output) else None

    def _ops(self, call: Call) -> frozenset[str]:
        if call not in self._is_product:
            return call.ops
        return PRODUCT_OPS if self._is_product[call] else SUM_OPS

    def _required(self, term: Operand) -> set[Call]:
        if not isinstance(term, Term) or isinstance(term, Shared):
            return set()
        if term not in self._required_in:
            own = {term} if isinstance(term, Call) and term not in self._is_product else set()
            parts = map(self._required, term.parts)
            self._required_in[term] = set.intersection(*parts) if isinstance(term, Either) else own.union(*parts)
        return self._required_in[term]

    def _skeleton(self, term: Operand) -> Skeleton:
        if not isinstance(term, Term):
            return ANY if term is None else CONSTANT
        if term not in self._skeletons:
            self._skeletons[term] = self._new_skeleton(term)
        return self._skeletons[term]

    def _new_skeleton(self, term: Term) -> Skeleton:
        if isinstance(term, Spread):
            return ANY
        if isinstance(term, Variable):
            return ANY if term.optional or term.role is Role.ANY else CONSTANT
        if isinstance(term, Either):
            choices = tuple(map(self._skeleton, term.choices))
            return ANY if ANY in choices else skeleton(self.producer_ops.get(term), choices, Where.EITHER)
        if isinstance(term, Tested) and isinstance(term.inner, Variable) and len(parameters(term.test)) == 1:
            return (
                ANY
                if term.inner.optional
                else skeleton(None, (self._skeleton(term.inner),), Where.EITHER, test=term.test)
            )
        if not isinstance(term, Call):
            return self._skeleton(term.parts[0])
        if chain := self.chains.get(term):
            items = tuple(self._skeleton(item) for item in self._needed_items(term))
            parts = (*items, CONSTANT) if chain.needs_number else items
            return skeleton(self.producer_ops.get(term), parts, Where.IN_CHAIN, self._ops(term))
        operands = () if isinstance(term, Family) and term.repeats else term.operands
        is_shifted = any(isinstance(operand, Spread) for operand in operands[:-1])
        where = Where.AMONG_INPUTS if is_shifted else Where.IN_ORDER
        return skeleton(term.ops, tuple(map(self._skeleton, operands)), where, is_key=term is self.key)

    def _root_ops(self, term: Operand) -> frozenset[str]:
        if isinstance(term, Together):
            return self._root_ops(term.roots[0])
        if not isinstance(term, Call):
            return frozenset().union(*map(self._root_ops, term.parts if isinstance(term, Term) else ()))
        needed = self._needed_items(term)
        return self._ops(term) | (self._root_ops(needed[0]) if len(needed) == 1 else frozenset())

    def _feeders(self, term: Operand) -> frozenset[str] | None:
        if isinstance(term, Call):
            operands = () if term in self.chains or (isinstance(term, Family) and term.repeats) else term.operands
            known = (self.producer_ops.get(part) for part in operands if isinstance(part, Term))
            return min(filter(None, known), key=len, default=None)
        parts = term.parts[:1] if isinstance(term, Together) else term.parts if isinstance(term, Term) else ()
        choices = list(map(self._feeders, parts))
        return frozenset().union(*filter(None, choices)) if choices and None not in choices else None

    def _needed_items(self, term: Call) -> list[Operand]:
        items = self.chains[term].items if term in self.chains else ()
        return [item for item, _ in items if not is_optional(item)]

    def _may_be_bare(self, term: Operand) -> bool:
        """Return True if the term can match a value without matching the node that produces it."""
        if not isinstance(term, Call):
            return not isinstance(term, Term) or not term.parts or any(map(self._may_be_bare, term.parts))
        needed = self._needed_items(term)
        return term in self.chains and len(needed) <= 1 and all(map(self._may_be_bare, needed))

    def _reads_key(self, call: Call) -> bool:
        def may_be_key(term: Operand) -> bool:
            if isinstance(term, Call):
                needed = self._needed_items(term)
                return term is self.key or (len(needed) == 1 and may_be_key(needed[0]))
            return isinstance(term, Term) and any(map(may_be_key, term.parts))

        return any(map(may_be_key, call.operands))

    def _reach(self, term: Operand) -> int | None:
        if term is self.key:
            return 0
        if not isinstance(term, Term):
            return None
        chain = self.chains.get(term) if isinstance(term, Call) else None
        parts = [item for item, _ in chain.items] if chain else term.parts
        below = [reach for reach in map(self._reach, parts) if reach is not None]
        own = len(chain.items) + 1 if chain else isinstance(term, Call)
        return max(below) + own if below else None


def first_root(root: Term) -> Term:
    first = root.roots[0] if isinstance(root, Together) else root
    if not isinstance(first, Term):
        raise RuleError(f"`find` needs a formula with an operator in it, not {formula(first)}.")
    return first


def _require_well_formed(term: Term, root: Term) -> None:
    if isinstance(term, Copy):
        raise RuleError("`like` belongs in `replace`. In `find`, write the operator itself.")
    if isinstance(term, Together) and term is not root:
        raise RuleError("`together` holds the whole of a pattern, and cannot be a part of one.")
    if isinstance(term, Call):
        _require_keywords(term)
    if isinstance(term, Tested):
        inside = {part.name for part in walk(term.inner) if isinstance(part, Variable | Named)}
        if not (names := list(parameters(term.test))) or not inside.issuperset(names[1:]):
            raise RuleError(
                f"The test of {formula(term)} takes its value, and then any of: {', '.join(sorted(inside))}."
            )


def _require_keywords(call: Call) -> None:
    known: set[str] = set()
    for member in call.ops if call.attributes else ():
        newest = operators.signature("", member, defs.onnx_opset_version())
        known.update(operators.ever_attributes(member), newest.inputs if newest else call.attributes)
    for name, setting in call.attributes.items():
        if not isinstance(setting, Variable) and holds_formula(setting):
            raise RuleError(
                f"In `find`, {call.op}'s {name} is a constant, or one variable for all of it: write {name}={name}, "
                "and test it in a guard."
            )
    for name in call.attributes.keys() - known:
        raise RuleError(f"{call.op} has no attribute or input {name!r}.{did_you_mean(name, known, 0.5)}")


def similar_ops(op: str) -> frozenset[str]:
    """Return the operators that are easily written in place of this one, and the operator itself."""
    return next((family for family in (_ONE_INPUT, operators.REDUCTIONS) if op in family), frozenset({op}))


def commonness(op: str) -> int:
    """Return 0 for a rare operator, and a higher number for a more common one."""
    return len(_COMMON) - _COMMON.index(op) if op in _COMMON else 0
