"""The toolbar with Accept, Reject, Undo and Run, and the status line below it with the latest step's verdict."""

from __future__ import annotations

from workbench.check.verdict import Verdict
from workbench.errors import RuleError
from workbench.render.html.verdicts import pill
from workbench.render.labels import short_name
from workbench.render.markup import Child, Markup, join, tag
from workbench.session.history import Decision
from workbench.widgets.panels.controls import alert, button, command, link
from workbench.widgets.panels.history import outcome, verdict
from workbench.widgets.view import Tab, View


def _breakpoints(view: View) -> Markup:
    node = view.inspected
    return tag(
        "select",
        tag("option", "to the end", value=""),
        tag("option", "to a failed check", value="failure"),
        tag("option", f"to {short_name(node.label) if node else 'a clicked node'}", value="node", disabled=not node),
        tag(
            "optgroup",
            (tag("option", f"to {p.name}", value=f"pass:{p.name}") for p in view.session.passes),
            label="Pass",
        ),
        aria_label="Breakpoint",
    )


def head(view: View) -> Markup:
    session, history = view.session, view.engine.history
    try:
        pending = view.proposal is not None
    except RuleError:
        pending = False  # The proposal panel says why.
    idle = not pending or view.step_shown is not None
    sizes = f"{session.nodes_before:,} → {session.node_count:,}" if history.steps else f"{session.node_count:,}"
    facts = [tag("span.wb-nodes", f"{sizes} nodes"), f" · opset {view.engine.model.opset}"]
    search = tag(
        "input", type="search", placeholder="Find a node or operator", aria_label="Search", **command("search")
    )
    return join(
        tag(
            "div.wb-group",
            button(
                ["Accept", tag("kbd", "A", aria_hidden="true")], "accept", look="wb-button.wb-primary", disabled=idle
            ),
            button(["Reject", tag("kbd", "R", aria_hidden="true")], "reject", disabled=idle),
        ),
        tag(
            "div.wb-group.wb-joined",
            button("Undo", "undo", disabled=not history.steps, title="Undo (U or ←)"),
            button("Redo", "redo", disabled=not history.undone, title="Redo (→)"),
        ),
        tag(
            "form.wb-group.wb-joined",
            tag("button.wb-button", "Run", disabled=not pending),
            _breakpoints(view),
            **command("run"),
        ),
        tag("div.wb-model.wb-grow", tag("b", session.name), " ", tag("span.wb-faint", facts), title=session.name),
        search,
    )


def _latest(view: View) -> Child:
    step = view.latest
    if step is None:
        return tag(
            "span.wb-grow.wb-faint", "This is the model as it was loaded. Accept applies the proposal and checks it."
        )
    checked = step.decision is Decision.ACCEPT
    detail = "running the whole model" if view.checks.checking(step) else step.check.reason
    text = [f"Step {step.number} {outcome(view, step)}: ", tag("b", step.pass_name)]
    return [
        verdict(view, step),
        tag("span.wb-grow", text, checked and tag("span.wb-faint", f" · {detail}"), title=detail),
        checked and link("Details", "tab", Tab.CHECK),
    ]


def status(view: View) -> Markup:
    late = view.checks.first_failure
    failure = late is not None and alert(
        f"The model has failed its check since step {late.number} ({late.pass_name}): {late.check.reason}",
        button(f"Go back to before step {late.number}", "go_before", late.number),
    )
    check = view.if_current(view.model_check) if view.notice else None
    against = check is not None and [
        " Against the original: ",
        pill(check.verdict),
        " ",
        check.verdict is not Verdict.PASS and check.reason,
    ]
    return join(
        tag("div.wb-latest", _latest(view), role="status"),
        failure,
        view.error and alert(view.error),
        view.notice and tag("div.wb-banner", tag("span", view.notice, against)),
    )


def progress(share: float, text: str) -> Markup:
    bar = tag("progress", value=f"{share:.3f}", max=1)
    return tag("div.wb-latest.wb-running", button("Stop", "stop"), bar, tag("span.wb-grow", text), role="status")
