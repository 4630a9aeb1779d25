"""Implements `runtime`, which reports on onnxruntime's optimizer and on request searches for a repair."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from workbench.check.feeds.given import FeedSource
from workbench.check.verdict import Check, Verdict
from workbench.compare.operator_counts import count_operators
from workbench.errors import WorkbenchError
from workbench.graph.io.load import ModelSource
from workbench.graph.model import Model
from workbench.ort import optimizer
from workbench.ort.experiments import Experiments, Outcome
from workbench.ort.latency import latency_with
from workbench.ort.left_in_float import left_in_float
from workbench.ort.model_files import obstacle_to_running
from workbench.ort.optimizer import Optimized
from workbench.ort.repair.search import Search
from workbench.ort.results import Repair, RuntimeReport
from workbench.ort.specimens import no_attention_pattern
from workbench.ort.transformers import culprits, timeline
from workbench.ort.unfused import Unfused, unfused
from workbench.ort.unusual_spellings import UnusualSpellings
from workbench.ort.verifier import Verifier
from workbench.passes.opset import raise_opset
from workbench.session.engine import Engine
from workbench.session.progress import progress_bar
from workbench.session.session import Session, engine_of
from workbench.worker.process import TIME_LIMIT

#: Seconds that the search for a repair may take, unless the user says otherwise.
BUDGET = 60.0


def _operators(outcome: Outcome) -> dict[str, int]:
    return dict(count_operators(outcome.model.nodes.values()).most_common()) if outcome.model else {}


def _unfused(
    engine: Engine, experiments: Experiments, unusual: UnusualSpellings, optimised: Model
) -> tuple[Unfused, ...]:
    sites = unfused(engine, optimised, unusual)
    has_attention = any(site.pattern == "attention" for site in sites)
    cause = no_attention_pattern(experiments, engine.model.opset) if has_attention else ""
    found = [replace(site, cause=cause) if site.pattern == "attention" else site for site in sites]
    if any(node.proto.op_type == "DequantizeLinear" for node in optimised.nodes.values()):
        too_low = experiments.settings.level == "basic" and "onnxruntime makes no integer operators at the basic level"
        floats = left_in_float(engine.model, optimised, engine.runtime.call(optimizer.kernels))
        found += [Unfused("quantised", node.label, nodes, too_low or why) for node, nodes, why in floats]
    return tuple(found)


def _observe(
    engine: Engine, experiments: Experiments, unusual: UnusualSpellings, verify: Callable[[Optimized], Check]
) -> tuple[RuntimeReport, Outcome]:
    graph = engine.model
    path = experiments.files.put(graph)
    outcome, check = experiments.optimize(path), verify(experiments.side(path))
    failed = check.verdict is Verdict.FAIL
    if outcome.failure and check.verdict is Verdict.PASS:
        check = replace(check, reason=f"{check.reason}, but the optimised graph cannot be read: {outcome.failure}")
    report = RuntimeReport(
        experiments.version,
        experiments.settings.level,
        experiments.settings.provider,
        graph.node_count,
        outcome.model.node_count if outcome.model else None,
        _operators(outcome),
        tuple(timeline(experiments, path, graph, outcome)),
        check,
        culprits(experiments, path, lambda side: verify(side).verdict is Verdict.FAIL) if failed else (),
        _unfused(engine, experiments, unusual, outcome.model) if outcome.model else (),
    )
    return report, outcome


def _conclude(
    session: Session,
    experiments: Experiments,
    search: Search,
    report: RuntimeReport,
    verify: Callable[[Optimized], Check],
) -> Repair:
    engine = engine_of(session)
    model, check, left, measured = search.outcome.model, report.check, report.unfused, None
    if search.causes:
        check = verify(experiments.side(experiments.files.put(engine.model)))
        left = _unfused(engine, experiments, search.unusual, model) if model else ()
        # The time of a model that the optimizer breaks means nothing, and it may not even run.
        if engine.checker and engine.checker.feeds and not (report.culprits or obstacle_to_running(engine.model)):
            measured = latency_with(engine, experiments.settings)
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
    python: str | os.PathLike[str] | None = None,
) -> RuntimeReport:
    """Run onnxruntime's optimizer on a model: what each transformer changes, whether it is right, and what it leaves.

    repair: also search for respellings after which it fuses more, or no longer breaks the model. They are the
        steps of `result.repair.session`.
    level: "basic", "extended" or "all".
    opset: the repair may raise the opset to this, where that helps.
    budget: seconds after which the search starts no further experiment.
    The other options are those of `Session`.
    """
    if not (isinstance(budget, int | float) and 0 < budget < math.inf):
        raise WorkbenchError(f"The budget is a number of seconds above 0, not {budget!r}.")
    if opset is not None:
        # An opset that does not exist is refused now, and not after the experiments.
        raise_opset(opset)
    session = Session(
        model, [], feeds=feeds, shapes=shapes, custom_ops=custom_ops, time_limit=time_limit, python=python
    )
    engine = engine_of(session)
    experiments = Experiments(engine.runtime, level, provider)
    try:
        verify, unusual = Verifier(engine), UnusualSpellings(engine)
        report, outcome = _observe(engine, experiments, unusual, verify)
        if not repair:
            session.close()
            return report
        search = Search(engine, experiments, outcome, verify, unusual, opset)
        with progress_bar("experiments", progress) as tick:
            search.run(budget, tick, report.culprits)
        return replace(report, repair=_conclude(session, experiments, search, report, verify))
    finally:
        experiments.files.close()
