"""Real data for the check: feeds that the model runs on, and the values that they give rise to."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto

from workbench.check import samples, trials
from workbench.check.feeds import Feed, as_fed, described, fits
from workbench.errors import FeedError
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import NATIVE, element_type
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch
from workbench.worker.client import Runtime
from workbench.worker.execute import Program, cause
from workbench.worker.process import RunError
from workbench.worker.programs import fed_name

#: Bytes of activations that the worker keeps. Values beyond it are made up from their shapes.
BUDGET = 2**28
#: The element types that can be fed to onnxruntime.
FEEDABLE = NATIVE | {TensorProto.STRING, TensorProto.BFLOAT16}

_numbers = itertools.count()


def key_of(value: Value, producer: Node | None) -> Hashable:
    """Names a value's activations. A rewired node shares its memo, so they outlast renaming."""
    if producer is None:
        return value.name
    return producer.memo.serial, producer.outputs.index(value)


class Activations:
    """Keeps track of which activations the worker has, and has it capture them when it lacks one."""

    def __init__(self, model: Model, runtime: Runtime, given: Sequence[Feed], original: Program) -> None:
        self.model, self.runtime, self.given, self.original = model, runtime, given, original
        #: The name that the worker knows this model's data by.
        self.owner = next(_numbers)
        #: The model's inputs as they were when the feeds were found.
        self.interface: tuple[Hashable, ...] | None = None
        self.why_no_feeds = ""
        #: The element type of each activation that the worker has.
        self.kept: dict[Hashable, int] = {}
        self._passed_over: set[Hashable] = set()
        self._header: ModelProto | None = None
        self._feeds: list[Feed] = []
        self._life: object = None
        self._can_capture = True

    def distrust(self) -> None:
        """Capture afresh before the next use."""
        self._life = None

    def warm_up(self, seconds: float) -> None:
        """Capture ahead of the first check, unless that takes longer than this. Then nothing is concluded from it."""
        with self.runtime.hurried(seconds):
            if not self.have(self.model.main.inputs[:1]):
                self._header, self.interface = None, ("not known",)

    @property
    def feeds(self) -> list[Feed]:
        """Feeds that the original runs on, and that fit the model's inputs as they are now."""
        if self._header is not self.model.header:
            interface = tuple((value.name, value.raw_fact) for value in self.model.main.inputs)
            if interface != self.interface:
                self._feeds, self.why_no_feeds = self._find_feeds()
                self.interface, self._life, self._can_capture = interface, None, True
            self._header = self.model.header
        return self._feeds

    def _find_feeds(self) -> tuple[list[Feed], str]:
        inputs = {value.name: value for value in self.model.main.inputs}
        given = [{n: data for n, data in feed.items() if n in inputs and fits(data, inputs[n])} for feed in self.given]

        def runnable(feed: Mapping[str, Any]) -> Feed:
            return {fed_name(name, inputs[name].element): as_fed(data, inputs[name]) for name, data in feed.items()}

        original = self.runtime.programs.refreshed(self.original)
        ladders = samples.candidates(self.model, given)
        try:
            # Nearly always the first candidates run, and the larger ones need not be made.
            first = [[runnable(next(ladder))] for ladder in ladders]
            feeds, why = self.runtime.call(trials.usable, self.owner, original, first)
            if len(feeds) < len(first):
                longer = [[*head, *map(runnable, ladder)] for head, ladder in zip(first, ladders)]
                feeds, why = self.runtime.call(trials.usable, self.owner, original, longer)
        except FeedError as error:
            return [], str(error)
        except RunError as error:
            return [], f"onnxruntime cannot run the original model: {cause(error)}"
        return feeds, f"onnxruntime cannot run the original model on {described(self.given)}: {why}"

    def have(self, values: Sequence[Value]) -> bool:
        """Whether the worker has these live values' activations, now that it has been given the chance."""
        if not self.feeds or not self._can_capture or any(value.graph.parent for value in values):
            return False
        keys = [key_of(value, value.raw_producer) for value in values]
        unheard_of = any(key not in self.kept and key not in self._passed_over for key in keys)
        if unheard_of or (keys and self._life is not self.runtime.life()):
            self._capture()
            self._passed_over.update(key for key in keys if key not in self.kept)
        return all(key in self.kept for key in keys)

    def expect(self, patch: Patch, created: Mapping[Hashable, int]) -> None:
        """Note the activations that a trial will leave. The patch's other values are not worth a run of the model."""
        self.kept |= created
        self._passed_over.update(key_of(value, node) for node in patch.created for value in node.results)

    def _capture(self) -> None:
        """Have the worker run the model as it stands, and keep as many activations as the budget allows."""
        main, feeds = self.model.main, self.feeds
        sizings = [samples.sizing(main.inputs, 1, 16, feed) for feed in feeds]
        costs: dict[sizes.Shape, int] = {}
        chosen: dict[Hashable, Value] = {}
        self.kept, self._passed_over, spent = {}, set(), 0
        for value in [*main.inputs, *(value for node in main.ordered() for value in node.results)]:
            fact, shape = value.raw_fact, value.raw_fact.shape or ()
            if fact.tensor is not None:
                continue
            if shape not in costs:
                costs[shape] = 4 * sum(math.prod(sizes.evaluate(n, size_of) for n in shape) for size_of in sizings)
            key, affordable = key_of(value, value.raw_producer), spent + costs[shape] <= BUDGET or costs[shape] <= 1024
            if affordable and (fact.element in FEEDABLE or not fact.element):
                chosen[key], spent = value, spent + costs[shape]
            else:
                self._passed_over.add(key)
        try:
            program = self.runtime.programs.whole(self.model, chosen.values())
            dtypes = self.runtime.call(trials.capture, self.owner, program, list(chosen), feeds)
            self.kept = {key: element_type(np.dtype(dtype)) if dtype else 0 for key, dtype in zip(chosen, dtypes)}
        except RunError:
            self._can_capture = False
        self._life = self.runtime.life()
