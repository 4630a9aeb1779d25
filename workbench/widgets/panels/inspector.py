"""The Inspector panel: search results, or else what was clicked, or else the drawn proposal's pass or scope's edge."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from workbench.graph.nodes import Node, Value
from workbench.render.labels import literal
from workbench.render.markup import Child, Markup, prose, tag
from workbench.rules.findings import Proposal
from workbench.widgets.panels.controls import cut, link, node_link, refute_link
from workbench.widgets.panels.node import node_details
from workbench.widgets.panels.search import results
from workbench.widgets.panels.values import edge_details, value_and_producer, value_details
from workbench.widgets.view import Listing, Tab, View


def _bound(bound: object) -> Child:
    return value_and_producer(bound) if isinstance(bound, Value) else tag("code", literal(bound))


def _rule(view: View, proposal: Proposal) -> Iterable[Child]:
    owner = view.engine.edits.get(proposal) or view.engine.explainer.known_passes.get(proposal.pass_name)
    yield tag("h4.wb-heading", tag("span.wb-op", proposal.pass_name), refute_link(view, proposal.pass_name))
    yield (tag("p", prose(paragraph)) for paragraph in (owner.doc.split("\n\n") if owner else [proposal.summary]))
    if proposal.bindings:
        yield tag("h4", "Variables")
        bound = {name: value for name, value in proposal.bindings.items() if value is not None}
        yield tag("dl", ([tag("dt", tag("code", name)), tag("dd", _bound(value))] for name, value in bound.items()))
        if absent := [name for name in proposal.bindings if name not in bound]:
            yield tag("p.wb-faint", "Not present at this site: ", tag("code", ", ".join(absent)))
    if owner and (source := owner.source):
        yield [tag("h4", "Source"), tag("pre", textwrap.dedent(source))]
    for title, nodes in (("Removes", proposal.patch.deleted), ("Adds", proposal.patch.created)):
        if shown := [node for node in nodes if node.op != "Constant"]:
            lines = cut(view, title, shown, 12, lambda node: tag("div", node_link(node)))
            yield [tag("h4", title, tag("span.wb-count", len(shown))), lines]


def panel(view: View) -> Markup:
    if view.query:
        return results(view)
    subject = view.inspected or (Listing.EDGE if view.tab is Tab.GRAPH else view.drawn)
    if isinstance(subject, Node):
        body: Child = node_details(view, subject)
    elif isinstance(subject, Value):
        body = value_details(view, subject)
    else:
        body = _rule(view, subject) if isinstance(subject, Proposal) else edge_details(view)
    back = bool(view.visited) and view.tab is not Tab.GRAPH and tag("p", link("‹ Back", "back", title="Back (B)"))
    return tag(
        "div.wb-scroll.wb-padded", back, body, data_id=str(id(subject.memo if isinstance(subject, Node) else subject))
    )
