"""Arithmetic on sizes that are only known at run time.

A size is an int, or a polynomial over symbols. Two sizes compare equal only when they are equal for every input.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

#: A call with a longer text is written as a hash of it, as in `max(#09ad…)`.
_LONGEST_TEXT = 160
_LONGEST_NAME = 32


class _Atom(NamedTuple):
    """A symbol, or a function of sizes that no polynomial can express."""

    text: str
    non_negative: bool = True
    function: str = ""
    arguments: tuple[Dim, ...] = ()


_Terms: TypeAlias = dict[tuple[_Atom, ...], int]


def _term_text(atoms: tuple[_Atom, ...], factor: int) -> str:
    texts = [atom.text for atom in atoms]
    return "*".join(texts if factor == 1 and atoms else [str(factor), *texts])


class Size:
    """A size that depends on at least one symbol."""

    __slots__ = ("_text", "terms")

    def __init__(self, terms: _Terms) -> None:
        self.terms, self._text = terms, ""

    @property
    def text(self) -> str:
        """The canonical form. It is built on demand, since the partial sums of a wide Concat never need it."""
        if not self._text:
            parts = sorted((not atoms, _term_text(atoms, factor)) for atoms, factor in self.terms.items())
            self._text = "+".join(part for _, part in parts).replace("+-", "-")
        return self._text

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for atoms, factor in _terms(other).items():
            terms[atoms] = terms.get(atoms, 0) + factor
            if not terms[atoms]:
                del terms[atoms]
        return Size(terms) if any(terms) else terms.get((), 0)

    def __mul__(self, other: Dim) -> Dim:
        terms: _Terms = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                atoms = tuple(sorted(left + right, key=lambda atom: atom.text))
                terms[atoms] = terms.get(atoms, 0) + a * b
        result = _size(terms)
        if isinstance(result, Size) and isinstance(other, Size) and len(result.text) > _LONGEST_TEXT:
            return _apply("mul", (self, other), non_negative(result))
        return result

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def _terms(size: Dim) -> _Terms:
    return size.terms if isinstance(size, Size) else {(): int(size)}


def _size(terms: _Terms) -> Dim:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Size(terms) if any(terms) else terms.get((), 0)


def _apply(function: str, arguments: tuple[Dim, ...], never_negative: bool) -> Size:
    text = f"{function}({','.join(map(str, arguments))})"
    if len(text) > _LONGEST_TEXT:
        text = f"{function}(#{hashlib.sha256(text.encode()).hexdigest()[:16]})"
    return Size({(_Atom(text, never_negative, function, arguments),): 1})


def _arguments(size: Dim, function: str) -> tuple[Dim, ...]:
    """The arguments, if the size is one call of that function."""
    (atoms, factor), *more = _terms(size).items()
    called = not more and factor == 1 and len(atoms) == 1 and atoms[0].function == function
    return atoms[0].arguments if called else ()


def symbol(name: str) -> Size:
    """The size that a model's inputs call by this name."""
    return Size({(_Atom(name if name.isidentifier() else repr(name)),): 1})


def unknown(owner: str, axis: int) -> Size:
    """A size that equals nothing but itself."""
    return Size({(_Atom(f"?{owner!r}[{axis}]"),): 1})


def has_short_name(size: Dim) -> bool:
    """Return True if people can read the size's text: it is short, and has no unknown size and no hash in it."""
    text = str(size)
    return len(text) <= _LONGEST_NAME and "?" not in text and "(#" not in text


def symbols(size: Dim) -> set[str]:
    """The texts of the symbols that a size depends on."""
    found: set[str] = set()
    for atoms in _terms(size):
        for atom in atoms:
            found |= set().union(*map(symbols, atom.arguments)) if atom.function else {atom.text}
    return found


def non_negative(size: Dim) -> bool:
    """Whether the size is provably at least 0."""
    if isinstance(size, int):
        return size >= 0
    return all(factor > 0 and all(atom.non_negative for atom in atoms) for atoms, factor in size.terms.items())


