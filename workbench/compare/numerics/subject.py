"""Keeps what is needed to run two models again after `diff` has returned."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from workbench.check.feeds.variations import Feed
from workbench.compare.interfaces import counterparts
from workbench.compare.numerics.runner import Data
from workbench.graph.model import Model
from workbench.graph.nodes import Value
from workbench.words import count
from workbench.worker.client import Runtime
from workbench.worker.programs import fed_name


@dataclass(frozen=True)
class Subject:
    first: Model
    second: Model
    #: The first model's value for those of the second that the comparison of the graphs has paired.
    paired: Mapping[Value, Value]
    #: Feeds for the first model, and whether the user gave them.
    samples: Sequence[Feed]
    are_given: bool
    why_no_samples: str
    open_runtime: Callable[[], Runtime]

    def describe(self, feeds: int) -> str:
        """Say which feeds a result rests on, if that many of the samples were run."""
        total = count(len(self.samples), "given feed" if self.are_given else "made-up feed")
        return total if feeds == len(self.samples) else f"{feeds} of {total}"

    def first_inputs(self, feed: Feed) -> Data:
        names = {value: fed_name(value.name, value.element) for value in self.first.main.inputs}
        return {value: feed[name] for value, name in names.items() if name in feed}

    def second_inputs(self, feed: Feed) -> Data:
        """Return the same data for the second model's inputs. It may not yet have their types."""
        pairs = counterparts(self.first.main.inputs, self.second.main.inputs)
        return {pairs[value]: data for value, data in self.first_inputs(feed).items() if value in pairs}
