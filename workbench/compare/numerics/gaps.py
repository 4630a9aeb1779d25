"""Records what could not be examined, so that an empty list of findings is not taken for a clean result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from workbench.graph.nodes import Node
from workbench.words import some


@dataclass(frozen=True)
class Gap:
    #: Labels of the second model's nodes. There are none if nothing at all could be examined.
    nodes: tuple[str, ...]
    reason: str

    def __str__(self) -> str:
        return f"{some(self.nodes) or 'the whole model'}: {self.reason}"


def gaps_of(reasons: Mapping[Node, str]) -> tuple[Gap, ...]:
    """Group the nodes that have the same reason."""
    groups: dict[str, list[str]] = {}
    for node in sorted(reasons, key=lambda node: node.order):
        groups.setdefault(reasons[node], []).append(node.label)
    return tuple(Gap(tuple(labels), reason) for reason, labels in groups.items())
