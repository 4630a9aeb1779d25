"""Groups the nodes that differ between two models into connected regions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workbench import display
from workbench.compare.fingerprints import settings_of, stored
from workbench.compare.operator_counts import count_operators, exchange, listed
from workbench.compare.pairing import Pairing
from workbench.graph.correspondence import Correspondence
from workbench.graph.data.dtypes import FLOATS, type_name
from workbench.graph.nodes import Node


@dataclass(frozen=True, eq=False, repr=False)
class Region(display.Shown):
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

    def to_json(self) -> dict[str, Any]:
        before, after = ([node.label for node in nodes] for nodes in (self.before, self.after))
        return {"summary": self.summary, "at": self.place, "before": before, "after": after}

    def __repr__(self) -> str:
        return f"<Region at {self.place}: {self.summary}>"


def changed_regions(pairing: Pairing) -> tuple[Region, ...]:
    """Group the changed nodes.

    Two belong together if an unpaired value connects them, or if their outputs are paired.
    """
    old, new = map(set, pairing.changed)
    links: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in (node for side in pairing.changed for node in side):
        inner = (v for v in node.reads if v not in pairing.forward and v not in pairing.backward)
        shared = (pairing.forward[value] for value in node.results if value in pairing.forward)
        for value in (*inner, *shared):
            if (other := value.raw_producer) and (other in old or other in new):
                links[node].append(other)
                links[other].append(node)
    regions, met = [], set()
    for start in (node for side in pairing.changed for node in sorted(side, key=lambda node: node.order)):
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


def correspondence(pairing: Pairing, regions: Sequence[Region]) -> Correspondence:
    """Return what the check needs to know about two models."""
    return Correspondence(pairing.second.main, pairing.forward, [(region.before, region.after) for region in regions])


def _summary(before: tuple[Node, ...], after: tuple[Node, ...]) -> str:
    old, new = (
        {value.raw_fact.element for node in side for value in node.results} & FLOATS for side in (before, after)
    )
    if not old or not (types := new - old):
        return _change(before, after)
    return f"{_change(before, after)}; now in {' and '.join(map(type_name, sorted(types)))}"


def _change(before: tuple[Node, ...], after: tuple[Node, ...]) -> str:
    if changed := exchange(count_operators(before), count_operators(after)):
        return changed
    if len(before) != 1 or len(after) != 1 or before[0].op == "Constant":
        return f"{listed(count_operators(before)) or 'a constant'} changed"
    (old,), (new,) = before, after
    mine, theirs = settings_of(old), settings_of(new)
    details = [
        f"{name} {old.attribute(name)} → {new.attribute(name)}"[:80]
        for name in {**mine, **theirs}
        if mine.get(name) != theirs.get(name)
    ]
    for x, y in zip(old.operands, new.operands):
        if (p := stored(x)) and (q := stored(y)) and p.identity != q.identity:
            plain = x.scalar is not None and y.scalar is not None and x.scalar != y.scalar
            details.append(f"{x.scalar:.7g} → {y.scalar:.7g}" if plain else f"other data in {x.name}")
    swapped = len(old.operands) > 1 and [v.name for v in old.operands] == [v.name for v in new.operands[::-1]]
    return f"{old.proto.op_type}: {', '.join(details) or ('operands swapped' if swapped else 'other operands')}"
