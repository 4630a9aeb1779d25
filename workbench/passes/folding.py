"""Constant folding: computes ahead of time the values that do not depend on the model's inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from workbench.graph import operators
from workbench.graph.data import byte_counts, sizes
from workbench.graph.data.dtypes import NATIVE, numpy_type
from workbench.graph.data.facts import show
from workbench.graph.data.tensors import Tensor
from workbench.graph.edit import Edit
from workbench.graph.inference import infer
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import body_bytes
from workbench.rules import growth
from workbench.rules.blockers import Blocker, Kind, not_constant
from workbench.rules.protocol import Context
from workbench.rules.visit import Answer, Draft, Remote, computes, only_at, visit
from workbench.worker.process import RunError

_NUMERIC = NATIVE | {TensorProto.BFLOAT16}
_STORABLE = _NUMERIC | {TensorProto.STRING}


def known_tensor(value: Value) -> Tensor | None:
    """Return the value's data if inference has found it without running anything."""
    fact, shape = value.fact, sizes.static(value.shape)
    numbers = fact.content is not None and all(isinstance(n, int) for n in fact.content)
    if fact.tensor is None and shape is not None and numbers:
        return Tensor(np.array(fact.content, numpy_type(fact.element)).reshape(shape))
    return fact.tensor


def _is_foldable(node: Node | None) -> bool:
    if node is None or node.op == "Constant" or not node.results:
        return False
    # Before opset 9 a Constant holds only floats, and an Identity of an initializer stands in for it.
    stands_in = node.op == "Identity" and node.graph.model.opset < 9 and node.input.is_constant
    return not stands_in and all(value.fact.fixed for value in node.results)


def _expression(node: Node) -> list[Node]:
    """Return the foldable nodes that are connected to this one, in graph order."""
    found = {node}
    for member in (todo := [node]):
        above = [value.producer for value in member.reads]
        below = [reader for value in member.results for reader in value.readers]
        for other in (*above, *below):
            if other is not None and other not in found and other.graph is node.graph and _is_foldable(other):
                found.add(other)
                todo.append(other)
    return sorted(found, key=lambda member: member.position)


def _why_not(node: Node) -> Answer:
    if node.op == "Constant" or node.op in operators.QUANTISERS or node.output.is_constant:
        return None
    loose = [value for value in node.reads if not value.fact.fixed]
    if not loose:
        draws = node.op in operators.RANDOM or node.op == "Dropout"
        found = "a random one" if draws else "one that may not be, or a result too large to compute"
        return Blocker(Kind.GUARD, node, "a deterministic operator", found)
    blockers = (not_constant(node, value) for value in loose)
    return list(blockers) if all(value.initializer for value in loose) else Remote(blockers)


def _bytes(value: Value) -> int:
    """Return the size that a value would have as a constant, or 0 where that is known only once it is computed."""
    shape = sizes.static(value.shape)
    return byte_counts.of_shape(value.element, shape) if shape is not None and value.element in _NUMERIC else 0


@dataclass(frozen=True)
class _Plan:
    """Which nodes of an expression to fold, and which of their results to store."""

    folded: set[Node]
    stored: list[Value]
    #: Why some results cannot be stored.
    blockers: list[Blocker]

    def size_blocker(self, at: Node) -> Blocker | None:
        """Judge the growth from shapes alone, so that a weight is not read only to find that it must stay."""
        if (added := sum(map(_bytes, self.stored))) <= growth.NODE_BYTES:
            return None
        read = {value for node in self.folded for value in node.reads}
        gone = {inner for node in self.folded for inner in node.walk()}
        freed = (value for value in read if value.uses <= len(gone) and gone.issuperset(value.readers))
        added -= sum(map(growth.stored_bytes, freed)) + sum(map(body_bytes, self.folded))
        return growth.size_blocker(at.graph.model, at, added, len(self.folded))


