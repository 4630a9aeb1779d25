"""Keeps one search's random draws, its clock, and the outcome of each sketch that it has tried."""

from __future__ import annotations

import time
from typing import NamedTuple

from workbench.testing.search.changes import Edit
from workbench.testing.search.draws import Draws
from workbench.testing.search.fitting import fit
from workbench.testing.search.sketch import Misfit, Sketch
from workbench.testing.search.slots import Draft
from workbench.testing.search.trial import Bench, Trial


class Case(NamedTuple):
    sketch: Sketch
    trial: Trial
    #: Whether this graph was tried for the first time.
    is_new: bool


class Explorer:
    def __init__(self, bench: Bench, draws: Draws) -> None:
        self.bench, self.draws = bench, draws
        self._deadline = 0.0
        self._tried: dict[object, Trial] = {}

    def allow(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def edited(self, sketch: Sketch, edit: Edit) -> Sketch | None:
        """Return a copy with the edit made and the rest fitted to it, or None if that cannot be done."""
        draft = Draft(sketch.copy(), self.draws)
        try:
            edit(draft)
            return fit(draft)
        except (Misfit, ArithmeticError, LookupError, TypeError, ValueError):
            # An author's example may hold what no recipe expects, and that must cost only this one variation.
            return None

    def examine(self, sketch: Sketch | None) -> Case | None:
        """Try the pass on a sketch. Return None if it is no valid model."""
        if sketch is None:
            return None
        try:
            model = sketch.to_model()
        except Misfit:
            return None
        sizes = sketch.sizes
        key = (model.SerializeToString(), sketch.target, *sizes.values())
        is_new = key not in self._tried
        if is_new:
            self._tried[key] = self.bench.run(model, sketch.target, sizes)
        return Case(sketch, self._tried[key], is_new)
