"""Works out the layout of a matched rotary embedding, and builds the operator with the tables that it takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.graph.data import sizes
from workbench.graph.data.facts import show
from workbench.graph.data.sizes import Shape
from workbench.graph.nodes import Value
from workbench.graph.operands import maker
from workbench.passes.columns import Columns, are_equal, computed_alone, in_one_tensor
from workbench.passes.reshapes import reshaped
from workbench.passes.size_lists import sizes_of
from workbench.rules.blockers import Blocked, Blocker, Kind
from workbench.rules.terms import Operand, op


@dataclass(frozen=True)
class Rotation:
    """What the rule `rotary` has matched. `x` is None where the four products are written out."""

    pair: Value
    x: Value | None
    a: Value
    b: Value
    cos: Value
    sin: Value
    rest: Value | None
    flat: Value | None
    root: Value
    #: Set where the pairs are only swapped, and the sine table has the minus sign.
    swap: Value | None

    @classmethod
    def among(cls, pair: Value, matched: Mapping[str, Any], **more: Value) -> Rotation:
        given = {**matched, **more}
        return cls(
            pair, given.get("x"), *(given[name] for name in ("a", "b", "cos", "sin", "rest", "flat", "root", "swap"))
        )

    @property
    def swapped(self) -> Rotation:
        """The same nodes, with the tables read as the data and the data as the tables."""
        if self.x:
            return replace(self, x=self.cos, cos=self.x)
        return replace(self, a=self.cos, b=self.sin, cos=self.a, sin=self.b)

    @property
    def data(self) -> Value:
        """The value that the tables are multiplied with."""
        return self.x or self.a

    @cached_property
    def rows(self) -> Shape:
        """The sizes of the axes before a head's elements: batch, heads and positions, in some order."""
        shape = self.data.shape or ()
        return shape[:-2] if self.x is None and shape[-1:] == (1,) and len(shape) > 3 else shape[:-1]

    @cached_property
    def half(self) -> int:
        """The number of pairs in a head, or 0 if that is not known."""
        size = sizes.product((self.data.shape or (0,))[len(self.rows) :])
        return 0 if not isinstance(size, int) or (self.x and size % 2) else size // (2 if self.x else 1)

    @cached_property
    def _runs(self) -> list[sizes.Dim]:
        """How many elements the Concat takes from each of its operands in turn."""
        node = maker(self.pair)
        return [sizes.product((part.shape or (0,))[node.attribute("axis") :]) for part in node.operands]

    @property
    def is_interleaved(self) -> bool:
        return self._runs[0] != self.half

    @cached_property
    def is_known(self) -> bool:
        """Whether the pairs are halves or neighbours, and the result has the rows of the data."""
        runs, count, shape = self._runs, len(self.rows), self.root.shape
        widest = sizes.broadcast(self.data.shape, self.cos.shape, self.sin.shape)
        if not (self.half and count in (2, 3) and shape and widest) or shape[:count] != widest[:count]:
            return False
        if runs[0] != runs[1] or runs[0] not in ((self.half,) if runs[2:] else (1, self.half)):
            return False
        if self.x is not None:
            return (self.flat or self.pair).shape == self.x.shape and isinstance(shape[-1], int)
        is_joined = self.rest is None or (len(shape) == count + 1 and isinstance(shape[-1], int))
        return self.a.shape == self.b.shape and is_joined

    def _places(self) -> tuple[range, range]:
        """Return where the first and the second elements of the pairs are in a head."""
        width = 2 * self.half
        return (
            (range(0, width, 2), range(1, width, 2))
            if self.is_interleaved
            else (range(self.half), range(self.half, width))
        )

    def head(self) -> Columns | None:
        """Return the elements that the operator is given, if a, b, x and the rest are the right parts of one tensor."""
        if not self.is_known:
            return None
        left = sizes.product((self.root.shape or ())[len(self.rows) :]) - 2 * self.half
        if not isinstance(left, int) or left < 0 or (self.rest and not left):
            return None
        parts = (self.a, self.half), (self.b, self.half), (self.rest, left), (self.x, 2 * self.half)
        found = in_one_tensor(*(Columns.whole(value, width) for value, width in parts if value))
        if found is None:
            return None
        order = np.empty(2 * self.half, np.int64)
        for places, part in zip(self._places(), found):
            order[places] = part.picked
        turned = tuple(order.tolist())
        if self.x and found[-1].picked != turned:
            return None
        if self.x and not self.rest:
            return Columns.whole(self.x, 2 * self.half)
        return Columns(found[0].value, found[0].width, turned + (found[2].picked if self.rest else ()))

    def _table_rows(self, table: Value) -> Shape:
        return sizes.padded(table.shape or (), self.data.rank or 0)[: len(self.rows)]

    @property
    def _head_axis(self) -> int | None:
        """The axis along which both tables are repeated, if the data has four."""
        axes = (1, 2) if len(self.rows) == 3 else ()
        return next((axis for axis in axes if all(self._table_rows(t)[axis] == 1 for t in (self.cos, self.sin))), None)

    def fits(self, table: Value) -> bool:
        shape, count = self.data.shape or (), len(self.rows)
        if (
            not sizes.spreads_over(table.shape, shape)
            or sizes.padded(table.shape or (), len(shape))[count:] != shape[count:]
        ):
            return False
        return count == 2 or self._head_axis == 1 or (self._head_axis == 2 and isinstance(self.rows[2], int))

    def _angles(self, table: Value, which: int = 0) -> Columns:
        if self.x is None:
            return Columns.whole(table, self.half)
        return Columns.whole(table, 2 * self.half).among(self._places()[which])

    def has_one_number_per_pair(self, table: Value) -> bool:
        sign = -1 if self.swap and table is self.sin else 1
        return self.x is None or are_equal(self._angles(table, 0), self._angles(table, 1), sign)

    def _without_heads(self, rows: Shape) -> Shape:
        return tuple(size for axis, size in enumerate(rows) if axis != self._head_axis)

    def _table(self, table: Value, batch: sizes.Dim) -> Operand:
        """Return the table as [batch, positions, pairs], since the operator broadcasts neither axis."""
        own, wanted = self._without_heads(self._table_rows(table)), (batch, self._without_heads(self.rows)[1])
        narrow = self._built(computed_alone(self._angles(table, 1 if self.swap else 0), own), table)
        return narrow if own == wanted else op.Expand(narrow, sizes_of((*wanted, 1), self.data))

    def _built(self, operand: Operand, value: Value) -> Operand:
        if operand is None:
            expected = "a shape that a Reshape with a constant target can regroup"
            raise Blocked(Blocker(Kind.SHAPE, value.producer or self.pair.producer, expected, show(value.shape), value))
        return operand

    def fused(self, backward: bool, contributed: bool) -> Operand:
        """Return the standard operator, or the one that onnxruntime contributes, between the Reshapes that it needs."""
        head = self.head()
        if head is None:
            raise ValueError("the pairs are not known")
        width, (batch, length) = len(head.picked), self._without_heads(self.rows)
        split = given = (*self.rows, width)
        settings: dict[str, Any] = {"interleaved": 1} if self.is_interleaved else {}
        if self._head_axis != 1:
            # With three axes the operator splits the heads itself.
            heads = self.rows[2] if self._head_axis else 1
            given, settings["num_heads"] = (batch, length, heads * width), heads
        if self.rest:
            settings["rotary_embedding_dim"] = 2 * self.half
        x = self._built(reshaped(self._built(head.as_operand(self.rows), head.value), split, given), self.data)
        is_shared = contributed and all(self._table_rows(table)[0] == 1 for table in (self.cos, self.sin))
        cos, sin = (self._table(table, 1 if is_shared else batch) for table in (self.cos, self.sin))
        sin = op.Neg(sin) if backward else sin
        if contributed:
            tables = (op.Flatten(table, axis=2) for table in (cos, sin))
            heads_given = {"num_heads": self.rows[1]} if self._head_axis == 1 and self.rest else {}
            y = op["com.microsoft"].RotaryEmbedding(x, self._positions(is_shared), *tables, **settings, **heads_given)
        else:
            y = op.RotaryEmbedding(x, cos, sin, **settings)
        return self._built(reshaped(y, given, (*self.rows, *(self.root.shape or ())[len(self.rows) :])), self.root)

    def _positions(self, is_shared: bool) -> Operand:
        """Return the row of the flattened tables for each position. One number stands for the first of a range."""
        if is_shared:
            return np.zeros(1, np.int64)
        both = self._without_heads(self.rows)
        shape = sizes_of(both, self.data)
        return op.Reshape(op.Range(np.array(0), op.ReduceProd(shape, keepdims=0), np.array(1)), shape)
