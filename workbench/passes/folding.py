"""Constant folding: computes ahead of time the values that do not depend on the model's inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import NATIVE, numpy_type
from workbench.graph.data.facts import show
from workbench.graph.data.tensors import Tensor
from workbench.graph.edit import Edit
from workbench.graph.inference import infer
from workbench.graph.nodes import Node, Value
from workbench.rules.blockers import Blocker, Kind, not_constant
from workbench.rules.protocol import Context
from workbench.rules.visit import Answer, Draft, Remote, visit
from workbench.worker.process import RunError

#: Folding may make a constant this many bytes larger than those that it is computed from, and no more.
MAX_GROWTH = 2**20
_STORABLE = NATIVE | {TensorProto.STRING, TensorProto.BFLOAT16}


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
    blockers = [not_constant(node, value) for value in loose]
    return blockers if all(value.initializer for value in loose) else Remote(blockers)


def _bytes(value: Value) -> int:
    return math.prod(sizes.static(value.shape) or ()) * (numpy_type(value.element).itemsize if value.element else 1)


def _too_large(value: Value, size: int, limit: int) -> Blocker:
    return Blocker(Kind.GUARD, value.producer, f"a result of at most {limit:,} bytes", f"{size:,}", value)


def _results(members: Sequence[Node], limit: int) -> tuple[list[Value], list[Blocker]]:
    """Return the values to store, which are those read outside the expression, and the blockers met.

    Where a value cannot be stored, its node stays and that node's inputs are stored instead.
    """
    inside, wanted, blockers = set(members), [], []
    for node in reversed(members):
        used = [value for value in node.results if value.is_output or any(r not in inside for r in value.readers)]
        faults = [_too_large(value, _bytes(value), limit) for value in used if _bytes(value) > limit]
        odd = [value for value in used if value.fact.container or (value.element and value.element not in _STORABLE)]
        faults += [Blocker(Kind.DTYPE, node, "a plain tensor as the result", str(value.fact), value) for value in odd]
        if faults:
            inside.remove(node)
            blockers += faults
        else:
            wanted += used
    return wanted[::-1], blockers


def _needed(members: Sequence[Node], wanted: Sequence[Value]) -> list[Node]:
    needs, nodes = set(wanted), []
    for node in reversed(members):
        if needs.intersection(node.results):
            nodes.append(node)
            needs.update(value for value in node.reads if known_tensor(value) is None)
    return nodes[::-1]


@visit(exact=True)
def fold_constants(node: Node, context: Context) -> Answer:
    """Compute a whole constant expression with onnxruntime, and store its results.

    It never folds random or unknown operators, an initializer that callers can override, or QuantizeLinear and
    DequantizeLinear. It holds back if a result would be over 1 MiB larger than the constants it is computed from, or if
    onnxruntime fails or crashes. It is a visitor because it runs the nodes, whatever they are.
    """
    if not _is_foldable(node):
        return _why_not(node)
    if any(_is_foldable(value.producer) for value in node.reads) or (members := _expression(node))[0] is not node:
        return None
    made = {value for member in members for value in member.results}
    sources = {value for member in members for value in member.reads if value not in made and value.fact.fixed}
    limit = sum(map(_bytes, sources)) + MAX_GROWTH
    wanted, blockers = _results(members, limit)
    tensors = {value: known_tensor(value) for value in wanted}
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
        if tensor.nbytes > limit:
            return _too_large(value, tensor.nbytes, limit)
        promised = sizes.static(infer.declared_fact(value).shape) if value.is_output else None
        if promised not in (None, tensor.shape):
            # onnxruntime and the specification disagree here, or the file is wrong. A constant would make it invalid.
            return Blocker(
                Kind.SHAPE, value.producer, f"the declared shape {show(promised)}", show(tensor.shape), value
            )
        edit.set_constant(value, tensor)
    return Draft(edit) if tensors else blockers or None
