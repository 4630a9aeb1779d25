"""Times the model with and without the steps of each pass that fired."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.check.feeds.variations import Feed
from workbench.compare.operator_counts import count_operators
from workbench.errors import RuleError
from workbench.graph.model import Model
from workbench.ort import timers
from workbench.ort.experiments import Experiments
from workbench.ort.profiling.comparison import Comparison, Trial, compare, is_swapped
from workbench.ort.profiling.kernels import tag, untagged
from workbench.ort.profiling.overlap import fused_anyway, is_same_graph, sites_by_pass
from workbench.ort.profiling.records import PassTime
from workbench.ort.profiling.variants import Replica, fired
from workbench.session.engine import Engine
from workbench.worker.execute import cause
from workbench.worker.process import RunError


@dataclass(frozen=True)
class Stopwatch:
    """Compares model files on one feed. `tick` is called before each trial, with what is being measured."""

    experiments: Experiments
    feed: Feed
    seconds: float
    tick: Callable[[str], None]

    def compare(self, what: str, before: Path, after: Path) -> Comparison:
        def make_trial(number: int, seconds: float) -> Trial:
            self.tick(what)
            order = -1 if is_swapped(number) else 1
            paths, settings = [str(before), str(after)][::order], self.experiments.settings
            times = self.experiments.runtime.call(timers.time_models, paths, settings, self.feed, seconds)
            return Trial(*times[::order])

        return compare(make_trial, self.seconds, time.monotonic)


def time_passes(engine: Engine, watch: Stopwatch) -> tuple[list[PassTime], dict[str, str]]:
    """Return the time of each pass, in the order in which they fired, and why the others could not be measured."""
    steps, replica, experiments = fired(engine.history.steps), Replica(engine), watch.experiments
    unmeasured = dict.fromkeys(replica.unfaithful, "its steps cannot be made again as they were")
    sites, whole = sites_by_pass(replica.history), experiments.files.put(replica.model, tag)
    with_all, found = experiments.optimize(whole), {}
    if with_all.model is None:
        return [], dict.fromkeys(steps, f"onnxruntime's optimizer fails: {untagged(with_all.failure, replica.model)}")
    for name in (name for name in reversed(replica.steps) if name not in replica.unfaithful):
        try:
            dependents = replica.leave_out(name)
            path = experiments.files.put(replica.model, tag)
            without = experiments.optimize(path)
            if without.model is None:
                raise RunError(without.failure)
            timing = watch.compare(name, path, whole)
        except (RuleError, RunError) as error:
            who = "another pass" if isinstance(error, RuleError) else "onnxruntime"
            unmeasured[name] = f"without it, {who} fails: {untagged(cause(error), replica.model).rstrip('.')}"
            continue
        path.unlink()
        old, new = _operators(without.model), _operators(with_all.model)
        found[name] = PassTime(
            name,
            steps[name],
            timing,
            dict(dependents),
            is_same_graph(without.model, with_all.model),
            dict(fused_anyway(sites[name], replica.model, without.model)),
            dict(old - new),
            dict(new - old),
        )
    measured = _calibrated([found[name] for name in steps if name in found])
    return measured, {name: unmeasured[name] for name in steps if name in unmeasured}


def _operators(model: Model) -> Counter[str]:
    return count_operators(model.nodes.values())


def _calibrated(passes: Sequence[PassTime]) -> list[PassTime]:
    """Where two models with the same optimised graph seem to differ, the noise is at least that large for all."""
    false_alarms = (p.timing.difference for p in passes if p.same_graph and p.timing.difference > p.noise)
    least = max(false_alarms, default=0.0)
    return [replace(each, timing=replace(each.timing, noise=max(each.noise, least))) for each in passes]
