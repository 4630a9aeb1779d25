"""Says which values of a second model stand for those of a first, and which nodes differ between the two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from workbench.graph.nodes import Graph, Node, Value

#: Connected nodes of the first model, and those that the second has in their place.
Change: TypeAlias = tuple[Sequence[Node], Sequence[Node]]


@dataclass(frozen=True, eq=False)
class Correspondence:
    """The pairs come from names and structure, so they are a guess that the check has to test."""

    #: The main graph of the second model.
    second: Graph
    forward: Mapping[Value, Value]
    changes: Sequence[Change]
