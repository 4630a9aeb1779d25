"""Accepts proposals with their checks, one at a time or in a run."""

from __future__ import annotations

import enum
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from workbench.check.verdict import Check, Verdict, combined
from workbench.errors import RuleError
from workbench.rules.findings import Proposal
from workbench.session.history import Decision, History, SiteKey, Step, site_keys
from workbench.words import count

if TYPE_CHECKING:
    from workbench.check.checker import Checker
    from workbench.check.models.reference import Questions
    from workbench.check.models.snapshot import Snapshot
    from workbench.check.regions.runner import Pending

NOT_CHECKED = Check(Verdict.UNCHECKED, "the check is off")
NOTHING_TO_CHECK = Check(Verdict.UNCHECKED, "nothing changed")
CHECKING = Check(Verdict.UNCHECKED, "checking")

#: How many region checks may be under way while later sites are matched.
_AHEAD = 32
#: How often a pass may fire at one site while the model gets no smaller.
_MAX_REPEATS = 24


class CheckMode(enum.StrEnum):
    AUTO = "auto"
    MODEL = "model"
    OFF = "off"


def since_forced(check: Check, forced: int) -> Check:
    """Say in a model check's reason that it compared with the model after this forced step, unless the number is 0."""
    if not forced or not check.runs:
        return check
    return replace(
        check, reason=f"{check.reason}, compared with the model after forced step {forced}, not the original"
    )


