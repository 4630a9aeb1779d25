"""Sums up the sites that match but are blocked, by the options that would free them."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from workbench.session.explain.explanation import Explanation, Site
from workbench.words import count, listed


class Row(NamedTuple):
    """The sites of one pass that have the same cause."""

    pass_name: str
    sites: int
    cause: str
    #: The options that free them, or "" if there are none.
    flags: str

    @property
    def text(self) -> str:
        blocked = f"{count(self.sites, 'site')} blocked"
        if not self.flags:
            return f"{blocked} ({self.cause})"
        return f"{blocked} by {self.cause}; {'it needs' if self.sites == 1 else 'they need'} {self.flags}"


def held_back_rows(explanation: Explanation) -> list[Row]:
    tally = Counter((site.pass_name, *_cause(site)) for site in explanation.blocked)
    return [Row(name, sites, cause, flags) for (name, cause, flags), sites in tally.items()]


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
