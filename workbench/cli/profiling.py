"""The `profile` command, which runs the passes and says what each did to the model's time."""

from __future__ import annotations

from argparse import Namespace

from workbench.check.verdict import Verdict
from workbench.cli.options_and_output import emit, require_writable
from workbench.cli.rewriting import open_session
from workbench.ort.profiling import profiler
from workbench.render.text.profiles import slower
from workbench.session.follower import OPTION_STEPS
from workbench.session.session import engine_of


def profile(arguments: Namespace) -> int:
    require_writable(arguments.output, arguments.trace, arguments.report)
    require_writable(arguments.trace, arguments.report, protected=arguments.model)
    seconds = profiler.SECONDS if arguments.seconds is None else arguments.seconds
    profiler.require_seconds(seconds)
    with open_session(arguments, arguments.check) as session:
        check = session.run().check
        failed = [step for step in session.history if step.check.verdict is Verdict.FAIL]
        result = profiler.profile(session, seconds=seconds)
        if arguments.trace:
            session.save_trace(arguments.trace)
        if arguments.report:
            session.save_report(arguments.report)
        if arguments.output:
            engine_of(session).save(arguments.output)
        counts = {"nodes_before": session.nodes_before, "nodes_after": session.node_count}
    lines = [f"{counts['nodes_before']:,} → {counts['nodes_after']:,} nodes. Against the original: {check!r}"]
    lines += [f"Step {step.number} ({step.pass_name}) failed and was {step.outcome}." for step in failed[:10]]
    lines.append(repr(result))
    if skipped := [name for name in slower(result) if name not in OPTION_STEPS]:
        lines.append(f"To leave out the passes that slow the model, add --skip {','.join(skipped)}")
    lines += [f"Wrote {arguments.output}"] if arguments.output else []
    checked = {"check": {"verdict": check.verdict, "reason": check.reason}}
    emit(arguments, lambda: counts | checked | result.to_json(), lambda: "\n".join(lines))
    return int(bool(failed) or check.verdict is Verdict.FAIL)
