"""Phrases that messages and views share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence


def did_you_mean(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence, with a space in front, that suggests the nearest known name; nothing if none is near."""
    return "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, known, 1, likeness))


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
