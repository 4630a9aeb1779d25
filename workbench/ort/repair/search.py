"""Searches for a small set of respellings after which onnxruntime fuses more, with onnxruntime as the judge."""

from __future__ import annotations

import functools
import hashlib
import itertools
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.check.verdict import Check, Verdict
from workbench.compare.operator_counts import exchange
from workbench.ort.experiments import Experiments, Outcome, workload
from workbench.ort.optimizer import Optimized
from workbench.ort.repair.candidates import candidates
from workbench.ort.repair.mending import fewest, mending_plans
from workbench.ort.repair.respellings import LimitedPass, Plan, Respelling, role
from workbench.ort.results import Cause
from workbench.ort.transformers import credited_with
from workbench.ort.unfused import KEY_OPERATORS, Unfused, apply_unchecked, unfused
from workbench.ort.unusual_spellings import UnusualSpellings
from workbench.passes.opset import raise_opset
from workbench.session.engine import Engine
from workbench.session.explain.sites import nodes_near
from workbench.session.history import Step
from workbench.session.progress import Tick
from workbench.session.run import Stop

#: How many pairs of single edits are tried in one round.
_PAIRS = 120
#: How many experiments may go into narrowing one respelling down to the nodes that matter.
_NARROWING = 16
#: From this many nodes on, an experiment takes about a second.
_LARGE = 1500
_AS_PATTERN = "a region with the results of {} is written as that rule's pattern"


@dataclass(frozen=True)
class _Trial:
    plan: Plan
    #: The roles at which each respelling made an edit.
    roles: Mapping[Respelling, Sequence[Hashable]]
    #: The workload of the respelled model before onnxruntime optimises it.
    given: Counter[str]
    outcome: Outcome


