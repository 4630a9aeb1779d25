"""Calls a rule's guards and replacement functions with the matched values, and turns a refusal into a blocker."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from workbench.errors import RuleError
from workbench.graph.nodes import Node, Value
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.source_lines import expectation, returning_line
from workbench.rules.terms import formula

Guard = Callable[..., "bool | np.bool_ | Blocker | None"]


@cache
def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return a function's parameters, other than one like `**rest`."""
    return {n: p for n, p in inspect.signature(function).parameters.items() if p.kind is not p.VAR_KEYWORD}


@cache
def _takes_all(function: Callable[..., Any]) -> bool:
    return len(parameters(function)) < len(inspect.signature(function).parameters)


@cache
def _taking_nodes(function: Callable[..., Any]) -> frozenset[str]:
    annotations = {name: parameter.annotation for name, parameter in parameters(function).items()}
    return frozenset(name for name, kind in annotations.items() if kind in (Node, "Node", "wb.Node"))


def call_with(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Call a function with the arguments that it names. One that is annotated with `Node` gets the value's producer."""
    given = {name: arguments[name] for name in (arguments if _takes_all(function) else parameters(function))}
    for name in _taking_nodes(function):
        given[name] = given[name].producer if isinstance(given[name], Value) else given[name]
    return function(**given)


@dataclass(frozen=True)
class Match:
    """The arguments that one match provides to a rule's guards and replacement functions."""

    root: Node
    bindings: Mapping[str, Any]
    arguments: Mapping[str, Any]
    is_near_miss: bool

    def call(self, function: Callable[..., Any]) -> Any:
        return call_with(function, self.arguments)

    def holds(self, guard: Guard) -> bool:
        """Return whether a guard answers True. It is quicker than `ask`, as it puts no refusal into words."""
        answer = self.call(guard)
        return answer is True or not (
            answer is False or answer is None or isinstance(answer, Blocker) or self.ask(guard)
        )

    def answers(self, guards: Iterable[Guard]) -> Iterator[tuple[Guard, Blocker | None]]:
        """Yield each guard with its blocker, or with None if it holds.

        A guard may rely on those before it, so one that raises after a refusal is left out.
        """
        is_refused = False
        for guard in guards:
            try:
                blocker = self.ask(guard)
            except Exception:
                if not is_refused:
                    raise
            else:
                is_refused |= blocker is not None
                yield guard, blocker

    def ask(self, guard: Guard) -> Blocker | None:
        """Call a guard, and return its blocker unless it answers True."""
        try:
            answer = self.call(guard)
        except Exception:
            if self.is_near_miss:
                return None
            raise
        if isinstance(answer, Blocker):
            return replace(answer, at=answer.at or self.root, source=answer.source or self._refusing_line(guard))
        if isinstance(answer, np.ndarray) and answer.size == 1:
            answer = answer.item()
        if isinstance(answer, bool | np.bool_) and answer:
            return None
        if isinstance(answer, np.ndarray) or answer:
            raise RuleError(
                f"its guard {guard.__name__} answered {formula(answer)}, and must answer True, False, None or a Blocker"
            )
        found = self.shown(guard) if answer is not None else f"no proof of it for {self.shown(guard)}"
        return Blocker(Kind.GUARD, self.root, expectation(guard), found, source=self._refusing_line(guard))

    def shown(self, guard: Guard) -> str:
        """Return a guard's arguments as text."""
        given = {name: self.bindings.get(name, self.arguments[name]) for name in parameters(guard)}
        return ", ".join(
            f"{n}: {v.raw_fact}" if isinstance(v, Value) else f"{n} = {formula(v)}" for n, v in given.items()
        )

    def _refusing_line(self, guard: Guard) -> str | None:
        return returning_line(guard, lambda: self.call(guard))
