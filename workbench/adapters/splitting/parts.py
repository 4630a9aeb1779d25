"""Finds the parts of a tool's result from structure alone: its changed regions, joined where they must be."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workbench.compare.pairing import Pairing
from workbench.compare.regions import changed_regions
from workbench.graph.model import Model
from workbench.graph.nodes import Node


@dataclass(frozen=True, eq=False)
class Part:
    """Nodes of the model's main graph, and those that the result has in their place."""

    before: tuple[Node, ...]
    after: tuple[Node, ...]
    summary: str
    #: Whether its nodes give the same values for any input, so that the region check is the right one for it.
    is_local: bool = True

    def current_nodes(self) -> list[Node]:
        """Return the records that its old nodes have now, or [] if a step has replaced one of them."""
        now = [old.output.raw_producer for old in self.before]
        intact = all(new and (new.op, new.origins) == (old.op, old.origins) for old, new in zip(self.before, now))
        return list(filter(None, now)) if intact else []


def joined(parts: Sequence[Part], is_local: bool) -> Part:
    before = sorted((node for part in parts for node in part.before), key=lambda node: node.position)
    after = sorted((node for part in parts for node in part.after), key=lambda node: node.position)
    summaries = list(dict.fromkeys(part.summary for part in parts))
    rest = f"; and {len(summaries) - 3} more" if summaries[3:] else ""
    together = f"{len(parts)} regions together: " if parts[1:] else ""
    return Part(tuple(before), tuple(after), together + "; ".join(summaries[:3]) + rest, is_local)


def can_be_split(model: Model, result: Model) -> bool:
    """Return False if old and new nodes cannot share a model, since an opset has another version."""
    return all(result.opsets.get(domain, n) == n for domain, n in model.opsets.items())


def find_parts(model: Model, pairing: Pairing) -> list[Part]:
    """Return the parts in the order of the graph. Nodes that nothing reads and that are only added are in none."""
    _lift_out_of_bodies(pairing)
    parts = [Part(r.before, r.after, r.summary) for r in changed_regions(pairing) if r.before]
    while cycle := _parts_in_a_cycle(model, pairing, parts):
        parts = [*(part for part in parts if part not in cycle), joined(cycle, True)]
    return sorted(parts, key=lambda part: part.before[-1].position)


def _outermost(node: Node) -> Node:
    while owner := node.graph.owner:
        node = owner
    return node


def _lift_out_of_bodies(pairing: Pairing) -> None:
    """Count a change inside a body as a change of the main graph's node that holds it, in both models."""
    old, new = (dict.fromkeys(node for node in map(_outermost, side) if node.results) for side in pairing.changed)
    for nodes, others, pairs in ((old, new, pairing.forward), (new, old, pairing.backward)):
        twins = (pairs.get(node.output) for node in nodes if node.bodies)
        others |= {twin.raw_producer: None for twin in twins if twin and twin.raw_producer}
    pairing.changed = list(old), list(new)


def _parts_in_a_cycle(model: Model, pairing: Pairing, parts: Iterable[Part]) -> list[Part]:
    """Return parts that would make a cycle if only some were applied, as when a tool swaps two nodes."""
    home = {node: part for part in parts for node in (*part.before, *part.after)}
    sources: dict[object, set[object]] = {}
    for node in (*model.main.nodes.values(), *(node for node in home if node.graph is not model.main)):
        # A paired value has two definitions, and is one vertex.
        reads = {pairing.backward.get(value, value) for value in node.reads}
        sources[node] = set(reads)
        for value in node.results:
            sources.setdefault(pairing.backward.get(value, value), set()).add(node)
    while True:
        try:
            graphlib.TopologicalSorter(sources).prepare()
            return []
        except graphlib.CycleError as error:
            cycle = error.args[1]
        if (involved := list(dict.fromkeys(home[item] for item in cycle if item in home)))[1:]:
            return involved
        # One part has only its old or its new nodes at a time, so this cycle never forms.
        del sources[next(item for item in cycle if item in home)]
