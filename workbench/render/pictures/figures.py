"""Gives sessions, proposals, steps, sites and rules a picture that stands alone, as SVG or as a Graphviz graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch

import graphviz

from workbench.errors import StaleError, WorkbenchError
from workbench.graph.model import Model
from workbench.ort.profiling.costs import Costs, Measure
from workbench.ort.profiling.measuring import costs_of
from workbench.ort.profiling.profiler import Profile
from workbench.render.markup import Markup, palette, visible
from workbench.render.pictures.heat import coloured
from workbench.render.pictures.overview import overview
from workbench.render.pictures.patterns import SiteScenes, pattern_scene, site_scenes
from workbench.render.pictures.proposals import proposal_scenes
from workbench.render.pictures.scene import Box, Form, Mark, Scale, Scene
from workbench.render.pictures.scopes import every_node, whole
from workbench.render.pictures.svg import aligned_svg, to_svg
from workbench.rules.findings import Proposal
from workbench.rules.protocol import Pass
from workbench.rules.rewrite import Rule
from workbench.rules.terms import Term
from workbench.session.explain.explanation import Site
from workbench.session.history import Step
from workbench.session.session import Picture, engine_of

#: A model of up to this many nodes is drawn node by node, and a larger one by its scopes.
_NODE_BY_NODE = 200
_HUES = {Mark.REMOVED: "red", Mark.BLOCKED: "red", Mark.ADDED: "green", Mark.MATCHED: "green", Mark.CHANGED: "amber"}
_FONT = "Helvetica"


@dataclass(frozen=True)
class Figure:
    """One scene, or two side by side, by their captions."""

    scenes: Mapping[str, Scene]
    #: The keys of boxes on the left and on the right that correspond.
    pairs: Sequence[tuple[str, str]] = ()

    @classmethod
    def of(cls, scenes: SiteScenes) -> Figure:
        if scenes.pattern is None:
            return cls({"": scenes.graph})
        return cls({"Pattern": scenes.pattern, "Graph": scenes.graph}, scenes.pairs)

    def to_svg(self, standalone: bool = True) -> Markup:
        (caption, scene), *others = self.scenes.items()
        if not others:
            return to_svg(scene, standalone)
        return aligned_svg((scene, others[0][1]), (caption, others[0][0]), self.pairs, standalone)

    def to_graphviz(self) -> graphviz.Digraph:
        graph = graphviz.Digraph(
            graph_attr={"fontname": _FONT, "ranksep": "0.25"},
            node_attr={"fontname": _FONT, "fontsize": "11", "shape": "box", "height": "0.3"},
            edge_attr={"fontname": _FONT, "fontsize": "9", "color": palette(False)["wire"], "arrowsize": "0.6"},
        )
        for number, (caption, scene) in enumerate(self.scenes.items()):
            side = graphviz.Digraph(f"cluster_{number}") if len(self.scenes) > 1 else graph
            side.attr(label=_label(caption, scene.note), labelloc="t", pencolor=palette(False)["rule"])
            names = {box.key: f"n{number}_{index}" for index, box in enumerate(scene.boxes)}
            for box in scene.boxes:
                badge = box.badge and f"({box.badge})"
                head = " ".join(filter(None, (box.mark.sign, box.title, box.name, badge)))
                side.node(names[box.key], _label(head, *box.lines), **_style(box))
            for link in scene.links:
                side.edge(names[link.source], names[link.target], _label(f" {link.label}") if link.label else None)
            if scene.scale:
                side.subgraph(_key(scene.scale))
            if side is not graph:
                graph.subgraph(side)
        return graph


def _label(*lines: str) -> str:
    """Quote text so that Graphviz shows it as it is. It would read backslashes, entities and <...> as markup."""
    quoted = (
        visible(" ".join(line.splitlines())).replace("\\", "\\\\").replace("&", "&amp;") for line in lines if line
    )
    label: str = graphviz.nohtml("\\n".join(quoted))
    return label


def _key(scale: Scale) -> graphviz.Digraph:
    key = graphviz.Digraph("cluster_key", graph_attr={"label": _label(scale.title)})
    for heat, label in enumerate(scale.labels):
        key.node(f"heat{heat}", _label(label), **_style(Box("", label, heat=heat)))
        if heat:
            key.edge(f"heat{heat}", f"heat{heat - 1}", style="invis")
    return key


def _style(box: Box) -> dict[str, str]:
    colours = palette(False)
    hue = _HUES.get(box.mark, "blue" if box.form is Form.SCOPE or box.mark is Mark.CHOSEN else "")
    style = ["filled", *["rounded"] * (box.form is Form.VALUE), *["dashed"] * (box.mark is Mark.REMOVED)]
    fill = f"{hue}-fill" if hue else "paper" if box.mark is Mark.CONTEXT else "panel"
    return {
        "style": ",".join(style),
        "color": colours[hue or "wire"],
        "fillcolor": colours[fill if box.heat is None else f"heat-{box.heat}"],
        "fontcolor": colours["faint" if box.mark is Mark.CONTEXT else "ink"],
    }


@singledispatch
def figure(subject: object) -> Figure:
    raise WorkbenchError(f"A {type(subject).__name__} has no picture.")


def _model_scene(model: Model) -> Scene:
    scope = whole(model.main)
    return overview(scope, {}, drawn=every_node(scope) if len(scope.nodes) <= _NODE_BY_NODE else None)


@figure.register
def _picture(picture: Picture) -> Figure:
    engine = engine_of(picture.session)
    with engine.lock:
        if picture.colour is not None:
            return _costs(costs_of(engine, Measure.named(picture.colour)))
        return Figure({"": _model_scene(engine.model)})


def _costs(costs: Costs) -> Figure:
    if not costs.is_current:
        raise StaleError(f"The model has changed since its {costs.measure.noun} was measured. Measure it again.")
    return Figure({"": coloured(_model_scene(costs.model), costs)})


@figure.register
def _profile(profile: Profile) -> Figure:
    return _costs(profile.costs)


@figure.register
def _proposal(proposal: Proposal) -> Figure:
    return Figure(dict(zip(("Before", "After"), proposal_scenes(proposal))))


@figure.register
def _step(step: Step) -> Figure:
    before, after = proposal_scenes(step.proposal)
    return Figure({"Before": before, "After" if step.applied else f"Proposed, and {step.outcome}": after})


@figure.register
def _site(site: Site) -> Figure:
    return Figure.of(site_scenes(site.finding))


@figure.register
def _pass(owner: Pass) -> Figure:
    if not isinstance(owner, Rule):
        raise WorkbenchError(f"{owner.name} is a function, and has no pattern to draw. Draw one of its proposals.")
    result = owner.rewrite.onnxruntime if owner.rewrite.replace is None else owner.rewrite.replace
    built = pattern_scene(result, Mark.ADDED) if isinstance(result, Term) else Scene(note="computed at each site")
    return Figure({"Find": pattern_scene(owner.patterns[0].root, Mark.REMOVED), "Replace": built})
