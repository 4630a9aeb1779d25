"""Shows the results of `diff` and `runtime` as self-contained HTML."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from workbench.compare.diff import Diff
from workbench.compare.operator_counts import listed
from workbench.compare.regions import Region
from workbench.graph.nodes import Node
from workbench.ort.results import Repair, RuntimeReport
from workbench.ort.transformers import Transformation
from workbench.ort.unfused import Unfused
from workbench.render.html.costs import added_error_graph
from workbench.render.html.inline import badge_and_reason, beside, faint, fold, image, line, table
from workbench.render.html.numerics import error_section, overflow_section
from workbench.render.html.static import to_html
from workbench.render.markup import Child, Markup, join, tag
from workbench.render.pictures.records import nodes_svg, proposal_svgs
from workbench.render.pictures.scene import Mark
from workbench.render.text import comparisons as wording
from workbench.render.text.numerics import changes_precision, shows_errors
from workbench.words import count

#: How many kinds of region are drawn, and how many more are listed.
_DRAWN, _LISTED = 6, 40
#: The most nodes that are drawn of one side of a region.
_NODES = 40


def _side(nodes: Sequence[Node], mark: Mark) -> Markup:
    return nodes_svg(nodes[-_NODES:], mark, context=len(nodes) <= _NODES)


def _pictures(region: Region) -> Markup:
    sides = (("Before", region.before, Mark.REMOVED), ("After", region.after, Mark.ADDED))
    cut = max(len(region.before), len(region.after)) > _NODES
    sizes = f"{len(region.before):,} before and {len(region.after):,} after"
    return join(
        beside(**{name: _side(nodes, mark) for name, nodes, mark in sides if nodes}),
        cut and line(faint(f"Only the last {_NODES} nodes are drawn, of {sizes}.")),
    )


def _regions(regions: Sequence[Region], drawn: int, opened: int) -> Iterator[Markup]:
    groups = wording.group_by_summary(regions)
    for number, group in enumerate(groups[:drawn]):
        head = join(group[0].summary, " ", faint(wording.places([region.place for region in group])))
        yield fold(head, _pictures(group[0]), opened=number < opened)
    if rest := groups[drawn : drawn + _LISTED]:
        rows = ((len(group), group[0].summary, group[0].place) for group in rest)
        head = join(count(sum(map(len, groups[drawn:])), "other region" if drawn else "changed region"))
        yield fold(head, table(("regions", "change", "first at"), rows))


def _worst_node(diff: Diff) -> Child:
    labels = diff.errors[0].nodes if diff.errors else ()
    nodes = [node for region in diff.regions for node in region.after if node.label in labels]
    title = "The node that adds the most"
    return bool(nodes) and fold(title, image(_side(nodes, Mark.CHANGED), title))


def _site_picture(site: Unfused) -> Markup:
    return image(nodes_svg(site.nodes, Mark.MATCHED), f"{site.pattern} at {site.at}")


def _sites(sites: Sequence[Unfused], title: str, searched: bool) -> Iterator[Markup]:
    yield line(tag("b", title), not sites and ": none of the patterns that the workbench knows")
    for group in wording.by_pattern(sites):
        head = join(f"{group[0].pattern}: {count(len(group), 'site')} ", faint(wording.places([s.at for s in group])))
        yield fold(head, _site_picture(group[0]))
        if advice := wording.site_advice(group[0], searched):
            yield line(advice)


def _heading(change: Transformation) -> Markup:
    counts = faint(f" {change.nodes_before:,} → {change.nodes_after:,} nodes: ")
    return join(tag("b", change.transformer), counts, change.summary)


@to_html.register
def _region(region: Region) -> str:
    return tag("div", line(region.summary, faint(" at ", region.place)), _pictures(region))


@to_html.register
def _unfused(site: Unfused) -> str:
    head, advice = (
        line(tag("b", site.pattern), " is left unfused", faint(" at ", site.at)),
        wording.site_advice(site, False),
    )
    return tag("div", head, bool(advice) and line(advice), _site_picture(site))


@to_html.register
def _transformation(change: Transformation) -> str:
    return tag("div", line(_heading(change)), _regions(change.regions, _DRAWN, 1))


@to_html.register
def _diff(diff: Diff) -> str:
    first, is_ranked = diff.first_difference, shows_errors(diff)
    # A conversion changes nearly every node in the same way, which is not worth a picture of each.
    is_converted = is_ranked and changes_precision(diff) and sum(len(r.after) for r in diff.regions) > _NODES
    # List the region with the first differing value first.
    regions = sorted(diff.regions, key=lambda r: not (first and any(node.label == first.nodes[0] for node in r.before)))
    changes = [
        line("Interface: ", tag("b", c.text) if c.breaking else [c.text, faint(" (callers are not affected)")])
        for c in diff.interface
    ]
    return tag(
        "div",
        line(tag("b", wording.diff_headline(diff))),
        line(badge_and_reason(diff.check)),
        first is not None and line("First value that differs: ", str(first)),
        changes or line(faint("The interface is the same.")),
        overflow_section(diff.overflow_survey),
        is_ranked and error_section(diff.error_survey),
        is_ranked and bool(diff.errors) and added_error_graph(diff.second, diff.error_survey),
        [_worst_node(diff), _regions(regions, 0, 0)] if is_converted else _regions(regions, _DRAWN, 2),
    )


@to_html.register
def _repair(repair: Repair) -> str:
    parts: list[Child] = [line(tag("b", wording.search_summary(repair)))]
    for number, cause in enumerate(repair.causes):
        head = join(tag("b", cause.text), " ", faint(wording.cause_summary(cause)))
        shown = next((step.proposal for step in cause.steps[::-1] if step.proposal.anchor), None)
        body = (
            beside(**dict(zip(("Before", "After"), proposal_svgs(shown)))) if shown else cause.steps[0].proposal.summary
        )
        parts.append(fold(head, body, opened=not number))
    parts += [line("Not kept: ", text) for text in repair.refused]
    if repair.causes:
        parts += [
            line(f"onnxruntime now leaves {count(repair.nodes_after, 'node')}: {listed(Counter(repair.operators))}."),
            line(badge_and_reason(repair.check), faint(" (repaired and optimised, against the original)")),
            repair.latency is not None and line(f"Latency: {repair.latency}"),
            _sites(repair.unfused, "Still unfused", repair.finished),
        ]
    tried = tag("ul", (tag("li", text) for text in repair.tried))
    return tag("div", parts, bool(repair.tried) and fold("What the search tried", tried, opened=not repair.causes))


@to_html.register
def _runtime(report: RuntimeReport) -> str:
    return tag(
        "div",
        line(tag("b", wording.runtime_headline(report))),
        (fold(_heading(change), _regions(change.regions, 1, 1)) for change in report.timeline),
        line(badge_and_reason(report.check), faint(" (optimizer on, against off)")),
        bool(report.culprits) and line(tag("b", wording.culprit_advice(report))),
        _sites(report.unfused, "Left unfused", wording.was_searched_in_vain(report))
        if report.nodes_after is not None
        else None,
        report.repair is not None and Markup(_repair(report.repair)),
    )
