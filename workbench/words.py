"""Phrases that messages and views share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence


def did_you_mean(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence, with a space in front, that suggests the nearest known name; nothing if none is near."""
    spelled = {other.lower(): other for other in sorted(known)}
    nearest = difflib.get_close_matches(name.lower(), spelled, 1, likeness)
    return f" Did you mean {spelled[nearest[0]]!r}?" if nearest else ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' if number != 1 else ''}"


def some(items: Sequence[str], limit: int = 3) -> str:
    """The first few, and how many more there are."""
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def exchange(old: str, new: str) -> str:
    """What goes and what comes; nothing where neither is anything."""
    if old and new:
        return f"{old} → {new}"
    return f"remove {old}" if old else f"add {new}" if new else ""
