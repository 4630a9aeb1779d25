"""Defines the records that `runtime` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench import display
from workbench.check.verdict import Check
from workbench.ort.latency import Latency
from workbench.ort.transformers import Transformation
from workbench.ort.unfused import Unfused
from workbench.session.history import Step
from workbench.session.session import Session


def _sites_json(sites: Sequence[Unfused]) -> list[dict[str, Any]]:
    return [
        {"pass": site.pattern, "at": site.at, "nodes": [node.label for node in site.nodes], "cause": site.cause}
        for site in sites
    ]


@dataclass(frozen=True, eq=False, repr=False)
class Cause:
    """One reason why onnxruntime did not fuse something or broke the model, with the respellings that end it."""

    transformers: tuple[str, ...]
    conditions: tuple[str, ...]
    #: The operators that go and come in the optimised model.
    effect: str
    #: The nodes that onnxruntime leaves without and with these steps. None where it gives no optimised model.
    nodes_before: int | None
    nodes_after: int | None
    steps: tuple[Step, ...]
    #: Whether the transformers broke the model before these steps.
    mends: bool = False

    @property
    def text(self) -> str:
        who = " and ".join(self.transformers)
        verb = ("no longer break" if self.mends else "fire") + ("" if self.transformers[1:] else "s")
        return f"{who} {verb}{' the model' if self.mends else ''} once {' and '.join(self.conditions)}"

    def __repr__(self) -> str:
        return f"<Cause: {self.text}>"


@dataclass(frozen=True, eq=False, repr=False)
class Repair(display.Shown):
    """The respellings after which onnxruntime fuses more, or no longer breaks the model."""

    #: A session with each respelling as a step. Save its model, or undo a step and reject it.
    session: Session
    causes: tuple[Cause, ...]
    #: What onnxruntime leaves of the repaired model.
    nodes_after: int
    operators: Mapping[str, int]
    unfused: tuple[Unfused, ...]
    #: The repaired model with the optimizer on, against the original with it off.
    check: Check
    #: None where nothing was repaired, the model does not run, or the optimizer breaks the original.
    latency: Latency | None
    tried: tuple[str, ...]
    #: Respellings that made onnxruntime fuse more, and failed a check.
    refused: tuple[str, ...]
    experiments: int
    #: False where the time ran out first.
    finished: bool

    def to_json(self) -> dict[str, Any]:
        causes = [
            {"text": cause.text, "transformers": cause.transformers, "effect": cause.effect, "steps": len(cause.steps)}
            | {"nodes_before": cause.nodes_before, "nodes_after": cause.nodes_after, "mends": cause.mends}
            for cause in self.causes
        ]
        return {
            "causes": causes,
            "steps": [
                {"pass": s.pass_name, "verdict": s.check.verdict, "applied": s.applied} for s in self.session.history
            ],
            "nodes_after": self.nodes_after,
            "operators": self.operators,
            "unfused": _sites_json(self.unfused),
            "verdict": self.check.verdict,
            "reason": self.check.reason,
            "latency": self.latency and {"before": self.latency.before, "after": self.latency.after},
            "tried": self.tried,
            "refused": self.refused,
            "experiments": self.experiments,
            "finished": self.finished,
        }

    def __repr__(self) -> str:
        return display.text(self)


@dataclass(frozen=True, eq=False, repr=False)
class RuntimeReport(display.Shown):
    """What onnxruntime's optimizer makes of one model."""

    version: str
    level: str
    provider: str
    nodes_before: int
    #: None where onnxruntime gives no optimised model.
    nodes_after: int | None
    operators: Mapping[str, int]
    timeline: tuple[Transformation, ...]
    #: The model with the optimizer on, against the same with it off.
    check: Check
    #: The transformers that make the check fail.
    culprits: tuple[str, ...]
    unfused: tuple[Unfused, ...]
    repair: Repair | None = None

    def to_json(self) -> dict[str, Any]:
        changes = [
            {"transformer": t.transformer, "nodes_before": t.nodes_before, "nodes_after": t.nodes_after}
            | {"summary": t.summary, "regions": [region.to_json() for region in t.regions]}
            for t in self.timeline
        ]
        return {
            "onnxruntime": self.version,
            "level": self.level,
            "provider": self.provider,
            "nodes_before": self.nodes_before,
            "nodes_after": self.nodes_after,
            "operators": self.operators,
            "verdict": self.check.verdict,
            "reason": self.check.reason,
            "culprits": self.culprits,
            "timeline": changes,
            "unfused": _sites_json(self.unfused),
            "repair": self.repair and self.repair.to_json(),
        }

    def __repr__(self) -> str:
        return display.text(self)
