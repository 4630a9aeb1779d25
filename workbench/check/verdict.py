"""The records in which a check gives its result."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.graph.data.sizes import Dim


class Verdict(enum.StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class Difference:
    """The comparison of one output, at the element that comes closest to its tolerance or goes furthest past it."""

    name: str
    error: float = 0.0
    tolerance: float = 0.0
    index: tuple[int, ...] = ()
    expected: Any = None
    found: Any = None
    #: What differs, if it is not a float's value: the shape, the type, an integer.
    mismatch: str = ""
    #: Whether the old side itself gives other results from run to run.
    random: bool = False

    @property
    def agrees(self) -> bool:
        return not self.mismatch and self.error <= self.tolerance

    @property
    def severity(self) -> float:
        """The error as a share of the tolerance."""
        if self.mismatch or (self.error and not self.tolerance):
            return float("inf")
        return self.error and self.error / self.tolerance

    def __str__(self) -> str:
        if self.random:
            return f"{self.name!r} differs from run to run"
        if self.mismatch:
            return f"{self.name!r} {self.mismatch}"
        if self.agrees:
            return f"{self.name!r} agrees within {self.error:.2g} (tolerance {self.tolerance:.2g})"
        return (
            f"{self.name!r} is off by {self.error:.2g} (tolerance {self.tolerance:.2g}): "
            f"at {list(self.index)} {self.expected:.7g} became {self.found:.7g}"
        )


class SizeLimit(NamedTuple):
    """A number that a dynamic size has to pass before some node behaves differently."""

    #: The size, in terms of the axes of the inputs; None if that is not known.
    size: Dim | None
    number: int


@dataclass(frozen=True)
class Clues:
    """What a region check has learnt about the inputs that may show a difference in the whole model."""

    #: Rows of tables that changed, the most suspect first.
    rows: tuple[int, ...] = ()
    #: Thresholds in the changed nodes.
    numbers: tuple[float, ...] = ()
    #: Whether there is reason to think that the models differ, so that a longer search is worth its time.
    insistent: bool = False
    #: Whether the changed nodes differ on NaN or infinity, and test for them.
    non_finite: bool = False

    def __add__(self, other: Clues) -> Clues:
        insistent, non_finite = self.insistent or other.insistent, self.non_finite or other.non_finite
        return Clues(self.rows + other.rows, self.numbers + other.numbers, insistent, non_finite)


@dataclass(frozen=True, repr=False)
class Check:
    """The verdict on a step or a model. "pass" means that both sides agreed on inputs that count."""

    verdict: Verdict
    reason: str = ""
    #: Each output's worst comparison.
    outputs: tuple[Difference, ...] = ()
    #: The inputs on which it failed, by value name.
    counterexample: Mapping[str, Any] | None = field(default=None, compare=False)
    #: How many inputs both sides ran on.
    runs: int = 0
    #: For a step: the check of the changed nodes alone, and that of the whole model, where each was made.
    region: Check | None = None
    model: Check | None = None
    clues: Clues = field(default=Clues(), compare=False)

    @property
    def inconclusive(self) -> bool:
        """Whether both sides ran, but on no input that could settle the question."""
        return self.verdict is Verdict.UNCHECKED and self.runs > 0

    @property
    def error(self) -> float | None:
        """The largest error among the outputs; None where nothing was compared."""
        return max((output.error for output in self.outputs if not output.random), default=None)

    def __repr__(self) -> str:
        return f"{self.verdict}: {self.reason}"


def combined(region: Check | None, model: Check | None) -> Check:
    """Return a step's verdict. A failure decides it, and otherwise a pass does, that of the model first."""
    parts = [part for part in (region, model) if part]
    failed = [part for part in parts if part.verdict is Verdict.FAIL]
    passed = [part for part in reversed(parts) if part.verdict is Verdict.PASS]
    deciding = (failed or passed or parts)[0]
    return Check(
        deciding.verdict, deciding.reason, deciding.outputs, deciding.counterexample, deciding.runs, region, model
    )
