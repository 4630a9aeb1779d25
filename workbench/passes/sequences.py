"""Passes that replace ONNX sequences, which PyTorch exports for lists of tensors, by plain tensors."""

from __future__ import annotations

import numpy as np

from workbench.graph.data import sizes
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.passes.splits import split
from workbench.rules.blockers import Blocker, Kind, collect_blockers, escape, not_constant
from workbench.rules.replacement import Replacements
from workbench.rules.terms import Operand, op
from workbench.rules.visit import Answer, visit


def _position(reader: Node) -> int | Blocker:
    index = reader.operands[1]
    if index.fact.content and isinstance(position := index.fact.content[0], int):
        return position
    return not_constant(reader, index, "a constant position")


def _lengths(node: Node) -> Value | list[int] | None:
    """The length of each part of a SplitToSequence, if their number is known."""
    lengths, shape = node.operand("split"), node.input.shape
    if lengths and lengths.rank == 1 and sizes.static(lengths.shape):
        return lengths if lengths.constant is None else lengths.constant.tolist()
    size = shape[node.attribute("axis")] if shape else None
    step = lengths.scalar if lengths else 1
    if not isinstance(size, int) or not isinstance(step, int) or step <= 0:
        return None
    return [min(step, size - start) for start in range(0, size, step)]


def _part(node: Node, position: int) -> Operand:
    """One part of a SplitToSequence into an unknown number of equal ones."""
    lengths, axis = node.operand("split"), node.attribute("axis")
    if lengths is None and not node.attribute("keepdims"):
        return op.Gather(node.input, np.array(position, np.int64), axis=axis)
    step = 1 if lengths is None else lengths.scalar if lengths.rank == 0 else None
    if step is None or position < 0:
        return None
    return op.Slice(node.input, starts=[position * step], ends=[(position + 1) * step], axes=[axis])


@visit("SplitToSequence", exact=True)
def split_sequence(node: Node) -> Answer:
    """Replace a SplitToSequence, and the SequenceAt nodes that pick its parts, by one Split.

    Both cut the tensor at the same places. If the number of parts is unknown, each part becomes a Slice or a Gather.
    The pass holds back if a position is computed, or if any other node uses the sequence. It is a visitor because it
    replaces every reader of the sequence, however many there are.
    """
    readers = [reader for reader in node.output.readers if reader.op == "SequenceAt"]
    found = [_position(reader) for reader in readers]
    if blockers := collect_blockers(
        escape(node.output, readers), *(item for item in found if isinstance(item, Blocker))
    ):
        return blockers
    if (given := node.operand("split")) and given.rank != 1 and not node.attribute("keepdims"):
        # The specification ignores keepdims here, and onnxruntime does not.
        return Blocker(Kind.ATTRIBUTE, node, "keepdims=1 where `split` is a single length", "keepdims=0")
    wanted = {reader.output: position for reader, position in zip(readers, found) if isinstance(position, int)}
    lengths = _lengths(node)
    squeezes = given is None and not node.attribute("keepdims")
    if lengths is not None and not squeezes and all(reader.graph is node.graph for reader in readers):
        count = len(lengths) if isinstance(lengths, list) else (sizes.static(lengths.shape) or (0,))[0]
        parts = {position % count: value for value, position in wanted.items() if -count <= position < count}
        if parts and len(parts) == len(wanted):
            return split(node.input, node.attribute("axis"), lengths, [parts.get(index) for index in range(count)])
    each: Replacements = {value: _part(node, position) for value, position in wanted.items()}
    if any(part is None for part in each.values()):
        return Blocker(Kind.SHAPE, node, "parts whose places are known", show(node.input.shape), node.input)
    return each or None


def _items(sequence: Value) -> list[Value] | None:
    """The tensors in a sequence that is built by listing and appending them."""
    appended: list[Value] = []
    while (node := sequence.source("SequenceInsert")) and node.operand("position") is None:
        appended.append(node.operands[1])
        sequence = node.input
    start = sequence.source("SequenceConstruct", "SequenceEmpty")
    return start.operands + appended[::-1] if start else None


@visit("SequenceAt", "ConcatFromSequence", exact=True)
def open_sequence(node: Node) -> Answer:
    """Read tensors directly instead of through a sequence that was built from them.

    A sequence returns its tensors unchanged. The pass holds back if a position is computed, and for stacking along a
    new axis, which would take more nodes. It is a visitor because it collects a tensor from each of any number of
    nodes.
    """
    items = _items(node.input)
    if not items:
        return None
    if node.op == "ConcatFromSequence":
        if node.attribute("new_axis"):
            return Blocker(Kind.ATTRIBUTE, node, "new_axis=0", "new_axis=1")
        return op.Concat(*items, axis=node.attribute("axis"))
    position = _position(node)
    if isinstance(position, Blocker):
        return position
    return items[position] if -len(items) <= position < len(items) else None
