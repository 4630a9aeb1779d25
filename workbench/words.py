"""Formats counts, lists and suggestions for messages and views."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence


def did_you_mean(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """Return a sentence, with a leading space, that suggests the nearest known name, or "" if none is near."""
    spelled = {other.lower(): other for other in sorted(known)}
    nearest = difflib.get_close_matches(name.lower(), spelled, 1, likeness)
    return f" Did you mean {spelled[nearest[0]]!r}?" if nearest else ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' if number != 1 else ''}"


def size(number: int) -> str:
    """Format a number of bytes: exactly below 10 kB, and otherwise in decimal units."""
    if number < 10_000:
        return count(number, "byte")
    for unit, name in ((1e3, "kB"), (1e6, "MB")):
        if round(number / unit, 1) < 1000:
            return f"{number / unit:.1f} {name}"
    return f"{number / 1e9:,.2f} GB"


def size_change(number: int) -> str:
    return f"{'+' if number > 0 else '−' if number else '±'}{size(abs(number))}"


def sizes(before: int, after: int) -> str:
    """Describe a change in bytes, and give the difference too, since rounding may hide it."""
    if before == after:
        return f"{size(before)}, unchanged"
    return f"{size(before)} → {size(after)} ({size_change(after - before)})"


def some(items: Sequence[str], limit: int = 3) -> str:
    """List the first few items, and say how many more there are."""
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def listed(items: Sequence[str], word: str = "and") -> str:
    """List all the items, with the word before the last."""
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def exchange(old: str, new: str) -> str:
    """Describe a change as "old → new", "remove old" or "add new". Return "" if both are empty."""
    if old and new:
        return f"{old} → {new}"
    return f"remove {old}" if old else f"add {new}" if new else ""