def product(sizes: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for size in sizes:
        result = result * size
    return result


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """a / b, where b provably divides a."""
    if b == 0:
        return None
    if a == b:
        return 1
    (divisor, scale), *more = _terms(b).items()
    if more:
        atoms, factor = next(iter(_terms(a).items()))
        guesses = (exact_quotient(_size({atoms: factor}), _size({d: s})) for d, s in _terms(b).items())
        return next((guess for guess in guesses if guess is not None and guess * b == a), None)
    terms: _Terms = {}
    for atoms, factor in _terms(a).items():
        rest = list(atoms)
        for atom in divisor:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % scale:
            return None
        terms[tuple(rest)] = factor // scale
    return _size(terms)


def quotient(a: Dim, b: Dim) -> Dim:
    """a / b rounded toward zero, as ONNX divides integers."""
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if isinstance(b, int) and b > 0 and non_negative(a):
        return floor_quotient(a, b)
    return _apply("div", (a, b), non_negative(a) and non_negative(b))


def floor_quotient(a: Dim, b: int) -> Dim:
    """Return a / b rounded down, for a positive b.

    The result is in a canonical form, so that the size after several strided layers equals its closed formula.
    """
    whole = _size({atoms: factor // b for atoms, factor in _terms(a).items()})
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    if not non_negative(rest):
        return _apply("floor", (a, b), False)
    offset = rest.terms.get((), 0)
    inner = _arguments(rest - offset, "div")
    if inner and isinstance(inner[1], int):
        return whole + floor_quotient(inner[0] + offset * inner[1], inner[1] * b)
    return whole + _apply("div", (rest, b), True)


def is_limited(size: Dim) -> bool:
    """Return True if the size has a min or a max among its terms."""
    return any(atom.function in ("min", "max") for atoms in _terms(size) for atom in atoms)


def _at_most(a: Dim, b: Dim) -> bool:
    return non_negative(b - a) or b in _arguments(a, "min") or a in _arguments(b, "max")


def never_exceeds(a: Dim, b: Dim, depth: int = 5) -> bool:
    """Return True if a <= b is proved by taking each min and max in them apart."""
    gap = b - a
    if non_negative(gap) or not depth:
        return non_negative(gap)
    calls = [
        (atoms[0], n) for atoms, n in _terms(gap).items() if len(atoms) == 1 and atoms[0].function in ("min", "max")
    ]

    def cases(atom: _Atom, factor: int) -> Iterable[bool]:
        rest = gap - Size({(atom,): factor})
        return (never_exceeds(0, rest + argument * factor, depth - 1) for argument in atom.arguments)

    # Where a call picks the argument that makes the gap smallest, each must do. Otherwise any one is enough.
    for atom, factor in calls:
        if (atom.function == "min") == (factor > 0):
            return all(cases(atom, factor))
    return any(any(cases(*call)) for call in calls)


def minimum(a: Dim, b: Dim) -> Dim:
    if _at_most(a, b) or _at_most(b, a):
        return a if _at_most(a, b) else b
    return _apply("min", tuple(sorted((a, b), key=str)), non_negative(a) and non_negative(b))


def maximum(a: Dim, b: Dim) -> Dim:
    if _at_most(a, b) or _at_most(b, a):
        return b if _at_most(a, b) else a
    return _apply("max", tuple(sorted((a, b), key=str)), non_negative(a) or non_negative(b))


def broadcast_size(a: Dim, b: Dim) -> Dim:
    """Return the size that two sizes broadcast to, assuming that they are compatible."""
    if a == b or b == 1:
        return a
    if a == 1 or isinstance(b, int):
        return b
    if isinstance(a, int):
        return a
    parts = {*(_arguments(a, "broadcast") or (a,)), *(_arguments(b, "broadcast") or (b,))}
    for part in sorted(parts, key=str):
        # A table cut to min(n, limit) rows fits n rows only when that is n, or 1.
        limits = _arguments(part, "min")
        cut = any(limit in parts for limit in limits) and any(isinstance(limit, int) and limit > 0 for limit in limits)
        # And max(0, n) is n, if n is a size at all.
        clamped = _arguments(part, "max")
        if cut or (0 in clamped and any(other in parts for other in clamped)):
            parts.remove(part)
    return parts.pop() if len(parts) == 1 else _apply("broadcast", tuple(sorted(parts, key=str)), True)


def broadcast(*shapes: Shape | None) -> Shape | None:
    result: Shape = ()
    for shape in shapes:
        if shape is None:
            return None
        if shape and shape != result:
            rank = max(len(result), len(shape))
            result = tuple(map(broadcast_size, padded(result, rank), padded(shape, rank)))
    return result


def padded(shape: Shape, rank: int) -> Shape:
    """The shape with leading ones, as broadcasting reads it."""
    return (1,) * (rank - len(shape)) + shape


def fits(small: Shape | None, large: Shape | None) -> bool | None:
    """Whether `small` broadcasts against `large` without enlarging it; None where that is not known."""
    if small == ():
        return True
    if small is None or large is None:
        return None
    return broadcast(small, large) == large


def spreads_over(small: Shape | None, large: Shape) -> bool:
    """Return True if `small` never enlarges `large`, as a table that is cut to at most its rows does not.

    Unlike `fits`, it allows a size that may be 0 where the other is 1, which gives an empty result.
    """
    if small is None or len(small) > len(large):
        return False
    pairs = zip(padded(small, len(large)), large)
    return all(broadcast_size(a, b) == b or (isinstance(a, Size) and never_exceeds(a, b)) for a, b in pairs)


def clash(a: Sequence[Dim | None] | None, b: Sequence[Dim | None] | None) -> bool:
    """Whether two shapes are known to differ: in rank, or in a size that is static in both."""
    if a is None or b is None:
        return False
    return len(a) != len(b) or any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in zip(a, b))


def static(shape: Shape | None) -> tuple[int, ...] | None:
    """The shape, if all of it is known."""
    if shape is None:
        return None
    known = tuple(size for size in shape if isinstance(size, int))
    return known if len(known) == len(shape) else None


_FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "div": lambda a, b: quotient(a, b or 1),
    "mul": lambda a, b: a * b,
    "min": min,
    "max": max,
    "floor": lambda a, b: a // b,
    "broadcast": lambda *parts: max((part for part in parts if part != 1), default=1),
}


def evaluate(size: Dim, value_of: Callable[[str], int]) -> int:
    """The size's value, given that of each symbol."""

    def atom_value(atom: _Atom) -> int:
        if not atom.function:
            return value_of(atom.text)
        return evaluate(_FUNCTIONS[atom.function](*(evaluate(part, value_of) for part in atom.arguments)), value_of)

    if isinstance(size, int):
        return size
    return sum(factor * math.prod(map(atom_value, atoms)) for atoms, factor in size.terms.items())
