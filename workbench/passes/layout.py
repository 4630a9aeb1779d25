"""Transposes: composing them, and finding the layout in which a stretch of graph needs the fewest."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.graph import operators, sizes
from workbench.graph.nodes import Node, Value
from workbench.passes.shapes import reshaped
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Operand, Term, like, op
from workbench.rules.visit import Answer, Remote, visit

_ELEMENTWISE = operators.UNARY | operators.BROADCASTING | {"Cast", "Identity", "PRelu"}
_MAX_REGION = 500
_MAX_CHAIN = 6


def transposed(value: Operand, perm: Sequence[int]) -> Operand:
    return value if list(perm) == sorted(perm) else op.Transpose(value, perm=[int(axis) for axis in perm])


@rule
def merge_transposes(x: Term, first: Term, second: Term) -> Rewrite:
    """Make one Transpose, or none, of two in a row.

    Axis i of the result is axis `first[second[i]]` of x. Without `perm` a Transpose reverses all axes, so the rank
    must then be known.
    """

    def known(first: Sequence[int] | None, second: Sequence[int] | None) -> bool | None:
        """Two permutations that are known."""
        return None if first is None or second is None else len(first) == len(second)

    return Rewrite(
        find=op.Transpose(op.Transpose(x, perm=first).shared(), perm=second),
        where=known,
        replace=lambda x, first, second: transposed(x, [first[axis] for axis in second]),
        exact=True,
    )


def _regrouped(order: list[int], source: sizes.Shape, shape: sizes.Shape) -> list[list[int]] | None:
    """The source's axes that each axis of `shape` is made of, unless one of them is split."""
    groups: list[list[int]] = []
    rest = list(order)
    for size in shape:
        groups.append([])
        while sizes.product(source[axis] for axis in groups[-1]) != size:
            if not rest:
                return None
            groups[-1].append(rest.pop(0))
    return None if rest else groups


def _shortcut(chain: Sequence[Node]) -> tuple[Operand, int] | None:
    """What a chain of Transposes and reshapes comes to, and how many nodes that takes."""
    x, result = chain[0].input, chain[-1].output.shape
    source = x.shape
    if source is None or result is None or 0 in source:
        return None
    order = [axis for axis, size in enumerate(source) if size != 1]
    for node in chain:
        if node.op == "Transpose":
            groups = _regrouped(order, source, node.input.shape) if node.input.shape is not None else None
            if groups is None:
                return None
            order = [axis for index in node.attribute("perm") for axis in groups[index]]
    # Axes of size 1 may go anywhere: where the result has as many, straight to their places.
    ones = [axis for axis, size in enumerate(source) if size == 1]
    if (
        order != sorted(order)
        and len(result) == len(source)
        and [n for n in result if n != 1] == [source[a] for a in order]
    ):
        return transposed(x, [(ones if size == 1 else order).pop(0) for size in result]), 1
    perm = [axis if source[axis] == 1 else order.pop(0) for axis in range(len(source))]
    moved = transposed(x, perm)
    final = reshaped(moved, tuple(source[axis] for axis in perm), result)
    return None if final is None else (final, (moved is not x) + (final is not moved))


@visit("Transpose", *operators.RESHAPES)
def merge_layout(node: Node) -> Answer:
    """Shorten a chain of Transposes and reshapes to at most one of each.

    It follows where each axis goes, so it applies where reshapes only join axes, part them again, or add and drop
    axes of size 1. A Transpose that moves only such axes is a reshape.
    """
    chain = [node]
    while len(chain) < _MAX_CHAIN and (above := chain[0].input.source("Transpose", *operators.RESHAPES)):
        if above.output.uses > 1 or above.graph is not node.graph:
            break
        chain.insert(0, above)
    for start in range(len(chain) - 1) if not node.output.fact.fixed else ():
        part = chain[start:]
        if any(link.op == "Transpose" for link in part) and (found := _shortcut(part)) and found[1] < len(part):
            return found[0]
    return None


@visit("Squeeze", "Transpose")
def move_transpose(node: Node) -> Answer:
    """Move a Transpose past a Squeeze or Unsqueeze, to the side with fewer axes, when elementwise operators are there.

    That brings together the Transposes that TensorFlow exports put around one-dimensional convolutions.
    """
    first = node.input.source("Transpose" if node.op == "Squeeze" else "Unsqueeze")
    if first is None or node.input.uses > 1 or node.output.fact.fixed:
        return None
    shaper, transpose = (node, first) if node.op == "Squeeze" else (first, node)
    neighbours = node.output.readers if node.op == "Squeeze" else list(filter(None, [first.input.producer]))
    axes, perm = shaper.attribute("axes"), transpose.attribute("perm")
    if not any(other.op in _ELEMENTWISE or other.op == "Transpose" for other in neighbours):
        return None
    if not isinstance(axes, tuple) or not axes or perm is None or min(axes) < 0:
        return None
    dropped = [perm[axis] for axis in axes] if node.op == "Squeeze" else axes
    short = np.argsort(np.argsort([axis for axis in perm if axis not in dropped])).tolist()
    if node.op == "Squeeze":
        return transposed(op.Squeeze(first.input, axes=sorted(dropped)), short)
    return op.Unsqueeze(transposed(first.input, short), axes=sorted(perm.index(axis) for axis in axes))


