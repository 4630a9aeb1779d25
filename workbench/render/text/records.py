"""Shows explanations and runs as aligned text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import singledispatch

from workbench.check.verdict import Verdict
from workbench.rules.blockers import Kind
from workbench.session.explain.explanation import Explanation, Site
from workbench.session.history import Decision, Step
from workbench.session.run import Run
from workbench.words import count, some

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


def _group(sites: Sequence[Site]) -> Iterator[str]:
    first = sites[0]
    places = [site.anchor.label for site in sites if site.anchor]
    yield f"  {count(len(sites), 'site')} blocked" + (f", at {some(places)}" if places else "")
    rows = [("", "kind", "node", "expected", "found")]
    rows += [(f"{n}.", b.kind, b.node, b.expected, b.found) for n, b in enumerate(first.blockers, 1)]
    yield from table(rows, "    ")
    yield f"    {first.advice_heading}{first.advice}"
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
    return lines + [f"{count(n, 'step')} unchecked: {reason}" for reason, n in unchecked.most_common(_LISTED)]


@to_text.register
def _run(run: Run) -> str:
    nodes = f"{run.nodes_before:,} → {run.nodes_after:,} nodes"
    head = f"{nodes} in {count(len(run.steps), 'step')}; stopped because {run.stopped}."
    return printable("\n".join([head, *steps_table(run.steps), f"Against the original: {run.check!r}"]))


def _lacks_only_the_opset(site: Site) -> bool:
    return len(site.blockers) == 1 and bool(site.blockers[0].opset)


def _blocked_rows(sites: Sequence[Site]) -> Iterator[str]:
    """Summarise one pass's blocked sites. Those that only the opset blocks get the option that unblocks them."""
    freed = [site for site in sites if _lacks_only_the_opset(site)]
    if freed:
        flags = f"--opset {max(site.blockers[0].opset or 0 for site in freed)}"
        if freed[0].blockers[0].other_target:
            flags += " or --target onnxruntime"
        yield f"{count(len(freed), 'site')} blocked by the opset; {flags} unblocks {'them' if freed[1:] else 'it'}"
    if others := [site for site in sites if not _lacks_only_the_opset(site)]:
        kinds = dict.fromkeys(blocker.kind for site in others for blocker in site.blockers)
        yield f"{count(len(others), 'site')} blocked ({', '.join(kinds)})"


def blocked_summary(explanation: Explanation) -> list[str]:
    """Return a line for each pass that has blocked sites, and the reason if the opset could not be raised."""
    blocked = explanation.blocked
    rows = [
        (name, text)
        for name in explanation.pass_names
        for text in _blocked_rows([site for site in blocked if site.pass_name == name])
    ]
    whole = (blocker for site in blocked if site.anchor is None for blocker in site.blockers)
    details = [f"The opset was not raised. {blocker.message}" for blocker in whole if blocker.kind is Kind.OPSET]
    return table(rows, "  ") + details
