"""Finds the constants that a region changes and reads only in part, such as an embedding table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from workbench.check import flow
from workbench.check.regions.sides import Side
from workbench.check.regions.trial import Table
from workbench.graph.data.dtypes import NATIVE, Array
from workbench.graph.data.tensors import Tensor
from workbench.graph.nodes import Node, Value

#: Tables are compared this many elements at a time, so that no copy of a whole one is made in float64.
_CHUNK = 2**20


def changed_tables(old: Side, new: Side, names: Mapping[Value, str], relative: float) -> Iterator[Table]:
    """`names` has the old side's name for each of its constants, and for each input that the new side reads too."""
    readers = [node for node in old.nodes if node.op in flow.SELECTING and _reads_part_of_constant(node)]
    theirs = [fact.tensor for fact in new.inputs.values() if fact.tensor]
    for node in readers:
        table, tensor = node.input, node.input.raw_fact.tensor
        alike = [other for other in theirs if tensor and (other.element, other.shape) == (tensor.element, tensor.shape)]
        if tensor and any(other is tensor or other.identity == tensor.identity for other in alike):
            continue
        axis = node.attribute("axis") if node.op in ("Gather", "GatherElements") else 0
        changes = (_largest_changes(tensor, other, axis) for other in alike if tensor and tensor.element in NATIVE)
        change = min(changes, key=np.count_nonzero, default=None)
        indices = (value for value in old.variables if value in names and value.raw_fact.content is None)
        picker = next((value for value in indices if node in flow.indexed_by(value)), None)
        length = (table.raw_fact.shape or ())[axis]
        if picker is not None and isinstance(length, int):
            rows = np.arange(length) if change is None else np.argsort(-change, kind="stable")
            rows = rows if change is None else rows[: np.count_nonzero(change)]
            yield Table(table.name, rows.tolist(), names[picker])
        elif change is not None and tensor and table in names and change.max() > relative:
            other = min(alike, key=lambda other: np.count_nonzero(_largest_changes(tensor, other, axis)))
            row = int(change.argmax())
            gaps = _gaps(tensor.array.take([row], axis), other.array.take([row], axis))
            element = [int(index) for index in np.unravel_index(gaps.argmax(), gaps.shape)]
            element[axis] = row
            yield Table(table.name, sorted(set(element), reverse=True), "", names[table], tuple(element))


def _reads_part_of_constant(node: Node) -> bool:
    fact = node.input.raw_fact
    return fact.fixed and bool(fact.shape) and not all(value.raw_fact.fixed for value in node.operands[1:])


def _gaps(old: Array, new: Array) -> Array:
    """Return how much each element changed, as a share of the size of both and of the typical element."""
    with np.errstate(all="ignore"):
        a, b = old.astype(np.float64), new.astype(np.float64)
        typical = np.abs(a[np.isfinite(a)]).sum() / max(a.size, 1)
        gaps: Array = np.nan_to_num(np.abs(a - b) / (np.abs(a) + np.abs(b) + typical), nan=1.0)
    return np.where((a == b) | ((a != a) & (b != b)), 0, gaps)


def _largest_changes(old: Tensor, new: Tensor, axis: int) -> Array:
    """Return for each row the largest relative change in it."""
    a, b = (np.moveaxis(tensor.array, axis, 0) for tensor in (old, new))
    step = max(_CHUNK * len(a) // max(a.size, 1), 1)
    parts = (_gaps(a[start : start + step], b[start : start + step]) for start in range(0, len(a), step))
    return np.concatenate([[], *(part.reshape(len(part), -1).max(axis=1, initial=0) for part in parts)])
