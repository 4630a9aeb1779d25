"""Pairs each value of one model with the corresponding value of another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from functools import cache
from itertools import product

from workbench.compare.fingerprints import settings_of, stored
from workbench.graph.data import sizes
from workbench.graph.model import Model
from workbench.graph.nodes import Graph, Node, Value

_LONGEST_CHAIN = 4


def _is_computed(node: Node) -> bool:
    return bool(node.results) and stored(node.output) is None


def _compatible(a: Value, b: Value) -> bool:
    """Return True unless types or shapes conflict. Tools that number their values reuse names for unrelated ones."""
    x, y = a.raw_fact, b.raw_fact
    other_type = x.element and y.element and x.element != y.element
    return not other_type and not sizes.clash(x.shape, y.shape)


class Pairing:
    """Maps the values of one model to those of another, by name and then by their producers and readers.

    looks_past_changes: also pair alike nodes above a few that differ. That gives smaller regions where names are
        of no help, but it is a guess, for callers that go on to test each region.
    """

    def __init__(self, a: Model, b: Model, looks_past_changes: bool = False) -> None:
        self.second, self._looks_past_changes = b, looks_past_changes
        self.forward: dict[Value, Value] = {}
        self.backward: dict[Value, Value] = {}
        #: The nodes of each model that have no twin in the other.
        self.changed: tuple[list[Node], list[Node]] = ([], [])
        self._kind = cache(self._kind_of)
        self._align(a.main, b.main)

    @staticmethod
    def _kind_of(node: Node) -> Hashable:
        """Return a key for everything about a node except its non-constant operands and its bodies."""
        functions = node.graph.model.header.functions if node.signature is None else ()
        called = tuple(
            tuple(inner.SerializeToString() for inner in function.node)
            for function in functions
            if (function.domain, function.name, function.overload)
            == (node.proto.domain, node.proto.op_type, node.proto.overload)
        )
        inputs = list(node.inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        constants = tuple(tensor.identity if (tensor := stored(value)) else bool(value) for value in inputs)
        return node.op, frozenset(settings_of(node).items()), called, constants

    def _pair(self, a: Value | None, b: Value | None) -> bool:
        if a is None or b is None or a in self.forward or b in self.backward or stored(a) or stored(b):
            return False
        self.forward[a], self.backward[b] = b, a
        return True

    def _align(self, a: Graph, b: Graph) -> None:
        for mine, theirs in ((a.inputs, b.inputs), (a.outputs, b.outputs)):
            named = {value.name: value for value in theirs} if a.parent is None else {}
            for x, y in [*((value, named.get(value.name)) for value in mine), *zip(mine, theirs)]:
                self._pair(x, y)
        old, new = (list(filter(_is_computed, graph.ordered())) for graph in (a, b))
        self._pair_equals(old, new)
        for value in (value for node in old for value in node.results):
            other = b.values.get(value.name)
            if other is not None and other.defined and _compatible(value, other):
                self._pair(value, other)
        self._spread([value for node in old for value in node.results if value in self.forward])
        self._spread(list(self._pair_unique(old, new)))
        if self._looks_past_changes:
            for value in (value for node in reversed(old) for value in node.results if value in self.forward):
                self._spread(self._pair_above(value))
        kept = {node: twin for node in old if (twin := self._twin(node))}
        for node, twin in kept.items():
            for mine_body, their_body in zip(_bodies(node), _bodies(twin)):
                self._align(mine_body, their_body)
        twins = set(kept.values())
        self.changed[0].extend(node for node in old if node not in kept)
        self.changed[1].extend(node for node in new if node not in twins)
        for x, y in zip(a.outputs, b.outputs):
            # An output that is a constant has no reader to show its change.
            data = [tensor and tensor.identity for tensor in (stored(x), stored(y))]
            for side, value in zip(self.changed, (x, y)):
                if data[0] != data[1] and stored(value) and value.raw_producer:
                    side.append(value.raw_producer)

    @staticmethod
    def _variables(node: Node) -> list[Value]:
        return [value for value in node.operands if stored(value) is None]

    def _pair_equals(self, old: list[Node], new: list[Node]) -> None:
        """Pair nodes that apply the same operation to paired values. Among several, prefer the one of the same name."""
        waiting: defaultdict[Hashable, dict[str, Node]] = defaultdict(dict)
        for node in new:
            waiting[self._kind(node), *self._variables(node)][node.output.name] = node
        names = {node.output.name: self._kind(node) for node in old}
        for node in old:
            group = waiting.get((self._kind(node), *map(self.forward.get, self._variables(node))), {})
            free = (name for name, other in group.items() if names.get(name) != self._kind(other) or len(group) == 1)
            name = node.output.name if node.output.name in group else next(free, None)
            if name is not None:
                for x, y in zip(node.outputs, group.pop(name).outputs):
                    self._pair(x, y)

    def _pair_unique(self, old: list[Node], new: list[Node]) -> Iterator[Value]:
        """Pair nodes that are the only ones of their kind in both models, as nodes with weights usually are."""
        groups: defaultdict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for side, (nodes, paired) in enumerate(((old, self.forward), (new, self.backward))):
            for node in nodes:
                if node.output not in paired:
                    groups[self._kind(node)][side].append(node)
        for mine, theirs in groups.values():
            if len(mine) == len(theirs) == 1 and _compatible(mine[0].output, theirs[0].output):
                yield from (x for x, y in zip(mine[0].outputs, theirs[0].outputs) if x and self._pair(x, y))

    def _spread(self, todo: list[Value]) -> None:
        """Extend each pair to the operands of matching producers and the results of matching readers."""
        for value in todo:
            other, found = self.forward[value], []
            mine, theirs = value.raw_producer, other.raw_producer
            if mine and theirs and self._kind(mine) == self._kind(theirs):
                found += [*zip(mine.inputs, theirs.inputs), *zip(mine.outputs, theirs.outputs)]
            open_readers: defaultdict[Hashable, list[Node]] = defaultdict(list)
            for reader in other.raw_readers.values():
                if reader.results and reader.output not in self.backward and reader.graph is other.graph:
                    open_readers[self._kind(reader), reader.inputs.index(other)].append(reader)
            for reader in value.raw_readers.values():
                alike = open_readers.get((self._kind(reader), reader.inputs.index(value)))
                if alike and reader.results and reader.output not in self.forward and reader.graph is value.graph:
                    found += zip(reader.outputs, alike.pop(0).outputs)
            todo += self._pair_all(found)

    def _pair_all(self, pairs: Iterable[tuple[Value | None, Value | None]]) -> list[Value]:
        """Pair those that can be paired, and return the first model's values of the new pairs."""
        return [x for x, y in pairs if x and y and _compatible(x, y) and self._pair(x, y)]

    def _pair_above(self, value: Value) -> list[Value]:
        """Pair the nearest alike nodes on the chains that end in a pair of values, and return the new pairs."""
        chains = self._chain(value, self.forward), self._chain(self.forward[value], self.backward)
        for (_, mine), (_, theirs) in sorted(product(*map(enumerate, chains)), key=lambda two: two[0][0] + two[1][0]):
            if self._kind(mine) == self._kind(theirs) and _compatible(mine.output, theirs.output):
                return self._pair_all([*zip(mine.outputs, theirs.outputs), *zip(mine.inputs, theirs.inputs)])
        return []

    def _chain(self, value: Value, paired: Container[Value]) -> list[Node]:
        """Return a value's producer and those above it, as long as each has one operand that is not yet paired."""
        chain: list[Node] = []
        while (node := value.raw_producer) and len(chain) < _LONGEST_CHAIN:
            chain.append(node)
            above = self._variables(node)
            if len(above) != 1 or above[0] in paired or above[0].graph is not value.graph:
                break
            value = above[0]
        return chain

    def _counterpart(self, node: Node) -> Node | None:
        """Return the second model's node whose output is paired with this node's."""
        other = self.forward.get(node.output) if node.results else None
        return other.raw_producer if other else None

    def _twin(self, node: Node) -> Node | None:
        twin = self._counterpart(node)
        if twin is None or self._kind(twin) != self._kind(node):
            return None
        same_reads = list(map(self.forward.get, self._variables(node))) == self._variables(twin)
        used = [(x, y) for x, y in zip(node.outputs, [*twin.outputs, *[None] * len(node.outputs)]) if x and x.uses]
        return twin if same_reads and all(self.forward.get(x) is y for x, y in used) else None


def _bodies(node: Node) -> list[Graph]:
    """Return the bodies sorted by attribute name, since tools write an If's branches in either order."""
    return [body for _, body in sorted(zip(node.body_names, node.bodies), key=lambda pair: pair[0])]
