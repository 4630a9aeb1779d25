"""Shows explanations and runs as aligned text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import singledispatch
from pathlib import PurePath

from workbench.check.verdict import Verdict
from workbench.rules.blockers import Blocker, Kind
from workbench.session.explain.explanation import Explanation, Site
from workbench.session.explain.held_back import held_back_rows
from workbench.session.history import Decision, Step
from workbench.session.run import Run
from workbench.words import count, sizes, some

_LISTED = 3


@singledispatch
def to_text(subject: object) -> str:
    return str(subject)


def printable(text: str) -> str:
    """Escape control characters, so that names in a model cannot send commands to a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths))).rstrip() for row in rows]


def short_source(blocker: Blocker) -> str:
    """Return the line that said no, without the folders of its file."""
    return PurePath(blocker.source or "").name


def _group(sites: Sequence[Site]) -> Iterator[str]:
    first = sites[0]
    places = [site.place for site in sites if site.anchor]
    yield f"  {count(len(sites), 'site')} blocked" + (f", at {some(places)}" if places else "")
    rows = [("", "kind", "node", "expected", "found")]
    rows += [(f"{n}.", b.kind, b.node, b.expected, b.found) for n, b in enumerate(first.blockers, 1)]
    yield from table(rows, "    ")
    yield from (f"    {n}. comes from {short_source(b)}" for n, b in enumerate(first.blockers, 1) if b.source)
    yield from [f"    {first.diagnosis}"] if first.diagnosis else []
    yield f"    {first.remedy_heading} {first.remedy_text}".rstrip()
    yield from (f"    {event.text}" for event in first.events)


@to_text.register
def _explanation(explanation: Explanation) -> str:
    lines = []
    for name in explanation.pass_names:
        if explanation.at is None or name in explanation.asked or name not in explanation.events:
            lines.append(explanation.headline(name))
        for sites in explanation.groups(name):
            lines += _group(sites)
        enabled = Counter(event for site in explanation.ready if site.pass_name == name for event in site.events)
        history = [f"{count(number, 'ready site')}: {event.text}" for event, number in enabled.items()]
        history += [event.text for event in explanation.events.get(name, ())]
        lines += [f"  {text}" for text in history[: 2 * _LISTED]]
        if len(history) > 2 * _LISTED:
            lines.append(f"  and {len(history) - 2 * _LISTED:,} more like these")
    return (
        printable("\n".join(lines))
        or f"No pass has a site {f'at {explanation.at}' if explanation.at else 'in this graph'}."
    )


def steps_table(steps: Iterable[Step]) -> list[str]:
    """List how often each pass fired and with which verdicts, then the failures and the reasons for `unchecked`."""
    accepted = [step for step in steps if step.decision is Decision.ACCEPT]
    tallies: dict[str, Counter[Verdict]] = {}
    for step in accepted:
        tallies.setdefault(step.pass_name, Counter())[step.check.verdict] += 1
    rows = [
        (name, count(tally.total(), "step"), ", ".join(f"{n:,} {v}" for v, n in tally.items()))
        for name, tally in tallies.items()
    ]
    lines = table(rows, "  ")
    failed = [step for step in accepted if step.check.verdict is Verdict.FAIL]
    lines += [
        f"Step {step.number} ({step.pass_name}) failed and was {step.outcome}: {step.check.reason}"
        for step in failed[:10]
    ]
    unchecked = Counter(step.check.reason for step in accepted if step.check.verdict is Verdict.UNCHECKED)
    lines += [f"and {count(len(failed) - 10, 'more step')} failed"] if failed[10:] else []
    lines += [f"{count(n, 'step')} unchecked: {reason}" for reason, n in unchecked.most_common(_LISTED)]
    others = sum(n for _, n in unchecked.most_common()[_LISTED:])
    return lines + ([f"{count(others, 'step')} unchecked for other reasons"] if others else [])


@to_text.register
def _run(run: Run) -> str:
    nodes = f"{run.nodes_before:,} → {run.nodes_after:,} nodes"
    head = f"{nodes} in {count(len(run.steps), 'step')}; stopped because {run.stopped}."
    held = table([(row.pass_name, row.text) for row in held_back_rows(run.held_back) if row.can_be_freed], "  ")
    lines = [head, *steps_table(run.steps), f"Constants: {sizes(run.bytes_before, run.bytes_after)}"]
    lines += [f"Against the original: {run.check!r}", *(["Held back:"] if held else [])]
    later = [f"Waits for its site: {each}" for each in run.waiting]
    later += [f"Dropped, as {'it was forced' if d.forced else 'its pass is off'}: {d}" for d in run.dropped]
    return printable("\n".join(lines + held + _unraised(run.held_back) + later))


def blocked_summary(explanation: Explanation) -> list[str]:
    """Return a line for each pass that has blocked sites, and the reason if the opset could not be raised."""
    return table([(row.pass_name, row.text) for row in held_back_rows(explanation)], "  ") + _unraised(explanation)


def _unraised(explanation: Explanation) -> list[str]:
    whole = (blocker for site in explanation.blocked if site.anchor is None for blocker in site.blockers)
    return [f"The opset was not raised. {blocker.message}" for blocker in whole if blocker.kind is Kind.OPSET]
