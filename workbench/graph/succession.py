"""Works out, for one patch, which new nodes take the place of which old ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch


def _by_origin(nodes: Iterable[Node]) -> defaultdict[int, list[Node]]:
    found = defaultdict(list)
    for node in nodes:
        for origin in node.origins:
            found[origin].append(node)
    return found


def consumed(patch: Patch) -> list[Node]:
    """Return the nodes whose operator a patch does away with. One that it rebuilds or merges with a twin stays."""
    added = _by_origin(patch.added)
    deleted = (node for node in patch.deleted if node.op != "Constant")
    return [old for old in deleted if not any(new.op == old.op for origin in old.origins for new in added[origin])]


def heirs(patch: Patch) -> dict[Node, list[Node]]:
    """Map each node that a patch deletes, other than a Constant, to the nodes that now do its work.

    A node that was rebuilt has its copy. Any other was absorbed by the heirs of its readers, as the inner nodes of a
    fusion are, or else by those of its producers, as a BatchNormalization is by its Conv.
    """
    deleted = sorted((node for node in patch.deleted if node.op != "Constant"), key=lambda node: node.position)
    added = _by_origin(node for node in patch.added if node.op != "Constant")
    sharing = {old: list(dict.fromkeys(new for origin in old.origins for new in added[origin])) for old in deleted}
    found = {old: [new for new in sharing[old] if new.op == old.op] or sharing[old] for old in deleted}

    # What is built beside a copy, such as a Transpose that has sunk, stands for its like among the deleted nodes.
    placed, orphans = {new for nodes in found.values() for new in nodes}, [old for old in deleted if not found[old]]
    for old in deleted:
        for new in sharing[old]:
            if new not in placed:
                for source in [other for other in orphans if other.op == new.op] or [old]:
                    found[source] = [*found[source], new]

    readers: defaultdict[Value, list[Node]] = defaultdict(list)
    for old in deleted:
        for value in old.operands:
            readers[value].append(old)
    for old in reversed(deleted):
        below = (new for value in old.results for reader in readers[value] for new in found[reader])
        found[old] = found[old] or list(dict.fromkeys(below))
    producers = {value: old for old in deleted for value in old.results}
    for old in deleted:
        above = (new for value in old.operands if value in producers for new in found[producers[value]])
        found[old] = found[old] or list(dict.fromkeys(above))
    return found
