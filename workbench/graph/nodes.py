"""Defines the nodes, values and graphs that passes read. Only `Model.apply` changes them."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import GraphProto, NodeProto

from workbench.graph import operators
from workbench.graph.data.dtypes import Array, numpy_type
from workbench.graph.data.facts import Fact
from workbench.graph.data.sizes import Shape
from workbench.graph.data.tensors import Tensor
from workbench.graph.wide import WIDE

if TYPE_CHECKING:
    from workbench.graph.model import Model

_NO_FACT = Fact()


class Unknown(enum.Enum):
    """The result of `Node.attribute` for an attribute that is given as an input and computed at run time."""

    UNKNOWN = "computed at run time"

    def __repr__(self) -> str:
        return self.value


UNKNOWN = Unknown.UNKNOWN


class Value:
    """A named input or output of nodes in one graph.

    Its properties record that they were read, which is how a session knows the sites that a step can affect. The fields
    that start with `raw_` hold the same data, and reading them is not recorded.
    """

    __slots__ = (
        "_seen",
        "exits",
        "graph",
        "initializer",
        "is_input",
        "name",
        "raw_fact",
        "raw_producer",
        "raw_readers",
    )

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name, self._seen = graph, name, graph.model.seen
        self.initializer: Initializer | None = None
        #: Whether the caller, or for a body its operator, can set it.
        self.is_input = False
        #: The graphs that have it as an output, once for each time that they list it. A graph also counts if it
        #: needs the name in another way, as for the scale of a quantisation annotation.
        self.exits: tuple[Graph, ...] = ()
        self.raw_fact = _NO_FACT
        self.raw_producer: Node | None = None
        self.raw_readers: MutableMapping[int, Node] = {}

    def __repr__(self) -> str:
        return f"{self.name}: {self.raw_fact}"

    @property
    def defined(self) -> bool:
        return self.raw_producer is not None or self.initializer is not None or self.is_input

    @property
    def fact(self) -> Fact:
        self._seen.add(self)
        return self.raw_fact

    @property
    def producer(self) -> Node | None:
        self._seen.add(self)
        return self.raw_producer

    @property
    def readers(self) -> list[Node]:
        """The nodes that read it, those inside If, Loop and Scan bodies included, oldest first."""
        self._seen.add((self,))
        readers = self.raw_readers
        return list(readers.values()) if len(readers) < 2 else [readers[key] for key in sorted(readers)]

    @property
    def uses(self) -> int:
        """How many nodes read it, and how many times it is an output."""
        self._seen.add((self,))
        return len(self.raw_readers) + len(self.exits)

    @property
    def is_output(self) -> bool:
        self._seen.add((self,))
        return bool(self.exits)

    @property
    def element(self) -> int:
        """The element type as ONNX numbers it; 0 where unknown."""
        return self.fact.element

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return numpy_type(self.element) if self.element else None

    @property
    def shape(self) -> Shape | None:
        """The sizes, each an int or a symbolic size; None where even the rank is unknown."""
        return self.fact.shape

    @property
    def rank(self) -> int | None:
        shape = self.fact.shape
        return None if shape is None else len(shape)

    @property
    def is_constant(self) -> bool:
        return self.fact.tensor is not None

    @property
    def constant(self) -> Array | None:
        """The data of an initializer that callers cannot override, or of a Constant, also behind a Cast or Identity."""
        tensor = self.fact.tensor
        return None if tensor is None else tensor.array

    @property
    def scalar(self) -> float | None:
        """The number in a constant of one element."""
        tensor = self.fact.tensor
        number = tensor.array.item() if tensor is not None and tensor.size == 1 else None
        return number if isinstance(number, int | float) else None

    def source(self, *ops: str) -> Node | None:
        """Return the producer if it is one of these operators.

        The check then lets the pass rely on the producer's results.
        """
        node = self.producer
        if node is None or node.op not in ops:
            return None
        self.graph.model.consulted.append(node)
        return node


@dataclass(frozen=True, eq=False, slots=True)
class Initializer:
    """The stored data of a value. A sparse initializer has no tensor, and is never treated as a constant."""

    value: Value
    tensor: Tensor | None
    position: int

    @property
    def is_loaded(self) -> bool:
        """Whether it came with its graph, and not from a step. Those sort first."""
        return self.position < 0


@dataclass(eq=False, slots=True, weakref_slot=True)
class Memo:
    """A cache of what is derived from a node's proto. Only the records of one rewired node share it."""

    #: Unlike a node's id, it is not used again after an undo.
    serial: int = field(default_factory=itertools.count().__next__)
    attributes: dict[str, Any] | None = None
    bare: bytes | None = None
    #: For a node with sharding specs: the names of its inputs and outputs that those refer to.
    wiring: tuple[list[str], list[str]] | None = None
    #: For a Constant: the fact of its output.
    fact: Fact | None = None
    #: For a Constant: the bytes of its data.
    nbytes: int | None = None


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    """One operator application. A node that is only rewired keeps its id, and gets a new record."""

    id: int
    graph: Graph
    #: The operator, with its domain in front unless that is the standard one.
    op: str
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value | None, ...]
    #: Holds the name and attributes. Its own inputs, outputs and bodies may be out of date.
    proto: NodeProto
    #: Sorts the nodes of a graph so that each comes after those that it reads.
    position: tuple[int, ...]
    #: The ids of the loaded nodes that this one stands for.
    origins: frozenset[int]
    bodies: tuple[Graph, ...] = ()
    memo: Memo = field(default_factory=Memo)

    def __repr__(self) -> str:
        reads = ", ".join(value.name if value else "" for value in self.inputs)
        return f"{', '.join(value.name for value in self.results)} = {self.op}({reads})"

    @property
    def label(self) -> str:
        """The node's name, or a stable label for a node without one."""
        return self.proto.name or f"{self.proto.op_type}#{self.id}"

    @property
    def operands(self) -> list[Value]:
        """The inputs that are given."""
        return list(filter(None, self.inputs))

    @property
    def results(self) -> list[Value]:
        """The outputs that have a name."""
        return list(filter(None, self.outputs))

    @property
    def wiring(self) -> tuple[list[str], list[str]]:
        """The names of the inputs and of the outputs, with "" for those that are omitted."""
        return [v.name if v else "" for v in self.inputs], [v.name if v else "" for v in self.outputs]

    @property
    def input(self) -> Value:
        """The first input."""
        return (self.inputs[0] if self.inputs else None) or self.operands[0]

    @property
    def output(self) -> Value:
        """The first output."""
        return (self.outputs[0] if self.outputs else None) or self.results[0]

    @property
    def input_facts(self) -> list[Fact]:
        """The fact of each input. An omitted input has an empty fact."""
        return [value.fact if value else _NO_FACT for value in self.inputs]

    @property
    def body_names(self) -> list[str]:
        """The attribute that holds each body."""
        return [a.name for a in self.proto.attribute for _ in range(1 if a.type == a.GRAPH else len(a.graphs))]

    @property
    def order(self) -> tuple[tuple[int, ...], ...]:
        """A sort key across graphs, in which a body's nodes come right after the node that owns the body."""
        owner = self.graph.owner if self.graph.parent else None
        return (self.position,) if owner is None else (*owner.order, (self.graph.id[1],), self.position)

    @property
    def is_wide(self) -> bool:
        """Whether it has so many inputs or outputs that a step should not loop over them."""
        return len(self.inputs) > WIDE or len(self.outputs) > WIDE

    def is_wide_rewiring_of(self, old: Node) -> bool:
        """Return True if this and `old` are records of one wide node that can be compared operand by operand."""
        same_arity = len(self.inputs) == len(old.inputs) and len(self.outputs) == len(old.outputs)
        return self.is_wide and same_arity and self.memo is old.memo and not self.bodies

    @property
    def alive(self) -> bool:
        return self.graph.model.nodes.get(self.id) is self

    @property
    def signature(self) -> operators.Signature | None:
        known = self.graph.model.signatures
        if self.op not in known:
            domain = operators.standard(self.proto.domain)
            known[self.op] = operators.signature(domain, self.proto.op_type, self.graph.model.opsets.get(domain, 0))
        return known[self.op]

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes as written, except for bodies."""
        if self.memo.attributes is None:
            written = (a for a in self.proto.attribute if a.type and a.type not in (a.GRAPH, a.GRAPHS))
            self.memo.attributes = {a.name: operators.decode(a) for a in written}
        return self.memo.attributes

    @property
    def bare(self) -> bytes:
        """The operator and its attributes, serialised."""
        if self.memo.bare is None:
            proto, domain = self.proto, operators.standard(self.proto.domain)
            alone = NodeProto(
                op_type=proto.op_type, domain=domain, overload=proto.overload or None, attribute=proto.attribute
            )
            self.memo.bare = alone.SerializeToString()
        return self.memo.bare

    def operand(self, key: int | str) -> Value | None:
        """Return the input at a position, or with a name from the specification, or None if it is omitted."""
        if isinstance(key, str):
            names = self.signature.inputs if self.signature else ()
            key = names.index(key) if key in names else len(self.inputs)
        return self.inputs[key] if key < len(self.inputs) else None

    def attribute(self, name: str) -> Any:
        """An attribute, however it is spelled: written, left at its default, or given as a constant input.

        Axes count from the front where the rank is known. None means absent, and UNKNOWN a computed input.
        """
        found, spec = self.attributes.get(name), self.signature
        if found is None and spec is not None:
            if name not in spec.inputs:
                older = operators.RENAMED.get((self.op, name), name)
                found = self.attributes.get(older, spec.defaults.get(older))
            elif (value := self.operand(name)) is not None:
                if (data := value.constant) is None:
                    return UNKNOWN
                found = tuple(data.ravel().tolist()) if data.ndim or name == "axes" else data.item()
        if name == "perm" and found is None and self.input.rank is not None:
            return tuple(reversed(range(self.input.rank)))
        return self.from_front(name, found)

    def from_front(self, name: str, found: Any) -> Any:
        """Return an attribute's value with negative axes made non-negative, if the rank is known."""
        if name in ("axis", "axes") and found is not None and self.operands:
            rank = self.input.rank
            if rank is not None and self.op in ("Unsqueeze", "OneHot"):
                rank += len(found) if name == "axes" else 1
            if rank is not None and isinstance(found, tuple):
                return tuple(axis + rank if axis < 0 else axis for axis in found)
            if rank is not None and isinstance(found, int):
                return found + rank if found < 0 else found
        return found

    def walk(self) -> Iterator[Node]:
        """This node, and every node inside its bodies."""
        yield self
        for body in self.bodies:
            for node in body.nodes.values():
                yield from node.walk()

    @property
    def reads(self) -> list[Value]:
        """The inputs, and the outer values that its bodies capture."""
        if not self.bodies:
            return self.operands
        found = self.operands
        for body in self.bodies:
            used = [value for node in body.nodes.values() for value in node.reads] + list(body.outputs)
            found += [value for value in used if value.graph is not body]
        return list(dict.fromkeys(found))

    @property
    def is_pure(self) -> bool:
        """Whether the same inputs provably give the same outputs. It is False for unknown operators."""
        if self.op == "Dropout":
            return not self.attribute("training_mode") and self.attribute("is_test") != 0
        if self.op in operators.RANDOM or self.signature is None:
            return False
        return all(node.is_pure for body in self.bodies for node in body.nodes.values())


