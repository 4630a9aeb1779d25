"""The commands that run passes: optimize, explain, replay and passes."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any

from workbench.check.verdict import Verdict
from workbench.cli.output import emit, require_writable
from workbench.errors import WorkbenchError
from workbench.passes import catalogue
from workbench.render import text
from workbench.session import replay as replaying
from workbench.session.explanation import Explanation
from workbench.session.session import Run, Session


def running_options(arguments: Namespace) -> dict[str, Any]:
    limit = {} if arguments.time_limit is None else {"time_limit": arguments.time_limit}
    return {"feeds": arguments.feeds, "custom_ops": arguments.custom_ops, **limit}


def _session(arguments: Namespace, check: str) -> Session:
    names = None if arguments.passes is None else [name.strip() for name in arguments.passes.split(",") if name.strip()]
    choices = {"opset": arguments.opset, "target": arguments.target, "shapes": dict(arguments.shape)}
    return Session(Path(arguments.model), names, check=check, **choices, **running_options(arguments))


def _require_places(arguments: Namespace, *others: str | None) -> None:
    require_writable(arguments.output, *others)
    if any(Path(path).resolve() == Path(arguments.model).resolve() for path in others if path):
        raise WorkbenchError(f"A trace or report would overwrite the model {arguments.model}. Give it another path.")


def _conclude(arguments: Namespace, session: Session, run: Run, left: Explanation) -> int:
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
        blocked = text.blocked_summary(left)
        head = [f"Blocked (`workbench explain {arguments.output}` says why):"] * bool(blocked)
        return "\n".join([text.to_text(run), *head, *blocked, f"Wrote {arguments.output}"])

    emit(arguments, data, words)
    failed = [step for step in run.steps if step.check.verdict is Verdict.FAIL and arguments.command == "optimize"]
    return int(bool(failed) or run.check.verdict is Verdict.FAIL)


def optimize(arguments: Namespace) -> int:
    _require_places(arguments, arguments.trace, arguments.report)
    with _session(arguments, arguments.check) as session:
        result = session.run()
        if arguments.trace:
            session.save_trace(arguments.trace)
        run = Run(session.history, result.check, session.nodes_before, session.node_count, result.stopped)
        return _conclude(arguments, session, run, session._inquiry.held_back())


def replay(arguments: Namespace) -> int:
    _require_places(arguments, arguments.report)
    require_writable(arguments.output, arguments.trace, arguments.report)
    with replaying.replay(
        Path(arguments.model), arguments.trace, check=arguments.check, **running_options(arguments)
    ) as session:
        run = Run(session.history, session.check(), session.nodes_before, session.node_count, "the trace ends there")
        return _conclude(arguments, session, run, Explanation(()))


def explain(arguments: Namespace) -> int:
    with _session(arguments, "off") as session:
        explanation = session.explain(arguments.pass_name, at=arguments.at)
        emit(arguments, explanation.to_json, lambda: text.to_text(explanation))
    return 0


def passes(arguments: Namespace) -> int:
    listed = [{"name": owner.name, "summary": owner.summary, "exact": owner.exact} for owner in catalogue.PASSES]
    emit(
        arguments,
        lambda: {"passes": listed},
        lambda: "\n".join(text.table([(p.name, p.summary) for p in catalogue.PASSES])),
    )
    return 0
