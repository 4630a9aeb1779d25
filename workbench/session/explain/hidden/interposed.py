"""Finds the sites that an Identity or a Cast hides from a visitor, by showing it the graph without that node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.errors import RuleError
from workbench.graph.edit import Edit
from workbench.graph.nodes import Node
from workbench.rules.blockers import interposed
from workbench.rules.findings import Finding
from workbench.rules.flattening import INTERPOSERS
from workbench.rules.protocol import Pass
from workbench.rules.visit import Visitor
from workbench.session.agenda import Agenda
from workbench.session.explain.explanation import Site
from workbench.session.explain.sites import examine

#: How far below the extra node a site's anchor may be, and how many nodes are looked at there.
_DEPTH, _MAX_NODES = 4, 8


def interposed_sites(agenda: Agenda, asked: Sequence[Pass], among: Sequence[Node], is_named: bool) -> list[Site]:
    """Return the sites that visitors have without some of these nodes.

    A Cast that changes the type cannot be removed, so it is looked through only for visitors that were named.
    """
    visitors = [owner for owner in asked if isinstance(owner, Visitor) and owner.ops and not owner.whole_model]
    extra = {node for node in among if visitors and _may_be_extra(node, is_named)}
    sites: dict[tuple[Pass, int], Site] = {}
    for node in sorted(extra, key=lambda node: node.order):
        if node.input.producer not in extra or node.input.uses > 1:
            run = [node]
            while (readers := run[-1].output.readers)[1:] == [] and readers[0] in extra:
                run.append(readers[0])
            for chain in dict.fromkeys([(run[0],), (run[-1],), tuple(run)]):
                for site in _sites_without(agenda, visitors, chain):
                    sites.setdefault((site.owner, site.anchor.id if site.anchor else -1), site)
    return list(sites.values())


def _may_be_extra(node: Node, any_cast: bool) -> bool:
    if node.op not in INTERPOSERS or not node.results or node.output.fact.fixed or node.input.producer is None:
        return False
    is_inner = bool(node.output.readers) and not node.output.is_output
    return is_inner and (any_cast or node.input.element == node.output.element)


def _sites_without(agenda: Agenda, visitors: Sequence[Pass], chain: Sequence[Node]) -> Iterator[Site]:
    model, above = agenda.model, chain[0].input.producer
    places = [(owner, node) for node in _below(chain[-1]) for owner in visitors if node.op in (owner.ops or ())]
    if not places or above is None:
        return
    edit = Edit(model)
    edit.alias(chain[-1].output, chain[0].input)
    with model.trying(edit.finish()):
        found = [(owner, node, _look(agenda, owner, model.nodes[node.id])) for owner, node in places]
    for owner, node, finding in found:
        # The extra node is inside the site only if the site goes on above it.
        relied_on = (*finding.nodes, *finding.proposal.consulted) if finding and finding.proposal else ()
        if finding and any(each.id == above.id for each in relied_on):
            now = examine(agenda, owner, node)
            if now is None or not now.near:
                nodes = {*chain, above, *(model.nodes[each.id] for each in finding.nodes)}
                listed = tuple(sorted(nodes, key=lambda each: each.order))
                blockers = tuple(map(interposed, chain))
                blocked = replace(finding, anchor=node, nodes=listed, proposal=None, blockers=blockers, distance=1)
                yield Site(owner, blocked, model.state, hidden=True)


def _look(agenda: Agenda, owner: Pass, node: Node) -> Finding | None:
    try:
        return examine(agenda, owner, node)
    except RuleError:
        # Without a Cast the graph may have types that no valid model has, and that the visitor need not expect.
        return None


def _below(node: Node) -> list[Node]:
    found = {node: 0}
    for current in (todo := [node]):
        readers = (reader for value in current.results for reader in value.readers) if found[current] < _DEPTH else ()
        for reader in readers:
            if reader not in found and reader.results and len(found) <= _MAX_NODES:
                found[reader] = found[current] + 1
                todo.append(reader)
    return list(found)[1:]
