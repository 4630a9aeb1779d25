"""The commands that run or list passes: `optimize`, `explain`, `replay` and `passes`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any

from workbench.check.verdict import Verdict
from workbench.cli.options_and_output import emit, require_writable, running_options
from workbench.passes import catalogue
from workbench.render.text import records
from workbench.session import replay as replaying
from workbench.session.explain.explanation import Explanation
from workbench.session.run import Run, Stop
from workbench.session.session import Session, engine_of


def _session(arguments: Namespace, check: str) -> Session:
    choices = {"opset": arguments.opset, "target": arguments.target, "shapes": dict(arguments.shape)}
    choices |= {"freeze": arguments.freeze, "values": dict(arguments.values), "skip": arguments.skip}
    return Session(Path(arguments.model), arguments.passes, check=check, **choices, **running_options(arguments))


def _save_and_print(arguments: Namespace, session: Session, run: Run, left: Explanation) -> int:
    session.save(arguments.output)
    if arguments.report:
        session.save_report(arguments.report)

    def data() -> dict[str, Any]:
        steps = [
            {
                "pass": s.pass_name,
                "decision": s.decision,
                "applied": s.applied,
                "verdict": s.check.verdict,
                "reason": s.check.reason,
                "summary": s.proposal.summary,
            }
            for s in run.steps
        ]
        counts = {"nodes_before": run.nodes_before, "nodes_after": run.nodes_after}
        return {
            **counts,
            "steps": steps,
            "verdict": run.check.verdict,
            "reason": run.check.reason,
            "blocked": left.to_json()["sites"],
        }

    def words() -> str:
        blocked = records.blocked_summary(left)
        head = [f"Blocked (`workbench explain {arguments.output}` says why):"] if blocked else []
        return "\n".join([records.to_text(run), *head, *blocked, f"Wrote {arguments.output}"])

    emit(arguments, data, words)
    failed = [step for step in run.steps if step.check.verdict is Verdict.FAIL and arguments.command == "optimize"]
    return int(bool(failed) or run.check.verdict is Verdict.FAIL)


def optimize(arguments: Namespace) -> int:
    require_writable(arguments.output, arguments.trace, arguments.report)
    require_writable(arguments.trace, arguments.report, protected=arguments.model)
    with _session(arguments, arguments.check) as session:
        result = session.run()
        if arguments.trace:
            session.save_trace(arguments.trace)
        run = Run(session.history, result.check, session.nodes_before, session.node_count, result.stopped)
        return _save_and_print(arguments, session, run, engine_of(session).explainer.held_back())


def replay(arguments: Namespace) -> int:
    require_writable(arguments.output, arguments.report, protected=arguments.trace)
    require_writable(arguments.report, protected=arguments.model)
    with replaying.replay(
        Path(arguments.model), arguments.trace, check=arguments.check, **running_options(arguments)
    ) as session:
        run = Run(session.history, session.check(), session.nodes_before, session.node_count, Stop.END_OF_TRACE)
        return _save_and_print(arguments, session, run, Explanation(()))


def explain(arguments: Namespace) -> int:
    with _session(arguments, "off") as session:
        explanation = session.explain(arguments.pass_name, at=arguments.at)
        emit(arguments, explanation.to_json, lambda: records.to_text(explanation))
    return 0


def passes(arguments: Namespace) -> int:
    listed = [{"name": owner.name, "summary": owner.summary, "exact": owner.exact} for owner in catalogue.PASSES]
    lines = records.table([(owner.name, owner.summary) for owner in catalogue.PASSES])
    emit(arguments, lambda: {"passes": listed}, lambda: "\n".join(lines))
    return 0