class Search:
    """The search for a repair. It leaves the respellings that it finds in the session, as ordinary checked steps."""

    def __init__(
        self,
        engine: Engine,
        experiments: Experiments,
        outcome: Outcome,
        verify: Callable[[Optimized], Check],
        unusual: UnusualSpellings,
        opset: int | None,
    ) -> None:
        self._engine, self._optimizer, self._verify = engine, experiments, verify
        self.outcome, self._given = outcome, workload(self._engine.model)
        self._candidates, self.unusual = candidates(), unusual
        self._as_pattern = {
            name: Respelling(unusual.as_pattern(name), _AS_PATTERN.format(name), pattern=name) for name in KEY_OPERATORS
        }
        raised = opset is not None and opset > self._engine.model.opset
        self._opset = [Respelling(raise_opset(opset), f"the opset is {opset}", True)] if opset and raised else []
        self.causes: list[Cause] = []
        #: The conditions that were tried somewhere, and remarks on those that worked and were not kept.
        self.tried: dict[str, None] = {}
        self.refused: list[str] = []
        self.experiments, self.finished = 0, False
        self._kept: dict[Respelling, frozenset[Hashable] | None] = {}
        self._seen: set[bytes] = set()
        self._deadline = 0.0
        self._is_broken = False
        #: The sites that onnxruntime leaves unfused, and the outcome that they were found for.
        self._sites: tuple[Outcome | None, Sequence[Unfused]] = None, ()
        self._tick: Tick = lambda *_: None

    @property
    def _out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def run(self, seconds: float, tick: Tick, culprits: tuple[str, ...]) -> None:
        """`culprits` are the transformers that break the model as it is. That is mended first."""
        self._deadline, self._tick = time.monotonic() + seconds, tick
        self._is_broken = bool(culprits) and not self._mend(culprits)
        rounds = (self._singly, self._after_tidying, self._by_role, self._in_pairs)
        # A gain changes the graph, so the cheap rounds get another turn before the expensive ones.
        while self.outcome.model and any(self._round(plans()) for plans in rounds if not self._out_of_time):
            pass
        self.finished = not self._out_of_time
        self._engine.set_passes(self._passes(self._kept))

    def _mend(self, culprits: tuple[str, ...]) -> bool:
        for plan in itertools.takewhile(lambda _: not self._out_of_time, mending_plans()):
            if not (roles := self._roles_that_mend(plan)):
                continue
            small: dict[Respelling, frozenset[Hashable] | None] = dict.fromkeys(roles)
            for respelling, met in roles.items():
                small[respelling] = frozenset(fewest(met, functools.partial(self._mends_at, small, respelling)))
            before = self.outcome
            if made := self._make_steps(small, "it is no longer broken"):
                self._note(small, self._optimizer.optimize(made[1]))
                counts = [outcome.model.node_count if outcome.model else None for outcome in (before, self.outcome)]
                effect = exchange(before.work, self.outcome.work) if before.model else ""
                self.causes.append(Cause(culprits, _conditions(small), effect, counts[0], counts[1], made[0], True))
                return True
        return False

    def _mends_at(self, plan: Plan, respelling: Respelling, roles: Sequence[Hashable]) -> bool:
        return bool(self._roles_that_mend({**plan, respelling: frozenset(roles)}))

    def _roles_that_mend(self, plan: Plan) -> dict[Respelling, list[Hashable]]:
        """Return the roles that a plan edits, if the optimised model then passes its check."""
        if self._out_of_time or (written := self._write_applied(plan)) is None:
            return {}
        path, roles, _ = written
        self._count(roles)
        try:
            return roles if self._verify(self._optimizer.side(path)).verdict is Verdict.PASS else {}
        finally:
            path.unlink()

    def _count(self, edits: Mapping[Respelling, object]) -> None:
        self.tried |= {respelling.condition: None for respelling in edits}
        self.experiments += 1
        self._tick(self.experiments, f"Trying {list(edits)[-1].owner.name}")

    def _round(self, plans: Iterable[Plan]) -> bool:
        gained = False
        for plan in itertools.takewhile(lambda _: not self._out_of_time, plans):
            trial = self._try(plan, once=True)
            if trial and self._gains(trial):
                gained |= self._keep(self._smallest(trial))
        return gained

    def _unfused(self) -> Sequence[Unfused]:
        if self._sites[0] is not self.outcome and self.outcome.model:
            self._sites = self.outcome, unfused(self._engine, self.outcome.model, self.unusual)
        return self._sites[1]

    def _formulas(self, only: str | None = None) -> list[list[Respelling]]:
        """Return the ways to respell each pattern that onnxruntime still leaves unfused."""
        left = {site.pattern for site in self._unfused() if only in (None, site.pattern)}
        return [[self._as_pattern[f.pattern], f] for f in self._candidates.formulas if f.pattern in left]

    def _singly(self) -> Iterator[Plan]:
        known = self._candidates
        opset, small, tidying = ([[one] for one in each] for each in (self._opset, known.node_rewrites, known.tidying))
        sweeping = [*self._formulas(), [known.annotation]]
        # Small edits explain more, but on a large model the time may not reach past them.
        is_large = self._engine.model.node_count > _LARGE
        order = opset + sweeping + small + tidying if is_large else small + sweeping + tidying + opset
        yield from map(dict.fromkeys, order)
        if any(node.output.exits for site in self._unfused() for node in site.nodes):
            yield from (dict.fromkeys([*more, known.output_copy]) for more in ([], *self._formulas()))

    def _after_tidying(self) -> Iterator[Plan]:
        known = self._candidates
        for more in ([], *([one] for one in known.node_rewrites), *self._formulas()):
            # Merging equal nodes would undo a copy.
            copies = any(one.owner.name == "copy_for_reader" for one in more)
            tidying = [one for one in known.tidying if not copies or one.owner.name != "merge_duplicates"]
            yield dict.fromkeys([*tidying, *more, known.annotation])
        for more in self._formulas("attention"):
            # Attention fuses only if all of it is right at once.
            yield dict.fromkeys([*known.tidying, *known.around_attention, *more, known.annotation])
        for more in ([], *self._formulas()) if self._opset else ():
            yield dict.fromkeys([*self._opset, *known.tidying, *more, known.annotation])

    def _edits_at(self, site: Unfused) -> list[tuple[Respelling, Hashable]]:
        """Return the single edits in and near a site.

        Through their roles they also apply to similar sites in other layers.
        """
        graph, context = self._engine.model, self._engine.agenda.context
        ids = {origin for node in site.nodes for origin in node.origins}
        near = nodes_near([node for node in graph.nodes.values() if node.origins & ids], 4, 60)
        edits = (
            (respelling, role(node))
            for node in near
            for respelling in self._candidates.node_rewrites
            if node.op in (respelling.owner.ops or ()) and LimitedPass(respelling).look(node, context)
        )
        return list(dict.fromkeys(edits))

    def _kinds_of_site(self) -> list[list[tuple[Respelling, Hashable]]]:
        kinds = {(site.pattern, *(node.op for node in site.nodes)): site for site in self._unfused()}
        return [self._edits_at(site) for site in kinds.values()]

    def _by_role(self) -> Iterator[Plan]:
        """Try each respelling at one role only. Applied everywhere, it may prevent as many fusions as it enables."""
        for respelling, part in dict.fromkeys(edit for edits in self._kinds_of_site() for edit in edits):
            yield {respelling: frozenset([part])}

    def _in_pairs(self) -> Iterator[Plan]:
        turns = itertools.zip_longest(*(itertools.combinations(edits, 2) for edits in self._kinds_of_site()))
        for (a, x), (b, y) in itertools.islice(filter(None, itertools.chain.from_iterable(turns)), _PAIRS):
            yield {a: frozenset([x, y])} if a is b else {a: frozenset([x]), b: frozenset([y])}

    @staticmethod
    def _passes(plan: Plan) -> list[LimitedPass]:
        return [LimitedPass(respelling, roles) for respelling, roles in plan.items()]

    def _write_applied(self, plan: Plan) -> tuple[Path, dict[Respelling, list[Hashable]], Counter[str]] | None:
        """Write the model with a plan applied, and return its path, the edited roles and the workload.

        Return None if the plan changes nothing or never ends.
        """
        passes, graph = self._passes(plan), self._engine.model
        with self._engine.history.temporary_steps():
            ended = apply_unchecked(self._engine, passes)
            roles = {owner.respelling: list(owner.met) for owner in passes if owner.met}
            return (self._optimizer.files.put(graph), roles, workload(graph)) if ended and roles else None

    def _try(self, plan: Plan, once: bool = False) -> _Trial | None:
        if (written := self._write_applied(plan)) is None:
            return None
        path, roles, given = written
        try:
            digest = hashlib.sha256(path.read_bytes()).digest()
            if once and digest in self._seen:
                return None
            self._seen.add(digest)
            self._count(roles)
            return _Trial(
                {respelling: plan[respelling] for respelling in roles}, roles, given, self._optimizer.optimize(path)
            )
        finally:
            path.unlink()

    def _gains(self, trial: _Trial) -> bool:
        """Return True if less work is left, and onnxruntime saved some of it rather than the respelling itself."""
        before, after = self.outcome.work, trial.outcome.work
        gone, made = before - after, after - before
        absorbed = gone - (self._given - trial.given)
        # Operators that the model does not have itself are the runtime's fusions.
        spoils = any(op not in self._given for op in gone) and all(op in trial.given for op in made)
        # A whole pattern may be rewritten in other operators, so there only the totals can be compared.
        saves_more = trial.given.total() - after.total() > self._given.total() - before.total()
        fuses = any(one.pattern for one in trial.plan) and saves_more and after.total() < before.total()
        return trial.outcome.model is not None and (absorbed.total() > made.total() or fuses) and not spoils

    def _smallest(self, best: _Trial) -> _Trial:
        """Drop whole respellings, then roles, as long as onnxruntime does as well without them."""

        def suffices(plan: Plan) -> bool:
            nonlocal best
            trial = None if self._out_of_time else self._try(plan)
            if trial is None or not self._gains(trial) or trial.outcome.work.total() > best.outcome.work.total():
                return False
            best = trial
            return True

        for respelling in list(best.plan)[::-1]:
            if respelling in best.plan and len(best.plan) > 1:
                suffices({other: roles for other, roles in best.plan.items() if other is not respelling})
        for respelling in list(best.plan):
            parts = [list(best.roles.get(respelling, ()))]
            for number, part in enumerate(parts):
                rest = frozenset(best.roles.get(respelling, ())) - set(part)
                if number <= _NARROWING and not (rest and suffices({**best.plan, respelling: rest})) and part[1:]:
                    parts += [part[: len(part) // 2], part[len(part) // 2 :]]
        return best

    def _make_steps(self, plan: Plan, promise: str) -> tuple[tuple[Step, ...], Path] | None:
        """Make a plan's steps in the session, unless their checks fail or onnxruntime's optimised model does."""
        first = len(self._engine.history.steps)
        self._engine.set_passes(self._passes(plan))
        run = self._engine.run()
        path = self._optimizer.files.put(self._engine.model)
        checks = [*(step.check for step in run.steps), run.check]
        # Where the optimizer breaks the model as it is, that failure is no reason to refuse a respelling.
        checks += [] if self._is_broken else [self._verify(self._optimizer.side(path))]
        failure = next((check for check in checks if check.verdict is Verdict.FAIL), None)
        if not failure and run.stopped is Stop.DONE:
            return run.steps, path
        self._engine.history.drop_to(first)
        if failure is None:
            raise KeyboardInterrupt
        self.refused.append(f"{promise} once {' and '.join(_conditions(plan))}, but {failure.reason}")
        return None

    def _keep(self, trial: _Trial) -> bool:
        before, first = self.outcome, len(self._engine.history.steps)
        if (made := self._make_steps(trial.plan, "it fuses more")) is None:
            return False
        steps, path = made
        now = self._optimizer.optimize(path)
        credited = credited_with(self._optimizer, path, before, now)
        if not credited or before.model is None or now.model is None:
            # The respelling itself saved the work, which is the business of `optimize`.
            self._engine.history.drop_to(first)
            return False
        self._note(trial.plan, now)
        counts = before.model.node_count, now.model.node_count
        self.causes.append(Cause(credited, _conditions(trial.plan), exchange(before.work, now.work), *counts, steps))
        return True

    def _note(self, plan: Plan, outcome: Outcome) -> None:
        self.outcome, self._given = outcome, workload(self._engine.model)
        for respelling, roles in plan.items():
            earlier = self._kept.get(respelling, frozenset())
            self._kept[respelling] = None if roles is None or earlier is None else roles | earlier


def _conditions(plan: Plan) -> tuple[str, ...]:
    return tuple(respelling.condition for respelling in plan)
