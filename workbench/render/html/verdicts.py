"""Shows a check as HTML: each output's error beside its tolerance, and the counterexample of a failure."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.check.verdict import Check, Difference, Verdict
from workbench.render.labels import clip, short_name
from workbench.render.markup import Child, Markup, grid, join, tag
from workbench.session.history import Decision, Step

_SIGNS = {"pass": "✓", "fail": "✕", "unchecked": "?", "checking": "…"}
_ROWS = 24


def pill(word: str) -> Markup:
    """Return a coloured label for a verdict, or for a status such as "checking" or "rejected"."""
    return tag(f"span.wb-pill.wb-{word}", f"{_SIGNS.get(word, '')} {word}".strip())


def step_pill(step: Step) -> Markup:
    return pill(step.check.verdict if step.decision is Decision.ACCEPT else step.outcome)


def _meter(output: Difference) -> Markup:
    """Draw the error as a bar on a logarithmic scale, from 1e-4 times the tolerance to 100 times the tolerance."""
    decades = math.log10(output.severity) if output.severity > 0 else -4 if output.agrees else 2
    width = 100 * (min(max(decades, -3.9), 2) + 4) / 6
    bar = tag(f"i.wb-{'pass' if output.agrees else 'fail'}", style=f"width:{width:.0f}%")
    return tag("div.wb-meter", bar, title="The error on a logarithmic scale. The line marks the tolerance.")


def _output(output: Difference) -> list[Child]:
    name = tag("code", short_name(output.name, 36), title=output.name)
    if output.random or output.mismatch:
        return [name, "differs from run to run" if output.random else output.mismatch, "", ""]
    return [name, f"{output.error:.2g}", f"{output.tolerance:.2g}", _meter(output)]


def _input(name: str, data: Any) -> list[Child]:
    if not isinstance(data, np.ndarray):
        return [tag("code", name), type(data).__name__, tag("code", clip(str(data), 120))]
    first = ", ".join(f"{x:.4g}" if isinstance(x, float) else clip(str(x), 20) for x in data.ravel()[:8].tolist())
    return [
        tag("code", name),
        f"{data.dtype}{list(data.shape)}".replace(" ", ""),
        tag("code", first, ", …" if data.size > 8 else ""),
    ]


def _failure(check: Check) -> Markup:
    worst = max(
        (o for o in check.outputs if not o.agrees and o.expected is not None), key=lambda o: o.severity, default=None
    )
    element = worst is not None and tag(
        "p",
        [tag("b", "Worst element "), tag("code", f"{worst.name}{list(worst.index)}"), " was "],
        [tag("code", _number(worst.expected)), " and became ", tag("code", _number(worst.found)), "."],
    )
    rows = [_input(name, data) for name, data in list((check.counterexample or {}).items())[:_ROWS]]
    return join(element, bool(rows) and grid(("Counterexample", "Type", "First elements"), rows))


def _number(value: Any) -> str:
    return f"{value:.7g}" if isinstance(value, float | np.floating) else str(value)


def check_section(title: str, check: Check) -> Markup:
    outputs = sorted(check.outputs, key=lambda output: -output.severity)[:_ROWS]
    return tag(
        "section.wb-check",
        tag("h4", title, pill(check.verdict)),
        tag("p.wb-faint" if check.verdict is Verdict.PASS else "p", check.reason),
        bool(outputs) and grid(("Output", "Error", "Tolerance", ""), map(_output, outputs)),
        check.verdict is Verdict.FAIL and _failure(check),
    )


def step_sections(step: Step) -> Markup:
    check = step.check
    parts = [("The changed nodes", check.region), ("The whole model", check.model)]
    sections = [check_section(title, part) for title, part in parts if part] or [check_section("The step", check)]
    return join((tag("p", tag("b", "Waived: "), blocker.message) for blocker in step.proposal.waived), sections)
