"""Holds back a step that would make the model's file swell.

A run may add a small allowance to the model's constants, for all its steps together. Each node that a step saves pays
for a few bytes, and a step that makes the model smaller pays back what earlier ones have used. Nothing is saved up in
advance, so removing an unused weight does not make room for a copy of another.
"""

from __future__ import annotations

from typing import TypeAlias
from weakref import WeakKeyDictionary

from workbench.graph import operators
from workbench.graph.io.size import loaded_bytes
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import same_operand
from workbench.graph.patch import Patch, constant_node_bytes, initializer_bytes
from workbench.rules.blockers import Blocker, Kind
from workbench.words import size

#: About what a node takes in a file, with its names. Any step may add this much, as for a shape or a list of axes.
NODE_BYTES = 64
#: The allowance is this many bytes, and this share of the constants as they were loaded.
BASE_BYTES, SHARE = 1024, 0.01
#: In `Model.seen`: the finding depends on how much of the allowance is left, which any step may change.
ALLOWANCE = "allowance"

_Compared: TypeAlias = dict[tuple[Node, Node], bool]

_allowances: WeakKeyDictionary[Model, int] = WeakKeyDictionary()
#: How much of the allowance is in use once a patch is applied.
_in_use: WeakKeyDictionary[Patch, int] = WeakKeyDictionary()


def size_blocker(model: Model, at: Node, added: int, nodes_saved: int) -> Blocker | None:
    """Return a blocker if a step that saves this many nodes may not add this many bytes."""
    paid = _paid_by(nodes_saved)
    if added <= max(paid, NODE_BYTES):
        return None
    room = _allowance(model)
    if added - paid <= room:
        model.seen.add(ALLOWANCE)
        room = max(room - _used(model), 0)
        if added - paid <= room:
            return None
    expected = f"constants that grow by at most {size(max(room + paid, NODE_BYTES))}"
    return Blocker(Kind.SIZE, at, expected, f"{added:,} bytes more", bytes_change=added)


def growth_blocker(model: Model, patch: Patch, at: Node | None) -> Blocker | None:
    """Return a blocker if the patch adds too much, unless `merge_constants` takes that back.

    A step without a node is one that the user asked for, such as `values=`, or one that only removes.
    """
    if at is None or patch.bytes_change <= NODE_BYTES:
        return None
    saved = _nodes_saved(patch)
    blocker = size_blocker(model, at, patch.bytes_change, saved)
    if blocker is None or _is_call(model, at):
        return None
    return blocker if size_blocker(model, at, patch.bytes_change - _freed_by_twins(patch), saved) else None


def stored_bytes(value: Value) -> int:
    """Return the bytes that the file loses when nothing reads this value any more."""
    if value.is_input or value.is_output:
        return 0
    if value.initializer:
        return initializer_bytes(value.initializer)
    return constant_node_bytes([value.producer]) if value.producer else 0


def _paid_by(nodes_saved: int) -> int:
    return NODE_BYTES * max(nodes_saved, 0)


def _nodes_saved(patch: Patch) -> int:
    return sum(node.op != "Constant" for node in patch.removed) - sum(node.op != "Constant" for node in patch.added)


def _allowance(model: Model) -> int:
    if model not in _allowances:
        _allowances[model] = BASE_BYTES + int(SHARE * loaded_bytes(model))
    return _allowances[model]


def _used(model: Model) -> int:
    """Return how much of the allowance the applied steps use."""
    if isinstance(model.state, Patch) and model.state in _in_use:
        return _in_use[model.state]
    patches, allowance = model.patches, _allowance(model)
    known = next((count for count in range(len(patches), 0, -1) if patches[count - 1] in _in_use), 0)
    used = _in_use[patches[known - 1]] if known else 0
    for patch in patches[known:]:
        # What the whole allowance could not cover was asked for, and is not held against later steps.
        if (cost := patch.bytes_change - _paid_by(_nodes_saved(patch))) <= allowance:
            used = max(used + cost, 0)
        _in_use[patch] = used
    return used


def _is_call(model: Model, node: Node) -> bool:
    """Return True for a call of a local function. Its constants are copied once, and go with the last call."""
    return any(node.op == operators.qualified(function.domain, function.name) for function in model.header.functions)


def _freed_by_twins(patch: Patch) -> int:
    """Return the bytes of the shared constants that go once the same step is made at their other readers.

    Where a network runs twice with the same weights, each place gets the same new weights, and those are merged.
    """
    site = {node for node in patch.deleted if node.op != "Constant"}
    kept = {value for node in patch.added for value in node.reads}
    read_by = {value: node for node in site for value in node.operands if value.is_constant and value not in kept}
    return sum(
        stored_bytes(value)
        for value, node in read_by.items()
        if (others := [reader for reader in value.readers if reader not in site])
        and all(_are_twins(node, other, site, {}) for other in others)
    )


def _are_twins(node: Node, other: Node | None, site: set[Node], compared: _Compared) -> bool:
    """Return True if the nodes around `other` repeat the site around `node`, with the same constants."""
    if other is None or (node.graph, node.bare, len(node.inputs)) != (other.graph, other.bare, len(other.inputs)):
        return False
    if (node, other) in compared:
        return compared[node, other]
    # The walk comes back to this pair from its neighbours, which must not start it again.
    compared[node, other] = True
    compared[node, other] = _neighbours_agree(node, other, site, compared)
    return compared[node, other]


def _neighbours_agree(node: Node, other: Node, site: set[Node], compared: _Compared) -> bool:
    for ours, theirs in zip(node.inputs, other.inputs):
        if ours is None or theirs is None or ours.is_constant or theirs.is_constant:
            if not same_operand(ours, theirs):
                return False
        elif (above := ours.producer) in site and not (above and _are_twins(above, theirs.producer, site, compared)):
            return False
    for ours, theirs in zip(node.results, other.results):
        below = [reader for reader in ours.readers if reader in site]
        if below and ours.uses != theirs.uses:
            return False
        if not all(any(_are_twins(reader, twin, site, compared) for twin in theirs.readers) for reader in below):
            return False
    return True
