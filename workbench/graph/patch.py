"""Defines the patch, an invertible edit that is the only way to change a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx import ModelProto

from workbench.graph.data.facts import Fact
from workbench.graph.nodes import Initializer, Node, Value


@dataclass(frozen=True, eq=False)
class Patch:
    """The records to remove and to add. Each holds its graph and position, so the inverse swaps the two lists."""

    removed: tuple[Node, ...] = ()
    added: tuple[Node, ...] = ()
    removed_initializers: tuple[Initializer, ...] = ()
    added_initializers: tuple[Initializer, ...] = ()
    #: The model's header before and after, where it changes: IR version, opsets, functions and inputs.
    header: tuple[ModelProto, ModelProto] | None = None
    #: The model's next free id, before and after.
    next_id: tuple[int, int] = (0, 0)
    #: The claim that the check tests: each old value, and the new one that stands for it.
    equals: tuple[tuple[Value, Value], ...] = ()
    #: The facts of the values that the patch defines, for code that needs them before it is applied.
    facts: Mapping[Value, Fact] = field(default_factory=dict)

    def inverse(self) -> Patch:
        return Patch(
            self.added,
            self.removed,
            self.added_initializers,
            self.removed_initializers,
            self.header and (self.header[1], self.header[0]),
            (self.next_id[1], self.next_id[0]),
            tuple((new, old) for old, new in self.equals),
        )

    @property
    def is_global(self) -> bool:
        """Whether only a run of the whole model can check the patch, because it names no values that must be equal."""
        return not self.equals and bool(self.header or self.added)

    @property
    def deleted(self) -> list[Node]:
        """The removed nodes, except those that are only rewired."""
        kept = {node.id for node in self.added}
        return [node for node in self.removed if node.id not in kept]

    @property
    def created(self) -> list[Node]:
        """The added nodes, except those that are only rewired."""
        kept = {node.id for node in self.removed}
        return [node for node in self.added if node.id not in kept]
