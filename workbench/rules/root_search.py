"""Searches downstream from a pattern's key operator for the nodes that may be the root of a match."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from workbench.graph import operators
from workbench.graph.nodes import Node
from workbench.rules.alignment import Alignment
from workbench.rules.flattening import INTERPOSERS
from workbench.rules.matcher import Matcher
from workbench.rules.pattern import Pattern
from workbench.rules.skeleton import Screen

_MAX_NODES = 48
_MAY_STRAY = operators.BROADCASTING | operators.UNARY | set(INTERPOSERS)


def alignments(
    pattern: Pattern,
    anchor: Node,
    budget: int,
    new_matcher: Callable[..., Matcher] = Matcher,
    screen: Screen | None = None,
) -> Iterator[tuple[Node, Alignment]]:
    """Yield each match that has the pattern's key on the anchor, together with the node at its root.

    Given a screen, the matcher runs only where the pattern's skeleton fits. That is right for a budget of zero alone.
    """
    if not anchor.results:
        return
    if not (budget or screen) and pattern.feeders and pattern.feeders.isdisjoint(_producer_ops(anchor)):
        return
    reserved = 0
    is_inner = pattern.reach and anchor.op not in pattern.root_ops
    if is_inner and not budget and pattern.key_readers.isdisjoint(reader.op for reader in anchor.output.readers):
        return
    if pattern.reach and not screen:
        # Match the key and its operands first. The rest of the pattern gets only the budget that is left.
        key = anchor.output
        costs = (n for n in range(budget + 1) if any(new_matcher(pattern, anchor, n).align(pattern.key, key)))
        reserved = next(costs, budget + 1)
    if reserved > budget:
        return
    below = _below(pattern, anchor, budget - reserved, screen)
    if not budget and not pattern.ops_after_key <= {node.op for node in below}:
        return
    matcher = new_matcher(pattern, anchor, budget, below, reserved)
    for node in below:
        if node.op in pattern.root_ops or (budget > reserved and (node is not anchor or not pattern.reach)):
            value = pattern.result_of(node)
            if value and (not screen or screen.fits(pattern.root_skeleton, value)):
                yield from ((node, found) for found in matcher.align(pattern.root, value) if anchor in found.nodes)


def _producer_ops(node: Node) -> list[str]:
    return [producer.op for value in node.inputs if value and (producer := value.producer)]


def _below(pattern: Pattern, anchor: Node, budget: int, screen: Screen | None) -> dict[Node, tuple[int, int]]:
    """Return the nodes that can lie between key and root, each with its depth and the mismatches on the way."""
    found = {anchor: (0, 0)}
    for node in (todo := [anchor] if pattern.reach else []):
        depth, strays = found[node]
        if depth >= pattern.reach + budget:
            continue
        for reader in node.output.readers:
            stray = reader.op not in pattern.ops
            fits = not stray or (reader.op in _MAY_STRAY and strays < budget)
            is_new = reader not in found and len(found) < _MAX_NODES
            if fits and is_new and reader.graph is anchor.graph and any(reader.outputs):
                if screen and not screen.fits_one(pattern.skeletons_by_op[reader.op], reader.output):
                    continue
                found[reader] = (depth + 1, strays + stray)
                todo.append(reader)
    return found
