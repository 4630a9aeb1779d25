"""Shows a graph coloured by its costs, as HTML that needs no style sheet."""

from __future__ import annotations

from workbench.ort.profiling.costs import Costs
from workbench.render.html.inline import faint, image, line, table
from workbench.render.markup import Markup, join, tag
from workbench.render.pictures.heat import cost_scenes, cost_text
from workbench.render.pictures.svg import to_svg

_LISTED = 8


def cost_rows(costs: Costs) -> list[tuple[str, str, str]]:
    return [(n.label, n.proto.op_type, cost_text(costs, costs.amounts[n.id])) for n in costs.largest(_LISTED)]


def coloured_graph(costs: Costs) -> Markup:
    """Draw the whole model and the scope of its costliest node, each with its legend."""
    style = "display:inline-block;vertical-align:top;margin-right:12px;max-width:100%"
    return tag(
        "div",
        (
            tag("div", line(faint(caption)), image(to_svg(scene), f"{caption}, by {costs.measure.noun}"), style=style)
            for caption, scene in cost_scenes(costs).items()
        ),
    )


def costs_section(costs: Costs) -> Markup:
    rows = cost_rows(costs)
    return join(
        line(faint(costs.basis)),
        bool(rows) and table(("node", "operator", costs.measure.noun), rows),
        coloured_graph(costs),
    )
