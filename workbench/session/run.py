"""Defines the result of a run: its steps, its check, and why it stopped."""

from __future__ import annotations

import enum
from dataclasses import KW_ONLY, dataclass, field

from workbench import display
from workbench.check.verdict import Check
from workbench.session.explain.explanation import Explanation
from workbench.session.history import Step
from workbench.session.trace.decisions import Recorded


class Stop(enum.StrEnum):
    """Why a run stopped."""

    DONE = "nothing is left"
    FAILURE = "a check failed"
    BREAKPOINT = "it reached a breakpoint"
    ASKED = "it was asked to"
    END_OF_TRACE = "the trace ends there"


@dataclass(frozen=True, repr=False)
class Run:
    """What one call of `Session.run` did, and why it stopped."""

    steps: tuple[Step, ...]
    #: The check of the resulting model against the original.
    check: Check
    nodes_before: int
    nodes_after: int
    stopped: Stop
    #: The sites that match but are blocked, where the run went on until nothing was left.
    held_back: Explanation = field(default=Explanation(()), compare=False)
    #: The kept decisions whose sites have not come up. A later run makes them.
    waiting: tuple[Recorded, ...] = ()
    #: The undone steps that `keep_later` could not keep, as they were forced or their pass is off.
    dropped: tuple[Recorded, ...] = ()
    _: KW_ONLY
    #: The bytes of the model's constants.
    bytes_before: int
    bytes_after: int

    def __repr__(self) -> str:
        return display.text(self)
