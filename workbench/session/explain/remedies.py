"""Finds remedies by trying them: make a move, see whether the site is closer to ready, and take it back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from workbench.graph.nodes import Node
from workbench.graph.patch import Patch
from workbench.passes import constant_inputs, on_request, opset
from workbench.passes.failing_branches import WithoutFailingBranches
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Pass, Target
from workbench.session.agenda import Agenda
from workbench.session.explain.explanation import Move, Remedy
from workbench.session.explain.sites import nodes_near, reexamine
from workbench.session.history import Decision
from workbench.session.stepper import NOTHING_TO_CHECK

_MAX_MOVES = 12
#: How many moves may be tried for one site.
_MAX_TRIES = 24
_STRUCTURAL = (Kind.OPERATOR, Kind.WIRING, Kind.CONSTANT, Kind.NOT_CONSTANT, Kind.INTERPOSED)


@dataclass(frozen=True)
class _Option:
    """A move that may help. Sites that need an option with the same key share one trial of it."""

    key: Hashable
    make: Callable[[], Move | None]
    changes_interface: bool = False


@dataclass
class _Case:
    """The state of the search for one site."""

    owner: Pass
    first: Finding
    remedy: Remedy | None = None
    tries: int = 0


class RemedySearch:
    """A search for the remedies of several sites at once.

    `helpers` are the passes that may be run first, and `sizes` gives shapes that dynamic inputs may be fixed to.
    """

    def __init__(
        self, agenda: Agenda, helpers: Sequence[Pass], sizes: Callable[[], dict[str, tuple[int, ...]]]
    ) -> None:
        self.agenda, self.history, self.model = agenda, agenda.history, agenda.model
        self.helpers, self.sizes = [helper for helper in helpers if not helper.whole_model], sizes

    def remedies(self, sites: Sequence[tuple[Pass, Finding]]) -> list[Remedy | None]:
        cases = [_Case(owner, finding) for owner, finding in sites]
        self._search([(case, case.first) for case in cases if case.first.blockers], Remedy((), True), 0)
        return [case.remedy for case in cases]

    def _search(self, cases: Sequence[tuple[_Case, Finding]], so_far: Remedy, idle: int) -> None:
        """Search depth first.

        `idle` counts the latest moves that brought no progress, of which only a few are allowed.
        """
        options = {id(case): self._options(case.owner, finding) for case, finding in cases}
        while cases := [(case, finding) for case, finding in cases if not case.remedy and case.tries < _MAX_TRIES]:
            wanting: dict[Hashable, tuple[_Option, list[tuple[_Case, Finding]]]] = {}
            for case, finding in cases:
                if option := next(options[id(case)], None):
                    wanting.setdefault(option.key, (option, []))[1].append((case, finding))
            for option, group in wanting.values():
                self._try(option, group, so_far, idle)
            cases = [pair for _, group in wanting.values() for pair in group]

    def _try(self, option: _Option, cases: Sequence[tuple[_Case, Finding]], so_far: Remedy, idle: int) -> None:
        move = option.make()
        if move is None:
            return
        remedy = Remedy(
            (*so_far.moves, move),
            True,
            so_far.changes_interface or option.changes_interface,
            so_far.changes_numbers or (move.decision is Decision.ACCEPT and not move.proposal.exact),
        )
        better, unchanged = [], []
        with self.history.temporary_steps():
            self.history.record(move.decision, move.proposal, move.decision is Decision.ACCEPT, NOTHING_TO_CHECK)
            for case, before in cases:
                case.tries += 1
                after = reexamine(self.agenda, case.owner, before)
                if after and not after.blockers:
                    case.remedy = remedy
                elif after and _distance_from_ready(after) < _distance_from_ready(before):
                    better.append((case, after))
                elif after and _distance_from_ready(after) == _distance_from_ready(before):
                    unchanged.append((case, after))
            if len(remedy.moves) < _MAX_MOVES:
                self._search(better, remedy, 0)
                self._search(unchanged if idle < 2 and move.proposal.anchor else [], remedy, idle + 1)

    def _options(self, owner: Pass, finding: Finding) -> Iterator[_Option]:
        """Yield the moves that may help, the least intrusive first."""
        blockers = finding.blockers
        if needed := max((blocker.opset or 0 for blocker in blockers), default=0):
            # These two go first, since one trial of them serves every site.
            text = f"raise the opset to {needed} (--opset {needed})"
            yield _Option(("opset", needed), partial(self._run, opset.raise_opset(needed), None, text))
        if any(blocker.other_target for blocker in blockers) and self.history.target is Target.ONNX:
            yield _Option("target", self._retarget)
        if needed:
            if self.model.header.functions:
                yield from self._other_passes(owner, [n for n in self.model.ordered() if n.signature is None][:1])
            return
        if step := self.history.blocking_step(owner.name, finding.anchor):
            if step.decision is Decision.REJECT:
                move = Move(f"take back the rejection of step {step.number}", Decision.REOPEN, step.proposal)
                yield _Option(move, lambda: move)
            return
        yield from self._other_passes(owner, _nodes_near_blockers(finding))
        for blocker in blockers:
            yield from self._options_for_blocker(blocker, finding)

    def _other_passes(self, owner: Pass, nodes: Sequence[Node]) -> Iterator[_Option]:
        for node in nodes:
            for helper in self.helpers:
                if (helper.ops is None or node.op in helper.ops) and (helper is not owner or node.op != "Constant"):
                    yield _Option((helper, node), partial(self._run, helper, node, f"run {helper.name} first"))

    def _options_for_blocker(self, blocker: Blocker, finding: Finding) -> Iterator[_Option]:
        value = blocker.value
        if blocker.kind is Kind.ESCAPES and value is not None:
            text = f"give the outside reader its own copy of {value.name!r}"
            copier = on_request.copy_for_outside_readers(value, finding.nodes)
            yield _Option((value, finding), partial(self._run, copier, None, text))
        if blocker.kind is Kind.NOT_CONSTANT and value and (defaults := constant_inputs.overridable_sources(value)):
            text = f"freeze the initializer {', '.join(repr(default.name) for default in defaults)}"
            yield _Option(tuple(defaults), partial(self._run, constant_inputs.freeze(defaults), None, text), True)
        about_sizes = blocker.kind in (Kind.SHAPE, Kind.NOT_CONSTANT, Kind.GUARD)
        if about_sizes and on_request.depends_on_sizes(finding.nodes) and (shapes := self.sizes()):
            flags = " ".join(f"--shape {name}={','.join(map(str, shape))}" for name, shape in shapes.items())
            text = f"fix the dynamic sizes, as with {flags}"
            pin = WithoutFailingBranches(on_request.pin_shapes(shapes))
            yield _Option("sizes", partial(self._run, pin, None, text), True)

    def _run(self, helper: Pass, node: Node | None, text: str) -> Move | None:
        finding = helper.look(node, self.agenda.context)
        if finding is None or finding.proposal is None or self.history.blocking_step(helper.name, node):
            return None
        return Move(text, Decision.ACCEPT, finding.proposal)

    def _retarget(self) -> Move:
        text = "switch the target to onnxruntime (--target onnxruntime)"
        return Move(text, Decision.RETARGET, Proposal("target", None, (), Patch(), note="target onnxruntime"))


def _distance_from_ready(finding: Finding) -> tuple[int, int]:
    return finding.distance, len(finding.blockers)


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
