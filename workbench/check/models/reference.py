"""A model that others are compared with. It plans each model check, for a session, for `diff` and for `runtime`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from workbench.check import store
from workbench.check.captured import Activations
from workbench.check.comparer.pair import Runnable
from workbench.check.feeds.maker import FeedMaker
from workbench.check.feeds.variations import Feed, Probe
from workbench.check.models.search import Names, Search
from workbench.check.models.snapshot import Snapshot
from workbench.check.models.tripwire import describe_body, with_tripwire
from workbench.check.regions.between_models import Doubt
from workbench.check.regions.runner import RegionRunner
from workbench.check.verdict import Clues, SizeLimit
from workbench.graph.model import Model
from workbench.graph.nodes import Graph, Value
from workbench.worker.client import Runtime
from workbench.worker.execute import Program


@dataclass
class Questions:
    """What a model check has to settle beyond agreement on the samples."""

    #: Whether to try every probe, because there are changes that no region check has passed.
    thorough: bool = False
    doubts: list[Doubt] = field(default_factory=list)
    #: The program with a tripwire for each body that a feed has to run.
    wires: dict[str, Program] = field(default_factory=dict)
    #: Feeds to try besides the samples.
    feeds: Sequence[Feed] = ()


class Reference:
    """The original model and its samples.

    `make_maker` gives the source of feeds for the model's inputs as they are when it is called.
    """

    def __init__(
        self,
        model: Model,
        runtime: Runtime,
        make_maker: Callable[[], FeedMaker],
        names: Names,
        outputs: Sequence[Value] | None = None,
    ) -> None:
        self.model, self.runtime, self.names = model, runtime, names
        original = self.original = Snapshot(model, runtime.programs, outputs)
        self.activations = Activations(model, runtime, make_maker, lambda: original.program, names.old)
        self.regions = RegionRunner(self.activations)

    def release(self) -> None:
        """Free what the worker holds for this model."""
        if self.activations.interface is not None and not self.runtime.programs.closed:
            self.runtime.worker.later(store.forget, self.activations.owner)

    def tripwires(self, bodies: Iterable[Graph]) -> dict[str, Program]:
        """Return a tripwire for each of these bodies that the model has now."""
        alive = [body for body in dict.fromkeys(bodies) if body.parent and self.model.graphs.get(body.id) is body]
        program = self.runtime.programs.whole(self.model) if alive else None
        return {describe_body(b): with_tripwire(program, b) for b in alive if program and not program.obstacle}

    def search(
        self,
        new: Runnable,
        relative: float,
        kept_ops: Collection[str] | None,
        questions: Questions,
        against: Snapshot | None = None,
        limits: Sequence[SizeLimit] = (),
    ) -> Search:
        """Plan the comparison of a program with the original, or with another snapshot. There must be samples.

        `limits` has the sizes at which only one of the two changes its behaviour.
        """
        old, samples, maker = against or self.original, self.activations.feeds, self.activations.maker
        assert samples and maker is not None
        doubts = questions.doubts
        clues = sum((doubt.clues for doubt in doubts), Clues())
        # Flips of a rounding are no excuse where the changed nodes are known to compute something else.
        is_certain = any(doubt.differs_on_sample for doubt in doubts)
        generation = self.activations.generation

        def probes() -> Iterator[Probe]:
            yield from (Probe("the input that failed", feed) for feed in questions.feeds)
            yield from () if questions.feeds else maker.probes(samples, clues)

        return Search(
            self.runtime,
            old.pair(new, relative, () if is_certain else kept_ops),
            self.names,
            samples,
            lambda: iter(()) if questions.feeds else maker.corners(samples, limits),
            probes,
            questions.thorough or bool(doubts or questions.feeds),
            self.activations.owner,
            generation if old is self.original else (generation, old.number),
            questions.wires,
            doubts=[doubt.text for doubt in doubts],
        )
