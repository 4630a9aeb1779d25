"""`refute`, which looks for the smallest graph on which a pass changes the results."""

from __future__ import annotations

import contextlib
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from onnx import ModelProto, checker, shape_inference

from workbench.check.feeds.given import read_feeds
from workbench.errors import FeedError, ModelError, WorkbenchError
from workbench.graph.data.dtypes import type_name
from workbench.graph.io.load import ModelSource, load
from workbench.graph.io.save import to_proto
from workbench.graph.nodes import Node
from workbench.passes import catalogue
from workbench.passes.examples import examples as shipped_examples
from workbench.rules.protocol import Context, Pass, Target
from workbench.testing.search.changes import Topic
from workbench.testing.search.contrast import contrasts, input_contrast
from workbench.testing.search.draws import OPSETS, Draws
from workbench.testing.search.examples import Example, site_sketch, whole_sketch
from workbench.testing.search.explorer import Case, Explorer
from workbench.testing.search.hints import hints_of
from workbench.testing.search.refutation import Mishap, Outcome, Refutation
from workbench.testing.search.shrinking import shrink, with_plain_input
from workbench.testing.search.sketch import Misfit, Sketch
from workbench.testing.search.sources import MAX_NODES, Sources, targets_of
from workbench.testing.search.trial import Bench, Status, Trial, findings
from workbench.worker.client import Runtime

#: The seconds after which onnxruntime is taken to hang on one small graph.
TIME_LIMIT = 20.0
#: Shrinking a counterexample and explaining it may each take this long, or else half the time of the search.
_AFTERWARDS = 2.5
#: How many sites are cut out of a large example.
_SITES = 3
#: After a failure that is only a NaN or an error, this many more graphs are tried for one with plain numbers.
_FOR_A_CLEARER_ONE = 50


def refute(
    rule: Pass | str,
    examples: ModelSource | Iterable[ModelSource] = (),
    *,
    seconds: float = 5,
    seed: int = 0,
    graphs: int | None = None,
) -> Refutation:
    """Search for a small graph on which a pass fires and changes the results.

    rule: a pass, or the name of a shipped one.
    examples: models on which it fires, to be varied. From a large one, sites are cut out.
    seconds: how long to search. Shrinking what is found takes a little longer.
    seed: the same seed gives the same graphs in the same order.
    graphs: also stop once the pass has fired on this many. With `seconds=math.inf`, any machine gives the same answer.
    """
    if not isinstance(rule, Pass | str) and not callable(rule):
        raise WorkbenchError(f"Expected one pass, or the name of one, not {type(rule).__name__}.")
    (owner,) = catalogue.resolve(rule)
    if not isinstance(seconds, int | float) or not seconds > 0 or (math.isinf(seconds) and graphs is None):
        raise WorkbenchError(f"`seconds` is a number above 0, and finite unless `graphs` is given, not {seconds!r}.")
    if not isinstance(seed, int) or not (graphs is None or (isinstance(graphs, int) and graphs > 0)):
        raise WorkbenchError(f"`seed` is an integer and `graphs` one above 0, not {seed!r} and {graphs!r}.")
    return search(owner, examples, seconds, seed, graphs or math.inf)


def search(
    owner: Pass,
    examples: ModelSource | Iterable[ModelSource],
    seconds: float,
    seed: int,
    graphs: float,
    excuses: Callable[[Trial], bool] = lambda _: False,
) -> Refutation:
    with contextlib.closing(Runtime(seconds=TIME_LIMIT)) as runtime:
        runtime.worker.start()
        explorer = Explorer(Bench(owner, runtime, excuses), Draws(seed, hints_of(owner)))
        given = _examples(owner, examples)
        # This waits for the worker, so that its start is not taken from the time for the search.
        runtime.knows(OPSETS[-1])
        return _Search(explorer, given, seconds).run(graphs)


def _examples(owner: Pass, examples: ModelSource | Iterable[ModelSource]) -> list[Example]:
    is_one = isinstance(examples, str | bytes | os.PathLike | ModelProto) or not isinstance(examples, Iterable)
    models = [load(source) for source in ([examples] if is_one else examples)]  # type: ignore[arg-type,union-attr]
    for number, model in enumerate(models, 1):
        try:
            if model.node_count <= MAX_NODES:
                checker.check_model(to_proto(model), full_check=True)
        except (checker.ValidationError, shape_inference.InferenceError) as error:
            cause = " ".join(str(error).split())[:300]
            raise ModelError(f"Example {number} is not valid ONNX, so no rule can be blamed for it: {cause}") from None
    found = [Example(model, target) for model in models for target in targets_of(owner)]
    if owner.is_shipped and (own := shipped_examples().get(owner.name)):
        model, targets = load(own.text), dict.fromkeys([Target(own.target), *targets_of(owner)])
        found += [Example(model, target, read_feeds(own.feeds, model)) for target in targets]
    return found


def _sites(owner: Pass, context: Context) -> list[tuple[Node, ...]]:
    """Return the nodes that a pass reads at its first sites. Blocked ones serve too: a variation may free them."""
    ready, blocked = [], []
    for finding in findings(owner, context):
        if proposal := finding.proposal:
            ready.append((*proposal.nodes, *proposal.consulted, *proposal.patch.deleted))
        elif finding.nodes:
            blocked.append((*finding.nodes, *context.model.consulted))
        if len(ready) == _SITES:
            break
    return ready or blocked[:_SITES]


