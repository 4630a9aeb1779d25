"""The language of patterns and replacements: formulas over variables and ONNX operators."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, TypeAlias

import numpy as np
from onnx import defs

from workbench import display
from workbench.errors import RuleError
from workbench.graph import operators
from workbench.graph.data.dtypes import Array
from workbench.graph.nodes import Node, Value
from workbench.words import did_you_mean

#: A formula, a value of the graph, a new constant, or None for an input that is left out.
Operand: TypeAlias = "Term | Value | Array | float | None"

_INFIX = {"Add": ("+", 1), "Sub": ("-", 1), "Mul": ("*", 2), "Div": ("/", 2), "Pow": ("**", 3)}
_NO_VALUE_YET = "A pattern variable has no value until it is matched. Put the condition in a guard: `where=`."


class Term(display.Shown):
    """A formula. Arithmetic on terms makes larger terms."""

    # Makes `array * term` a term, not an array of terms.
    __array_ufunc__ = None

    def __add__(self, other: Operand) -> Term:
        return Call("Add", (self, other))

    def __radd__(self, other: Operand) -> Term:
        return Call("Add", (other, self))

    def __sub__(self, other: Operand) -> Term:
        return Call("Sub", (self, other))

    def __rsub__(self, other: Operand) -> Term:
        return Call("Sub", (other, self))

    def __mul__(self, other: Operand) -> Term:
        return Call("Mul", (self, other))

    def __rmul__(self, other: Operand) -> Term:
        return Call("Mul", (other, self))

    def __truediv__(self, other: Operand) -> Term:
        return Call("Div", (self, other))

    def __rtruediv__(self, other: Operand) -> Term:
        return Call("Div", (other, self))

    def __pow__(self, other: Operand) -> Term:
        return Call("Pow", (self, other))

    def __rpow__(self, other: Operand) -> Term:
        return Call("Pow", (other, self))

    def __matmul__(self, other: Operand) -> Term:
        return Call("MatMul", (self, other))

    def __rmatmul__(self, other: Operand) -> Term:
        return Call("MatMul", (other, self))

    def __lt__(self, other: Operand) -> Term:
        return _Comparison("Less", (self, other))

    def __gt__(self, other: Operand) -> Term:
        return _Comparison("Greater", (self, other))

    def __le__(self, other: Operand) -> Term:
        return _Comparison("LessOrEqual", (self, other))

    def __ge__(self, other: Operand) -> Term:
        return _Comparison("GreaterOrEqual", (self, other))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float):
            raise RuleError("`==` makes no formula. Write op.Equal(x, 0) for the operator, or test it in a guard.")
        return self is other

    __hash__ = object.__hash__

    def __abs__(self) -> Term:
        return Call("Abs", (self,))

    def __neg__(self) -> Term:
        return Call("Neg", (self,))

    def named(self, name: str) -> Term:
        """This term, with its value handed to guards and replacements under a name."""
        return Named(name, self)

    def shared(self) -> Term:
        """This term, allowed to have readers outside the pattern. Its nodes stay as long as they do."""
        return Shared(self)

    @property
    def parts(self) -> tuple[Operand, ...]:
        return ()

    def __repr__(self) -> str:
        return formula(self)


class Role(enum.Enum):
    ANY = enum.auto()
    CONSTANT = enum.auto()
    SCALAR = enum.auto()


#: Annotates a rule's parameter that must be a constant. Guards and replacements get its array.
Constant: TypeAlias = Annotated[Any, Role.CONSTANT]
#: Annotates a rule's parameter that must be a constant of one element. They get its number.
Scalar: TypeAlias = Annotated[Any, Role.SCALAR]
#: None as the default of a typed rule's parameter, which may then be absent from the graph.
ABSENT: Any = None


@dataclass(frozen=True, eq=False, repr=False)
class Variable(Term):
    """A rule's parameter. With a default it may be absent from the graph."""

    name: str
    role: Role = Role.ANY
    optional: bool = False
    default: Any = None

    def __bool__(self) -> bool:
        raise RuleError(_NO_VALUE_YET)