class Stepper:
    def __init__(self, history: History, checker: Checker | None, mode: CheckMode) -> None:
        self.history, self.checker, self.mode = history, checker, mode
        self._under_way: deque[tuple[Step, Pending[Check | None]]] = deque()
        #: The model right after the latest step that was kept although it failed.
        self._forced: tuple[Proposal, Snapshot] | None = None

    def baseline(self) -> tuple[int, Snapshot | None]:
        """Return the step number and the snapshot that the model check compares with.

        That is the original (0 and None) unless a step was forced, for which every later step would otherwise fail.
        """
        step = next((step for step in reversed(self.history.steps) if step.forced), None)
        if step is None or self.checker is None:
            return 0, None
        if self._forced is None or self._forced[0] is not step.proposal:
            with self.history.restoring_position():
                self.history.goto(step.number)
                self._forced = step.proposal, self.checker.snapshot()
        return step.number, self._forced[1]

    def accept(self, proposal: Proposal, whole: bool, force: bool = False) -> Step:
        """Apply and check a proposal, and roll it back on failure unless it is forced."""
        history, checker = self.history, self.checker
        if checker is None:
            return history.record(Decision.ACCEPT, proposal, True, NOT_CHECKED)
        patch, region, model = proposal.patch, None, None
        if patch.is_global:
            forced, against = self.baseline()
            model = since_forced(checker.global_step(patch, against), forced)
        else:
            region = checker.region(patch, proposal.nodes + proposal.consulted)
        if region and whole and (force or region.verdict is not Verdict.FAIL):
            forced, against = self.baseline()
            with history.model.trying(patch):
                model = since_forced(checker.whole(against, checker.questions([("the step", patch, region)])), forced)
        check = combined(region, model)
        return history.record(Decision.ACCEPT, proposal, force or check.verdict is not Verdict.FAIL, check)

    def accept_ahead(self, proposal: Proposal) -> None:
        """Apply a proposal without waiting for its region check. `collect` rolls it back if that fails."""
        if self.checker is None:
            self.accept(proposal, whole=False)
        elif proposal.patch.is_global:
            if self.collect(0):
                self.accept(proposal, whole=False)
        else:
            pending = self.checker.start_region(proposal.patch, proposal.nodes + proposal.consulted)
            self._under_way.append((self.history.record(Decision.ACCEPT, proposal, True, CHECKING), pending))
            self.collect(_AHEAD)

    def collect(self, ahead: int) -> bool:
        """Wait for verdicts until at most `ahead` are outstanding. Return False if steps had to be rolled back."""
        while self._under_way and (len(self._under_way) > ahead or self._under_way[0][1].done):
            step, pending = self._under_way[0]
            region = pending.result()
            self._under_way.popleft()
            if region is None or region.verdict is Verdict.FAIL:
                self._under_way.clear()
                self.history.drop_to(step.number - 1)
                if region is None:
                    self.accept(step.proposal, whole=False)
                else:
                    self.history.record(Decision.ACCEPT, step.proposal, False, combined(region, None))
                return False
            self.history.steps[step.number - 1] = replace(step, check=combined(region, None))
        return True

    def abandon(self) -> None:
        """Undo the steps whose verdicts have not arrived."""
        if self._under_way:
            self.history.drop_to(self._under_way[0][0].number - 1)
            self._under_way.clear()

    def questions(self, after: int = 0) -> Questions:
        """Return what the model check has to settle for the applied steps after this number."""
        assert self.checker is not None
        steps = (step for step in self.history.steps[after:] if step.applied and step.check.verdict is not Verdict.PASS)
        return self.checker.questions([(f"step {s.number}", s.proposal.patch, s.check) for s in steps])

    def check_model(self) -> Check:
        """Check the model as it stands against the original."""
        return self.checker.whole(None, self.questions()) if self.checker else NOT_CHECKED

    def bisect(self, first: int, failure: Check) -> bool:
        """Roll back the first step after `first` at which the model check fails.

        Return False if it failed already before those steps.
        """
        history, checker = self.history, self.checker
        assert checker is not None
        forced, against = self.baseline()
        good, bad = max(first, forced), len(history.steps)
        known = checker.repeating(failure)
        with history.restoring_position():
            history.goto(good)
            if good == bad or checker.whole(against, known).verdict is Verdict.FAIL:
                return False
            while bad - good > 1:
                history.goto((good + bad) // 2)
                check = checker.whole(against, known)
                if check.verdict is Verdict.FAIL:
                    bad, failure = len(history.steps), since_forced(check, forced)
                else:
                    good = len(history.steps)
        culprit = history.steps[bad - 1]
        history.drop_to(bad - 1)
        history.record(Decision.ACCEPT, culprit.proposal, False, combined(culprit.check.region, failure))
        return True

    def run(self, propose: Callable[[], Proposal | None]) -> Check:
        """Accept what `propose` gives until it gives nothing. The result is the model's check against the original."""
        first, cycles = len(self.history.steps), _CycleDetector(self.history)
        try:
            while True:
                if (proposal := propose()) is None:
                    if (check := self._conclude(first)) is not None:
                        return check
                    continue
                cycles.note(proposal)
                if self.mode is CheckMode.MODEL:
                    self.accept(proposal, whole=True)
                else:
                    self.accept_ahead(proposal)
        except RuleError as error:
            # The steps before the error stay, so they get the checks that the end of the run would have made.
            while len(self.history.steps) > first and self._conclude(first) is None:
                pass
            if made := len(self.history.steps) - first:
                error.args = (f"{error}\nThe run made {count(made, 'step')} before that. See `history`.",)
            raise
        finally:
            self.abandon()

    def _conclude(self, first: int) -> Check | None:
        """Return the check that ends a run, or None if a step was rolled back, so that the run has to go on."""
        if not self.collect(0):
            return None
        if self.checker is None:
            return NOT_CHECKED
        forced, against = self.baseline()
        check = since_forced(self.checker.whole(against, self.questions(forced)), forced)
        if check.verdict is Verdict.FAIL and self.bisect(first, check):
            return None
        if check.verdict is Verdict.PASS:
            self._settle(max(first, forced), check)
        return self.check_model() if against else check

    def _settle(self, after: int, check: Check) -> None:
        """Give the model's pass to the steps whose nodes could not be run alone, and have now run in the model."""
        steps, graphs = self.history.steps, self.history.model.graphs
        for step in steps[after:]:
            is_open = step.applied and step.check.verdict is Verdict.UNCHECKED and step.check.model is None
            if is_open and all(graphs.get(graph.id) is graph for graph in step.proposal.patch.changed_graphs):
                steps[step.number - 1] = replace(step, check=combined(step.check.region, check))


class _CycleDetector:
    """Detects passes that undo each other, and a pass that keeps matching its own result."""

    def __init__(self, history: History) -> None:
        self.history, self.fewest = history, history.model.node_count
        self.counts: Counter[SiteKey] = Counter()

    def note(self, proposal: Proposal) -> None:
        if self.history.model.node_count < self.fewest:
            self.fewest = self.history.model.node_count
            self.counts.clear()
        key = min(site_keys(proposal.pass_name, proposal.anchor))
        self.counts[key] += 1
        if self.counts[key] > _MAX_REPEATS:
            names = sorted({name for (name, _), times in self.counts.items() if times > _MAX_REPEATS // 4})
            who = (
                f"Passes {' and '.join(map(repr, names))} undo each other"
                if names[1:]
                else f"Pass {names[0]!r} keeps matching its own result"
            )
            where = f" at {proposal.anchor.label!r}" if proposal.anchor else ""
            raise RuleError(f"{who}{where}, so the run has stopped. Drop a pass, give it a guard, or reject the site.")
