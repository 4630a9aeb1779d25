"""Shows an attempt as a list of comparisons. Choosing one draws the pattern beside the graph as they were then."""

from __future__ import annotations

import secrets

from workbench.render.html.inline import GREEN, GREY, RED, faint, image, line
from workbench.render.html.static import to_html
from workbench.render.markup import Child, tag
from workbench.render.pictures.patterns import SiteScenes, comparison_scenes
from workbench.render.pictures.svg import aligned_svg, to_svg
from workbench.render.text.attempts import closing_lines, comparison_text
from workbench.rules.tracing import Comparison, Outcome
from workbench.session.explain.attempt import Attempt

#: Each picture is a file of its own in the notebook, so only this many comparisons get one.
_DRAWN = 60
_HEIGHT = 560
_SIGNS = {Outcome.YES: ("✓", GREEN), Outcome.NO: ("✕", RED), Outcome.BACK: ("↩", GREY)}


def _picture(number: int, comparison: Comparison, scenes: SiteScenes) -> Child:
    if scenes.pattern is None:
        svg = to_svg(scenes.graph)
    else:
        svg = aligned_svg((scenes.pattern, scenes.graph), ("Pattern", "Graph"), ())
    bound = ", ".join(f"{name} = {value}" for name, value in comparison.bindings.items())
    # Where a viewer strips the position, the picture opens below its line.
    place = "position:absolute;top:0;right:0;bottom:0;width:52%;overflow:auto"
    caption = line(tag("b", f"After {number}. "), faint(bound or "Nothing is bound."))
    return tag("div", caption, image(svg, f"After comparison {number}"), style=place)


def _row(number: int, comparison: Comparison) -> Child:
    sign, colour = _SIGNS[comparison.outcome]
    text = tag("span", comparison_text(comparison), style=f"margin-left:{4 + 10 * comparison.depth}px")
    return faint(f"{number}. "), tag("b", sign, title=comparison.outcome, style=f"color:{colour}"), text


@to_html.register
def _attempt(attempt: Attempt) -> str:
    comparisons, group, rows = attempt.comparisons, f"attempt-{secrets.token_hex(4)}", list[Child]()
    is_there = all(node.alive for each in comparisons for node in (*each.matched, each.at) if node)
    first_drawn = max(len(comparisons) - _DRAWN, 0) if is_there else len(comparisons)
    scenes = comparison_scenes(attempt.pattern, comparisons) if is_there else None
    furthest = max(range(len(comparisons)), key=lambda n: (len(comparisons[n].matched), n), default=0)
    for index, comparison in enumerate(comparisons):
        row, scene = _row(index + 1, comparison), scenes and next(scenes)
        if scene is None or index < first_drawn:
            rows.append(tag("div", row, style="margin:2px 0 2px 14px"))
            continue
        summary = tag("summary", row, style="cursor:pointer;display:list-item")
        is_open = index == max(furthest, first_drawn)
        picture = _picture(index + 1, comparison, scene)  # type: ignore[arg-type]
        rows.append(tag("details", summary, picture, name=group, open=is_open, style="margin:2px 0"))
    hint = "Choose a line to see it drawn." + f" Only the last {_DRAWN} are." * bool(first_drawn)
    steps = tag("div", rows, style=f"width:46%;height:{_HEIGHT}px;overflow:auto;font-size:12px;overflow-wrap:anywhere")
    return tag(
        "div",
        line(tag("b", attempt.pass_name), " at ", tag("code", attempt.at.label), ". ", attempt.opening),
        is_there and line(faint(hint)),
        tag("div", steps, style="position:relative") if is_there else rows,
        (tag("div", text, style="white-space:pre-wrap") for text in closing_lines(attempt)),
    )
