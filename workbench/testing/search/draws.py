"""Draws the sizes, types and constants of a sketch, with a liking for the awkward ones."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from workbench.graph.data.dtypes import Array, numpy_type
from workbench.testing.search.hints import Hints
from workbench.testing.search.sketch import Shape

#: The types that data is given, the plainest first.
ELEMENTS: tuple[int, ...] = (
    *(TensorProto.FLOAT, TensorProto.INT64, TensorProto.INT32, TensorProto.DOUBLE),
    *(TensorProto.FLOAT16, TensorProto.UINT8, TensorProto.INT8, TensorProto.BOOL),
)
OPSETS = (7, 9, 10, 11, 12, 13, 14, 17, 18, 19, 20, 21, 22, 23, 24)
NUMBERS = (0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 0.25, -0.25, 1.5, 4, 6, 0.1, -0.1, 0.01, 10)


class Draws(random.Random):
    def __init__(self, seed: int, hints: Hints) -> None:
        super().__init__(seed)
        self.hints = hints
        #: What new inputs are most likely to get. The parts of one graph fit together more often if they agree.
        self.rank, self.element, self.sizes = 2, ELEMENTS[0], (2, 3)

    def start_graph(self) -> None:
        self.rank = self.choice((0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5))
        self.element = self.choice(ELEMENTS) if self.chance(0.2) else ELEMENTS[0]
        self.sizes = self.choice(((2,), (3,), (4,), (1, 2), (1, 3), (2, 3), (2, 3, 4), (1, 2, 3, 4), (2, 4, 6)))  # type: ignore[assignment]

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def size(self) -> int:
        return self.choice(self.sizes)

    def shape(self, ranks: Sequence[int] = range(6)) -> Shape:
        rank = self.rank if self.rank in ranks and self.chance(0.85) else self.choice(ranks[:4])
        return tuple(self.size() for _ in range(rank))

    def subset(self, items: Sequence[int], least: int = 1) -> list[int]:
        """Return some of the items, most often one, and most often in order."""
        count = min(least if self.chance(0.55) else self.randint(least, max(len(items), least)), len(items))
        chosen = self.sample(items, count)
        return sorted(chosen) if self.chance(0.75) else chosen

    def broadcast_into(self, shape: Shape) -> Shape:
        """Return a shape that broadcasts to this one."""
        if not shape or self.chance(0.2):
            return (1,) * self.choice((0, 0, self.randint(0, len(shape))))
        if self.chance(0.25):
            return shape
        axis = self.randrange(len(shape))
        kept = {axis} if self.chance(0.7) else set(self.subset(range(len(shape))))
        return tuple(n if i in kept else 1 for i, n in enumerate(shape))[min(kept) if self.chance(0.6) else 0 :]

    def broadcast_with(self, shape: Shape) -> Shape:
        """Return a shape that broadcasts against this one, and may widen it."""
        if self.chance(0.7):
            return self.broadcast_into(shape)
        wider = tuple(self.choice((2, 3)) if size == 1 else self.choice((1, size)) for size in shape)
        return (self.choice((1, 2)), *wider) if self.chance(0.5) else wider

    def numbers(self, element: int) -> list[float]:
        """Return the awkward numbers that a type can hold."""
        dtype = numpy_type(element)
        if dtype.kind == "f":
            return list(NUMBERS)
        return [n for n in (*NUMBERS, *((127, 128, 255, -128) if dtype.itemsize == 1 else ())) if _holds(element, n)]

    def number(self, element: int) -> float:
        hinted = [number for number in self.hints.numbers if _holds(element, number)]
        usual = self.numbers(element)
        return self.choice(hinted if hinted and self.chance(0.3) else usual[:7] if self.chance(0.5) else usual)

    def data(self, element: int, shape: Shape) -> Array:
        """Return a constant: one awkward number throughout, or small numbers that are easy to read."""
        count, dtype = math.prod(shape), numpy_type(element)
        if count == 1 or self.chance(0.25):
            return np.full(shape, self.number(element), dtype)
        if len(shape) > 1 and self.chance(0.05):
            return np.broadcast_to(np.eye(*shape[-2:], dtype=dtype), shape).copy()
        pool = [n for n in (1, 2, 3, 0.5, 1.5, -1, -2, -0.5) if _holds(element, n)] + [0] * (dtype.kind == "b")
        pool = [n for n in pool if n > 0] if self.chance(0.25) else pool
        return np.array(self.choices(pool, k=count), dtype).reshape(shape)


def _holds(element: int, number: float) -> bool:
    dtype = numpy_type(element)
    if dtype.kind in "iu":
        return number == int(number) and max(np.iinfo(dtype).min, -300) <= number <= min(np.iinfo(dtype).max, 300)
    return dtype.kind == "f" or number in (0, 1)
