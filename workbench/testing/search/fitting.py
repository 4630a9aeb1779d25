"""Completes or repairs a sketch, node by node from its inputs, so that the specification allows it."""

from __future__ import annotations

import contextlib
import math

import numpy as np
from onnx import GraphProto, checker, helper, shape_inference

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import numpy_type
from workbench.graph.data.facts import Fact, from_type, to_type
from workbench.testing.search.recipes import apply_recipe
from workbench.testing.search.sketch import Leaf, Line, Misfit, Sketch
from workbench.testing.search.slots import Computed, Draft, Slots, Tie

#: No change makes a tensor of more elements than this, unless the sketch had a larger one before.
_MOST_ELEMENTS = 4096


def fit(draft: Draft) -> Sketch:
    """Apply the recipe of each node that is new or whose operands have changed. Raises Misfit where none can help."""
    sketch = draft.sketch
    limit = max([_MOST_ELEMENTS, *(_elements(fact) for line in sketch.lines for fact in (*line.given, *line.results))])
    redrawn = {line for line, _ in draft.redrawn}
    for line in sketch.lines:
        if line in redrawn or draft.followed or line.fitted != _circumstances(line, sketch):
            _fit_line(draft, line)
            note_facts(line, sketch)
            if any(_elements(fact) > limit for fact in (*line.given, *line.results)):
                raise Misfit
        draft.settled.update(line.reads)
    used = draft.settled.intersection(name for line in sketch.lines for name in line.reads)
    sketch.leaves = {name: leaf for name, leaf in sketch.leaves.items() if name in used}
    if not sketch.outputs or not all(map(sketch.producer, sketch.outputs)):
        raise Misfit
    return sketch


def _elements(fact: Fact) -> int:
    return math.prod(sizes.static(fact.shape) or ())


def _circumstances(line: Line, sketch: Sketch) -> tuple[object, ...]:
    operands = (sketch.leaves.get(name) or sketch.fact(name) for name in line.inputs)
    return (sketch.opset, line.op, len(line.outputs), *operands)


def _fit_line(draft: Draft, line: Line) -> None:
    sketch, spec = draft.sketch, line.signature(draft.sketch.opset)
    if spec is None and "." not in line.op:
        raise Misfit
    if spec is not None:
        slots = Slots(draft, line, spec)
        with contextlib.suppress(Computed):
            apply_recipe(slots)
        for index, name in enumerate(line.inputs):
            leaf = sketch.leaves.get(name)
            if leaf and not slots.is_settled(index) and leaf.element != (element := slots.element(index)):
                sketch.leaves[name] = leaf.as_type(element)
    # What no recipe has filled is like the first operand.
    for name in line.inputs:
        if name and name not in sketch.leaves and not sketch.producer(name):
            first = sketch.fact(line.inputs[0])
            shape = sizes.static(first.shape) or draft.draws.shape()
            sketch.leaves[name] = Leaf(first.element or draft.draws.element, tuple(shape))
    line.attributes = {name: value for name, value in line.attributes.items() if not isinstance(value, Tie)}


def note_facts(line: Line, sketch: Sketch) -> None:
    """Infer the facts of a line's outputs, and mark it as fitted."""
    line.given = tuple(map(sketch.fact, line.inputs))
    line.fitted, line.results = _circumstances(line, sketch), (Fact(),) * len(line.outputs)
    spec, known = line.signature(sketch.opset), dict(zip(line.inputs, line.given))
    known.pop("", None)
    if spec is None or any(isinstance(value, GraphProto) for value in line.attributes.values()):
        # The operators of other domains that patterns name are activations, nearly all of them.
        line.results = (line.given[0], *line.results[1:]) if spec is None and line.given else line.results
        return
    if not all(fact.element for fact in known.values()):
        return
    leaves = {name: leaf for name in known if (leaf := sketch.leaves.get(name)) and leaf.data is not None}
    try:
        types = shape_inference.infer_node_outputs(
            spec.schema,
            line.to_proto(sketch.opset),
            {name: to_type(fact) for name, fact in known.items()},
            {name: leaf.tensor for name, leaf in leaves.items() if len(leaf.shape) < 2},
            opset_imports=[helper.make_opsetid("", sketch.opset)],
        )
    except (checker.ValidationError, shape_inference.InferenceError, TypeError, ValueError) as error:
        raise Misfit(str(error)) from None
    found = (from_type(types[name], name, lambda _: None) if name in types else Fact() for name in line.outputs)
    line.results = tuple(fact if sizes.static(fact.shape) is not None else Fact(fact.element) for fact in found)
    if any(size < 0 for fact in line.results for size in sizes.static(fact.shape) or ()):
        raise Misfit


def move_to_opset(draft: Draft, opset: int) -> None:
    """Write the same nodes for another opset, where a setting may be an input instead of an attribute."""
    sketch = draft.sketch
    if sketch.functions:
        raise Misfit
    for line in sketch.lines:
        old, new = line.signature(sketch.opset), line.signature(opset)
        if old is None or new is None or old.since == new.since:
            continue
        before, after = Slots(draft, line, old), Slots(draft, line, new)
        inputs = {older: name for (op, name), older in operators.RENAMED.items() if op == line.op}
        gone = [name for name in old.inputs[len(new.inputs) :] if after.has(name)]
        gone += [inputs.get(name, name) for name in line.attributes if name not in new.defaults]
        try:
            settings = {name: before.written(name) for name in gone}
        except Computed:
            raise Misfit from None
        for name in gone:
            before.write(name, None)
        for name, value in settings.items():
            if value is not None and after.has(name):
                after.write(name, _for_slot(value, name, after))
    sketch.opset = opset


def _for_slot(value: object, name: str, slots: Slots) -> object:
    """TopK's k is one integer as an attribute, and a list of one as an input."""
    if name == "K":
        return (value,) if name in slots.spec.inputs else int(np.ravel(value)[0])  # type: ignore[call-overload]
    if name in slots.spec.inputs and isinstance(value, float):
        return value if numpy_type(slots.element(slots.spec.inputs.index(name))).kind == "f" else int(value)
    return value
