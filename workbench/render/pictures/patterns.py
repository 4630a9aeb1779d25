"""Builds the scene of a rule's pattern, alone or beside a site that it matches or nearly matches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.graph.nodes import Node
from workbench.render.pictures.keys import node_key
from workbench.render.pictures.neighbourhood import neighbourhood
from workbench.render.pictures.scene import Box, Form, Link, Mark, Scene
from workbench.rules.blockers import Kind
from workbench.rules.findings import Finding
from workbench.rules.pattern import PRODUCT_OPS, SUM_OPS
from workbench.rules.terms import (
    Call,
    Either,
    Operand,
    Role,
    Spread,
    Term,
    Together,
    Variable,
    Wrapper,
    formula,
    is_optional,
    walk,
)
from workbench.rules.tracing import Comparison, Outcome
from workbench.words import clip


def _keys(terms: Iterable[Term]) -> dict[Term, str]:
    return {term: f"term:{index}" for index, term in enumerate(terms)}


def _unwrapped(term: Operand, choose: Callable[[Either], Operand] | None) -> Operand:
    while isinstance(term, Wrapper) or (choose and isinstance(term, Either)):
        term = choose(term) if choose and isinstance(term, Either) else term.parts[0]
    return term


def _terms(root: Operand, choose: Callable[[Either], Operand] | None) -> dict[Term, list[Operand]]:
    """Map each term that gets a box to its operands. Operands come before the terms that use them."""
    found: dict[Term, list[Operand]] = {}

    def visit(term: Operand) -> None:
        if isinstance(term, Term) and term not in found:
            parts = [_unwrapped(part, choose) for part in (() if isinstance(term, Spread) else term.parts)]
            for part in parts:
                visit(part)
            found[term] = parts

    visit(_unwrapped(root, choose))
    return found


def _is_inline(term: Operand) -> bool:
    if isinstance(term, Spread):
        return term.variable is None
    return not isinstance(term, Term) or (isinstance(term, Variable) and term.role is not Role.ANY)


def _may_be_absent(term: Term, operands: Sequence[Operand], ops: Collection[str]) -> bool:
    """Return True if the site may have no node for this term, so that it must not be drawn as matched."""
    if not isinstance(term, Call):
        return False
    family = next((family for family in (PRODUCT_OPS, SUM_OPS) if term.op in family), None)
    return any(map(is_optional, operands)) or family.isdisjoint(ops) if family else term.ops.isdisjoint(ops)


def _scene(
    terms: Mapping[Term, list[Operand]], mark: Mark, badges: Mapping[Term, str], optional: Collection[Term] = ()
) -> Scene:
    boxes, links, keys = [], {}, _keys(terms)
    for term, parts in terms.items():
        own = Mark.BLOCKED if term in badges else Mark.PLAIN if term in optional else mark
        if isinstance(term, Call | Either | Together):
            lines = [
                formula(part)
                for part in parts
                if part is not None and _is_inline(part) and not _has_badge(badges, part)
            ]
            lines += [f"{k} = {formula(v)}" for k, v in term.attributes.items()] if isinstance(term, Call) else []
            title = term.op.rpartition(".")[2] if isinstance(term, Call) else type(term).__name__.lower()
            shown, tooltip = tuple(clip(line, 32) for line in lines), clip(formula(term), 300)
            boxes.append(Box(keys[term], title, "", shown, own, Form.NODE, tooltip, badges.get(term, "")))
        elif term in badges or not _is_inline(term):
            note = "optional" if is_optional(term) else ""
            own = own if term in badges else Mark.PLAIN
            boxes.append(Box(keys[term], formula(term), note, (), own, Form.VALUE, "", badges.get(term, "")))
        for part in parts:
            if isinstance(part, Term) and (part in badges or not _is_inline(part)):
                links[part, term] = Link(keys[part], keys[term])
    return Scene(tuple(boxes), tuple(links.values()))


def _has_badge(badges: Mapping[Term, str], part: Operand) -> bool:
    return isinstance(part, Term) and part in badges


def pattern_scene(root: Term, mark: Mark = Mark.PLAIN) -> Scene:
    return _scene(_terms(root, None), mark, {})


@dataclass(frozen=True)
class SiteScenes:
    #: None for a pass without a pattern.
    pattern: Scene | None
    graph: Scene
    #: The keys of corresponding boxes: one in the pattern and one in the graph.
    pairs: tuple[tuple[str, str], ...] = ()


def _graph_scene(finding: Finding, opened: Sequence[str]) -> Scene:
    numbers: defaultdict[Node, list[str]] = defaultdict(list)
    for number, blocker in enumerate(finding.blockers, 1):
        if blocker.at is not None:
            numbers[blocker.at].append(str(number))
    marks = {node: Mark.MATCHED for node in finding.nodes if node.op != "Constant"}
    marks |= dict.fromkeys(numbers, Mark.BLOCKED)
    if not marks:
        box = Box("header", "Model", mark=Mark.BLOCKED if finding.blockers else Mark.MATCHED)
        return Scene((replace(box, badge="1" if finding.blockers else ""),))
    return neighbourhood(marks, opened=opened, badges={node: ",".join(found) for node, found in numbers.items()})


def site_scenes(finding: Finding, opened: Sequence[str] = ()) -> SiteScenes:
    """Build the scenes of a site, with its blockers numbered, and of the spelling that is closest to it."""
    graph = _graph_scene(finding, opened)
    if finding.pattern is None:
        return SiteScenes(None, graph)
    ops, faulty = {node.op for node in finding.nodes}, {blocker.term for blocker in finding.blockers}

    def fit(choice: Operand) -> tuple[bool, int]:
        inside = list(walk(choice))
        calls = {term.ops for term in inside if isinstance(term, Call)}
        return not faulty.isdisjoint(inside), sum(-2 if each.isdisjoint(ops) else 1 for each in calls)

    def choose(term: Either) -> Operand:
        return max(term.choices, key=fit)

    terms = _terms(finding.pattern, choose)
    numbers: defaultdict[Term, list[str]] = defaultdict(list)
    pairs: dict[Term, Node] = {}
    for number, blocker in enumerate(finding.blockers, 1):
        term = _unwrapped(blocker.term, choose)
        if isinstance(term, Term) and term in terms:
            numbers[term].append(str(number))
            if blocker.at is not None and blocker.kind is not Kind.INTERPOSED and isinstance(term, Call):
                pairs.setdefault(term, blocker.at)
    # Sums and products match in any grouping, so only the root and the other operators have one counterpart.
    calls = [term for term in terms if isinstance(term, Call)]
    for op in {call.op for call in calls} - PRODUCT_OPS - SUM_OPS:
        ours, theirs = [call for call in calls if call.op == op], [node for node in finding.nodes if node.op == op]
        pairs = dict(zip(ours, theirs)) | pairs if len(ours) == len(theirs) else pairs
    if calls and finding.nodes:
        pairs.setdefault(calls[-1], finding.nodes[-1])
    absent = {term for term, operands in terms.items() if _may_be_absent(term, operands, ops)}
    pattern = _scene(terms, Mark.MATCHED, {term: ",".join(found) for term, found in numbers.items()}, absent)
    keys = _keys(terms)
    return SiteScenes(pattern, graph, tuple((keys[term], node_key(node)) for term, node in pairs.items()))


def comparison_scenes(
    pattern: Term | None, comparisons: Sequence[Comparison], opened: Sequence[str] = ()
) -> Iterator[SiteScenes]:
    """Yield the scenes after each comparison. They all have the same boxes, so that nothing moves between them."""
    nodes = dict.fromkeys(node for each in comparisons for node in (*each.matched, each.at) if node)
    visited = {each.term for each in comparisons if each.outcome is Outcome.YES}

    def choose(term: Either) -> Operand:
        return max(term.choices, key=lambda choice: sum(10 if part in visited else -1 for part in walk(choice)))

    terms = {} if pattern is None else _terms(pattern, choose)
    plain, keys, agreed = _scene(terms, Mark.PLAIN, {}), _keys(terms), dict[Term, Node | None]()
    for each in comparisons:
        mark, term = Mark.BLOCKED if each.outcome is Outcome.NO else Mark.CHOSEN, _unwrapped(each.term, choose)
        marks = {node: Mark.MATCHED if node in each.matched else Mark.PLAIN for node in nodes}
        marks |= {each.at: mark} if each.at else {}
        agreed = {part: at for part, at in agreed.items() if _still_holds(part, at, each)}
        marked = {keys[part]: Mark.MATCHED for part in agreed}
        if isinstance(term, Term) and term in keys:
            marked[keys[term]] = mark
            agreed |= {term: each.at} if each.outcome is Outcome.YES else {}
        boxes = tuple(replace(box, mark=marked.get(box.key, box.mark)) for box in plain.boxes)
        graph = neighbourhood(marks, opened=opened, context=False)
        yield SiteScenes(None if pattern is None else replace(plain, boxes=boxes), graph)


def _still_holds(term: Term, at: Node | None, now: Comparison) -> bool:
    return term.name in now.bindings if isinstance(term, Variable) else at in now.matched
