"""The Proposal panel: the graph before and after the next proposal, or a past step that the user went back to."""

from __future__ import annotations

from workbench.render.html.legend import change_legend
from workbench.render.labels import short_name
from workbench.render.markup import Markup, join, tag
from workbench.render.pictures.proposals import proposal_scenes
from workbench.render.pictures.svg import to_svg
from workbench.widgets.panels.controls import button, empty, link, viewport
from workbench.widgets.view import Tab, View


def panel(view: View) -> Markup:
    step, proposal = view.step_shown, view.drawn
    if proposal is None:
        ways = [button("Ask why not", "tab", Tab.WHY_NOT), button("Save the model", "tab", Tab.EXPORT)]
        return empty("No proposal is pending", tag("p", "No pass has a site that is ready."), tag("div.wb-group", ways))
    before, after = (to_svg(scene, standalone=False) for scene in proposal_scenes(proposal, view.opened))
    anchor = proposal.anchor
    title = tag(
        "div.wb-bar",
        step is not None and tag("b", f"Step {step.number}"),
        link(tag("b", proposal.pass_name), "inspect_rule", title="Show the pass"),
        tag(
            "span.wb-grow",
            proposal.summary,
            anchor is not None
            and tag("span.wb-faint", " at ", tag("code", short_name(anchor.label, 40), title=anchor.label)),
        ),
        button("Continue from here", "resume")
        if step
        else tag("span.wb-pill", "exact" if proposal.exact else "changes rounding"),
    )
    return join(title, tag("div.wb-pictures", viewport(before, "Before"), viewport(after, "After")), change_legend())
