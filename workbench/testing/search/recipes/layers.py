"""Recipes for matrix products, convolutions, pooling and normalisations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from workbench.testing.search.recipes.elementwise import broadcasts_into, broadcasts_with
from workbench.testing.search.sketch import Misfit, Shape
from workbench.testing.search.slots import Slots

_EQUATIONS = (
    *("ij,jk->ik", "ij,jk->ki", "ij,kj->ik", "ji,jk->ik", "ij,jk", "kj,ji", "ij,ij->ij", "ij,ij->i", "ij,j->i"),
    *("bij,bjk->bik", "bij,bkj->bik", "bij,jk->bik", "bij,bjk->ik", "bij,bjk->bki", "ij->ji", "ij->i", "ii->i"),
)


def _matmul(slots: Slots) -> None:
    first, second = slots.in_order()
    shape, draws = slots.data(range(1, 7), first), slots.draws

    def inner(shape: Shape, index: int) -> int:
        return shape[-2 if index and len(shape) > 1 else -1]

    def draw() -> Shape:
        size = inner(shape, first)
        other = draws.choice((size, draws.size()))
        matrix = (size, other) if second else (other, size)
        return draws.choice(
            (matrix, matrix, (*shape[:-2], *matrix), (*draws.broadcast_with(shape[:-2]), *matrix), (size,))
        )

    def fits(other: Shape) -> bool:
        return bool(other) and inner(other, second) == inner(shape, first) and broadcasts_with(shape[:-2], other[:-2])

    slots.tensor(second, draw, fits)


def _gemm(slots: Slots) -> None:
    flipped = slots.one_of("transA", (0, 1)), slots.one_of("transB", (0, 1))
    inner = (0 if flipped[0] else 1, 1 if flipped[1] else 0)
    first, second = (index for index in slots.in_order() if index < 2)
    size = slots.data((2,), first)[inner[first]]
    other = slots.draws.choice((size, slots.draws.size()))
    drawn = (other, size) if inner[second] else (size, other)
    slots.tensor(second, drawn, lambda shape: len(shape) == 2 and shape[inner[second]] == size)
    result = slots.shape(0)[1 - inner[0]], slots.shape(1)[1 - inner[1]]
    slots.tensor(2, partial(slots.draws.broadcast_into, result), partial(broadcasts_into, result))


def _einsum(slots: Slots) -> None:
    count = len(slots.line.inputs)
    equation = slots.setting(
        "equation",
        lambda: slots.draws.choice([text for text in _EQUATIONS if text.count(",") == count - 1] or [""]),
        lambda text: text.count(",") == count - 1,
    )
    terms, known = equation.replace(" ", "").partition("->")[0].replace("...", ".").split(","), dict[str, int]()
    for index in slots.in_order():
        if slots.is_settled(index) and "." in terms[index]:
            return
        if slots.sketch.fact(slots.operand(index)).shape is not None:
            known = dict(zip(terms[index], slots.shape(index))) | known
        slots.tensor(
            index, tuple(known.setdefault(letter, slots.draws.size()) for letter in terms[index]), is_data=True
        )


def _image(slots: Slots) -> Shape:
    """Return the shape of an operand with a batch, channels and one to three further axes."""
    draws = slots.draws
    lists = (slots.written(name) for name in ("kernel_shape", "strides", "dilations") if slots.is_prescribed(name))
    count = len(next(filter(None, lists), ())) or draws.choice((1, 2, 2))
    drawn = (draws.choice((1, 2)), draws.choice((1, 2, 2, 4)), *draws.choices((3, 4, 5, 6), k=count))
    return slots.tensor(0, drawn, lambda shape: 3 <= len(shape) <= 5, is_data=True) or ()


def _window(slots: Slots, kernel: Shape, shape: Shape) -> None:
    count = len(kernel)
    strides = slots.numbers("strides", count, (1, 2, 3, 2), 1)
    dilations = slots.numbers("dilations", count, (1, 2, 1), 1)
    if "Pool" in slots.op and any(step > size for step, size in zip(dilations, shape[2:])):
        # A window could step over all the data, and the specification gives no result for one that holds only padding.
        raise Misfit
    # The specification forbids `pads` together with `auto_pad`.
    modes = ["NOTSET", *["SAME_UPPER", "SAME_LOWER", "VALID"] * (not slots.is_prescribed("pads"))]
    mode = slots.one_of("auto_pad", [*modes, "NOTSET", "NOTSET"])
    if mode == "NOTSET":
        pads = slots.numbers("pads", 2 * count, (0, 0, 1, 2, 1), 0)
    else:
        slots.write("pads", None)
        pads = (0,) * 2 * count
    if slots.op == "ConvTranspose":
        fits = lambda given: len(given) == count and all(0 <= n < s for n, s in zip(given, strides))  # noqa: E731
        slots.setting("output_padding", lambda: tuple(map(slots.draws.randrange, strides)), fits)
    elif not mode.startswith("SAME"):
        for axis, size in enumerate(shape[2:]):
            if size + pads[axis] + pads[count + axis] < (kernel[axis] - 1) * dilations[axis] + 1:
                raise Misfit


def _conv(slots: Slots) -> None:
    shape, draws = _image(slots), slots.draws
    channels, count = shape[1], len(shape) - 2
    group = slots.one_of("group", [n for n in range(1, channels + 1) if channels % n == 0])
    prescribed = slots.written("kernel_shape") if slots.is_prescribed("kernel_shape") else None
    old = slots.sketch.fact(slots.operand(1)).shape

    def draw() -> Shape:
        kernel = prescribed or [min(draws.choice((1, 2, 3)), size) for size in shape[2:]]
        per_group = draws.choice((1, 2, 3))
        if old and len(old) == len(shape) and not slots.redraws("W"):
            kernel, per_group = old[2:], max(int(old[0]) // group, 1) if slots.op == "Conv" else int(old[1])  # type: ignore[arg-type]
        return (per_group * group, channels // group, *kernel) if slots.op == "Conv" else (channels, per_group, *kernel)

    def fits(weights: Shape) -> bool:
        if len(weights) != len(shape) or (prescribed and weights[2:] != tuple(prescribed)):
            return False
        return weights[0] % group == 0 and (weights[1] * group if slots.op == "Conv" else weights[0]) == channels

    weights = slots.tensor(1, draw, fits) or ()
    if len(weights) != count + 2:
        raise Misfit
    slots.one_of("kernel_shape", [weights[2:]])
    slots.tensor(2, (weights[0] if slots.op == "Conv" else weights[1] * group,))
    _window(slots, weights[2:], shape)


def _pool(slots: Slots) -> None:
    shape = _image(slots)
    _window(slots, slots.numbers("kernel_shape", len(shape) - 2, (1, 2, 3, 2), 1), shape)
    slots.one_of("p", (1, 2))


def _channel_norm(slots: Slots) -> None:
    """BatchNormalization, InstanceNormalization and GroupNormalization."""
    channels = slots.data(range(2 if slots.op == "BatchNormalization" else 3, 6))[1]
    slots.one_of("num_groups", [n for n in range(1, channels + 1) if channels % n == 0])
    for index in range(1, len(slots.spec.inputs)):
        slots.tensor(index, (channels,), positive=index == 4)
    if slots.has("training_mode"):
        slots.output_count(3 if slots.one_of("training_mode", (0, 0, 0, 1)) else 1)


def _layer_norm(slots: Slots) -> None:
    shape = slots.data(range(1, 7))
    normalised = shape[slots.axis(len(shape)) :]

    def draw() -> Shape:
        return normalised if slots.draws.chance(0.7) else slots.draws.broadcast_into(normalised)

    for index in range(1, len(slots.spec.inputs)):
        slots.tensor(index, draw, partial(broadcasts_into, normalised))


def _attention(slots: Slots) -> None:
    """onnxruntime runs some operands that the specification forbids, such as keys of another batch size."""
    query, draws = slots.data((4,) if slots.is_new else (3, 4)), slots.draws
    batch, length = query[0], draws.size()

    def fits_query(key: Shape) -> bool:
        if len(key) != len(query) or key[0] != batch:
            return False
        return len(key) == 3 or (key[3] == query[3] and query[1] % key[1] == 0)

    key = slots.tensor(1, (*query[:-2], length, query[-1]), fits_query, is_data=True) or ()
    slots.tensor(2, key, lambda value: value[:-1] == key[:-1], is_data=True)
    if slots.operand(3) and len(query) == 4 and not slots.operand(4):
        scores = (*query[:3], key[2])
        slots.tensor(3, partial(draws.broadcast_into, scores), partial(broadcasts_into, scores))


RECIPES: dict[str, Callable[[Slots], object]] = {
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], _pool),
    **dict.fromkeys(["BatchNormalization", "GroupNormalization", "InstanceNormalization"], _channel_norm),
    **dict.fromkeys(["Conv", "ConvTranspose"], _conv),
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool"], _image),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], _layer_norm),
    "Attention": _attention,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": _matmul,
}
