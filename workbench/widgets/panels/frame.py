"""Draws the main tabs and the side tabs, each with its selected panel."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from workbench.render.markup import Markup, join, tag
from workbench.widgets.panels import check, export, graph, history, inspector, proposal, queue, timeline, why_not
from workbench.widgets.panels.controls import alert, button, error_text
from workbench.widgets.view import SideTab, Tab, View

_PANELS: dict[Tab | SideTab, Callable[[View], Markup]] = {
    Tab.PROPOSAL: proposal.panel,
    Tab.GRAPH: graph.panel,
    Tab.WHY_NOT: why_not.panel,
    Tab.CHECK: check.panel,
    Tab.TIMELINE: timeline.panel,
    Tab.EXPORT: export.panel,
    SideTab.QUEUE: queue.panel,
    SideTab.HISTORY: history.panel,
    SideTab.INSPECTOR: inspector.panel,
}


def _tabbed(view: View, tabs: Iterable[Tab | SideTab], chosen: Tab | SideTab, name: str) -> Markup:
    heads = (
        button(tab, name, tab, look="wb-tab", role="tab", aria_selected=str(tab is chosen).lower()) for tab in tabs
    )
    try:
        body = _PANELS[chosen](view)
    except Exception as error:
        # Keep the tabs visible, so that the user can leave a panel that fails.
        body = alert(error_text(error))
    return join(tag("div.wb-tabs", heads, role="tablist"), tag("div.wb-panel", body, role="tabpanel", data_id=chosen))


def stage(view: View) -> Markup:
    return _tabbed(view, Tab, view.tab, "tab")


def side(view: View) -> Markup:
    return _tabbed(view, SideTab, view.side, "side")
