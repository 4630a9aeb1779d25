"""Runs two whole models on the same feeds. This runs in the worker, on numpy alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from workbench.check.tally import Tally
from workbench.check.tolerance import compare, identical
from workbench.check.variations import Feed
from workbench.check.verdict import Difference
from workbench.worker.execute import Compiled, Program, cause

_Run = Callable[[Feed], list[Any]]


class Runnable(Protocol):
    """A model that the worker can make ready to run."""

    def compiled(self) -> _Run: ...


@dataclass(frozen=True)
class ModelPair:
    first: Program
    second: Runnable
    #: The compared outputs, which come first on both sides. The first side's others are conditions of Ifs.
    names: tuple[str, ...]
    relative: float


@dataclass(frozen=True)
class Round:
    """What came of one feed."""

    differences: tuple[Difference, ...] = ()
    #: Why the first model, or else the second, did not run.
    first_error: str = ""
    second_error: str = ""
    conditions: tuple[bool, ...] = ()

    @property
    def failed(self) -> bool:
        return bool(self.second_error) or not all(difference.agrees for difference in self.differences)


def runs(program: Program, feed: Feed) -> bool:
    """Whether the program runs on this feed. It raises where the program does not even load."""
    compiled = Compiled(program)
    try:
        compiled(feed)
    except Exception:
        return False
    return True


def play(contest: ModelPair, feeds: Sequence[Feed], alone: bool = False) -> list[Round]:
    """A round for each feed, up to the first that fails. With `alone` only the first model runs."""
    first, rounds, count = Compiled(contest.first), [], len(contest.names)
    second: _Run | None = None
    for feed in feeds:
        try:
            want = first(feed)
        except Exception as error:
            rounds.append(Round(first_error=cause(error)))
            continue
        try:
            second = second or (first if alone else contest.second.compiled())
            got = second(feed)
        except Exception as error:
            return [*rounds, Round(second_error=cause(error))]
        tally = Tally(lambda: first, contest.names, contest.relative)
        tally.add(feed, want, got, second)
        rounds.append(Round(tuple(tally.worst), conditions=tuple(bool(taken.all()) for taken in want[count:])))
        if rounds[-1].failed:
            break
    return rounds


def inner_differences(contest: ModelPair, feed: Feed) -> list[Difference]:
    """How each of many values compares on one feed."""
    first = Compiled(contest.first)
    want, again, got = first(feed), first(feed), contest.second.compiled()(feed)
    found = (compare(name, a, b, contest.relative) for name, a, b in zip(contest.names, want, got))
    return [replace(difference, random=not identical(a, b)) for difference, a, b in zip(found, want, again)]
