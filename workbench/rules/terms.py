"""The language of patterns and replacements: formulas over variables and ONNX operators."""

from __future__ import annotations

import enum
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeAlias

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
_NO_VALUE_YET = (
    "A pattern variable has no value until it is matched. Put the condition in a guard: `where=`. "
    "For max(x, 0) or a choice between elements, write op.Max(x, 0) or op.Where."
)
_NO_DATA = (
    "A matched value has no numbers until the model runs, so comparing it gives a formula and not True or False. "
    "To get a constant's numbers, annotate its variable with `Scalar` or `Constant`."
)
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
#: The functions of numpy and math whose operator has another name.
_OPERATOR_FOR = {
    "absolute": "Abs",
    "fabs": "Abs",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "rint": "Round",
    "mean": "ReduceMean",
    "sum": "ReduceSum",
    "max": "ReduceMax",
    "min": "ReduceMin",
    "prod": "ReduceProd",
    "concatenate": "Concat",
    "dot": "MatMul",
    "T": "Transpose",
    "astype": "Cast",
    "expand_dims": "Unsqueeze",
}


def _advice(function: str, operand: object) -> str:
    """Return a sentence that names the operator to write for a function of numpy or math."""
    spelled = {name.lower(): name for name in _standard_operators()}
    name = _OPERATOR_FOR.get(function) or spelled.get(function.replace("arc", "a"))
    if name is None:
        return "Write it with ONNX's operators, such as op.Tanh(x), and with + - * / and **."
    spec = operators.signature("", name, defs.onnx_opset_version())
    more = spec is not None and (spec.schema.max_input > 1 or name == "Cast")
    return f"Write op.{name}({formula(operand)}{', ...' if more else ''})."


def _not_numbers(module: str, function: str, operands: Iterable[object]) -> RuleError:
    term = next((operand for operand in operands if isinstance(operand, Term | Value)), Variable("x"))
    return RuleError(
        f"{module}.{function} works on numbers, and {formula(term)} has none here. {_advice(function, term)}"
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
            advice = (
                f"Read it in a guard: `where=lambda x: x.{name} ...`." if hasattr(Value, name) else _advice(name, self)
            )
            raise AttributeError(f"{formula(self)} has no `{name}` until it is matched. {advice}")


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
        is_matched = any(isinstance(part, Value) for term in walk(self) for part in term.parts)
        raise RuleError(_NO_DATA if is_matched else _NO_VALUE_YET)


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
