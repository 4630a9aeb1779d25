"""The Profile panel: what each pass did to the model's time, and which nodes take that time."""

from __future__ import annotations

from workbench.ort.profiling.comparison import Speed
from workbench.ort.profiling.costs import Measure
from workbench.ort.profiling.profiler import known_profile
from workbench.ort.profiling.records import NodeTime, PassTime
from workbench.render.html.profiles import profile_tables
from workbench.render.markup import Child, Markup, grid, tag
from workbench.widgets.panels.controls import button, empty, link
from workbench.widgets.view import View


def _reject(entry: PassTime) -> Child:
    label, name = f"Reject {entry.pass_name}", entry.pass_name
    title = "Turn its steps into rejections, and make the later decisions again"
    look = "wb-button.wb-danger" if entry.verdict is Speed.SLOWER else "wb-link"
    return button("Reject…", "reject_pass", name, look=look, title=title, aria_label=label)


def _node(entry: NodeTime) -> Child:
    return link(tag("code", entry.node), "show_cost", Measure.TIME, entry.current_id, title="Show it in the graph")


def panel(view: View) -> Markup:
    found = known_profile(view.session)
    if found is None:
        text = "Time each node, and the model with and without each pass that has fired. That takes seconds a pass."
        start = tag("div.wb-group", button("Profile the model", "profile"))
        return empty("The model as it stands has no profile yet.", tag("p.wb-faint", text), start)
    again = button("Measure again", "profile"), button("Show time on the graph", "show_cost", Measure.TIME, None)
    tables = profile_tables(found, grid, _reject, _node)
    return tag("div.wb-scroll.wb-padded.wb-profile", tag("div.wb-group", again), tables)
