"""Implements `diff`, which compares the interfaces, graphs and outputs of two models from any tool."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from workbench import display
from workbench.check.allowances import model_tolerance
from workbench.check.feeds.given import FeedSource, read_feeds
from workbench.check.verdict import Check, Verdict
from workbench.compare.divergence import Divergence, across_conversion, earliest, failing_feed
from workbench.compare.interfaces import InterfaceChange, interface_changes
from workbench.compare.numerics.errors import AddedError, ErrorSurvey, survey_errors
from workbench.compare.numerics.overflows import Overflow, OverflowSurvey, survey_overflows
from workbench.compare.numerics.subject import Subject
from workbench.compare.outputs import OutputComparison
from workbench.compare.pairing import Pairing
from workbench.compare.regions import Region, changed_regions, changes_precision, correspondence
from workbench.errors import WorkbenchError
from workbench.graph import operators
from workbench.graph.io.load import ModelSource, load
from workbench.graph.model import Model
from workbench.words import some
from workbench.worker.client import Runtime
from workbench.worker.process import TIME_LIMIT


@dataclass(frozen=True, eq=False, repr=False)
class Diff(display.Shown):
    """How a second model differs from a first."""

    nodes_before: int
    nodes_after: int
    interface: tuple[InterfaceChange, ...]
    regions: tuple[Region, ...]
    #: The second model's outputs against the first's. A failure has the feed as its `counterexample`.
    check: Check
    _find_first_difference: Callable[[], Divergence | None]
    #: What `overflows` rests on, and the nodes to keep in float32.
    overflow_survey: OverflowSurvey
    _survey_errors: Callable[[], ErrorSurvey]
    #: The second model, for pictures.
    second: Model

    @cached_property
    def first_difference(self) -> Divergence | None:
        """The earliest value that differs on the way to an output that differs."""
        return self._find_first_difference()

    @cached_property
    def error_survey(self) -> ErrorSurvey:
        """What `errors` rests on: the feeds, every value that was measured, and the nodes that could not be."""
        return self._survey_errors()

    @property
    def errors(self) -> list[AddedError]:
        """The second model's nodes by the error that each adds, the largest first. It is measured on first use."""
        return self.error_survey.ranked

    @property
    def overflows(self) -> list[Overflow]:
        """The second model's values that leave the range of float16, the earliest first."""
        return list(self.overflow_survey.overflows)

    @property
    def differs(self) -> bool:
        """Whether the outputs or the interface differ. A difference in the graph alone does not count."""
        return self.check.verdict is Verdict.FAIL or any(change.breaking for change in self.interface)

    def to_json(self) -> dict[str, Any]:
        first = self.first_difference
        return {
            "differs": self.differs,
            "verdict": self.check.verdict,
            "reason": self.check.reason,
            "runs": self.check.runs,
            "first_difference": first and {"value": first.value, "nodes": first.nodes, "message": str(first)},
            "errors": [entry.to_json() for entry in self.errors],
            "error_survey": self.error_survey.to_json(),
            "overflows": [entry.to_json() for entry in self.overflows],
            "overflow_survey": self.overflow_survey.to_json(),
            "interface": [{"text": change.text, "breaking": change.breaking} for change in self.interface],
            "nodes_before": self.nodes_before,
            "nodes_after": self.nodes_after,
            "regions": [region.to_json() for region in self.regions],
        }

    def __repr__(self) -> str:
        return display.text(self)


def diff(
    a: ModelSource,
    b: ModelSource,
    *,
    feeds: FeedSource | None = None,
    tolerance: float | None = None,
    custom_ops: Sequence[str | os.PathLike[str]] = (),
    time_limit: float = TIME_LIMIT,
    python: str | os.PathLike[str] | None = None,
) -> Diff:
    """Compare two models: what changed, whether the outputs agree, which node adds an error, and what overflows.

    feeds: as for `Session`. By default they are made up to look for trouble: negative, zero, tiny and huge values,
        other sizes, each branch of an If, and overridden initializers.
    tolerance: how far floats may differ, relative to their size. By default it suits the more precise model's types.
    The other options are those of `Session`.
    """
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise WorkbenchError(f"The tolerance is a number from 0 up, such as 1e-3, not {tolerance!r}.")
    open_runtime = partial(Runtime, custom_ops, time_limit, python)
    with closing(open_runtime()) as runtime:
        runtime.worker.start()
        first, second = load(a), load(b)
        given, pairing = read_feeds(feeds, first), Pairing(first, second)
        interface, regions = interface_changes(first, second), changed_regions(pairing)
        outputs = OutputComparison(first, correspondence(pairing, regions), runtime, given)
        relative = min(model_tolerance(first), model_tolerance(second)) if tolerance is None else tolerance
        check = outputs.check(relative, is_users_tolerance=tolerance is not None)
        is_random = any(node.op in operators.RANDOM | {"Dropout"} for node in first.nodes.values())
        if check.verdict is Verdict.FAIL and is_random and not interface and not regions:
            # An output that only sometimes depends on a random number can look deterministic when it is run again.
            check = Check(Verdict.UNCHECKED, "the graphs are the same, and their outputs differ from run to run")
        samples, why_none = outputs.samples()
        subject = Subject(first, second, pairing.backward, samples, bool(given), why_none, open_runtime)
        feed = failing_feed(check)
        if feed is not None and changes_precision(regions):
            divergence = partial(across_conversion, subject, check, feed, relative)
        else:
            inner = {} if feed is None else outputs.inner_values(feed, relative)
            divergence = partial(earliest, first, second, check, inner)
        overflows = survey_overflows(subject, runtime, tolerance)
        # Equal graphs compute the same from the same inputs.
        errors = (
            partial(survey_errors, subject, check.counterexample, relative) if regions or interface else ErrorSurvey
        )
        check = replace(check, reason=runtime.signed(_qualified(check, overflows)))
        return Diff(
            first.node_count, second.node_count, interface, regions, check, divergence, overflows, errors, second
        )


def _qualified(check: Check, survey: OverflowSurvey) -> str:
    """Return the check's reason. If a value overflows, add that the CPU's verdict does not show it."""
    if not survey.overflows or check.verdict is Verdict.FAIL:
        return check.reason
    names = some([repr(entry.value) for entry in survey.overflows], 1)
    reason = check.reason.replace(" are identical ", " agree ")
    return f"{reason}, but that is on the CPU, which computes float16 in float32: float16 cannot hold {names}"
