"""The language of patterns and replacements: formulas over variables and ONNX operators."""

from __future__ import annotations

import enum
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from types import EllipsisType
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeAlias

import numpy as np

from workbench import display
from workbench.errors import RuleError
from workbench.graph import operators
from workbench.graph.data.dtypes import Array
from workbench.graph.nodes import Node, Value
from workbench.rules.slips import NO_DATA, NO_VALUE_YET, advice, standard_operators
from workbench.rules.source_lines import expectation
from workbench.words import did_you_mean, some

#: A formula, a value of the graph, a new constant, or None for an input that is left out.
Operand: TypeAlias = "Term | Value | Array | float | None"

_INFIX = {"Add": ("+", 1), "Sub": ("-", 1), "Mul": ("*", 2), "Div": ("/", 2), "Pow": ("**", 3)}
#: For each function that numpy calls for `array + term` and its like: the term's method, and the reflected one.
_NUMPY_ARITHMETIC = {
    "add": ("add", "radd"),
    "subtract": ("sub", "rsub"),
    "multiply": ("mul", "rmul"),
    "divide": ("truediv", "rtruediv"),
    "power": ("pow", "rpow"),
    "matmul": ("matmul", "rmatmul"),
    "less": ("lt", "gt"),
    "greater": ("gt", "lt"),
    "less_equal": ("le", "ge"),
    "greater_equal": ("ge", "le"),
}


def _not_numbers(module: str, function: str, operands: Iterable[object]) -> RuleError:
    term = next((operand for operand in operands if isinstance(operand, Term | Value)), Variable("x"))
    return RuleError(
        f"{module}.{function} works on numbers, and {formula(term)} has none here. {advice(function, formula(term))}"
    )


def _no_formula(written: str, name: str, *operands: object) -> RuleError:
    return RuleError(f"`{written}` makes no formula. Write op.{name}({', '.join(map(formula, operands))}).")


class Term(display.Shown):
    """A formula. Arithmetic on terms makes larger terms."""

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any, **options: Any) -> Term | bool:
        """Make `array * term` a term, and not an array of terms."""
        if function in (np.equal, np.not_equal):
            return function is np.not_equal
        if function.__name__ not in _NUMPY_ARITHMETIC or method != "__call__":
            raise _not_numbers("np", function.__name__, operands)
        is_reflected = operands[0] is not self
        other = operands[not is_reflected]
        # Before a comparison, numpy has made an array of a number.
        other = (
            other[()] if isinstance(other, np.ndarray) and function.__name__.startswith(("less", "greater")) else other
        )
        result: Term = getattr(self, f"__{_NUMPY_ARITHMETIC[function.__name__][is_reflected]}__")(other)
        return result

    def __array_function__(self, function: Any, types: object, operands: Iterable[object], options: object) -> NoReturn:
        raise _not_numbers("np", function.__name__, operands)

    def __float__(self) -> NoReturn:
        # Python does not say which function wants the number, but the caller's line does.
        called = re.findall(
            r"\bmath\.(\w+)\((?![\d\s./*]*(?:math\.pi)?\))", traceback.extract_stack(limit=2)[0].line or ""
        )
        if len(set(called)) == 1:
            raise _not_numbers("math", called[0], [self])
        raise RuleError(
            f"{formula(self)} has no number here, which `float` and the functions of `math` need. For math.tanh(x) "
            "write op.Tanh(x). To compute with a matched constant, make `replace` a function."
        )

    def __xor__(self, other: object) -> NoReturn:
        raise RuleError(f"`^` is no power in Python. Write {formula(self, 4)} ** {formula(other)}.")

    def __floordiv__(self, other: Operand) -> NoReturn:
        raise RuleError(f"`//` makes no formula. Write op.Floor({formula(self / other)}), or `/` for integers.")

    def __mod__(self, other: object) -> NoReturn:
        raise _no_formula("%", "Mod", self, other)

    def __and__(self, other: object) -> NoReturn:
        raise _no_formula("&", "And", self, other)

    def __or__(self, other: object) -> NoReturn:
        raise RuleError("`|` makes no formula. Write either(a, b) for one of two patterns, or op.Or(a, b).")

    def __invert__(self) -> NoReturn:
        raise _no_formula("~", "Not", self)

    def __round__(self, digits: object = None) -> NoReturn:
        raise _no_formula("round", "Round", self)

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

    def where(self, test: Callable[..., object]) -> Term:
        """This term, only where `test(value)` holds. Further parameters name variables inside it, as a guard's do."""
        return Tested(self, test)

    def __getitem__(self, index: int) -> Term:
        if not isinstance(self, Call) or not isinstance(index, int) or index < 0:
            raise RuleError("`[1]` picks an output of an operator. For elements, write op.Gather or op.Slice.")
        return Output(self, index)

    def __iter__(self) -> Iterator[Term]:
        if not isinstance(self, Variable):
            raise RuleError(f"{formula(self)} cannot be unpacked. Take an operator's outputs with [0], [1] and so on.")
        return iter([Spread(self)])

    @property
    def parts(self) -> tuple[Operand, ...]:
        return ()

    def __repr__(self) -> str:
        return formula(self)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """Say what to write for `x.shape`, `x.T` or `x.mean()`."""
            if name.startswith("_") or not (hasattr(Value, name) or hasattr(np.ndarray, name)):
                raise AttributeError(f"A formula has no attribute {name!r}.")
            hint = (
                f"Read it in a guard: `where=lambda x: x.{name} ...`."
                if hasattr(Value, name)
                else advice(name, formula(self))
            )
            raise AttributeError(f"{formula(self)} has no `{name}` until it is matched. {hint}")


