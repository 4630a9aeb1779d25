"""Shows what `refute` found as text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.render.text.records import printable, table, to_text
from workbench.testing.search.refutation import Mishap, Outcome, Refutation, graph_text
from workbench.words import count

_MOST_ELEMENTS = 48


def headline(found: Refutation) -> str:
    """Return what follows the verdict."""
    if found.verdict is Outcome.REFUTED:
        return f"{found.reason}."
    if found.verdict is Outcome.NEVER_FIRED:
        return f"it proposed nothing on {count(found.tried, 'valid graph')}. Give it an example on which it fires."
    compared = found.fired - found.unchecked
    fired = f"it fired on {found.fired:,} of {count(found.tried, 'graph')}"
    if not compared:
        return f"{fired}, but on none could an input have shown a difference."
    if found.unchecked:
        return f"{fired}, and the results agreed on {compared:,}. On the rest no input could have shown a difference."
    return f"{fired}, and the results agreed on each."


def remarks(found: Refutation) -> list[str]:
    if found.verdict is Outcome.REFUTED:
        return [f"{text[0].upper()}{text[1:]}." for text in found.contrasts] or ["No graph near this one passed."]
    if found.verdict is Outcome.NEVER_FIRED:
        return []
    return [
        f"Varied: {'; '.join(found.varied) or 'only the inputs'}.",
        "A graph that was not tried may still break it.",
    ]


def mishaps(found: Refutation) -> Iterator[tuple[str, Mishap]]:
    """Yield a sentence for each kind of mishap. A counterexample matters more, and is shown alone."""
    openings = (
        (found.raised, "It raised an error on {}"),
        (found.inexact, "It says that it is exact, but was not on {}"),
        (found.crashed, "onnxruntime failed on {}, which the search left out"),
    )
    for mishap, opening in openings if found.verdict is not Outcome.REFUTED else ():
        if mishap:
            yield f"{opening.format(count(mishap.count, 'graph'))}: {mishap.message.rstrip('.')}.", mishap


def _elements(data: Any) -> str:
    if not isinstance(data, np.ndarray):
        return f"[{', '.join(map(_elements, data))}]" if isinstance(data, list) else str(data)
    shown = np.array2string(
        data, separator=", ", threshold=_MOST_ELEMENTS, edgeitems=2, formatter={"float_kind": "{:.6g}".format}
    )
    return " ".join(shown.split()).replace("[ ", "[")


def value_rows(found: Refutation) -> list[tuple[str, str, str, str]]:
    """Return the role, name, type and elements of each input, and of each output on both sides."""
    values = [("input", name, data) for name, data in (found.feeds or {}).items()]
    for name, data in found.before.items():
        values += [("before", name, data), *([("after", name, found.after[name])] if name in found.after else [])]
    return [
        (
            role,
            name,
            f"{data.dtype}{list(data.shape)}".replace(" ", "") if hasattr(data, "dtype") else "",
            _elements(data),
        )
        for role, name, data in values
    ]


def _indented(text: str) -> list[str]:
    return [f"  {line}" for line in text.splitlines()]


@to_text.register
def _refutation(found: Refutation) -> str:
    lines = [f"{found.pass_name}: {found.verdict}: {headline(found)}", *remarks(found)]
    if found.model is not None and found.proposal is not None:
        lines += ["", *_indented(graph_text(found.model)), "", f"  The step: {found.proposal.summary}"]
        lines += table(value_rows(found), "  ")
        lines += [f'  This needs target="{found.target}".'] * (found.target != "onnx")
    for sentence, mishap in mishaps(found):
        lines += [sentence, *_indented(graph_text(mishap.model))]
    return printable("\n".join(lines))
