"""Recipes for the operators that pick, repeat or rearrange elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, numpy_type
from workbench.testing.search.draws import Draws
from workbench.testing.search.recipes.elementwise import broadcasts_with
from workbench.testing.search.sketch import Leaf, Misfit, Shape
from workbench.testing.search.slots import Slots

#: An end of a Slice that lies past any axis here.
_FAR = 99


def _transpose(slots: Slots) -> None:
    written = slots.written("perm")
    rank = len(slots.data([len(written)] if written and slots.is_prescribed("perm") else range(1, 7)))
    earlier = [line.attributes.get("perm", ()) for line in slots.sketch.lines if line is not slots.line]
    inverses = [tuple(np.argsort(perm).tolist()) for perm in earlier if isinstance(perm, tuple) and len(perm) == rank]

    def draw() -> Shape:
        last_two = (*range(rank - 2), rank - 1, rank - 2)
        return slots.draws.choice([*inverses, last_two, *[tuple(slots.draws.sample(range(rank), rank))] * 2])

    slots.setting("perm", draw, lambda perm: sorted(perm) == list(range(rank)))


def _factors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0] or [0]


def _regrouped(shape: Shape, rank: int, draws: Draws) -> Shape:
    """Split and merge neighbouring axes until there are `rank` of them."""
    result = list(shape) or [1]
    while len(result) < rank + draws.chance(0.3):
        axis = draws.choices(range(len(result)), [len(_factors(size)) ** 2 for size in result])[0]
        factors = _factors(result[axis])
        part = draws.choice(factors[1:-1] if factors[2:] and draws.chance(0.8) else factors)
        result[axis : axis + 1] = [result[axis] // (part or 1), part]
    while len(result) > max(rank, 1):
        axis = draws.randrange(len(result) - 1)
        result[axis : axis + 2] = [result[axis] * result[axis + 1]]
    return tuple(result)


def _following(old: Shape, new: Shape, target: Shape, draws: Draws) -> Shape:
    """Return a Reshape's old result, with each axis of the input that grew or shrank doing so in the result too."""
    result = list(target)
    for axis, (was, now) in enumerate(zip(old, new)):
        low, high = math.prod(old[:axis]), math.prod(old[: axis + 1])
        spans = ((i, math.prod(target[:i]), math.prod(target[: i + 1])) for i in range(len(target)))
        # The axes of the result that lie within this one, or that it lies within.
        among = [i for i, a, b in spans if (low <= a and b <= high) or (a <= low and high <= b)]
        if was != now and was and (among := [i for i in among if result[i] * now % was == 0]):
            chosen = axis if axis in among and draws.chance(0.6) else draws.choice(among)
            result[chosen] = result[chosen] * now // was
    return tuple(result)


def _reshape(slots: Slots) -> None:
    shape, draws, line = slots.data(), slots.draws, slots.line
    count, keeps_zero = math.prod(shape), slots.written("allowzero")
    old, result = (sizes.static(facts[0].shape) if facts else None for facts in (line.given, line.results))
    known = (sizes.static(fact.shape) for other in slots.sketch.lines for fact in other.given)
    alike = [tuple(other) for other in known if other and math.prod(other) == count]
    perms = (reader.attributes.get("perm") for reader in slots.sketch.readers(line.outputs[0]))
    ranks = [len(perm) for perm in perms if isinstance(perm, tuple)] or [1, 2, 2, 3, 3, 4, draws.rank]

    def draw() -> Shape:
        if old is not None and result is not None and len(old) == len(shape) and not slots.redraws("shape"):
            target = _following(tuple(old), shape, tuple(result), draws)
            written = slots.written("shape") or target
            return tuple(was if was <= 0 and not draws.chance(0.1) else now for was, now in zip(written, target))
        if result is not None and draws.chance(0.4):
            target = tuple(result)
        else:
            target = (
                draws.choice(alike) if alike and draws.chance(0.4) else _regrouped(shape, draws.choice(ranks), draws)
            )
        copied = [0 if (size,) == shape[i : i + 1] and draws.chance(0.4) else size for i, size in enumerate(target)]
        if copied and draws.chance(0.35):
            copied[draws.randrange(len(copied))] = -1
        return tuple(copied)

    def fits(target: Shape) -> bool:
        given = math.prod(shape[i] if not n and not keeps_zero else n for i, n in enumerate(target) if n != -1)
        if min(target, default=0) < -1 or target.count(-1) > 1:
            return False
        return given > 0 and count % given == 0 if -1 in target else given == count

    slots.setting("shape", draw, fits)


