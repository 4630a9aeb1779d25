"""Describes what an edit did by the names of values, so that it can be made again without its function."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass

from onnx import ModelProto, NodeProto

from workbench.errors import RuleError
from workbench.graph.data.tensors import Tensor
from workbench.graph.edit import Edit
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch
from workbench.graph.to_proto import write_node
from workbench.rules.protocol import Context
from workbench.rules.visit import Answer, Draft


@dataclass(frozen=True)
class Replacement:
    #: The nodes and constants that the edit added, and the opsets if it changed them.
    added: ModelProto
    #: The name of each value that it replaced, and that of the value in its place.
    equals: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, patch: Patch) -> Replacement:
        added = ModelProto(opset_import=patch.header[1].opset_import if patch.header else ())
        for node in sorted(patch.created, key=lambda node: node.order):
            write_node(node, added.graph.node.add())
        for item in patch.added_initializers:
            if item.tensor:
                added.graph.initializer.append(item.tensor.inline())
                added.graph.initializer[-1].name = item.value.name
        # A node that stays may have taken the name of a graph output. Before the edit, its value has another.
        before = {node.id: node for node in patch.removed}
        renamed = (zip(node.results, before[node.id].results) for node in patch.added if node.id in before)
        former = {new: old for pairs in renamed for new, old in pairs}
        return cls(added, tuple((old.name, former.get(new, new).name) for old, new in patch.equals))

    def draft(self, node: Node, context: Context) -> Answer:
        """Answer as the edit's function did, or with None if a value that the edit needs is not there."""
        try:
            return Draft(self._edit(node, Edit(context.model))) if self.equals else None
        except RuleError:
            return None

    def _edit(self, node: Node, edit: Edit) -> Edit:
        made: dict[str, Value] = {}

        def find(name: str) -> Value:
            if value := made.get(name) or node.graph.find(name):
                return value
            raise RuleError(f"there is no value {name!r}")

        replaced = {old: find(old) for old, _ in self.equals}
        producers = [value.raw_producer for value in replaced.values() if value.raw_producer]
        if len(producers) < len(replaced):
            raise RuleError("a value is no longer computed")
        for entry in self.added.opset_import:
            edit.import_domain(entry.domain, entry.version)
        for stored in self.added.graph.initializer:
            if stored.name in replaced:
                edit.set_constant(made.setdefault(stored.name, replaced[stored.name]), Tensor(stored))
            else:
                made[stored.name] = edit.constant(Tensor(stored), node.graph)
        first = min(producers, key=lambda producer: producer.order)

        def define(name: str, proto: NodeProto) -> Value:
            fresh = name not in replaced
            made[name] = first.graph.slot(edit.fresh_name(proto.op_type)) if fresh else edit.take_over(replaced[name])
            return made[name]

        for proto in map(deepcopy, self.added.graph.node):
            proto.name = edit.fresh_name(proto.op_type)
            inputs = [find(name) if name else None for name in proto.input]
            edit.add(proto, inputs, [define(name, proto) if name else None for name in proto.output], first)
        for old, new in self.equals:
            if old not in made:
                edit.alias(replaced[old], find(new))
        return edit
