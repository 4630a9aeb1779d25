"""The Why not? panel: lists the sites with their blockers, and draws the chosen site beside the pattern."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.errors import WorkbenchError
from workbench.graph.nodes import Node
from workbench.render.html.legend import legend
from workbench.render.html.site_details import site_details
from workbench.render.html.verdicts import pill
from workbench.render.markup import Child, Markup, join, prose, tag
from workbench.render.names import node_name
from workbench.render.pictures.records import site_svg
from workbench.render.pictures.scene import Mark
from workbench.rules.protocol import Pass
from workbench.session.explain.explanation import Equivalence, Explanation, Site
from workbench.widgets.panels import attempt
from workbench.widgets.panels.controls import button, cut, empty, export_link, link, pass_select, row
from workbench.widgets.panels.source import beside_picture, source_link
from workbench.widgets.view import View
from workbench.words import count

_EVENTS, _GROUPS = 8, 60


def _question(view: View) -> Markup:
    node, explanation = view.question.node, view.explanation
    totals = explanation is not None and f"{len(explanation.ready):,} ready, {len(explanation.blocked):,} blocked"
    where = node is not None and [" at ", tag("code", node_name(node, 40), title=node.label)]
    return tag(
        "div.wb-bar",
        pass_select(view.order, view.question.pass_name, "ask_pass", everything="All passes"),
        tag("span.wb-grow", totals, where),
        node is not None and link("Ask everywhere", "ask_everywhere"),
        view.site is not None and export_link(),
    )


def _step_through(owner: Pass, node: Node | None) -> Child:
    if node is None or owner.whole_model:
        return None
    return button(
        "Step through", "attempt", node.id, owner.name, title="Follow the pass here, comparison by comparison"
    )


def _refusal(view: View, site: Site) -> str:
    """Return why the site's blockers cannot be waived, or "" if they can."""
    if site.is_only_too_large:
        # Trying it would compute the large constant.
        return ""
    try:
        with view.engine.model.unnoticed():
            view.engine.explainer.waived_proposal(site, None)
    except WorkbenchError as error:
        return str(error)
    return ""


def _buttons(view: View, site: Site) -> Child:
    anchor, label = site.anchor, repr(site)
    steps = _step_through(site.owner, anchor)
    if not site.blockers:
        return [button("Show the proposal", "pick", site.pass_name, anchor and anchor.id), steps]
    is_part = site.remedy is not None and not site.remedy.verified
    remedy, look = ("Apply this part", "wb-button") if is_part else ("Apply remedy", "wb-button.wb-primary")
    refusal = view.remembered("waiver", site, lambda: _refusal(view, site))
    waiving = refusal or "Fire the rule despite its blockers, and check the result"
    return [
        button(remedy, "apply_remedy", label, look=look, disabled=not site.remedy),
        button("Waive", "waive", label, disabled=bool(refusal), title=waiving),
        steps,
    ]


def _group(view: View, number: int, sites: Sequence[Site]) -> Child:
    first, on = sites[0], number == view.chosen[0]
    kinds = ", ".join(dict.fromkeys(blocker.kind.replace("_", " ") for blocker in first.blockers))
    kinds += ", a different computation" * (first.equivalence is Equivalence.DIFFERENT and bool(first.finding.distance))
    place = (
        not on
        and first.anchor is not None
        and tag("small", node_name(first.anchor, 34), " and others" * bool(sites[1:]))
    )
    label = tag("span.wb-grow", tag("b", first.pass_name), " ", tag("span.wb-faint", kinds), place, title=kinds)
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
    details = site_details(site, lambda n, line: source_link(line, "blocker_source", repr(site), n))
    where = site.anchor is not None and tag("code", node_name(site.anchor, 34), title=site.place)
    return [
        head,
        tag("div.wb-site", tag("p.wb-place", where, pager), details, tag("div.wb-group", _buttons(view, site))),
    ]


def _nothing(view: View, explanation: Explanation, events: Child) -> Markup:
    asked, node = view.question.pass_name, view.question.node
    if asked is None:
        hint = "Choose a pass above to see what was looked for" + ", or to step through its attempt" * bool(node)
        return empty(f"No site was found {'here' if node else 'in this graph'}", tag("p", hint, "."), events)
    steps = _step_through(view.pass_named(asked), node)
    return empty("No site was found", tag("p", explanation.headline(asked), "."), tag("div.wb-group", steps), events)


def panel(view: View) -> Markup:
    if view.stepping and view.attempt:
        return attempt.panel(view, view.attempt, view.stepping.index)
    explanation, site = view.explanation, view.site
    if explanation is None:
        hint = tag("p", "Nothing is known yet. Asking about one pass, or at one node, is often quicker.")
        again = tag("div.wb-group", button("Ask again", "ask_again"))
        return join(_question(view), empty("The search was stopped", hint, again))
    past = [event for found in explanation.events.values() for event in found]
    events = cut(view, "events", past, _EVENTS, lambda event: tag("p.wb-faint", prose(event.text)))
    if site is None:
        return join(_question(view), _nothing(view, explanation, events))
    groups = cut(view, "groups", list(enumerate(view.groups)), _GROUPS, lambda group: _group(view, *group))
    sites = tag("div.wb-sites", groups, tag("div.wb-padded", events), data_id="sites")
    return join(
        _question(view),
        beside_picture(view, sites, site_svg(site.finding, view.opened, standalone=False)),
        legend(Mark.MATCHED, Mark.BLOCKED, Mark.CONTEXT),
    )