def _flatten(slots: Slots) -> None:
    rank = len(slots.data())
    slots.one_of("axis", [*slots.axis_range(rank), rank])


def _squeeze(slots: Slots) -> None:
    def draw() -> Shape:
        shape = list(slots.draws.shape(range(1, 6)))
        for axis in slots.draws.subset(range(len(shape))):
            shape[axis] = 1
        return tuple(shape)

    shape = slots.tensor(0, draw, lambda shape: 1 in shape, is_data=True) or ()
    slots.axes(len(shape), [axis for axis, size in enumerate(shape) if size == 1])


def _unsqueeze(slots: Slots) -> None:
    rank = len(slots.data(range(6)))

    def draw() -> Shape:
        count = slots.draws.choice((1, 1, 2))
        return slots.spelled(slots.draws.sample(range(rank + count), count), rank + count)

    slots.setting("axes", draw, lambda axes: bool(axes) and slots.are_axes(axes, rank + len(axes)))


def _expand(slots: Slots) -> None:
    shape = slots.data()
    slots.setting(
        "shape",
        lambda: slots.draws.choice([shape, *[slots.draws.broadcast_with(shape) for _ in range(3)]]),
        lambda target: min(target, default=1) > 0 and broadcasts_with(shape, target),
    )


def _tile(slots: Slots) -> None:
    slots.numbers("repeats", len(slots.data(range(1, 6))), (1, 2, 3, 1), 1)


def _concat(slots: Slots) -> None:
    first, *others = slots.in_order()
    shape = slots.data(range(1, 7), first)
    axis = slots.axis(len(shape))

    def fits(other: Shape) -> bool:
        return len(other) == len(shape) and _with(other, axis, 0) == _with(shape, axis, 0)

    for index in others:
        slots.tensor(index, lambda: _with(shape, axis, slots.draws.size()), fits)


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _split(slots: Slots) -> None:
    shape = slots.data(range(1, 7))
    size = shape[slots.axis(len(shape))]
    if slots.is_new:
        slots.output_count(max(len(slots.line.outputs), slots.draws.choice((1, 2, 2, 2, 3))))
    count = len(slots.line.outputs)
    if size < count:
        raise Misfit

    def draw() -> Shape:
        cuts = [0, *sorted(slots.draws.sample(range(1, size), count - 1)), size]
        return tuple(b - a for a, b in itertools.pairwise(cuts))

    may_be_uneven = slots.has("num_outputs") and (count - 1) * math.ceil(size / count) < size
    required = bool(size % count) and not may_be_uneven
    parts = slots.setting("split", draw, lambda given: len(given) == count and sum(given) == size, required)
    if slots.has("num_outputs"):
        slots.write("num_outputs", None if parts else count)


