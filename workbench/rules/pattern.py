"""Prepares a formula for matching: flattens its sums and products, and picks the operator to search for."""

from __future__ import annotations

from dataclasses import dataclass

from onnx import defs

from workbench.errors import RuleError
from workbench.graph import operators
from workbench.graph.nodes import Node, Value
from workbench.rules.guards import parameters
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
        self.chains = {t: _chain(t, kind) for t in terms if isinstance(t, Call) and (kind := _family(t)) is not None}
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
        required = self._required(root) if self.is_formula else set()
        #: The rarest operator that every match of a formula has. Without one, the matching starts at the root.
        self.key = min((call for call in calls if call in required), key=lambda call: commonness(call.op), default=None)
        #: The parts of the pattern that contain the key, whichever choices of `either` are taken.
        self.around_key = {term for term in terms if self.key is not None and self.key in self._required(term)}
        #: The operators that every match has between the key and the root.
        self.ops_after_key = {call.op for call in required if call in self.around_key}
        self.root_ops = self._root_ops(root)
        #: For each part that must be a node's output, the operators that this node can have.
        self.producer_ops = {term: self._root_ops(term) for term in terms if not self._may_be_bare(term)}
        #: The operators that can read the key's result.
        self.key_readers = frozenset().union(*(self._ops(call) for call in calls if self._reads_key(call)))
        self.anchor_ops = self.root_ops if self.key is None else frozenset({self.key.op})
        self.is_rare = self.key is not None and not commonness(self.key.op)
        #: How many nodes can lie between the key and the root.
        self.reach = 0 if self.key is None else self._reach(root) or 0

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
        term = first_root(self.root)
        while isinstance(term, Named | Shared | Tested):
            term = term.inner
        if isinstance(term, Output):
            return node.outputs[term.index] if term.index < len(node.outputs) else None
        return node.output

    def _ops(self, call: Call) -> frozenset[str]:
        if call not in self.chains:
            return call.ops
        return PRODUCT_OPS if self.chains[call].is_product else SUM_OPS

    def _required(self, term: Operand) -> set[Call]:
        if isinstance(term, Either):
            return set.intersection(*map(self._required, term.choices))
        if not isinstance(term, Term) or isinstance(term, Shared):
            return set()
        own = {term} if isinstance(term, Call) and term not in self.chains else set()
        return own.union(*map(self._required, term.parts))

    def _root_ops(self, term: Operand) -> frozenset[str]:
        if isinstance(term, Together):
            return self._root_ops(term.roots[0])
        if not isinstance(term, Call):
            return frozenset().union(*map(self._root_ops, term.parts if isinstance(term, Term) else ()))
        needed = self._needed_items(term)
        return self._ops(term) | (self._root_ops(needed[0]) if len(needed) == 1 else frozenset())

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
