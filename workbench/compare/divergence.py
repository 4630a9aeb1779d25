"""Finds the first value at which two models differ on the way to an output that differs."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from workbench.check.comparer.tolerance import compare
from workbench.check.feeds.variations import Feed
from workbench.check.verdict import Check, Difference
from workbench.compare.interfaces import counterparts
from workbench.compare.numerics.distance import form, masked
from workbench.compare.numerics.encodings import decoded
from workbench.compare.numerics.errors import hints_of, runs_on
from workbench.compare.numerics.runner import NodeRunner
from workbench.compare.numerics.subject import Subject
from workbench.compare.numerics.walk import walk
from workbench.graph.model import Model
from workbench.graph.nodes import Value
from workbench.worker import execute
from workbench.worker.process import RunError
from workbench.worker.programs import fed_name

#: For values of the first model: the counterpart in the second, and how the two compare.
Compared = Mapping[Value, tuple[Value, Difference]]


@dataclass(frozen=True)
class Divergence:
    """The earliest value that differs on the way to an output that differs."""

    value: str
    #: The nodes that compute it in the first model and in the second.
    nodes: tuple[str, str]
    difference: Difference

    def __str__(self) -> str:
        first, second = self.nodes
        return f"{self.difference}, at node {first}" + (f" ({second} in the second model)" if first != second else "")


def failing_feed(check: Check) -> Feed | None:
    """Return the feed on which an output differs, if the check has found one."""
    return None if all(found.agrees for found in check.outputs) else check.counterexample


def earliest(first: Model, second: Model, failure: Check, inner: Compared) -> Divergence | None:
    """Walk back from the outputs that differ, as far as the values differ too."""
    if failing_feed(failure) is None:
        return None
    wrong = {found.name: found for found in failure.outputs if not found.agrees}
    outputs = counterparts(first.main.outputs, second.main.outputs)
    reached = {value for value in outputs if value.name in wrong}
    found = dict(inner) | {v: (inner[v][0] if v in inner else outputs[v], wrong[v.name]) for v in reached}
    result = None
    for node in reversed(list(first.main.ordered())):
        for value in reversed(node.results):
            if value in reached and not (value in found and found[value][1].agrees):
                reached.update(node.reads)
                if value in found:
                    other, difference = found[value]
                    labels = node.label, other.raw_producer.label if other.raw_producer else "(none)"
                    result = Divergence(value.name, labels, replace(difference, name=value.name))
    return result


def across_conversion(subject: Subject, failure: Check, feed: Feed, relative: float) -> Divergence | None:
    """Compare the values as `errors` lines them up. In a conversion, their names and types are no guide.

    Return None if the outputs agree when the second model has to give out its inner values, which rounds them.
    """
    with closing(subject.open_runtime()) as runtime:
        first, second = NodeRunner(subject.first, runtime), NodeRunner(subject.second, runtime)
        runs = runs_on(subject, first, second, feed, hints_of(subject))
        originals = {value: found.original for value, found in walk(runs).measured.items()}
        fed = {fed_name(value.name, value.element): data for value, data in runs.feed.items()}
        try:
            results = runtime.call(execute.run, runtime.programs.whole(subject.second, list(originals)), fed)
        except RunError:
            return None
    inner: dict[Value, tuple[Value, Difference]] = {}
    for (value, original), data in zip(originals.items(), results):
        want, got = runs.reference.numbers[original], decoded(value, data)
        # A value has several counterparts where it is converted, and the first one that differs counts.
        if form(got) == form(want) and (original not in inner or inner[original][1].agrees):
            both = np.array([want, got])
            if original in runs.reference.masks and both.dtype.kind == "f":
                both = np.where(masked(want, got), 0, both)
            inner[original] = value, compare(original.name, both[0, ...], both[1, ...], relative)
    # An output that has another type or shape differs whatever its numbers are.
    wrong = {found.name for found in failure.outputs if not found.agrees}
    outputs = (value for value in subject.first.main.outputs if value.name in wrong)
    if all(v in inner and inner[v][1].agrees and inner[v][0].element == v.element for v in outputs):
        return None
    return earliest(subject.first, subject.second, failure, inner)
