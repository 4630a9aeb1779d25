"""The Timeline panel: plots the node count and the error over the steps, with operator counts and latency."""

from __future__ import annotations

from workbench.render.html.plots import error_plot, node_plot, operator_table
from workbench.render.markup import Markup, tag
from workbench.widgets.panels.controls import button
from workbench.widgets.view import View


def panel(view: View) -> Markup:
    session, history = view.session, view.engine.history
    steps, now = history.timeline, len(history.steps)
    measured = view.if_current(view.latency)
    result = measured is not None and [
        tag("b.wb-latency", repr(measured)),
        f"{measured.before / measured.after:.2f}× the speed",
    ]
    how = tag("span.wb-faint", "in onnxruntime, on one thread, with its optimizer on")
    return tag(
        "div.wb-scroll.wb-padded",
        tag("div.wb-plots", node_plot(session.nodes_before, steps, now), error_plot(steps, now)),
        tag("div.wb-group", button("Measure latency", "measure"), result, how),
        operator_table(view.engine.model),
    )
