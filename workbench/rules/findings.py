"""Proposals and findings, the records of what a pass answers at a site."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench import display, words
from workbench.graph.nodes import Node
from workbench.graph.patch import Patch
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.terms import Term


@dataclass(frozen=True, eq=False, repr=False)
class Proposal(display.Drawn):
    """One rewrite that a pass offers, for the graph as it stood then."""

    pass_name: str
    #: The node that identifies the site; None for a change to the whole model.
    anchor: Node | None
    #: The nodes that were matched.
    nodes: tuple[Node, ...]
    patch: Patch
    #: Whether results stay the same bit for bit, and not just up to rounding.
    exact: bool = True
    #: What each variable of the rule stands for.
    bindings: Mapping[str, Any] = field(default_factory=dict)
    #: The blockers that the user chose to overlook.
    waived: tuple[Blocker, ...] = ()
    #: A description to show instead of the list of removed and added nodes.
    note: str = ""
    #: The state of the model that it was made for.
    state: object = None
    #: Further nodes that the pass looked at, and whose results it may rely on.
    consulted: tuple[Node, ...] = ()

    @property
    def summary(self) -> str:
        """One line that says which nodes are removed and which are added."""
        if self.note:
            return self.note
        return words.exchange(_operators(self.patch.deleted), _operators(self.patch.created)) or "rewire"

    @property
    def bytes_change(self) -> int:
        """By how many bytes it makes the model's constants larger; negative if it makes them smaller."""
        return self.patch.bytes_change

    @property
    def summary_with_bytes(self) -> str:
        return self.summary + (f" (constants {words.size_change(self.bytes_change)})" if self.bytes_change else "")

    def __repr__(self) -> str:
        place = f" at {self.anchor.label}" if self.anchor else ""
        return f"<Proposal {self.pass_name}{place}: {self.summary_with_bytes}>"


def _operators(nodes: list[Node]) -> str:
    ops = [node.proto.op_type for node in nodes if node.op != "Constant"] or [node.op for node in nodes]
    names = [op if ops.count(op) == 1 else f"{ops.count(op)} {op}" for op in dict.fromkeys(ops)]
    return ", ".join(names) if len(names) <= 6 else f"{len(ops)} nodes"


@dataclass(frozen=True, eq=False)
class Finding:
    """What a pass answers at one site. It has a proposal exactly when it has no blockers."""

    pass_name: str
    anchor: Node | None
    nodes: tuple[Node, ...]
    proposal: Proposal | None = None
    blockers: tuple[Blocker, ...] = ()
    #: The spelling that came closest, for a rule with a pattern.
    pattern: Term | None = None
    #: How far the structure is from the pattern; 0 where only guards hold it back.
    distance: int = 0
    #: How many operators, constants and repeated variables match the pattern.
    evidence: int = 0
    #: Whether `explain` lists it as a near miss even when the user did not ask about this node.
    near: bool = True

    @property
    def faults(self) -> set[Blocker]:
        """The blockers that are about the nodes themselves, and not about their readers or the model's opset."""
        return {blocker for blocker in self.blockers if blocker.kind not in (Kind.ESCAPES, Kind.OPSET)}
