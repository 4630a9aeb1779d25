"""Shows the added errors and the overflows that `diff` finds as self-contained HTML."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.compare.numerics.errors import ErrorSurvey
from workbench.compare.numerics.overflows import Overflow, OverflowSurvey
from workbench.render.html.depth_plot import depth_figure
from workbench.render.html.inline import faint, fold, line, table
from workbench.render.markup import Child, Markup, join, tag
from workbench.render.text import numerics as wording

#: The most rows that are listed, with those in the fold.
_LISTED = 50


def _table(head: Sequence[str], rows: Sequence[Sequence[Child]]) -> Markup:
    """Show the first rows, and fold the next ones away."""
    rest = rows[wording.SHOWN : _LISTED]
    return join(table(head, rows[: wording.SHOWN]), bool(rest) and fold(f"The next {len(rest)}", table(head, rest)))


def error_section(survey: ErrorSurvey) -> Markup:
    rows = [wording.error_row(entry) for entry in survey.ranked[:_LISTED]]
    is_deep = len({entry.depth for entry in survey.measured}) > 2
    return join(
        line(tag("b", wording.error_headline(survey))),
        bool(rows) and _table(wording.ERROR_COLUMNS, rows),
        bool(rows) and is_deep and depth_figure(survey),
        map(line, wording.error_notes(survey)),
    )


def _kind(entry: Overflow) -> str:
    return entry.kind if entry.stored is None else f"{entry.kind}, stored as {entry.stored:.3g}"


def overflow_section(survey: OverflowSurvey) -> Markup:
    headline, advice = wording.overflow_headline(survey), wording.overflow_advice(survey)
    rows = [
        (entry.value, entry.op, f"{entry.magnitude:.3g}", _kind(entry), entry.effect or "changed no result")
        for entry in survey.overflows[:_LISTED]
    ]
    return join(
        bool(headline) and line(tag("b", headline) if rows else faint(headline)),
        bool(rows) and _table(("value", "operator", "magnitude", "kind", "effect"), rows),
        bool(advice) and line(advice),
        (line(faint(note)) for note in wording.overflow_notes(survey)),
    )
