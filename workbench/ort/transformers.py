"""Finds out which of onnxruntime's transformers changed what, broke a model, or made a fusion."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench import display
from workbench.compare.operator_counts import count_operators, exchange
from workbench.compare.pairing import Pairing
from workbench.compare.regions import Region, changed_regions
from workbench.graph.model import Model
from workbench.ort.experiments import Experiments, Outcome, first_true
from workbench.ort.optimizer import Optimized
from workbench.ort.unfused import KEY_OPERATORS

#: Stands for what onnxruntime does with every transformer off, such as inlining functions and inserting Casts.
LOADING = "(loading)"
_MOST_CULPRITS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Transformation(display.Shown):
    """What turning on one more transformer changed. That includes what it let the earlier ones do."""

    transformer: str
    nodes_before: int
    nodes_after: int
    summary: str
    regions: tuple[Region, ...]

    def __repr__(self) -> str:
        return f"<{self.transformer}: {self.nodes_before} → {self.nodes_after} nodes, {self.summary}>"


def timeline(experiments: Experiments, path: Path, model: Model, full: Outcome) -> Iterator[Transformation]:
    """Yield what each transformer that fired changes, by turning them on one after another."""
    for count, name in enumerate((LOADING, *full.fired)):
        last = count == len(full.fired)
        now = (full if last else experiments.optimize(path, experiments.all_but(full.fired[:count]))).model
        if now is None:
            continue
        if regions := changed_regions(Pairing(model, now)):
            summary = (
                exchange(count_operators(model.nodes.values()), count_operators(now.nodes.values()))
                or "the same operators"
            )
            yield Transformation(name, model.node_count, now.node_count, summary, regions)
        model = now


def culprits(experiments: Experiments, path: Path, is_broken: Callable[[Optimized], bool]) -> tuple[str, ...]:
    """Return the transformers that must be turned off for a broken model to work. Two may share a fault."""
    order, found = experiments.transformers, list[str]()

    def broken(count: int, rules: Sequence[str] = ()) -> bool:
        return is_broken(experiments.side(path, [*order[count:], *found, *rules]))

    def blamed(count: int) -> str:
        return experiments.responsible_rule(order[count - 1], lambda rules: not broken(count, rules))

    if broken(0):
        return (LOADING,)
    while len(found) < _MOST_CULPRITS and broken(len(order)):
        found.append(blamed(first_true(len(order), broken)))
    return tuple(dict.fromkeys(found))


def credited_with(experiments: Experiments, path: Path, before: Outcome, now: Outcome) -> tuple[str, ...]:
    """Return the transformers that are needed to create each new operator, or to remove a pattern's key operator."""
    made, gone = now.work - before.work, before.work - now.work

    @functools.cache
    def work(*disabled: str) -> Counter[str]:
        return experiments.optimize(path, disabled).work

    def undone(op: str, disabled: Sequence[str]) -> bool:
        count = work(*disabled)[op]
        return count <= before.work[op] if op in made else count >= before.work[op]

    # One that fired before may only prepare the ground, so the new ones are asked first, and then the last.
    order = [*(n for n in now.fired if n not in before.fired), *(n for n in now.fired[::-1] if n in before.fired)]
    credited: list[str] = []
    for op in [*made, *(op for op in gone if op in KEY_OPERATORS.values())] or list(gone)[:1]:
        if not (credited and undone(op, credited)):
            found = itertools.islice((name for name in order if undone(op, [name])), 1)
            credited += [experiments.responsible_rule(name, functools.partial(undone, op)) for name in found]
    return tuple(credited)