class _Region:
    """The elementwise nodes connected to a Transpose's result, which could as well work in the layout before it."""

    def __init__(self, start: Node, perm: tuple[int, ...]) -> None:
        self.perm, self.back, self.graph = perm, tuple(np.argsort(perm).tolist()), start.graph
        self.start = start
        self.nodes: set[Node] = set()
        #: The Transposes that lead into it.
        self.entries: set[Node] = set()

    def grow(self) -> bool:
        """Collect the nodes. False where there are none, or where an earlier Transpose stands for the region."""
        values = {self.start.output}
        for value in (todo := [self.start.output]):
            producer, near = value.producer, []
            if producer and self._enters(producer):
                if producer.position < self.start.position:
                    return False
                self.entries.add(producer)
                near = value.readers
            elif producer and (producer in self.nodes or self._admits(producer)):
                near = [producer, *value.readers]
            for node in near:
                if node not in self.nodes and len(self.nodes) < _MAX_REGION and self._admits(node):
                    self.nodes.add(node)
                    new = [v for v in (*self._data(node), node.output) if v not in values and not self._is_free(v)]
                    values.update(new)
                    todo += dict.fromkeys(new)
        return bool(self.nodes)

    def _enters(self, node: Node) -> bool:
        return node.op == "Transpose" and node.graph is self.graph and node.attribute("perm") == self.perm

    @staticmethod
    def _data(node: Node) -> list[Value]:
        return node.operands[:1] if node.op in ("Pad", "Clip") else node.operands

    def _is_free(self, value: Value) -> bool:
        """Whether it costs no node to have it in the other layout."""
        return value.is_constant or (value.shape is not None and all(size == 1 for size in value.shape))

    def _admits(self, node: Node) -> bool:
        pads = node.op == "Pad" and isinstance(node.attribute("pads"), tuple) and node.operand("axes") is None
        if (
            node.graph is not self.graph
            or not (node.op in _ELEMENTWISE or node.op == "Concat" or pads)
            or not node.results
        ):
            return False
        rank = len(self.perm)
        return (
            node.output.rank == rank
            and not self._is_free(node.output)
            and all(v.rank == rank or self._is_free(v) for v in self._data(node))
        )

    def _flipped(self, value: Value, done: dict[Value, Operand]) -> Operand:
        if value not in done:
            if value.producer in self.entries:
                done[value] = value.producer.input
            elif value.shape is not None and all(size == 1 for size in value.shape):
                done[value] = value
            elif (data := value.constant) is not None:
                done[value] = data.reshape((1,) * (len(self.perm) - data.ndim) + data.shape).transpose(self.back)
            else:
                done[value] = transposed(value, self.back)
        return done[value]

    def _exit(self, reader: Node, inner: Operand) -> tuple[Operand, int] | None:
        """A reader's result straight from the other layout, and how many Transposes that saves."""
        if reader.graph is not self.graph:
            return None
        if reader.op == "Transpose" and reader not in self.entries:
            result = transposed(inner, [self.perm[axis] for axis in reader.attribute("perm")])
            return result, result is inner
        axes = (
            reader.attribute("axes") if reader.op in operators.REDUCTIONS and not reader.attribute("keepdims") else None
        )
        if isinstance(axes, tuple) and axes:
            kept = [self.perm[axis] for axis in range(len(self.perm)) if axis not in axes]
            return (
                (like(reader, inner, axes=sorted(self.perm[axis] for axis in axes)), 0)
                if kept == sorted(kept)
                else None
            )
        return None

    def rewrite(self) -> tuple[dict[Value, Operand], int]:
        """The replacements, and how many Transposes fewer they leave."""
        done: dict[Value, Operand] = {}
        replacements: dict[Value, Operand] = {}
        inside = self.nodes | self.entries
        foreign = {v for node in self.nodes for v in self._data(node) if v.producer not in inside}
        saved = sum(not e.output.is_output and set(e.output.readers) <= self.nodes for e in self.entries)
        saved -= sum(not self._is_free(value) for value in foreign)
        for node in sorted(self.nodes, key=lambda node: node.position):
            settings = {}
            if node.op == "Concat":
                settings = {"axis": self.perm[node.attribute("axis")]}
            elif node.op == "Pad":
                settings = {"pads": np.reshape(node.attribute("pads"), (2, -1))[:, self.back].ravel().tolist()}
            inner = done[node.output] = like(
                node, *(self._flipped(value, done) for value in self._data(node)), **settings
            )
            exits = {reader: self._exit(reader, inner) for reader in node.output.readers if reader not in self.nodes}
            if node.output.is_output or None in exits.values():
                replacements[node.output], saved = transposed(inner, self.perm), saved - 1
            for reader, found in exits.items():
                if found:
                    replacements[reader.output], saved = found[0], saved + found[1]
        return replacements, saved


@visit("Transpose")
def sink_transposes(node: Node) -> Answer:
    """Sink Transposes through a connected stretch of elementwise operators, where that leaves fewer of them.

    The stretch then works in the layout from before the Transposes, with its constants transposed to match. This
    cancels the NHWC pairs of TensorFlow exports. Concat and Pad go along, and a reduction can take up the rest.
    """
    perm = node.attribute("perm")
    if perm is None or node.output.fact.fixed or node.output.rank != len(perm):
        return None
    region = _Region(node, perm)
    if not region.grow():
        return None
    replacements, saved = region.rewrite()
    if saved <= 0 or not replacements:
        found = f"{-saved} more" if saved else "as many"
        return Remote([Blocker(Kind.GUARD, node, "fewer Transposes in the other layout", found)])
    return replacements
