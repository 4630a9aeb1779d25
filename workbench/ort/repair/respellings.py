"""Defines respellings, and the pass that applies one at chosen nodes only.

No spelling is better in itself: only a runtime can say which one it recognises.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from onnx import TensorProto

from workbench.graph.nodes import Memo, Node
from workbench.rules.findings import Finding
from workbench.rules.protocol import Context, Pass

#: Regrouping can overflow a narrower type.
WIDE_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE)
#: For each node that respellings wrote, their names.
_respelled: weakref.WeakKeyDictionary[Memo, frozenset[str]] = weakref.WeakKeyDictionary()


def role(node: Node | None) -> Hashable:
    """Return a key that is equal for corresponding nodes of different layers: the operators at and around a node."""
    if node is None:
        return None
    above = ("constant" if v.fact.fixed else v.producer.op if v.producer else "input" for v in node.operands)
    return node.op, tuple(above), frozenset(reader.op for reader in node.output.readers)


@dataclass(frozen=True)
class Respelling:
    owner: Pass
    #: Ends the sentence "It fuses once ...".
    condition: str
    #: Whether it only simplifies the graph, so that applying it repeatedly always ends.
    tidies: bool = False
    #: The shipped rule whose pattern it rewrites as a whole, if it does.
    pattern: str = ""


#: Respellings in the order in which they apply, each at nodes of some roles or, with None, everywhere.
Plan = Mapping[Respelling, frozenset[Hashable] | None]


class LimitedPass(Pass):
    """Applies a respelling at nodes of some roles, or of all. It skips the nodes that it wrote, so that a run ends."""

    def __init__(self, respelling: Respelling, roles: frozenset[Hashable] | None = None) -> None:
        owner = respelling.owner
        super().__init__(owner.function, owner.exact, owner.name)
        self.doc, self.ops, self.whole_model = owner.doc, owner.ops, owner.whole_model
        self.respelling, self.roles = respelling, roles
        #: The roles that it has made proposals for.
        self.met: dict[Hashable, None] = {}

    def look(self, node: Node | None, context: Context) -> Finding | None:
        done = _respelled.get(node.memo, frozenset()) if node else frozenset()
        if self.name in done or (self.roles is not None and role(node) not in self.roles):
            return None
        finding = self.respelling.owner.look(node, context)
        if finding is None or finding.proposal is None:
            return None
        self.met[role(node)] = None
        for made in finding.proposal.patch.created:
            _respelled[made.memo] = done if self.respelling.tidies else done | {self.name}
        return finding
