"""Ranks the nodes of the second model by the error that each adds to the first model's values."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

from workbench.check.feeds.variations import Feed
from workbench.compare.interfaces import counterparts
from workbench.compare.numerics.distance import form
from workbench.compare.numerics.encodings import encoded, family, is_conversion
from workbench.compare.numerics.gaps import Gap, gaps_of
from workbench.compare.numerics.lineup import Runs
from workbench.compare.numerics.reference import Reference
from workbench.compare.numerics.runner import NodeRunner
from workbench.compare.numerics.steps import Steps
from workbench.compare.numerics.subject import Subject
from workbench.compare.numerics.walk import Walk, walk
from workbench.graph.data.dtypes import NATIVE, numpy_type
from workbench.graph.nodes import Node, Value

#: Each feed costs four runs of a model, node by node.
_MOST_FEEDS = 4
#: Among nodes that are measured together, one of these is named first.
_WEIGHTY = frozenset({"Conv", "ConvTranspose", "Gather", "Gemm", "MatMul"})


@dataclass(frozen=True)
class AddedError:
    """The error that a node of the second model adds when its inputs are the first model's."""

    node: str
    op: str
    #: Where it was measured, and the first model's name for that value.
    value: str
    original: str
    #: The L2 norm of the difference over that of the right result, on the worst feed. It is inf for a new inf or NaN.
    #: For numbers that the type cannot hold, it is what the next few nodes leave of that.
    error: float
    #: The same measure when the second model runs by itself, so with what the value inherits. None if it does not run.
    accumulated: float | None
    #: The most nodes on a path from an input to the value, without conversions.
    depth: int
    #: All the nodes that were measured together, because the values between them have no counterpart.
    nodes: tuple[str, ...]
    #: What the right result was multiplied by, if that explains the error.
    factor: float | None

    def to_json(self) -> dict[str, Any]:
        # JSON has no infinity.
        return {key: sys.float_info.max if item == math.inf else item for key, item in asdict(self).items()}


@dataclass(frozen=True)
class ErrorSurvey:
    #: Every value that was lined up, in the order of the second model.
    measured: tuple[AddedError, ...] = ()
    gaps: tuple[Gap, ...] = ()
    #: The feeds that it rests on, in words.
    feeds: str = ""

    @property
    def ranked(self) -> list[AddedError]:
        """The nodes that add an error, each once, the largest first."""
        worst: dict[str, AddedError] = {}
        for entry in sorted(self.measured, key=lambda entry: -entry.error):
            worst.setdefault(entry.node, entry)
        return [entry for entry in worst.values() if entry.error]

    def to_json(self) -> dict[str, Any]:
        return {"feeds": self.feeds, "measured": len(self.measured), "gaps": [asdict(gap) for gap in self.gaps]}


def survey_errors(subject: Subject, failed_on: Feed | None, tolerance: float) -> ErrorSurvey:
    """Measure on the samples. If they show no error above the tolerance, measure on the feed that failed the check."""
    if not subject.samples:
        return ErrorSurvey(gaps=(Gap((), subject.why_no_samples),))

    def has_failed(feed: Feed) -> bool:
        return failed_on is not None and all(failed_on.get(name) is data for name, data in feed.items())

    feeds = sorted(subject.samples, key=has_failed, reverse=True)[:_MOST_FEEDS]
    survey = _survey(subject, feeds, subject.describe(len(feeds)))
    if failed_on is None or has_failed(feeds[0]) or any(entry.error > tolerance for entry in survey.measured):
        return survey
    return _survey(subject, [failed_on], "the feed on which the outputs differ")


def _survey(subject: Subject, feeds: list[Feed], description: str) -> ErrorSurvey:
    worst: dict[Value, AddedError] = {}
    obstacles: dict[Node, str] = {}
    hints = _hints(subject)
    with closing(subject.open_runtime()) as runtime:
        first, second = NodeRunner(subject.first, runtime), NodeRunner(subject.second, runtime)
        for feed in feeds:
            reference, inputs = Reference(first, subject.first_inputs(feed)), subject.second_inputs(feed)
            for value, data in inputs.items():
                if form(data) and value.element in NATIVE:
                    inputs[value] = encoded(value, data, numpy_type(value.element))
            runs = Runs(reference, Steps(second, inputs), inputs, hints)
            walked = walk(runs)
            for value, entry in _entries(walked, runs):
                if value not in worst or entry.error > worst[value].error:
                    worst[value] = entry
            obstacles = dict(_unmeasured(walked, runs.steps)) | obstacles
    in_order = (worst[value] for node in second.nodes for value in node.results if value in worst)
    return ErrorSurvey(tuple(in_order), gaps_of(obstacles), description)


def _hints(subject: Subject) -> dict[Value, list[Value]]:
    a, b = subject.first.main, subject.second.main
    hints: defaultdict[Value, list[Value]] = defaultdict(list)
    for name, value in b.values.items():
        hints[value] += filter(None, (a.values.get(name), subject.paired.get(value)))
    named = {node.proto.name: node for node in a.nodes.values() if node.proto.name}
    for node in b.nodes.values():
        if (namesake := named.get(node.proto.name)) and namesake.op == node.op:
            for value, original in zip(node.results, namesake.results):
                hints[value].append(original)
    for mine, theirs in ((a.outputs, b.outputs), (a.inputs, b.inputs)):
        hints |= {value: [original] for original, value in counterparts(mine, theirs).items()}
    return dict(hints)


def _entries(walked: Walk, runs: Runs) -> Iterator[tuple[Value, AddedError]]:
    for value, found in walked.measured.items():
        node = max(reversed(found.nodes), key=lambda each: (family(each) in _WEIGHTY, not is_conversion(each)))
        entry = AddedError(
            node=node.label,
            op=node.proto.op_type,
            value=value.name,
            original=found.original.name,
            error=found.error,
            accumulated=runs.accumulated(value, found.original),
            depth=runs.steps.depths[value],
            nodes=tuple(each.label for each in found.nodes),
            factor=found.factor,
        )
        yield value, entry


def _unmeasured(walked: Walk, steps: Steps) -> Iterator[tuple[Node, str]]:
    covered = {node for found in walked.measured.values() for node in found.nodes}
    for node in steps.nodes:
        if node in walked.obstacles or node not in covered:
            yield node, walked.obstacles.get(node, "no value from there on lines up with a tensor of the first model")
