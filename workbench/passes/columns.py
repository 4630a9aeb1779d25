"""Follows elements of a tensor's last axes back through the nodes that only move them.

Exporters take half of a vector with Slice, Split or Gather, and repeat one with Concat, Tile or Expand, between any
reshapes. Tracking the indices answers for all of those which elements are meant, and whether two sets are equal.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import Array
from workbench.graph.data.sizes import Shape
from workbench.graph.inference.shapes.slices import cuts_of, python_slice
from workbench.graph.nodes import Node, Value
from workbench.passes.reshapes import reshaped
from workbench.rules.terms import Operand, like, op

_MOVES = ("Concat", "Expand", "Gather", "Slice", "Split", "Tile")
#: Operators that may also work on whole rows, such as the Gather of a table's rows at the positions.
_ROW_MOVES = (*_MOVES, "GatherND", "Transpose")
_MAX_DEPTH = 24
_MAX_WIDTH = 1 << 16


@dataclass(frozen=True)
class Columns:
    """The elements `value.reshape(-1, width)[:, picked]`."""

    value: Value
    width: int
    picked: tuple[int, ...]

    @classmethod
    def whole(cls, value: Value, width: int) -> Columns:
        return cls(value, width, tuple(range(width)))

    def among(self, indices: Iterable[int]) -> Columns:
        return Columns(self.value, self.width, tuple(self.picked[index] for index in indices))

    @property
    def axis(self) -> int | None:
        """The axis at which a row starts, if rows are whole axes."""
        shape = self.value.shape or ()
        return next((axis for axis in range(len(shape)) if sizes.product(shape[axis:]) == self.width), None)

    def earlier(self) -> Columns | None:
        """Return the same elements in an input of the producer, if that only moves elements within each row."""
        if node := self.value.source("Identity", *operators.RESHAPES):
            return Columns(node.input, self.width, self.picked)
        axis, node = self.axis, self.value.source(*_MOVES)
        if axis is None or node is None:
            return None
        operands = node.operands if node.op == "Concat" else [node.input]
        rows = [_row(value, axis, self.value) for value in operands]
        moved = _moved(node, self.value, axis, rows) if all(row is not None for row in rows) else None
        if moved is None or moved.size != self.width:
            return None
        sources, picked = np.divmod(moved.ravel()[list(self.picked)], _MAX_WIDTH)
        if len({operands[index] for index in sources}) != 1:
            return None
        return Columns(operands[sources[0]], math.prod(rows[sources[0]] or ()), tuple(picked.tolist()))

    def trail(self) -> Iterator[Columns]:
        """Yield these elements, and then the same ones in each earlier value."""
        current: Columns | None = self
        for _ in range(_MAX_DEPTH):
            if current is None:
                return
            yield current
            current = current.earlier()

    def as_operand(self, rows: Shape) -> Operand:
        """Return the elements as a tensor of shape [*rows, count], or None if that needs a computed Reshape."""
        table = reshaped(self.value, self.value.shape, (*rows, self.width))
        first, count = self.picked[0], len(self.picked)
        if table is None or self.picked == tuple(range(self.width)):
            return table
        for step in (1, 2):
            if self.picked == tuple(range(first, first + count * step, step)):
                return op.Slice(table, starts=[first], ends=[first + count * step], axes=[len(rows)], steps=[step])
        return op.Gather(table, np.array(self.picked, np.int64), axis=len(rows))


def _row(value: Value, axis: int, result: Value) -> tuple[int, ...] | None:
    """Return an operand's static sizes from `axis` on, if those before it are the result's."""
    shape, after = value.shape or (), result.shape or ()
    row = sizes.static(shape[axis:]) if shape[:axis] == after[:axis] and len(shape) > axis else None
    return row if row and 0 < math.prod(row) < _MAX_WIDTH else None


def _moved(node: Node, result: Value, axis: int, rows: list[tuple[int, ...] | None]) -> Array | None:
    """Apply the node to one row of each operand, whose elements are their own indices."""
    arrays = [np.arange(math.prod(row or ())).reshape(row or ()) + i * _MAX_WIDTH for i, row in enumerate(rows)]
    array, shape = arrays[0], sizes.static((result.shape or ())[axis:]) or ()
    if node.op in ("Expand", "Tile"):
        fits = node.input.rank == result.rank
        return np.tile(array, np.array(shape) // array.shape) if fits else None
    if node.op == "Slice":
        for along, start, end, step in cuts_of(node, node.input_facts) or [(-1, None, None, None)]:
            if along < axis or not (isinstance(start, int) and isinstance(end, int) and step in (1, 2)):
                return None
            cut = python_slice(start, end, 2 if step == 2 else 1, array.shape[along - axis])
            array = array[(slice(None),) * (along - axis) + (cut,)]
        return array
    if (along := node.attribute("axis") - axis) < 0:
        return None
    if node.op == "Concat":
        return np.concatenate(arrays, along) if len({a.ndim for a in arrays}) == 1 else None
    if node.op == "Gather":
        indices = node.operands[1].constant
        return None if indices is None else np.asarray(array.take(indices, along, mode="wrap"))
    before = node.outputs[: node.outputs.index(result)]
    start = sum(part.shape[axis + along] if part and part.shape else sizes.unknown("", 0) for part in before)
    return array.take(range(start, start + shape[along]), along) if isinstance(start, int) else None


def in_one_tensor(*parts: Columns) -> list[Columns] | None:
    """Return the parts as columns of the nearest tensor that holds them all, if there is one."""
    others = [{(step.value, step.width): step for step in part.trail()} for part in parts[1:]]
    for step in parts[0].trail():
        if all((step.value, step.width) in trail for trail in others):
            return [step, *(trail[step.value, step.width] for trail in others)]
    return None


def are_equal(a: Columns, b: Columns, sign: int = 1) -> bool:
    """Return True if `sign * a` and b are the same numbers for every input, since they are computed in the same way."""
    return _derivation(a, sign, _MAX_DEPTH) == _derivation(b, 1, _MAX_DEPTH)


def _derivation(columns: Columns, sign: int, depth: int) -> Hashable:
    *_, columns = columns.trail()
    if (data := columns.value.constant) is not None and data.size % columns.width == 0:
        picked = data.reshape(-1, columns.width)[:, columns.picked]
        return columns.value, (
            picked if sign > 0 else np.negative(picked.astype(np.float64)).astype(data.dtype)
        ).tobytes()
    operands = _per_column(columns) if depth > 0 else None
    if operands is None:
        return sign, columns
    if columns.value.source("Neg"):
        return _derivation(operands[0], -sign, depth - 1)
    # A sign goes through the nodes that only move numbers.
    inner = sign if columns.value.source(*_ROW_MOVES) else 1
    return sign * inner, columns.value, *(_derivation(each, inner, depth // len(operands) - 1) for each in operands)


def _per_column(columns: Columns) -> list[Columns] | None:
    """Return the same columns of the producer's operands, if it computes each column from those in the same way."""
    value = columns.value
    node = value.source(*operators.ELEMENTWISE, *_ROW_MOVES, "MatMul")
    if node is None or not value.shape:
        return None
    if node.op in operators.UNARY or node.op == "Cast":
        return [Columns(node.input, columns.width, columns.picked)]
    if value.shape[-1] != columns.width or any(operand.shape is None for operand in node.operands):
        return None
    if node.op in operators.BROADCASTING:
        operands = [operand for operand in node.operands if (operand.shape or (1,))[-1] != 1]
    elif node.op == "MatMul":
        operands = node.operands[1:] if (node.operands[1].rank or 0) > 1 else [value]
    else:
        operands = (node.operands if node.op == "Concat" else [node.input]) if _moves_rows(node) else [value]
    if any(operand is value or (operand.shape or ())[-1:] != (columns.width,) for operand in operands):
        return None
    return [Columns(operand, columns.width, columns.picked) for operand in operands]


