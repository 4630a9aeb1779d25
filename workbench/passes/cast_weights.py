"""Casts folded weights from float64 to the model's element type, and refuses those that the type cannot hold."""

from __future__ import annotations

import numpy as np

from workbench.graph.data.dtypes import FLOATS, Array, numpy_type, rounding, type_name
from workbench.graph.nodes import Node
from workbench.rules.blockers import Blocker, Kind


def cast_weights(
    weights: Array | None, bias: Array | None, element: int, at: Node | None
) -> tuple[Array | None, Array | None] | Blocker:
    """Return both in the element type, or a blocker if one overflows or the weights as a whole underflow."""
    if element in FLOATS:
        with np.errstate(all="ignore"):
            w, b = (None if part is None else np.asarray(part).astype(numpy_type(element)) for part in (weights, bias))
            finite = all(np.isfinite(part).all() for part in (w, b) if part is not None)
            if finite and (w is None or weights is None or _is_faithful(w, weights, element)):
                return w, b
    return Blocker(
        Kind.DTYPE, at, "new weights that neither overflow nor underflow", f"some that {type_name(element)} cannot hold"
    )


def _is_faithful(rounded: Array, exact: Array, element: int) -> bool:
    error = np.abs(exact - rounded.astype(np.float64)).max(initial=0)
    return bool(error <= rounding(element) * np.abs(exact).max(initial=0))
