"""Lines up the values of two models, and groups the nodes that differ into regions."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from workbench import words
from workbench.compare import shown
from workbench.graph import sizes
from workbench.graph.model import Model
from workbench.graph.nodes import Graph, Node, Value
from workbench.graph.tensors import Tensor


def census(nodes: Iterable[Node]) -> Counter[str]:
    return Counter(node.proto.op_type for node in nodes if node.op != "Constant")


def listed(counts: Counter[str]) -> str:
    """Operators and how many of each, for people to read."""
    names = [op if number == 1 else f"{number} {op}" for op, number in counts.most_common()]
    return ", ".join(names) if len(names) <= 10 else f"{', '.join(names[:8])} and {len(names) - 8} other kinds"


def exchange(before: Counter[str], after: Counter[str]) -> str:
    """The operators that go and those that come; empty where there are as many of each as before."""
    return words.exchange(listed(before - after), listed(after - before))


@dataclass(frozen=True, eq=False, repr=False)
class Region(shown.Shown):
    """Connected nodes of the first model, and those that the second has in their place."""

    before: tuple[Node, ...]
    after: tuple[Node, ...]
    #: What changed, in a line.
    summary: str

    @property
    def place(self) -> str:
        """The name of its last value."""
        last = (self.before or self.after)[-1]
        return last.output.name if last.results else last.label

    def __repr__(self) -> str:
        return f"<Region at {self.place}: {self.summary}>"


def _hashable(setting: object) -> Hashable:
    if isinstance(setting, np.ndarray):
        return Tensor(setting).identity
    if isinstance(setting, list | tuple):
        return tuple(map(_hashable, setting))
    # As text, NaN equals itself and any proto can be hashed.
    return setting if isinstance(setting, int | str) else repr(setting)


def _settings(node: Node) -> dict[str, Hashable]:
    """The attributes, whether or not defaults are written out, and with axes counted from the front."""
    given = {**(node.signature.defaults if node.signature else {}), **node.attributes}
    return {name: _hashable(node.from_front(name, found)) for name, found in given.items() if found is not None}


def _literal(value: Value | None) -> Tensor | None:
    """The data of an initializer or a Constant. Those are compared by what they hold, whatever their names."""
    if value is None or (value.raw_producer is not None and value.raw_producer.op != "Constant"):
        return None
    return value.raw_fact.tensor


def _is_computed(node: Node) -> bool:
    return bool(node.results) and _literal(node.output) is None


def _may_be_one(a: Value, b: Value) -> bool:
    """Tools that number their values use the same names for unrelated ones."""
    x, y = a.raw_fact, b.raw_fact
    other_type = x.element and y.element and x.element != y.element
    return not other_type and not sizes.clash(x.shape, y.shape)


class Alignment:
    """Which value of the second model stands for each of the first. Names decide, then what is read and by whom."""

    def __init__(self, a: Model, b: Model) -> None:
        self.forward: dict[Value, Value] = {}
        self._backward: dict[Value, Value] = {}
        self._changed: tuple[list[Node], list[Node]] = ([], [])
        self._kind = cache(self._kind_of)
        self._align(a.main, b.main)

    @staticmethod
    def _kind_of(node: Node) -> Hashable:
        """All that a node is, apart from its variable operands and its bodies."""
        functions = node.graph.model.header.functions if node.signature is None else ()
        called = tuple(
            tuple(inner.SerializeToString() for inner in function.node)
            for function in functions
            if (function.domain, function.name) == (node.proto.domain, node.proto.op_type)
        )
        inputs = list(node.inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        constants = tuple(tensor.identity if (tensor := _literal(value)) else bool(value) for value in inputs)
        return node.op, frozenset(_settings(node).items()), called, constants

    def _pair(self, a: Value | None, b: Value | None) -> bool:
        if a is None or b is None or a in self.forward or b in self._backward or _literal(a) or _literal(b):
            return False
        self.forward[a], self._backward[b] = b, a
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
            if other is not None and other.defined and _may_be_one(value, other):
                self._pair(value, other)
        self._spread([value for node in old for value in node.results if value in self.forward])
        self._spread(list(self._pair_unique(old, new)))
        kept = {node: twin for node in old if (twin := self._twin(node))}
        for node, twin in kept.items():
            for mine_body, their_body in zip(_bodies(node), _bodies(twin)):
                self._align(mine_body, their_body)
        twins = set(kept.values())
        self._changed[0].extend(node for node in old if node not in kept)
        self._changed[1].extend(node for node in new if node not in twins)
        for x, y in zip(a.outputs, b.outputs):
            # An output that is a constant has no reader to show its change.
            data = [tensor and tensor.identity for tensor in (_literal(x), _literal(y))]
            for side, value in zip(self._changed, (x, y)) if data[0] != data[1] else ():
                side += [value.raw_producer] if _literal(value) and value.raw_producer else []

    @staticmethod
    def _variables(node: Node) -> list[Value]:
        return [value for value in node.operands if _literal(value) is None]

    def _pair_equals(self, old: list[Node], new: list[Node]) -> None:
        """Nodes that do the same to values that are paired already. Among several, the one of the same name."""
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
        """Nodes that are the only ones of their kind on both sides, as those with weights are."""
        groups: defaultdict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for side, (nodes, paired) in enumerate(((old, self.forward), (new, self._backward))):
            for node in nodes:
                if node.output not in paired:
                    groups[self._kind(node)][side].append(node)
        for mine, theirs in groups.values():
            if len(mine) == len(theirs) == 1 and _may_be_one(mine[0].output, theirs[0].output):
                yield from (x for x, y in zip(mine[0].outputs, theirs[0].outputs) if x and self._pair(x, y))

    def _spread(self, todo: list[Value]) -> None:
        """From each pair, on to the operands of like producers and the results of like readers."""
        for value in todo:
            other, found = self.forward[value], []
            mine, theirs = value.raw_producer, other.raw_producer
            if mine and theirs and self._kind(mine) == self._kind(theirs):
                found += [*zip(mine.inputs, theirs.inputs), *zip(mine.outputs, theirs.outputs)]
            open_readers: defaultdict[Hashable, list[Node]] = defaultdict(list)
            for reader in other.raw_readers.values():
                if reader.results and reader.output not in self._backward and reader.graph is other.graph:
                    open_readers[self._kind(reader), reader.inputs.index(other)].append(reader)
            for reader in value.raw_readers.values():
                alike = open_readers.get((self._kind(reader), reader.inputs.index(value)))
                if alike and reader.results and reader.output not in self.forward and reader.graph is value.graph:
                    found += zip(reader.outputs, alike.pop(0).outputs)
            todo += [x for x, y in found if x and y and _may_be_one(x, y) and self._pair(x, y)]

    def counterpart(self, node: Node) -> Node | None:
        """The second model's node that gives what this one gives."""
        other = self.forward.get(node.output) if node.results else None
        return other.raw_producer if other else None

    def _twin(self, node: Node) -> Node | None:
        twin = self.counterpart(node)
        if twin is None or self._kind(twin) != self._kind(node):
            return None
        same_reads = list(map(self.forward.get, self._variables(node))) == self._variables(twin)
        used = [(x, y) for x, y in zip(node.outputs, [*twin.outputs, *[None] * len(node.outputs)]) if x and x.uses]
        return twin if same_reads and all(self.forward.get(x) is y for x, y in used) else None

    def regions(self) -> tuple[Region, ...]:
        """Changed nodes belong together where a value without a counterpart joins them, or they give the same one."""
        old, new = set(self._changed[0]), set(self._changed[1])
        links: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in (*self._changed[0], *self._changed[1]):
            inner = (v for v in node.reads if v not in self.forward and v not in self._backward)
            shared = (self.forward[value] for value in node.results if value in self.forward)
            for value in (*inner, *shared):
                if (other := value.raw_producer) and (other in old or other in new):
                    links[node].append(other)
                    links[other].append(node)
        regions, met = [], set()
        for start in (node for side in self._changed for node in sorted(side, key=lambda node: node.order)):
            if start not in met:
                met.add(start)
                for node in (members := [start]):
                    fresh = [other for other in dict.fromkeys(links[node]) if other not in met]
                    met.update(fresh)
                    members += fresh
                members.sort(key=lambda node: node.order)
                before, after = (tuple(node for node in members if node in side) for side in (old, new))
                regions.append(Region(before, after, _summary(before, after)))
        return tuple(regions)


