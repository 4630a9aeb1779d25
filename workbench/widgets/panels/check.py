"""The Check panel: the check of the latest or the shown step and, on request, of the current model."""

from __future__ import annotations

from workbench.check.verdict import Verdict
from workbench.render.dispatch import to_html
from workbench.render.html.verdicts import baseline_of, check_section, pill, step_sections
from workbench.render.markup import Child, Markup, tag
from workbench.render.names import node_name
from workbench.session.history import Decision, Step
from workbench.widgets.panels.controls import button, link
from workbench.widgets.panels.history import outcome
from workbench.widgets.view import View


def _step(view: View, step: Step) -> Child:
    anchor = step.proposal.anchor
    open_failure = step.check.verdict is Verdict.FAIL and (not step.applied or view.checks.failed_late(step))
    choices = tag(
        "div.wb-group",
        step is view.latest and button("Keep anyway", "keep_anyway", look="wb-button.wb-danger"),
        button("Continue without it", "resume") if not step.applied else None,
    )
    return [
        tag(
            "h4.wb-heading",
            f"Step {step.number} {outcome(view, step)}: {step.pass_name}",
            anchor is not None and tag("code", node_name(anchor, 44), title=anchor.label),
            tag("span.wb-faint", step.proposal.summary),
            link("Show it", "review", step.number),
        ),
        open_failure and choices,
        step_sections(step, baseline_of(step, view.engine.history.steps)),
        view.checks.checking(step) and tag("section.wb-check", tag("h4", "The whole model", pill("checking"))),
    ]


def _refutation(view: View) -> Child:
    found = view.refutation
    if found is None:
        return None
    heading = tag("h4.wb-heading", "The search for a counterexample", link("Close", "close_refutation"))
    return tag("section.wb-refutation", heading, Markup(to_html(found)))


def panel(view: View) -> Markup:
    steps = [*view.engine.history.steps, *filter(None, [view.step_shown])]
    step = next((step for step in reversed(steps) if step.decision is Decision.ACCEPT), None)
    now = view.if_current(view.model_check)
    return tag(
        "div.wb-scroll.wb-padded",
        _refutation(view),
        _step(view, step) if step else tag("p.wb-faint", "No step has been accepted yet."),
        check_section("The current model against the original", now)
        if now
        else tag("div.wb-group", button("Check the model against the original", "check_model")),
    )
