"""Examines a single site, finds it again after other steps, and makes the trial steps that other searches share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch
from workbench.passes import constant_inputs
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Pass
from workbench.rules.rewrite import Rule
from workbench.session.agenda import Agenda
from workbench.session.explain.explanation import Move
from workbench.session.history import Decision, History
from workbench.session.stepper import NOTHING_TO_CHECK
from workbench.words import some

_NEIGHBOURHOOD = 10


def examine(agenda: Agenda, owner: Pass, node: Node | None, near_misses: bool = True) -> Finding | None:
    """Return a pass's finding at a node, with a blocker added if the site was rejected or failed its check."""
    ops = owner.suspects if near_misses else owner.ops
    if node is not None and (not node.results or (ops is not None and node.op not in ops)):
        return None
    if near_misses:
        finding = owner.examine(node, agenda.context)
    elif node and isinstance(owner, Rule):
        finding = owner.match(node, agenda.context)
    else:
        finding = owner.look(node, agenda.context)
    return finding and with_rejection(agenda, finding)


def pending(agenda: Agenda, owner: Pass, node: Node | None) -> Proposal | None:
    """Return a pass's proposal at a node, unless it has none or the site is closed."""
    if node is not None and ((owner.ops is not None and node.op not in owner.ops) or not node.results):
        return None
    found = owner.glance(node, agenda.context)
    return found if isinstance(found, Proposal) and not agenda.history.blocking_step(owner.name, found.anchor) else None


def with_rejection(agenda: Agenda, finding: Finding) -> Finding:
    step = agenda.history.blocking_step(finding.pass_name, finding.anchor)
    if not step:
        return finding
    rejected = step.decision is Decision.REJECT
    found = (
        f"a rejection at step {step.number}"
        if rejected
        else f"a failed check at step {step.number}: {step.check.reason}"
    )
    blocker = Blocker(Kind.REJECTED, finding.anchor, "a site that is still open", found)
    return replace(finding, proposal=None, blockers=(*finding.blockers, blocker))


def successors(model: Model, node: Node, ops: Iterable[str] = ()) -> Iterator[Node]:
    """Yield the current nodes that stand for a node of another state: those of its operator first, then of `ops`."""
    nearest = dict.fromkeys([model.nodes.get(node.id), *(value.raw_producer for value in node.results[:1])])
    likely = [other for other in nearest if other and other.op == node.op and other.origins & node.origins]
    yield from likely
    for op in dict.fromkeys([node.op, *sorted(ops)]):
        yield from [other for other in model.by_op[op].values() if other.origins & node.origins and other not in likely]


def reexamine(agenda: Agenda, owner: Pass, finding: Finding, near_misses: bool = True) -> Finding | None:
    """Return the finding at the same site in the current graph, even if steps have replaced its anchor."""
    if finding.anchor is None:
        return examine(agenda, owner, None)
    places = successors(agenda.model, finding.anchor, owner.ops or ())
    found = next(filter(None, (examine(agenda, owner, node, near_misses) for node in places)), None)
    if found is None or not isinstance(owner, Rule) or _same_root(found, finding):
        return found
    sibling = next((other for other in owner.siblings(found, agenda.context) if _same_root(other, finding)), None)
    return with_rejection(agenda, sibling) if sibling else found


def _same_root(a: Finding, b: Finding) -> bool:
    """Return True if one finding ends inside the other."""
    return any(first.nodes[-1].origins & node.origins for first, second in ((a, b), (b, a)) for node in second.nodes)


def carried_over(blockers: Iterable[Blocker], place: Callable[[Node], Node]) -> list[Blocker]:
    """Return the blockers of another state, moved to the current nodes that `place` gives."""
    return [replace(blocker, at=blocker.at and place(blocker.at), value=None) for blocker in blockers]


def nodes_near(nodes: Iterable[Node], distance: int = _NEIGHBOURHOOD, limit: int = 150) -> list[Node]:
    """Return the nodes within a distance, nearest first. Paths through constants do not count."""
    found = dict.fromkeys(nodes, 0)
    for node in (todo := list(found)):
        if found[node] < distance and len(found) < limit:
            above = [value.raw_producer for value in node.operands if value.raw_fact.tensor is None]
            below = [reader for value in node.results for reader in list(value.raw_readers.values())[:16]]
            for other in (*above, *below):
                if other is not None and other not in found:
                    found[other] = found[node] + 1
                    todo.append(other)
    return list(found)


def move_of(agenda: Agenda, helper: Pass, node: Node | None, text: str, changes_interface: bool = False) -> Move | None:
    """Return the move that accepts a pass's proposal at a node, if it has one that was not rejected."""
    proposal = pending(agenda, helper, node)
    return Move(text, Decision.ACCEPT, proposal, changes_interface) if proposal else None


def retarget() -> Move:
    text = "switch the target to onnxruntime (--target onnxruntime)"
    return Move(text, Decision.RETARGET, Proposal("target", None, (), Patch(), note="target onnxruntime"))


def freezing(agenda: Agenda, weights: Sequence[Value]) -> Move | None:
    names = some([repr(weight.name) for weight in weights], 6)
    text = f"freeze the initializer{'s' * (len(weights) > 1)} {names} (--freeze)"
    return move_of(agenda, constant_inputs.freeze(weights), None, text, changes_interface=True)


def play(history: History, move: Move) -> Move:
    """Make a move with no check, inside `History.temporary_steps`."""
    history.record(move.decision, move.proposal, move.decision is Decision.ACCEPT, NOTHING_TO_CHECK)
    return move
