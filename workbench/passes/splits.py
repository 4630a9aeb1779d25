"""Passes that merge Slices into a Split, and remove a Split whose parts are concatenated again."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from workbench.graph.inference.shapes.slices import python_slice
from workbench.graph.nodes import UNKNOWN, Node, Value
from workbench.graph.operands import maker
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.replacement import Replacements
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Operand, Term, op
from workbench.rules.visit import Answer, Remote, visit


def split(x: Value, axis: int, lengths: Value | list[int], parts: Sequence[Value | None]) -> Replacements:
    """A Split that defines these values. None stands for a part that nothing reads."""
    narrow = isinstance(lengths, Value) and lengths.element != TensorProto.INT64
    given: Operand | list[int] = op.Cast(lengths, to=TensorProto.INT64) if narrow else lengths
    return {tuple(parts): op.Split(x, axis=axis, split=given)}


def _span(node: Node, x: Value) -> tuple[int, range] | None:
    """Return the axis and the indices, if the node is a Slice of one contiguous range of a static axis of x."""
    if node.op != "Slice" or node.input is not x or x.shape is None:
        return None
    starts, ends, axes, steps = found = [node.attribute(name) for name in ("starts", "ends", "axes", "steps")]
    if UNKNOWN in found or len(starts) != 1 or steps not in (None, (1,)):
        return None
    axis = axes[0] if axes else 0
    if not 0 <= axis < len(x.shape) or not isinstance(size := x.shape[axis], int):
        return None
    indices = range(size)[python_slice(starts[0], ends[0], 1, size)]
    return (axis, indices) if indices else None


@visit("Slice", exact=True)
def slices_to_split(node: Node) -> Answer:
    """Merge the Slices that cut one axis of a tensor into parts into one Split.

    The pass holds back unless the axis has a static size and the parts cover it without gaps or overlaps, as a Split's
    do. Slices of a DequantizeLinear stay, because runtimes run each of them on the quantised data. It is a visitor
    because it replaces any number of a value's readers.
    """
    x = node.input
    own = _span(node, x)
    # Inference follows the elements of a shape through Slice, and would lose them in a Split.
    if own is None or own[1].start or x.uses < 2 or x.fact.fixed or x.fact.content or x.source("DequantizeLinear"):
        return None
    axis, size = own[0], (x.shape or ())[own[0]]
    starting: dict[int, tuple[range, Node]] = {}
    for reader in x.readers:
        if reader.graph is node.graph and (span := _span(reader, x)) and span[0] == axis:
            starting.setdefault(span[1].start, (span[1], reader))
    parts = [(own[1], node)]
    while (end := parts[-1][0].stop) in starting:
        parts.append(starting[end])
    if end != size:
        return Remote([Blocker(Kind.GUARD, node, f"Slices that cover axis {axis}", f"none that starts at {end}")])
    return split(x, axis, [len(span) for span, _ in parts], [part.output for _, part in parts]) if parts[1:] else None


@rule
def split_concat(x: Term, axis: Term) -> Rewrite:
    """Remove a Concat that puts all the parts of a Split together again, in order and along the same axis.

    Each element comes back to its place. It holds back where a part is missing, repeated or moved.
    """

    def all_in_order(first: Node, root: Node) -> Blocker | bool:
        return first.outputs == root.inputs or Blocker(Kind.WIRING, None, f"every part of {first.label}", "others")

    first = op.Split(x, ..., axis=axis)[0].shared().named("first")
    joined = op.Concat(..., first, ..., axis=axis).where(
        lambda y, first: all(v.producer is maker(first) for v in maker(y).operands)
    )
    return Rewrite(find=joined, where=all_in_order, replace=x, exact=True)
