"""The rule that moves quantised data as integers, without a detour through floats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from workbench.graph import operators
from workbench.graph.data.dtypes import Array, numpy_type, type_name
from workbench.graph.nodes import UNKNOWN, Node, Value
from workbench.graph.operands import maker
from workbench.rules.blockers import Blocker, Kind, computed_settings
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Operand, Term, like, op

#: Operators whose result consists of elements of their first input, or for Pad also of its fill value.
_MOVING = operators.RESHAPES | {"DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "MaxPool", "Pad"}
_MOVING |= {"Slice", "SpaceToDepth", "Tile", "Transpose"}
_INTEGERS = (TensorProto.UINT8, TensorProto.INT8, TensorProto.UINT16, TensorProto.INT16)
#: Between these scales float32 holds every step of a 16-bit integer, so quantising gives back what was dequantised.
_SCALES = (1e-30, 1e30)


class _Grid(NamedTuple):
    """The numbers that a QuantizeLinear or DequantizeLinear maps its integers to."""

    element: int
    scale: float
    zero: int

    def __str__(self) -> str:
        return f"{type_name(self.element)} with scale {self.scale:.9g} and zero point {self.zero}"

    def nearest(self, number: float) -> Array:
        """Return the integer that QuantizeLinear makes of a number."""
        dtype = numpy_type(self.element)
        with np.errstate(all="ignore"):
            steps = np.rint(np.float32(number) / np.float32(self.scale))
        return np.array(np.clip(float(steps) + self.zero, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def _grid(node: Node) -> _Grid | Blocker:
    integers, floats = (node.output, node.input) if node.op == "QuantizeLinear" else (node.input, node.output)
    scale, zero = node.operands[1].scalar, 0 if (point := node.operand(2)) is None else point.scalar
    if scale is None or zero is None:
        return Blocker(Kind.GUARD, node, "one constant scale and zero point for the whole tensor", "others")
    is_float32 = floats.element == node.operands[1].element == TensorProto.FLOAT
    if (
        integers.element not in _INTEGERS
        or not is_float32
        or node.attribute("precision") not in (None, 0, floats.element)
    ):
        found = f"{type_name(integers.element)} and {type_name(floats.element)}"
        return Blocker(Kind.DTYPE, node, "integers of 8 or 16 bits, and arithmetic in float32", found)
    if not _SCALES[0] < scale < _SCALES[1]:
        return Blocker(Kind.CONSTANT, node, "a positive scale of ordinary size", f"{scale:.9g}")
    return _Grid(integers.element, scale, int(zero))


def _sources(source: Node | None, pieces: Sequence[Value] | None) -> list[Node]:
    """Return the DequantizeLinear nodes of a match."""
    return [source] if source else [maker(piece) for piece in pieces or ()]


def same_grid(source: Node, pieces: Sequence[Value] | None, root: Node) -> Blocker | bool:
    sources = _sources(source, pieces)
    wanted, *found = map(_grid, (root, *sources))
    if blocker := next((grid for grid in (wanted, *found) if isinstance(grid, Blocker)), None):
        return blocker
    odd = ((node, grid) for node, grid in zip(sources, found) if grid != wanted)
    return next((Blocker(Kind.CONSTANT, node, str(wanted), str(grid)) for node, grid in odd), True)


def keeps_int8_pairs(source: Node, pieces: Sequence[Value] | None, root: Node) -> Blocker | bool:
    """On x86 onnxruntime fuses an int8 operator only if each QuantizeLinear around it meets its DequantizeLinear."""
    if root.output.element != TensorProto.INT8:
        return True
    firsts = (node.input.source("QuantizeLinear") for node in _sources(source, pieces))
    before = [first.input.producer for first in firsts if first]
    after = [n for last in root.output.readers if last.op == "DequantizeLinear" for n in last.output.readers]
    if neighbour := next(filter(None, (*before, *after)), None):
        found = f"an int8 pair that onnxruntime may need in order to fuse the {neighbour.op} {neighbour.label}"
        return Blocker(Kind.GUARD, root, "pairs that can be parted", found)
    return True


def _on_integers(node: Node, data: Operand, grid: _Grid) -> Term | Blocker:
    if node.op != "Pad" or node.attribute("mode") != "constant":
        return like(node, data, **({"constant_value": None} if node.op == "Pad" else {}))
    fill = node.attribute("constant_value" if node.operands[1:] else "value")
    if fill is UNKNOWN:
        return computed_settings(node, "constant_value")[0]
    if np.isnan(number := float(np.ravel(fill or 0)[0])):
        return Blocker(Kind.CONSTANT, node, "a fill value that is a number", "nan")
    return like(node, data, constant_value=grid.nearest(number))


@rule
def move_quantised(x: Term, pieces: Term) -> list[Rewrite]:
    """Move the integers themselves where data is only moved between a DequantizeLinear and a QuantizeLinear.

    With one scale and zero point, quantising gives back the integer that was dequantised. Reshape, Transpose, Slice,
    Gather, Concat and their like only pick elements, MaxPool picks the largest, and a Pad's fill value is quantised
    beforehand. The rule holds back if the two nodes differ in scale, zero point or type, or have one for each channel.
    It also holds back between the int8 pairs of other operators, which onnxruntime would then leave in float.
    """

    def moved(x: Value, run: Sequence[Node], root: Node) -> Operand | Blocker:
        grid = _grid(root)
        data: Operand = x
        assert isinstance(grid, _Grid)
        for node in run:
            if isinstance(result := _on_integers(node, data, grid), Blocker):
                return result
            data = result
        return data

    def joined(concat: Node, pieces: Sequence[Value]) -> Term:
        return like(concat, *(maker(piece).input for piece in pieces))

    dequantised = op.DequantizeLinear(x, ...).shared().named("source")
    run = op.one_of(*_MOVING, called="move").repeated(dequantised, ...).named("run")
    concat = op.Concat(*pieces).where(lambda y, pieces: all(piece.source("DequantizeLinear") for piece in pieces))
    return [
        Rewrite(op.QuantizeLinear(run, ...), moved, where=[same_grid, keeps_int8_pairs], exact=True),
        Rewrite(
            op.QuantizeLinear(concat.named("concat"), ...), joined, where=[same_grid, keeps_int8_pairs], exact=True
        ),
    ]