def _bodies(node: Node) -> list[Graph]:
    """By attribute name, since tools write an If's branches in either order."""
    return [body for _, body in sorted(zip(node.body_names, node.bodies), key=lambda pair: pair[0])]


def _summary(before: tuple[Node, ...], after: tuple[Node, ...]) -> str:
    if changed := exchange(census(before), census(after)):
        return changed
    if len(before) != 1 or len(after) != 1 or before[0].op == "Constant":
        return f"{listed(census(before)) or 'a constant'} changed"
    (old,), (new,) = before, after
    mine, theirs = _settings(old), _settings(new)
    details = [
        f"{name} {old.attribute(name)} → {new.attribute(name)}"[:80]
        for name in {**mine, **theirs}
        if mine.get(name) != theirs.get(name)
    ]
    for x, y in zip(old.operands, new.operands):
        if (p := _literal(x)) and (q := _literal(y)) and p.identity != q.identity:
            plain = x.scalar is not None and y.scalar is not None and x.scalar != y.scalar
            details.append(f"{x.scalar:.7g} → {y.scalar:.7g}" if plain else f"other data in {x.name}")
    swapped = len(old.operands) > 1 and [v.name for v in old.operands] == [v.name for v in new.operands[::-1]]
    return f"{old.proto.op_type}: {', '.join(details) or ('operands swapped' if swapped else 'other operands')}"
