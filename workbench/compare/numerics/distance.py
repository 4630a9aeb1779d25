"""Measures how far one array is from another, and finds the nearest among many."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from workbench.compare.numerics.encodings import family
from workbench.graph.data.dtypes import Array
from workbench.graph.model import Model
from workbench.graph.nodes import Value

#: On the way to a Softmax, every number below this hides its element equally well.
_MASKED = -5e3
#: A mask is added after the last of these.
_MIXING = frozenset({"Conv", "Einsum", "Gemm", "MatMul"})
#: How many elements of each array the search for the nearest one looks at.
_SKETCHED = 256


def form(data: Any) -> Hashable:
    """Return a key that is equal for arrays that can be compared, or None for anything else."""
    if not isinstance(data, np.ndarray):
        return None
    return data.shape, "i" if data.dtype.kind in "biu" else data.dtype.kind


def scores_and_masks(model: Model) -> set[Value]:
    """Return the values on the way to a Softmax that may hold a mask."""
    readers = (node for node in model.nodes.values() if family(node).endswith(("Softmax", "Attention")))
    found = {value for node in readers for value in node.operands}
    for value in (todo := list(found)):
        if (node := value.raw_producer) and family(node) not in _MIXING and not family(node).endswith("Attention"):
            todo += (fresh := set(node.operands) - found)
            found |= fresh
    return found


def distance(want: Any, got: Any, may_be_masked: bool = False) -> float:
    """Return the L2 norm of the difference over that of `want`. It is infinite if only one has an inf or a NaN.

    Converters shrink a mask's -3e38 to a number that float16 holds. With `may_be_masked` that is no difference, and
    such elements do not count towards the norm, where they would hide any error of the others.
    """
    if want.dtype.kind not in "biuf":
        return float(np.mean(want != got)) if want.size else 0.0
    x, y = want.astype(np.float64).ravel(), got.astype(np.float64).ravel()
    ignored = ~np.isfinite(x) & ((x == y) | (np.isnan(x) & np.isnan(y)))
    if may_be_masked:
        ignored |= (x < _MASKED) & (y < _MASKED)
    if ignored.any():
        x, y = x[~ignored], y[~ignored]
    with np.errstate(all="ignore"):
        error = _norm(y - x)
        return error and (error / (_norm(x) or error) if math.isfinite(error) else math.inf)


def _norm(numbers: Array) -> float:
    # BLAS would start threads for this.
    return math.sqrt(np.square(numbers).sum())


def factor_between(want: Array, got: Array) -> float | None:
    """Return the number that `want` was multiplied by, if that explains most of the difference."""
    if want.dtype.kind != "f" or want.size < 4:
        return None
    x, y = want.astype(np.float64), got.astype(np.float64)
    with np.errstate(all="ignore"):
        factor = float((x * y).sum() / (x * x).sum())
        return factor if abs(factor - 1) > 0.01 and _norm(y - factor * x) < 0.25 * _norm(y - x) else None


class Neighbours:
    """Finds the value whose array is nearest to a given one, judging by a sample of the elements."""

    def __init__(self, arrays: Mapping[Value, Any]) -> None:
        self._arrays = arrays
        self._groups: defaultdict[Hashable, list[Value]] = defaultdict(list)
        for value, data in arrays.items():
            if form(data) and data.dtype.kind in "biuf":
                self._groups[form(data)].append(value)
        self._sketches: dict[Hashable, tuple[Array, Array]] = {}

    def nearest(self, data: Array) -> Value | None:
        key = form(data)
        if not (group := self._groups.get(key)):
            return None
        if key not in self._sketches:
            places = np.random.default_rng(0).choice(data.size, min(data.size, _SKETCHED), replace=False)
            self._sketches[key] = places, np.stack([_sketch(self._arrays[value], places) for value in group])
        places, sketches = self._sketches[key]
        return group[int(np.square(sketches - _sketch(data, places)).sum(axis=1).argmin())]


def _sketch(data: Array, places: Array) -> Array:
    return np.nan_to_num(data.flat[places].astype(np.float32)).clip(_MASKED, 1e15)
