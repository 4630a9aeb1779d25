"""The base class of all passes, and the context that a session gives them."""

from __future__ import annotations

import enum
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from workbench import display
from workbench.errors import RuleError, WorkbenchError
from workbench.graph.data.dtypes import Array
from workbench.graph.data.facts import Fact
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.rules.blockers import Blocked, Blocker
from workbench.rules.findings import Finding, Proposal


class Target(enum.StrEnum):
    """Which operators replacements may use."""

    ONNX = "onnx"
    ONNXRUNTIME = "onnxruntime"


class Runtime(Protocol):
    """What passes may ask onnxruntime."""

    def has_kernel(self, node: Node, given: Sequence[Fact], opset: int | None = None) -> bool | None:
        """Whether it can run the node on such inputs; None where it cannot tell."""

    def knows(self, opset: int) -> bool:
        """Whether it loads models of this opset."""

    @property
    def masked_row_gives_nan(self) -> bool:
        """Whether its Attention gives NaN, and not zeros, for a row that is -inf throughout."""

    @property
    def groups_take_any_mask(self) -> bool:
        """Whether its GroupQueryAttention can leave the causal mask to its caller."""

    def evaluate(self, nodes: Sequence[Node], wanted: Sequence[Value]) -> list[Array]:
        """The values of a constant expression. Raises RunError with the cause where it cannot run."""


@dataclass(frozen=True)
class Context:
    model: Model
    target: Target
    runtime: Runtime
    #: Whether the user has waived a `size` blocker. Only a pass that tests the size before it builds a patch needs it.
    may_grow: bool = False


class Pass(display.Drawn, ABC):
    """Looks at one site at a time, and never edits the graph."""

    #: The operators that its anchors can have; None for any.
    ops: frozenset[str] | None = None
    #: Whether it has one site, the model as a whole.
    whole_model = False
    #: Rules out nodes before the agenda queues them. It may depend only on the node's record and the model's header.
    may_have_site: Callable[[Node], bool] | None = None

    def __init__(self, function: Callable[..., Any], exact: bool, name: str | None = None) -> None:
        self.function, self.exact = function, exact
        self.name: str = name or function.__name__
        self.doc = inspect.cleandoc(function.__doc__ or "")

    @property
    def is_shipped(self) -> bool:
        """Whether it is one of the workbench's own passes, which promise to be sound with the check off."""
        return str(getattr(self.function, "__module__", "")).startswith(("workbench.passes.", "workbench.ort."))

    def __repr__(self) -> str:
        return f"<Pass {self.name}: {self.summary}>"

    @property
    def summary(self) -> str:
        return " ".join(self.doc.split("\n\n")[0].split())

    @property
    def source(self) -> str:
        try:
            return inspect.getsource(self.function)
        except (OSError, TypeError):
            return ""

    @abstractmethod
    def look(self, node: Node | None, context: Context) -> Finding | None:
        """Return the finding at a node, without searching for near misses. For a whole-model pass the node is None."""

    def glance(self, node: Node | None, context: Context) -> Proposal | bool:
        """Return the proposal at a node, or else whether the node may be a blocked site. A run needs no more."""
        finding = self.look(node, context)
        return finding is not None and (finding.proposal or finding.near)

    @property
    def suspects(self) -> frozenset[str] | None:
        """The operators at which `examine` may find something."""
        return self.ops

    def examine(self, node: Node | None, context: Context, waive: Collection[Blocker] = ()) -> Finding | None:
        """Like `look`, but also report near misses with all their blockers. If all are waived, try to propose."""
        return self.look(node, context)

    @contextmanager
    def blamed(self, node: Node | None) -> Iterator[None]:
        """Turn an exception in the pass's own code into a RuleError that names the pass and the site."""
        try:
            yield
        except Blocked:
            raise
        except Exception as error:
            if isinstance(error, WorkbenchError) and not isinstance(error, RuleError):
                raise
            cause = str(error) if isinstance(error, RuleError) else f"{type(error).__name__}: {error}"
            where = f"node {node.label!r}" if node else "the model"
            raise RuleError(f"Pass {self.name!r} failed at {where}, and changed nothing: {cause}") from error
