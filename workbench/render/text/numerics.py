"""Words the added errors and the overflows that `diff` finds, and shows them as aligned text."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator

from workbench.check.verdict import Verdict
from workbench.compare.diff import Diff
from workbench.compare.numerics.errors import AddedError, ErrorSurvey
from workbench.compare.numerics.overflows import OverflowSurvey
from workbench.compare.regions import changes_precision
from workbench.render.text.records import table
from workbench.words import count, some

#: How many entries, and how many names of nodes, are shown at first.
SHOWN, _NAMED = 5, 6
ERROR_COLUMNS = ("added", "accumulated", "node", "operator", "")


def shows_errors(diff: Diff) -> bool:
    """Return True if the ranking is worth its time: the outputs may differ, or the precision has changed."""
    return bool(diff.regions) and (diff.check.verdict is not Verdict.PASS or changes_precision(diff.regions))


def percent(error: float | None) -> str:
    if error is None:
        return "not run"
    if math.isinf(error):
        return "inf or NaN"
    if 0 < error < 1e-5 or error >= 100:
        return f"{100 * error:.1e}%"
    return f"{100 * error:.2g}%" if error < 0.1 else f"{error:.0%}"


def error_row(entry: AddedError) -> tuple[str, ...]:
    notes = [f"{entry.factor:.3g} times the right result"] if entry.factor is not None else []
    if len(entry.nodes) > 1:
        notes.append(f"measured with {count(len(entry.nodes) - 1, 'other node')}")
    return percent(entry.error), percent(entry.accumulated), entry.node, entry.op, "; ".join(notes)


def error_headline(survey: ErrorSurvey) -> str:
    if not survey.measured:
        return "Added error: not measured"
    if not (ranked := survey.ranked):
        return f"Added error: none in the {count(len(survey.measured), 'value')} measured, on {survey.feeds}"
    median = percent(statistics.median(entry.error for entry in ranked))
    typical = f" ({len(ranked):,} add some; median {median})" if len(ranked) > SHOWN else ""
    return f"Error that each node adds to the first model's values, on {survey.feeds}{typical}"


def error_notes(survey: ErrorSurvey) -> Iterator[str]:
    first = next((entry for entry in survey.measured if entry.accumulated == math.inf), None)
    if first and first.error != math.inf:
        yield f"Run by itself, the second model first has a wrong inf or NaN at node {first.node}."
    yield from (f"Not measured: {gap}" for gap in survey.gaps)


def overflow_headline(survey: OverflowSurvey) -> str:
    """Return "" for a model without float16."""
    if not survey.feeds:
        return "Overflow in float16: not examined" if survey.gaps else ""
    if survey.overflows:
        return f"Out of the range of float16: {count(len(survey.overflows), 'value')}, on {survey.feeds}"
    return f"Overflow in float16: none {'in the nodes examined' if survey.gaps else 'seen'}, on {survey.feeds}"


def overflow_advice(survey: OverflowSurvey) -> str:
    if not survey.keep_in_float32:
        return ""
    against = f"the first model's, at a tolerance of {survey.tolerance:g}"
    if survey.is_verified:
        outcome = f"Run that way, the model was right on the same feeds: its outputs agreed with {against}."
    elif survey.is_cured:
        outcome = f"Run that way on the same feeds, these did no harm, but the outputs did not agree with {against}."
    else:
        outcome = "A run did not confirm that this is enough: an input, an output or a constant may need float32 too."
    names = some(survey.keep_in_float32, _NAMED)
    rest = " (all are in overflow_survey.keep_in_float32)" if len(survey.keep_in_float32) > _NAMED else ""
    return f"Keep in float32, with no Cast to float16 among them: {names}{rest}. {outcome}"


def overflow_notes(survey: OverflowSurvey) -> Iterator[str]:
    if survey.clamped:
        yield f"Out of range but masked or clamped, without effect: {some(list(map(repr, survey.clamped)))}"
    if survey.large_sums:
        yield f"A kernel that sums in float16 would overflow inside {some(survey.large_sums)}"
    yield from (f"Not examined: {gap}" for gap in survey.gaps)


def error_lines(survey: ErrorSurvey) -> Iterator[str]:
    rows = [error_row(entry) for entry in survey.ranked[:SHOWN]]
    yield error_headline(survey) + ":" * bool(rows)
    yield from table([ERROR_COLUMNS, *rows], "  ") if rows else ()
    yield from (f"  {note}" for note in error_notes(survey))


def overflow_lines(survey: OverflowSurvey) -> Iterator[str]:
    if headline := overflow_headline(survey):
        more = len(survey.overflows) - SHOWN
        entries = [*map(str, survey.overflows[:SHOWN]), f"and {more:,} more" if more > 0 else ""]
        yield headline + ":" * bool(survey.overflows)
        yield from (f"  {text}" for text in (*entries, overflow_advice(survey), *overflow_notes(survey)) if text)