class Graph:
    """The main graph, or the body of an If, Loop or Scan."""

    def __init__(self, model: Model, proto: GraphProto, parent: Graph | None, key: tuple[int, int]) -> None:
        self.model, self.proto, self.parent = model, proto, parent
        #: The id of the node that owns it and its place among that node's bodies; (-1, 0) for the main graph.
        self.id = key
        self.depth: int = parent.depth + 1 if parent else 0
        self.nodes: dict[int, Node] = {}
        self.initializers: dict[str, Initializer] = {}
        self.values: dict[str, Value] = {}
        self.inputs: tuple[Value, ...] = ()
        self.outputs: tuple[Value, ...] = ()
        #: The values that its annotations or the training graphs name. Like outputs, they keep their names.
        self.needed: tuple[Value, ...] = ()
        #: The names that it defined when it was read.
        self.loaded_names: frozenset[str] = frozenset()
        #: Its nodes in the order of the file, if that was not an order in which they can run.
        self.stored_order: tuple[Node, ...] = ()

    @property
    def owner(self) -> Node | None:
        return self.model.nodes.get(self.id[0])

    def slot(self, name: str) -> Value:
        """Return this graph's own value of that name, and create it, still undefined, if there is none."""
        if name not in self.values:
            self.values[name] = Value(self, name)
        return self.values[name]

    def find(self, name: str) -> Value | None:
        """Return the value that a name refers to in this graph's scope, which includes the enclosing graphs."""
        value = self.values.get(name)
        if value is not None and value.defined:
            return value
        return self.parent.find(name) if self.parent else None

    def has_lost(self, name: str) -> bool:
        """Return True if the graph defined this name when it was read, and a step has removed the value."""
        return name in self.loaded_names and not self.values[name].defined

    def encloses(self, other: Graph | None) -> bool:
        """Whether `other` is this graph or lies inside it."""
        while other is not None and other is not self:
            other = other.parent
        return other is self

    def ordered(self) -> list[Node]:
        return sorted(self.nodes.values(), key=lambda node: node.position)
