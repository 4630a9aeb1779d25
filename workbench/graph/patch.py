"""Defines the patch, an invertible edit that is the only way to change a model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from onnx import ModelProto

from workbench.graph.correspondence import Correspondence
from workbench.graph.data import byte_counts
from workbench.graph.data.facts import Fact
from workbench.graph.nodes import Graph, Initializer, Node, Value


@dataclass(frozen=True, eq=False)
class Patch:
    """The records to remove and to add. Each holds its graph and position, so the inverse swaps the two lists."""

    removed: tuple[Node, ...] = ()
    added: tuple[Node, ...] = ()
    removed_initializers: tuple[Initializer, ...] = ()
    added_initializers: tuple[Initializer, ...] = ()
    #: The model's header before and after, where it changes: IR version, opsets, functions and inputs.
    header: tuple[ModelProto, ModelProto] | None = None
    #: The model's next free id, before and after.
    next_id: tuple[int, int] = (0, 0)
    #: The claim that the check tests: each old value, and the new one that stands for it.
    equals: tuple[tuple[Value, Value], ...] = ()
    #: The facts of the values that the patch defines, for code that needs them before it is applied.
    facts: Mapping[Value, Fact] = field(default_factory=dict)
    #: For a patch that was read off another tool's result: how that result lines up with the model.
    correspondence: Correspondence | None = None

    def inverse(self) -> Patch:
        return Patch(
            self.added,
            self.removed,
            self.added_initializers,
            self.removed_initializers,
            self.header and (self.header[1], self.header[0]),
            (self.next_id[1], self.next_id[0]),
            tuple((new, old) for old, new in self.equals),
        )

    def then(self, later: Patch) -> Patch | None:
        """Return one patch with the effect of this one and of `later`, which was made for this one's result.

        It claims no equal values. Return None if `later` changes the inside of a body that this patch creates and that
        stays, since a trace records such a body as it was created.
        """
        gone = [body for node in later.deleted for body in node.bodies]
        created = [body for node in self.created for body in node.bodies]

        def stays(graph: Graph) -> bool:
            return not any(body.encloses(graph) for body in gone)

        changed = [node.graph for node in (*later.removed, *later.added)]
        changed += [item.value.graph for item in (*later.removed_initializers, *later.added_initializers)]
        if any(body.encloses(graph) for body in created for graph in changed):
            return None
        removed = [*self.removed, *(node for node in later.removed if node not in self.added)]
        added = [*(node for node in self.added if node not in later.removed), *later.added]
        dropped = [
            *self.removed_initializers,
            *(i for i in later.removed_initializers if i not in self.added_initializers),
        ]
        stored = [
            *(i for i in self.added_initializers if i not in later.removed_initializers),
            *later.added_initializers,
        ]
        headers = [*(self.header or ()), *(later.header or ())]
        return Patch(
            tuple(node for node in removed if stays(node.graph)),
            tuple(sorted((node for node in added if stays(node.graph)), key=lambda node: node.order)),
            tuple(item for item in dropped if stays(item.value.graph)),
            tuple(item for item in stored if stays(item.value.graph)),
            (headers[0], headers[-1]) if headers else None,
            (self.next_id[0], later.next_id[1]),
            facts={**self.facts, **later.facts},
        )

    @property
    def is_global(self) -> bool:
        """Whether only a run of the whole model can check the patch, because it names no values that must be equal."""
        return not self.equals and bool(self.header or self.added)

    @cached_property
    def bytes_change(self) -> int:
        """By how many bytes the model's constants grow; negative if they shrink.

        Later patches change the bodies that this one creates, so the history asks for it before it applies the patch.
        """
        change = constant_node_bytes(self.added) - constant_node_bytes(self.removed)
        gone: list[Graph] = []
        if any(node.bodies for node in (*self.removed, *self.added)):
            gone = [body for node in self.deleted for body in node.bodies]
            change += sum(map(body_bytes, self.created))
            change -= sum(map(body_bytes, self.deleted))
        for sign, items in ((1, self.added_initializers), (-1, self.removed_initializers)):
            outside = (item for item in items if not any(body.encloses(item.value.graph) for body in gone))
            change += sign * sum(map(initializer_bytes, outside))
        if self.header:
            old, new = ({(f.domain, f.name, f.overload): f for f in header.functions} for header in self.header)
            for sign, ours, theirs in ((1, new, old), (-1, old, new)):
                changed = (function for key, function in ours.items() if function != theirs.get(key))
                change += sign * sum(byte_counts.of_nodes(function.node) for function in changed)
        return change

    @property
    def deleted(self) -> list[Node]:
        """The removed nodes, except those that are only rewired."""
        kept = {node.id for node in self.added}
        return [node for node in self.removed if node.id not in kept]

    @property
    def created(self) -> list[Node]:
        """The added nodes, except those that are only rewired."""
        kept = {node.id for node in self.removed}
        return [node for node in self.added if node.id not in kept]

    @property
    def changed_graphs(self) -> list[Graph]:
        """The graphs that lose or gain a node."""
        return list(dict.fromkeys(node.graph for node in (*self.deleted, *self.created)))


def initializer_bytes(item: Initializer) -> int:
    if item.tensor is not None:
        return byte_counts.of_tensor(item.tensor)
    sparse = item.value.graph.proto.sparse_initializer
    return sum(byte_counts.of_sparse(proto) for proto in sparse if proto.values.name == item.value.name)


def constant_node_bytes(nodes: Iterable[Node]) -> int:
    return sum(_constant_bytes(node) for node in nodes if node.op == "Constant")


def _constant_bytes(node: Node) -> int:
    if node.memo.nbytes is None:
        node.memo.nbytes = byte_counts.of_constant(node.proto)
    return node.memo.nbytes


def body_bytes(node: Node) -> int:
    """Return the bytes of the constants inside a node's bodies, as they are now."""
    return sum(
        sum(map(initializer_bytes, body.initializers.values())) + constant_node_bytes(body.nodes.values())
        for inner in node.walk()
        for body in inner.bodies
    )
