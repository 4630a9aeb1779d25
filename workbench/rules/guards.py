"""Calls a rule's guards and replacement functions with the matched values, and turns a refusal into a blocker."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from workbench.errors import RuleError
from workbench.graph.nodes import Node, Value
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.source_lines import returning_line
from workbench.rules.terms import formula

Guard = Callable[..., "bool | np.bool_ | Blocker | None"]


@cache
def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


@dataclass(frozen=True)
class Match:
    """The arguments that one match provides to a rule's guards and replacement functions."""

    root: Node
    bindings: Mapping[str, Any]
    arguments: Mapping[str, Any]
    is_near_miss: bool

    def call(self, function: Callable[..., Any]) -> Any:
        return function(**{name: self.arguments[name] for name in parameters(function)})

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
        return Blocker(Kind.GUARD, self.root, _expectation(guard), found, source=self._refusing_line(guard))

    def shown(self, guard: Guard) -> str:
        """Return a guard's arguments as text."""
        given = {name: self.bindings.get(name, self.arguments[name]) for name in parameters(guard)}
        return ", ".join(
            f"{n}: {v.raw_fact}" if isinstance(v, Value) else f"{n} = {formula(v)}" for n, v in given.items()
        )

    def _refusing_line(self, guard: Guard) -> str | None:
        return returning_line(guard, lambda: self.call(guard))


@cache
def _expectation(guard: Guard) -> str:
    """Return what a guard expects, in words: the start of its docstring, or its name, or a lambda's body."""
    if guard.__doc__ or guard.__name__ != "<lambda>":
        text = " ".join((guard.__doc__ or guard.__name__.replace("_", " ")).split("\n\n")[0].split()).rstrip(".")
        return text if text[1:2].isupper() else text[:1].lower() + text[1:]
    spans = [span for span in guard.__code__.co_positions() if span[0] == span[1] and span[0] and span[2] != span[3]]
    line = linecache.getline(guard.__code__.co_filename, spans[0][0] or 0).encode() if spans else b""
    if not line or len({span[0] for span in spans}) > 1:
        return "the rule's guard to hold"
    return line[min(span[2] or 0 for span in spans) : max(span[3] or 0 for span in spans)].decode(errors="replace")
