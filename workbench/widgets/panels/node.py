"""Shows one node in the Inspector: its attributes, inputs, readers and activations, and where it came from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from workbench.errors import WorkbenchError
from workbench.graph.nodes import Node, Value
from workbench.render.labels import attribute_text, clip, input_name, literal, short_name, short_type
from workbench.render.markup import Child, Markup, tag
from workbench.widgets.lineage import ancestry
from workbench.widgets.panels.controls import button, link, node_link
from workbench.widgets.view import View

_LISTED, _BINS = 12, 32


def _pairs(title: str, pairs: Iterable[tuple[Child, Child]]) -> Child:
    items = [[tag("dt", name), tag("dd", value)] for name, value in pairs]
    return bool(items) and [tag("h4", title), tag("dl", items)]


def _some(items: list[Markup]) -> Child:
    return [
        (tag("div", item) for item in items[:_LISTED]),
        len(items) > _LISTED and f"and {len(items) - _LISTED:,} more",
    ]


def _value(value: Value) -> Child:
    fact = value.raw_fact
    detail = clip(literal(fact.tensor), 80) if fact.tensor else short_type(fact)
    return [tag("code", short_name(value.name, 30), title=value.name), " ", tag("code.wb-faint", detail)]


def value_and_producer(value: Value) -> Child:
    producer = value.raw_producer if value.raw_fact.tensor is None else None
    return [_value(value), producer is not None and tag("div", "from ", node_link(producer))]


def _statistics(view: View, value: Value) -> Child:
    checker = view.engine.checker
    try:
        data = checker.activation(value) if checker else None
    except WorkbenchError as error:
        return tag("p.wb-faint", f"No activations: {error}")
    if not isinstance(data, np.ndarray) or data.dtype.kind not in "biuf" or not data.size:
        return tag("p.wb-faint", "No activations: the check is off." if checker is None else "No numbers to show.")
    finite = data[np.isfinite(data)].astype(np.float64)
    figures = [("shape", str(list(data.shape))), ("zeros", f"{np.mean(data == 0):.0%}")]
    if finite.size < data.size:
        figures.append(("not finite", f"{data.size - finite.size:,}"))
    bars: Child = None
    if finite.size:
        low, high = finite.min(), finite.max()
        figures += [("range", f"{low:.4g} to {high:.4g}"), ("mean", f"{finite.mean():.4g} ± {finite.std():.3g}")]
        if 0 < high - low < np.inf:
            counts = np.histogram((finite - low) / (high - low), _BINS)[0]
            bars = tag("div.wb-histogram", (tag("i", style=f"height:{100 * n / counts.max():.0f}%") for n in counts))
    return [_pairs("Activations on the first feed", figures), bars]


def _provenance(view: View, node: Node) -> Child:
    nodes, steps = ancestry(node, view.session.history)
    if not steps:
        return node.id in node.origins and tag("p.wb-faint", "This node is from the original model.")
    names = [tag("code", short_name(old.label, 34), title=old.label) for old in nodes]
    links = [link(f"{s.number} {s.pass_name}", "review", s.number, title="Go back to this step") for s in steps]
    return _pairs("Came from", [("nodes", _some(names)), ("steps", _some(links))])


def node_details(view: View, node: Node) -> Iterator[Child]:
    current = view.engine.model.nodes.get(node.id)
    node = current if current and current.memo is node.memo else node
    yield tag("h4.wb-heading", tag("span.wb-grow", node.op), link("Show the pass", "inspect_rule"))
    yield tag("p", tag("code", node.label))
    if node.alive:
        bodies = (button(f"Open {name}", "show_body", node.id, n) for n, name in enumerate(node.body_names))
        here = [button("Why not here?", "ask_node", node.id), button("Show in graph", "show_node", node.id)]
        yield tag("div.wb-group", here, bodies)
    else:
        yield tag("p.wb-faint", "This node is not in the current graph.")
    yield _pairs("Attributes", ((name, tag("code", attribute_text(node, name))) for name in node.attributes))
    yield _pairs(
        "Inputs",
        ((input_name(node, n), value_and_producer(value)) for n, value in enumerate(node.inputs[:64]) if value),
    )
    if node.alive:
        for value in node.results[:_LISTED]:
            readers = [
                *map(node_link, value.raw_readers.values()),
                *([tag("b", "a graph output")] if value.exits else []),
            ]
            yield _pairs("Output", [("value", _value(value)), ("readers", _some(readers) if readers else "none")])
            yield _statistics(view, value)
    yield _provenance(view, node)
