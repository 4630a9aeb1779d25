"""Reads a pass's code for the operators and numbers that it mentions, which are the ones most worth trying."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from workbench.graph import operators
from workbench.rules.protocol import Pass

_MOST_OBJECTS = 3000
#: Larger constants drown the data in rounding errors, which says nothing about a rule.
_LARGEST_NUMBER = 1000


@dataclass(frozen=True)
class Hints:
    ops: tuple[str, ...] = ()
    #: The numbers, and then some on either side of each, since a guard may have it as a bound.
    numbers: tuple[float, ...] = ()


def hints_of(owner: Pass) -> Hints:
    ops, mentioned = set(owner.ops or ()), set[float]()
    for item in _reachable(owner.function):
        if isinstance(item, str) and item[:1].isupper() and item.isalnum() and operators.first_signature(item):
            ops.add(item)
        elif type(item) in (int, float) and 0 < abs(item) <= _LARGEST_NUMBER:
            mentioned.add(item)
    plain = sorted(mentioned)
    # A guard such as `abs(k - 1) < 0.02` is too wide just beside 1.
    beside = (a + sign * b / 2 for a in plain for b in plain[:4] if abs(b) < abs(a) / 10 for sign in (1, -1))
    numbers = (*(number * factor for factor in (1, -1, 0.9, 1.1, 0.5, 2) for number in plain), *beside)
    return Hints(tuple(sorted(ops - {"Constant"})), tuple(dict.fromkeys(float(f"{n:.7g}") for n in numbers)))


def _reachable(function: Any) -> Iterator[Any]:
    """Yield the constants and names in a function, in what it closes over, and in the globals that it uses."""
    todo, seen = [function], {id(function)}
    for item in todo:
        yield item
        for part in _parts(item, getattr(function, "__module__", None)):
            if id(part) not in seen and len(todo) < _MOST_OBJECTS:
                seen.add(id(part))
                todo.append(part)


def _parts(item: Any, home: str | None) -> Iterable[Any]:
    if isinstance(item, CodeType):
        return (*item.co_consts, *item.co_names)
    if isinstance(item, FunctionType):
        used = _names(item.__code__) if item.__module__ == home else ()
        return (item.__code__, *_closed_over(item), *(item.__globals__.get(name) for name in used))
    if isinstance(item, MethodType | functools.partial):
        return (item.__func__,) if isinstance(item, MethodType) else (item.func, *item.args)
    if isinstance(item, Mapping):
        return (*item, *item.values())
    if isinstance(item, list | tuple | set | frozenset):
        return item
    # An adapted rule keeps its pattern in objects of the other tool.
    is_foreign_rule = type(item).__module__.startswith("onnxscript.rewriter") and not isinstance(item, ModuleType)
    return getattr(item, "__dict__", {}).values() if is_foreign_rule else ()


def _names(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return [*code.co_names, *inner]


def _closed_over(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents
