"""Describes a decision by its pass and the name of its site, so that it can be made again on another graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx import ModelProto

from workbench.check.verdict import Verdict
from workbench.graph.data.tensors import Tensor
from workbench.graph.nodes import Node
from workbench.rules.findings import Proposal
from workbench.rules.protocol import Pass
from workbench.session.history import Decision, Step
from workbench.session.trace.places import Place, name_of
from workbench.session.trace.replacement import Replacement

#: The name of the pass in the steps of `Session.edit`.
EDIT = "edit"


def site_name(anchor: Node) -> str:
    """Return the name of the loaded node that an anchor stands for, or of its first output if it has none.

    The names that steps make up depend on the number of nodes, and so differ between two exports.
    """
    return name_of(anchor.graph.model.loaded.get(min(anchor.origins), anchor))


@dataclass(frozen=True, eq=False, repr=False)
class Recorded:
    """A decision of a trace, of a journal, or of the steps that were undone."""

    number: int
    decision: Decision
    pass_name: str
    summary: str
    #: The name of its site; None for the whole model.
    site: str | None
    applied: bool
    verdict: Verdict
    #: The anchor's operator. It is "" in a trace that names no sites, and `site` is then the value that was replaced.
    op: str = ""
    #: The kinds of the blockers that were waived.
    waived: tuple[str, ...] = ()
    #: For a step that an option asked for: the header after it, and the constants that it stored.
    header: ModelProto | None = None
    constants: Mapping[str, Tensor] = field(default_factory=dict)
    #: For a decision of the same session: its anchor's origin, which is surer than a name, and an edit's function.
    origin: int | None = None
    owner: Pass | None = None
    joined: bool = False
    #: For a decision of a file: where its site was in the graph, which tells apart names that are only numbered.
    place: Place | None = None
    #: For an edit of the same session: what it did, for when its function has gone with its process.
    replacement: Replacement | None = None

    @property
    def forced(self) -> bool:
        return self.applied and self.verdict is Verdict.FAIL

    @classmethod
    def of(cls, step: Step, owner: Pass | None = None) -> Recorded:
        proposal, anchor = step.proposal, step.proposal.anchor
        stored = proposal.patch.added_initializers if anchor is None else ()
        return cls(
            step.number,
            step.decision,
            step.pass_name,
            proposal.summary,
            site_name(anchor) if anchor else None,
            step.applied,
            step.check.verdict,
            anchor.op if anchor else "",
            tuple(str(blocker.kind) for blocker in proposal.waived),
            proposal.patch.header[1] if proposal.patch.header else None,
            {item.value.name: item.tensor for item in stored if item.tensor},
            min(anchor.origins) if anchor else None,
            owner,
            step.joined,
            replacement=Replacement.of(proposal.patch) if step.pass_name == EDIT else None,
        )

    def is_at(self, proposal: Proposal) -> bool:
        """Return True if this decision of the same session is about the proposal's pass and site."""
        origins = proposal.anchor.origins if proposal.anchor else {None}
        return self.pass_name == proposal.pass_name and self.origin in origins

    def __str__(self) -> str:
        return f"{self.decision} {self.pass_name}{f' at {self.site}' if self.site else ''}"

    def __repr__(self) -> str:
        return f"<Step {self.number}: {self}>"
