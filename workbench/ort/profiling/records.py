"""Defines the parts of a profile."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.ort.profiling.comparison import Comparison, Speed
from workbench.ort.profiling.kernels import Insertion


@dataclass(frozen=True)
class NodeTime:
    """The time of a node of the loaded model. A fusion's time is charged to the node that best stands for it."""

    node: str
    op: str
    seconds: float
    #: The operators that onnxruntime ran for it, with those that it inserted.
    kernels: tuple[str, ...]
    #: The loaded nodes that those compute, with this one.
    covers: tuple[str, ...]
    #: The id of the node that stood for it when it was measured.
    current_id: int = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "node": self.node,
            "op": self.op,
            "seconds": self.seconds,
            "kernels": self.kernels,
            "covers": self.covers,
        }


@dataclass(frozen=True)
class Inserted:
    """Kernels that onnxruntime adds for its own needs. Their time is also in that of the nodes which they serve."""

    kind: Insertion
    operators: Mapping[str, int]
    seconds: float
    reason: str

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "operators": self.operators, "seconds": self.seconds, "reason": self.reason}


@dataclass(frozen=True, repr=False)
class PassTime:
    """The model with a pass's steps, against the model that rejecting them would leave."""

    pass_name: str
    steps: int
    timing: Comparison
    #: The steps of other passes that find no site without it, and so are left out with it.
    dependents: Mapping[str, int]
    #: Whether onnxruntime's optimizer arrives at the same graph without it.
    same_graph: bool
    #: How many of its sites onnxruntime fuses by itself, by the operator that it makes of them.
    fused_anyway: Mapping[str, int]
    #: The operators that onnxruntime runs only without it, and only with it.
    runs_without: Mapping[str, int]
    runs_with: Mapping[str, int]
    #: How many of its steps are in bodies that are known not to run on the feed, and so are no part of the ratio.
    steps_not_run: int

    @property
    def ratio(self) -> float:
        return self.timing.ratio

    @property
    def noise(self) -> float:
        return self.timing.noise

    @property
    def verdict(self) -> Speed:
        return self.timing.verdict

    def to_json(self) -> dict[str, Any]:
        return {
            "pass": self.pass_name,
            "ratio": self.ratio,
            "verdict": self.verdict,
            "noise": self.noise,
            "seconds_with": self.timing.after,
            "seconds_without": self.timing.before,
            "steps": self.steps,
            "steps_not_run": self.steps_not_run,
            "dependents": self.dependents,
            "same_graph": self.same_graph,
            "fused_anyway": self.fused_anyway,
            "runs_without": self.runs_without,
            "runs_with": self.runs_with,
        }

    def __repr__(self) -> str:
        return f"<{self.pass_name}: {self.verdict}, {self.ratio:.2f} of the time, noise {self.noise:.0%}>"
