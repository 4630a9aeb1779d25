"""Draws the main tabs and the side tabs, each with its selected panel."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from workbench.render.markup import Child, Markup, join, tag
from workbench.render.names import node_name
from workbench.widgets.aim import aim
from workbench.widgets.panels import (
    check,
    export,
    graph,
    history,
    inspector,
    profile,
    proposal,
    queue,
    timeline,
    why_not,
)
from workbench.widgets.panels.controls import alert, button, error_text, link
from workbench.widgets.view import SideTab, Tab, View

_PANELS: dict[Tab | SideTab, Callable[[View], Markup]] = {
    Tab.PROPOSAL: proposal.panel,
    Tab.GRAPH: graph.panel,
    Tab.WHY_NOT: why_not.panel,
    Tab.CHECK: check.panel,
    Tab.TIMELINE: timeline.panel,
    Tab.PROFILE: profile.panel,
    Tab.EXPORT: export.panel,
    SideTab.QUEUE: queue.panel,
    SideTab.HISTORY: history.panel,
    SideTab.INSPECTOR: inspector.panel,
}


def _tabs(tabs: Iterable[Tab | SideTab], chosen: Tab | SideTab, name: str) -> Markup:
    def head(tab: Tab | SideTab) -> Markup:
        on = tab is chosen
        return button(
            tab, name, tab, look="wb-tab", role="tab", aria_selected=str(on).lower(), tabindex=0 if on else -1
        )

    return tag("div.wb-tabs", map(head, tabs), role="tablist")


def _panel(view: View, chosen: Tab | SideTab) -> Markup:
    try:
        body = _PANELS[chosen](view)
    except Exception as error:
        # Keep the tabs visible, so that the user can leave a panel that fails.
        body = alert(error_text(error))
    return tag("div.wb-panel", body, role="tabpanel", data_id=chosen)


def _aim_line(view: View) -> Child:
    """Say what Accept and Reject act on, or why they are disabled. The Proposal panel's own heading names its site."""
    target = aim(view)
    if target.proposal is None:
        way = target.way is not None and link(target.way.label, target.way.command, *target.way.arguments)
        return tag("div.wb-aim", tag("span.wb-grow", f"Accept and Reject are off, as {target.reason}."), way)
    anchor, name = target.proposal.anchor, target.proposal.pass_name
    where = anchor is not None and [" at ", tag("code", node_name(anchor, 34), title=anchor.label)]
    return view.tab is not Tab.PROPOSAL and tag(
        "div.wb-aim",
        tag("span.wb-grow", "Accept and Reject act on ", tag("b", name), where),
        link("Show it", "show_site", name, anchor and anchor.id),
    )


def stage(view: View) -> Markup:
    panel = _panel(view, view.tab)
    is_wide = view.tab in view.wide
    text = f"{'Show' if is_wide else 'Hide'} the side panel"
    widen = button("« Side panel" if is_wide else "»", "widen", look="wb-widen", title=f"{text} (S)", aria_label=text)
    tabs = tag(f"div.wb-tab-bar.{'wb-wide' if is_wide else ''}", _tabs(Tab, view.tab, "tab"), widen)
    return join(tabs, _aim_line(view), panel)


def side(view: View) -> Markup:
    return join(_tabs(SideTab, view.side, "side"), _panel(view, view.side))
