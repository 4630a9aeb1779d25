"""Follows one pass at one node: the matcher's comparisons, then each guard's arguments and answer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from workbench import display
from workbench.errors import WorkbenchError
from workbench.graph.nodes import Node
from workbench.rules.blockers import Blocker
from workbench.rules.findings import Finding, Proposal
from workbench.rules.placement import Placement
from workbench.rules.protocol import Context, Pass
from workbench.rules.rewrite import Rule
from workbench.rules.root_search import alignments
from workbench.rules.source_lines import returning_line
from workbench.rules.terms import Operand, Term, formula
from workbench.rules.tracing import Comparison, Outcome, TracingMatcher, Try
from workbench.rules.visit import Visitor
from workbench.session.agenda import Agenda
from workbench.session.explain.sites import examine, nodes_near
from workbench.words import clip, listed, some


@dataclass(frozen=True, eq=False, repr=False)
class Attempt(display.Shown):
    """What one pass does at one node."""

    owner: Pass
    at: Node
    #: Where the matching starts, and why there.
    opening: str
    #: The spelling that got furthest, and its comparisons. A visitor has no pattern.
    pattern: Term | None
    comparisons: tuple[Comparison, ...]
    #: For each other try, how far it got.
    others: tuple[str, ...] = ()
    #: The pass's own answer at the anchor: a match, or else the nearest miss.
    finding: Finding | None = None

    @property
    def pass_name(self) -> str:
        return self.owner.name

    @property
    def blockers(self) -> tuple[Blocker, ...]:
        return self.finding.blockers if self.finding else ()

    @property
    def proposal(self) -> Proposal | None:
        return self.finding.proposal if self.finding else None

    @property
    def result(self) -> str:
        if self.proposal:
            return f"It proposes: {self.proposal.summary}."
        return "It matches, but is blocked." if self.finding and not self.finding.distance else "It does not match."

    def to_json(self) -> dict[str, Any]:
        comparisons = [
            {"outcome": str(each.outcome), "text": each.text, "depth": each.depth, "source": each.source}
            | {"node": each.at and each.at.label, "bindings": dict(each.bindings)}
            for each in self.comparisons
        ]
        return {
            "pass": self.pass_name,
            "node": self.at.label,
            "status": "ready" if self.proposal else "blocked",
            "pattern": None if self.pattern is None else formula(self.pattern),
            "comparisons": comparisons,
            "others": list(self.others),
            "blockers": [blocker.to_json() for blocker in self.blockers],
        }

    def __repr__(self) -> str:
        return display.text(self)


def attempt_at(agenda: Agenda, owner: Pass, node: Node) -> Attempt:
    if owner.whole_model:
        raise WorkbenchError(f"{owner.name} looks at the whole model, and not at one node. Ask `explain` about it.")
    if not node.results:
        return Attempt(owner, node, f"{node.label} has no output, so no pass looks at it.", None, ())
    return _of_rule(agenda, owner, node) if isinstance(owner, Rule) else _of_function(agenda, owner, node)


def _of_rule(agenda: Agenda, rule: Rule, node: Node) -> Attempt:
    anchor, finding = _site_of(agenda, rule, node)
    tries: list[Try] = []
    trace, starts = partial(TracingMatcher, tries), listed(sorted(rule.ops or ()), "or")
    for pattern in rule.patterns:
        first = len(tries)
        if anchor.op in pattern.anchor_ops:
            list(alignments(pattern, anchor, 0, trace))
        # The matcher's shortcuts rule out many places with no comparison. Those are made here, to show the reason.
        if finding and finding.pattern is pattern.root:
            starts_at: list[tuple[Operand, Node]] = [(pattern.root, finding.nodes[-1])]
        elif pattern.reach and anchor.op in pattern.anchor_ops:
            starts_at = [(pattern.key, anchor), *((pattern.root, reader) for reader in anchor.output.readers[:1])]
        else:
            starts_at = [(pattern.root, anchor)]
        for term, start in starts_at:
            made = tries[first:]
            is_new = all((each.term, each.start) != (term, start.output) for each in made if start.results)
            if start.results and is_new and not (made and made[0].term is pattern.key and not made[0].matches):
                list(trace(pattern, anchor).align(term, pattern.result_of(start) or start.output))
    best = max(tries, key=lambda each: _rank(each, finding))
    comparisons = list(_until_answer(best, rule, finding, agenda.context))
    if anchor.op in (rule.ops or ()):
        opening = f"The rule starts at each {starts}, here {anchor.label}."
    else:
        opening = f"The rule starts at each {starts}, and {anchor.label} is {anchor.op}, so a run never tries it here."
    part = "the pattern" if best.term is best.pattern.root else f"the {anchor.op} and its operands"
    opening += f" From {best.start.producer and best.start.producer.label} upwards it compares {part}."
    rest = [each for each in tries if each is not best and (each.term is each.pattern.root or not each.matches)]
    others = dict.fromkeys(_summary(each, rule) for each in sorted(rest, key=lambda t: t.progress, reverse=True))
    return Attempt(rule, node, opening, best.pattern.root, tuple(comparisons), tuple(others), finding)


def _site_of(agenda: Agenda, rule: Rule, node: Node) -> tuple[Node, Finding | None]:
    """Return the anchor of the rule's closest site that has the node in it. Without one, the node is the anchor."""
    anchors = [node, *(other for other in nodes_near([node])[1:] if other.op in (rule.ops or ()))]
    findings = [found for anchor in anchors if (found := examine(agenda, rule, anchor)) and node in found.nodes]
    findings += [other for found in findings if not found.distance for other in rule.siblings(found, agenda.context)]
    near = (found for found in findings if node in found.nodes and (found.near or found.anchor is node))
    best = min(near, key=lambda found: (found.distance, -found.evidence), default=None)
    return (best.anchor or node, best) if best else (node, None)