class _Search:
    def __init__(self, explorer: Explorer, examples: Sequence[Example], seconds: float) -> None:
        self.explorer, self.bench, self.examples, self.seconds = explorer, explorer.bench, examples, seconds
        self.counts = Counter[Status]()
        self.mishaps: dict[str, Mishap] = {}
        #: What the first matched node had, in the graphs that passed.
        self.types, self.ranks, self.opsets = set[str](), set[int](), set[int]()

    def run(self, graphs: float) -> Refutation:
        explorer = self.explorer
        sources = Sources(explorer, [sketch for example in self.examples for sketch in self._sketches(example)])
        explorer.allow(self.seconds)
        best, blamed = None, None
        for case in sources:
            self._count(case.trial)
            if case.trial.clarity > (best.trial.clarity if best else 0):
                best, blamed = case, sources.last
                graphs = len(sources.fired) + (_FOR_A_CLEARER_ONE if case.trial.clarity == 1 else 0)
            if len(sources.fired) >= graphs:
                break
        if best:
            return self._explained(best, blamed, sources)
        # A sketch leaves out how a model stores and declares its values, which a pass may depend on.
        for example in self.examples:
            if example.model.node_count <= MAX_NODES:
                trial = self.bench.run(to_proto(example.model), example.target, feeds=example.feeds, to_the_end=True)
                if trial.status is Status.FAILED or not sources.fired:
                    self._count(trial)
                if trial.status is Status.FAILED:
                    return self._refuted(trial, [], sources)
        return self._answer(sources)

    def _sketches(self, example: Example) -> Iterator[Sketch]:
        owner, context = self.bench.owner, Context(example.model, example.target, self.bench.runtime)
        is_small = example.model.node_count <= MAX_NODES or owner.whole_model
        for site in [None] if is_small else _sites(owner, context):
            with contextlib.suppress(Misfit, FeedError):
                yield site_sketch(example, site) if site else whole_sketch(example)

    def _count(self, trial: Trial) -> None:
        self.counts[trial.status] += 1
        if trial.status is Status.PASSED and trial.proposal:
            self.opsets.add(trial.model.opset_import[0].version)
            first = [node.input for node in trial.proposal.nodes if node.operands][:1]
            self.types.update(type_name(value.element) for value in first if value.element)
            self.ranks.update(value.rank for value in first if value.rank is not None)
        if trial.status in (Status.RAISED, Status.CRASHED):
            self._note(trial.status.name.lower(), trial.error, trial.model)
        error = trial.played.check.error if trial.played and trial.status is Status.PASSED else None
        # How onnxruntime rounds float16 depends on the neighbouring nodes.
        if error and trial.proposal and trial.proposal.exact and not trial.has_float16:
            self._note("inexact", f"it moved a result by {error:.2g}", trial.model)

    def _note(self, kind: str, message: str, model: ModelProto) -> None:
        known = self.mishaps.get(kind, Mishap(0, message, model))
        smallest = known if known.model.ByteSize() <= model.ByteSize() else Mishap(0, message, model)
        self.mishaps[kind] = replace(smallest, count=known.count + 1)

    def _answer(self, sources: Sources) -> Refutation:
        fired = sum(count for status, count in self.counts.items() if status.fired)
        return Refutation(
            self.bench.owner.name,
            Outcome.NOT_REFUTED if fired else Outcome.NEVER_FIRED,
            self.counts.total() - self.counts[Status.UNUSABLE],
            fired,
            self.counts[Status.UNCHECKED],
            tuple(self._varied(sources)),
            raised=self.mishaps.get("raised"),
            crashed=self.mishaps.get("crashed"),
            inexact=self.mishaps.get("inexact"),
            is_shipped=self.bench.owner in catalogue.PASSES,
        )

    def _explained(self, case: Case, blamed: Topic | None, sources: Sources) -> Refutation:
        explorer, seconds = self.explorer, max(self.seconds / 2, _AFTERWARDS)
        explorer.allow(seconds)
        case = shrink(case, explorer)
        explorer.allow(seconds)
        sentences = contrasts(case, explorer, blamed, sources.passed)
        again = self.bench.run(case.trial.model, case.trial.target, case.sketch.sizes, to_the_end=True)
        return self._refuted(again if again.status is Status.FAILED else case.trial, sentences, sources)

    def _refuted(self, trial: Trial, sentences: list[str], sources: Sources) -> Refutation:
        trial = with_plain_input(trial, self.bench)
        played, names = trial.played, [info.name for info in trial.model.graph.output]
        assert played and played.probe
        return replace(
            self._answer(sources),
            verdict=Outcome.REFUTED,
            model=trial.model,
            feeds=dict(played.probe.feed),
            target=str(trial.target),
            proposal=trial.proposal,
            reason=played.check.reason,
            before=dict(zip(names, played.before)),
            after=dict(zip(names, played.after)),
            contrasts=(*sentences, *input_contrast(played)),
        )

    def _varied(self, sources: Sources) -> Iterator[str]:
        """Describe how the graphs that passed differ from each other."""
        spans = {
            Topic.TYPES: len(self.types) > 1 and ", ".join(sorted(self.types)),
            Topic.OPSET: len(self.opsets) > 1 and f"{min(self.opsets)} to {max(self.opsets)}",
            Topic.SHAPES: len(self.ranks) > 1 and f"ranks {min(self.ranks)} to {max(self.ranks)}",
        }
        for topic in Topic:
            if span := spans.get(topic):
                yield f"{topic} ({span})"
            elif topic in sources.topics and topic not in (Topic.TYPES, Topic.OPSET):
                yield "sizes" if topic is Topic.SHAPES else str(topic)