def _slice(slots: Slots) -> None:
    shape, draws = slots.data(range(1, 7)), slots.draws
    axes = slots.axes(len(shape))
    axes = list(range(min(len(slots.written("starts") or shape), len(shape)))) if axes is None else axes
    count = len(axes)
    steps = slots.setting(
        "steps",
        lambda: tuple(draws.choices((1, 1, 1, -1, -1, 2, -2, 3), k=count)),
        lambda given: len(given) == count and 0 not in given,
    )
    if "steps" in slots.changed and draws.chance(0.8):
        slots.redraw("starts", "ends")
    whole = draws.chance(0.35)

    def bound(is_start: bool, size: int, step: int) -> int:
        if whole or draws.chance(0.3):
            forwards, backwards = ((0, 0, -size), (-1, size - 1, _FAR)) if is_start else ((size, _FAR), (-_FAR,))
            return draws.choice(forwards if step > 0 else backwards)
        place = draws.randint(0, size // 2) if is_start == (step > 0) else draws.randint(size // 2, size)
        return place - size if place < size and draws.chance(0.3) else place

    def bounds(is_start: bool) -> Shape:
        return tuple(bound(is_start, shape[axis], step) for axis, step in zip(axes, steps or [1] * count))

    for name in ("starts", "ends"):
        slots.setting(name, partial(bounds, name == "starts"), lambda given: len(given) == count)


def _pad(slots: Slots) -> None:
    shape, draws = slots.data(range(1, 7)), slots.draws
    mode = slots.one_of("mode", ("constant", "reflect", "edge", *["wrap"] * (slots.opset >= 19)))
    axes = slots.axes(len(shape)) or list(range(len(shape)))
    lengths = [shape[axis] for axis in axes]

    def draw() -> Shape:
        first = 2 if len(shape) > 2 and draws.chance(0.75) else 0
        amounts = draws.choice(((0, 1), (1,), (0, 1, 2), (0, 1, 2), (-1, 0, 1), (0,)))
        return tuple(draws.choice(amounts) if axis >= first else 0 for axis in axes * 2)

    def fits(pads: Sequence[int]) -> bool:
        if len(pads) != 2 * len(axes):
            return False
        kept = [n + min(a, 0) + min(b, 0) for n, a, b in zip(lengths, pads, pads[len(axes) :])]
        return min(kept) > 0 and (mode in ("constant", "edge") or all(p < n for p, n in zip(pads, kept * 2)))

    slots.setting("pads", draw, fits)
    element = slots.element(0)
    fills = [0, 0, *draws.numbers(element)[:4], *[-math.inf] * (element in FLOATS)]
    slots.setting("constant_value", lambda: draws.choice(fills), lambda _: True)


def _gather(slots: Slots) -> None:
    shape, draws = slots.data(range(1, 7)), slots.draws
    axis = slots.axis(len(shape))
    size, name = shape[axis], slots.operand(1)
    leaf, allowed = slots.sketch.leaves.get(name), slots.axis_range(shape[axis])
    if (leaf and leaf.data is None) or slots.sketch.producer(name) or not size:
        return
    if leaf and leaf.data is not None and not slots.redraws("indices"):
        is_shaped = slots.op == "Gather" or len(leaf.shape) == len(shape)
        if is_shaped and all(index in allowed for index in leaf.data.ravel().tolist()):
            return
    if slots.is_settled(1):
        raise Misfit
    own = draws.choice(((), (), (1,), (2,), (size,), (2, 2))) if slots.op == "Gather" else _with(shape, axis, 2)
    count = math.prod(own)
    indices = draws.choices(allowed, k=count)
    if len(own) == 1 and draws.chance(0.5):
        indices = [(indices[0] * draws.chance(0.5) + step) % size for step in range(count)]
    slots.sketch.leaves[name] = Leaf.constant(np.array(indices, numpy_type(slots.element(1))).reshape(own))


def _shape(slots: Slots) -> None:
    rank = len(slots.data())
    for name in ("start", "end"):
        slots.setting(name, lambda: slots.draws.randint(-rank - 1, rank + 1), lambda _: True)


def _constant_of_shape(slots: Slots) -> None:
    if slots.redraws("value") or slots.is_new:
        old = slots.line.attributes.get("value")
        if not slots.is_prescribed("value"):
            dtype = old.dtype if isinstance(old, np.ndarray) else numpy_type(slots.draws.element)
            slots.line.attributes["value"] = np.array([slots.draws.choice((0, 1, 2))], dtype)
    slots.setting("input", slots.draws.shape, lambda shape: min(shape, default=1) > 0)


def _blocks(slots: Slots) -> None:
    """DepthToSpace and SpaceToDepth."""
    block, draws = slots.setting("blocksize", lambda: slots.draws.choice((1, 2, 2, 3)), lambda n: n > 0), slots.draws
    units = (1, block * block, 1, 1) if slots.op == "DepthToSpace" else (1, 1, block, block)
    slots.tensor(
        0,
        lambda: tuple(unit * draws.choice((1, 2)) for unit in units),
        lambda shape: len(shape) == 4 and not any(size % unit for size, unit in zip(shape, units)),
        is_data=True,
    )
    slots.one_of("mode", ("DCR", "CRD"))


def _resize(slots: Slots) -> None:
    rank, draws = len(slots.data((4, 2, 3))), slots.draws
    slots.one_of("mode", ("nearest", "linear", *["cubic"] * (slots.opset >= 11)))
    slots.one_of("nearest_mode", ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"))
    slots.one_of("coordinate_transformation_mode", ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"))
    if slots.operand(3) or slots.written("axes"):
        return
    if slots.opset >= 11 and slots.operand(1) and not slots.sketch.fact(slots.operand(1)).element:
        slots.write("roi", ())
    slots.setting(
        "scales",
        lambda: (*[1.0] * (rank - 2), *draws.choices((1.0, 2.0, 2.0, 0.5, 1.5, 3.0), k=2)),
        lambda scales: len(scales) == rank and min(scales) > 0,
        required=True,
    )


RECIPES: dict[str, Callable[[Slots], object]] = {
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _blocks,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": _gather,
    "Pad": _pad,
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": _shape,
    "Slice": _slice,
    "SpaceToDepth": _blocks,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
