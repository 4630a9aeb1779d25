"""Recipes for the operators that treat each element alone, and for those that work along an axis."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from workbench.graph import operators
from workbench.graph.data.dtypes import FLOATS, numpy_type
from workbench.testing.search.draws import ELEMENTS
from workbench.testing.search.sketch import Misfit, Shape
from workbench.testing.search.slots import Slots


def broadcast(a: Shape, b: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(a, b)
    except ValueError:
        return None


def broadcasts_with(a: Shape, b: Shape) -> bool:
    return broadcast(a, b) is not None


def broadcasts_into(whole: Shape, part: Shape) -> bool:
    return broadcast(whole, part) == whole


def _broadcasting(slots: Slots) -> None:
    if slots.op == "BitShift":
        slots.one_of("direction", ("LEFT", "RIGHT"))
    first, *others = slots.in_order()
    shape = slots.data(index=first)
    for index in others:
        if slots.opset < 8 and slots.op in ("Max", "Mean", "Min", "Sum"):
            slots.tensor(index, shape)
            continue
        own = slots.tensor(index, partial(slots.draws.broadcast_with, shape), partial(broadcasts_with, shape))
        if (both := broadcast(shape, own or ())) is None:
            raise Misfit
        shape = both
    if slots.op == "Mod":
        slots.one_of("fmod", (1,) if slots.element(0) in FLOATS else (0, 1))


def _prelu(slots: Slots) -> None:
    shape = slots.data()
    slots.tensor(1, partial(slots.draws.broadcast_into, shape), partial(broadcasts_into, shape))


def _clip(slots: Slots) -> None:
    slots.data()
    for name in ("min", "max"):
        if name in slots.spec.inputs:
            slots.tensor(slots.spec.inputs.index(name), ())
        else:
            slots.setting(name, lambda: slots.draws.number(1), lambda _: True)


def _cast(slots: Slots) -> None:
    slots.data()
    slots.setting("to", lambda: slots.draws.choice(ELEMENTS), lambda _: True)


def _cast_like(slots: Slots) -> None:
    slots.data()
    slots.draws.element = slots.draws.choice(ELEMENTS)
    slots.data(index=1)


def _gelu(slots: Slots) -> None:
    slots.data()
    slots.one_of("approximate", ("none", "tanh"))


def _dropout(slots: Slots) -> None:
    slots.data()
    slots.setting("ratio", lambda: slots.draws.choice((0.0, 0.25, 0.5)), lambda ratio: 0 <= ratio < 1)
    slots.one_of("training_mode", (False, True))


def _quantise(slots: Slots) -> None:
    shape = slots.data()
    if slots.written("block_size"):
        return
    per_axis = [(shape[slots.axis(len(shape))],)] if shape and slots.has("axis") else []
    allowed = [(), (), *per_axis]
    scale = slots.tensor(1, lambda: slots.draws.choice(allowed), allowed.__contains__, positive=True)
    slots.tensor(2, scale or ())


def _along_axis(slots: Slots) -> None:
    slots.axis(len(slots.data(range(1, 7))))
    if slots.op == "LpNormalization":
        slots.one_of("p", (1, 2))


def _reduction(slots: Slots) -> None:
    slots.axes(len(slots.data()))


def _top_k(slots: Slots) -> None:
    shape = slots.data(range(1, 7))
    counts = range(1, shape[slots.axis(len(shape))] + 1)
    slots.one_of("K", [(k,) for k in counts] if "K" in slots.spec.inputs else counts)
    slots.output_count(2)


def _trilu(slots: Slots) -> None:
    slots.data(range(2, 7))
    slots.one_of("k", range(-2, 3))


def _range(slots: Slots) -> None:
    for name in ("start", "limit", "delta"):
        least = 0 if numpy_type(slots.element(0)).kind == "u" else -3
        slots.setting(name, partial(slots.draws.randint, least, 6), lambda n, name=name: bool(n) or name != "delta")  # type: ignore[misc]


RECIPES: dict[str, Callable[[Slots], object]] = {
    **dict.fromkeys([*sorted(operators.UNARY), "Identity", "IsInf", "IsNaN", "Size"], Slots.data),
    **dict.fromkeys(sorted(operators.BROADCASTING), _broadcasting),
    **dict.fromkeys(sorted(operators.REDUCTIONS), _reduction),
    **dict.fromkeys(["ArgMax", "ArgMin", "CumSum", "Hardmax", "LogSoftmax", "LpNormalization", "Softmax"], _along_axis),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Clip": _clip,
    "DequantizeLinear": _quantise,
    "Dropout": _dropout,
    "Gelu": _gelu,
    "PRelu": _prelu,
    "QuantizeLinear": _quantise,
    "Range": _range,
    "TopK": _top_k,
    "Trilu": _trilu,
}
