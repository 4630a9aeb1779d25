"""The toolbar: Accept, Reject, Undo, Run with its breakpoint, the model's size, and the search field."""

from __future__ import annotations

from workbench.errors import RuleError
from workbench.render.markup import Markup, join, tag
from workbench.widgets.aim import aim
from workbench.widgets.panels.controls import button, command
from workbench.widgets.pictured import site_text
from workbench.widgets.view import Breakpoint, View


def _breakpoints(view: View) -> Markup:
    chosen, on = view.breakpoint, [owner.name for owner in view.session.passes]

    def option(key: str, text: str, disabled: bool = False) -> Markup:
        return tag("option", f"to {text}", value=key, selected=key == chosen.key, disabled=disabled, data_id=key)

    nodes = {point.key: point.text for point in (chosen, Breakpoint.of("node", view.inspected_node)) if point.origins}
    is_off = chosen.key.startswith("pass:") and chosen.text not in on
    passes = [is_off and option(chosen.key, f"{chosen.text} (off)"), [option(f"pass:{n}", n) for n in sorted(on)]]
    return tag(
        "select",
        option("", "the end"),
        option("failure", "a failed check"),
        [option(*pair) for pair in nodes.items()] or option("node", "a clicked node", disabled=True),
        tag("optgroup", passes, label="Pass", data_id="passes"),
        aria_label="Breakpoint",
        **command("break_at"),
    )


def head(view: View) -> Markup:
    session, history, target = view.session, view.engine.history, aim(view)
    try:
        pending = view.proposal is not None
    except RuleError:
        pending = False  # The proposal panel says why.

    def decision(verb: str, look: str) -> Markup:
        title = f"{verb} {site_text(target.proposal)}" if target.proposal else f"Disabled, as {target.reason}"
        label = [verb, tag("kbd", verb[0], aria_hidden="true")]
        return button(label, verb.lower(), look=look, disabled=not target.proposal, title=title)

    sizes = f"{session.nodes_before:,} → {session.node_count:,}" if history.steps else f"{session.node_count:,}"
    facts = [tag("span.wb-nodes", f"{sizes} nodes"), f" · opset {view.engine.model.opset}"]
    search = tag("input", type="search", placeholder="Find a node or value", aria_label="Search", **command("search"))
    return join(
        tag("div.wb-group", decision("Accept", "wb-button.wb-primary"), decision("Reject", "wb-button")),
        tag(
            "div.wb-group.wb-joined",
            button("Undo", "undo", disabled=not history.steps, title="Undo (U or ←)"),
            button("Redo", "redo", disabled=not history.undone, title="Redo (→)"),
        ),
        tag(
            "div.wb-group.wb-joined",
            button("Run", "run", disabled=not pending, title=None if pending else "No proposal is pending"),
            _breakpoints(view),
        ),
        tag("div.wb-model.wb-grow", tag("b", session.name), " ", tag("span.wb-faint", facts), title=session.name),
        search,
    )
