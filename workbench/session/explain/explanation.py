"""Defines the records that `Session.explain` returns: sites with their blockers, remedies and events."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from workbench import display
from workbench.check.verdict import Check
from workbench.graph.nodes import Node
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Pass
from workbench.rules.terms import formula
from workbench.session.history import Decision
from workbench.words import listed

#: A counterexample with more elements than this is left out of the JSON.
_LISTED_ELEMENTS = 4096
#: Inputs up to this size make no sound formula overflow in float32.
_ORDINARY = 40


class Status(enum.StrEnum):
    READY = "ready"
    BLOCKED = "blocked"


class Equivalence(enum.StrEnum):
    """Whether a site computes what its rule's pattern does."""

    SAME = "same"
    DIFFERENT = "different"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Move:
    """One decision of a remedy."""

    text: str
    decision: Decision
    proposal: Proposal
    #: Whether callers of the model would notice: an input is removed, or accepts fewer shapes.
    changes_interface: bool = False
    #: The operators that it makes the model compute a second time.
    copies: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Remedy:
    """Decisions that make a blocked site ready, or bring it closer to that."""

    moves: tuple[Move, ...]
    #: Why the site would still not be fused after them, or "" if it would.
    shortfall: str = ""

    @property
    def verified(self) -> bool:
        """Whether the decisions were tried, and the site was then ready and stayed so until its pass's turn."""
        return not self.shortfall

    @property
    def changes_interface(self) -> bool:
        return any(move.changes_interface for move in self.moves)

    @property
    def changes_numbers(self) -> bool:
        """Whether results may move by rounding."""
        return any(move.decision is Decision.ACCEPT and not move.proposal.exact for move in self.moves)

    @property
    def text(self) -> str:
        distinct = [text for text, _ in itertools.groupby(move.text for move in self.moves)]
        effects = {"changes the model's interface": self.changes_interface, "changes rounding": self.changes_numbers}
        notes = [note for note, holds in effects.items() if holds]
        if copied := list(dict.fromkeys(op for move in self.moves for op in move.copies)):
            notes.insert(0, f"computes {listed(copied)} twice")
        text = ", then ".join(distinct) + (f" (this {listed(notes)})" if notes else "")
        return f"{text}. {self.shortfall}" if self.shortfall else text


#: Makes the moves after which the matcher sees a site, and leaves them made. It returns them, and the finding then.
Preparation: TypeAlias = Callable[[], tuple[list[Move], Finding] | None]


@dataclass(frozen=True)
class Event:
    """What an earlier step did to a site."""

    step: int
    text: str


