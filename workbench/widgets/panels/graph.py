"""The Graph panel: an overview of the current model grouped by name scope, or the neighbourhood of one node."""

from __future__ import annotations

from workbench.graph.nodes import Graph
from workbench.render.html.legend import legend
from workbench.render.markup import Child, Markup, join, tag
from workbench.render.names import node_name, short_name
from workbench.render.pictures.scene import Mark
from workbench.render.pictures.scopes import size
from workbench.render.pictures.svg import to_svg
from workbench.widgets.panels.controls import button, export_link, link, viewport
from workbench.widgets.pictured import graph_scene
from workbench.widgets.view import View
from workbench.words import count


def _breadcrumbs(graph: Graph | None) -> list[Child]:
    if graph is None or graph.owner is None:
        return [link("Model", "show_body", None)]
    name = f"{node_name(graph.owner, 24)}: {graph.owner.body_names[graph.id[1]]}"
    return [*_breadcrumbs(graph.owner.graph), link(name, "show_body", *graph.id)]


def panel(view: View) -> Markup:
    place = view.place
    trail = _breadcrumbs(place.body)
    trail += [link(short_name(scope.name, 32), "show_scope", depth) for depth, scope in enumerate(place.scopes, 1)]
    if place.centre:
        trail.append(tag("b", short_name(place.centre.label.rpartition("/")[2], 32), title=place.centre.label))
    bar = tag(
        "div.wb-bar",
        button("‹ Back", "back", disabled=not view.visited, title="Back (B)", aria_label="Back"),
        tag(
            "div.wb-trail",
            ([index > 0 and tag("span.wb-faint", "›"), crumb] for index, crumb in enumerate(trail)),
            place.centre is None and tag("span.wb-faint", count(size(view.scope.nodes), "node")),
        ),
        link("Inputs and outputs", "inspect_edge"),
        export_link(),
    )
    picture = viewport(to_svg(graph_scene(view), standalone=False))
    hints = (
        "Click any box or edge.",
        f"Amber numbers count {'the sites so far…' if view.counting else 'pending sites.'}",
    )
    key = legend(Mark.CHOSEN, Mark.CONTEXT) if place.centre else tag("div.wb-legend", (tag("span", h) for h in hints))
    return join(bar, tag("div.wb-pictures.wb-graph", picture), key)
