"""The lines below the toolbar: the latest step and its verdict, warnings, notices, questions, and progress."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.check.verdict import Verdict
from workbench.render.html.verdicts import last_forced_before, pill
from workbench.render.markup import Child, Markup, join, tag
from workbench.render.names import node_name
from workbench.session.history import Decision, Step
from workbench.session.trace.decisions import Recorded
from workbench.widgets.panels.controls import alert, button, cut, held_line, link
from workbench.widgets.panels.history import outcome, verdict
from workbench.widgets.tasks import Progress
from workbench.widgets.view import Tab, View
from workbench.words import count, sizes


def _comparison(view: View, step: Step) -> str:
    """Return a step's verdict in words, which always say what was compared with what."""
    check = step.check
    if view.checks.checking(step):
        return "running the whole model"
    if not check.runs:
        return check.reason
    if check.model is None or check.model.reason != check.reason:
        return f"against the nodes before, {check.reason}"
    if forced := last_forced_before(step, view.engine.history.steps):
        return f"against forced step {forced.number}, not the original, {check.reason.partition(', compared with')[0]}"
    return f"against the original, {check.reason}"


def _latest(view: View) -> Child:
    step = view.latest
    if step is None:
        return tag(
            "span.wb-grow.wb-faint", "This is the model as it was loaded. Accept applies the proposal and checks it."
        )
    checked, anchor = step.decision is Decision.ACCEPT, step.proposal.anchor
    where = anchor is not None and [" at ", tag("code", node_name(anchor, 34), title=anchor.label)]
    text = [f"Step {step.number} {outcome(view, step)}: ", tag("b", step.pass_name), where]
    detail = _comparison(view, step)
    return [
        verdict(view, step),
        tag("span.wb-grow", text, checked and tag("span.wb-faint", f" · {detail}", title=detail)),
        checked and link("Details", "tab", Tab.CHECK),
    ]


def _failure(view: View) -> Child:
    """Return the banner that stays for as long as the model includes a step that failed its check."""
    first = next((step for step in view.engine.history.steps if step.forced), None)
    if first is None:
        return None
    back = button(f"Go back to before step {first.number}", "go_before", first.number)
    return tag("div.wb-banner.wb-warning", tag("span", view.engine.forced_warning), back, role="alert")


def _other_options(view: View) -> Child:
    warning = view.engine.options_warning
    again = button("Start over", "start_over")
    return warning and tag("div.wb-banner.wb-warning", tag("span", warning), again, role="alert")


def _waiting(view: View) -> Child:
    waiting = view.engine.waiting
    if not waiting:
        return None
    text = f"Run will make {count(len(waiting), 'kept decision')} if it comes to the site:"
    rows = tag("div.wb-missed", cut(view, "waiting", waiting, 2, lambda each: tag("div", str(each))))
    drop = button("Drop them" if waiting[1:] else "Drop it", "drop_waiting", look="wb-button.wb-danger")
    return tag("div.wb-banner", tag("span", text, rows), drop)


def _list(view: View, decisions: Sequence[Recorded]) -> Markup:
    return tag("div.wb-missed", cut(view, "decisions", decisions, 3, lambda d: tag("div", f"step {d.number}: {d}")))


def _notice(view: View) -> Child:
    check = view.if_current(view.model_check)
    against = check is not None and [
        " Against the original: ",
        pill(check.verdict),
        " ",
        check.verdict is not Verdict.PASS and check.reason,
    ]
    constants = check is not None and f" Constants: {sizes(view.session.bytes_before, view.session.byte_count)}."
    missed = bool(view.missed) and [f" {count(len(view.missed), 'decision')} found no site:", _list(view, view.missed)]
    # The Proposal panel lists the same sites once nothing is pending.
    is_listed = view.tab is Tab.PROPOSAL and view.step_shown is None
    sites = sum(row.sites for row in view.held)
    large = sum(row.sites for row in view.held if row.bytes_change)
    why = "" if not large else " for size" if large == sites else f", {large:,} of them for size"
    held = bool(sites) and f" {count(sites, 'site')} {'is' if sites == 1 else 'are'} held back{why}."
    rows = not is_listed and tag("div.wb-missed", cut(view, "held by the run", view.held, 2, held_line))
    return view.notice and tag("div.wb-banner", tag("span", view.notice, missed, held, constants, against, rows))


def _question(view: View) -> Child:
    prompt = view.prompt
    if prompt is None or prompt.seconds_left <= 0:
        return None
    choices = (
        button(choice.label, "answer", prompt.serial, index, look=f"wb-button.{'wb-danger' if choice.destroys else ''}")
        for index, choice in enumerate(prompt.choices)
    )
    return tag(
        f"div.wb-banner.wb-prompt.{'wb-error' if prompt.grave else 'wb-warning'}",
        tag("span", prompt.text, _list(view, prompt.about)),
        tag("div.wb-group", choices, button("Cancel", "answer", prompt.serial, None, data_cancel="")),
        role="alertdialog",
        tabindex=-1,
        aria_label=prompt.text,
        data_id=f"prompt {prompt.serial}",
    )


def status(view: View) -> Markup:
    return join(
        tag("div.wb-latest", _latest(view), role="status"),
        _failure(view),
        _other_options(view),
        _waiting(view),
        view.error and alert(view.error),
        _notice(view),
        _question(view),
    )


def progress(report: Progress) -> Markup:
    bar = tag("progress", value=None if report.share is None else f"{report.share:.3f}", max=1)
    stop = button("Stop", "stop", disabled=not report.can_stop, title="Stop (Esc)")
    return tag("div.wb-running", stop, bar, tag("span.wb-grow", report.text), role="status")
