"""Makes a failing graph and its input as small and as plain as they can be while they still fail."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from workbench.check.feeds.variations import Probe, kind_of
from workbench.graph.data import sizes
from workbench.rules.protocol import Target
from workbench.testing.search.changes import Edit, Topic, changes, replace_size, set_numbers, set_shape, set_type
from workbench.testing.search.draws import ELEMENTS
from workbench.testing.search.explorer import Case, Explorer
from workbench.testing.search.fitting import move_to_opset
from workbench.testing.search.sketch import Leaf, Misfit, Sketch
from workbench.testing.search.slots import Draft
from workbench.testing.search.trial import Bench, Trial

#: The opset that a counterexample gets unless it needs another.
USUAL_OPSET = 20
_MOST_TRIALS = 250
#: An edit draws what has to fit it, so a second try may fail where the first passed.
_TRIES = 2


def shrink(case: Case, explorer: Explorer) -> Case:
    trials, progress = 0, True
    while progress:
        progress = False
        for edit in [edit for edit in _simplifications(case.sketch) for _ in range(_TRIES)]:
            if trials >= _MOST_TRIALS or not explorer.has_time:
                return case
            smaller = explorer.edited(case.sketch, edit)
            if smaller and _cost(smaller) < _cost(case.sketch) and (other := explorer.examine(smaller)):
                trials += other.is_new
                if other.trial.clarity >= case.trial.clarity:
                    case, progress = other, True
                    break
    return case


def _cost(sketch: Sketch) -> tuple[float, ...]:
    data = [leaf for name, leaf in sketch.leaves.items() if not sketch.is_setting(name)]
    constants = [leaf.data for leaf in sketch.leaves.values() if leaf.data is not None]
    oddities = sum(ELEMENTS.index(leaf.element) if leaf.element in ELEMENTS else len(ELEMENTS) for leaf in data)
    oddities += sum(leaf.is_fed and leaf.data is not None for leaf in sketch.leaves.values())
    return (
        len(sketch.lines),
        len(sketch.outputs),
        sketch.target is not Target.ONNX,
        all(leaf.data is not None for leaf in data),
        oddities + sum(bool(name) for leaf in data for name in leaf.axes),
        sketch.opset != USUAL_OPSET,
        sum(len(line.attributes) + sum(map(bool, line.inputs)) for line in sketch.lines),
        sum(math.prod(leaf.shape) + len(leaf.shape) for leaf in data),
        sum(len(f"{number:g}") + (number != 1) for each in constants for number in each.ravel()[:64].tolist()),
        sum(abs(number) for each in constants for number in each.ravel()[:64].tolist()),
    )


def _simplifications(sketch: Sketch) -> Iterator[Edit]:
    for name in sketch.outputs if sketch.outputs[1:] else ():
        yield partial(_keep_outputs, [other for other in sketch.outputs if other != name])
    for line in sketch.lines:
        name = line.outputs[0]
        yield from (partial(_keep_outputs, [name]), partial(_feed, name))
        yield from (partial(_bypass, name, operand) for operand in line.inputs[:2] if operand)
    yield _for_standard_target
    yield partial(move_to_opset, opset=USUAL_OPSET)
    data = {name: leaf for name, leaf in sketch.leaves.items() if not sketch.is_setting(name)}
    for element in {leaf.element for leaf in data.values()}:
        names = [name for name, leaf in data.items() if leaf.element == element]
        yield from (partial(set_type, names, plainer) for plainer in ELEMENTS[:2])
    yield from (partial(_make_plain, name) for name, leaf in sketch.leaves.items() if leaf.is_fed)
    yield from (partial(_feed, name) for name, leaf in data.items() if leaf.data is not None)
    for index, line in enumerate(sketch.lines):
        yield from (partial(_drop_attribute, index, name) for name in line.attributes)
        yield from (partial(_drop_input, index, place) for place in range(len(line.inputs)) if line.inputs[1:])
    for size in sorted({size for leaf in data.values() for size in leaf.shape if size > 2}, reverse=True):
        yield from (partial(replace_size, size, smaller) for smaller in (2, 3, 4, 6) if smaller < size)
    for name, leaf in data.items():
        for axis, size in enumerate(leaf.shape):
            for smaller in dict.fromkeys([(), (1,), (2,), (size // 2 or 1,), (size - 1 or 1,)]):
                yield partial(set_shape, name, (*leaf.shape[:axis], *smaller, *leaf.shape[axis + 1 :]))
    for name, leaf in data.items():
        if leaf.data is not None and leaf.data.dtype.kind != "b":
            counting = np.arange(leaf.data.size).reshape(leaf.shape) % 9 + 1
            yield from (
                partial(set_numbers, name, plain) for plain in (counting, leaf.data.round(), leaf.data.round(1))
            )
            yield from (partial(set_numbers, name, plain) for plain in (2, -1) if leaf.data.size == 1)
    # Sizes that depend on each other seldom shrink one by one, but may when a node's operands are drawn again.
    yield from (change.edit for change in changes(sketch) if change.topic is Topic.SHAPES)


def _keep_outputs(names: list[str], draft: Draft) -> None:
    draft.sketch.outputs = list(names)
    draft.sketch.prune()


def _feed(name: str, draft: Draft) -> None:
    """Make an input of a constant or a computed value."""
    sketch, fact = draft.sketch, draft.sketch.fact(name)
    if (shape := sizes.static(fact.shape)) is None or sketch.is_setting(name):
        raise Misfit
    sketch.leaves[name] = Leaf(fact.element, shape)
    sketch.lines = [line for line in sketch.lines if line.outputs != [name]]
    if sketch.producer(name):
        raise Misfit
    sketch.prune()


def _bypass(name: str, operand: str, draft: Draft) -> None:
    draft.sketch.rename(name, operand)
    draft.sketch.prune()


def _for_standard_target(draft: Draft) -> None:
    draft.sketch.target = Target.ONNX


def _make_plain(name: str, draft: Draft) -> None:
    """Give an input static sizes, or make a constant of an initializer that callers may override."""
    leaf = draft.sketch.leaves[name]
    draft.sketch.leaves[name] = replace(leaf, axes=(), is_fed=leaf.data is None)


def _drop_attribute(index: int, name: str, draft: Draft) -> None:
    line = draft.sketch.lines[index]
    del line.attributes[name]
    line.fitted = ()


def _drop_input(index: int, place: int, draft: Draft) -> None:
    line = draft.sketch.lines[index]
    spec = line.signature(draft.sketch.opset)
    if spec is None or len(line.inputs) <= spec.schema.min_input:
        raise Misfit
    if place < len(line.inputs) - 1 and len(spec.inputs) > 1:
        raise Misfit
    del line.inputs[place]
    draft.sketch.prune()


def with_plain_input(trial: Trial, bench: Bench) -> Trial:
    """Return the trial on an input with the fewest digits that still fails, and that is still of its kind."""
    assert trial.played and trial.played.probe
    probe = trial.played.probe
    for digits in range(6):
        feed = {name: _rounded(data, digits) for name, data in probe.feed.items()}
        # An input of zeros would make every result zero, which is hard to learn from.
        if any(kind_of(data) == "f" and data.any() != feed[name].any() for name, data in probe.feed.items()):
            continue
        other = bench.run(trial.model, trial.target, feeds=[feed], vary=False) if feed else trial
        if other.played and other.clarity >= trial.clarity:
            return replace(
                other, played=replace(other.played, probe=Probe(probe.label, feed), agreed=trial.played.agreed)
            )
    return trial


def _rounded(data: Any, digits: int) -> Any:
    if kind_of(data) != "f":
        return data
    return np.asarray(data.astype(np.float64).round(digits) + 0.0, data.dtype)
