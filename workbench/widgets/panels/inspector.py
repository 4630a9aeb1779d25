"""The Inspector panel: shows search results, or else the clicked node, or else the pass behind the proposal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from workbench.graph.nodes import Node, Value
from workbench.render.labels import literal, short_name
from workbench.render.markup import Child, Markup, prose, tag
from workbench.widgets.panels.controls import row
from workbench.widgets.panels.node import node_details, value_and_producer
from workbench.widgets.view import View
from workbench.words import count

_RESULTS = 100


def _names(node: Node) -> list[str]:
    """Return the names to search a node by: its operator, its label, its outputs, and inputs with no producer."""
    values = (value for value in (*node.results, *node.operands) if value.raw_producer in (node, None))
    return [node.op, node.label, *(value.name for value in values)]


def _results(view: View) -> Markup:
    word = view.query.casefold()
    found = [node for node in view.engine.model.ordered() if any(word in name.casefold() for name in _names(node))]
    found.sort(key=lambda node: (word not in (node.op.casefold(), node.label.casefold()), node.op == "Constant"))
    rows = (
        row(tag("span.wb-grow", tag("b", node.op), tag("small", short_name(node.label, 44))), "show_node", node.id)
        for node in found[:_RESULTS]
    )
    head = f"{count(len(found), 'node')} with “{view.query}”" + (
        f"; showing the first {_RESULTS}" if len(found) > _RESULTS else ""
    )
    return tag("div.wb-scroll", tag("p.wb-padded.wb-faint", head), rows, data_id="results")


def _bound(bound: object) -> Child:
    return value_and_producer(bound) if isinstance(bound, Value) else tag("code", literal(bound))


def _rule(view: View) -> Iterable[Child]:
    proposal = view.drawn
    if proposal is None:
        yield tag("p.wb-faint", "Click a node in a picture, or search for one.")
        return
    owner = view.engine.explainer.known_passes.get(proposal.pass_name)
    yield tag("h4.wb-heading", proposal.pass_name)
    yield (tag("p", prose(paragraph)) for paragraph in (owner.doc.split("\n\n") if owner else ()))
    if proposal.bindings:
        yield tag("h4", "Variables")
        bound = {name: value for name, value in proposal.bindings.items() if value is not None}
        yield tag("dl", ([tag("dt", tag("code", name)), tag("dd", _bound(value))] for name, value in bound.items()))
        if absent := [name for name in proposal.bindings if name not in bound]:
            yield tag("p.wb-faint", "Not present at this site: ", tag("code", ", ".join(absent)))
    if owner and (source := owner.source):
        yield [tag("h4", "Source"), tag("pre", textwrap.dedent(source))]


def panel(view: View) -> Markup:
    if view.query:
        return _results(view)
    node = view.inspected
    return tag(
        "div.wb-scroll.wb-padded", node_details(view, node) if node else _rule(view), data_id=str(node and node.id)
    )
