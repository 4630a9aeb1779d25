"""The results of a search, or the clicked node, or else the rule behind the proposal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from workbench.graph.nodes import Value
from workbench.render.labels import literal, short_name, short_type
from workbench.render.markup import Child, Markup, prose, tag
from workbench.widgets.panels.controls import node_link, row
from workbench.widgets.panels.node import node_details
from workbench.widgets.view import View
from workbench.words import count

_RESULTS = 100


def _results(view: View) -> Markup:
    word = view.query.casefold()
    found = [
        node
        for node in view.session._graph.ordered()
        if any(
            word in text.casefold()
            for text in (
                node.op,
                node.label,
                *(v.name for v in (*node.results, *node.operands) if v.raw_producer in (node, None)),
            )
        )
    ]
    found.sort(key=lambda node: (word not in (node.op.casefold(), node.label.casefold()), node.op == "Constant"))
    rows = (
        row(tag("span.wb-grow", tag("b", node.op), tag("small", short_name(node.label, 44))), "show_node", node.id)
        for node in found[:_RESULTS]
    )
    head = f"{count(len(found), 'node')} with “{view.query}”" + f"; the first {_RESULTS}" * (len(found) > _RESULTS)
    return tag("div.wb-scroll", tag("p.wb-padded.wb-faint", head), rows, data_id="results")


def _bound(bound: object) -> Child:
    if not isinstance(bound, Value):
        return tag("code", literal(bound))
    fact = bound.raw_fact
    detail = literal(fact.tensor) if fact.tensor else short_type(fact)
    producer = bound.raw_producer if fact.tensor is None else None
    name = tag("code", short_name(bound.name, 30), title=bound.name)
    return [name, " ", tag("code.wb-faint", detail), producer is not None and tag("div", "from ", node_link(producer))]


def _rule(view: View) -> Iterable[Child]:
    proposal = view.drawn
    if proposal is None:
        yield tag("p.wb-faint", "Click a node in a picture, or search for one.")
        return
    owner = view.session._inquiry.known_passes.get(proposal.pass_name)
    yield tag("h4.wb-heading", proposal.pass_name)
    yield (tag("p", prose(paragraph)) for paragraph in (owner.doc.split("\n\n") if owner else ()))
    if proposal.bindings:
        yield tag("h4", "Variables")
        bound = {name: value for name, value in proposal.bindings.items() if value is not None}
        yield tag("dl", ([tag("dt", tag("code", name)), tag("dd", _bound(value))] for name, value in bound.items()))
        if absent := [name for name in proposal.bindings if name not in bound]:
            yield tag("p.wb-faint", "Absent here: ", tag("code", ", ".join(absent)))
    if owner and (source := owner.source):
        yield [tag("h4", "Source"), tag("pre", textwrap.dedent(source))]


def panel(view: View) -> Markup:
    if view.query:
        return _results(view)
    node = view.inspected
    return tag(
        "div.wb-scroll.wb-padded", node_details(view, node) if node else _rule(view), data_id=str(node and node.id)
    )
