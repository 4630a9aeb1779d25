"""The display of a record where there is no widget."""

from functools import singledispatch


@singledispatch
def to_html(subject: object) -> str | None:
    """Self-contained HTML, or None for a record that is best shown as its text."""
    return None
