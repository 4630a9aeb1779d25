"""Describes what each input of a model or a region is used for, which decides what data it may be given."""

from __future__ import annotations

import enum
from collections.abc import Container
from dataclasses import dataclass

from workbench.check import flow
from workbench.graph.data.dtypes import FLOATS, INTEGERS
from workbench.graph.data.facts import Fact
from workbench.graph.data.tensors import Tensor
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.worker.programs import fed_name


class Bound(enum.Enum):
    """The part that a number plays in a Range or a Slice."""

    START = enum.auto()
    END = enum.auto()
    STEP = enum.auto()


_BOUNDS = {
    "Range": {0: Bound.START, 1: Bound.END, 2: Bound.STEP},
    "Slice": {1: Bound.START, 2: Bound.END, 4: Bound.STEP},
}


@dataclass(frozen=True)
class Input:
    """One input. It holds no part of the graph, so another thread can make feeds while the graph changes."""

    name: str
    fact: Fact
    #: The data that is used if it is not fed.
    default: Tensor | None = None
    is_mask: bool = False
    #: The length of the shortest axis that it indexes directly.
    limit: int | None = None
    #: Whether its elements go into an index, or into a size. A large size could exhaust the machine's memory.
    sets_index: bool = False
    sets_size: bool = False
    bound: Bound | None = None

    @property
    def key(self) -> str:
        """The name under which it is fed."""
        return fed_name(self.name, self.fact.element)

    @property
    def is_float(self) -> bool:
        return self.fact.element in FLOATS

    @property
    def is_integer(self) -> bool:
        return self.fact.element in INTEGERS


def describe(value: Value, indices: Container[str] = (), sizes: Container[str] = ()) -> Input:
    """`indices` and `sizes` have the names of the values that go into an index and into a size."""
    limit = _index_limit(value) if value.element in INTEGERS else None
    default = value.initializer.tensor if value.initializer else None
    is_mask = (value.rank or 0) > 1 and ("mask" in value.name.lower() or (limit is None and _is_used_as_mask(value)))
    bound = _bound(value) if limit is None and value.rank in (0, 1) else None
    return Input(value.name, value.raw_fact, default, is_mask, limit, value.name in indices, value.name in sizes, bound)


def describe_inputs(model: Model, rival: Model | None = None) -> list[Input]:
    """Describe a model's inputs. What `rival` does with an input of the same name counts too."""
    nodes = [node for each in (model, rival) if each for node in each.nodes.values()]
    indices, sizes = (
        {found.name for found in flow.upstream(v for node in nodes for v in operands(node)) if not found.graph.parent}
        for operands in (flow.index_operands, flow.size_operands)
    )
    return [describe(value, indices, sizes) for value in model.main.inputs]


def _bound(value: Value) -> Bound | None:
    """Return the part that the value plays in the Range and Slice nodes that it bounds, if it plays only one."""
    readers = ((reader, copy) for copy in flow.copies_of(value) for reader in copy.raw_readers.values())
    parts = {part for node, copy in readers for i, part in _BOUNDS.get(node.op, {}).items() if node.operand(i) is copy}
    return parts.pop() if len(parts) == 1 else None


def _index_limit(value: Value) -> int | None:
    lengths = (node.input.shape[node.attribute("axis")] for node in flow.indexed_by(value) if node.input.shape)
    return min((length for length in lengths if isinstance(length, int)), default=None)


def _is_used_as_mask(value: Value) -> bool:
    """Return True for integers that are rearranged for broadcasting, and then inverted or read as booleans."""
    if value.element not in INTEGERS:
        return False
    copies = flow.downstream(
        [value], lambda node, read: (node.op in flow.MOVING or node.op == "Cast") and node.input is read
    )
    broadcast = any(copy.rank != value.rank for copy in copies)
    return broadcast and any(_reads_as_flag(reader) for copy in copies for reader in copy.raw_readers.values())


def _reads_as_flag(node: Node) -> bool:
    numbers = [operand.scalar for operand in node.operands]
    is_cast = node.op == "Cast" and node.output.dtype == bool
    return is_cast or (node.op == "Sub" and numbers[0] == 1) or (node.op == "Equal" and 0 in numbers)
