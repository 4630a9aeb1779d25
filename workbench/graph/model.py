"""Holds a loaded model and its indexes, and keeps them current as patches are applied."""

from __future__ import annotations

import hashlib
import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from onnx import ModelProto

from workbench.errors import StaleError
from workbench.graph import operators
from workbench.graph.data.external import DataFolder
from workbench.graph.data.facts import Fact, constant_fact, input_fact
from workbench.graph.from_proto import read_graph, require_text
from workbench.graph.inference import infer
from workbench.graph.metadata import references
from workbench.graph.nodes import Graph, Initializer, Node, Value
from workbench.graph.operands import operand_key
from workbench.graph.patch import Patch
from workbench.graph.wide import WIDE, LiveReaders, Rewired, differences


class Model:
    """A model that patches can change. The loaded proto stays as it is, and the records hold the current graph."""

    #: In `touched`: the header has changed, which any site may depend on.
    EVERYTHING = "everything"

    def __init__(self, proto: ModelProto, folder: DataFolder) -> None:
        self.proto, self.folder = proto, folder
        #: `seen` holds what passes have read, and `touched` what patches have changed. An entry is a value (for its
        #: definition), `(value,)` (for its readers), the key of a group of possible duplicates, or the id of a node
        #: that has a new record (`Rewired` for a wide one). The code that reads these sets clears them.
        self.seen: set[Hashable] = set()
        self.touched: set[Hashable] = set()
        #: The producers that `Value.source` has found, since a pass last cleared this.
        self.consulted: list[Node] = []
        #: Every live node and graph, bodies included.
        self.nodes: dict[int, Node] = {}
        self.graphs: dict[tuple[int, int], Graph] = {}
        self.by_op: defaultdict[str, dict[int, Node]] = defaultdict(dict)
        #: In how many graphs each value name is defined.
        self.names: Counter[str] = Counter()
        #: Axis names that feeds have shown to stand for several sizes.
        self.unrelated_axes: frozenset[str] = frozenset()
        #: Identifies the current state. It is the latest patch, or the model itself before the first one.
        self.state: object = self
        #: While nested loops are inferred: for each body, the latest facts of its carried values.
        self.carried: dict[Graph, list[Fact]] = {}
        self._earlier_states: list[object] = []
        self._alike: defaultdict[Hashable, dict[int, Node]] = defaultdict(dict)
        self._alike_keys: dict[int, Hashable] = {}
        self._subgroups: dict[Hashable, defaultdict[Hashable, list[Node]]] = {}

        self.header = ModelProto(
            ir_version=proto.ir_version, opset_import=proto.opset_import, functions=proto.functions
        )
        self.header.graph.input.extend(proto.graph.input)
        self.opsets = operators.opsets(self.header)
        #: The signature at these opsets of each operator that has been looked up.
        self.signatures: dict[str, operators.Signature | None] = {}
        self.trained_names = references.trained_names(proto)
        self.main = Graph(self, proto.graph, None, (-1, 0))
        ids = itertools.count()
        read_graph(self.main, ids, lambda _: None)
        self.next_id = next(ids)
        self._attach_graph(self.main)
        #: The records of the nodes as they were loaded, which is what origins refer to.
        self.loaded = dict(self.nodes)
        self._extents = list(self.folder.extents)
        self.loaded_names = frozenset(self.names) | {node.proto.name for node in self.nodes.values()}
        axes = (dim.dim_param for info in proto.graph.input for dim in info.type.tensor_type.shape.dim)
        require_text([*self.loaded_names, *axes, proto.graph.name, *(n.proto.op_type for n in self.nodes.values())])
        self._read_header()

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)

    @property
    def node_count(self) -> int:
        """The number of nodes other than Constant, including those in bodies."""
        return len(self.nodes) - len(self.by_op["Constant"])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the model as it was loaded, including its external data."""
        digest = hashlib.sha256(self.proto.SerializeToString(deterministic=True))
        for extent in self._extents:
            digest.update(extent.read())
        return digest.hexdigest()

    @cached_property
    def loaded_labels(self) -> defaultdict[str, list[str]]:
        """The labels of the loaded nodes, by operator."""
        labels = defaultdict(list)
        for node in self.loaded.values():
            labels[node.op].append(node.label)
        return labels

    def ordered(self) -> list[Node]:
        return sorted(self.nodes.values(), key=lambda node: node.order)

    def alike(self, node: Node) -> Collection[Node]:
        """Return this node and its possible duplicates.

        They have the same operator and similar operands, or compute the same sizes.
        """
        key = self._alike_keys.get(node.id)
        self.seen.add(key)
        if key is None:
            return (node,)
        group = self._alike[key].values()
        if len(group) <= WIDE or isinstance(key, Fact):
            return group
        # Comparing every pair of a large group would take quadratic time, so the attributes must be similar too.
        if key not in self._subgroups:
            self._subgroups[key] = defaultdict(list)
            for member in group:
                self._subgroups[key][_attribute_key(member)].append(member)
        return self._subgroups[key][_attribute_key(node)]

    @property
    def patches(self) -> list[Patch]:
        """The patches that are currently applied, in order."""
        return [state for state in (*self._earlier_states, self.state) if isinstance(state, Patch)]

    def separate_axes(self, names: Iterable[str]) -> None:
        """Stop assuming that input axes which share one of these names have the same size."""
        self.unrelated_axes |= set(names)
        self._read_header()

    def apply(self, patch: Patch) -> None:
        """Apply a patch, in time proportional to its size. A stale patch is refused."""
        self._change(patch)
        self._earlier_states.append(self.state)
        self.state = patch

    def revert(self, patch: Patch) -> None:
        """Take back the patch that was applied last."""
        if self.state is not patch:
            raise StaleError("Only the latest patch can be taken back.")
        self._change(patch.inverse())
        self.state = self._earlier_states.pop()

    @contextmanager
    def trying(self, patch: Patch) -> Iterator[None]:
        """Apply the patch for the duration of a `with` block."""
        self.apply(patch)
        try:
            yield
        finally:
            self.revert(patch)

    @contextmanager
    def unnoticed(self) -> Iterator[None]:
        """Leave `touched` as it is, for a `with` block that takes back every patch that it applies."""
        touched = set(self.touched)
        try:
            yield
        finally:
            self.touched.intersection_update(touched)

    def _change(self, patch: Patch) -> None:
        fresh = (
            patch.next_id[0] == self.next_id
            and all(node.alive for node in patch.removed)
            and all(item.value.initializer is item for item in patch.removed_initializers)
            and (patch.header is None or patch.header[0] is self.header)
        )
        if not fresh:
            raise StaleError("The graph has changed since this patch was made.")
        # A node that is only rewired keeps its bodies attached, since the patch may change them too.
        rewired = {node.id for node in patch.removed} & {node.id for node in patch.added}
        wide = {
            node.id: _Rewiring.between(self.nodes[node.id], node)
            for node in patch.added
            if node.id in rewired and node.is_wide_rewiring_of(self.nodes[node.id])
        }
        outdated = [node for node in patch.added if node.id not in wide or not wide[node.id].keeps_facts]
        for node in patch.removed:
            if node.id in wide:
                self._detach_differences(wide[node.id])
            else:
                del node.graph.nodes[node.id]
                self._detach(node, node.id not in rewired)
        for item in patch.removed_initializers:
            del item.value.graph.initializers[item.value.name]
            self._set_initializer(item.value, None)
        redefined = [(item.value, item.value.raw_fact) for item in patch.added_initializers]
        for item in patch.added_initializers:
            item.value.graph.initializers[item.value.name] = item
            self._set_initializer(item.value, item)
        for node in patch.added:
            node.graph.nodes[node.id] = node
            if node.id in wide:
                self._attach_differences(wide[node.id])
            else:
                self._attach(node, node.id not in rewired)
        self.next_id = patch.next_id[1]
        if patch.header:
            self.header = patch.header[1]
            self._read_header()
        else:
            for body in (body for node in patch.created for inner in node.walk() for body in inner.bodies):
                self._hold_needed(body)
            self._infer([*outdated, *(node for value, fact in redefined for node in _affected(value, fact))])

    def _set_initializer(self, value: Value, item: Initializer | None) -> None:
        value.initializer = item
        self.names[value.name] += 1 if item else -1
        self.touched.add(value)
        if item and not value.is_input:
            value.raw_fact = self._stored_fact(item)

    def _stored_fact(self, item: Initializer) -> Fact:
        if item.tensor is None:
            return Fact()
        is_trained = item.value.graph is self.main and item.value.name in self.trained_names
        return Fact(item.tensor.element, item.tensor.shape) if is_trained else constant_fact(item.tensor)

    def _hold_needed(self, graph: Graph) -> None:
        """Count the values that a graph needs by name as its outputs, so that no pass removes or renames them."""
        self._release_needed(graph)
        found = filter(None, map(graph.find, references.needed_names(graph)))
        graph.needed = tuple(value for value in found if value not in graph.outputs)
        for value in graph.needed:
            value.exits += (graph,)
            self.touched.add((value,))

    def _release_needed(self, graph: Graph) -> None:
        for value in graph.needed:
            value.exits = tuple(other for other in value.exits if other is not graph)
            self.touched.add((value,))
        graph.needed = ()

    def _attach(self, node: Node, with_bodies: bool = True) -> None:
        self.nodes[node.id] = self.by_op[node.op][node.id] = node
        self.touched.add(node.id)
        if node.memo.wiring is None and node.proto.device_configurations:
            node.memo.wiring = node.wiring
        for value in node.operands:
            self._add_reader(value, node)
        for value in node.results:
            value.raw_producer = node
            self.names[value.name] += 1
            self.touched.add(value)
        if with_bodies:
            for body in node.bodies:
                self._attach_graph(body)

    def _attach_graph(self, graph: Graph) -> None:
        self.graphs[graph.id] = graph
        for value in graph.inputs:
            value.is_input = True
            self.names[value.name] += 1
        for item in graph.initializers.values():
            self._set_initializer(item.value, item)
        for node in graph.nodes.values():
            self._attach(node)
        for value in graph.outputs:
            value.exits += (graph,)
            self.touched.add((value,))

    def _detach(self, node: Node, with_bodies: bool = True) -> None:
        self._regroup(node, None)
        for value in node.operands:
            value.raw_readers.pop(node.id, None)
            self.touched.add((value,))
        for value in node.results:
            value.raw_producer = None
            self.names[value.name] -= 1
            self.touched.add(value)
        if with_bodies:
            for body in node.bodies:
                self._detach_graph(body)
        del self.nodes[node.id], self.by_op[node.op][node.id]

    def _detach_graph(self, body: Graph) -> None:
        del self.graphs[body.id]
        self._release_needed(body)
        self.names.subtract([*(value.name for value in body.inputs), *body.initializers])
        for inner in body.nodes.values():
            self._detach(inner)
        for value in body.outputs:
            value.exits = tuple(graph for graph in value.exits if graph is not body)
            self.touched.add((value,))

    def _detach_differences(self, rewiring: _Rewiring) -> None:
        """Take the inputs and outputs that a rewired wide node has lost out of the indexes."""
        for value, _ in rewiring.inputs:
            if value and value not in rewiring.new.inputs:
                value.raw_readers.pop(rewiring.new.id, None)
            self.touched.add((value,))
        for value, _ in rewiring.outputs:
            if value:
                value.raw_producer = None
                self.names[value.name] -= 1
                self.touched.add(value)

    def _attach_differences(self, rewiring: _Rewiring) -> None:
        """Point the indexes to a wide node's new record, and mark only the values that it has gained as changed."""
        node = rewiring.new
        self.nodes[node.id] = self.by_op[node.op][node.id] = node
        self.touched.add(Rewired(node.id))
        for _, value in rewiring.inputs:
            if value:
                self._add_reader(value, node)
        for value in filter(None, node.outputs):
            value.raw_producer = node
        for _, value in rewiring.outputs:
            if value:
                self.names[value.name] += 1
                self.touched.add(value)
        self._regroup(node, _duplicate_key(node))

    def _add_reader(self, value: Value, node: Node) -> None:
        if node.is_wide and isinstance(value.raw_readers, dict):
            value.raw_readers = LiveReaders(value.raw_readers, self.nodes)
        value.raw_readers[node.id] = node
        self.touched.add((value,))

    def topics(self, node: Node) -> list[Hashable]:
        """Return the entries of `touched` that a `Rewired` entry for this node stands for."""
        return [node.id, self._alike_keys.get(node.id), *((value,) for value in node.operands), *node.results]

    def _regroup(self, node: Node, key: Hashable) -> None:
        """Move the node to the group of possible duplicates with this key, or with None out of its group."""
        old = self._alike_keys.get(node.id)
        if self._subgroups:
            self._subgroups.pop(old, None)
            self._subgroups.pop(key, None)
        if old == key:
            if key is not None:
                self._alike[key][node.id] = node
            return
        if old is not None:
            del self._alike[old][node.id], self._alike_keys[node.id]
            if not self._alike[old]:
                del self._alike[old]
            self.touched.add(old)
        if key is not None:
            self._alike[key][node.id], self._alike_keys[node.id] = node, key
            self.touched.add(key)

    def _read_header(self) -> None:
        self.opsets, self.signatures = operators.opsets(self.header), {}
        self.touched.add(self.EVERYTHING)
        main = self.main
        for value in main.inputs:
            value.is_input = False
        # Before IR version 4 every initializer had to be listed as an input, and was a constant all the same.
        constants = {tensor.name for tensor in self.proto.graph.initializer} if self.proto.ir_version < 4 else set()
        declared = [info for info in self.header.graph.input if info.name not in constants]
        main.inputs = tuple(main.slot(info.name) for info in declared)
        for value, info in zip(main.inputs, declared):
            value.is_input, value.raw_fact = True, input_fact(info.type, info.name, self.unrelated_axes)
        for item in main.initializers.values():
            if item.tensor and not item.value.is_input and item.value.raw_fact.tensor is not item.tensor:
                item.value.raw_fact = self._stored_fact(item)
        for graph in self.graphs.values():
            self._hold_needed(graph)
        for node in main.ordered():
            self.settle(node)

    def settle(self, node: Node) -> list[tuple[Value, Fact]]:
        """Infer the facts of a node's outputs, and return those that changed, each with its previous fact."""
        facts, changed = infer.outputs(node), []
        self._regroup(node, facts[0] if len(facts) == 1 and facts[0].is_symbolic else _duplicate_key(node))
        for value, fact in zip(node.outputs, facts):
            if value is not None and fact != value.raw_fact:
                changed.append((value, value.raw_fact))
                value.raw_fact = fact
                self.touched.add(value)
        return changed

    def _infer(self, nodes: Iterable[Node | None]) -> None:
        """Infer facts for these nodes and their bodies, and then for every reader of a fact that changes."""
        heap: list[tuple[tuple[tuple[int, ...], ...], int]] = []
        queued: set[int] = set()

        def push(waiting: Iterable[Node | None]) -> None:
            for node in waiting:
                if node is not None and node.id not in queued:
                    queued.add(node.id)
                    heapq.heappush(heap, (node.order, node.id))

        push(nodes)
        while heap:
            key = heapq.heappop(heap)[1]
            queued.remove(key)
            for value, previous in self.settle(self.nodes[key]):
                push(_affected(value, previous))


