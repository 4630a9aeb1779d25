"""Shortens names, types, constants and attributes to labels that fit in a picture or a table."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.graph.data.dtypes import type_name
from workbench.graph.data.facts import Fact, constant_fact
from workbench.graph.data.tensors import Tensor
from workbench.graph.nodes import Node
from workbench.words import clip

#: A constant of at most this many elements is written out.
INLINE = 6


def short_type(fact: Fact) -> str:
    """Format a type and shape like `f32[batch,8,64]`. The result is empty if nothing is known."""
    text = re.sub(r"^(b?f|u|i)(?:loat|int|nt)(?=\d)", r"\1", str(fact))
    if len(text) > 26:
        text = re.sub(r"(?<=[\[,])([^,\]]{5})[^,\]]{2,}", r"\1…", text)
    return "" if text == "?" else clip(text, 34)


def literal(value: Any) -> str:
    """Format an attribute's value or a constant's data. A large constant is shown as its type and shape."""
    if isinstance(value, Tensor):
        return literal(value.array) if value.size <= INLINE else short_type(constant_fact(value))
    if isinstance(value, np.ndarray):
        return literal(value.tolist()) if value.size <= INLINE else f"{value.dtype}{list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value[:16]))}{', …' if len(value) > 16 else ''}]"
    if isinstance(value, int) and value == 2**63 - 1:
        return "int64 max"
    if isinstance(value, bytes):
        return value[:200].decode(errors="replace")
    if isinstance(value, float):
        # Use more digits where rounding would show 0.99999994 as 1.
        text = f"{value:.6g}"
        return f"{value:.8g}" if text.lstrip("-").isdigit() and not value.is_integer() else text
    return " ".join(str(value)[:200].split())


def attribute_text(node: Node, name: str) -> str:
    value = node.attributes[name]
    if name in ("to", "dtype") and isinstance(value, int) and value and value in TensorProto.DataType.values():
        return type_name(value)
    return literal(value)


def input_name(node: Node, index: int) -> str:
    """Return the name that the ONNX specification gives to a node's input, or else its position."""
    names = node.signature.inputs if node.signature else ()
    return names[index] if len(node.inputs) <= len(names) else f"#{index}"


def duration(seconds: float) -> str:
    for unit, name in ((1e-6, "µs"), (1e-3, "ms")):
        if seconds < 999.5 * unit:
            return f"{seconds / unit:.3g} {name}"
    return f"{seconds:,.2f} s"


def share(part: float, whole: float) -> str:
    return "<1%" if 0 < part < whole / 100 else f"{part / (whole or 1):.0%}"
