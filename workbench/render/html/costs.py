"""Shows a graph coloured by its costs, as HTML that needs no style sheet."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from workbench.compare.numerics.errors import ErrorSurvey
from workbench.graph.model import Model
from workbench.ort.profiling.costs import Costs, error_costs
from workbench.render.html.depth_plot import depth_figure
from workbench.render.html.inline import faint, fold, image, line, table
from workbench.render.markup import Child, Markup, join, tag
from workbench.render.pictures.heat import cost_scenes, cost_text
from workbench.render.pictures.svg import to_svg

_LISTED = 8

#: Builds a table from its head and its rows, in the style of the page around it.
MakeTable = Callable[[Sequence[str], Iterable[Iterable[Child]]], Markup]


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


def added_error_graph(model: Model, survey: ErrorSurvey) -> Markup:
    """Draw the second model of a `diff`, coloured by the error that each node adds."""
    return coloured_graph(error_costs(model, survey))


def cost_details(costs: Costs, make_table: MakeTable) -> Markup:
    """List the costliest nodes. For errors, also plot them by depth and say what could not be measured."""
    rows = [(n.label, n.proto.op_type, cost_text(costs, costs.amounts[n.id])) for n in costs.largest(_LISTED)]
    survey = costs.survey or ErrorSurvey()
    return join(
        line(faint(costs.basis)),
        make_table(("node", "operator", costs.measure.noun), rows)
        if rows
        else bool(costs.amounts) and line("No node that was measured has any."),
        bool(survey.ranked) and depth_figure(survey),
        (line(f"Not measured: {gap}") for gap in survey.gaps),
    )


def costs_fold(costs: Costs) -> Markup:
    return fold(f"The graph by {costs.measure.noun}", coloured_graph(costs), cost_details(costs, table), opened=True)
