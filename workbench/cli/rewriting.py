"""The commands that run or list passes: `optimize`, `explain`, `replay`, `extract` and `passes`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench.check.verdict import Check, Verdict
from workbench.cli.options_and_output import emit, require_writable, running_options, session_options
from workbench.errors import WorkbenchError
from workbench.passes import catalogue
from workbench.render.text import records
from workbench.session import replay as replaying
from workbench.session.explain.explanation import Explanation
from workbench.session.extract import Extract
from workbench.session.run import Run, Stop
from workbench.session.session import Session, engine_of
from workbench.session.trace.decisions import Recorded
from workbench.testing.rule_files import passes_with
from workbench.words import count

_ONE_NAME = "--pass looks for a site at one node. Give --at once, or leave --pass out."


def open_session(arguments: Namespace, check: str) -> Session:
    for file in arguments.rules:
        require_writable(*(getattr(arguments, name, None) for name in ("output", "trace", "report")), protected=file)
    options = session_options(arguments)
    if arguments.rules:
        options["passes"] = passes_with(*arguments.rules, only=arguments.passes)
    return Session(Path(arguments.model), check=check, **options)


def _whole_run(session: Session, check: Check, stopped: Stop) -> Run:
    """Return all of a session's steps as one run, with those that its options made."""
    nodes, before, after = (session.nodes_before, session.node_count), session.bytes_before, session.byte_count
    return Run(session.history, check, *nodes, stopped, bytes_before=before, bytes_after=after)


def _save_and_print(
    arguments: Namespace, session: Session, run: Run, left: Explanation, missed: Sequence[Recorded] | None = None
) -> int:
    engine_of(session).save(arguments.output)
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
                "bytes_change": s.proposal.bytes_change,
            }
            for s in run.steps
        ]
        counts = {"nodes_before": run.nodes_before, "nodes_after": run.nodes_after}
        return {
            **counts,
            "bytes_before": run.bytes_before,
            "bytes_after": run.bytes_after,
            "steps": steps,
            "verdict": run.check.verdict,
            "reason": run.check.reason,
            "blocked": left.to_json()["sites"],
            **({} if missed is None else {"missed": list(map(_missed_json, missed))}),
        }

    def words() -> str:
        blocked = records.blocked_summary(left)
        head = [f"Blocked (`workbench explain {arguments.output}` says why):"] if blocked else []
        lost = [f"{count(len(missed), 'decision')} found no site:"] if missed else []
        lost += [f"  step {each.number}: {each}" for each in missed or ()]
        return "\n".join([records.to_text(run), *head, *blocked, *lost, f"Wrote {arguments.output}"])

    emit(arguments, data, words)
    checked_now = arguments.command == "optimize" or missed is not None
    failed = [step for step in run.steps if step.check.verdict is Verdict.FAIL and checked_now]
    return int(bool(failed) or run.check.verdict is Verdict.FAIL)


def _missed_json(each: Recorded) -> dict[str, Any]:
    return {"step": each.number, "pass": each.pass_name, "decision": each.decision, "site": each.site}


def optimize(arguments: Namespace) -> int:
    require_writable(arguments.output, arguments.trace, arguments.report)
    require_writable(arguments.trace, arguments.report, protected=arguments.model)
    with open_session(arguments, arguments.check) as session:
        result = session.run()
        if arguments.trace:
            session.save_trace(arguments.trace)
        return _save_and_print(arguments, session, _whole_run(session, result.check, result.stopped), result.held_back)


def replay(arguments: Namespace) -> int:
    require_writable(arguments.output, arguments.report, protected=arguments.trace)
    require_writable(arguments.report, protected=arguments.model)
    model, options = Path(arguments.model), {"check": arguments.check, **running_options(arguments)}
    with (
        Session(model, **options)
        if arguments.follow
        else replaying.replay(model, arguments.trace, **options) as session
    ):
        missed = session.follow(arguments.trace) if arguments.follow else None
        run = _whole_run(session, session.check(), Stop.END_OF_TRACE)
        return _save_and_print(arguments, session, run, Explanation(()), missed)


def explain(arguments: Namespace) -> int:
    if arguments.attempt and None in (arguments.pass_name, arguments.at):
        raise WorkbenchError("--attempt shows one pass at one node. Name them with --pass and --at.")
    with open_session(arguments, "off") as session:
        answer = (session.attempt if arguments.attempt else session.explain)(arguments.pass_name, at=arguments.at)
        emit(arguments, answer.to_json, lambda: repr(answer))
    return 0


def extract(arguments: Namespace) -> int:
    require_writable(arguments.output, protected=arguments.model)
    feeds = str(Extract.feeds_path(arguments.output))
    require_writable(arguments.output, feeds, protected=arguments.feeds)
    with open_session(arguments, "off") as session:
        engine_of(session).require_writable(arguments.output)
        name, *more = arguments.at
        sites = [] if more else [site for site in session.explain(arguments.pass_name, at=name) if site.nodes]
        if arguments.pass_name and not sites:
            raise WorkbenchError(f"{arguments.pass_name} has no site at {name!r}." if not more else _ONE_NAME)
        site = max(sites, key=lambda site: (not site.finding.distance, len(site.nodes)), default=None)
        piece = session.extract(site or arguments.at)
    piece.save(arguments.output)
    nodes, owner = [node.name or node.op_type for node in piece.model.graph.node], site and site.pass_name
    result = {"pass": owner, "nodes": nodes, "inputs": list(piece.feeds), "model": arguments.output, "feeds": feeds}
    what = count(len(nodes), "node") + (f", the site of {owner}" if owner else "")
    emit(arguments, lambda: result, lambda: f"Wrote {arguments.output} ({what}), and its inputs to {feeds}")
    return 0


def passes(arguments: Namespace) -> int:
    listed = [{"name": owner.name, "summary": owner.summary, "exact": owner.exact} for owner in catalogue.PASSES]
    lines = records.table([(owner.name, owner.summary) for owner in catalogue.PASSES])
    emit(arguments, lambda: {"passes": listed}, lambda: "\n".join(lines))
    return 0