def _duplicate_key(node: Node) -> Hashable:
    """Return a key that is equal for nodes that may be duplicates. For very many inputs it has only their number."""
    if len(node.inputs) > WIDE:
        return node.op, len(node.inputs)
    return (node.op, *map(operand_key, node.inputs)) if node.op != "Constant" else None


def _attribute_key(node: Node) -> Hashable:
    """Return a key that is equal for equal attributes. It leaves out defaults, and axes, which have two spellings."""
    defaults = node.signature.defaults if node.signature else {}
    written = ((name, repr(found)) for name, found in node.attributes.items() if name not in ("axis", "axes", "perm"))
    return frozenset((name, text) for name, text in written if text != repr(defaults.get(name)))


def _affected(value: Value, previous: Fact) -> list[Node | None]:
    """Return the nodes whose facts have to be inferred again, now that the value's is no longer `previous`."""
    readers = (node for node in value.raw_readers.values() if not _ignores_change(node, previous, value.raw_fact))
    return [*readers, *(graph.owner for graph in value.exits)]


def _ignores_change(node: Node, old: Fact, new: Fact) -> bool:
    """Return True for a node of very many inputs whose results cannot depend on how an input's two facts differ.

    Such an operator is variadic, and uses the data of its inputs only where it tracks the elements of a small result.
    """
    if len(node.inputs) <= WIDE or node.bodies or len(node.outputs) > 1 or not node.results:
        return False
    same = old._replace(content=None, tensor=None) == new._replace(content=None, tensor=None)
    return same and node.output.raw_fact.content is None


@dataclass(frozen=True)
class _Rewiring:
    """A wide node's new record, with the old and the new value at each input and output that has changed."""

    new: Node
    inputs: list[tuple[Value | None, Value | None]]
    outputs: list[tuple[Value | None, Value | None]]

    @classmethod
    def between(cls, old: Node, new: Node) -> _Rewiring:
        return cls(new, differences(old.inputs, new.inputs), differences(old.outputs, new.outputs))

    @property
    def keeps_facts(self) -> bool:
        """Whether the outputs already have the facts that inference would give them."""
        if self.outputs:
            return not self.inputs and all(a and b and _same_static_fact(a, b) for a, b in self.outputs)
        return all(a and b and _ignores_change(self.new, a.raw_fact, b.raw_fact) for a, b in self.inputs)


def _same_static_fact(a: Value, b: Value) -> bool:
    # Unknown sizes are named after their value, so those would change with its name.
    shape = a.raw_fact.shape
    return a.raw_fact == b.raw_fact and shape is not None and not any("?" in str(size) for size in shape)
