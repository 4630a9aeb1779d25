"""Copies the nodes around one site into onnxscript's IR, and turns onnxscript's replacement into an edit.

A copy of the whole model for each step would make a run quadratic, and that IR cannot hold every model.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.graph.data.tensors import Tensor
from workbench.graph.edit import Edit
from workbench.graph.nodes import Node, Value
from workbench.graph.splice import splice

_MAX_NODES = 400
#: A value's first few readers are enough to show that it is used outside a match.
_READERS = 24


def _near(root: Node, depth: int, sideways: bool) -> list[Node]:
    """The nodes that a pattern of this depth can reach, and those that read their values."""
    found = {root: 0}
    for node in (todo := [root]):
        if found[node] <= depth and len(found) < _MAX_NODES:
            others = [value.producer for value in node.operands]
            if sideways:
                shared = (value for value in (*node.operands, *node.results) if not value.is_constant)
                others += [reader for value in shared for reader in value.readers[:_READERS]]
            for other in others:
                if other and other not in found and other.graph is root.graph and not other.bodies:
                    found[other] = found[node] + 1
                    todo.append(other)
    values = dict.fromkeys(value for node in found for value in (*node.operands, *node.results))
    readers = (reader for value in values for reader in value.readers[:_READERS])
    return sorted({*found, *readers}, key=lambda node: node.order)


class SiteCopy:
    def __init__(self, root: Node, depth: int, sideways: bool) -> None:
        self._values: dict[Value, ir.Value] = {}
        self._graph = root.graph
        nodes = _near(root, depth, sideways)
        copies = {node: self._node(node) for node in nodes}
        self._originals: dict[Any, Node | Value] = {copy: node for node, copy in copies.items()}
        self._originals |= {copy: value for value, copy in self._values.items()}
        given = [(value, copy) for value, copy in self._values.items() if copy.producer() is None]
        graph = ir.Graph(
            [copy for _, copy in given if copy.const_value is None],
            [
                copy
                for value, copy in self._values.items()
                if copy.producer() and (value.is_output or any(reader not in copies for reader in value.readers))
            ],
            nodes=copies.values(),
            initializers=[copy for _, copy in given if copy.const_value is not None],
            opset_imports=dict(root.graph.model.opsets),
            name="site",
        )
        self.model = ir.Model(graph, ir_version=root.graph.model.header.ir_version)
        self.root = copies[root]

    def _value(self, value: Value) -> ir.Value:
        if value not in self._values:
            copy = self._values[value] = ir.Value(name=value.name)
            if value.element:
                copy.type = ir.TensorType(ir.DataType(value.element))
            if value.shape is not None:
                copy.shape = ir.Shape([size if isinstance(size, int) else size.text for size in value.shape])
            tensor, producer = value.fact.tensor, value.producer
            if tensor is not None and (producer is None or producer.op == "Constant"):
                # Most weights are never looked at.
                dtype, shape = ir.DataType(tensor.element), ir.Shape(tensor.shape)
                copy.const_value = ir.LazyTensor(lambda: ir.tensor(tensor.array), dtype, shape, cache=True)
        return self._values[value]

    def _node(self, node: Node) -> ir.Node:
        written = (a for a in node.proto.attribute if a.type not in (a.GRAPH, a.GRAPHS, a.SPARSE_TENSOR))
        return ir.Node(
            node.op.rpartition(".")[0],
            node.proto.op_type,
            [self._value(value) if value else None for value in node.inputs],
            [ir.serde.deserialize_attribute(attribute) for attribute in written],
            outputs=[self._value(value) if value else ir.Value(name="") for value in node.outputs],
            name=node.label,
        )

    def node_of(self, source: ir.Node | ir.Value) -> Node | None:
        original = self._originals.get(source)
        return original.producer if isinstance(original, Value) else original

    def transfer(self, replacement: Any, edit: Edit) -> None:
        """Add onnxscript's replacement of a match to the edit."""
        for domain, version in replacement.used_opsets:
            edit.import_domain(domain, version or 1)
        made = [value for node in replacement.new_nodes for value in node.outputs]
        read = [value for node in replacement.new_nodes for value in node.inputs if value is not None]
        known: dict[str, Value | None] = {}
        for number, value in enumerate(dict.fromkeys([*made, *read, *replacement.new_outputs])):
            original = self._originals.get(value)
            if isinstance(original, Value):
                known[original.name] = original
                continue
            # onnxscript's own names may clash with each other and with the model's. A slash ends a name's scope.
            stem = (value.name or "value").rpartition("/")[2]
            value.name = f"new {number}/{stem}"
            if value.producer() is None:
                data = Tensor(np.asarray(value.const_value.numpy()))
                known[value.name] = edit.constant(data, self._graph, stem)
        results = {
            old: str(new.name)
            for copy, new in zip(replacement.match.outputs, replacement.new_outputs)
            if isinstance(old := self._originals[copy], Value)
        }
        at = min(filter(None, (old.producer for old in results)), key=lambda node: node.position)
        protos = [ir.serde.serialize_node(node) for node in replacement.new_nodes]
        added = splice(edit, at, protos, known, [results.get(old, "") if old else "" for old in at.outputs])
        known |= {name: value for proto, node in zip(protos, added) for name, value in zip(proto.output, node.outputs)}
        for old, name in results.items():
            if old.producer is not at and (new := known[name]):
                edit.alias(old, new)
