"""Says which proposal Accept and Reject act on: the one on screen. Where there is none, it says why."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.errors import WorkbenchError
from workbench.graph.nodes import Node
from workbench.rules.findings import Proposal
from workbench.widgets.prompts import Way
from workbench.widgets.view import Tab, View


@dataclass(frozen=True)
class Aim:
    proposal: Proposal | None
    #: Why there is no proposal, and how to get to one.
    reason: str = ""
    way: Way | None = None


def aim(view: View) -> Aim:
    try:
        return _aim(view)
    except WorkbenchError:
        return Aim(None, "a pass has raised an error", Way("Switch it off", "arrange", (True,)))


def on_screen(view: View) -> str:
    """Return a text that changes with the history and with the site on screen. A decision must quote it."""
    proposal = aim(view).proposal
    return f"{view.turn} {proposal.pass_name} {proposal.anchor and proposal.anchor.id}" if proposal else str(view.turn)


def _aim(view: View) -> Aim:
    if view.tab is Tab.WHY_NOT and (attempt := view.attempt):
        return Aim(attempt.proposal) if attempt.proposal else _none(view, "the pass proposes nothing here")
    if view.tab is Tab.WHY_NOT:
        site = view.site
        if site and site.proposal:
            return Aim(site.proposal)
        return _none(view, "this site is blocked" if site else "no site is shown")
    if view.tab is Tab.GRAPH:
        found = _in_graph(view)
        return Aim(found) if found else _none(view, "no site is pending here")
    if view.tab is not Tab.PROPOSAL:
        return _none(view, "this tab shows no site")
    if step := view.step_shown:
        label = "Continue from here" if step is view.latest else "Back to the next proposal"
        return Aim(None, f"step {step.number} has been decided", Way(label, "resume"))
    return Aim(view.proposal) if view.proposal else Aim(None, "no proposal is pending")


def _none(view: View, reason: str) -> Aim:
    if view.proposal:
        return Aim(None, reason, Way("Show the next proposal", "resume"))
    way = Way("Save the model", "tab", (Tab.EXPORT,)) if view.tab is Tab.WHY_NOT else Way("Ask why not", "ask_anew")
    return Aim(None, "no proposal is pending", way)


def _in_graph(view: View) -> Proposal | None:
    """Return the first site at the marked node, or else in the open scope."""
    sites = [*filter(None, [view.proposal]), *view.pending()]
    marked = view.place.centre or view.inspected
    if isinstance(marked, Node):
        here = next((site for site in sites if any(node.memo is marked.memo for node in site.nodes)), None)
        if here or view.place.centre:
            return here
    scope = view.scope
    inside = {inner.id for node in scope.nodes for inner in node.walk()}
    is_all = scope.graph is view.engine.model.main
    return next((site for site in sites if is_all or (site.anchor and site.anchor.id in inside)), None)
