"""Passes that merge duplicate nodes (common subexpression elimination) and duplicate constants."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np
from onnx import NodeProto

from workbench.graph.data.tensors import Tensor
from workbench.graph.edit import Edit
from workbench.graph.from_proto import body_protos
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import same_operand
from workbench.graph.to_proto import write_node
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.protocol import Context
from workbench.rules.terms import formula
from workbench.rules.visit import Answer, Draft, computes, only_at, visit, visit_model
from workbench.words import count


def _bits(setting: Any) -> Hashable:
    """Return a key that compares attributes bit for bit: 0.0 differs from -0.0, and NaN equals itself."""
    return (setting.dtype, setting.shape, setting.tobytes()) if isinstance(setting, np.ndarray) else repr(setting)


def _identity_supports(value: Value) -> bool:
    """Return True if the model can pass this value through an Identity.

    Identity takes sequences and optionals from opset 16 on. A model that imports no standard opset has no Identity.
    """
    return value.graph.model.opset >= (16 if value.fact.container else 1)


def _difference(first: Node, other: Node) -> Blocker | None:
    """Return the blocker, if any, against merging two nodes that have the same operator and operands."""
    if not first.is_pure:
        return Blocker(Kind.GUARD, other, "a deterministic operator", f"{other.op}, which may not be one")
    if len(first.outputs) != len(other.outputs):
        return Blocker(
            Kind.ATTRIBUTE, other, f"{len(first.outputs)} outputs, like {first.label}", str(len(other.outputs))
        )
    if any(theirs and theirs.uses and not ours for ours, theirs in zip(first.outputs, other.outputs)):
        return Blocker(Kind.WIRING, other, f"only outputs that {first.label} has too", "another one")
    if any(value.is_output and not _identity_supports(value) for value in other.results):
        return Blocker(Kind.OPSET, other, "an Identity that can give this output its name", "none at this opset")
    names = set() if first.bare == other.bare else {*first.attributes, *other.attributes}
    for name in sorted(names):
        ours, theirs = first.attribute(name), other.attribute(name)
        if _bits(ours) != _bits(theirs):
            return Blocker(
                Kind.ATTRIBUTE, other, f"{name}={formula(ours)}, like {first.label}", f"{name}={formula(theirs)}"
            )
    if first.bodies and body_protos(write_node(first, NodeProto())) != body_protos(write_node(other, NodeProto())):
        return Blocker(Kind.ATTRIBUTE, other, f"the same body as {first.label}", "another")
    return None


def _same_op_and_inputs(a: Node, b: Node) -> bool:
    alike = a.op == b.op and a.graph is b.graph and len(a.inputs) == len(b.inputs)
    return alike and all(map(same_operand, a.inputs, b.inputs))


@only_at(computes)
@visit(exact=True)
def merge_duplicates(node: Node, context: Context) -> Answer:
    """Merge nodes that apply the same operator to the same inputs (common subexpression elimination).

    Constants are the same if their dtype, shape and bits are, whatever their names. Attributes are compared by value,
    defaults included. Random operators, training Dropout and unknown operators are never merged, because two runs of
    them may differ. If both results are graph outputs, an Identity keeps the second name. It is a visitor because it
    compares nodes anywhere in the graph.
    """
    group = context.model.alike(node)
    if len(group) < 2:
        return None
    earlier = (other for other in group if other.position < node.position and _same_op_and_inputs(node, other))
    unlike = None
    for other in earlier:
        if (unlike := _difference(other, node)) is None:
            return None
    later = [other for other in group if other.position > node.position and _same_op_and_inputs(node, other)]
    copies = [o for o in later if _difference(node, o) is None and not (o.op == "Identity" and o.output.is_output)]
    if not copies:
        return unlike
    edit = Edit(context.model)
    for other in sorted(copies, key=lambda other: other.position):
        for ours, theirs in zip(node.outputs, other.outputs):
            if ours and theirs:
                edit.alias(theirs, ours)
    edit.inherit(node, (origin for other in copies for origin in other.origins))
    return Draft(edit, f"merge {len(copies) + 1} {node.proto.op_type} nodes")


@visit_model(restless=True)
def merge_constants(context: Context) -> Answer:
    """Store equal constants once, whether they are initializers or Constant nodes.

    Equal means the same dtype, shape and bits. An initializer that callers can override is never shared. Neither are
    the weights of a DequantizeLinear, because runtimes expect each to have its own. It is a visitor because it compares
    constants anywhere in the graph.
    """
    edit, merged = Edit(context.model), 0
    for graph in context.model.graphs.values():
        stored = [item.value for item in sorted(graph.initializers.values(), key=lambda item: item.position)]
        stored += [node.output for node in graph.ordered() if node.op == "Constant" and node.results]
        lookalikes: defaultdict[Hashable, list[tuple[Value, Tensor]]] = defaultdict(list)
        for value in stored:
            tensor, readers = value.raw_fact.tensor, value.raw_readers.values()
            quantised = any(reader.op == "DequantizeLinear" for reader in readers)
            if tensor and readers and not value.exits and (tensor.size == 1 or not quantised):
                lookalikes[tensor.sketch].append((value, tensor))
        for group in (group for group in lookalikes.values() if len(group) > 1):
            first: dict[Hashable, Value] = {}
            ends = Counter(tensor.ends for _, tensor in group)
            for value, tensor in group:
                kept = first.setdefault(tensor.identity, value) if ends[tensor.ends] > 1 else value
                if kept is not value:
                    edit.alias(value, kept)
                    merged += 1
    return Draft(edit, f"remove {count(merged, 'duplicate constant')}") if merged else None
