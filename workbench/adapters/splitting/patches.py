"""Builds the patch that puts one part of a tool's result into the model, whichever other parts are in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from onnx import GraphProto, NodeProto

from workbench.adapters.splitting.parts import Part
from workbench.compare.fingerprints import stored
from workbench.compare.pairing import Pairing
from workbench.graph import operators
from workbench.graph.correspondence import Correspondence
from workbench.graph.data.tensors import Tensor
from workbench.graph.edit import Edit
from workbench.graph.from_proto import body_protos, nested_protos
from workbench.graph.metadata.references import rewire_proto
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch
from workbench.graph.to_proto import write_node


class _Gone(Exception):
    """Another pass has removed a value that the part needs."""


class PartPatches:
    """Makes the patches of one result. It is made while the model is as the tool saw it."""

    def __init__(self, model: Model, pairing: Pairing) -> None:
        self.model, self.pairing = model, pairing
        self.node_names = {node.proto.name for node in model.main.nodes.values()}

    def patch(self, part: Part) -> Patch | None:
        """Return the part's patch for the model as it stands, or None if other steps have ruled it out."""
        if not (nodes := part.current_nodes()):
            return None
        try:
            patch = _Transplant(self, nodes).finish()
        except _Gone:
            return None
        if part.is_local:
            return patch
        pairs = Correspondence(self.pairing.second.main, self.pairing.forward, _changes(nodes, self.pairing))
        # With a header and no claim about single values, the step is checked by a run of the whole model.
        header = patch.header or (self.model.header, self.model.header)
        return replace(patch, equals=(), header=header, correspondence=pairs)


def _changes(nodes: list[Node], pairing: Pairing) -> list[tuple[list[Node], list[Node]]]:
    """Return a change for each old node with a paired value. The check finds the nodes above by itself."""
    twins = ((node, [pairing.forward[v].raw_producer for v in node.results if v in pairing.forward]) for node in nodes)
    return [([node], list(filter(None, theirs))) for node, theirs in twins if theirs]


class _Transplant:
    """Gives each value that both models have its new definition. The old nodes go once nothing reads them."""

    def __init__(self, patches: PartPatches, old: list[Node]) -> None:
        self._model, self._pairing, self._old = patches.model, patches.pairing, old
        self._taken_node_names = patches.node_names - {node.proto.name for node in old}
        self._edit = Edit(self._model)
        self._replaced = {value for node in old for value in node.results}
        #: For each value that the patch defines or stores, as the result or the model has it: its value in the model.
        self._placed: dict[Value, Value] = {}

    def finish(self) -> Patch:
        forward, result = self._pairing.forward, self._pairing.second.main
        for node in self._old:
            for value in node.results:
                theirs = forward.get(value) or (result.find(value.name) if value.exits else None)
                if theirs is None:
                    self._edit.drop(value)
                elif tensor := stored(theirs):
                    self._edit.set_constant(value, tensor)
                elif (new := self._define(theirs, node)) is not value:
                    self._edit.alias(value, new)
            # The tool keeps these, so the new nodes of another part may read them.
            for value in node.reads:
                if value in forward:
                    self._edit.keep(value)
        return self._edit.finish()

    def _define(self, wanted: Value, at: Node) -> Value:
        """Add the nodes that compute a value of the result at the position of `at`, and return it in the model."""
        todo = [wanted]
        while todo:
            source = self._source(todo[-1], at)
            if isinstance(source, Value):
                self._placed[todo.pop()] = source
            elif missing := [value for value in source.reads if value not in self._placed]:
                todo += missing
            else:
                self._add(source, at)
        return self._placed[wanted]

    def _source(self, value: Value, at: Node) -> Value | Node:
        """Return the model's value that can be read for this one at `at`, or else the node to add for it."""
        if value in self._placed:
            return self._placed[value]
        is_ours = value.graph is self._model.main
        if not is_ours and (tensor := stored(value)):
            return self._constant(value.name, tensor)
        ours = value if is_ours else self._pairing.backward.get(value)
        if ours in self._placed:
            return self._placed[ours]
        if ours is None or ours in self._replaced:
            theirs = self._pairing.forward.get(value, value)
            if (source := theirs.raw_producer or self._model.main.find(theirs.name)) is None:
                raise _Gone
            return source
        if not ours.defined:
            raise _Gone
        # The tool may have ordered the nodes differently. One that comes too late here is moved up.
        producer = ours.raw_producer
        return producer if producer and producer.position >= at.position else ours

    def _constant(self, name: str, tensor: Tensor) -> Value:
        main = self._model.main
        if (own := main.find(name)) and own.initializer and (data := stored(own)) and data.identity == tensor.identity:
            return own
        value = main.slot(self._unused_name(name))
        self._edit.set_initializer(value, tensor)
        return value

    def _unused_name(self, name: str) -> str:
        # A name that the model was loaded with may still have a declared type.
        is_taken = self._model.names[name] or name in self._model.loaded_names
        return self._edit.fresh_name(name) if is_taken else name

    def _add(self, node: Node, at: Node) -> None:
        """Add a copy of a node of the result, or move one of the model."""
        edit, is_ours = self._edit, node.graph is self._model.main
        proto, origins = write_node(node, NodeProto()), None
        for value in node.results:
            ours = value if is_ours else self._pairing.backward.get(value)
            if ours is not None and ours.raw_producer and (is_ours or ours in self._replaced):
                origins = origins or ours.raw_producer.origins
                self._placed[value] = self._placed[ours] = edit.take_over(ours)
            else:
                self._placed[value] = self._model.main.slot(self._unused_name(value.name))
        if not is_ours and proto.name and proto.name in self._taken_node_names:
            proto.name = edit.fresh_name(proto.name)
        if node.bodies:
            inner = (name for body in body_protos(proto) for name in _names_defined_in(body))
            names = {name: edit.fresh_name(name) for name in inner if self._model.main.find(name)}
            _rename_in_bodies(proto, names | {value.name: self._placed[value].name for value in node.reads})
        for inner_node in node.walk():
            self._import(inner_node.proto, node.graph.model)
        inputs, outputs = ([v and self._placed[v] for v in values] for values in (node.inputs, node.outputs))
        edit.add(proto, inputs, outputs, at, origins)

    def _import(self, proto: NodeProto, source: Model) -> None:
        """Bring in the domain of a node and, if it calls a local function, that function."""
        domain = operators.standard(proto.domain)
        self._edit.import_domain(domain, source.opsets.get(domain, 1))
        for function in source.header.functions:
            is_called = (function.domain, function.name) == (proto.domain, proto.op_type)
            if is_called and function not in self._edit.header.functions:
                header = self._edit.header
                header.functions.append(function)
                header.ir_version = max(header.ir_version, source.header.ir_version)
                for inner in nested_protos(function.node):
                    self._import(inner, source)


def _names_defined_in(body: GraphProto) -> Iterator[str]:
    yield from (item.name for items in (body.input, body.initializer) for item in items)
    for node in body.node:
        yield from filter(None, node.output)
        yield from (name for inner in body_protos(node) for name in _names_defined_in(inner))


def _rename_in_bodies(owner: NodeProto, names: Mapping[str, str]) -> None:
    for body in body_protos(owner):
        for items in (body.input, body.output, body.value_info, body.initializer):
            for item in items:
                item.name = names.get(item.name, item.name)
        for node in body.node:
            rewire_proto(node, [names.get(n, n) for n in node.input], [names.get(n, n) for n in node.output])
            _rename_in_bodies(node, names)
