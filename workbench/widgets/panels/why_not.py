"""The Why not? panel: lists the sites with their blockers, and draws the chosen site beside the pattern."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.render.html.legend import legend
from workbench.render.html.site_details import site_details
from workbench.render.html.verdicts import pill
from workbench.render.labels import short_name
from workbench.render.markup import Child, Markup, join, prose, tag
from workbench.render.pictures.records import site_svg
from workbench.render.pictures.scene import Mark
from workbench.session.explain.explanation import Site
from workbench.widgets.panels.controls import button, command, empty, link, row, viewport
from workbench.widgets.view import View
from workbench.words import count

_EVENTS = 8


def _question(view: View) -> Markup:
    asked, node, explanation = view.question.pass_name, view.question.node, view.explanation
    options = (tag("option", owner.name, value=owner.name, selected=owner.name == asked) for owner in view.order)
    everything = tag("option", "All passes", value="", selected=not asked)
    totals = f"{len(explanation.ready):,} ready, {len(explanation.blocked):,} blocked"
    return tag(
        "div.wb-bar",
        tag("select", everything, options, aria_label="Pass", **command("ask_pass")),
        tag("span.wb-grow", totals, node is not None and [" at ", tag("code", short_name(node.label, 40))]),
        node is not None and link("Ask everywhere", "ask_node", None),
    )


def _buttons(site: Site) -> Child:
    if not site.blockers:
        return button("Show the proposal", "pick", site.pass_name, site.anchor and site.anchor.id)
    return [
        button("Apply remedy", "apply_remedy", repr(site), look="wb-button.wb-primary", disabled=not site.remedy),
        button("Waive", "waive", repr(site), title="Fire the rule despite its blockers, and check the result"),
    ]


def _group(view: View, number: int, sites: Sequence[Site]) -> Child:
    first, on = sites[0], number == view.chosen[0]
    kinds = ", ".join(dict.fromkeys(blocker.kind.replace("_", " ") for blocker in first.blockers))
    label = tag("span.wb-grow", tag("b", first.pass_name), " ", tag("span.wb-faint", kinds))
    tally = tag("span.wb-count", f"{len(sites):,} blocked") if first.blockers else pill("ready")
    head = row([label, not first.blockers and len(sites), tally], "choose_site", number, 0, on=on)
    site = view.site if on else None
    if site is None:
        return head
    index = view.chosen[1]
    pager = bool(sites[1:]) and tag(
        "span.wb-pager",
        link("‹", "choose_site", number, index - 1, aria_label="Previous site"),
        f"{index + 1} of {count(len(sites), 'site')}",
        link("›", "choose_site", number, index + 1, aria_label="Next site"),
    )
    return [head, tag("div.wb-site", site_details(site), tag("div.wb-group", _buttons(site), pager))]


def panel(view: View) -> Markup:
    explanation, site, asked = view.explanation, view.site, view.question.pass_name
    events = [tag("p.wb-faint", prose(e.text)) for found in explanation.events.values() for e in found][:_EVENTS]
    if site is None:
        nothing = explanation.headline(asked) if asked else f"No pass has a site {'here' if explanation.at else 'left'}"
        return join(_question(view), empty(nothing, events))
    groups = (_group(view, number, sites) for number, sites in enumerate(view.groups))
    picture = tag("div.wb-pictures", viewport(site_svg(site.finding, view.opened, standalone=False)))
    return join(
        _question(view),
        tag("div.wb-split", tag("div.wb-sites", groups, tag("div.wb-padded", events)), picture),
        legend(Mark.MATCHED, Mark.BLOCKED, Mark.CONTEXT),
    )
