"""Lists the differences between two models' inputs, outputs and opsets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workbench.graph.data.facts import Fact, input_fact
from workbench.graph.model import Model
from workbench.graph.nodes import Value


@dataclass(frozen=True)
class InterfaceChange:
    text: str
    #: Whether a caller of the first model may fail with the second. A renamed axis, for example, is not breaking.
    breaking: bool = True
    #: Whether it concerns an input's default, which is the initializer that is used when the input is not fed.
    of_default: bool = False


def counterparts(mine: Sequence[Value], theirs: Sequence[Value]) -> dict[Value, Value]:
    """Pair inputs or outputs by name. The rest are paired in order, if both sides have equally many."""
    named = {value.name: value for value in theirs}
    pairs = {value: named[value.name] for value in mine if value.name in named}
    taken = set(pairs.values())
    rest = [value for value in mine if value not in pairs], [value for value in theirs if value not in taken]
    return pairs | dict(zip(*rest)) if len(rest[0]) == len(rest[1]) else pairs


def interface_changes(a: Model, b: Model) -> tuple[InterfaceChange, ...]:
    opsets = (
        InterfaceChange(f"opset {f'of {domain} ' if domain else ''}{version} → {b.opsets[domain]}", False)
        for domain, version in a.opsets.items()
        if b.opsets.get(domain, version) != version
    )
    return (*_changes("input", a, b), *_changes("output", a, b), *opsets)


def _declared(model: Model, what: str) -> dict[Value, Fact]:
    if what == "input":
        return {value: value.raw_fact for value in model.main.inputs}
    declared = zip(model.main.outputs, model.proto.graph.output)
    return {value: input_fact(info.type, info.name) for value, info in declared}


def _changes(what: str, a: Model, b: Model) -> Iterator[InterfaceChange]:
    mine, theirs = _declared(a, what), _declared(b, what)
    pairs = counterparts(list(mine), list(theirs))
    matched = set(pairs.values())
    yield from (InterfaceChange(f"{what} {value.name!r} is gone") for value in mine if value not in pairs)
    for value in (value for value in theirs if value not in matched):
        optional = what == "input" and value.initializer is not None
        yield InterfaceChange(
            f"{what} {value.name!r} is new{', with a default' if optional else ''}", not optional, optional
        )
    if [pairs[value] for value in mine if value in pairs] != [value for value in theirs if value in matched]:
        yield InterfaceChange(f"the {what}s are in another order")
    for old, new in pairs.items():
        if old.name != new.name:
            yield InterfaceChange(f"{what} {old.name!r} is now called {new.name!r}")
        x, y = mine[old], theirs[new]
        if (breaking := _breaks(x, y, what)) or str(x) != str(y):
            yield InterfaceChange(f"{what} {old.name!r} was {x} and is {y}", breaking)
        defaults = [(item := value.initializer) and item.tensor and item.tensor.identity for value in (old, new)]
        if what == "input" and defaults[0] != defaults[1]:
            how = "another default" if all(defaults) else "lost its default" if defaults[0] else "gained a default"
            yield InterfaceChange(f"input {old.name!r} has {how}", bool(defaults[0]), True)


def _breaks(x: Fact, y: Fact, what: str) -> bool:
    """Return True if a change of type can break a caller.

    An input's type limits what may be fed. An output's type only describes it, so there only a contradiction counts.
    """
    if what == "output" and not ((x.element or x.container) and (y.element or y.container)):
        return False
    if x.container or y.container:
        return str(x) != str(y)
    if x.element != y.element:
        return True
    if x.shape is None or y.shape is None:
        return what == "input" and x.shape != y.shape
    fixed = [[size if isinstance(size, int) else None for size in fact.shape or ()] for fact in (x, y)]
    differing = [pair for pair in zip(*fixed) if pair[0] != pair[1] and (what == "input" or None not in pair)]
    return len(x.shape) != len(y.shape) or bool(differing)
