"""The History panel: lists every step with its verdict, and goes to a step when it is clicked."""

from __future__ import annotations

from workbench.render.html.verdicts import pill, step_pill
from workbench.render.markup import Markup, join, tag
from workbench.render.names import node_name
from workbench.session.history import Decision, Step
from workbench.widgets.panels.controls import command, row
from workbench.widgets.view import View

#: How many steps are listed before and after the current one.
_WINDOW = 40


def verdict(view: View, step: Step) -> Markup:
    return pill("checking") if view.checks.checking(step) else step_pill(step)


def outcome(view: View, step: Step) -> str:
    result = "failed after it was applied" if view.checks.failed_late(step) else step.outcome
    return f"waived and {result}" if step.waived and result != "waived" else result


def _row(view: View, step: Step, now: int) -> Markup:
    unusual = step.decision is Decision.ACCEPT and step.outcome != "accepted"
    detail = tag("small", unusual and f"{outcome(view, step)}: ", step.proposal.summary)
    anchor = step.proposal.anchor
    where = anchor is not None and tag("code.wb-where", node_name(anchor, 28))
    head = tag("span.wb-line", tag("b.wb-grow", step.pass_name), verdict(view, step))
    label = [tag("span.wb-index", step.number), tag("span.wb-grow", head, where, detail)]
    look, title = "wb-undone" if step.number > now else "", anchor and anchor.label
    return row(label, "goto", step.number, on=step.number == now, look=look, title=title, data_id=step.number)


def panel(view: View) -> Markup:
    history = view.engine.history
    steps, now = history.timeline, len(history.steps)
    before, after = (view.limits.get(key, _WINDOW) for key in ("earlier steps", "later steps"))
    first, last = max(now - before, 0), min(now + after, len(steps))
    slider = tag("input.wb-grow", type="range", min=0, max=len(steps), value=now, aria_label="Step", **command("goto"))
    return join(
        tag("div.wb-bar", slider, tag("span.wb-faint", f"{now:,} of {len(steps):,}")),
        tag(
            "div.wb-scroll",
            row([tag("span.wb-index", 0), tag("span.wb-grow", "As loaded")], "goto", 0, on=not now),
            first > 0 and row(f"{first:,} earlier steps", "more", "earlier steps", before, look="wb-faint"),
            (_row(view, step, now) for step in steps[first:last]),
            last < len(steps)
            and row(f"{len(steps) - last:,} later steps", "more", "later steps", after, look="wb-faint"),
        ),
    )
