"""Defines the records that `Session.explain` returns: sites with their blockers, remedies and events."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from workbench import display
from workbench.graph.nodes import Node
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Pass
from workbench.session.history import Decision


class Status(enum.StrEnum):
    READY = "ready"
    BLOCKED = "blocked"


@dataclass(frozen=True)
class Move:
    """One decision of a remedy."""

    text: str
    decision: Decision
    proposal: Proposal


@dataclass(frozen=True, eq=False)
class Remedy:
    """Decisions that would make a blocked site ready. It is verified if the site was ready when they were tried."""

    moves: tuple[Move, ...]
    verified: bool
    #: Whether callers of the model would notice: an input is removed, or accepts fewer shapes.
    changes_interface: bool = False
    #: Whether results may move by rounding.
    changes_numbers: bool = False

    @property
    def text(self) -> str:
        distinct = [text for text, _ in itertools.groupby(move.text for move in self.moves)]
        effects = {"changes the model's interface": self.changes_interface, "changes rounding": self.changes_numbers}
        notes = [note for note, holds in effects.items() if holds]
        return ", then ".join(distinct) + (f" (this {' and '.join(notes)})" if notes else "")


@dataclass(frozen=True)
class Event:
    """What an earlier step did to a site."""

    step: int
    text: str


@dataclass(frozen=True, eq=False, repr=False)
class Site(display.Shown):
    """One place where a pass fires, or nearly does."""

    owner: Pass
    finding: Finding
    #: The state of the model that it was found in.
    state: object
    remedy: Remedy | None = None
    events: tuple[Event, ...] = ()

    @property
    def pass_name(self) -> str:
        return self.owner.name

    @property
    def status(self) -> Status:
        return Status.BLOCKED if self.finding.blockers else Status.READY

    @property
    def anchor(self) -> Node | None:
        return self.finding.anchor

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(node.label for node in self.finding.nodes)

    @property
    def blockers(self) -> tuple[Blocker, ...]:
        return self.finding.blockers

    @property
    def proposal(self) -> Proposal | None:
        return self.finding.proposal

    @property
    def advice(self) -> str:
        """The remedy in words, or why there is none."""
        if self.remedy or not self.blockers:
            return self.remedy.text if self.remedy else ""
        kinds = {blocker.kind for blocker in self.blockers}
        if kinds & {Kind.OPERATOR, Kind.WIRING, Kind.CONSTANT, Kind.NOT_CONSTANT, Kind.ATTRIBUTE, Kind.INTERPOSED}:
            return "This really is a different computation."
        return "Nothing that was tried makes the site ready."

    @property
    def advice_heading(self) -> str:
        return "Remedy (verified): " if self.remedy else "No remedy. "

    def to_json(self) -> dict[str, Any]:
        remedy = self.remedy and {
            "text": self.remedy.text,
            "verified": self.remedy.verified,
            "changes_interface": self.remedy.changes_interface,
            "changes_numbers": self.remedy.changes_numbers,
        }
        fields = ("kind", "node", "expected", "found", "message")
        return {
            "pass": self.pass_name,
            "status": str(self.status),
            "nodes": list(self.nodes),
            "blockers": [{name: str(getattr(b, name)) for name in fields} | {"remedy": remedy} for b in self.blockers],
            "events": [{"step": event.step, "text": event.text} for event in self.events],
        }

    def __repr__(self) -> str:
        where = f" at {self.anchor.label}" if self.anchor else ""
        return f"<Site {self.pass_name} {self.status}{where}: {list(self.blockers)}>"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(display.Shown):
    sites: tuple[Site, ...]
    #: The passes that were asked about by name.
    asked: tuple[str, ...] = ()
    #: The node or value that was asked about.
    at: str | None = None
    #: For each pass, what became of sites that are no longer there.
    events: dict[str, tuple[Event, ...]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Site]:
        return iter(self.sites)

    def __len__(self) -> int:
        return len(self.sites)

    def __getitem__(self, index: int) -> Site:
        return self.sites[index]

    @property
    def ready(self) -> list[Site]:
        return [site for site in self.sites if not site.blockers]

    @property
    def blocked(self) -> list[Site]:
        return [site for site in self.sites if site.blockers]

    @property
    def pass_names(self) -> list[str]:
        return list(dict.fromkeys([*self.asked, *(site.pass_name for site in self.sites), *self.events]))

    def headline(self, pass_name: str) -> str:
        sites = [site for site in self.sites if site.pass_name == pass_name]
        blocked = sum(bool(site.blockers) for site in sites)
        if not sites:
            return f"{pass_name}: nothing {f'at {self.at}' if self.at else 'in this graph'} looks like its pattern"
        return f"{pass_name}: {len(sites) - blocked} ready, {blocked} blocked"

    def groups(self, pass_name: str) -> list[list[Site]]:
        """Group a pass's blocked sites by their blockers, so that 48 similar layers make one entry."""
        groups: dict[object, list[Site]] = {}
        for site in self.blocked:
            if site.pass_name == pass_name:
                groups.setdefault((*map(_grouping_key, site.blockers), site.remedy is None), []).append(site)
        return list(groups.values())

    def to_json(self) -> dict[str, Any]:
        events = [{"pass": name, "step": e.step, "text": e.text} for name, found in self.events.items() for e in found]
        return {"sites": [site.to_json() for site in self.sites], "events": events}

    def __repr__(self) -> str:
        return display.text(self)


def _grouping_key(blocker: Blocker) -> tuple[object, ...]:
    """Return a key for a blocker that leaves out the names, which differ from layer to layer."""
    where = (blocker.kind, blocker.at and blocker.at.op, id(blocker.term))
    if blocker.kind is Kind.ESCAPES:
        value = blocker.value
        return *where, value and (bool(value.exits), *sorted({reader.op for reader in value.raw_readers.values()}))
    if blocker.kind in (Kind.CONSTANT, Kind.OPERATOR, Kind.ATTRIBUTE, Kind.DTYPE, Kind.OPSET, Kind.INTERPOSED):
        return (*where, blocker.expected, blocker.found)
    return (*where, blocker.expected if blocker.kind is not Kind.WIRING else "")
