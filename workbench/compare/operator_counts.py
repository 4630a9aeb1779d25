"""Counts the operators in a set of nodes, and formats the counts for messages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from workbench import words
from workbench.graph.nodes import Node


def count_operators(nodes: Iterable[Node]) -> Counter[str]:
    return Counter(node.proto.op_type for node in nodes if node.op != "Constant")


def listed(counts: Counter[str]) -> str:
    """Operators and how many of each, for people to read."""
    names = [op if number == 1 else f"{number} {op}" for op, number in counts.most_common()]
    return ", ".join(names) if len(names) <= 10 else f"{', '.join(names[:8])} and {len(names) - 8} other kinds"


def exchange(before: Counter[str], after: Counter[str]) -> str:
    """Describe which operators were removed and added. Return "" if the counts are equal."""
    return words.exchange(listed(before - after), listed(after - before))
