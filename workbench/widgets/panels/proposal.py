"""The Proposal panel: the graph before and after the next proposal, or a past step that the user is looking at."""

from __future__ import annotations

from workbench.render.html.legend import change_legend
from workbench.render.markup import Markup, join, tag
from workbench.render.names import node_name
from workbench.render.pictures.svg import to_svg
from workbench.widgets.outcomes import held_back
from workbench.widgets.panels.controls import button, cut, empty, export_link, held_line, link, refute_link, viewport
from workbench.widgets.panels.history import outcome
from workbench.widgets.pictured import change_scenes
from workbench.widgets.view import Tab, View
from workbench.words import size_change


def _nothing_pending(view: View) -> Markup:
    held = held_back(view)
    return empty(
        "No proposal is pending",
        tag(
            "p",
            "These sites are held back:" if held else "There may still be near misses.",
        ),
        tag("div.wb-held", cut(view, "held back", held, 8, held_line)),
        tag("div.wb-group", button("Ask why not", "ask_anew"), button("Save the model", "tab", Tab.EXPORT)),
    )


def panel(view: View) -> Markup:
    step, proposal = view.step_shown, view.drawn
    if proposal is None:
        return _nothing_pending(view)
    scenes = change_scenes(view, proposal)
    before, after = (to_svg(scene, standalone=False) for scene in scenes)
    anchor = proposal.anchor
    title = tag(
        "div.wb-bar.wb-site-bar",
        step is not None and tag("b", f"Step {step.number} {outcome(view, step)}:"),
        link(tag("b", proposal.pass_name), "inspect_rule", title="Show the rule"),
        anchor is not None and tag("code", node_name(anchor, 44), title=anchor.label),
        tag("span.wb-grow.wb-faint", proposal.summary, title=proposal.summary),
        any(scene.note.startswith("and ") for scene in scenes) and link("List all nodes", "inspect_rule"),
        tag("span.wb-pill", f"constants {size_change(proposal.bytes_change)}"),
        step is None and tag("span.wb-pill", "exact" if proposal.exact else "changes rounding"),
        refute_link(view, proposal.pass_name),
        export_link(),
    )
    pictures = tag("div.wb-pictures", viewport(before, "Before"), viewport(after, "After"))
    return join(title, pictures, change_legend())
