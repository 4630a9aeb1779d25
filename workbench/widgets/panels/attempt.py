"""Steps through an attempt in the Why not? panel: the comparisons, and the pattern beside the graph after each."""

from __future__ import annotations

from workbench.render.html.legend import legend
from workbench.render.markup import Child, Markup, join, prose, tag
from workbench.render.names import node_name
from workbench.render.pictures.scene import Mark
from workbench.render.text.attempts import closing_lines
from workbench.rules.tracing import Comparison, Outcome
from workbench.session.explain.attempt import Attempt
from workbench.widgets.panels.controls import button, link, pass_select, row
from workbench.widgets.panels.source import beside_picture, source_link
from workbench.widgets.pictured import comparison_figure
from workbench.widgets.view import View

_SIGNS = {Outcome.YES: "✓", Outcome.NO: "✕", Outcome.BACK: "↩"}


def _row(index: int, comparison: Comparison, on: bool) -> Child:
    sign = tag(f"b.wb-{comparison.outcome}", _SIGNS[comparison.outcome], title=comparison.outcome)
    text = tag("span", prose(comparison.text), style=f"margin-left:{min(6 * comparison.depth, 48)}px")
    head = row([tag("span.wb-index", index + 1), sign, text], "compare", index, on=on, look="wb-comparison")
    bound = ([tag("dt", tag("code", name)), tag("dd", tag("code", to))] for name, to in comparison.bindings.items())
    source = comparison.source and source_link(comparison.source, "comparison_source")
    return [head, on and bool(source or comparison.bindings) and tag("div.wb-site", tag("dl", bound), source)]


def _bar(view: View, attempt: Attempt, index: int) -> Markup:
    comparisons, node = attempt.comparisons, attempt.at
    refusals = (n for n, each in enumerate(comparisons) if n > index and each.outcome is Outcome.NO)
    refusal, is_last = next(refusals, None), index + 1 == len(comparisons)
    return tag(
        "div.wb-bar.wb-site-bar",
        link("‹ Sites", "close_attempt"),
        pass_select((owner for owner in view.order if not owner.whole_model), attempt.pass_name, "attempt", node.id),
        tag("span.wb-grow", "at ", tag("code", node_name(node, 34), title=node.label)),
        bool(comparisons)
        and [
            tag("span.wb-faint", f"{index + 1:,} of {len(comparisons):,}"),
            button("‹", "next_site", -1, disabled=not index, aria_label="Previous comparison", title="Previous (P)"),
            button("›", "next_site", 1, disabled=is_last, aria_label="Next comparison", title="Next (N)"),
            button("Next ✕", "compare", refusal, disabled=refusal is None, title="Go to the next answer no"),
        ],
    )


def panel(view: View, attempt: Attempt, index: int) -> Markup:
    rows = (_row(n, each, n == index) for n, each in enumerate(attempt.comparisons))
    result, *others = closing_lines(attempt)
    closing = tag("div.wb-padded", tag("p", tag("b", result)), (tag("p.wb-faint", prose(text)) for text in others))
    listing = tag("div.wb-sites", tag("p.wb-padded.wb-faint", attempt.opening), rows, closing, data_id="comparisons")
    if not attempt.comparisons:
        return join(_bar(view, attempt, index), listing)
    svg = comparison_figure(view, attempt, index).to_svg(standalone=False)
    key = legend(Mark.MATCHED, Mark.CHOSEN, Mark.BLOCKED)
    return join(_bar(view, attempt, index), beside_picture(view, listing, svg), key)
