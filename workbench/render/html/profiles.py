"""Shows a profile as HTML: by itself in a notebook, and as parts of the widget and the report."""

from __future__ import annotations

from collections.abc import Callable

from workbench.ort.profiling.comparison import Speed
from workbench.ort.profiling.profiler import Profile
from workbench.ort.profiling.records import NodeTime, PassTime
from workbench.render.html.costs import MakeTable, coloured_graph
from workbench.render.html.inline import GREEN, GREY, RED, badge, faint, fold, line, table
from workbench.render.html.static import to_html
from workbench.render.markup import Child, Markup, join, prose, tag
from workbench.render.text import profiles as wording

_COLOURS = {Speed.FASTER: GREEN, Speed.SLOWER: RED, Speed.SAME: GREY}


def profile_tables(
    profile: Profile,
    make_table: MakeTable,
    action: Callable[[PassTime], Child] = lambda entry: None,
    name: Callable[[NodeTime], Child] = lambda entry: entry.node,
) -> Markup:
    """Show the passes and the slowest nodes. `action` ends the row of a pass, and `name` starts that of a node."""

    def pass_row(entry: PassTime) -> list[Child]:
        notes = (tag("div", faint(note)) for note in wording.pass_notes(entry))
        return [*wording.pass_cells(entry)[:-1], badge(entry.verdict, _COLOURS[entry.verdict]), notes, action(entry)]

    slowest = ([name(e), *wording.node_cells(profile, e)[1:]] for e in profile.nodes[: wording.LISTED_NODES])
    return join(
        line(tag("b", wording.headline(profile))),
        line(faint(wording.basis(profile))),
        bool(profile.passes)
        and [
            make_table((*wording.PASS_COLUMNS, "", ""), map(pass_row, profile.passes)),
            line(faint(wording.NOISE_NOTE)),
        ],
        map(line, wording.unmeasured(profile) if profile.overall else [wording.NO_STEPS]),
        bool(profile.nodes) and line(tag("b", wording.by_operator(profile))),
        (line(faint(text)) for text in wording.overhead(profile)),
        map(line, wording.insertions(profile)),
        bool(profile.nodes) and make_table(wording.NODE_COLUMNS, slowest),
    )


@to_html.register
def _profile(profile: Profile) -> str:
    slower = ", ".join(f'"{name}"' for name in wording.slower(profile))
    return tag(
        "div",
        profile_tables(profile, table),
        slower and line(prose(f"`.reject({slower})` takes the steps that slow the model out of the session.")),
        profile.costs.is_current and fold("The graph by time", coloured_graph(profile.costs), opened=True),
    )
