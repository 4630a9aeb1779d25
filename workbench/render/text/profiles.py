"""Words a profile, and shows it as aligned text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from workbench.compare.operator_counts import listed
from workbench.ort.profiling.comparison import Comparison, Speed
from workbench.ort.profiling.profiler import Profile
from workbench.ort.profiling.records import NodeTime, PassTime
from workbench.render.labels import duration, share
from workbench.render.text.records import printable, table, to_text
from workbench.words import count, some

LISTED_NODES = 10
#: Up to this multiple of a run's time, the sum of the nodes' times needs no remark.
_MOSTLY_REAL = 1.3
PASS_COLUMNS = ("pass", "steps", "time with / without", "noise", "verdict")
NODE_COLUMNS = ("node", "operator", "time", "share", "runs as")
NOISE_NOTE = "A difference within the noise is called the same: this measurement could not have told it from none."
NOTHING_FIRED = "No pass has fired, so there is none to compare."


def _noise(timing: Comparison) -> str:
    return f"±{timing.noise:.0%}"


def headline(profile: Profile) -> str:
    overall = profile.overall
    if overall is None:
        return f"The nodes take {duration(profile.node_seconds)} a run, with the profiler on."
    verdict = "the same" if overall.verdict is Speed.SAME else overall.verdict
    times = f"{duration(overall.before)} as loaded, {duration(overall.after)} now"
    return f"{times}: {verdict}, at {overall.ratio:.2f} of the time with a noise of {_noise(overall)}."


def basis(profile: Profile) -> str:
    advice = " Times depend on the sizes, so give a feed like those that you deploy with."
    return profile.costs.basis + advice * (profile.is_feed_made_up and bool(profile.shapes))


def pass_cells(entry: PassTime) -> tuple[str, ...]:
    return entry.pass_name, f"{entry.steps:,}", f"{entry.ratio:.2f}", _noise(entry.timing), entry.verdict


def pass_notes(entry: PassTime) -> Iterator[str]:
    """Yield sentences on what onnxruntime does without the pass, and on the steps that depend on it."""
    old, new = listed(Counter(entry.runs_without)), listed(Counter(entry.runs_with))
    if fused := Counter(entry.fused_anyway):
        how_many = "all" if fused.total() == entry.steps else f"{fused.total():,}"
        sites = f"{how_many} of its {entry.steps:,} sites" if entry.steps > 1 else "its site"
        yield f"Without it, onnxruntime fuses {sites} by itself, into {some(list(fused))}."
    if entry.same_graph:
        yield "onnxruntime's optimizer arrives at the same graph either way."
    elif old and new:
        yield f"With it, onnxruntime runs {new} in place of {old}."
    elif old or new:
        yield f"With it, onnxruntime {'no longer' if old else 'also'} runs {old or new}."
    if entry.dependents:
        yield f"These depend on it, and are left out with it: {dependents(entry)}."


def dependents(entry: PassTime) -> str:
    return some([f"{count(number, 'step')} of {name}" for name, number in entry.dependents.items()], 6)


def node_cells(profile: Profile, entry: NodeTime) -> tuple[str, ...]:
    runs_as = listed(Counter(entry.kernels)) + (f" (for {len(entry.covers):,} nodes)" if entry.covers[1:] else "")
    part = share(entry.seconds, profile.node_seconds)
    return entry.node, entry.op, duration(entry.seconds), part, "" if runs_as == entry.op else runs_as


def by_operator(profile: Profile) -> str:
    totals: dict[str, float] = {}
    for entry in profile.nodes:
        totals[entry.op] = totals.get(entry.op, 0) + entry.seconds
    largest = sorted(totals, key=lambda op: -totals[op])
    return f"Time by operator: {some([f'{op} {share(totals[op], profile.node_seconds)}' for op in largest], 5)}."


def overhead(profile: Profile) -> list[str]:
    """Warn if the profiler's own cost is a good part of the nodes' times."""
    overall = profile.overall
    if overall is None or profile.node_seconds < _MOSTLY_REAL * overall.after:
        return []
    total = duration(profile.node_seconds)
    return [
        f"With the profiler on, the nodes add up to {total}. It adds to each, so small ones look slower than they are."
    ]


def insertions(profile: Profile) -> Iterator[str]:
    for entry in profile.inserted:
        cost = f"{duration(entry.seconds)}, {share(entry.seconds, profile.node_seconds)} of the time"
        yield f"onnxruntime inserts {listed(Counter(entry.operators))} ({cost}) {entry.reason}."


def unmeasured(profile: Profile) -> list[str]:
    return [f"{name} was not measured: {reason}." for name, reason in profile.unmeasured.items()]


def slower(profile: Profile) -> list[str]:
    """Return the passes worth rejecting. One that makes way for a slower pass may not be slow itself."""
    slow = {entry.pass_name: entry for entry in profile.passes if entry.verdict is Speed.SLOWER}
    return [name for name, entry in slow.items() if slow.keys().isdisjoint(entry.dependents)] or list(slow)


@to_text.register
def _profile(profile: Profile) -> str:
    lines = [f"{profile.name}: {headline(profile)}", basis(profile), ""]
    if profile.passes:
        head, *rows = table([PASS_COLUMNS, *map(pass_cells, profile.passes)], "  ")
        lines.append(head)
        for entry, row in zip(profile.passes, rows):
            lines += [row, *(f"      {note}" for note in pass_notes(entry))]
        lines.append(NOISE_NOTE)
    lines += unmeasured(profile) if profile.overall else [NOTHING_FIRED]
    if profile.nodes:
        lines += ["", by_operator(profile), *overhead(profile), *insertions(profile)]
        lines += table([NODE_COLUMNS, *(node_cells(profile, entry) for entry in profile.nodes[:LISTED_NODES])], "  ")
    return printable("\n".join(lines))
