"""Says in words how a sketch has one thing, such as a type or a setting. Each text completes "right where ..."."""

from __future__ import annotations

from workbench.graph.data.dtypes import type_name
from workbench.rules.terms import formula
from workbench.testing.search.sketch import Sketch
from workbench.testing.search.slots import Computed, Draft, Slots


def say_type(name: str, sketch: Sketch) -> str:
    return f"{name} is {type_name(sketch.fact(name).element)}"


def say_numbers(name: str, sketch: Sketch) -> str:
    data = sketch.leaves[name].data if name in sketch.leaves else None
    if data is None:
        return f"{name} is no constant"
    if data.size == 1 or (data.size and (data == data.flat[0]).all()):
        return f"{name} = {formula(data.item(0))}" + " throughout" * (data.size > 1)
    return f"{name} = {formula(data.ravel()[:8].tolist())}".replace("]", ", …]" if data.size > 8 else "]")


def say_feeding(name: str, sketch: Sketch) -> str:
    leaf = sketch.leaves.get(name)
    return f"callers may override {name}" if leaf and leaf.is_fed else f"{name} is a constant"


def say_shape(name: str, sketch: Sketch) -> str:
    if (leaf := sketch.leaves.get(name)) is None:
        return f"there is no {name}"
    names = (*leaf.axes, *[""] * len(leaf.shape))
    return f"{name} has shape [{', '.join(axis or str(size) for size, axis in zip(leaf.shape, names))}]"


def say_readers(name: str, sketch: Sketch) -> str:
    count = len(sketch.readers(name))
    if name in sketch.outputs:
        return f"{name} is also an output"
    return f"{name} has {count} readers" if count > 1 else f"{name} has one reader"


def say_line(name: str, sketch: Sketch) -> str:
    if (line := sketch.producer(name)) is None:
        return f"there is no {name}"
    settings = ", ".join(f"{key} = {formula(value)}" for key, value in line.attributes.items())
    return f"{', '.join(line.outputs)} = {line.op}{f' <{settings}> ' if settings else ''}({', '.join(line.inputs)})"


def say_slot(name: str, slot: str, sketch: Sketch) -> str:
    line = sketch.producer(name)
    if line is None or (spec := line.signature(sketch.opset)) is None:
        return f"there is no {name}"
    owner = line.op if [other.op for other in sketch.lines].count(line.op) == 1 else f"{line.op} that gives {name}"
    slots = Slots(Draft(sketch, None), line, spec)  # type: ignore[arg-type]
    index = spec.inputs.index(slot) if slot in spec.inputs else None
    is_tensor = index is not None and not spec.sets_sizes(index) and slots.operand(index) in sketch.leaves
    if index is not None and is_tensor and (index < spec.schema.min_input or sketch.fact(slots.operand(index)).shape):
        return say_shape(slots.operand(index), sketch)
    try:
        value = slots.written(slot)
    except Computed:
        return f"the {owner} gets its {slot} at run time"
    if value is None and index is not None:
        return f"the {owner} has no {slot}"
    value = spec.defaults.get(slot) if value is None else value
    return f"the {owner} has no {slot}" if value is None else f"the {owner} has {slot} = {formula(value)}"
