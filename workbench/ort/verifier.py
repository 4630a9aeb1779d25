"""Checks a model as onnxruntime's optimizer leaves it against the same model with the optimizer off."""

from __future__ import annotations

import weakref
from dataclasses import replace

from workbench.check.allowances import model_tolerance
from workbench.check.feeds.maker import FeedMaker
from workbench.check.models.reference import Questions, Reference
from workbench.check.models.search import Names
from workbench.check.verdict import Check, Verdict
from workbench.graph import operators
from workbench.ort.model_files import obstacle_to_running
from workbench.ort.optimizer import Optimized
from workbench.session.engine import Engine

#: The tolerance for a quantised model. Integer kernels round differently from the float nodes that they replace.
_QUANTISED = 0.1


class Verifier:
    """Compares an optimised model with the model as it was when this was made, before any step of a repair."""

    def __init__(self, engine: Engine) -> None:
        model = engine.model
        maker = FeedMaker(model, engine.given, only_given=True)
        self._obstacle = obstacle_to_running(model)
        self._reference = Reference(model, engine.runtime, lambda: maker, Names("the model", "the optimised model"))
        self._wires = self._reference.tripwires(model.graphs.values())
        is_quantised = any(model.by_op[op] for op in operators.QUANTISERS)
        self._relative = _QUANTISED if is_quantised else model_tolerance(model)
        weakref.finalize(self, self._reference.release)

    def __call__(self, side: Optimized) -> Check:
        check = self._check(side)
        return replace(check, reason=self._reference.runtime.signed(check.reason))

    def _check(self, side: Optimized) -> Check:
        activations = self._reference.activations
        if self._obstacle or not activations.feeds:
            return Check(Verdict.UNCHECKED, self._obstacle or activations.why_no_feeds)
        search = self._reference.search(side, self._relative, None, Questions(thorough=True, wires=self._wires))
        # What the optimizer changed inside a body is not known, so one that never ran is only named.
        return replace(search, wires_decide=False).run()
