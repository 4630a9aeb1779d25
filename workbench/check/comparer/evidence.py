"""Tells whether a result could have shown a difference, or would have agreed with almost anything."""

from __future__ import annotations

import enum
import math
from typing import Any, NamedTuple

import numpy as np


class Blind(enum.StrEnum):
    """Why agreement on one input shows nothing. Each text completes "the output was ..."."""

    EMPTY = "empty"
    NOT_FINITE = "NaN or infinite"
    NOISY = "so sensitive to rounding that an error of a tenth would have passed"
    ZERO = "zero"


class Evidence(NamedTuple):
    """What one output on one input is worth."""

    blind: Blind | None
    #: Its least, greatest and middle element. If these are the same on all inputs, the output may be saturated.
    outline: tuple[float, ...] | None = None


def evidence_of(result: Any) -> Evidence:
    if isinstance(result, dict):
        return evidence_of(np.array(list(result.values())))
    if isinstance(result, list):
        parts = (evidence_of(item) for item in result)
        return min(parts, key=lambda part: part.blind is not None, default=Evidence(Blind.EMPTY))
    if not isinstance(result, np.ndarray) or (result.size and result.dtype.kind not in "biuf"):
        return Evidence(None)
    if not result.size:
        return Evidence(Blind.EMPTY)
    low, high = float(result.min()), float(result.max())
    if math.isfinite(low) and math.isfinite(high):
        middle = float(result.item(result.size // 2)) if result.dtype.kind == "f" else float(result.mean())
        return Evidence(None if low or high else Blind.ZERO, (low, high, middle))
    finite = result[np.isfinite(result)]
    if finite.any() or (finite.size and not np.isnan(low)):
        # Zeros among infinities are a mask, whose pattern is the result.
        return Evidence(None, (*(evidence_of(finite).outline or ()), finite.size))
    return Evidence(Blind.NOT_FINITE)
