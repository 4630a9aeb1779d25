"""Checks one model's steps: finds feeds that it runs on, has the worker keep its activations, and sets up trials."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto

from workbench.check import samples, trials
from workbench.check.feeds import Feed
from workbench.check.region import Side, sides
from workbench.check.verdict import Check, Verdict
from workbench.errors import FeedError
from workbench.graph import sizes
from workbench.graph.dtypes import FLOATS, NATIVE, element_type
from workbench.graph.facts import Fact
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch
from workbench.worker.execute import Program, cause
from workbench.worker.process import CrashError, LostError, RunError
from workbench.worker.programs import fed_name
from workbench.worker.runtime import Runtime

#: The relative tolerance for a region whose narrowest float type is this one.
TOLERANCE: dict[int, float] = {
    TensorProto.DOUBLE: 1e-7,
    TensorProto.FLOAT: 1e-5,
    TensorProto.FLOAT16: 2e-3,
    TensorProto.BFLOAT16: 1.6e-2,
}
#: A whole model gets this many times as much, since the rounding of its steps adds up.
MODEL_FACTOR = 5
#: Bytes of activations that the worker keeps. Values beyond it are made up from their shapes.
ACTIVATION_BUDGET = 2**28

_FED = NATIVE | {TensorProto.STRING, TensorProto.BFLOAT16}
_numbers = itertools.count()


@dataclass(frozen=True)
class Snapshot:
    """A model as it was at one moment, to compare others with."""

    program: Program
    number: int


class Pending:
    """A check that the worker may still be making."""

    def __init__(self, future: Future[Any] | None, finish: Callable[[], Check | None]) -> None:
        self._future, self._finish = future, finish

    @classmethod
    def settled(cls, check: Check) -> Pending:
        return cls(None, lambda: check)

    @property
    def done(self) -> bool:
        return self._future is None or self._future.done()

    def result(self) -> Check | None:
        """The check; None where the worker lost what it needed, and it has to be made again."""
        return self._finish()


def tolerance(elements: Iterable[int]) -> float:
    return max((TOLERANCE[element] for element in set(elements) & FLOATS), default=TOLERANCE[TensorProto.FLOAT])


def _key(value: Value, producer: Node | None) -> Hashable:
    """Names a value's activations. A rewired node shares its memo, so they outlast renaming."""
    if producer is None:
        return value.name
    return producer.memo.setdefault("activations", next(_numbers)), producer.outputs.index(value)