def _plan(members: Sequence[Node], limit: float = math.inf) -> _Plan:
    """Plan to store the values that are read outside the expression.

    Where a value cannot be stored or has more bytes than the limit, its node stays and its inputs are stored instead.
    """
    inside, wanted, blockers = set(members), [], []
    for node in reversed(members):
        used = [value for value in node.results if value.is_output or any(r not in inside for r in value.readers)]
        odd = [value for value in used if value.fact.container or (value.element and value.element not in _STORABLE)]
        blockers += [Blocker(Kind.DTYPE, node, "a plain tensor as the result", str(value.fact), value) for value in odd]
        if odd or any(_bytes(value) > limit for value in used):
            inside.remove(node)
        else:
            wanted += used
    return _Plan(inside, wanted[::-1], blockers)


def _with_other_readers(members: Sequence[Node]) -> list[Node]:
    """Add the expressions that read the same weights, where no other node does. Together they may free a weight."""
    found = set(members)
    for value in {value for member in members for value in member.reads}:
        if growth.stored_bytes(value) > growth.NODE_BYTES:
            readers = value.readers
            if all(reader.graph is members[0].graph and _is_foldable(reader) for reader in readers):
                for reader in readers:
                    found.update(() if reader in found else _expression(reader))
    return sorted(found, key=lambda member: member.position)


def _affordable_plan(members: Sequence[Node]) -> _Plan | Blocker:
    """Plan to fold all of the expression, or else the part of it that does not make the model swell."""
    first, plan = members[0], _plan(members)
    if (blocker := plan.size_blocker(first)) is None:
        return plan
    if not (together := _plan(_with_other_readers(members))).size_blocker(first):
        return together
    while (plan := _plan(members, max(map(_bytes, plan.stored)) - 1)).stored:
        if not plan.size_blocker(first):
            return plan
    return blocker


def _needed(members: Sequence[Node], wanted: Sequence[Value]) -> list[Node]:
    needs, nodes = set(wanted), []
    for node in reversed(members):
        if needs.intersection(node.results):
            nodes.append(node)
            needs.update(value for value in node.reads if known_tensor(value) is None)
    return nodes[::-1]


@only_at(computes)
@visit(exact=True)
def fold_constants(node: Node, context: Context) -> Answer:
    """Compute a whole constant expression with onnxruntime, and store its results.

    It never folds random or unknown operators, an initializer that callers can override, or QuantizeLinear and
    DequantizeLinear. It holds back if the results would make the file swell, as a large fill or a transposed copy of a
    shared weight does, or if onnxruntime fails or crashes. It is a visitor because it runs the nodes, whatever they
    are.
    """
    if not _is_foldable(node):
        return _why_not(node)
    if any(_is_foldable(value.producer) for value in node.reads) or (members := _expression(node))[0] is not node:
        return None
    plan = _plan(members) if context.may_grow else _affordable_plan(members)
    if isinstance(plan, Blocker):
        return plan
    members = sorted({*members, *plan.folded}, key=lambda member: member.position)
    made = {value for member in members for value in member.results}
    sources = {value for member in members for value in member.reads if value not in made and value.fact.fixed}
    tensors = {value: known_tensor(value) for value in plan.stored}
    if missing := [value for value, tensor in tensors.items() if tensor is None]:
        if outer := [value for value in sources if known_tensor(value) is None]:
            return not_constant(node, outer[0], "a stored constant")
        try:
            tensors |= dict(zip(missing, map(Tensor, context.runtime.evaluate(_needed(members, missing), missing))))
        except RunError as error:
            return Blocker(Kind.GUARD, node, "an expression that onnxruntime can compute", str(error))
    edit = Edit(context.model)
    for value, tensor in tensors.items():
        assert tensor is not None
        promised = sizes.static(infer.declared_fact(value).shape) if value.is_output else None
        if promised not in (None, tensor.shape):
            # onnxruntime and the specification disagree here, or the file is wrong. A constant would make it invalid.
            return Blocker(
                Kind.SHAPE, value.producer, f"the declared shape {show(promised)}", show(tensor.shape), value
            )
        edit.set_constant(value, tensor)
    return Draft(edit) if tensors else plan.blockers or None
