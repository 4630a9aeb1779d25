"""Shows values in the Inspector: one value with its numbers, and the values at the edge of a scope."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.graph.nodes import Value
from workbench.render.labels import literal, short_type
from workbench.render.markup import Child, Markup, join, tag
from workbench.render.names import among
from workbench.render.pictures.keys import value_key
from workbench.session.activations import kept_activation
from workbench.widgets.panels.controls import cut, node_link, pairs, value_link
from workbench.widgets.view import View
from workbench.words import clip

_LISTED, _BINS, _ELEMENTS = 12, 32, 12


def value_line(value: Value, siblings: Sequence[Value] = ()) -> Child:
    fact = value.raw_fact
    detail = clip(literal(fact.tensor), 80) if fact.tensor else short_type(fact)
    name = among(value.name, (other.name for other in siblings), 28)
    return [value_link(value, name), " ", tag("code.wb-faint", detail)]


def value_and_producer(value: Value, siblings: Sequence[Value] = ()) -> Child:
    producer = value.raw_producer if value.raw_fact.tensor is None else None
    return [value_line(value, siblings), producer is not None and tag("div", "from ", node_link(producer))]


def readers(view: View, value: Value) -> Child:
    found = cut(view, f"readers {value_key(value)}", value.readers, _LISTED, lambda node: tag("div", node_link(node)))
    return [found, tag("b", "a graph output") if value.exits else not value.raw_readers and "none"]


def _distribution(data: Any) -> Markup:
    """Return the range, the mean and a histogram of an array of numbers."""
    numbers = data.astype(np.float32 if data.dtype.kind == "V" or data.dtype == np.float16 else data.dtype, copy=False)
    finite = numbers[np.isfinite(numbers)].astype(np.float64)
    figures = [("zeros", f"{np.mean(numbers == 0):.0%}")]
    if finite.size < data.size:
        figures.append(("not finite", f"{data.size - finite.size:,}"))
    if not finite.size:
        return join(pairs("", figures))
    with np.errstate(all="ignore"):
        low, high = finite.min(), finite.max()
        figures[:0] = [("range", f"{low:.4g} to {high:.4g}"), ("mean", f"{finite.mean():.4g} ± {finite.std():.3g}")]
        if not 0 < high - low < np.inf:
            return join(pairs("", figures))
        counts = np.histogram((finite - low) / (high - low), _BINS)[0]
    # A bin that is not empty stays visible, since the outliers are often what one looks for.
    bars = (tag("i", style=f"height:{max(100 * n / counts.max(), 3 * bool(n)):.0f}%", title=f"{n:,}") for n in counts)
    ends = tag("div.wb-ends", tag("span", f"{low:.3g}"), tag("span", f"{high:.3g}"))
    return join(pairs("", figures), tag("div.wb-histogram", bars), ends)


def numbers(view: View, value: Value, slot: str = "") -> Child:
    """Show a weight's data or an activation on the first feed, or say why that cannot be done."""

    def read() -> tuple[Any, Child]:
        try:
            data = value.constant if value.is_constant else kept_activation(view.engine, value)
        except WorkbenchError as error:
            return None, tag("p.wb-faint", f"No numbers. {error}")
        if not isinstance(data, np.ndarray):
            return None, tag("p.wb-faint", f"It is no tensor, but holds {clip(repr(data), 300)}")
        return data, _distribution(data) if data.size > 1 and data.dtype.kind in "biufV" else None

    if not value.defined:
        return tag("p.wb-faint", "No numbers, as the value is not in the current graph.")
    key = value if value.is_constant else (value, view.engine.model.state)
    data, summary = view.remembered(f"numbers {slot}", (key, value.raw_fact), read)
    if data is None:
        return summary
    flat = data.reshape(-1)
    first = cut(view, f"elements {value_key(value)}", flat, _ELEMENTS, lambda x: [clip(_element(x), 40), " "])
    source = "stored" if value.is_constant else "on the first feed"
    shape = [tag("code", str(list(data.shape))), " ", tag("span.wb-faint", source)]
    return [pairs("", [("shape", shape), ("values", tag("code.wb-elements", first) if data.size else "none")]), summary]


def _element(item: Any) -> str:
    plain = item.item() if isinstance(item, np.generic) else item
    return f"{plain:.4g}" if isinstance(plain, float) else literal(plain)


def _type(value: Value) -> str:
    return str(value.raw_fact).replace(",", ", ")


def _role(value: Value) -> str:
    if value.is_input:
        return "Input with a default" if value.initializer else "Input"
    return "Output" if value.exits else "Constant" if value.is_constant else "Value"


def value_details(view: View, value: Value) -> Iterator[Child]:
    producer = value.raw_producer
    yield tag("h4.wb-heading", _role(value))
    yield tag("p", tag("code", value.name))
    rows: list[tuple[Child, Child]] = [("type", tag("code", _type(value)))]
    yield pairs("", [*rows, *([("from", node_link(producer))] if producer else []), ("readers", readers(view, value))])
    yield [tag("h4", "Numbers"), numbers(view, value)]


def edge_details(view: View) -> Iterator[Child]:
    """List the values that enter and leave the open scope. For the whole model, that is its interface."""
    scope = view.scope
    entering, leaving = scope.edge
    if scope.graph:
        entering = list(dict.fromkeys([*entering, *scope.graph.inputs]))
    whole = "The model's interface" if scope.graph is view.engine.model.main else "The body's edge"
    yield tag("h4.wb-heading", f"The edge of {scope.name}" if scope.name else whole)
    for title, values in (("Inputs", entering), ("Outputs", leaving)):

        def line(value: Value, values: Sequence[Value] = values) -> Markup:
            name = among(value.name, (other.name for other in values), 30)
            return tag("div.wb-value-row", value_link(value, name), " ", tag("code.wb-faint", _type(value)))

        yield [tag("h4", title, tag("span.wb-count", len(values))), cut(view, title, values, _LISTED, line)]
