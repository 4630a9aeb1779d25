"""Makes a rule's variables from its parameters, and refuses a rule that uses one which its pattern does not bind."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from workbench.errors import RuleError
from workbench.rules.guards import parameters
from workbench.rules.pattern import Pattern
from workbench.rules.terms import Copy, Named, Role, Spread, Variable, formula, walk

_ROLES = {"Constant": Role.CONSTANT, "Scalar": Role.SCALAR}


def variables_of(function: Callable[..., Any]) -> dict[str, Variable]:
    for starred in (p.name for p in parameters(function).values() if p.kind is p.VAR_POSITIONAL):
        raise RuleError(f"Declare {starred} without a star, and write the star where it stands: op.Sum(*{starred}).")
    return {name: _variable(parameter) for name, parameter in parameters(function).items()}


def _variable(parameter: inspect.Parameter) -> Variable:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        role = _ROLES.get(annotation.rpartition(".")[2], Role.ANY)
    else:
        role = next((mark for mark in getattr(annotation, "__metadata__", ()) if isinstance(mark, Role)), Role.ANY)
    optional = parameter.default is not parameter.empty
    return Variable(parameter.name, role, optional, parameter.default if optional else None)


def require_bound(
    name: str, users: Iterable[Any], patterns: Sequence[Pattern], variables: Iterable[Variable], names: set[str]
) -> None:
    """Raise unless these spellings bind all that `users`, their guards and replacements, use.

    A function may also take any of `names`, which are those that some spelling of the rule binds.
    """
    if not patterns:
        raise RuleError(f"In rule {name!r}, `find` is empty.")
    everywhere = set.intersection(*(pattern.names for pattern in patterns))
    defaulted = {variable.name for variable in variables if variable.optional}
    for part in users:
        terms = [] if callable(part) else list(walk(part))
        if callable(part):
            unbound = set(parameters(part)) - names - defaulted - {"root", "context"}
        else:
            unbound = {term.name for term in terms if isinstance(term, Variable | Named)} - everywhere - defaulted
        if any(isinstance(term, Spread) and term.variable is None for term in terms):
            raise RuleError(f"In rule {name!r}, `replace` has `...`. To keep a node's other inputs, use `like`.")
        if copied := {term.part for term in terms if isinstance(term, Copy)}:
            unbound |= {formula(term) for pattern in patterns for term in copied.difference(walk(pattern.root))}
        if unbound:
            user = getattr(part, "__name__", "the replacement")
            raise RuleError(f"In rule {name!r}, {user} uses {min(unbound)!r}, which `find` does not bind.")
