"""Says which nodes of the loaded model each later node does the work of."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.graph.model import Model
from workbench.graph.nodes import Node
from workbench.graph.succession import heirs


class Ancestors:
    """Maps the current nodes, and those that steps have removed, to the loaded nodes whose work they do."""

    def __init__(self, model: Model) -> None:
        self._loaded = model.loaded
        self._ids = {key: {key} for key in model.loaded}
        for patch in model.patches:
            for old, nodes in heirs(patch).items():
                for new in nodes:
                    self._ids.setdefault(new.id, set()).update(self.ids([old]))

    def ids(self, nodes: Iterable[Node]) -> set[int]:
        return {key for node in nodes for key in self._ids.get(node.id) or node.origins & self._loaded.keys()}

    def nodes(self, nodes: Iterable[Node]) -> list[Node]:
        return [self._loaded[key] for key in sorted(self.ids(nodes))]
