"""Finds nodes and values by name or operator, and lists them in the Inspector."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.render.markup import Markup, tag
from workbench.render.names import among, node_name
from workbench.render.pictures.keys import value_key
from workbench.widgets.panels.controls import cut, row
from workbench.widgets.view import View

_RESULTS = 100


def _candidates(model: Model) -> Iterator[tuple[Node | Value, str, list[str]]]:
    """Yield each node and each value without one, with its own name and the other words that it is found by."""
    for graph in model.graphs.values():
        stored = (item.value for item in graph.initializers.values())
        yield from ((value, value.name, []) for value in dict.fromkeys((*graph.inputs, *stored)))
    for node in model.ordered():
        yield node, node.label, [node.op, *(value.name for value in node.results)]


def find(model: Model, query: str) -> list[Node | Value]:
    """Return the matches: an exact name first, then an exact operator or output, then names that end in the query."""
    word, ranked = query.casefold(), []
    for found, name, others in _candidates(model):
        own, words = name.casefold(), [other.casefold() for other in others]
        if word in own or any(word in other for other in words):
            is_minor = found.op == "Constant" if isinstance(found, Node) else not found.is_input
            ranked.append(((name != query, own != word, word not in words, not own.endswith(word), is_minor), found))
    return [found for _, found in sorted(ranked, key=lambda pair: pair[0])]


def results(view: View) -> Markup:
    found = find(view.engine.model, view.query)
    values = frozenset(each.name for each in found if isinstance(each, Value))

    def line(each: Node | Value) -> Markup:
        if isinstance(each, Node):
            label = tag("span.wb-grow", tag("b", each.op), tag("code.wb-where", node_name(each, 30)))
            return row(label, "show_node", each.id, title=each.label)
        kind = tag("b", "input" if each.is_input else "constant")
        label = tag("span.wb-grow", kind, tag("code.wb-where", among(each.name, values, 60)))
        return row(label, "click", value_key(each), title=each.name)

    head = f"{len(found):,} match{'' if len(found) == 1 else 'es'} for “{view.query}”"
    rows = cut(view, f"results {view.query}", found, _RESULTS, line)
    return tag("div.wb-scroll", tag("p.wb-padded.wb-faint", head), rows, data_id=f"results {view.query}")
