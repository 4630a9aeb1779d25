"""Shows the results of `diff` and `runtime` as aligned text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from workbench.check.verdict import Verdict
from workbench.compare.diff import Diff
from workbench.compare.operator_counts import listed
from workbench.compare.regions import Region
from workbench.ort.results import Cause, Repair, RuntimeReport
from workbench.ort.transformers import LOADING
from workbench.ort.unfused import ATTENTION_OPSET, Unfused
from workbench.render.text import numerics
from workbench.render.text.records import printable, table, to_text
from workbench.words import count

_GROUPS = 20


def group_by_summary(regions: Sequence[Region]) -> list[list[Region]]:
    """Group the regions that have the same summary, such as those of repeated layers."""
    groups: dict[str, list[Region]] = {}
    for region in regions:
        groups.setdefault(region.summary, []).append(region)
    return list(groups.values())


def by_pattern(sites: Sequence[Unfused]) -> list[list[Unfused]]:
    """Group the sites that have the same pattern and cause."""
    groups: dict[tuple[str, str], list[Unfused]] = {}
    for site in sites:
        groups.setdefault((site.pattern, site.cause), []).append(site)
    return list(groups.values())


def site_advice(site: Unfused, searched: bool) -> str:
    """Say what keeps a site from being fused and, for attention that no repair reaches, what else fuses it."""
    cause = site.cause and f"{site.cause[0].upper()}{site.cause[1:]}."
    if site.pattern != "attention" or not (cause or searched):
        return cause
    standard = f", or with opset={ATTENTION_OPSET}" if site.has_operator else ""
    way_out = f'To fuse it beforehand, try a session with target="onnxruntime"{standard}.'
    return f"{cause or 'No spelling that was tried made onnxruntime fuse it.'} {way_out}"


def places(names: Sequence[str]) -> str:
    return f"at {names[0]}" + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")


def diff_headline(diff: Diff) -> str:
    graphs = f"{count(len(diff.regions), 'region')} changed" if diff.regions else "the graphs are the same"
    return f"{diff.nodes_before:,} → {diff.nodes_after:,} nodes; {graphs}."


def runtime_headline(report: RuntimeReport) -> str:
    after = "no optimised model" if report.nodes_after is None else count(report.nodes_after, "node")
    where = f"onnxruntime {report.version}, level {report.level}, {report.provider}"
    return f"{where}: {report.nodes_before:,} → {after}."


def culprit_advice(report: RuntimeReport) -> str:
    if LOADING in report.culprits:
        return "The check fails even with every optional transformer turned off."
    names = list(report.culprits)
    return f"The check fails because of {' and '.join(names)}. Give InferenceSession disabled_optimizers={names!r}."


def was_searched_in_vain(report: RuntimeReport) -> bool:
    return report.repair is not None and report.repair.finished and not report.repair.causes


def cause_summary(cause: Cause) -> str:
    steps, effect = count(len(cause.steps), "step"), cause.effect and f": {cause.effect}"
    if cause.nodes_before is None or cause.nodes_after is None:
        return steps
    return f"{steps}; {cause.nodes_before:,} → {cause.nodes_after:,} nodes{effect}"


def search_summary(repair: Repair) -> str:
    ended = "" if repair.finished else ", until the time ran out (a larger budget goes further)"
    aim = (
        "keeps onnxruntime from breaking the model"
        if repair.check.verdict is Verdict.FAIL
        else "makes onnxruntime fuse more"
    )
    found = count(len(repair.causes), "cause") if repair.causes else f"nothing that {aim}"
    return f"The search found {found} in {count(repair.experiments, 'experiment')}{ended}."


def latency_text(repair: Repair) -> str:
    mended = any(cause.mends for cause in repair.causes) or repair.check.verdict is Verdict.FAIL
    why = "the optimizer breaks the original" if mended else "the model does not run"
    return f"Latency: {repair.latency or f'not measured, since {why}'}"


def _unfused(sites: Sequence[Unfused], title: str, searched: bool) -> Iterator[str]:
    groups = by_pattern(sites)
    rows = [(g[0].pattern, count(len(g), "site"), places([site.at for site in g])) for g in groups]
    yield f"{title}:" if rows else f"{title}: none of the patterns that the workbench knows"
    for row, group in zip(table(rows, "  "), groups):
        yield row
        if advice := site_advice(group[0], searched):
            yield f"    {advice}"


@to_text.register
def _diff(diff: Diff) -> str:
    groups = group_by_summary(diff.regions)
    rows = [(f"{len(g)} x", g[0].summary, places([region.place for region in g])) for g in groups[:_GROUPS]]
    lines = [diff_headline(diff), *table(rows, "  ")]
    if len(groups) > _GROUPS:
        lines.append(f"  and {count(sum(map(len, groups[_GROUPS:])), 'other region')}")
    lines.append("Interface:" if diff.interface else "Interface: the same")
    lines += [f"  {c.text}" if c.breaking else f"  {c.text} (callers are not affected)" for c in diff.interface]
    lines.append(f"Outputs: {diff.check!r}")
    if diff.first_difference:
        lines.append(f"First value that differs: {diff.first_difference}")
    lines += numerics.overflow_lines(diff.overflow_survey)
    if numerics.shows_errors(diff):
        lines += numerics.error_lines(diff.error_survey)
    return printable("\n".join(lines))


@to_text.register
def _repair(repair: Repair) -> str:
    lines = [search_summary(repair)]
    for cause in repair.causes:
        lines += [f"  {cause.text}.", f"    {cause_summary(cause)}"]
    lines += [f"  Not kept: {text}" for text in repair.refused]
    if repair.causes:
        lines.append(
            f"onnxruntime now leaves {count(repair.nodes_after, 'node')}: {listed(Counter(repair.operators))}."
        )
        lines += _unfused(repair.unfused, "Still unfused", repair.finished)
        lines.append(f"Repaired and optimised, against the original: {repair.check!r}")
        lines.append(latency_text(repair))
    if repair.tried and (repair.unfused or not repair.causes):
        lines += ["The search tested whether onnxruntime fuses more when:", *(f"  {text}" for text in repair.tried)]
    return printable("\n".join(lines))


@to_text.register
def _runtime(report: RuntimeReport) -> str:
    rows = [(t.transformer, f"{t.nodes_before:,} → {t.nodes_after:,}", t.summary) for t in report.timeline]
    lines = [runtime_headline(report), *table(rows, "  "), f"Against the unoptimised run: {report.check!r}"]
    if report.culprits:
        lines.append(culprit_advice(report))
    lines += (
        _unfused(report.unfused, "Left unfused", was_searched_in_vain(report)) if report.nodes_after is not None else []
    )
    return "\n".join([printable("\n".join(lines)), *([to_text(report.repair)] if report.repair else [])])
