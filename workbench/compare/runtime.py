"""What onnxruntime's own optimizer does to a model, what it leaves, and what would make it do more."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from workbench.check.feeds import FeedSource
from workbench.check.setup import model_tolerance
from workbench.check.verdict import Check, Verdict
from workbench.compare import optimizer, shown
from workbench.compare.agreement import Reference
from workbench.compare.alignment import census
from workbench.compare.diff import region_json
from workbench.compare.experiments import Laboratory, Outcome
from workbench.compare.latency import Latency, latency
from workbench.compare.optimizer import Optimized
from workbench.compare.repair import Cause, Search
from workbench.compare.timeline import Transformation, culprits, timeline
from workbench.compare.unfused import Unfused, unfused
from workbench.errors import WorkbenchError
from workbench.graph import operators
from workbench.graph.load import ModelSource
from workbench.passes.opset import raise_opset
from workbench.session.session import Session
from workbench.worker.process import TIME_LIMIT

#: Seconds that the search for a repair may take, unless the user says otherwise.
BUDGET = 60.0
#: The tolerance for a quantised model. Integer kernels round otherwise than the floats that they stand for.
_QUANTISED = 0.1


def _sites_json(sites: Sequence[Unfused]) -> list[dict[str, Any]]:
    return [{"pass": site.pattern, "at": site.at, "nodes": [node.label for node in site.nodes]} for site in sites]


@dataclass(frozen=True, eq=False, repr=False)
class Repair(shown.Shown):
    """The respellings after which onnxruntime fuses more."""

    #: Has each edit as a step: save its model, or undo a step and reject it.
    session: Session
    causes: tuple[Cause, ...]
    #: What onnxruntime leaves of the repaired model.
    nodes_after: int
    operators: Mapping[str, int]
    unfused: tuple[Unfused, ...]
    #: The repaired model with the optimizer on, against the original with it off.
    check: Check
    #: None where nothing was repaired, or the model does not run.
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
            | {"nodes_before": cause.nodes_before, "nodes_after": cause.nodes_after}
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
        return shown.text(self)


@dataclass(frozen=True, eq=False, repr=False)
class RuntimeReport(shown.Shown):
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
            | {"summary": t.summary, "regions": list(map(region_json, t.regions))}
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
        return shown.text(self)


def _operators(outcome: Outcome) -> dict[str, int]:
    return dict(census(outcome.model.nodes.values()).most_common()) if outcome.model else {}


@contextmanager
def _progress(wanted: bool) -> Iterator[Callable[[str], None]]:
    if not wanted or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    with tqdm(unit=" experiments", leave=False) as bar:

        def tick(name: str) -> None:
            bar.set_description_str(f"Trying {name}", refresh=False)
            bar.update()

        yield tick


def _survey(session: Session, lab: Laboratory, verify: Callable[[Optimized], Check]) -> tuple[RuntimeReport, Outcome]:
    graph = session._graph
    path = lab.stage.put(graph)
    outcome, check = lab.optimize(path), verify(lab.side(path))
    failed = check.verdict is Verdict.FAIL
    if outcome.failure and check.verdict is Verdict.PASS:
        check = replace(check, reason=f"{check.reason}, but the optimised graph cannot be read: {outcome.failure}")
    report = RuntimeReport(
        lab.version,
        lab.settings.level,
        lab.settings.provider,
        graph.node_count,
        outcome.model.node_count if outcome.model else None,
        _operators(outcome),
        tuple(timeline(lab, path, graph, outcome)),
        check,
        culprits(lab, path, lambda side: verify(side).verdict is Verdict.FAIL) if failed else (),
        unfused(session, outcome.model) if outcome.model else (),
    )
    return report, outcome


def _conclude(
    session: Session, lab: Laboratory, search: Search, report: RuntimeReport, verify: Callable[[Optimized], Check]
) -> Repair:
    model, check, left, measured = search.outcome.model, report.check, report.unfused, None
    if model is not None and search.causes:
        check, left = verify(lab.side(lab.stage.put(session._graph))), unfused(session, model)
        measured = latency(session, lab.settings) if session._checker and session._checker.feeds else None
    return Repair(
        session,
        tuple(search.causes),
        model.node_count if model else report.nodes_before,
        _operators(search.outcome),
        left,
        check,
        measured,
        tuple(search.tried),
        tuple(search.refused),
        search.experiments,
        search.finished,
    )


def runtime(
    model: ModelSource,
    *,
    repair: bool = False,
    level: str = "extended",
    provider: str = optimizer.CPU,
    feeds: FeedSource | None = None,
    opset: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    budget: float = BUDGET,
    progress: bool = True,
    custom_ops: Sequence[str | os.PathLike[str]] = (),
    time_limit: float = TIME_LIMIT,
) -> RuntimeReport:
    """Run onnxruntime's optimizer on a model: what each transformer changes, whether it is right, and what it leaves.

    repair: also search for respellings after which it fuses more. They are the steps of `result.repair.session`.
    level: "basic", "extended" or "all".
    opset: the repair may raise the opset to this, where that helps.
    budget: seconds after which the search starts no further experiment.
    The other options are those of `Session`.
    """
    if not (isinstance(budget, int | float) and 0 < budget < math.inf):
        raise WorkbenchError(f"The budget is a number of seconds above 0, not {budget!r}.")
    if opset is not None:
        # An opset that does not exist is refused now, and not after the survey.
        raise_opset(opset)
    session = Session(model, [], feeds=feeds, shapes=shapes, custom_ops=custom_ops, time_limit=time_limit)
    lab = Laboratory(session._runtime, level, provider)
    try:
        reference = Reference(session._graph, session._runtime, session._given)
        quantised = any(session._graph.by_op[op] for op in operators.QUANTISERS)
        relative = _QUANTISED if quantised else model_tolerance(session._graph)

        def verify(side: Optimized) -> Check:
            return reference.against(side, relative)

        report, outcome = _survey(session, lab, verify)
        if not repair:
            session.close()
            return report
        # Where the optimizer breaks the model as it is, that failure is no reason to refuse a respelling.
        search = Search(session, lab, outcome, None if report.culprits else verify, opset)
        with _progress(progress) as tick:
            search.run(budget, tick)
        return replace(report, repair=_conclude(session, lab, search, report, verify))
    finally:
        lab.stage.close()
