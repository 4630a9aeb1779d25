"""A pass that moves Transposes through a group of elementwise nodes, so that they cancel."""

from __future__ import annotations

from functools import cache

import numpy as np

from workbench.graph import operators
from workbench.graph.nodes import Node, Value
from workbench.passes.transposes import ELEMENTWISE, transposed
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.replacement import SameRounding
from workbench.rules.terms import Operand, like
from workbench.rules.visit import Answer, Remote, visit

_MAX_GROUP = 500


class _ElementwiseGroup:
    """The elementwise nodes connected to a Transpose's result, which could also work in the untransposed layout."""

    def __init__(self, start: Node, perm: tuple[int, ...]) -> None:
        self.perm, self.back, self.graph = perm, tuple(np.argsort(perm).tolist()), start.graph
        self.start = start
        self.nodes: set[Node] = set()
        #: The Transposes that lead into it.
        self.entries: set[Node] = set()

    def grow(self) -> bool:
        """Collect the nodes. Return False if there are none, or if an earlier Transpose is the group's anchor."""
        values, admits = {self.start.output}, cache(self._admits)
        for value in (todo := [self.start.output]):
            producer, near = value.producer, []
            if producer and self._enters(producer):
                if producer.position < self.start.position:
                    return False
                self.entries.add(producer)
                near = value.readers
            elif producer and admits(producer):
                near = [producer, *value.readers]
            for node in near:
                if node not in self.nodes and len(self.nodes) < _MAX_GROUP and admits(node):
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
        """Return True if the value can be had in the other layout without adding a node."""
        fact = value.fact
        return fact.tensor is not None or (fact.shape is not None and fact.shape == (1,) * len(fact.shape))

    def _admits(self, node: Node) -> bool:
        pads = node.op == "Pad" and isinstance(node.attribute("pads"), tuple) and node.operand("axes") is None
        movable = node.op in ELEMENTWISE or node.op == "Concat" or pads
        if not movable or node.graph is not self.graph or not node.results:
            return False
        rank = len(self.perm)
        return (
            node.output.rank == rank
            and not self._is_free(node.output)
            and all(v.rank == rank or self._is_free(v) for v in self._data(node))
        )

    def _in_other_layout(self, value: Value, done: dict[Value, Operand]) -> Operand:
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
        """Return a reader's result computed from the other layout, and the number of Transposes that this saves."""
        if reader.graph is not self.graph:
            return None
        if reader.op == "Transpose" and reader not in self.entries:
            result = transposed(inner, [self.perm[axis] for axis in reader.attribute("perm")])
            return result, 1 if result is inner else 0
        drops_axes = reader.op in operators.REDUCTIONS and not reader.attribute("keepdims")
        axes = reader.attribute("axes") if drops_axes else None
        if not isinstance(axes, tuple) or not axes:
            return None
        kept = [self.perm[axis] for axis in range(len(self.perm)) if axis not in axes]
        if kept != sorted(kept):
            return None
        return like(reader, inner, axes=sorted(self.perm[axis] for axis in axes)), 0

    def rewrite(self) -> tuple[dict[Value, Operand], int]:
        """Return the replacements, and the number of Transposes that they save."""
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
                node, *(self._in_other_layout(value, done) for value in self._data(node)), **settings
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
    """Sink Transposes through a connected group of elementwise operators, where that leaves fewer of them.

    The group then works in the layout from before the Transposes, with its constants transposed to match. This cancels
    the NHWC pairs of TensorFlow exports. Concat and Pad can be part of the group, and a reduction can absorb a
    remaining Transpose. Only that reduction, and functions that runtimes approximate, may round differently. The pass
    holds back if the other layout needs as many Transposes. It is a visitor because it rebuilds a group of any shape.
    """
    perm = node.attribute("perm")
    if perm is None or node.output.fact.fixed or node.output.rank != len(perm):
        return None
    group = _ElementwiseGroup(node, perm)
    if not group.grow():
        return None
    replacements, saved = group.rewrite()
    if saved <= 0 or not replacements:
        found = f"{-saved} more" if saved else "as many"
        return Remote([Blocker(Kind.GUARD, node, "fewer Transposes in the other layout", found)])
    reduces = any(value.producer and value.producer.op in operators.REDUCTIONS for value in replacements)
    approximates = any(member.op in operators.APPROXIMATED for member in group.nodes)
    return replacements if reduces or approximates else SameRounding(replacements)
