"""Blockers, which say why a pass holds back at a site, and functions that build the common ones."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, field

from workbench.errors import RuleError
from workbench.graph.nodes import UNKNOWN, Node, Value
from workbench.rules.terms import Term
from workbench.words import some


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
    SPELLING = "spelling"
    SIZE = "size"


def kind_named(name: str) -> Kind:
    if name not in list(Kind):
        raise RuleError(f"There is no blocker kind {name!r}. The kinds are {', '.join(Kind)}.")
    return Kind(name)


def _line_in_pass() -> str | None:
    """Return the line that is creating a blocker, or None if the workbench's own machinery creates it."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals is globals():
        frame = frame.f_back
    module = str(frame.f_globals.get("__name__")) if frame else ""
    if frame is None or (module.startswith("workbench.") and not module.startswith("workbench.passes.")):
        return None
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


@dataclass(frozen=True)
class Blocker:
    """One reason why a pass holds back: the node, what was expected there, and what was found."""

    kind: Kind
    at: Node | None
    expected: str
    found: str
    #: The value that the blocker is about, if any.
    value: Value | None = field(default=None, compare=False)
    _: KW_ONLY
    #: The part of the pattern that does not fit.
    term: Term | None = field(default=None, compare=False)
    #: The opset at which the blocker would disappear.
    opset: int | None = None
    #: Whether it would disappear with target="onnxruntime".
    other_target: bool = False
    #: Whether it is about an initializer that is also an input, and would disappear with `freeze`.
    overridable: bool = field(default=False, compare=False)
    #: For the kind `size`: the bytes that the step would add to the model's constants.
    bytes_change: int | None = None
    #: "file.py:LINE" of the guard or condition that said no, if there is one.
    source: str | None = field(default_factory=_line_in_pass, compare=False)

    def __post_init__(self) -> None:
        # The authors of passes give a kind as a string, and what they expected and found as anything printable.
        if not isinstance(self.kind, Kind):
            object.__setattr__(self, "kind", kind_named(self.kind))
        if not (isinstance(self.expected, str) and isinstance(self.found, str)):
            object.__setattr__(self, "expected", str(self.expected))
            object.__setattr__(self, "found", str(self.found))
        if not (self.at is None or isinstance(self.at, Node)):
            raise RuleError(f"A blocker is at a node, such as `value.producer`, and not at a {type(self.at).__name__}.")

    @property
    def node(self) -> str:
        """The node's name, or a stable label for a node without one."""
        return self.at.label if self.at else "(model)"

    @property
    def message(self) -> str:
        return f"{self.node}: expected {self.expected}, found {self.found}."

    def to_json(self) -> dict[str, str | int | None]:
        texts = {name: str(getattr(self, name)) for name in ("kind", "node", "expected", "found", "message")}
        cost = {} if self.bytes_change is None else {"bytes_change": self.bytes_change}
        return {**texts, "source": self.source, **cost}

    def __repr__(self) -> str:
        return f"<{self.kind} blocker at {self.message}>"


class Blocked(Exception):
    """Raised with the blockers that are found while a replacement is being built."""

    def __init__(self, *blockers: Blocker) -> None:
        self.blockers = blockers


def interposed(node: Node) -> Blocker:
    return Blocker(Kind.INTERPOSED, node, "no node here", f"an extra {node.op}", node.output)


def escape(value: Value, inside: Collection[Node]) -> Blocker | None:
    """Return a blocker if the value is a graph output or has a reader outside these nodes."""
    uses = []
    if outside := [reader.label for reader in value.readers if reader not in inside]:
        uses.append(f"read by {some(outside)}")
    if value.is_output:
        uses.append("a graph output")
    if not uses:
        return None
    expected = f"{value.name!r} to be used only inside the pattern"
    return Blocker(Kind.ESCAPES, value.producer, expected, f"that it is also {' and '.join(uses)}", value)


def not_constant(node: Node | None, value: Value, expected: str = "a constant") -> Blocker:
    """The blocker for a node that reads this value where the pass needs a constant."""
    overridable = value.is_input and value.initializer is not None
    return Blocker(Kind.NOT_CONSTANT, node, expected, origin_of(value), value, overridable=overridable)


def origin_of(value: Value) -> str:
    """Describe where a value that is not constant comes from."""
    if value.producer is not None:
        return f"{value.name!r}, computed by {value.producer.label}"
    if value.initializer is None:
        return f"the input {value.name!r}"
    return f"{value.name!r}, " + ("an initializer that callers can override" if value.is_input else "a sparse tensor")


def computed_settings(node: Node, *names: str) -> list[Blocker]:
    """Return a blocker for each of these settings that is an input computed at run time."""
    given = {name: node.operand(name) for name in names if node.attribute(name) is UNKNOWN}
    return [not_constant(node, value, f"constant {name}") for name, value in given.items() if value]


def collect_blockers(*blockers: Blocker | None) -> list[Blocker]:
    """Return the arguments that are blockers, leaving out each None."""
    return [blocker for blocker in blockers if blocker is not None]
