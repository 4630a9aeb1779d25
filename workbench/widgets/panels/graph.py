"""The Graph panel: an overview of the current model grouped by name scope, or the neighbourhood of one node."""

from __future__ import annotations

from collections import Counter

from workbench.graph.nodes import Graph
from workbench.render.html.legend import legend
from workbench.render.labels import short_name
from workbench.render.markup import Child, Markup, join, tag
from workbench.render.pictures.neighbourhood import Wiring, neighbourhood
from workbench.render.pictures.overview import descend, overview
from workbench.render.pictures.scene import Mark
from workbench.render.pictures.svg import to_svg
from workbench.widgets.lineage import successor
from workbench.widgets.panels.controls import link, viewport
from workbench.widgets.view import View


def _breadcrumbs(graph: Graph) -> list[Child]:
    owner = graph.owner
    if owner is None:
        return [link("Model", "show_body", None)]
    name = f"{short_name(owner.label)}: {owner.body_names[graph.id[1]]}"
    return [*_breadcrumbs(owner.graph), link(name, "show_body", *graph.id)]


def panel(view: View) -> Markup:
    model = view.engine.model
    pending = Counter(proposal.anchor.id for proposal in view.pending() if proposal.anchor)
    view.centre = view.centre and successor(view.centre, view.session.history)
    if centre := view.centre:
        wiring = Wiring()
        near = [centre, *wiring.above(centre)[:6], *wiring.below(centre)[:6]]
        marks = dict.fromkeys(near, Mark.PLAIN) | {centre: Mark.CHOSEN}
        badges = {model.nodes[key]: str(sites) for key, sites in pending.items()}
        scene = neighbourhood(marks, opened=view.opened, badges=badges)
        trail, key = (
            [*_breadcrumbs(centre.graph), tag("b", short_name(centre.label, 40))],
            legend(Mark.CHOSEN, Mark.CONTEXT),
        )
    else:
        graph = (view.body and model.graphs.get(view.body.id)) or model.main
        scopes = descend(graph, view.scopes)
        del view.scopes[len(scopes) - 1 :]
        scene = overview(scopes[-1], pending)
        trail = [*_breadcrumbs(graph), *(link(name, "show_scope", depth) for depth, name in enumerate(view.scopes, 1))]
        hints = ("Click a stack to open it, or a node to inspect it.", "An amber number counts pending sites.")
        key = tag("div.wb-legend", (tag("span", hint) for hint in hints))
    crumbs = tag("div.wb-bar.wb-trail", ([index > 0 and tag("span.wb-faint", "›"), c] for index, c in enumerate(trail)))
    return join(crumbs, tag("div.wb-pictures.wb-long", viewport(to_svg(scene, standalone=False))), key)