class Checker:
    def __init__(self, model: Model, runtime: Runtime, given: Sequence[Feed]) -> None:
        self.model, self.runtime, self.given = model, runtime, given
        self._owner = next(_numbers)
        self._interface: tuple[Hashable, ...] | None = None
        self._header: ModelProto | None = None
        self._feeds: list[Feed] = []
        self._why_no_feeds = self._last_crash = ""
        self._life: object = None
        #: The element type of each activation that the worker has, and the values that it will never have.
        self._kept: dict[Hashable, int] = {}
        self._passed_over: set[Hashable] = set()
        self._can_capture = True
        self.original = self.snapshot()

    def snapshot(self) -> Snapshot:
        return Snapshot(self.runtime.programs.whole(self.model), next(_numbers))

    def release(self) -> None:
        """Free what the worker holds for this model."""
        if self._life is not None and self.runtime.worker.running:
            self.runtime.worker.submit(trials.forget, self._owner)
        self._life = None

    @property
    def feeds(self) -> list[Feed]:
        """Feeds that the original runs on, and that fit the model's inputs as they are now."""
        if self._header is not self.model.header:
            self._header = self.model.header
            interface = tuple((value.name, value.raw_fact) for value in self.model.main.inputs)
            if interface != self._interface:
                self._feeds, self._why_no_feeds = self._find_feeds()
                self._interface, self._life, self._can_capture = interface, None, True
        return self._feeds

    def _find_feeds(self) -> tuple[list[Feed], str]:
        inputs = {value.name: value for value in self.model.main.inputs}
        given = [
            {name: data for name, data in feed.items() if name in inputs and _fits(data, inputs[name])}
            for feed in self.given
        ]

        def runnable(feed: Feed) -> Feed:
            narrow = {name for name in feed if inputs[name].element == TensorProto.BFLOAT16}
            return {
                fed_name(n, inputs[n].element): np.asarray(d, np.float32) if n in narrow else d for n, d in feed.items()
            }

        ladders = samples.candidates(self.model, given)
        try:
            # Nearly always the first candidates run, and the larger ones need not be made.
            first = [[runnable(next(ladder))] for ladder in ladders]
            feeds, why = self.runtime.call(trials.usable, self.original.program, first)
            if len(feeds) < len(first):
                longer = [[*head, *map(runnable, ladder)] for head, ladder in zip(first, ladders)]
                feeds, why = self.runtime.call(trials.usable, self.original.program, longer)
        except FeedError as error:
            return [], str(error)
        except RunError as error:
            return [], f"onnxruntime cannot run the original model: {cause(error)}"
        hint = "the given feeds" if self.given else "made-up feeds (pass real ones with feeds= or --feeds)"
        return feeds, f"onnxruntime cannot run the original model on {hint}: {why}"

    def _capture(self) -> None:
        """Have the worker run the model as it stands, and keep as many activations as the budget allows."""
        main, feeds = self.model.main, self.feeds
        sizings = [samples.sizing(main.inputs, 1, 16, feed) for feed in feeds]
        chosen: dict[Hashable, Value] = {}
        self._kept, self._passed_over, spent = {}, set(), 0
        for value in [*main.inputs, *(value for node in main.ordered() for value in node.results)]:
            fact, key = value.raw_fact, _key(value, value.raw_producer)
            if fact.tensor is None:
                size = 4 * sum(math.prod(sizes.evaluate(n, size_of) for n in fact.shape or ()) for size_of in sizings)
                if (fact.element in _FED or not fact.element) and (spent + size <= ACTIVATION_BUDGET or size <= 1024):
                    chosen[key], spent = value, spent + size
                else:
                    self._passed_over.add(key)
        try:
            program = self.runtime.programs.whole(self.model, chosen.values())
            dtypes = self.runtime.call(trials.capture, self._owner, program, list(chosen), feeds)
            self._kept = {key: element_type(np.dtype(dtype)) if dtype else 0 for key, dtype in zip(chosen, dtypes)}
        except RunError:
            self._can_capture = False
        self._life = self.runtime.life()

    def _have_activations(self, values: Sequence[Value]) -> bool:
        if not self.feeds or not self._can_capture or any(value.graph.parent for value in values):
            return False
        keys = [_key(value, value.raw_producer) for value in values]
        if self._life is not self.runtime.life() or any(
            k not in self._kept and k not in self._passed_over for k in keys
        ):
            self._capture()
            self._passed_over.update(key for key in keys if key not in self._kept)
        return all(key in self._kept for key in keys)

    def activation(self, value: Value) -> Any:
        """A live value's data on the first feed, or None where the worker does not have it."""
        if value.raw_fact.tensor is not None or not value.defined or not self._have_activations([value]):
            return value.constant
        return self.runtime.call(trials.activation, self._owner, _key(value, value.raw_producer))

    def region(self, patch: Patch, matched: Sequence[Node]) -> Check:
        """The check of a patch that is about to be applied."""
        for _ in range(2):
            if check := self.start_region(patch, matched).result():
                return check
        # It crashes or hangs. That is the step's fault only if the old side by itself does not.
        alone = self.start_region(patch, matched, trials.old_side_alone).result()
        if alone and alone.verdict is Verdict.PASS:
            return Check(Verdict.FAIL, f"on the new nodes {self._last_crash}")
        return Check(Verdict.UNCHECKED, f"on the old nodes {self._last_crash}")

    def start_region(
        self,
        patch: Patch,
        matched: Sequence[Node],
        run: Callable[[int, trials.Trial], tuple[Check, bool]] = trials.region,
    ) -> Pending:
        if not patch.equals:
            if patch.header or patch.created or len(patch.added) > len(patch.created):
                return Pending.settled(Check(Verdict.UNCHECKED, "the step changes the model as a whole"))
            return Pending.settled(Check(Verdict.PASS, "no value that is used changes"))
        try:
            trial, created = self._trial(patch, *sides(patch, matched))
        except FeedError as error:
            return Pending.settled(Check(Verdict.UNCHECKED, str(error)))
        self._kept |= created
        future = self.runtime.submit(run, self._owner, trial)

        def finish() -> Check | None:
            kept = False
            try:
                check, kept = self.runtime.worker.wait(future)
                return check
            except RunError as error:
                # The worker died, or an earlier step's activations never came.
                self._life, self._last_crash = None, str(error)
                return None
            finally:
                for key in () if kept else created:
                    self._kept.pop(key, None)

        return Pending(future, finish)

    def _trial(self, patch: Patch, old: Side, new: Side) -> tuple[trials.Trial, dict[Hashable, int]]:
        variables = list(dict.fromkeys([*old.variables, *new.variables]))
        real = self._have_activations(variables)
        facts = {value: value.raw_fact for value in variables}
        data: dict[Value, Any] = {}
        for value in variables:
            if real:
                data[value] = _key(value, value.raw_producer)
                facts[value] = facts[value]._replace(element=facts[value].element or self._kept[data[value]])
            elif value.rank is None and not facts[value].container and value.raw_producer:
                raise FeedError(f"{value.name!r} has no known shape, and no run of the model gave its data")
            else:
                made = [
                    samples.sample(value, samples.sizing(variables, 2 + n, 7 - 2 * n, spread=0), n) for n in range(2)
                ]
                data[value] = (
                    [np.asarray(m, np.float32) for m in made] if value.element == TensorProto.BFLOAT16 else made
                )
            if facts[value].element not in _FED and not facts[value].container:
                raise FeedError(f"onnxruntime cannot be fed {value.name!r}, which is {facts[value]}")
        runs = len(self.feeds) if real else 2
        own_names = any(node.bodies for node in (*old.nodes, *new.nodes))
        shared = {value: value.name if own_names else f"i{index}" for index, value in enumerate(variables)}
        created = {value: node for node in patch.created for value in node.results if node in new.nodes} if real else {}
        extra = [value for value in created if value not in new.outputs]

        def program(side: Side, header: ModelProto, more: Sequence[Value]) -> Program:
            names = {v: shared.get(v) or (v.name if own_names else f"c{i}") for i, v in enumerate(side.inputs)}
            inputs = {value: facts[value] if fact.tensor is None else fact for value, fact in side.inputs.items()}
            outputs = [(value, claimed.raw_fact) for value, claimed in zip(side.outputs, old.outputs)]
            return self.runtime.programs.part(
                header, side.nodes, names, inputs, outputs + [(v, patch.facts.get(v, Fact())) for v in more]
            )

        read_as_data = {
            v for side in (old, new) for node in side.nodes if node.op not in ("Shape", "Size") for v in node.reads
        }
        read_as_data |= {*old.outputs, *new.outputs}
        sources = tuple(
            trials.Source(
                fed_name(shared[v], v.element),
                v.name,
                data[v],
                v in read_as_data,
                v.shape and tuple(n if isinstance(n, int) else None for n in v.shape),
            )
            for v in variables
        )
        keep = tuple(_key(value, created[value]) if value in created else None for value in (*new.outputs, *extra))
        involved = [value.raw_fact.element for node in old.nodes for value in (*node.operands, *node.results)]
        headers = patch.header or (self.model.header, self.model.header)
        trial = trials.Trial(
            program(old, headers[0], ()),
            program(new, headers[1], extra),
            sources,
            tuple(value.name for value in old.outputs),
            keep,
            tolerance(involved),
            runs,
        )
        elements = [patch.facts.get(value, value.raw_fact).element for value in (*new.outputs, *extra)]
        return trial, {key: element for key, element in zip(keep, elements) if key is not None}

    def whole(self, against: Snapshot | None = None) -> Check:
        """The check of the model as it stands, against the original or another snapshot."""
        attempts = (self.start_whole(against).result() for _ in range(2))
        return next(filter(None, attempts), Check(Verdict.UNCHECKED, "onnxruntime's process keeps being restarted"))

    def start_whole(self, against: Snapshot | None = None) -> Pending:
        reference, feeds = against or self.original, self.feeds
        if not feeds:
            return Pending.settled(Check(Verdict.UNCHECKED, self._why_no_feeds))
        elements = (value.raw_fact.element for node in self.model.nodes.values() for value in node.results)
        names = [value.name for value in self.model.main.outputs]
        key = (reference.number, hash(self._interface))
        arguments = (
            key,
            reference.program,
            self.runtime.programs.whole(self.model),
            names,
            feeds,
            MODEL_FACTOR * tolerance(elements),
        )
        future = self.runtime.submit(trials.whole, self._owner, *arguments)

        def finish() -> Check | None:
            try:
                return self.runtime.worker.wait(future)
            except LostError:
                return None
            except CrashError as error:
                # The original ran on these feeds.
                return Check(Verdict.FAIL, f"the model no longer runs: {error}", counterexample=feeds[0])
            except RunError as error:
                return Check(Verdict.UNCHECKED, cause(error))

        return Pending(future, finish)


def _fits(data: Any, value: Value) -> bool:
    return all(
        not isinstance(size, int) or size == found
        for size, found in zip(value.shape or (), np.shape(data) if value.element else ())
    )
