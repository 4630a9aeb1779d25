"""Records as SVG. By default a picture stands alone: it can be saved as a file, or put in an `img`."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping, Sequence

from workbench.graph.nodes import Node
from workbench.render.changes import proposal_scenes
from workbench.render.markup import Markup, tag
from workbench.render.neighbourhood import Wiring, neighbourhood
from workbench.render.patterns import pattern_scene, site_scenes
from workbench.render.scene import Mark
from workbench.render.svg import aligned_svg, to_svg
from workbench.rules.sites import Finding, Proposal
from workbench.rules.terms import Term

__all__ = ["Mark", "image", "nodes_svg", "pattern_svg", "proposal_svgs", "site_svg"]


def proposal_svgs(proposal: Proposal, alone: bool = True) -> tuple[Markup, Markup]:
    """Before and after, with the nodes that go and come marked among their neighbours."""
    before, after = proposal_scenes(proposal)
    return to_svg(before, alone), to_svg(after, alone)


def nodes_svg(
    nodes: Iterable[Node], marks: Mapping[Node, Mark] | Mark = Mark.PLAIN, context: bool = True, alone: bool = True
) -> Markup:
    """Any nodes, with one mark for all or a mark for some. `context` adds their producers and readers."""
    given = list(nodes)
    drawn = [node for node in given if node.op != "Constant"] or given
    marked = {node: marks if isinstance(marks, Mark) else marks.get(node, Mark.PLAIN) for node in drawn}
    wiring = Wiring() if all(node.alive for node in given) else Wiring(given, current=False)
    return to_svg(neighbourhood(marked, wiring, context=context), alone)


def pattern_svg(term: Term, mark: Mark = Mark.PLAIN, alone: bool = True) -> Markup:
    return to_svg(pattern_scene(term, mark), alone)


def site_svg(finding: Finding, opened: Sequence[str] = (), alone: bool = True) -> Markup:
    """The pattern beside the graph, with what matches in green and each blocker numbered."""
    scenes = site_scenes(finding, opened)
    if scenes.pattern is None:
        return to_svg(scenes.graph, alone)
    return aligned_svg((scenes.pattern, scenes.graph), ("Pattern", "Graph"), scenes.pairs, alone)


def image(svg: str, description: str) -> Markup:
    """An `img` of a picture. Viewers of untrusted notebooks strip inline SVG, but keep this."""
    data = base64.b64encode(svg.encode()).decode()
    return tag("img", src=f"data:image/svg+xml;base64,{data}", alt=description, style="max-width:100%;height:auto")
