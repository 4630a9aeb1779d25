"""Builds the scenes that the Proposal and Graph panels draw, and says what Export takes from the latest picture."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice

from workbench.render.names import node_name
from workbench.render.pictures.figures import Figure, figure
from workbench.render.pictures.heat import coloured
from workbench.render.pictures.neighbourhood import Wiring, neighbourhood
from workbench.render.pictures.overview import overview
from workbench.render.pictures.patterns import comparison_scenes
from workbench.render.pictures.proposals import proposal_scenes
from workbench.render.pictures.scene import Mark, Scene
from workbench.rules.findings import Proposal
from workbench.session.explain.attempt import Attempt
from workbench.session.explain.explanation import Site
from workbench.session.extract import Piece
from workbench.widgets.view import Tab, View

_NEAR = 6


def site_text(site: Proposal | Site) -> str:
    return site.pass_name + (f" at {node_name(site.anchor, 60)}" if site.anchor else "")


def change_scenes(view: View, proposal: Proposal) -> tuple[Scene, Scene]:
    """Return the scenes of the drawn proposal. An earlier step is drawn among the neighbours that it had then."""
    step, history = view.step_shown, view.engine.history
    if step is None or step is view.latest:
        return proposal_scenes(proposal, view.opened)

    def draw() -> tuple[Scene, Scene]:
        with history.model.unnoticed(), history.restoring_position():
            history.goto(step.number)
            return proposal_scenes(proposal, view.opened)

    return view.remembered("step", (proposal, tuple(view.opened)), draw)


def graph_scene(view: View, counted: bool = True) -> Scene:
    """Return the scene of the open scope, or of a node's neighbourhood. `counted` adds the numbers of pending sites."""
    scene, costs = _plain_scene(view, counted), view.costs
    return coloured(scene, costs) if costs else scene


def _plain_scene(view: View, counted: bool) -> Scene:
    pending = Counter(proposal.anchor.id for proposal in (view.pending() if counted else ()) if proposal.anchor)
    centre = view.place.centre
    if centre is None:
        return overview(view.scope, pending, view.inspected)
    wiring = Wiring()
    near = [centre, *wiring.above(centre)[:_NEAR], *wiring.below(centre)[:_NEAR]]
    badges = {view.engine.model.nodes[key]: str(sites) for key, sites in pending.items()}
    return neighbourhood(dict.fromkeys(near, Mark.PLAIN) | {centre: Mark.CHOSEN}, opened=view.opened, badges=badges)


def comparison_figure(view: View, attempt: Attempt, index: int) -> Figure:
    """Return the pattern and the graph as they were after one comparison."""
    return Figure.of(next(islice(comparison_scenes(attempt.pattern, attempt.comparisons, view.opened), index, None)))


@dataclass(frozen=True)
class Pictured:
    """What the latest tab with a picture shows."""

    text: str
    figure: Callable[[], Figure]
    #: None if its nodes are not in the current graph, or if it is about the whole model.
    piece: Piece | None


def pictured(view: View) -> Pictured | None:
    if view.picture_tab is Tab.GRAPH:
        centre, scopes = view.place.centre, view.place.scopes
        text = node_name(centre, 60) if centre else " › ".join(scope.name for scope in scopes) or "the graph"
        return Pictured(text, lambda: Figure({"": graph_scene(view, False)}), centre or list(view.scope.nodes))
    if view.picture_tab is Tab.WHY_NOT and view.stepping and (attempt := view.attempt) and attempt.comparisons:
        text = f"comparison {view.stepping.index + 1} of {attempt.pass_name} at {node_name(attempt.at, 60)}"
        return Pictured(text, partial(comparison_figure, view, attempt, view.stepping.index), attempt.at)
    if view.picture_tab is Tab.WHY_NOT:
        site = view.site
        if site is None:
            return None
        return Pictured(site_text(site), lambda: figure(site), site if site.nodes else None)
    proposal, step = view.drawn, view.step_shown
    if proposal is None:
        return None
    return Pictured(
        (f"step {step.number}, " if step else "") + site_text(proposal),
        lambda: Figure(dict(zip(("Before", "After"), change_scenes(view, proposal)))),
        proposal if proposal.anchor and not step else None,
    )
