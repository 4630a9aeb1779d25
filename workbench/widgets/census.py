"""Counts the pending sites a little at a time. On a large model all at once would keep a click waiting for seconds."""

from __future__ import annotations

import time
from dataclasses import dataclass

from workbench.rules.sites import Proposal
from workbench.session.agenda import Agenda

_SLICE = 0.04


@dataclass(frozen=True)
class Census:
    #: The pending proposals that are known so far, by the order of passes and then of nodes.
    proposals: list[Proposal]
    complete: bool


def advance(agenda: Agenda, seconds: float = _SLICE) -> bool:
    """Look at sites until the time is up. True once none is left to look at."""
    deadline = time.monotonic() + seconds
    agenda._catch_up()
    context = agenda.context
    for queue in agenda._queues:
        if queue.reset:
            queue.refill(agenda.model)
        for key in sorted(queue.unseen):
            agenda._look(queue, key, context)
            if time.monotonic() > deadline:
                return False
    return True


def census(agenda: Agenda) -> Census:
    if advance(agenda):
        return Census(list(agenda.all()), True)
    known: list[Proposal] = []
    for queue in agenda._queues:
        ready = (found for found in queue.ready.values() if found.anchor is None or found.anchor.alive)
        known += sorted(ready, key=lambda found: found.anchor.order if found.anchor else ())
    return Census(known, False)
