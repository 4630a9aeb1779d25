"""The `diff` and `runtime` commands, which compare two models and examine onnxruntime's optimizer."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from workbench.check.verdict import Verdict
from workbench.cli.options_and_output import emit, require_writable, running_options
from workbench.compare import diff as diffs
from workbench.errors import WorkbenchError
from workbench.ort import analysis


def diff(arguments: Namespace) -> int:
    result = diffs.diff(
        Path(arguments.a), Path(arguments.b), tolerance=arguments.tolerance, **running_options(arguments)
    )
    emit(arguments, result.to_json, lambda: repr(result))
    return int(result.differs)


def runtime(arguments: Namespace) -> int:
    output, trace = arguments.output, arguments.trace
    if not arguments.repair and (output or trace or arguments.opset or arguments.budget):
        raise WorkbenchError("-o, --trace, --opset and --budget apply only to the repair. Add --repair.")
    require_writable(output, trace)
    require_writable(trace, protected=arguments.model)
    report = analysis.runtime(
        Path(arguments.model),
        repair=arguments.repair,
        level=arguments.level,
        provider=arguments.provider,
        opset=arguments.opset,
        shapes=dict(arguments.shape),
        budget=analysis.BUDGET if arguments.budget is None else arguments.budget,
        **running_options(arguments),
    )
    verdict, fault = (report.repair or report).check.verdict, ""
    if verdict is Verdict.FAIL:
        fault = "the optimizer still breaks the model"
    elif report.repair and verdict is Verdict.UNCHECKED and report.nodes_after is None and not report.repair.causes:
        fault = f"onnxruntime {report.version} was not seen to load the model"
    if report.repair:
        with report.repair.session as session:
            if trace:
                session.save_trace(trace)
            if output and not fault:
                session.save(output)
    ending = f"\nDid not write {output}, since {fault}." if fault else f"\nWrote {output}"
    emit(arguments, report.to_json, lambda: repr(report) + (ending if output else ""))
    return int(bool(fault))
