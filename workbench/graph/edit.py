"""Builds a patch: names and places new nodes, redirects readers, and removes what is no longer used."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from onnx import ModelProto, NodeProto, helper

from workbench.errors import RuleError
from workbench.graph import operators
from workbench.graph.data.dtypes import FLOATS
from workbench.graph.data.facts import Fact, constant_fact
from workbench.graph.data.tensors import Tensor
from workbench.graph.from_proto import read_node
from workbench.graph.inference import infer
from workbench.graph.metadata.references import needed_names, rewire_proto
from workbench.graph.model import Model
from workbench.graph.nodes import Graph, Initializer, Node, Value
from workbench.graph.patch import Patch
from workbench.graph.to_proto import write_node
from workbench.graph.wide import differences, substituted


class Edit:
    """A builder for one patch. The model does not change until the finished patch is applied."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._ids = itertools.count(model.next_id)
        self._removed: dict[int, Node] = {}
        self._added: dict[int, Node] = {}
        self._initializers: dict[Value, Initializer] = {}
        self._dropped: dict[Value, Initializer] = {}
        self._facts: dict[Value, Fact] = {}
        self._made: dict[Value, int] = {}
        #: The replacement of each value whose readers were redirected, or that was renamed.
        self._moved: dict[Value, Value] = {}
        self._equals: list[tuple[Value, Value]] = []
        self._maybe_unused: list[Value] = []
        self._kept: list[Value] = []
        self._names: set[str] = set()
        self._header: ModelProto | None = None

    @property
    def header(self) -> ModelProto:
        """The new header, to change in place: IR version, opsets, functions and `graph.input`."""
        if self._header is None:
            self._header = ModelProto()
            self._header.CopyFrom(self.model.header)
        return self._header

    def import_domain(self, domain: str, version: int) -> None:
        if domain not in self.model.opsets and all(entry.domain != domain for entry in self.header.opset_import):
            self.header.opset_import.add(domain=domain, version=version)

    def fact(self, value: Value) -> Fact:
        """Return the fact that a value will have once the patch is applied."""
        return self._facts.get(value) or value.fact

    def input_facts(self, node: Node) -> list[Fact]:
        return [self.fact(value) if value else Fact() for value in node.inputs]

    def fresh_name(self, stem: str) -> str:
        """Return a name that the model has never had.

        It depends only on the model's state, so runs are reproducible.
        """
        name = f"{stem}_{next(self._ids)}"
        while self.model.names[name] or name in self.model.loaded_names or name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def constant(self, tensor: Tensor, graph: Graph, stem: str = "constant") -> Value:
        """Add an initializer that nodes in `graph` can read."""
        # Before IR version 4 an initializer has to be listed as an input, and a body's inputs are fixed.
        home = graph if self.model.header.ir_version >= 4 else self.model.main
        return self._store(home.slot(self.fresh_name(stem)), tensor)

    def set_initializer(self, value: Value, tensor: Tensor) -> None:
        """Store data under the name of an input, in the place of its default if it has one."""
        if value.initializer:
            self._dropped[value] = value.initializer
        self._store(value, tensor)

    def _store(self, value: Value, tensor: Tensor) -> Value:
        self._initializers[value] = Initializer(value, tensor, next(self._ids))
        self._facts[value] = constant_fact(tensor)
        return value

    def add(
        self,
        proto: NodeProto,
        inputs: Sequence[Value | None],
        outputs: Sequence[Value | None],
        at: Node,
        origins: frozenset[int] | None = None,
    ) -> Node:
        """Add a node at the position of `at`, after those already added there.

        The edit takes ownership of the proto.

        An output may be a fresh value or one whose producer is removed; see `take_over`.
        """
        inputs = [value and self._moved.get(value, value) for value in inputs]
        for value in filter(None, inputs):
            self._require_visible(value, at)
        rewire_proto(proto, [v.name if v else "" for v in inputs], [v.name if v else "" for v in outputs])
        known = {value.name: value for value in inputs if value}

        def find(name: str) -> Value | None:
            return known.get(name) or self._find(at.graph, name)

        node = read_node(proto, at.graph, self._ids, (*at.position, next(self._ids)), find, origins or at.origins)
        self._added[node.id] = node
        # The model counts what a body's annotations need only once the body is attached.
        for body in (body for inner in node.walk() for body in inner.bodies):
            self._kept += filter(None, map(find, needed_names(body)))
        for output, fact in zip(node.outputs, infer.outputs(node, self.input_facts(node))):
            if output:
                self._facts[output], self._made[output] = fact, node.id
        return node

    def _find(self, graph: Graph, name: str) -> Value | None:
        own = graph.values.get(name)
        if own in self._facts:
            return own
        return graph.find(name) or (self._find(graph.parent, name) if graph.parent else None)

    def _require_visible(self, value: Value, at: Node) -> None:
        if value in self._facts:
            return
        producer = value.raw_producer
        if not (value.defined and value.graph.encloses(at.graph)) or (producer and producer.order >= at.order):
            raise RuleError(f"the replacement reads {value.name!r}, which does not exist yet at {at.label!r}")

    def remove(self, node: Node) -> None:
        """Take a node out. Whatever still reads its outputs needs a new definition of them."""
        self._added.pop(node.id, None)
        if node.id in self.model.nodes:
            self._removed[node.id] = self.model.nodes[node.id]
            self._maybe_unused += node.reads

    def drop(self, value: Value) -> None:
        """Remove this value's producer or initializer, if nothing uses the value once the patch is applied."""
        self._maybe_unused.append(value)

    def keep(self, value: Value) -> None:
        """Keep a value's definition although no node may read it."""
        self._kept.append(value)

    def claim(self, old: Value, new: Value) -> None:
        """Have the check test that a value of the old graph equals one of the new."""
        self._equals.append((old, new))

    def claim_nothing(self) -> None:
        """Drop all claims of equal values, so that the step is checked by running the whole model."""
        self._equals.clear()

    def take_over(self, value: Value) -> Value:
        """Free a value's name from its producer, so that a new node or constant can define it."""
        producer = value.raw_producer
        assert producer is not None
        current = self._current(producer)
        spare = value.graph.slot(self.fresh_name("unused"))
        self._rewire(current, outputs=substituted(current.outputs, value, spare))
        self._made[spare] = producer.id
        self._maybe_unused.append(spare)
        self.claim(value, value)
        return value

    def set_constant(self, value: Value, tensor: Tensor) -> None:
        """Define a computed value as a constant, under the same name."""
        producer = value.raw_producer
        assert producer is not None
        self.take_over(value)
        # Before opset 9 a Constant node holds only floats, and a model of other domains alone has none.
        constant_fits = self.model.opset >= 9 or (self.model.opset and tensor.element in FLOATS)
        in_old_body = self.model.header.ir_version < 4 and value.graph.parent
        if not (value.exits or in_old_body) or not self.model.opset:
            self._store(value, tensor)
        elif constant_fits:
            self.add(helper.make_node("Constant", [], [], value=tensor.inline()), [], [value], producer)
        else:
            self.add(helper.make_node("Identity", [], []), [self.constant(tensor, value.graph)], [value], producer)

    def alias(self, old: Value, new: Value) -> None:
        """Make the readers of `old` read `new`. A graph output keeps its name, through an Identity if necessary."""
        producer = old.raw_producer
        new = self._moved.get(new, new)
        if producer is not None:
            self._require_visible(new, producer)
        self._moved[old] = new if not old.exits else old
        if not old.exits:
            self._redirect(old, new)
            self.claim(old, new)
        elif self.can_rename(new, old):
            self.take_over(old)
            source = self._added[self._made[new]] if new in self._made else new.raw_producer
            assert source is not None
            source = self._current(source)
            self._rewire(source, outputs=substituted(source.outputs, new, old))
            self._made[old], self._facts[old] = source.id, self.fact(new)
            self._redirect(new, old)
            self._moved[new] = old
        else:
            assert producer is not None
            self.add(helper.make_node("Identity", [], []), [new], [self.take_over(old)], producer)

    def can_rename(self, value: Value, to: Value) -> bool:
        """Return True if `value` can take the name of the graph output `to`, which saves an Identity."""
        computed = value in self._made or value.producer is not None
        return computed and value.graph is to.graph and not value.is_output and self.model.names[to.name] == 1

    def inherit(self, node: Node, origins: Iterable[int]) -> None:
        """Add these ids to the origins of a node that stays, so that it stands for those loaded nodes too."""
        self._rewire(self._current(node), origins=node.origins.union(origins))

    def disown(self, node: Node) -> None:
        """Give a node that stays a fresh origin, because a copy now stands for the loaded nodes in its place."""
        self._rewire(self._current(node), origins=frozenset((next(self._ids),)))

    def rewire(self, node: Node, inputs: Sequence[Value | None]) -> None:
        """Give a node other inputs. It keeps its id."""
        self._maybe_unused += node.operands
        self._rewire(self._current(node), inputs=tuple(inputs))

    def _current(self, node: Node) -> Node:
        return self._added.get(node.id, node)

    def _rewire(self, node: Node, **changes: object) -> None:
        if node.id in self.model.nodes:
            if node.id in self._removed and node.id not in self._added:
                return
            self._removed[node.id] = self.model.nodes[node.id]
        self._added[node.id] = replace(node, **changes)  # type: ignore[arg-type]

    def _redirect(self, old: Value, new: Value) -> None:
        drafted = [node for node in self._added.values() if old in node.inputs] if self._made else []
        for reader in [*old.raw_readers.values(), *drafted]:
            current = self._current(reader)
            self._rewire(current, inputs=substituted(current.inputs, old, new))
        self._maybe_unused.append(old)

    def finish(self) -> Patch:
        self._remove_unused()
        for node in self._added.values():
            if node.id not in self.model.nodes and node.proto.device_configurations:
                rewire_proto(node.proto, *node.wiring)
        equals = tuple((old, self._moved.get(new, new)) for old, new in self._equals)
        header = None if self._header in (None, self.model.header) else (self.model.header, self.header)
        return Patch(
            tuple(sorted(self._removed.values(), key=lambda node: node.order)),
            tuple(self._added.values()),
            tuple(self._dropped.values()),
            tuple(self._initializers.values()),
            header,
            (self.model.next_id, next(self._ids)),
            equals,
            self._facts,
        )

    def _remove_unused(self) -> None:
        """Remove the nodes and constants that nothing reads any more."""
        gained, lost, removed = list(self._kept), list[Value](), dict(self._removed)
        for node in self._added.values():
            if node.id in removed and node.is_wide_rewiring_of(removed[node.id]):
                pairs = differences(removed.pop(node.id).inputs, node.inputs)
                gained += {new for _, new in pairs if new and node.id not in new.raw_readers}
                lost += {old for old, _ in pairs if old and old not in node.inputs}
            else:
                gained += _uses(node)
        change = Counter(gained)
        change.subtract([*lost, *(value for node in removed.values() for value in _uses(node))])

        def unused(value: Value) -> bool:
            return len(value.raw_readers) + len(value.exits) + change[value] <= 0

        def is_gone(value: Value) -> bool:
            return unused(value) and value not in self._initializers and self._made.get(value) not in self._added

        candidates = [*self._maybe_unused, *self._made, *self._initializers]
        while candidates:
            value = candidates.pop()
            if not unused(value) or value.is_input:
                continue
            key = self._made.get(value, _producer_id(value))
            if value in self._initializers:
                del self._initializers[value]
            elif key is None:
                if value.initializer:
                    self._dropped[value] = value.initializer
            elif key in self._added or (key in self.model.nodes and key not in self._removed):
                node = self._added.get(key) or self.model.nodes[key]
                if all(map(unused, filter(None, node.outputs))):
                    self.remove(node)
                    change.subtract(_uses(node))
                    candidates += node.reads
        self._equals = [(old, new) for old, new in self._equals if old is not new or not is_gone(new)]
        # Removing a node removes its bodies too, so separate changes inside them would be made twice.
        gone = [body for node in self._removed.values() if node.id not in self._added for body in node.bodies]
        if gone:
            for records in (self._removed, self._added):
                for key in [key for key, node in records.items() if any(body.encloses(node.graph) for body in gone)]:
                    del records[key]


def _producer_id(value: Value) -> int | None:
    return value.raw_producer.id if value.raw_producer else None


def _uses(node: Node) -> list[Value]:
    """Return the values that the node and its bodies use, once for each use that `Value.uses` counts."""
    if not node.bodies:
        return list(set(node.operands))
    inside = list(node.walk())
    exits = [value for inner in inside for body in inner.bodies for value in (*body.outputs, *body.needed)]
    return [value for inner in inside for value in set(inner.operands)] + exits


def copy_of(node: Node) -> NodeProto:
    """Return a copy of a node's proto, from which to build a similar node."""
    proto = write_node(node, NodeProto())
    proto.domain = operators.standard(proto.domain)
    if not node.proto.HasField("domain"):
        proto.ClearField("domain")
    return proto
