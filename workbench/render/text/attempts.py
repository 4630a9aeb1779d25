"""Shows an attempt as text, one comparison to a line."""

from __future__ import annotations

from pathlib import PurePath

from workbench.render.text.records import printable, to_text
from workbench.rules.tracing import Comparison, outline
from workbench.session.explain.attempt import Attempt

_OTHERS = 5


def comparison_text(comparison: Comparison) -> str:
    return comparison.text + (f" ({PurePath(comparison.source).name})" if comparison.source else "")


def closing_lines(attempt: Attempt) -> list[str]:
    """Return the result, how the nearest miss differs if there is no match, and the other tries."""
    is_miss = attempt.finding is not None and attempt.finding.distance
    lines = [attempt.result + " The nearest miss has these blockers:" * bool(is_miss)]
    lines += [f"  {blocker.kind} at {blocker.message}" for blocker in attempt.blockers if is_miss]
    if others := attempt.others:
        lines += ["Other tries:", *(f"  {text}" for text in others[:_OTHERS])]
        lines += [f"  and {len(others) - _OTHERS} more that got no further"] * (len(others) > _OTHERS)
    return lines


@to_text.register
def _attempt(attempt: Attempt) -> str:
    lines = [f"{attempt.pass_name} at {attempt.at.label}", attempt.opening]
    lines += [] if attempt.pattern is None else [f"Pattern: {outline(attempt.pattern, 160)}"]
    for number, each in enumerate(attempt.comparisons, 1):
        lines.append(f"{number:>4}  {each.outcome:<4}  {'  ' * each.depth}{comparison_text(each)}")
    return printable("\n".join([*lines, *closing_lines(attempt)]))
