"""Keeps track of the nodes that rejections protect, so that no other pass makes a rejected rewrite after all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from workbench.graph.model import Model
from workbench.graph.patch import Patch
from workbench.graph.succession import consumed, heirs
from workbench.rules.findings import Proposal


def watched(proposal: Proposal) -> list[Hashable]:
    """Return the entries of `Model.touched` which say that a rejection may now cover a proposal, or no longer."""
    return [(Protected, node.id) for node in proposal.nodes]


def _rewritten(proposal: Proposal) -> set[int]:
    """Return the ids of the matched nodes that a proposal computes in another way. Removing dead code is not that."""
    if proposal.anchor is None or not proposal.patch.equals:
        return set()
    return {node.id for node in consumed(proposal.patch)} & {node.id for node in proposal.nodes}


class Protected:
    """For each rejection, by its step's number: the nodes that it kept, and those that have since taken their place."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._nodes: defaultdict[int, set[int]] = defaultdict(set)
        self._rejections: defaultdict[int, set[int]] = defaultdict(set)
        #: For each step: the pairs of a rejection and a node that it added, and the rejections that it affected.
        self._changes: dict[int, tuple[set[tuple[int, int]], set[int]]] = {}

    def rejected(self, number: int, proposal: Proposal) -> None:
        self._add(number, {(number, key) for key in _rewritten(proposal)}, {number})

    def reopened(self, number: int, rejection: int) -> None:
        self._add(number, set(), {rejection})

    def applied(self, number: int, patch: Patch) -> None:
        if self._nodes and (affected := {r for node in patch.deleted for r in self._rejections.get(node.id, ())}):
            successions = ((old, new) for old, nodes in heirs(patch).items() for new in nodes)
            pairs = {(r, new.id) for old, new in successions for r in self._rejections.get(old.id, ())}
            self._add(number, {(r, key) for r, key in pairs if key not in self._nodes[r]}, affected)

    def undone(self, number: int) -> None:
        pairs, affected = self._changes.pop(number, ((), set()))
        self._touch(affected)
        for rejection, key in pairs:
            self._nodes[rejection].remove(key)
            self._rejections[key].remove(rejection)
        self._nodes.pop(number, None)

    def covered_by(self, proposal: Proposal) -> Iterator[int]:
        """Yield the rejections of which this proposal would rewrite every node that is left."""
        if any(self._rejections.get(node.id) for node in proposal.nodes):
            rewritten = _rewritten(proposal)
            for rejection in sorted({r for key in rewritten for r in self._rejections.get(key, ())}):
                if all(key in rewritten for key in self._nodes[rejection] if key in self._model.nodes):
                    yield rejection

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def _add(self, number: int, pairs: set[tuple[int, int]], affected: set[int]) -> None:
        self._changes[number] = pairs, affected
        for rejection, key in pairs:
            self._nodes[rejection].add(key)
            self._rejections[key].add(rejection)
        self._touch(affected)

    def _touch(self, rejections: set[int]) -> None:
        self._model.touched.update((Protected, key) for r in rejections for key in self._nodes.get(r, ()))
