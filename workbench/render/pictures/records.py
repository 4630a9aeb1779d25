"""Draws proposals, nodes, patterns and sites as SVG.

By default a picture is standalone: it carries its own styles, so it can be saved as a file or put in an `img`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from workbench.graph.nodes import Node
from workbench.render.markup import Markup
from workbench.render.pictures.neighbourhood import Wiring, neighbourhood
from workbench.render.pictures.patterns import pattern_scene, site_scenes
from workbench.render.pictures.proposals import proposal_scenes
from workbench.render.pictures.scene import Mark
from workbench.render.pictures.svg import aligned_svg, to_svg
from workbench.rules.findings import Finding, Proposal
from workbench.rules.terms import Term


def proposal_svgs(proposal: Proposal, standalone: bool = True) -> tuple[Markup, Markup]:
    """Draw the graph before and after a proposal, with the removed and added nodes marked."""
    before, after = proposal_scenes(proposal)
    return to_svg(before, standalone), to_svg(after, standalone)


def nodes_svg(nodes: Iterable[Node], mark: Mark = Mark.PLAIN, context: bool = True) -> Markup:
    """Draw some nodes, all with the same mark. `context` adds their producers and readers."""
    given = list(nodes)
    drawn = [node for node in given if node.op != "Constant"] or given
    marked = dict.fromkeys(drawn, mark)
    wiring = Wiring() if all(node.alive for node in given) else Wiring(given, current=False)
    return to_svg(neighbourhood(marked, wiring, context=context))


def pattern_svg(term: Term, mark: Mark = Mark.PLAIN) -> Markup:
    return to_svg(pattern_scene(term, mark))


def site_svg(finding: Finding, opened: Sequence[str] = (), standalone: bool = True) -> Markup:
    """Draw the pattern beside the graph, with the matched nodes in green and each blocker numbered."""
    scenes = site_scenes(finding, opened)
    if scenes.pattern is None:
        return to_svg(scenes.graph, standalone)
    return aligned_svg((scenes.pattern, scenes.graph), ("Pattern", "Graph"), scenes.pairs, standalone)
