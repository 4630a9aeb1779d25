"""Which of onnxruntime's transformers changed what, and which one broke the model if one did."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.compare import shown
from workbench.compare.alignment import Alignment, Region, census, exchange
from workbench.compare.experiments import Laboratory, Outcome, first_true
from workbench.compare.optimizer import Optimized
from workbench.graph.model import Model

#: Stands for what onnxruntime does with every transformer off, such as inlining functions and inserting Casts.
LOADING = "(loading)"
_MOST_CULPRITS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Transformation(shown.Shown):
    """What turning on one more transformer changed. That includes what it let the earlier ones do."""

    transformer: str
    nodes_before: int
    nodes_after: int
    summary: str
    regions: tuple[Region, ...]

    def __repr__(self) -> str:
        return f"<{self.transformer}: {self.nodes_before} → {self.nodes_after} nodes, {self.summary}>"


def timeline(lab: Laboratory, path: Path, model: Model, full: Outcome) -> Iterator[Transformation]:
    """Turn on the transformers that fired, one more each time."""
    for count, name in enumerate((LOADING, *full.fired)):
        last = count == len(full.fired)
        now = (full if last else lab.optimize(path, lab.all_but(full.fired[:count]))).model
        if now is None:
            continue
        if regions := Alignment(model, now).regions():
            summary = exchange(census(model.nodes.values()), census(now.nodes.values())) or "the same operators"
            yield Transformation(name, model.node_count, now.node_count, summary, regions)
        model = now


def culprits(lab: Laboratory, path: Path, is_broken: Callable[[Optimized], bool]) -> tuple[str, ...]:
    """What has to be turned off to mend a model that the optimizer breaks. Two transformers may share a fault."""
    order, found = lab.transformers, list[str]()

    def broken(count: int, rules: Sequence[str] = ()) -> bool:
        return is_broken(lab.side(path, [*order[count:], *found, *rules]))

    def blamed(count: int) -> str:
        return lab.sharpened(order[count - 1], lambda rules: not broken(count, rules))

    if broken(0):
        return (LOADING,)
    while len(found) < _MOST_CULPRITS and broken(len(order)):
        found.append(blamed(first_true(len(order), broken)))
    return tuple(dict.fromkeys(found))
