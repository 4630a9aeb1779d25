"""The Check panel: the check of the latest accepted step and, on request, of the current model."""

from __future__ import annotations

from workbench.check.verdict import Verdict
from workbench.render.html.verdicts import check_section, pill, step_sections
from workbench.render.markup import Child, Markup, tag
from workbench.session.history import Decision, Step
from workbench.widgets.panels.controls import button, link
from workbench.widgets.panels.history import outcome
from workbench.widgets.view import Tab, View


def _step(view: View, step: Step) -> Child:
    open_failure = step.check.verdict is Verdict.FAIL and (not step.applied or view.checks.failed_late(step))
    choices = tag(
        "div.wb-group",
        step is view.latest and button("Keep anyway", "keep_anyway", look="wb-button.wb-danger"),
        button("Continue without it", "tab", Tab.PROPOSAL) if not step.applied else None,
    )
    return [
        tag(
            "h4.wb-heading",
            f"Step {step.number} {outcome(view, step)}: {step.pass_name}",
            tag("span.wb-faint", step.proposal.summary),
            step is view.latest and link("Show it", "review", step.number),
        ),
        open_failure and choices,
        step_sections(step),
        view.checks.checking(step) and tag("section.wb-check", tag("h4", "The whole model", pill("checking"))),
    ]


def panel(view: View) -> Markup:
    step = next((step for step in reversed(view.session.history) if step.decision is Decision.ACCEPT), None)
    now = view.if_current(view.model_check)
    return tag(
        "div.wb-scroll.wb-padded",
        _step(view, step) if step else tag("p.wb-faint", "No step has been accepted yet."),
        check_section("The current model against the original", now)
        if now
        else tag("div.wb-group", button("Check the model against the original", "check_model")),
    )
