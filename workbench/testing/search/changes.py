"""Lists the ways to vary a sketch. Each varies one thing, and can say in words how a sketch has that thing."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import numpy_type
from workbench.testing.search.descriptions import (
    say_feeding,
    say_line,
    say_numbers,
    say_readers,
    say_shape,
    say_slot,
    say_type,
)
from workbench.testing.search.draws import ELEMENTS, OPSETS
from workbench.testing.search.fitting import move_to_opset
from workbench.testing.search.patterns import any_operator, is_variadic, new_line
from workbench.testing.search.sketch import Leaf, Line, Misfit, Sketch
from workbench.testing.search.slots import ALL, Draft, Slots, resized

Edit = Callable[[Draft], None]

_AXES = "NMSTUVW"
_FAMILIES = (
    operators.UNARY | {"Hardmax", "Identity", "LogSoftmax", "Softmax"},
    operators.BROADCASTING - {"Where"},
    operators.REDUCTIONS,
    operators.RESHAPES,
    frozenset({"Add", "Div", "Mul", "Sub"}),
    frozenset({"ArgMax", "ArgMin"}),
    frozenset({"AveragePool", "LpPool", "MaxPool"}),
    frozenset({"Conv", "ConvTranspose"}),
    frozenset({"Gemm", "MatMul"}),
)


class Topic(enum.StrEnum):
    """What a change varies. Those that explain a failure best come first."""

    CONSTANTS = "constants"
    SETTINGS = "attributes and optional inputs"
    TYPES = "element types"
    OPSET = "the opset"
    READERS = "further readers"
    OPERATORS = "operators"
    FEEDING = "which operands are constant"
    WIRING = "wiring"
    SHAPES = "ranks and sizes"
    DYNAMIC = "dynamic axes"


@dataclass(frozen=True)
class Change:
    topic: Topic
    #: The value or setting that it varies. With the topic, it identifies the change across sketches.
    subject: str
    edit: Edit
    #: Completes "right where ..." for a sketch. It is None where that would explain nothing.
    describe: Callable[[Sketch], str] | None
    weight: float = 1.0
    #: For an attribute or an optional input that is written: the edit that leaves it out.
    omit: Edit | None = None
    #: For a float attribute: the edit that gives it a number.
    choose: Callable[[float, Draft], None] | None = None


def changes(sketch: Sketch) -> Iterator[Change]:
    yield Change(Topic.OPSET, "", _other_opset, lambda s: f"the opset is {s.opset}", 2)
    data = [name for name in sketch.leaves if not sketch.is_setting(name)]
    for element in sorted({sketch.leaves[name].element for name in data}):
        names = [name for name in data if sketch.leaves[name].element == element]
        yield Change(Topic.TYPES, names[0], partial(_other_type, names), partial(say_type, names[0]), 2)
    for name, leaf in sketch.leaves.items():
        yield from _leaf_changes(name, leaf, name in data)
    for index, line in enumerate(sketch.lines):
        yield from _line_changes(sketch, index, line)
    if data:
        yield Change(Topic.SHAPES, "", _one_size_throughout, partial(say_shape, data[0]))
        yield Change(Topic.SHAPES, "all", make_sizes_equal, None, 0.7)
        yield Change(Topic.DYNAMIC, "", make_axes_dynamic, None, 0.7)


def _leaf_changes(name: str, leaf: Leaf, is_data: bool) -> Iterator[Change]:
    if leaf.data is not None or is_data:
        say = partial(say_feeding, name) if leaf.is_fed and leaf.data is not None else None
        yield Change(Topic.FEEDING, name, partial(_other_feeding, name), say, 0.3)
    if not is_data:
        return
    if leaf.data is not None:
        yield Change(Topic.CONSTANTS, name, partial(_other_numbers, name), partial(say_numbers, name), 2)
    elif leaf.shape:
        yield Change(Topic.DYNAMIC, name, partial(_other_dynamism, name), partial(say_shape, name), 0.7)
    yield Change(Topic.SHAPES, f"rank of {name}", partial(_other_rank, name), partial(say_shape, name))
    for axis in range(len(leaf.shape)):
        weight = 1 if leaf.data is None else 0.4
        yield Change(
            Topic.SHAPES, f"{name}[{axis}]", partial(_other_size, name, axis), partial(say_shape, name), weight
        )


def _line_changes(sketch: Sketch, index: int, line: Line) -> Iterator[Change]:
    name, spec = next(filter(None, line.outputs), ""), line.signature(sketch.opset)
    describe_line = partial(say_line, name)
    if sketch.readers(name):
        yield Change(Topic.READERS, name, partial(_other_readers, name), partial(say_readers, name))
    if spec is None:
        return
    slots = [*spec.defaults, *(spec.inputs[1:] if not is_variadic(spec) else ())]
    for slot in slots:
        is_tensor = slot in spec.inputs and not spec.sets_sizes(spec.inputs.index(slot))
        topic = Topic.SHAPES if is_tensor and spec.inputs.index(slot) < spec.schema.min_input else Topic.SETTINGS
        place = spec.inputs.index(slot) if slot in spec.inputs else -1
        is_optional = slot in line.attributes or (place >= spec.schema.min_input and any(line.inputs[place:][:1]))
        omit = partial(_write, index, slot, None) if is_optional else None
        choose = partial(_write, index, slot) if isinstance(spec.defaults.get(slot), float) else None
        say = partial(say_slot, name, slot)
        yield Change(topic, f"{name}.{slot}", partial(_redraw, index, slot), say, 1.5, omit, choose)
    if slots[1:]:
        yield Change(Topic.WIRING, f"{name}.{ALL}", partial(_redraw, index, ALL), describe_line, 0.7)
    if spec.schema.max_output > len(line.outputs):
        yield Change(Topic.READERS, f"outputs of {name}", partial(_further_output, index), describe_line)
    yield Change(Topic.OPERATORS, name, partial(_other_operator, index), describe_line)
    yield Change(Topic.OPERATORS, f"before {name}", partial(_insert_before, index), None, 0.5)
    if line.inputs:
        yield Change(Topic.WIRING, name, partial(_rewire, index), describe_line)
    if is_variadic(spec):
        yield Change(Topic.WIRING, f"count of {name}", partial(_other_count, index), describe_line, 2)


# Edits


def _other_opset(draft: Draft) -> None:
    sketch = draft.sketch
    specs = filter(None, (line.signature(sketch.opset) for line in sketch.lines))
    just_before = [spec.since - 1 for spec in specs if spec.since > OPSETS[0]]
    move_to_opset(draft, draft.draws.choice(just_before if just_before and draft.draws.chance(0.4) else OPSETS))


def set_type(names: list[str], element: int, draft: Draft) -> None:
    for name in names:
        draft.sketch.leaves[name] = draft.sketch.leaves[name].as_type(element)


def _other_type(names: list[str], draft: Draft) -> None:
    set_type(names, draft.draws.choice([*ELEMENTS, *ELEMENTS[:3]]), draft)


def set_numbers(name: str, data: object, draft: Draft) -> None:
    leaf = draft.sketch.leaves[name]
    draft.sketch.leaves[name] = leaf.holding(np.broadcast_to(np.asarray(data), leaf.shape))


def _other_numbers(name: str, draft: Draft) -> None:
    leaf, draws = draft.sketch.leaves[name], draft.draws
    assert leaf.data is not None
    data = draws.data(leaf.element, leaf.shape)
    if leaf.data.size > 1 and draws.chance(0.3):
        data = leaf.data.copy()
        data.flat[draws.randrange(data.size)] = draws.number(leaf.element)
    elif leaf.data.dtype.kind == "f" and draws.chance(0.25):
        data = leaf.data * draws.choice((-1, -1, 0.99, 1.01, 1.001)) + draws.choice((0, 0, 5e-4)) * (leaf.data == 0)
    set_numbers(name, data, draft)


def _other_feeding(name: str, draft: Draft) -> None:
    """Make an input of a constant or the reverse, or let callers override a constant."""
    sketch, leaf = draft.sketch, draft.sketch.leaves[name]
    if leaf.data is None:
        sketch.leaves[name] = Leaf.constant(draft.draws.data(leaf.element, leaf.shape))
    elif leaf.is_fed or numpy_type(leaf.element).kind != "f" or draft.draws.chance(0.4):
        sketch.leaves[name] = replace(leaf, is_fed=not leaf.is_fed)
    else:
        sketch.leaves[name] = Leaf(leaf.element, leaf.shape)


def _other_dynamism(name: str, draft: Draft) -> None:
    leaf, draws = draft.sketch.leaves[name], draft.draws
    axes = [*leaf.axes, *[""] * len(leaf.shape)][: len(leaf.shape)]
    for axis in draws.subset(range(len(axes))):
        axes[axis] = "" if axes[axis] and draws.chance(0.7) else draws.choice((_AXES[axis % len(_AXES)], "K"))
    draft.sketch.leaves[name] = replace(leaf, axes=tuple(axes))


def set_shape(name: str, shape: tuple[int, ...], draft: Draft) -> None:
    draft.sketch.leaves[name] = resized(draft.sketch.leaves[name], shape, draft.draws)
    draft.settled.add(name)


def _other_size(name: str, axis: int, draft: Draft) -> None:
    shape = list(draft.sketch.leaves[name].shape)
    size = shape[axis]
    shape[axis] = draft.draws.choice(
        [n for n in (2 * size, 2 * size, size + 1, size // 2 or 1, 1, 2, 3, *shape) if n != size]
    )
    set_shape(name, tuple(shape), draft)


def _other_rank(name: str, draft: Draft) -> None:
    shape, draws = draft.sketch.leaves[name].shape, draft.draws
    size = draws.choice((1, 2, *shape)) if math.prod(shape) > 1 else 1
    options = [
        (size, *shape),
        (size, *shape),
        (*shape, size),
        (1, 1, 1, *shape)[-5:],
        shape[1:],
        shape[:-1],
        shape[::-1],
    ]
    set_shape(name, draws.choice(options)[:6], draft)


def replace_size(old: int, new: int, draft: Draft) -> None:
    """Put one size in the place of another, in shapes and in the constants that give shapes."""
    sketch = draft.sketch
    for name, leaf in sketch.leaves.items():
        if not sketch.is_setting(name) and old in leaf.shape:
            sketch.leaves[name] = resized(leaf, tuple(new if size == old else size for size in leaf.shape), draft.draws)
        elif leaf.data is not None and {line.op for line in sketch.readers(name)} & {"Expand", "Reshape"}:
            sketch.leaves[name] = (
                leaf.holding(np.where(leaf.data == old, new, leaf.data)) if sketch.is_setting(name) else leaf
            )


def _one_size_throughout(draft: Draft) -> None:
    if present := [size for leaf in draft.sketch.leaves.values() for size in leaf.shape]:
        replace_size(draft.draws.choice(present), draft.draws.choice((1, 2, 3, 4, 5, *present)), draft)


def make_sizes_equal(draft: Draft) -> None:
    """Where all axes are equally long, a rule that confuses two of them still gives the right shape."""
    sketch, size = draft.sketch, draft.draws.choice((2, 3))
    for old in {n for name, leaf in sketch.leaves.items() if not sketch.is_setting(name) for n in leaf.shape} - {1}:
        replace_size(old, size, draft)


def make_axes_dynamic(draft: Draft) -> None:
    """Where no size is known, nothing can tell in advance that a replacement has another shape."""
    names = (f"{letter}{number or ''}" for number in itertools.count() for letter in _AXES)
    for name, leaf in draft.sketch.leaves.items():
        if leaf.data is None:
            draft.sketch.leaves[name] = replace(leaf, axes=tuple(itertools.islice(names, len(leaf.shape))))


def _redraw(index: int, slot: str, draft: Draft) -> None:
    draft.redrawn.add((draft.sketch.lines[index], slot))


def _write(index: int, slot: str, value: float | None, draft: Draft) -> None:
    line = draft.sketch.lines[index]
    spec = line.signature(draft.sketch.opset)
    assert spec is not None
    Slots(draft, line, spec).write(slot, value)
    line.fitted = ()
    draft.sketch.prune()


def _other_readers(name: str, draft: Draft) -> None:
    sketch = draft.sketch
    if name in sketch.outputs:
        sketch.outputs.remove(name)
    elif draft.draws.chance(0.5):
        sketch.outputs.append(name)
    else:
        sketch.lines.append(Line(draft.draws.choice(("Neg", "Identity")), [name], [sketch.fresh_name("other")]))
        sketch.outputs += sketch.lines[-1].outputs


def _further_output(index: int, draft: Draft) -> None:
    sketch, line = draft.sketch, draft.sketch.lines[index]
    line.outputs.append(sketch.fresh_name(f"{line.outputs[0]}_"))
    sketch.outputs.append(line.outputs[-1])


def _placed(line: Line, operands: list[str], draft: Draft) -> Line:
    """Give a new line these as its first operands, and names for the rest, which its recipe then draws."""
    spec, sketch = line.signature(draft.sketch.opset), draft.sketch
    for index in range(len(line.inputs)):
        stem = spec.inputs[min(index, len(spec.inputs) - 1)].lower() if spec else "x"
        line.inputs[index] = operands[index] if index < len(operands) else sketch.fresh_name(f"{stem}{index}")
    draft.settled.update(operands)
    return line


def _other_operator(index: int, draft: Draft) -> None:
    draws, families = draft.draws, [sorted(family) for family in _FAMILIES if draft.sketch.lines[index].op in family]
    set_operator(
        index, draws.choice(draws.choice(families)) if families and draws.chance(0.4) else any_operator(draft), draft
    )


def set_operator(index: int, op: str, draft: Draft) -> None:
    sketch, old, line = draft.sketch, draft.sketch.lines[index], new_line(op, draft)
    if line.op == old.op:
        raise Misfit
    kept = [name for name in old.inputs if name and not sketch.is_setting(name)]
    line.outputs = old.outputs[:1]
    sketch.lines[index] = _placed(line, kept[: len(line.inputs) if draft.draws.chance(0.7) else 1], draft)
    if any(sketch.readers(name) or name in sketch.outputs for name in old.outputs[1:]):
        raise Misfit
    sketch.prune()


def _insert_before(index: int, draft: Draft) -> None:
    sketch, reader = draft.sketch, draft.sketch.lines[index]
    places = [place for place, name in enumerate(reader.inputs) if name and not sketch.is_setting(name)]
    if not places:
        raise Misfit
    place, line = draft.draws.choice(places), new_line(any_operator(draft), draft)
    line.outputs = [sketch.fresh_name("t")]
    sketch.lines.insert(index, _placed(line, [reader.inputs[place]], draft))
    reader.inputs[place] = line.outputs[0]


def _rewire(index: int, draft: Draft) -> None:
    """Swap two operands, or let one be another value, or an input of its own."""
    sketch, draws, line = draft.sketch, draft.draws, draft.sketch.lines[index]
    places = [place for place, name in enumerate(line.inputs) if name and not sketch.is_setting(name)]
    if not places:
        raise Misfit
    place = draws.choice(places)
    fact = sketch.fact(line.inputs[place])
    if places[1:] and draws.chance(0.4):
        a, b = draws.sample(places, 2)
        line.inputs[a], line.inputs[b] = line.inputs[b], line.inputs[a]
    elif draws.chance(0.5) and (shape := sizes.static(fact.shape)) is not None:
        source = sketch.leaves.get(line.inputs[place])
        leaf = source if source and source.data is None else Leaf(fact.element, shape)
        is_constant = source is not None and source.data is not None
        line.inputs[place] = sketch.add("z", Leaf.constant(draws.data(fact.element, shape)) if is_constant else leaf)
    else:
        earlier = [*sketch.leaves, *(name for other in sketch.lines[:index] for name in other.outputs if name)]
        line.inputs[place] = draws.choice([name for name in earlier if sketch.fact(name).element == fact.element])
    sketch.prune()


def _other_count(index: int, draft: Draft) -> None:
    sketch, line = draft.sketch, draft.sketch.lines[index]
    count = draft.draws.randint(1, max(len(line.inputs) + 1, 5))
    del line.inputs[count:]
    while len(line.inputs) < count:
        line.inputs.append(sketch.fresh_name("z"))
    sketch.prune()