@dataclass(frozen=True, eq=False, repr=False)
class Call(Term):
    """An operator applied to operands."""

    op: str
    operands: tuple[Operand, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    #: In a replacement: the node whose name and other attributes it takes.
    like: Node | None = None

    @property
    def parts(self) -> tuple[Operand, ...]:
        return self.operands


class _Comparison(Call):
    """The term that `<`, `>`, `<=` and `>=` make. It raises in an `if`, which would otherwise treat it as true."""

    def __bool__(self) -> bool:
        raise RuleError(_NO_VALUE_YET)


@dataclass(frozen=True, eq=False, repr=False)
class Either(Term):
    choices: tuple[Operand, ...]

    @property
    def parts(self) -> tuple[Operand, ...]:
        return self.choices


@dataclass(frozen=True, eq=False, repr=False)
class Named(Term):
    name: str
    inner: Term

    @property
    def parts(self) -> tuple[Operand, ...]:
        return (self.inner,)


@dataclass(frozen=True, eq=False, repr=False)
class Shared(Term):
    inner: Term

    @property
    def parts(self) -> tuple[Operand, ...]:
        return (self.inner,)


def either(*choices: Operand) -> Term:
    """A pattern that matches any one of these."""
    return Either(choices)


def like(node: Node, *operands: Operand, **attributes: Any) -> Term:
    """A replacement with the node's operator and attributes, and with these as its first inputs."""
    return Call(node.op, (*operands, *node.inputs[len(operands) :]), attributes, node)


@cache
def _standard_operators() -> frozenset[str]:
    return frozenset(schema.name for schema in defs.get_all_schemas() if not schema.domain)


def require_operator(name: str) -> None:
    if name not in _standard_operators():
        raise RuleError(f"ONNX has no operator {name!r}.{did_you_mean(name, _standard_operators(), 0.5)}")


class Operators:
    """`op.Relu(x)` is a standard operator, and `op["com.microsoft"].Gelu(x)` one of another domain.

    A keyword is an attribute, or an input of that name: whichever the model's opset has.
    """

    def __init__(self, domain: str = "") -> None:
        self._domain = operators.standard(domain)

    def __getitem__(self, domain: str) -> Operators:
        return Operators(domain)

    def __getattr__(self, name: str) -> Callable[..., Term]:
        if name.startswith("_"):
            raise AttributeError(name)
        if not self._domain:
            require_operator(name)
        return lambda *operands, **attributes: Call(operators.qualified(self._domain, name), operands, attributes)


op = Operators()


def is_optional(term: Operand) -> bool:
    return isinstance(term, Variable) and term.optional


def holds_formula(setting: object) -> bool:
    """Whether an attribute's setting is a formula, or a list with one in it."""
    return isinstance(setting, Term) or (isinstance(setting, list | tuple) and any(map(holds_formula, setting)))


def walk(term: Operand) -> Iterator[Term]:
    """Each term in a formula once, the root first, with the variables that stand for attributes."""
    seen, todo = set(), [term]
    for current in todo:
        if isinstance(current, Term) and id(current) not in seen:
            seen.add(id(current))
            yield current
            todo += current.parts
            todo += current.attributes.values() if isinstance(current, Call) else ()


def number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.7g}"


def formula(term: Any, binding: int = 0) -> str:
    """Format a term as its author would write it."""
    if isinstance(term, Variable | Value):
        return term.name
    if isinstance(term, Named | Shared):
        return formula(term.inner, binding)
    if isinstance(term, Either):
        return f"either({', '.join(map(formula, term.choices))})"
    if isinstance(term, Call) and term.op in _INFIX and len(term.operands) == 2:
        sign, strength = _INFIX[term.op]
        text = f"{formula(term.operands[0], strength)} {sign} {formula(term.operands[1], strength + 1)}"
        return f"({text})" if strength < binding else text
    if isinstance(term, Call):
        keywords = (f"{name}={formula(value)}" for name, value in term.attributes.items())
        return f"{term.op}({', '.join([*map(formula, term.operands), *keywords])})"
    if isinstance(term, tuple | list):
        return f"[{', '.join(map(formula, term))}]"
    if isinstance(term, np.ndarray):
        return str(term.tolist()) if term.size <= 8 else f"{term.dtype}{list(term.shape)}"
    return number(term) if isinstance(term, float) else repr(term)
