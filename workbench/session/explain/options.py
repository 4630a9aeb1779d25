"""Lists the moves that may remove a site's blockers, the cheapest first."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from workbench.graph.nodes import Node, Value
from workbench.passes import constant_inputs, input_shapes, opset, outside_readers
from workbench.passes.failing_branches import WithoutFailingBranches
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Finding
from workbench.rules.protocol import Pass, Target
from workbench.session.agenda import Agenda
from workbench.session.explain.explanation import Move
from workbench.session.explain.sites import freezing, move_of, nodes_near, retarget
from workbench.session.history import Decision

_STRUCTURAL = (Kind.OPERATOR, Kind.WIRING, Kind.CONSTANT, Kind.NOT_CONSTANT, Kind.INTERPOSED)

#: Gives shapes that the dynamic inputs may be fixed to.
Sizes: TypeAlias = Callable[[], dict[str, tuple[int, ...]]]


@dataclass(frozen=True)
class Option:
    """A move that may help. Sites that need an option with the same key share one trial of it."""

    key: Hashable
    make: Callable[[], Move | None]
    #: Whether it is worth offering where other blockers stay.
    is_part: bool = False


class Options:
    def __init__(self, agenda: Agenda, helpers: Sequence[Pass], sizes: Sizes) -> None:
        self._agenda, self._sizes = agenda, sizes
        self._helpers = [helper for helper in helpers if not helper.whole_model]

    def of(self, owner: Pass, finding: Finding, passes_only: bool) -> Iterator[Option]:
        """`passes_only` leaves out the moves that need no other pass to prepare them."""
        history, model, blockers = self._agenda.history, self._agenda.model, finding.blockers
        if passes_only:
            yield from self._other_passes(owner, _nodes_near_blockers(finding))
            return
        if not finding.near and (finding.pattern is None or finding.distance):
            # It is far from a match. Only what can be tried for all such nodes at once is tried.
            yield from self._fixing_sizes(finding) if finding.pattern is None else ()
            return
        if needed := max((blocker.opset or 0 for blocker in blockers), default=0):
            # These two go first, since one trial of them serves every site.
            yield self.raising(needed)
        if any(blocker.other_target for blocker in blockers) and history.target is Target.ONNX:
            yield Option("target", retarget)
        if needed:
            if model.header.functions:
                yield from self._other_passes(owner, [n for n in model.ordered() if n.signature is None][:1])
            return
        if step := history.blocking_step(owner.name, finding.anchor):
            if step.decision is Decision.REJECT:
                move = Move(f"take back the rejection of step {step.number}", Decision.REOPEN, step.proposal)
                yield Option(move, lambda: move)
            return
        yield from self._other_passes(owner, _nodes_near_blockers(finding))
        for blocker in blockers:
            yield from self._for_blocker(blocker, finding)
        yield from self._fixing_sizes(finding)

    def raising(self, needed: int) -> Option:
        text = f"raise the opset to {needed} (--opset {needed})"
        return Option(("opset", needed), partial(move_of, self._agenda, opset.raise_opset(needed), None, text), True)

    def _other_passes(self, owner: Pass, nodes: Sequence[Node]) -> Iterator[Option]:
        for node in nodes:
            for helper in self._helpers:
                if (helper.ops is None or node.op in helper.ops) and (helper is not owner or node.op != "Constant"):
                    yield Option(
                        (helper, node), partial(move_of, self._agenda, helper, node, f"run {helper.name} first")
                    )

    def _for_blocker(self, blocker: Blocker, finding: Finding) -> Iterator[Option]:
        agenda, value = self._agenda, blocker.value
        if blocker.kind is Kind.ESCAPES and value is not None:
            text = f"take the shape of {value.name!r} from the tensors that it is computed from"
            measurer = outside_readers.shape_from_operands(value, finding.nodes)
            yield Option(("shape", value, finding), partial(move_of, agenda, measurer, None, text))
            yield Option(("copy", value, finding), partial(self._copying, value, finding))
        if blocker.kind is Kind.NOT_CONSTANT and value and (defaults := constant_inputs.overridable_sources(value)):
            yield Option(tuple(defaults), partial(freezing, agenda, defaults))

    def _copying(self, value: Value, finding: Finding) -> Move | None:
        copier = outside_readers.copy_for_outside_readers(value, finding.nodes)
        move = move_of(self._agenda, copier, None, f"give the outside reader its own copy of {value.name!r}")
        return move and replace(move, copies=tuple(node.proto.op_type for node in move.proposal.patch.created))

    def _fixing_sizes(self, finding: Finding) -> Iterator[Option]:
        about_sizes = any(blocker.kind in (Kind.SHAPE, Kind.NOT_CONSTANT, Kind.GUARD) for blocker in finding.blockers)
        if about_sizes and input_shapes.depends_on_sizes(finding.nodes):
            # The batch axis is tried first, since fixing it alone leaves the other axes dynamic.
            values = (blocker.value for blocker in finding.blockers if blocker.kind is Kind.SHAPE and blocker.value)
            for name in dict.fromkeys(filter(None, map(input_shapes.batch_axis, values))):
                text = f"fix the axis {name} to 1, after which the model refuses a larger batch"
                pin = WithoutFailingBranches(input_shapes.pin_axis(name, 1))
                yield Option(("batch", name), partial(move_of, self._agenda, pin, None, text, changes_interface=True))
            yield Option("sizes", self._pinning)

    def _pinning(self) -> Move | None:
        if not (shapes := self._sizes()):
            return None
        flags = " ".join(f"--shape {name}={','.join(map(str, shape))}" for name, shape in shapes.items())
        pin = WithoutFailingBranches(input_shapes.pin_shapes(shapes))
        return move_of(self._agenda, pin, None, f"fix the dynamic sizes, as with {flags}", changes_interface=True)


def _nodes_near_blockers(finding: Finding) -> list[Node]:
    """Return the nodes where running another pass may help: those of the blockers, and their producers and readers."""
    nodes: list[Node | None] = []
    for blocker in finding.blockers:
        value = blocker.value
        if blocker.kind is Kind.ESCAPES and value is not None:
            nodes += [reader for reader in value.readers if reader not in finding.nodes][:4]
        elif value is not None and value.producer is not None and blocker.kind is not Kind.CONSTANT:
            above = [value.producer]
            for node in above:
                above += [p for v in node.operands if (p := v.producer) and p not in above and len(above) < 8]
            nodes += above if blocker.kind is not Kind.INTERPOSED else above[:1]
        if blocker.kind in _STRUCTURAL and blocker.at is not None:
            nodes += nodes_near([blocker.at], 1 if blocker.kind is Kind.CONSTANT else 2, 10)
    return [node for node in dict.fromkeys(nodes) if node is not None and node.results]