# A matched value gets the arithmetic of a variable. It is given here, since `graph/` knows nothing of formulas.
for _name in ("add", "sub", "mul", "truediv", "pow", "matmul"):
    setattr(Value, f"__r{_name}__", getattr(Term, f"__r{_name}__"))
for _name in ("add", "sub", "mul", "truediv", "pow", "matmul", "lt", "gt", "le", "ge", "abs", "neg", "array_ufunc"):
    setattr(Value, f"__{_name}__", getattr(Term, f"__{_name}__"))
for _name in ("float", "xor", "floordiv", "mod", "round"):
    setattr(Value, f"__{_name}__", getattr(Term, f"__{_name}__"))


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
        raise RuleError(NO_VALUE_YET)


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

    @property
    def ops(self) -> frozenset[str]:
        return frozenset((self.op,))


@dataclass(frozen=True, eq=False, repr=False)
class Family(Call):
    """In a pattern: any of several operators, as it is written. `op` is what the family is called."""

    members: frozenset[str] = frozenset()
    #: Whether it stands for one or more nodes, each of which is the first input of the next.
    repeats: bool = False

    @property
    def ops(self) -> frozenset[str]:
        return self.members


@dataclass(frozen=True, eq=False, repr=False)
class Copy(Call):
    """In a replacement: the nodes that a part of the pattern has matched, with other inputs."""

    part: Term | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Spread(Term):
    """Any number of inputs: `*variable`, or `...`, which binds nothing."""

    variable: Variable | None = None

    @property
    def parts(self) -> tuple[Operand, ...]:
        return () if self.variable is None else (self.variable,)


@dataclass(frozen=True, eq=False, repr=False)
class Together(Term):
    """Several values that are found, or replaced, in one step."""

    roots: tuple[Operand, ...]

    @property
    def parts(self) -> tuple[Operand, ...]:
        return self.roots


class _Comparison(Call):
    """The term that `<`, `>`, `<=` and `>=` make. It raises in an `if`, which would otherwise treat it as true."""

    def __bool__(self) -> bool:
        is_matched = any(isinstance(part, Value) for term in walk(self) for part in term.parts)
        raise RuleError(NO_DATA if is_matched else NO_VALUE_YET)


@dataclass(frozen=True, eq=False, repr=False)
class Either(Term):
    choices: tuple[Operand, ...]

    @property
    def parts(self) -> tuple[Operand, ...]:
        return self.choices


class Wrapper(Term):
    """A term that says something about another one, and has no node of its own."""

    inner: Term

    @property
    def parts(self) -> tuple[Operand, ...]:
        return (self.inner,)


@dataclass(frozen=True, eq=False, repr=False)
class Named(Wrapper):
    name: str
    inner: Term


@dataclass(frozen=True, eq=False, repr=False)
class Shared(Wrapper):
    inner: Term


@dataclass(frozen=True, eq=False, repr=False)
class Tested(Wrapper):
    inner: Term
    test: Callable[..., object]


