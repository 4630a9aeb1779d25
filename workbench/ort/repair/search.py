"""Searches for a small set of respellings after which onnxruntime fuses more, with onnxruntime as the judge."""

from __future__ import annotations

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
from workbench.ort.repair.limited_pass import LimitedPass, Respelling, role
from workbench.ort.results import Cause
from workbench.ort.transformers import credited_with
from workbench.ort.unfused import KEY_OPERATORS, Unfused, apply_unchecked, unfused
from workbench.passes.opset import raise_opset
from workbench.session.engine import Engine
from workbench.session.explain.sites import nodes_near
from workbench.session.progress import Tick
from workbench.session.run import Stop

#: Respellings in the order in which they apply, each at nodes of some roles or, with None, everywhere.
_Plan = Mapping[Respelling, frozenset[Hashable] | None]

#: How many pairs of single edits are tried in one round.
_PAIRS = 120
#: How many experiments may go into narrowing one respelling down to the nodes that matter.
_NARROWING = 16
#: From this many nodes on, an experiment takes about a second.
_LARGE = 1500


@dataclass(frozen=True)
class _Trial:
    plan: _Plan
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
        verify: Callable[[Optimized], Check] | None,
        opset: int | None,
    ) -> None:
        self._engine, self._optimizer, self._verify = engine, experiments, verify
        self.outcome, self._given = outcome, workload(self._engine.model)
        self._candidates = candidates()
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
        self._tick: Tick = lambda *_: None

    @property
    def _out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def run(self, seconds: float, tick: Tick) -> None:
        self._deadline, self._tick = time.monotonic() + seconds, tick
        rounds = (self._singly, self._after_tidying, self._by_role, self._in_pairs)
        # A gain changes the graph, so the cheap rounds get another turn before the expensive ones.
        while self.outcome.model and any(self._round(plans()) for plans in rounds if not self._out_of_time):
            pass
        self.finished = not self._out_of_time
        self._engine.set_passes(self._passes(self._kept))

    def _round(self, plans: Iterable[_Plan]) -> bool:
        gained = False
        for plan in itertools.takewhile(lambda _: not self._out_of_time, plans):
            trial = self._try(plan, once=True)
            if trial and self._gains(trial):
                gained |= self._keep(self._smallest(trial))
        return gained

    def _formulas(self) -> list[Respelling]:
        """Return the respellings of the patterns whose key operator onnxruntime still leaves unfused."""
        left = tuple(pattern for pattern, op in KEY_OPERATORS.items() if self.outcome.work[op])
        return [formula for formula in self._candidates.formulas if formula.owner.name.startswith(left)]

    def _singly(self) -> Iterator[_Plan]:
        known = self._candidates
        # Small edits explain more, but on a large model the time may not reach past them.
        small, sweeping = known.node_rewrites, (*self._formulas(), known.annotation)
        order = (*self._opset, *sweeping, *small, *known.tidying)
        if self._engine.model.node_count <= _LARGE:
            order = (*small, *sweeping, *known.tidying, *self._opset)
        for respelling in order:
            yield {respelling: None}

    def _after_tidying(self) -> Iterator[_Plan]:
        known = self._candidates
        for more in ([], *([one] for one in (*known.node_rewrites, *self._formulas()))):
            # Merging equal nodes would undo a copy.
            copies = any(one.owner.name == "copy_for_reader" for one in more)
            tidying = [one for one in known.tidying if not copies or one.owner.name != "merge_duplicates"]
            yield dict.fromkeys([*tidying, *more, known.annotation])
        if not self._opset:
            return
        for more in ([], *([formula] for formula in self._formulas())):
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
        assert self.outcome.model is not None
        sites = unfused(self._engine, self.outcome.model)
        kinds = {(site.pattern, *(node.op for node in site.nodes)): site for site in sites}
        return [self._edits_at(site) for site in kinds.values()]

    def _by_role(self) -> Iterator[_Plan]:
        """Try each respelling at one role only. Applied everywhere, it may prevent as many fusions as it enables."""
        for respelling, part in dict.fromkeys(edit for edits in self._kinds_of_site() for edit in edits):
            yield {respelling: frozenset([part])}

    def _in_pairs(self) -> Iterator[_Plan]:
        turns = itertools.zip_longest(*(itertools.combinations(edits, 2) for edits in self._kinds_of_site()))
        for (a, x), (b, y) in itertools.islice(filter(None, itertools.chain.from_iterable(turns)), _PAIRS):
            yield {a: frozenset([x, y])} if a is b else {a: frozenset([x]), b: frozenset([y])}

    @staticmethod
    def _passes(plan: _Plan) -> list[LimitedPass]:
        return [LimitedPass(respelling, roles) for respelling, roles in plan.items()]

    def _write_applied(self, plan: _Plan) -> tuple[Path, dict[Respelling, list[Hashable]], Counter[str]] | None:
        """Write the model with a plan applied, and return its path, the edited roles and the workload.

        Return None if the plan changes nothing or never ends.
        """
        passes, graph = self._passes(plan), self._engine.model
        with self._engine.history.temporary_steps():
            ended = apply_unchecked(self._engine, passes)
            roles = {owner.respelling: list(owner.met) for owner in passes if owner.met}
            return (self._optimizer.files.put(graph), roles, workload(graph)) if ended and roles else None

    def _try(self, plan: _Plan, once: bool = False) -> _Trial | None:
        if (written := self._write_applied(plan)) is None:
            return None
        path, roles, given = written
        try:
            digest = hashlib.sha256(path.read_bytes()).digest()
            if once and digest in self._seen:
                return None
            self._seen.add(digest)
            self.tried |= {respelling.condition: None for respelling in roles}
            self.experiments += 1
            self._tick(self.experiments, f"Trying {list(roles)[-1].owner.name}")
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
        return trial.outcome.model is not None and absorbed.total() > made.total() and not spoils

    def _smallest(self, best: _Trial) -> _Trial:
        """Drop whole respellings, then roles, as long as onnxruntime does as well without them."""

        def suffices(plan: _Plan) -> bool:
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

    def _keep(self, trial: _Trial) -> bool:
        """Make a plan's steps in the session, unless their checks fail or onnxruntime's optimised model does."""
        before = self.outcome
        conditions, first = tuple(respelling.condition for respelling in trial.plan), len(self._engine.history.steps)
        self._engine.set_passes(self._passes(trial.plan))
        run = self._engine.run()
        path = self._optimizer.files.put(self._engine.model)
        checks = [*(step.check for step in run.steps), run.check]
        checks += [self._verify(self._optimizer.side(path))] if self._verify else []
        failure = next((check for check in checks if check.verdict is Verdict.FAIL), None)
        if failure or run.stopped is not Stop.DONE:
            self._engine.history.drop_to(first)
            if failure is None:
                raise KeyboardInterrupt
            self.refused.append(f"it fuses more once {' and '.join(conditions)}, but {failure.reason}")
            return False
        now = self._optimizer.optimize(path)
        credited = credited_with(self._optimizer, path, before, now)
        if not credited or before.model is None or now.model is None:
            # The respelling itself saved the work, which is the business of `optimize`.
            self._engine.history.drop_to(first)
            return False
        self.outcome, self._given = now, workload(self._engine.model)
        counts = before.model.node_count, now.model.node_count
        self.causes.append(Cause(credited, conditions, exchange(before.work, now.work), *counts, run.steps))
        for respelling, roles in trial.plan.items():
            earlier = self._kept.get(respelling, frozenset())
            self._kept[respelling] = None if roles is None or earlier is None else roles | earlier
        return True