@dataclass(frozen=True, eq=False, repr=False)
class Site(display.Drawn):
    """One place where a pass fires, or nearly does."""

    owner: Pass
    finding: Finding
    #: The state of the model that it was found in.
    state: object
    remedy: Remedy | None = None
    events: tuple[Event, ...] = ()
    #: None for a pass that has no pattern.
    equivalence: Equivalence | None = None
    #: The comparison that the equivalence rests on. None where the nodes are the pattern, or other passes make them so.
    check: Check | None = None
    #: Whether the pass itself does not see the site in the graph as it is.
    hidden: bool = False
    prepare: Preparation | None = None
    shares_anchor: bool = False
    #: Whether its results fit the pattern only with constants that its nodes do not have.
    has_new_constants: bool = False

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
    def place(self) -> str:
        """The anchor's label, and also the root's where another site has the same anchor."""
        label = self.anchor.label if self.anchor else "the model"
        return f"{label} (up to {self.finding.nodes[-1].label})" if self.shares_anchor else label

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
    def is_only_too_large(self) -> bool:
        """Whether nothing but the growth of the file holds the pass back here."""
        return not self.hidden and [blocker.kind for blocker in self.blockers] == [Kind.SIZE]

    @property
    def diagnosis(self) -> str:
        """What is established about the site beyond its blockers, or "" if nothing is."""
        check, guard = self.check, next((blocker for blocker in self.blockers if blocker.source), None)
        difference = _difference(check) if check and self.equivalence is Equivalence.DIFFERENT else ""
        if self.equivalence is None or not self.blockers:
            return ""
        if not self.finding.distance:
            if guard:
                waived = f" Without it the result would change: {difference}." if difference else ""
                return f"The nodes match the pattern, and a guard holds the rule back.{waived}"
            if all(blocker.other_target and not blocker.opset for blocker in self.blockers):
                return "The nodes match the pattern, and only the target holds the rule back."
            return ""
        if difference:
            return f"This is a different computation: {difference}."
        if check and overflows(check):
            return f"The nodes agree with the pattern on ordinary inputs, and part where one overflows: {check.reason}."
        subject = "The nodes" if self.equivalence is Equivalence.SAME else "It is not known whether the nodes"
        return f"{subject} compute what the pattern does" + (f": {check.reason}." if check else ".")

    @property
    def advice(self) -> str:
        """The diagnosis, and the remedy or that there is none."""
        return " ".join(filter(None, (self.diagnosis, self.remedy_heading, self.remedy_text)))

    @property
    def remedy_heading(self) -> str:
        if self.remedy:
            return "Remedy (verified):" if self.remedy.verified else "Part of a remedy:"
        return "No remedy." if self.blockers else ""

    @property
    def remedy_text(self) -> str:
        if self.remedy or not self.blockers or self.equivalence is Equivalence.DIFFERENT:
            return self.remedy.text if self.remedy else ""
        if self.is_only_too_large:
            return "`waive` makes the step at this cost, and checks the result."
        if self.equivalence is Equivalence.SAME and self.check and not self.hidden:
            return "`waive` fires the rule anyway, and checks the result."
        return "Nothing that was tried makes the site ready."

    def to_json(self) -> dict[str, Any]:
        remedy = self.remedy and {
            "text": self.remedy.text,
            "verified": self.remedy.verified,
            "changes_interface": self.remedy.changes_interface,
            "changes_numbers": self.remedy.changes_numbers,
        }
        return {
            "pass": self.pass_name,
            "status": str(self.status),
            "nodes": list(self.nodes),
            "equivalence": self.equivalence and str(self.equivalence),
            "check": self.check and _check_json(self.check),
            "blockers": [blocker.to_json() | {"remedy": remedy} for blocker in self.blockers],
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
    #: For each pass that was asked about and has no site, what the search has established.
    absences: dict[str, str] = field(default_factory=dict)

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
        return list(dict.fromkeys([*self.asked, *(s.pass_name for s in (*self.blocked, *self.ready)), *self.events]))

    def headline(self, pass_name: str) -> str:
        sites = [site for site in self.sites if site.pass_name == pass_name]
        blocked = sum(bool(site.blockers) for site in sites)
        if not sites:
            return f"{pass_name}: {self.absences.get(pass_name, 'no site')}"
        return f"{pass_name}: {len(sites) - blocked} ready, {blocked} blocked"

    def groups(self, pass_name: str) -> list[list[Site]]:
        """Group a pass's blocked sites by their blockers, so that 48 similar layers make one entry."""
        groups: dict[object, list[Site]] = {}
        for site in self.blocked:
            if site.pass_name == pass_name:
                key = *map(_grouping_key, site.blockers), site.equivalence, site.remedy_heading
                groups.setdefault(key, []).append(site)
        return list(groups.values())

    def to_json(self) -> dict[str, Any]:
        events = [{"pass": name, "step": e.step, "text": e.text} for name, found in self.events.items() for e in found]
        return {"sites": [site.to_json() for site in self.sites], "events": events, "absences": self.absences}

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
    return (*where, blocker.source or (blocker.expected if blocker.kind is not Kind.WIRING else ""))


def overflows(check: Check) -> bool:
    """Return True if a check failed only after other inputs had agreed, and where one side is NaN or infinite."""
    numbers = (n for output in check.outputs if not output.agrees for n in (output.expected, output.found))
    data = (np.asarray(each) for each in (check.counterexample or {}).values())
    is_extreme = any(each.dtype.kind == "f" and not 1e-12 < np.abs(each).max(initial=0) < _ORDINARY for each in data)
    return (
        check.runs > 2
        and is_extreme
        and any(isinstance(n, float | np.floating) and not math.isfinite(n) for n in numbers)
    )


def _difference(check: Check) -> str:
    """Return a failure's reason, with the input's element at the same place if the result has one for each."""
    worst = next(output for output in check.outputs if not output.agrees)
    inputs = [(name, data) for name, data in (check.counterexample or {}).items() if np.ndim(data) == len(worst.index)]
    if len(inputs) != 1 or not worst.index or any(i >= n for i, n in zip(worst.index, inputs[0][1].shape)):
        return check.reason
    return f"{check.reason}, where {inputs[0][0]!r} is {formula(inputs[0][1][worst.index].item())}"


def _check_json(check: Check) -> dict[str, Any]:
    arrays = {name: data for name, data in (check.counterexample or {}).items() if isinstance(data, np.ndarray)}
    is_small = sum(data.size for data in arrays.values()) <= _LISTED_ELEMENTS
    is_finite = all(data.dtype.kind != "f" or np.isfinite(data).all() for data in arrays.values())
    inputs = {name: data.tolist() for name, data in arrays.items()} if arrays and is_small and is_finite else None
    error = check.error if math.isfinite(check.error or 0) else None
    return {"verdict": str(check.verdict), "reason": check.reason, "error": error, "counterexample": inputs}