def _rank(attempt: Try, finding: Finding | None) -> tuple[object, ...]:
    is_whole = attempt.term is attempt.pattern.root
    nodes = set(finding.nodes) if finding and finding.pattern is attempt.pattern.root else None
    is_answer = is_whole and any(set(match.nodes) == nodes for match, _ in attempt.matches)
    is_closest = bool(finding and nodes and (attempt.start.producer is finding.nodes[-1] or not is_whole))
    return is_answer, is_whole or not attempt.matches, is_closest, attempt.progress


def _until_answer(attempt: Try, rule: Rule, finding: Finding | None, context: Context) -> Iterator[Comparison]:
    """Yield the comparisons up to the match that the rule's answer is about, and then what is asked of that match."""
    chosen = (pair for pair in attempt.matches if finding and set(pair[0].nodes) == set(finding.nodes))
    if finding is None or finding.distance or (pair := next(chosen, None)) is None:
        yield from attempt.comparisons
        return
    yield from attempt.comparisons[: pair[1]]
    root, done = finding.nodes[-1], replace(attempt.comparisons[pair[1] - 1], depth=0, term=None)
    match, refused = rule.arguments(Placement(attempt.pattern, root, root, pair[0]), context), list[Blocker]()
    case = rule.cases[attempt.pattern]
    with rule.blamed(finding.anchor):
        for guard, blocker in match.answers(filter(None, [case.only, *case.guards])):
            call = f"guard {guard.__name__}({match.shown(guard)})"
            if blocker is None:
                yield replace(done, outcome=Outcome.YES, text=f"{call} answers yes", at=None)
                continue
            refused.append(blocker)
            found = "" if blocker.found == match.shown(guard) else f", found {blocker.found}"
            text = f"{call} answers no: expected {blocker.expected}{found}"
            yield replace(done, outcome=Outcome.NO, text=text, at=blocker.at, source=blocker.source)
            if guard is case.only:
                break
    yield from (_refusal(blocker, done) for blocker in finding.blockers if blocker not in refused)


def _refusal(blocker: Blocker, before: Comparison) -> Comparison:
    text = f"{blocker.kind}: expected {blocker.expected}, found {blocker.found}"
    return replace(before, outcome=Outcome.NO, text=text, at=blocker.at, source=blocker.source)


def _summary(attempt: Try, rule: Rule) -> str:
    start = attempt.start.producer
    place = f"spelling {rule.patterns.index(attempt.pattern) + 1} from {start and start.label}"
    if attempt.matches:
        return f"{place}: matches {len(attempt.matches[0][0].nodes)} nodes"
    refusals = [each for each in attempt.comparisons if each.outcome is Outcome.NO]
    last = max(refusals, key=lambda each: (len(each.matched), len(each.bindings)), default=None)
    return f"{place}: {clip(last.text, 140) if last else 'no reading of the graph has enough operands'}"


def _of_function(agenda: Agenda, owner: Pass, node: Node) -> Attempt:
    if owner.ops is not None and node.op not in owner.ops:
        text = f"expected {some(sorted(owner.ops), 12)}, found {node.op}"
        opening = "The pass is called only for the operators that it names."
        return Attempt(owner, node, opening, None, (Comparison(Outcome.NO, text, at=node),))
    agenda.model.consulted.clear()
    finding = examine(agenda, owner, node)
    read = [other for other in dict.fromkeys(agenda.model.consulted) if other.alive]
    comparisons = [Comparison(Outcome.YES, f"it is called with {node.label}", at=node, matched=(node,))]
    for other in read if isinstance(owner, Visitor) else ():
        text, before = f"it finds the {other.op} {other.label}", comparisons[-1].matched
        comparisons.append(Comparison(Outcome.YES, text, at=other, matched=(*before, other)))
    if finding is None:
        look = partial(owner.look, node, agenda.context)
        line = returning_line(owner.function, look) if isinstance(owner, Visitor) else None
        comparisons.append(replace(comparisons[-1], outcome=Outcome.NO, text="it returns None", at=node, source=line))
    comparisons += [_refusal(blocker, comparisons[-1]) for blocker in (finding.blockers if finding else ())]
    opening = "The pass is a function and has no pattern, so only what it finds and answers can be shown."
    return Attempt(owner, node, opening, None, tuple(comparisons), (), finding)
