"""Runs two whole models on the samples, and on further feeds for as long as the verdict needs them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from workbench.check.comparer.evidence import Blind
from workbench.check.comparer.pair import Pair, Round
from workbench.check.comparer.tally import Tally
from workbench.check.feeds.variations import SAMPLE, Feed, Probe
from workbench.check.models import jobs
from workbench.check.verdict import Check, Verdict
from workbench.errors import WorkbenchError
from workbench.worker.client import Runtime
from workbench.worker.execute import Program, cause
from workbench.worker.process import CrashError, RunError

#: Each crash costs a new process, so after this many no more feeds are tried. One hang is enough.
_CRASHES = 2
#: A noisy input costs several runs. After this many without one that counts, the model is taken to be chaotic.
_NOISY_INPUTS = 5
_jobs = itertools.count()


@dataclass(frozen=True)
class Names:
    """What a verdict calls the two models and their outputs."""

    old: str
    new: str
    outputs: str = "the outputs"


@dataclass(frozen=True)
class Search:
    """One model check. It holds no part of the graph, so it may run in another thread while the graph changes."""

    runtime: Runtime
    pair: Pair
    names: Names
    samples: Sequence[Feed]
    #: Makes the few feeds that are always tried after the samples.
    corners: Callable[[], Iterator[Probe]]
    #: Makes the further feeds. Unless the search is `thorough`, they are tried only while evidence is lacking.
    probes: Callable[[], Iterator[Probe]]
    thorough: bool
    #: The worker's number for the model, and the key under which it keeps the old outputs on the samples.
    owner: int
    key: Hashable
    #: For each body that a feed should run: the words for doing so, and the program with a tripwire in it.
    wires: Mapping[str, Program] = field(default_factory=dict)
    #: Whether the verdict is "unchecked" if one of those is never run. Otherwise it only says so.
    wires_decide: bool = True
    #: Reasons why agreement is not enough.
    doubts: Sequence[str] = ()

    def run(self) -> Check:
        player = _Player(self)
        try:
            return self._verdict(player)
        except WorkbenchError as error:
            return Check(Verdict.UNCHECKED, f"the check could not be made: {cause(error)}")
        finally:
            player.close()

    def run_as_saved(self, old_as_saved: Program, bare: Program) -> Check:
        """Run a search whose new side has the declared types of its file. `bare` is the new side without them.

        If onnxruntime refuses the old model's declarations as well, the new model is not to blame for its own.
        """
        check = self.run()
        if check.counterexample is None or not all(output.agrees for output in check.outputs):
            return check
        try:
            refusal = self.runtime.call(jobs.error_of, old_as_saved, check.counterexample)
        except WorkbenchError:
            return check
        if not refusal:
            return check
        if (check := replace(self, pair=replace(self.pair, new=bare)).run()).verdict is not Verdict.PASS:
            return check
        reason = f"onnxruntime refuses the declared types, as it does in {self.names.old}: {refusal}"
        return Check(Verdict.UNCHECKED, reason)

    def _feeds(self, tally: Tally, player: _Player) -> Iterator[tuple[Probe, Hashable]]:
        yield from ((Probe(SAMPLE, feed), (self.key, number)) for number, feed in enumerate(self.samples))
        corners, probes = self.corners(), self.probes()
        while not (player.gave_up or self._is_hopeless(tally)):
            probe = next(corners, None)
            if probe is None and (self.thorough or tally.wants_more or player.wires):
                probe = next(probes, None)
            if probe is None:
                return
            yield probe, None

    def _is_hopeless(self, tally: Tally) -> bool:
        is_random = tally.is_all_random if self.thorough else tally.is_random
        return is_random or tally.blind_runs(Blind.NOISY) >= _NOISY_INPUTS

    def _verdict(self, player: _Player) -> Check:
        tally, old_error = Tally(self.pair.outputs, exhaustive=not any(self.samples)), ""
        for probe, key in self._feeds(tally, player):
            played = player.play(probe, key)
            if played.old_error:
                old_error = old_error or played.old_error
            elif played.new_error:
                return tally.failed(f"on {probe.label} {self.names.new} does not run: {played.new_error}", probe.feed)
            elif worst := tally.add(played):
                return tally.failed(f"on {probe.label} the output {worst}", probe.feed)
        if not tally.runs:
            return Check(Verdict.UNCHECKED, f"onnxruntime cannot run {self.names.old}: {old_error}")
        check = tally.conclude(self.names.outputs)
        if check.verdict is Verdict.PASS and player.wires:
            verdict = Verdict.UNCHECKED if self.wires_decide else Verdict.PASS
            missed = " or ".join(list(player.wires)[:3])
            check = replace(check, verdict=verdict, reason=f"{check.reason}, none of which {missed}")
        if check.verdict is Verdict.PASS and self.doubts:
            check = replace(check, verdict=Verdict.UNCHECKED, reason=f"{check.reason}, but {self.doubts[0]}")
        if player.gave_up:
            return replace(check, reason=f"{check.reason}. The search ended early: {player.gave_up}")
        return check


class _Player:
    """Plays feeds in the worker, and starts over there if the worker dies or loses its files."""

    def __init__(self, search: Search) -> None:
        self._search, self._runtime = search, search.runtime
        self._job, self._begun = next(_jobs), False
        self.wires, self._crashes = dict(search.wires), 0
        #: Why no more feeds should be tried, if that is so.
        self.gave_up = ""

    def close(self) -> None:
        if self._begun and not self._runtime.programs.closed:
            # Freeing a model takes a few milliseconds, which the next step's check should not have to wait for.
            self._runtime.worker.submit(jobs.end, self._job)

    def play(self, probe: Probe, key: Hashable) -> Round:
        try:
            try:
                return self._play_once(probe, key)
            except RunError as error:
                if isinstance(error, CrashError) and error.timed_out:
                    raise
                return self._play_once(probe, key)
        except CrashError as error:
            self._crashes += 1
            if error.timed_out or self._crashes >= _CRASHES:
                self.gave_up = f"on {probe.label} {error}"
            return self._blame(str(error), probe.feed)

    def _play_once(self, probe: Probe, key: Hashable) -> Round:
        search, fresh = self._search, self._runtime.programs.refreshed
        if not self._begun:
            pair = search.pair
            new = fresh(pair.new) if isinstance(pair.new, Program) else pair.new
            pair = replace(pair, old=fresh(pair.old), new=new, nudged=pair.nudged and fresh(pair.nudged))
            self._runtime.call(jobs.begin, self._job, pair, {name: fresh(wire) for name, wire in self.wires.items()})
        self._begun = False
        played, tripped = self._runtime.call(jobs.play, self._job, probe, search.owner, key)
        self._begun = True
        for name in tripped:
            del self.wires[name]
        return played

    def _blame(self, crash: str, feed: Feed) -> Round:
        """Run the old model alone, to learn which of the two crashed."""
        try:
            error = self._runtime.call(jobs.error_of, self._runtime.programs.refreshed(self._search.pair.old), feed)
        except CrashError:
            error = crash
        return Round(old_error=error) if error else Round(new_error=crash)