def _moves_rows(node: Node) -> bool:
    """Return True if the node leaves the last axis alone, provided that it keeps its size."""
    last = (node.input.rank or 0) - 1
    if node.op == "Slice":
        return all(axis != last for axis, *_ in cuts_of(node, node.input_facts) or [(last, 0, 0, 0)])
    if node.op == "Transpose":
        return last >= 0 and bool(node.attribute("perm")[-1] == last)
    if node.op == "GatherND":
        depth = (node.operands[1].shape or (None,))[-1]
        return isinstance(depth, int) and depth + node.attribute("batch_dims") <= last
    return node.op in ("Expand", "Tile") or bool(node.attribute("axis") != last)


def computed_alone(columns: Columns, rows: Shape, depth: int = 6) -> Operand:
    """Return the elements as a tensor of shape [*rows, count], computed without the other columns where possible."""
    return _without_others(columns, rows, depth) or columns.as_operand(rows)


def _without_others(columns: Columns, rows: Shape, depth: int) -> Operand:
    for step in columns.trail():
        if step.picked == tuple(range(step.width)):
            return step.as_operand(rows)
    node = step.value.source(*operators.UNARY, "Cast", "Mul") if depth else None
    data = [operand for operand in node.operands if operand.scalar is None or operand.rank] if node else []
    if node is None or len(data) != 1 or data[0].shape != step.value.shape:
        return None
    inner = _without_others(Columns(data[0], step.width, step.picked), rows, depth - 1)
    return inner and like(node, *(inner if operand is data[0] else operand for operand in node.inputs))
