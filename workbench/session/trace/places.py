"""Finds a loaded node in another export by its name and its place in the graph, as exporters number their names."""

from __future__ import annotations

import hashlib
import re
import weakref
from collections import defaultdict
from typing import NamedTuple

from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value


class Place(NamedTuple):
    """Hashes of the operators that lead from the model's inputs to a node, and from there to the model's outputs."""

    above: str
    below: str


def name_of(node: Node) -> str:
    return node.proto.name or next((value.name for value in node.results), "")


def _stem(name: str) -> str:
    """Return a name without the counter at its end."""
    return re.sub(r"[_:\d]+$", "", name[-200:])


def _hash(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=6).hexdigest()


class Places:
    """The places of a model's loaded nodes. Unnamed constants do not count, since they vary with the opset."""

    def __init__(self, model: Model) -> None:
        graph = model.proto.graph
        nodes = sorted(model.loaded.values(), key=lambda node: node.order)
        weights = {tensor.name for tensor in graph.initializer}
        inputs = {info.name for info in graph.input} - weights
        named, outputs = (
            inputs | {name for name in weights if _stem(name) == name},
            {info.name for info in graph.output},
        )
        sources: dict[Value, str] = {}
        above: dict[int, str] = {}
        for node in nodes:
            read = (sources.get(value, value.name if value.name in named else "") for value in node.operands)
            above[node.id] = _hash(node.op, *filter(None, read))
            if node.op != "Constant":
                sources |= {value: f"{above[node.id]}:{index}" for index, value in enumerate(node.results)}
        readers: defaultdict[Value, list[str]] = defaultdict(list)
        self.places: dict[int, Place] = {}
        for node in reversed(nodes):
            below = _hash(node.op, *((sorted(readers[v]), v.name in outputs and v.name) for v in node.results))
            self.places[node.id] = Place(above[node.id], below)
            for index, value in enumerate(node.operands):
                readers[value].append(f"{below}:{index}")
        self._names = {node.id: name_of(node) for node in nodes}
        self._ops = {node.proto.op_type for node in nodes}
        self._by_stem: defaultdict[str, list[int]] = defaultdict(list)
        self._by_name: defaultdict[str, list[int]] = defaultdict(list)
        self._by_above: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for key, name in self._names.items():
            self._by_stem[_stem(name)].append(key)
            self._by_name[name].append(key)
            self._by_above[_stem(name), above[key]].append(key)

    def find(self, name: str, place: Place | None) -> int | None:
        """Return the id of the node that had this name and place in another export, or None if that is in doubt."""
        stem, found = _stem(name), self._by_name.get(name, [])
        if place and (alike := self._by_above.get((stem, place.above))):
            alike = [key for key in alike if self.places[key] == place] or alike
            found = [key for key in alike if self._names[key] == name] or alike
        elif place and not re.search(r"[/.]", stem):
            is_telling = stem == name and name not in self._ops and len(self._by_stem.get(stem, ())) == 1
            found = found if is_telling else []
        return found[0] if len(found) == 1 else None


_known: weakref.WeakKeyDictionary[Model, Places] = weakref.WeakKeyDictionary()


def places_of(model: Model) -> Places:
    if model not in _known:
        _known[model] = Places(model)
    return _known[model]
