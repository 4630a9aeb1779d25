"""Defines what the nodes of a model cost, in time, in added error or in bytes. Pictures are coloured by that."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from workbench.compare.numerics.errors import AddedError, ErrorSurvey
from workbench.errors import WorkbenchError
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import constant_node_bytes, initializer_bytes


class Measure(enum.StrEnum):
    TIME = "time"
    ERROR = "error"
    BYTES = "bytes"

    @classmethod
    def named(cls, name: object) -> Measure:
        if name not in list(cls):
            raise WorkbenchError(f"The graph is coloured by 'time', 'error' or 'bytes', not by {name!r}.")
        return cls(str(name))

    @property
    def noun(self) -> str:
        return "added error" if self is Measure.ERROR else str(self)

    @property
    def adds_up(self) -> bool:
        """Errors at different values do not add up, so a group of nodes has the largest of theirs."""
        return self is not Measure.ERROR


@dataclass(frozen=True, eq=False)
class Costs:
    """One measure of a model's nodes, as they are when this is made."""

    measure: Measure
    model: Model
    #: By the node's id, without the nodes in its bodies. A node that was not measured is left out.
    amounts: Mapping[int, float]
    #: A sentence that says how they were measured.
    basis: str
    #: For errors: all that was measured, and what could not be.
    survey: ErrorSurvey | None = None
    _state: object = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_state", self.model.state)

    @property
    def is_current(self) -> bool:
        return self._state is self.model.state

    @cached_property
    def total(self) -> float:
        return sum(self.amounts.values())

    def of(self, nodes: Iterable[Node]) -> float | None:
        """Return the cost of some nodes with their bodies, or None if none of them was measured."""
        found = [self.amounts[inner.id] for node in nodes for inner in node.walk() if inner.id in self.amounts]
        return (sum(found) if self.measure.adds_up else max(found)) if found else None

    def largest(self, limit: int) -> list[Node]:
        keys = sorted((key for key, amount in self.amounts.items() if amount), key=lambda key: -self.amounts[key])
        return [self.model.nodes[key] for key in keys[:limit]]


def byte_costs(model: Model) -> Costs:
    amounts = Counter[int]()
    for value in (value for graph in model.graphs.values() for value in graph.values.values()):
        item, producer = value.initializer, value.raw_producer
        stored = initializer_bytes(item) if item else constant_node_bytes([producer] if producer else [])
        if stored and value.raw_readers:
            amounts[min(value.raw_readers.values(), key=lambda node: node.order).id] += stored
    return Costs(
        Measure.BYTES, model, amounts, "The constants that a node reads. A shared one counts at its first reader."
    )


def error_costs(model: Model, survey: ErrorSurvey, against: str = "the first model") -> Costs:
    """Return the added errors of a survey whose second model this is."""
    amounts: dict[int, float] = {}
    for entry in survey.measured:
        if node := _named_above(model.main.values[entry.value], entry):
            amounts[node.id] = max(amounts.get(node.id, 0.0), entry.error)
    basis = f"The relative error that a node adds to the values of {against}, on {survey.feeds or 'no feed'}."
    return Costs(Measure.ERROR, model, amounts, basis, survey)


def _named_above(value: Value, entry: AddedError) -> Node | None:
    """Return the node that an entry blames. It is looked for from the value, since two nodes may have one name."""
    todo, seen = [value], {value}
    for node in (each.raw_producer for each in todo):
        if node and node.label == entry.node:
            return node
        if node and node.label in entry.nodes:
            todo += (above := [each for each in node.reads if each not in seen])
            seen.update(above)
    return None
