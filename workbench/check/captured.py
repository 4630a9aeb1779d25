"""Finds sample feeds that the model runs on, and has the worker capture the activations that they give."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
from onnx import ModelProto, TensorProto

from workbench.check import flow, store
from workbench.check.feeds.maker import FeedMaker
from workbench.check.feeds.sizing import size_lookup, sizes_in
from workbench.check.feeds.variations import Feed
from workbench.errors import FeedError
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import NATIVE, element_type
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.words import some
from workbench.worker.client import Runtime
from workbench.worker.execute import Program, cause
from workbench.worker.process import RunError

#: Bytes of activations that the worker keeps. Values beyond it are made up from their shapes.
BUDGET = 2**28
#: The element types that can be fed to onnxruntime.
FEEDABLE = NATIVE | {TensorProto.STRING, TensorProto.BFLOAT16}

_numbers = itertools.count()


def key_of(value: Value, producer: Node | None) -> Hashable:
    """Return the key of a value's activations. A rewired node shares its memo, so the key outlasts renaming."""
    if producer is None:
        return value.name
    return producer.memo.serial, producer.outputs.index(value)


class Activations:
    """Keeps track of which activations the worker has, and has it capture them when it lacks one.

    `original` gives the program that the samples must run on, and `subject` is what messages call it.
    """

    def __init__(
        self,
        model: Model,
        runtime: Runtime,
        make_maker: Callable[[], FeedMaker],
        original: Callable[[], Program],
        subject: str,
    ) -> None:
        self.model, self.runtime = model, runtime
        self._make_maker, self._original, self._subject = make_maker, original, subject
        #: The number by which the worker knows this model's data.
        self.owner = next(_numbers)
        #: The model's inputs as they were when the samples were found, and a number that changes with the samples.
        self.interface: tuple[Hashable, ...] | None = None
        self.generation = 0
        self.maker: FeedMaker | None = None
        self.why_no_feeds = ""
        #: The element type of each activation that the worker has.
        self.kept: dict[Hashable, int] = {}
        self._passed_over: set[Hashable] = set()
        self._header: ModelProto | None = None
        self._feeds: list[Feed] = []
        self._life: object = None
        self._can_capture = True
        self._first_inputs = tuple(value.name for value in model.main.inputs)

    def distrust(self) -> None:
        """Capture afresh before the next use."""
        self._life = None

    def warm_up(self, seconds: float) -> None:
        """Capture ahead of the first check. If that takes longer than `seconds`, leave it to that check."""
        with self.runtime.hurried(seconds):
            if not self.have(self.model.main.inputs[:1]):
                self._header, self.interface = None, ("not known",)

    @property
    def feeds(self) -> list[Feed]:
        """The samples: feeds that the original runs on, and that fit the model's inputs as they are now."""
        if self._header is not self.model.header:
            interface = tuple((value.name, value.raw_fact) for value in self.model.main.inputs)
            if interface != self.interface:
                self.generation += 1
                self._feeds, self.why_no_feeds = self._find_feeds()
                self.interface, self._life, self._can_capture = interface, None, True
            self._header = self.model.header
        return self._feeds

    def _find_feeds(self) -> tuple[list[Feed], str]:
        maker = self.maker = self._make_maker()

        def first_that_run(candidates: list[list[Feed]]) -> tuple[list[Feed], str]:
            return self.runtime.call(store.first_that_run, self.owner, self._original(), candidates, self.generation)

        try:
            # Nearly always the first candidates run, and the others need not be made.
            ladders = maker.candidates()
            first = [[next(ladder)] for ladder in ladders]
            feeds, why = first_that_run(first)
            if len(feeds) < len(first):
                feeds, why = first_that_run([[*head, *ladder] for head, ladder in zip(first, ladders)])
        except FeedError as error:
            return [], str(error)
        except RunError as error:
            return [], f"onnxruntime cannot run {self._subject}: {cause(error)}"
        return feeds, "" if feeds else self._refusal(why, maker)

    def _refusal(self, why: str, maker: FeedMaker) -> str:
        """Say that no feed runs, and which of the made-up inputs reach the node that failed."""
        made_up = [each.name for each in maker.inputs if each.default is None and not maker.is_given(each)]
        named = re.findall(r"Name:'(.*?)' Status", why)
        failed = [node for node in self.model.nodes.values() if node.label in named[-1:]]
        steering = [value for node in failed for value in (*flow.size_operands(node), *flow.index_operands(node))]
        reaching = flow.upstream(steering), flow.upstream((v for node in failed for v in node.reads), shapes_too=True)
        # A constant that took an input's place is to blame if it is all that steers the node, or all that there is.
        gone = set(self._first_inputs).difference(each.name for each in maker.inputs)
        steering_inputs = {value.name for value in reaching[0] if value.is_input}
        blamed = gone & {value.name for value in reaching[0 if made_up or maker.given else 1]}
        if blamed and not steering_inputs:
            names = some([repr(name) for name in sorted(blamed)], 4)
            return f"onnxruntime cannot run {self._subject} with the value that was set for {names}. It says: {why}"
        if not made_up:
            return f"onnxruntime cannot run {self._subject}{' on the given feeds' if maker.given else ''}: {why}"
        suspects = ([name for name in made_up if self.model.main.values[name] in values] for values in reaching)
        names = some([repr(name) for name in next(filter(None, suspects), made_up)], 4)
        advice = f"Give real data for {names} with feeds= or --feeds"
        return f"onnxruntime cannot run {self._subject} on made-up feeds. {advice}. It says: {why}"

    def have(self, values: Sequence[Value]) -> bool:
        """Return True if the worker has the activations of these live values, after capturing them if need be."""
        if not self.feeds or not self._can_capture or any(value.graph.parent for value in values):
            return False
        keys = [key_of(value, value.raw_producer) for value in values]
        unheard_of = any(key not in self.kept and key not in self._passed_over for key in keys)
        if unheard_of or (keys and self._life is not self.runtime.life()):
            self._capture()
            self._passed_over.update(key for key in keys if key not in self.kept)
        return all(key in self.kept for key in keys)

    def expect(self, nodes: Sequence[Node], created: Mapping[Hashable, int]) -> None:
        """Note the activations that a trial of new nodes will leave. Their other values are not worth a capture."""
        self.kept |= created
        self._passed_over.update(key_of(value, node) for node in nodes for value in node.results)

    def _capture(self) -> None:
        """Have the worker run the model as it stands, and keep as many activations as the budget allows."""
        assert self.maker is not None
        main, feeds = self.model.main, self.feeds
        lookups = [size_lookup(sizes_in(self.maker.inputs, feed), 16) for feed in feeds]
        costs: dict[sizes.Shape, int] = {}
        chosen: dict[Hashable, Value] = {}
        self.kept, self._passed_over, spent = {}, set(), 0
        for value in [*main.inputs, *(value for node in main.ordered() for value in node.results)]:
            fact, shape = value.raw_fact, value.raw_fact.shape or ()
            if fact.tensor is not None:
                continue
            if shape not in costs:
                costs[shape] = 4 * sum(math.prod(sizes.evaluate(n, size_of) for n in shape) for size_of in lookups)
            key, affordable = key_of(value, value.raw_producer), spent + costs[shape] <= BUDGET or costs[shape] <= 1024
            if affordable and (fact.element in FEEDABLE or not fact.element):
                chosen[key], spent = value, spent + costs[shape]
            else:
                self._passed_over.add(key)
        try:
            program = self.runtime.programs.whole(self.model, chosen.values())
            dtypes = self.runtime.call(store.capture, self.owner, program, list(chosen), feeds)
            self.kept = {key: element_type(np.dtype(dtype)) if dtype else 0 for key, dtype in zip(chosen, dtypes)}
        except RunError:
            self._can_capture = False
        self._life = self.runtime.life()
