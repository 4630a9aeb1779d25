"""The worker's part of a model check. It keeps two models compiled while the parent sends one feed at a time."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

from workbench.check import store
from workbench.check.comparer.pair import Comparer, Pair, Round
from workbench.check.comparer.tolerance import compare, identical
from workbench.check.feeds.variations import Feed, Probe
from workbench.check.verdict import Difference
from workbench.worker.execute import Compiled, Program, cause

#: The name of a node that fails when it runs, and of its input.
TRIPWIRE = "workbench tripwire"


@dataclass
class _Open:
    comparer: Comparer
    #: The programs whose tripwire no feed has set off yet.
    wires: dict[str, Program]
    compiled: dict[str, Compiled] = field(default_factory=dict)


_open: dict[int, _Open] = {}


def begin(job: int, pair: Pair, wires: Mapping[str, Program]) -> None:
    _open[job] = _Open(Comparer(pair), dict(wires))


def end(job: int) -> None:
    _open.pop(job, None)


def play(job: int, probe: Probe, owner: int, key: Hashable) -> tuple[Round, list[str]]:
    """Compare the models on one feed, and return the tripwires that it sets off too.

    The old model's outputs are kept under `key` for later checks, unless that is None.
    """
    state, known = _open[job], store.references[owner]
    played = state.comparer.play(probe, known.get(key))
    if key is not None and not played.old_error:
        known[key] = state.comparer.want
    tripped = [name for name in state.wires if played.differences and _trips(state, name, probe.feed)]
    for name in tripped:
        del state.wires[name], state.compiled[name]
    return played, tripped


def _trips(state: _Open, name: str, feed: Feed) -> bool:
    try:
        if name not in state.compiled:
            state.compiled[name] = Compiled(state.wires[name])
        state.compiled[name](feed)
    except Exception as error:
        return name in state.compiled and TRIPWIRE in str(error)
    return False


def error_of(program: Program, feed: Feed) -> str:
    """Return why the program does not run on a feed, or "" if it does."""
    try:
        Compiled(program)(feed)
    except (OSError, MemoryError):
        raise
    except Exception as error:
        return cause(error)
    return ""


def inner_differences(pair: Pair, feed: Feed) -> list[Difference]:
    """Compare many values on one feed, with no allowance for noise."""
    comparer = Comparer(pair)
    want, again, got = comparer.old(feed), comparer.old(feed), comparer.new(feed)
    found = (compare(output.name, a, b, pair.relative) for output, a, b in zip(pair.outputs, want, got))
    return [replace(difference, random=not identical(a, b)) for difference, a, b in zip(found, want, again)]
