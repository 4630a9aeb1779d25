"""Colours the boxes of a scene by what their nodes cost, in time, added error or bytes."""

from __future__ import annotations

import bisect
import math
from dataclasses import replace

from workbench.graph.nodes import Node
from workbench.ort.profiling.costs import Costs, Measure
from workbench.render.labels import duration, share
from workbench.render.pictures.overview import overview
from workbench.render.pictures.scene import HEATS, Box, Scale, Scene
from workbench.render.pictures.scopes import descend, path_to, whole
from workbench.render.text import numerics
from workbench.words import size

#: An error gets the deepest colour only above 10 to this power, so that rounding alone never looks alarming.
_LEAST_DECADE = -2


def amount_text(measure: Measure, amount: float) -> str:
    if measure is Measure.ERROR:
        return numerics.percent(amount)
    return duration(amount) if measure is Measure.TIME else size(round(amount))


def cost_text(costs: Costs, amount: float) -> str:
    """Format an amount, with its share of the whole model's if amounts add up."""
    text = amount_text(costs.measure, amount)
    return f"{text}, {share(amount, costs.total)}" if costs.measure.adds_up else text


def _bounds(measure: Measure, largest: float) -> list[float]:
    """Return the amounts at which the colour deepens: equal parts of the largest, or for errors powers of ten."""
    if measure.adds_up:
        return [largest * step / HEATS for step in range(1, HEATS)]
    top = max(math.ceil(math.log10(largest)) - 1, _LEAST_DECADE) if largest else _LEAST_DECADE
    return [10.0 ** (min(top, 0) - step) for step in reversed(range(HEATS - 1))]


def coloured(scene: Scene, costs: Costs) -> Scene:
    """Give each box of measured nodes a colour and its amount. The scale fits the largest box of this scene."""
    amounts = {box.key: amount for box in scene.boxes if (amount := costs.of(box.nodes)) is not None}
    largest = max(filter(math.isfinite, amounts.values()), default=0)
    bounds = _bounds(costs.measure, largest)

    def painted(box: Box) -> Box:
        if box.key not in amounts:
            return replace(box, heat=0) if box.nodes else box
        heat, text = bisect.bisect_left(bounds, amounts[box.key]) + 1, cost_text(costs, amounts[box.key])
        return replace(box, heat=heat, lines=(text, *box.lines))

    texts = [amount_text(costs.measure, bound) for bound in bounds]
    none = "not measured alone" if costs.measure is Measure.ERROR else "none of its own"
    steps = [*(f"≤ {text}" for text in texts), f"> {texts[-1]}"] if amounts and any(bounds) else ["0"] * bool(amounts)
    return replace(
        scene, boxes=tuple(map(painted, scene.boxes)), scale=Scale(costs.measure.noun.capitalize(), (none, *steps))
    )


def cost_scenes(costs: Costs) -> dict[str, Scene]:
    """Return, by their captions, the whole model and the innermost scope or body that holds its costliest node."""
    scenes = {"The whole model": coloured(overview(whole(costs.model.main), {}), costs)}
    for node in costs.largest(1):
        if (scopes := path_to(node)) or node.graph.owner:
            place = " › ".join([*_body_name(node), *(scope.name for scope in scopes)])
            scenes[f"Inside {place}"] = coloured(overview(descend(node.graph, scopes), {}), costs)
    return scenes


def _body_name(node: Node) -> list[str]:
    return [owner.label] if (owner := node.graph.owner) else []