@dataclass(frozen=True, eq=False, repr=False)
class Output(Wrapper):
    inner: Call
    index: int


def bare(term: Term) -> Term:
    return bare(term.inner) if isinstance(term, Wrapper) else term


def either(*choices: Operand) -> Term:
    """A pattern that matches any one of these."""
    return Either(choices)


def together(*roots: Operand) -> Term:
    """In `find`, several values that are replaced in one step. In `replace`, what each of them becomes."""
    if len(roots) < 2:
        raise RuleError("`together` takes two or more formulas.")
    return Together(roots)


def like(node: Node | Sequence[Node] | Term, *operands: Operand, **attributes: Any) -> Term:
    """A replacement with the node's operator and attributes, and with these as its first inputs.

    A part of the pattern stands for the node that it matches. The nodes of a run are copied in a row.
    """
    if isinstance(node, Term):
        if not isinstance(part := bare(node), Call):
            raise RuleError(f"`like` copies an operator of the pattern, and {formula(node)} is none.")
        return Copy(part.op, operands, attributes, part=part)
    if isinstance(node, Value):
        raise RuleError("`like` copies a node. Give it `value.producer`, or annotate the parameter with `Node`.")
    first, *rest = [node] if isinstance(node, Node) else node
    result = Call(first.op, (*operands, *first.inputs[len(operands) :]), attributes, first)
    for later in rest:
        result = Call(later.op, (result, *later.inputs[1:]), attributes, later)
    return result


def require_operator(name: str) -> None:
    if name not in standard_operators():
        raise RuleError(f"ONNX has no operator {name!r}.{did_you_mean(name, standard_operators(), 0.5)}")


def _operands(given: Iterable[Operand | EllipsisType]) -> tuple[Operand, ...]:
    return tuple(Spread() if isinstance(operand, EllipsisType) else operand for operand in given)


@dataclass(frozen=True)
class OneOf:
    """A family of operators, which is applied to operands as a single one is."""

    members: frozenset[str]
    name: str

    def __call__(self, *operands: Operand | EllipsisType, **attributes: Any) -> Term:
        return Family(self.name, _operands(operands), attributes, members=self.members)

    def repeated(self, first: Operand, *others: Operand | EllipsisType, **attributes: Any) -> Term:
        """A run of one or more of these operators, each applied to the result of the one before."""
        return Family(f"{self.name}+", _operands((first, *others)), attributes, members=self.members, repeats=True)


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
        qualified = operators.qualified(self._domain, name)
        return lambda *operands, **attributes: Call(qualified, _operands(operands), attributes)

    def one_of(self, *names: str, called: str = "") -> OneOf:
        """A family of operators for patterns. `called` is its name in pictures and blockers."""
        if not names or not all(isinstance(name, str) for name in names):
            raise RuleError('`one_of` takes the names of operators, as in op.one_of("Relu", "Tanh").')
        for name in () if self._domain else names:
            require_operator(name)
        members = frozenset(operators.qualified(self._domain, name) for name in names)
        return OneOf(members, called or "|".join(names[:4]) + "|…" * bool(names[4:]))


op = Operators()


def is_optional(term: Operand) -> bool:
    return isinstance(term, Variable) and term.optional


def has_spread(call: Call) -> bool:
    return any(isinstance(operand, Spread) for operand in call.operands)


def is_condition(setting: object) -> bool:
    """Whether an attribute's setting in a pattern is a set of values or a test, and not one value."""
    return isinstance(setting, Set) or callable(setting)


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
    if isinstance(term, Output):
        return f"{formula(term.inner, 4)}[{term.index}]"
    if isinstance(term, Wrapper):
        return formula(term.inner, binding)
    if isinstance(term, Spread):
        return "..." if term.variable is None else f"*{term.variable.name}"
    if isinstance(term, Together):
        return f"together({', '.join(map(formula, term.roots))})"
    if isinstance(term, Node):
        return term.label
    if isinstance(term, Set):
        return f"one of {some(sorted(map(formula, term)), 6)}"
    if callable(term) and hasattr(term, "__code__"):
        return expectation(term)
    if isinstance(term, Either):
        return f"either({', '.join(map(formula, term.choices))})"
    if isinstance(term, Call) and term.op in _INFIX and len(term.operands) == 2 and not has_spread(term):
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
