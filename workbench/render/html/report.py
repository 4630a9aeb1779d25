"""Builds the report of a session: one HTML file that needs neither Python nor a network."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from workbench.errors import WorkbenchError
from workbench.ort.profiling.costs import Measure
from workbench.ort.profiling.measuring import costs_of, known_costs
from workbench.ort.profiling.profiler import known_profile
from workbench.render.html.costs import cost_details
from workbench.render.html.legend import change_legend, legend, scale_legend
from workbench.render.html.plots import error_plot, node_plot, operator_table
from workbench.render.html.profiles import profile_tables
from workbench.render.html.site_details import site_details
from workbench.render.html.verdicts import baseline_of, check_section, step_pill, step_sections
from workbench.render.markup import Child, Markup, asset, grid, join, prose, tag
from workbench.render.pictures.heat import cost_scenes
from workbench.render.pictures.records import proposal_svgs, site_svg
from workbench.render.pictures.scene import Mark
from workbench.render.pictures.svg import to_svg
from workbench.render.text.attempts import closing_lines, comparison_text
from workbench.render.text.held_back import held_back_in_python
from workbench.session.engine import Engine
from workbench.session.explain.attempt import attempt_at
from workbench.session.explain.explanation import Site
from workbench.session.history import Decision, Step
from workbench.session.session import Session, engine_of
from workbench.words import count, sizes, some

#: The most bytes of pictures for steps, and separately for blocked sites. Pages past the limit have only text.
_BUDGET = 2_000_000
_LISTED = 200
#: Finding near misses takes milliseconds per node. Above this many nodes, the report lists only the blocked sites that
#: match a pattern in full.
_SEARCHED = 5000
#: Above `_SEARCHED` nodes or this many bytes of weights, time and error are shown only if they were measured before.
_MEASURED_BYTES = 500_000_000


def _group_similar(steps: Sequence[Step]) -> list[list[Step]]:
    """Group the steps that have the same pass, outcome and verdict, and remove and add the same operators."""
    groups: dict[Hashable, list[Step]] = {}
    for step in steps:
        patch = step.proposal.patch
        ops = [tuple(sorted(n.op for n in nodes if n.op != "Constant")) for nodes in (patch.deleted, patch.created)]
        groups.setdefault((step.pass_name, step.outcome, step.check.verdict, *ops), []).append(step)
    return list(groups.values())


def _page(key: str, entry: Child, *content: Child) -> tuple[Markup, Markup]:
    return tag("a.wb-row", entry, href=f"#{key}"), tag("article", content, id=key)


def _step_row(step: Step) -> list[Child]:
    error, anchor = step.check.error, step.proposal.anchor
    place = tag("code", anchor.label if anchor else "(model)")
    return [step.number, place, step_pill(step), "" if error is None else f"{error:.2g}", f"{step.node_count:,}"]


def _step_pages(engine: Engine) -> list[tuple[Markup, Markup]]:
    pages, spent = [], 0
    docs = {name: owner.summary for name, owner in engine.explainer.known_passes.items()}
    with engine.history.restoring_position():
        for steps in _group_similar(engine.history.steps):
            first, pictures = steps[0], join()
            if spent < _BUDGET and first.decision is not Decision.RETARGET:
                engine.history.goto(first.number)
                sides = zip(("Before", "After"), proposal_svgs(first.proposal, standalone=False))
                figures = (tag("figure", tag("figcaption", name), svg) for name, svg in sides)
                pictures = join(tag("div.wb-sides", figures), change_legend())
                spent += len(pictures)
            times = bool(steps[1:]) and tag("span.wb-count", f"×{len(steps)}")
            summary = tag("span.wb-grow", tag("b", first.pass_name), tag("small", first.proposal.summary))
            rows = grid(("Step", "At", "Check", "Error", "Nodes after"), map(_step_row, steps[:_LISTED]))
            pages.append(
                _page(
                    f"step-{first.number}",
                    [tag("span.wb-index", first.number), summary, times, step_pill(first)],
                    tag("h2", f"Step {first.number}, {first.outcome}: {first.pass_name}"),
                    tag("p", prose(docs.get(first.pass_name, "")), " ", tag("b", first.proposal.summary_with_bytes)),
                    pictures,
                    first.decision is Decision.ACCEPT
                    and step_sections(first, baseline_of(first, engine.history.steps)),
                    bool(steps[1:]) and [tag("h4", f"{len(steps):,} steps like this one"), rows],
                    len(steps) > _LISTED and tag("p.wb-faint", f"and {len(steps) - _LISTED:,} more"),
                )
            )
    return pages


def _attempt(engine: Engine, site: Site) -> Child:
    if site.anchor is None or site.owner.whole_model:
        return None
    attempt = attempt_at(engine.agenda, site.owner, site.anchor)
    rows = ((n, each.outcome, comparison_text(each)) for n, each in enumerate(attempt.comparisons, 1))
    body = [tag("p", attempt.opening), grid((), rows), [tag("p", text) for text in closing_lines(attempt)]]
    return tag("details.wb-source", tag("summary", "The attempt, comparison by comparison"), body)


def _held_back(engine: Engine) -> Child:
    rows = [(row.pass_name, prose(row.text)) for row in held_back_in_python(engine)]
    return bool(rows) and [tag("h4", "Held back"), grid((), rows)]


def _blocked_pages(engine: Engine) -> Iterator[tuple[Markup, Markup]]:
    thorough = engine.model.node_count <= _SEARCHED
    explanation, spent = engine.explainer.explain(remedied=False) if thorough else engine.explainer.held_back(), 0
    for number, sites in enumerate((g for name in explanation.pass_names for g in explanation.groups(name)), 1):
        first = engine.explainer.with_remedy(sites[0])
        picture = site_svg(first.finding, standalone=False) if spent < _BUDGET else ""
        spent += len(picture)
        kinds = ", ".join(dict.fromkeys(blocker.kind for blocker in first.blockers))
        places = [site.place for site in sites if site.anchor]
        yield _page(
            f"blocked-{number}",
            [tag("span.wb-grow", tag("b", first.pass_name), tag("small", kinds)), tag("span.wb-count", len(sites))],
            tag("h2", f"{first.pass_name}: {count(len(sites), 'site')} blocked"),
            site_details(first),
            picture and [tag("div.wb-sides", tag("figure", picture)), legend(Mark.MATCHED, Mark.BLOCKED, Mark.CONTEXT)],
            bool(places) and tag("p.wb-faint", "At ", some(places, _LISTED)),
            _attempt(engine, first),
        )


def _cost_page(engine: Engine, measure: Measure) -> tuple[Markup, Markup]:
    title, content = f"The graph by {measure.noun}", list[Child]()
    is_quick = engine.model.node_count <= _SEARCHED and costs_of(engine, Measure.BYTES).total <= _MEASURED_BYTES
    try:
        if not (measure in known_costs(engine) or measure is Measure.BYTES or (engine.checker and is_quick)):
            why = "the model is large" if engine.checker else "the check is off"
            raise WorkbenchError(f"It was not measured, as {why}. Call `to_svg({str(measure)!r})` before saving.")
        costs = costs_of(engine, measure)
    except WorkbenchError as error:
        content.append(tag("p", prose(str(error))))
    else:
        for caption, scene in cost_scenes(costs).items():
            key = scale_legend(scene.scale) if scene.scale else None
            content.append(tag("figure", tag("figcaption", caption), key, to_svg(scene, standalone=False)))
        content = [tag("div.wb-sides", content), cost_details(costs, grid)]
    return _page(f"by-{measure}", tag("b.wb-grow", measure.noun.capitalize()), tag("h2", title), content)


def _cost_pages(session: Session) -> Iterator[tuple[Markup, Markup]]:
    if profile := known_profile(session):
        yield _page("profile", tag("b.wb-grow", "Profile"), tag("h2", "Profile"), profile_tables(profile, grid))
    yield from (_cost_page(engine_of(session), measure) for measure in Measure)


def to_report(session: Session) -> str:
    engine = engine_of(session)
    with engine.lock:
        steps = session.history
        nodes = f"{session.nodes_before:,} → {session.node_count:,} nodes in {count(len(steps), 'step')}"
        summary = _page(
            "summary",
            tag("b.wb-grow", "Summary"),
            tag("h2", nodes),
            tag("p", f"Constants: {sizes(session.bytes_before, session.byte_count)}"),
            engine.forced_warning and tag("p", tag("b", engine.forced_warning)),
            check_section("The model against the original", session.check()),
            _held_back(engine),
            tag("div.wb-plots", node_plot(session.nodes_before, steps, len(steps)), error_plot(steps, len(steps))),
            operator_table(engine.model),
            session.node_count > _SEARCHED
            and tag("p.wb-faint", prose("In a model this large, near misses are left out. Use `workbench explain`.")),
        )
        sections = {"": [summary], "Steps": _step_pages(engine), "Blocked sites": list(_blocked_pages(engine))}
        sections["Costs"] = list(_cost_pages(session))
    entries = ([name and tag("h4", name), [entry for entry, _ in pages]] for name, pages in sections.items() if pages)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{session.name}: {nodes}"),
        tag("style", map(asset, ("colours.css", "picture.css", "page.css", "report.css"))),
    )
    body = tag(
        "body.wb-app",
        tag("nav", tag("h1", session.name), tag("p.wb-faint", "← and → go through the pages."), entries),
        tag("main", (page for pages in sections.values() for _, page in pages)),
        tag("script", asset("report.js")),
    )
    return "<!doctype html>\n" + tag("html", head, body, lang="en")
