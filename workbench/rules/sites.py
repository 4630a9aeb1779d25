"""A pass's two answers at a site: a proposal, or blockers."""

from __future__ import annotations

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench import display
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch
from workbench.rules.terms import Term


class Kind(enum.StrEnum):
    """Why a site is blocked."""

    OPERATOR = "operator"
    WIRING = "wiring"
    CONSTANT = "constant"
    NOT_CONSTANT = "not_constant"
    ATTRIBUTE = "attribute"
    SHAPE = "shape"
    DTYPE = "dtype"
    OPSET = "opset"
    ESCAPES = "escapes"
    INTERPOSED = "interposed"
    REJECTED = "rejected"
    GUARD = "guard"


@dataclass(frozen=True)
class Blocker:
    """One reason why a pass holds back: where, what it needs there, and what it finds."""

    kind: Kind
    at: Node | None
    expected: str
    found: str
    #: The value in question, where it is about one.
    value: Value | None = field(default=None, compare=False)
    #: The part of the pattern that does not fit.
    term: Term | None = field(default=None, compare=False)
    #: The opset that would lift it.
    opset: int | None = None
    #: Whether target="onnxruntime" would.
    other_target: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", Kind(self.kind))

    @property
    def node(self) -> str:
        """The node's name, or a stable label for a node without one."""
        return self.at.label if self.at else "(model)"

    @property
    def message(self) -> str:
        return f"{self.node}: expected {self.expected}, found {self.found}."

    def __repr__(self) -> str:
        return f"<{self.kind} blocker at {self.message}>"


def escape(value: Value, inside: Collection[Node]) -> Blocker | None:
    """The blocker for a value that is used outside these nodes, if it is."""
    outside = [reader.label for reader in value.readers if reader not in inside]
    uses = [f"read by {', '.join(outside[:3])}"] * bool(outside) + ["a graph output"] * value.is_output
    expected = f"{value.name!r} to be used only inside the pattern"
    return (
        Blocker(Kind.ESCAPES, value.producer, expected, f"that it is also {' and '.join(uses)}", value)
        if uses
        else None
    )


class Blocked(Exception):
    """Carries blockers out of the building of a replacement."""

    def __init__(self, *blockers: Blocker) -> None:
        self.blockers = blockers


@dataclass(frozen=True, eq=False, repr=False)
class Proposal(display.Shown):
    """One rewrite that a pass offers, for the graph as it stood then."""

    pass_name: str
    #: The node that the site is known by; None for a change to the whole model.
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
    #: What it does, where the nodes that go and come do not say.
    note: str = ""
    #: The state of the model that it was made for.
    state: object = None
    #: Further nodes that the pass looked at, and whose results it may rely on.
    consulted: tuple[Node, ...] = ()

    @property
    def summary(self) -> str:
        """What goes and what comes, in a line."""
        if self.note:
            return self.note
        old, new = _census(self.patch.deleted), _census(self.patch.created)
        return f"{old} → {new}" if old and new else f"remove {old}" if old else f"add {new}" if new else "rewire"

    def __repr__(self) -> str:
        return f"<Proposal {self.pass_name}{f' at {self.anchor.label}' if self.anchor else ''}: {self.summary}>"


def _census(nodes: list[Node]) -> str:
    ops = [node.proto.op_type for node in nodes if node.op != "Constant"] or [node.op for node in nodes]
    names = [op if ops.count(op) == 1 else f"{ops.count(op)} {op}" for op in dict.fromkeys(ops)]
    return ", ".join(names) if len(names) <= 6 else f"{len(ops)} nodes"


@dataclass(frozen=True, eq=False)
class Finding:
    """What a pass makes of one site. It has a proposal exactly when it has no blockers."""

    pass_name: str
    anchor: Node | None
    nodes: tuple[Node, ...]
    proposal: Proposal | None = None
    blockers: tuple[Blocker, ...] = ()
    #: The spelling that came closest, for a rule with a pattern.
    pattern: Term | None = None
    #: How far the structure is from the pattern; 0 where only guards hold it back.
    distance: int = 0
    #: How many operators, constants and repeated variables are as the pattern has them.
    evidence: int = 0
    #: Whether it is like enough to report to someone who did not ask about this very node.
    near: bool = True
