"""The Graph panel: an overview of the current model grouped by name scope, or the neighbourhood of one node."""

from __future__ import annotations

from workbench.graph.nodes import Graph
from workbench.ort.profiling.costs import Measure
from workbench.render.html.legend import legend, scale_legend
from workbench.render.markup import Child, Markup, join, tag
from workbench.render.names import node_name, short_name
from workbench.render.pictures.scene import Mark, Scene
from workbench.render.pictures.scopes import size
from workbench.render.pictures.svg import to_svg
from workbench.widgets.panels.controls import button, command, export_link, link, viewport
from workbench.widgets.pictured import graph_scene
from workbench.widgets.view import View
from workbench.words import count


def _breadcrumbs(graph: Graph | None) -> list[Child]:
    if graph is None or graph.owner is None:
        return [link("Model", "show_body", None)]
    name = f"{node_name(graph.owner, 24)}: {graph.owner.body_names[graph.id[1]]}"
    return [*_breadcrumbs(graph.owner.graph), link(name, "show_body", *graph.id)]


def _colour_select(view: View) -> Markup:
    options = (tag("option", f"By {each.noun}", value=each, selected=each is view.colour) for each in Measure)
    plain = tag("option", "No colours", value="", selected=view.colour is None)
    return tag("select", plain, options, aria_label="Colour by", title="Colour the nodes", **command("colour"))


def _colour_key(view: View, scene: Scene) -> Child:
    measure, costs = view.colour, view.costs
    if measure is None:
        return None
    if costs is None or scene.scale is None:
        stale = tag("span", f"The model has changed since its {measure.noun} was measured.")
        return tag("div.wb-legend.wb-scale", stale, link("Measure again", "colour", measure))
    largest = (link("Go to the largest", "show_node", node.id, title=node.label) for node in costs.largest(1))
    return scale_legend(scene.scale, largest, tag("span.wb-basis", costs.basis))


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
        _colour_select(view),
        link("Inputs and outputs", "inspect_edge"),
        export_link(),
    )
    scene = graph_scene(view)
    picture = viewport(to_svg(scene, standalone=False))
    hints = (
        "Click any box or edge.",
        f"Amber numbers count {'the sites so far…' if view.counting else 'pending sites.'}",
    )
    key = legend(Mark.CHOSEN, Mark.CONTEXT) if place.centre else tag("div.wb-legend", (tag("span", h) for h in hints))
    return join(bar, tag("div.wb-pictures.wb-graph", picture), _colour_key(view, scene), key)
