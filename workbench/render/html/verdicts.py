"""Shows a check as HTML: each output's error beside its tolerance, and the counterexample of a failure."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.check.verdict import Check, Difference, Verdict
from workbench.render.markup import Child, Markup, grid, join, tag
from workbench.render.names import among
from workbench.session.history import Decision, Step
from workbench.words import clip

_SIGNS = {"pass": "✓", "fail": "✕", "unchecked": "?", "checking": "…"}
_ROWS = 12


def pill(word: str) -> Markup:
    """Return a coloured label for a verdict, or for a status such as "checking" or "rejected"."""
    return tag(f"span.wb-pill.wb-{word}", f"{_SIGNS.get(word, '')} {word}".strip())


def step_pill(step: Step) -> Markup:
    if step.decision is not Decision.ACCEPT:
        return pill(step.outcome)
    return join(step.waived and pill("waived"), pill(step.check.verdict))


def _meter(output: Difference) -> Markup:
    """Draw the error as a bar on a logarithmic scale, from 1e-4 times the tolerance to 100 times the tolerance."""
    decades = math.log10(output.severity) if output.severity > 0 else -4 if output.agrees else 2
    width = 100 * (min(max(decades, -3.9), 2) + 4) / 6
    bar = tag(f"i.wb-{'pass' if output.agrees else 'fail'}", style=f"width:{width:.0f}%")
    return tag("div.wb-meter", bar, title="The error on a logarithmic scale. The line marks the tolerance.")


def _output(output: Difference, siblings: Sequence[str]) -> list[Child]:
    name = tag("code", among(output.name, siblings, 36), title=output.name)
    if output.random or output.mismatch:
        return [name, "differs from run to run" if output.random else output.mismatch, "", ""]
    return [name, f"{output.error:.2g}", f"{output.tolerance:.2g}", _meter(output)]


def _table(head: Sequence[str], rows: Sequence[list[Child]]) -> Child:
    rest = rows[_ROWS:]
    more = bool(rest) and tag("details", tag("summary", f"and {len(rest):,} more"), grid((), rest))
    return bool(rows) and [grid(head, rows[:_ROWS]), more]


def _element(data: Any, index: Sequence[int]) -> Markup:
    place = f"[{','.join(str(int(i)) for i in index)}] = " if len(index) else ""
    return tag("div.wb-element", tag("code", place, tag("b", clip(_number(data[tuple(index)]), 40))))


def _aligned(data: Any, worst: Difference | None) -> Child:
    """Show the element that broadcasting puts at the position of the worst one, if the input has that position."""
    if worst is None or data.ndim > len(worst.index):
        return None
    index = [0 if length == 1 else i for i, length in zip(worst.index[len(worst.index) - data.ndim :], data.shape)]
    return all(i < length for i, length in zip(index, data.shape)) and _element(data, index)


def _extremes(data: Any) -> Child:
    """Show the first element that is not finite, the smallest and the largest, or for other types the first."""
    places = [0]
    if data.dtype.kind in "biuf":
        finite = np.isfinite(data)
        places = [int(np.argmin(finite))] if not finite.all() else []
        if finite.any():
            ordinary = np.ma.masked_array(data, ~finite)
            places += [int(ordinary.argmin()), int(ordinary.argmax())]
    return [_element(data, [*map(int, np.unravel_index(place, data.shape))]) for place in dict.fromkeys(places)]


def _input(name: str, data: Any, worst: Difference | None) -> list[Child]:
    is_array = isinstance(data, np.ndarray)
    kind = f"{data.dtype}{list(data.shape)}".replace(" ", "") if is_array else type(data).__name__
    head = [tag("code", name), " ", tag("span.wb-faint", kind)]
    if not is_array:
        return [head, "", tag("code", clip(str(data), 120))]
    return [head, *([_aligned(data, worst), _extremes(data)] if data.size else ["", "empty"])]


def _failure(check: Check) -> Markup:
    worst = max(
        (o for o in check.outputs if not o.agrees and o.expected is not None), key=lambda o: o.severity, default=None
    )
    element = worst is not None and tag(
        "p",
        [tag("b", "Worst element "), tag("code", f"{worst.name}{list(worst.index)}"), " was "],
        [tag("code", _number(worst.expected)), " and became ", tag("code", _number(worst.found)), "."],
    )
    rows = [_input(name, data, worst) for name, data in (check.counterexample or {}).items()]
    return join(element, _table(("Counterexample", "At that position", "Extremes"), rows))


def _number(value: Any) -> str:
    return f"{value:.7g}" if isinstance(value, float | np.floating) else str(value)


def check_section(title: str, check: Check) -> Markup:
    names = [output.name for output in check.outputs]
    rows = [_output(output, names) for output in sorted(check.outputs, key=lambda output: -output.severity)]
    return tag(
        "section.wb-check",
        tag("h4", title, pill(check.verdict)),
        tag("p.wb-faint" if check.verdict is Verdict.PASS else "p", check.reason),
        _table(("Output", "Error", "Tolerance", ""), rows),
        check.verdict is Verdict.FAIL and _failure(check),
    )


def last_forced_before(step: Step, steps: Sequence[Step]) -> Step | None:
    return next((other for other in reversed(steps[: step.number - 1]) if other.forced), None)


def baseline_of(step: Step, steps: Sequence[Step]) -> str:
    """Name the model that a step's model check compares with: the original, unless an earlier step was forced."""
    forced = last_forced_before(step, steps)
    return f"the model after forced step {forced.number}" if forced else "the original"


def step_sections(step: Step, baseline: str) -> Markup:
    """`baseline` names the model that the step's model check compared with."""
    check = step.check
    parts = [
        ("The changed nodes, against those before", check.region),
        (f"The whole model, against {baseline}", check.model),
    ]
    sections = [check_section(title, part) for title, part in parts if part] or [check_section("The step", check)]
    return join((tag("p", tag("b", "Waived: "), blocker.message) for blocker in step.proposal.waived), sections)
