"""Sums up the sites that match but are blocked, by their cause and by what would free them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from workbench.rules.blockers import Kind
from workbench.session.explain.explanation import Explanation, Site
from workbench.words import count, listed, size


class Row(NamedTuple):
    """The sites of one pass that have the same cause."""

    pass_name: str
    sites: int
    cause: str
    #: The options that free them, or "" if there are none.
    flags: str
    #: For sites that only their size holds back: the bytes that each would add, summed. Otherwise 0.
    bytes_change: int = 0

    @property
    def can_be_freed(self) -> bool:
        """Whether the user has a choice to make here: an option to give, or a cost to accept."""
        return bool(self.flags or self.bytes_change)

    @property
    def text(self) -> str:
        blocked = f"{count(self.sites, 'site')} blocked"
        if self.bytes_change:
            adds = "it would add" if self.sites == 1 else "they would add up to"
            return f"{blocked} by size; {adds} {size(self.bytes_change)}, and can be waived"
        if not self.flags:
            return f"{blocked} ({self.cause})"
        return f"{blocked} by {self.cause}; {'it needs' if self.sites == 1 else 'they need'} {self.flags}"


def held_back_rows(explanation: Explanation) -> list[Row]:
    groups: defaultdict[tuple[str, str, str], list[Site]] = defaultdict(list)
    for site in explanation.blocked:
        groups[site.pass_name, *_cause(site)].append(site)
    return [
        Row(name, len(sites), cause, flags, _bytes_change(sites) if cause == Kind.SIZE else 0)
        for (name, cause, flags), sites in groups.items()
    ]


def _bytes_change(sites: Sequence[Site]) -> int:
    return sum(blocker.bytes_change or 0 for site in sites for blocker in site.blockers)


def _cause(site: Site) -> tuple[str, str]:
    flags: dict[str, str] = {}
    for blocker in site.blockers:
        if blocker.overridable:
            flags["weights that are also inputs"] = "--freeze"
        elif blocker.opset:
            flags["the opset"] = f"--opset {blocker.opset}" + " or --target onnxruntime" * blocker.other_target
        elif blocker.other_target:
            flags["the target"] = "--target onnxruntime"
        else:
            return ", ".join(dict.fromkeys(blocker.kind for blocker in site.blockers)), ""
    return listed(list(flags)), " with ".join(flags.values())
