"""Follows a node through the steps: back to what it replaced, and on to what replaced it."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.graph.nodes import Node
from workbench.graph.succession import heirs
from workbench.ort.importance import importance
from workbench.session.history import Step


def ancestry(node: Node, steps: Sequence[Step]) -> tuple[list[Node], list[Step]]:
    """Return the nodes of the loaded model that a node came from, and the steps that led from them to it.

    The nodes that matter most come first. So does the step that made the node's operator; the others are in order.
    """
    ancestors, makers, first = {node.memo: node}, [], None
    for step in reversed(steps):
        patch = step.proposal.patch
        if step.applied and (made := {new for new in patch.created if new.memo in ancestors}):
            sources = [old for old, nodes in heirs(patch).items() if not made.isdisjoint(nodes)]
            for new in made:
                del ancestors[new.memo]
            ancestors |= {old.memo: old for old in sources}
            makers.append(step)
            if first is None and all(old.op != node.op for old in sources):
                first = step
    return sorted(ancestors.values(), key=importance), sorted(makers, key=lambda s: (s is not first, s.number))


def successor(node: Node, steps: Sequence[Step]) -> Node | None:
    """Return the node that has taken this one's place in the current graph, or None if there is none."""
    if node.alive:
        return node
    for step in steps:
        patch = step.proposal.patch
        if step.applied and (old := next((old for old in patch.deleted if old.memo is node.memo), None)):
            node = min(heirs(patch).get(old, ()), key=importance, default=node)
    nodes = node.graph.model.nodes
    # After an undo, the id may belong to another node.
    candidates = [nodes[node.id], *nodes.values()] if node.id in nodes else nodes.values()
    return next((other for other in candidates if other.origins & node.origins), None)
