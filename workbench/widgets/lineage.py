"""Follows a node through the steps: back to what it replaced, and on to what replaced it."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.graph.nodes import Node
from workbench.session.history import Step


def ancestry(node: Node, steps: Sequence[Step]) -> tuple[list[Node], list[Step]]:
    """Return the nodes of the loaded model that a node came from, and the steps that led from them to it."""
    ancestors, makers = {node.id: node}, []
    for step in reversed(steps):
        patch = step.proposal.patch
        if step.applied and (made := [new for new in patch.created if new.id in ancestors]):
            makers.append(step)
            origins = frozenset().union(*(new.origins for new in made))
            for new in made:
                del ancestors[new.id]
            # A patch of the whole model bundles unrelated changes. Only the origins link a new node to its old ones.
            taken = [old for old in patch.deleted if not patch.header or old.origins & origins]
            ancestors |= {old.id: old for old in taken if old.op != "Constant"}
    return sorted(ancestors.values(), key=lambda old: old.id), makers[::-1]


def successor(node: Node, steps: Sequence[Step]) -> Node | None:
    """Return the node that has taken this one's place in the current graph, or None if there is none."""
    if node.alive:
        return node
    for step in steps:
        patch = step.proposal.patch
        if step.applied and any(old.id == node.id and old.origins & node.origins for old in patch.deleted):
            made = [new for new in patch.created if new.op != "Constant"]
            node = next((new for new in reversed(made) if new.origins & node.origins), made[-1] if made else node)
    nodes = node.graph.model.nodes
    # After an undo, the id may belong to another node.
    candidates = [nodes[node.id], *nodes.values()] if node.id in nodes else nodes.values()
    return next((other for other in candidates if other.origins & node.origins), None)
