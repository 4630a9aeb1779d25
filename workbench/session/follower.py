"""Makes recorded decisions again on the current graph, wherever their sites are found."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from workbench.errors import RuleError, WorkbenchError
from workbench.graph.data import sizes
from workbench.graph.data.facts import input_fact
from workbench.graph.nodes import Node
from workbench.passes import constant_inputs, input_shapes
from workbench.passes.failing_branches import WithoutFailingBranches
from workbench.passes.opset import raise_opset
from workbench.rules.findings import Proposal
from workbench.rules.protocol import Pass, Target
from workbench.rules.visit import Visitor
from workbench.session.agenda import Agenda
from workbench.session.explain.sites import nodes_near, retarget
from workbench.session.history import Decision, Step
from workbench.session.stepper import NOTHING_TO_CHECK, Stepper
from workbench.session.trace.decisions import Recorded
from workbench.session.trace.places import places_of

#: The passes of the steps that an option or a remedy asks for.
OPTION_STEPS = ("raise_opset", "freeze_initializer", "set_values", "pin_shapes", "pin_axis")


def standing(decisions: Sequence[Recorded]) -> list[Recorded]:
    """Return the decisions without the rejections and failures that were taken back, and the steps that did so."""
    kept: dict[Recorded, None] = {}
    rejections: dict[object, Recorded] = {}
    for each in decisions:
        site = (each.pass_name, each.site, each.origin)
        if each.decision is Decision.REOPEN and site in rejections:
            del kept[rejections.pop(site)]
            continue
        kept[each] = None
        if each.decision is Decision.REJECT or (each.decision is Decision.ACCEPT and not each.applied):
            rejections[site] = each
    return list(kept)


class Follower:
    """Goes through the decisions in order, and again through those that are left for as long as the graph changes."""

    def __init__(
        self, agenda: Agenda, stepper: Stepper, passes: Mapping[str, Pass], decisions: Sequence[Recorded]
    ) -> None:
        self._agenda, self._stepper, self._passes = agenda, stepper, passes
        self._history, self._model = agenda.history, agenda.model
        self._decisions = standing(decisions)
        #: The decisions that were made, each with the length of the history after it, and the proposal that ended it.
        self._made: list[tuple[Recorded, int, Proposal | None]] = []
        self._done: set[Recorded] = set()
        self._round: Iterator[Recorded] = iter(())
        self._round_began: object = None

    @property
    def missed(self) -> list[Recorded]:
        self._forget_rolled_back()
        return [each for each in self._decisions if each not in self._done]

    def next(self) -> Proposal | None:
        """Return the next proposal to accept in the usual way. Any other decision before it is made on the way."""
        self._forget_rolled_back()
        while True:
            each = next(self._round, None)
            if each is None:
                if self._round_began == self._history.end:
                    return None
                self._round, self._round_began = iter(self.missed), self._history.end
            elif proposal := self._make(each):
                return proposal

    def _forget_rolled_back(self) -> None:
        """A check that fails late undoes the steps after its own, so their decisions have to be made once more."""
        steps = self._history.steps
        while self._made:
            _, count, proposal = self._made[-1]
            if not count or (count <= len(steps) and steps[count - 1].proposal is proposal):
                break
            self._done.remove(self._made.pop()[0])
            self._round, self._round_began = iter(()), None

    def _note(self, each: Recorded, count: int, proposal: Proposal | None) -> None:
        self._made.append((each, count, proposal))
        self._done.add(each)

    def _make(self, each: Recorded) -> Proposal | None:
        history, stepper = self._history, self._stepper
        if self._is_made_already(each):
            self._note(each, *self._history.end)
            return None
        proposal = self._find(each)
        if proposal is None:
            return None
        # A step that failed its check is tried again. With the check off, nothing could fail it, so it is rejected.
        accepts = each.decision is Decision.ACCEPT and (each.applied or stepper.checker is not None)
        if accepts and not each.forced:
            self._note(each, len(history.steps) + 1, proposal)
            return proposal
        if accepts:
            if not stepper.collect(0):
                self._forget_rolled_back()
                self._round_began = None
                return None
            stepper.accept(proposal, whole=True, force=True)
        else:
            decision = Decision.REJECT if each.decision is Decision.ACCEPT else each.decision
            joined = each.joined and bool(self._made) and self._made[-1][0].number == each.number - 1
            history.record(decision, proposal, False, NOTHING_TO_CHECK, joined)
        self._note(each, *self._history.end)
        return None

    def _is_made_already(self, each: Recorded) -> bool:
        if each.decision is Decision.RETARGET:
            return self._history.target is Target.ONNXRUNTIME
        if each.site is None:
            option = self._option(each)
            return option is not None and option.look(None, self._agenda.context) is None
        marks = (self._history.mark(each.pass_name, anchor) for anchor in self._anchors(each))
        return each.decision is Decision.REJECT and any(m and m.decision is Decision.REJECT for m in marks)

    def _find(self, each: Recorded) -> Proposal | None:
        if each.decision is Decision.RETARGET:
            return retarget().proposal
        stored = each.replacement and Visitor(each.replacement.draft, (), False, each.pass_name)
        owner = each.owner or stored or self._option(each) or self._passes.get(each.pass_name)
        for anchor in [None] if each.site is None else self._anchors(each):
            if each.decision is Decision.REOPEN:
                mark: Step | None = self._history.mark(each.pass_name, anchor)
                if mark and mark.decision is Decision.REJECT:
                    return mark.proposal
            elif owner and (proposal := self._proposal(owner, anchor, each)):
                closing = self._history.blocking_step(each.pass_name, anchor, proposal)
                is_rejected = closing is not None and closing.decision is Decision.REJECT
                if not is_rejected or "rejected" in each.waived or each.decision is Decision.REJECT:
                    return proposal
        return None

    def _proposal(self, owner: Pass, anchor: Node | None, each: Recorded) -> Proposal | None:
        if owner.whole_model != (anchor is None):
            return None
        context = self._agenda.context
        fits = anchor is None or owner.ops is None or anchor.op in owner.ops
        finding = owner.examine(anchor, context) if each.waived else owner.look(anchor, context) if fits else None
        if finding is None:
            return None
        proposal = finding.proposal
        if proposal is None and each.waived and all(blocker.kind in each.waived for blocker in finding.blockers):
            try:
                waived = owner.examine(anchor, context, finding.blockers)
            except RuleError:
                return None
            proposal = replace(waived.proposal, waived=finding.blockers) if waived and waived.proposal else None
        if proposal and anchor and not each.op and all(old.name != each.site for old, _ in proposal.patch.equals):
            return None
        return proposal

    def _anchors(self, each: Recorded) -> Iterator[Node]:
        """Yield the nodes at which the decision's site may be."""
        model, name = self._model, each.site or ""
        if not each.op:
            values = (graph.values.get(name) for graph in model.graphs.values())
            near = nodes_near(value.raw_producer for value in values if value and value.raw_producer)
            yield from (node for node in near if node.results)
            return
        origin = places_of(model).find(name, each.place) if each.origin is None else each.origin
        if origin is not None:
            same = model.by_op[each.op]
            is_loaded = origin in same and origin in same[origin].origins
            yield from [same[origin]] if is_loaded else [node for node in same.values() if origin in node.origins]

    def _option(self, each: Recorded) -> Pass | None:
        """Rebuild the pass of a step that an option or a remedy asked for, from the header that the step left."""
        header, model = each.header, self._model
        if header is None or each.site is not None:
            return None
        declared = {info.name: input_fact(info.type, info.name).shape for info in header.graph.input}
        current = {value.name: value for value in model.main.inputs}
        try:
            if each.pass_name == "raise_opset":
                return raise_opset(max(e.version for e in header.opset_import if e.domain in ("", "ai.onnx")))
            if each.pass_name == "freeze_initializer":
                frozen = [value for name, value in current.items() if value.initializer and name not in declared]
                return WithoutFailingBranches(constant_inputs.freeze(frozen))
            if each.pass_name == "set_values":
                given = {name: tensor.array for name, tensor in each.constants.items() if name in current}
                return WithoutFailingBranches(constant_inputs.set_values(constant_inputs.fitting_values(given, model)))
            if each.pass_name == "pin_shapes":
                fixed = {name: sizes.static(shape) for name, shape in declared.items() if name in current}
                shapes = {name: shape for name, shape in fixed.items() if shape is not None}
                return WithoutFailingBranches(input_shapes.pin_shapes(input_shapes.fitting(shapes, model)))
            if each.pass_name == "pin_axis":
                after = {info.name: info.type.tensor_type.shape.dim for info in header.graph.input}
                for info in model.header.graph.input:
                    for now, then in zip(info.type.tensor_type.shape.dim, after.get(info.name, ())):
                        if now.dim_param and then.dim_value:
                            return WithoutFailingBranches(input_shapes.pin_axis(now.dim_param, then.dim_value))
        except WorkbenchError:
            # This export's inputs do not fit, so the decision is reported as one that found no site.
            return None
        return None
