"""Plots a model's node count and output error over the steps, and tabulates its operator counts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from workbench.check.verdict import Verdict
from workbench.graph import operators
from workbench.graph.from_proto import nested_protos
from workbench.graph.model import Model
from workbench.render.markup import Child, Markup, grid, tag
from workbench.session.history import Step

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 420, 150, 48, 408, 10, 126
#: The node plot samples a long history down to this many steps.
_POINTS = 200


def _x(number: int, last: int) -> float:
    return _LEFT + (_RIGHT - _LEFT) * number / max(last, 1)


def _y(share: float) -> float:
    return _BOTTOM - (_BOTTOM - _TOP) * share


def _plot(title: Child, content: Child, levels: Sequence[tuple[float, str]], last: int, now: int) -> Markup:
    rules = [
        [tag("path.wb-level", d=f"M{_LEFT},{_y(at):.1f}H{_RIGHT}"), tag("text.wb-y", text, x=_LEFT - 6, y=_y(at) + 3)]
        for at, text in levels
    ]
    ticks = [tag("text.wb-x", n, x=_x(n, last), y=_HEIGHT - 8) for n in sorted({last * i // 4 for i in range(5)})]
    cursor = tag("path.wb-cursor", d=f"M{_x(now, last):.1f},{_TOP}V{_BOTTOM}")
    svg = tag(
        "svg.wb-plot",
        [rules, ticks, cursor, content],
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        data_steps=last,
        data_from=f"{_LEFT / _WIDTH:.4f}",
        data_to=f"{_RIGHT / _WIDTH:.4f}",
    )
    return tag("figure.wb-figure", tag("figcaption", title), svg)


def node_plot(before: int, steps: Sequence[Step], now: int) -> Markup:
    counts, last = [before, *(step.node_count for step in steps)], len(steps)
    top = max(*counts, 1)
    chosen = [*range(0, last, math.ceil(last / _POINTS) or 1), last]
    line = f"M{_LEFT},{_y(before / top):.1f}" + "".join(f"H{_x(n, last):.1f}V{_y(counts[n] / top):.1f}" for n in chosen)
    content = [tag("path.wb-area", d=f"{line}V{_BOTTOM}H{_LEFT}z"), tag("path.wb-curve", d=line)]
    return _plot("Nodes after each step", content, [(n / top, f"{n:,}") for n in (0, top // 2, top)], last, now)


def error_plot(steps: Sequence[Step], now: int) -> Markup:
    """Plot each step's error on a logarithmic scale. Errors of zero get a row of their own at the bottom."""
    errors = {step: error for step in steps if (error := step.check.error) is not None and math.isfinite(error)}
    powers = [math.log10(error) for error in errors.values() if error] or [-7.0]
    low = math.floor(min(powers))
    high = max(math.ceil(max(powers)), low + 2)

    def share(power: float) -> float:
        return 0.18 + 0.82 * (power - low) / (high - low)

    dots: dict[tuple[int, int, Verdict], Markup] = {}
    for step, error in errors.items():
        x, y, check = _x(step.number, len(steps)), _y(share(math.log10(error)) if error else 0), step.check
        whole = check.model is not None and check.model.outputs is check.outputs
        title = tag("title", f"Step {step.number}, {step.pass_name}: {error:.2g}")
        dot = tag(f"circle.wb-dot.wb-{check.verdict}.{'wb-whole' if whole else ''}", title, cx=x, cy=y, r=3)
        dots[round(x / 2), round(y / 2), check.verdict] = dot
    levels = [(0.0, "0"), *((share(power), f"1e{power}") for power in (low, (low + high) // 2, high))]
    caption = ["Output error ", tag("span.wb-faint", "● of the model  ○ of the changed nodes")]
    return _plot(caption, dots.values(), levels, len(steps), now)


def operator_table(model: Model) -> Markup:
    """Tabulate each operator's count in the original and the current model, largest changes first."""
    before = Counter(operators.qualified(node.domain, node.op_type) for node in nested_protos(model.proto.graph.node))
    after = Counter(node.op for node in model.nodes.values())
    ops = sorted((before | after).keys() - {"Constant"}, key=lambda op: (-abs(after[op] - before[op]), -after[op], op))
    most = max((max(before[op], after[op]) for op in ops), default=1)

    def row(op: str) -> list[Child]:
        change = after[op] - before[op]
        bars = (
            tag(f"i.wb-{when}", style=f"width:{100 * n[op] / most:.0f}%")
            for when, n in (("was", before), ("is", after))
        )
        return [op, before[op], after[op], f"{change:+}".replace("-", "−") if change else "", tag("div.wb-bars", bars)]

    return grid(("Operator", "Before", "Now", "Change", ""), map(row, ops), "wb-operators")
