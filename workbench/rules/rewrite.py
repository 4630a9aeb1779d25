"""The `@rule` decorator and `Rewrite`: a pass written as a pattern, guards and a replacement."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from workbench.errors import RuleError
from workbench.graph.edit import Edit
from workbench.graph.nodes import Node
from workbench.rules.blockers import Blocked, Blocker, Kind
from workbench.rules.findings import Finding, Proposal
from workbench.rules.guards import Guard, Match
from workbench.rules.matcher import given
from workbench.rules.pattern import Pattern
from workbench.rules.placement import Placement, escapes, filled_in, is_near, most_mismatches
from workbench.rules.protocol import Context, Pass, Target
from workbench.rules.replacement import Builder, SameRounding, opset_blockers
from workbench.rules.root_search import alignments
from workbench.rules.safeguards import patch_blockers
from workbench.rules.skeleton import Screen
from workbench.rules.terms import Operand, Term, Together
from workbench.rules.variables import require_bound, variables_of
from workbench.words import count

#: How far a near miss may be from the pattern.
MAX_DISTANCE = 3
_MAX_JUDGED = 24


@dataclass(frozen=True)
class Rewrite:
    """A rule's pattern, guards and replacement.

    A guard, or a replacement that is a function, names the rule's variables as its parameters and gets what they
    matched. A guard answers True, False, None for unknown, or a Blocker; its docstring says what it expects. A
    replacement function may answer with a Blocker too.
    """

    #: A formula, or a list of spellings.
    find: Term | Sequence[Term]
    replace: Operand | SameRounding | Callable[..., Operand | SameRounding | Blocker]
    _: KW_ONLY
    where: Guard | Sequence[Guard] = ()
    #: Whether results stay the same bit for bit.
    exact: bool = False
    #: A different replacement for target="onnxruntime". With `replace=None` the rule fires only for that target.
    onnxruntime: Operand | Callable[..., Operand | Blocker] = None
    #: A filter: where it returns False, `explain` lists no near miss, and a run's summary does not count the site.
    only: Guard | None = None
    #: The opset that `replace` needs at every site, if known. It spares a run at an older opset the matching.
    opset: int = 0

    @property
    def guards(self) -> list[Guard]:
        return _listed(self.where)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Sequence) else [given]


class _Built(NamedTuple):
    edit: Edit | None
    obstacles: Sequence[Blocker]
    same_rounding: bool = False


class Rule(Pass):
    """A pass that is written as a formula, or as several cases of which each is one.

    The anchor of a site is the node of the formula's rarest operator, or else its root.
    """

    def __init__(self, function: Callable[..., Rewrite | Sequence[Rewrite]]) -> None:
        self.variables = variables_of(function)
        answer: Any = function(**self.variables)
        cases: list[Rewrite] = list(answer) if isinstance(answer, list | tuple) and answer else [answer]
        for case in cases:
            if not isinstance(case, Rewrite):
                raise RuleError(f"Rule {function.__name__!r} must return a Rewrite, not {type(case).__name__}.")
        super().__init__(function, all(case.exact for case in cases))
        #: Each spelling, with the case that it belongs to.
        self.cases: dict[Pattern, Rewrite] = {Pattern(root): case for case in cases for root in _listed(case.find)}
        self.rewrite: Rewrite = cases[0]
        self.patterns = list(self.cases)
        #: Whether it is made of ordinary formulas alone, as the fusions are.
        self.is_formula = all(pattern.is_formula for pattern in self.patterns)
        self._opset = min(case.opset for case in cases)
        self._is_for_any_target = any(case.replace is not None for case in cases)
        self.ops = frozenset().union(*(pattern.anchor_ops for pattern in self.patterns))
        self._names: set[str] = set().union(*(pattern.names for pattern in self.patterns))
        self._starting_at = {op: [each for each in self.patterns if op in each.anchor_ops] for op in self.ops}
        for case in cases:
            spellings = [pattern for pattern in self.patterns if self.cases[pattern] is case]
            users = case.replace, case.onnxruntime, case.only, *case.guards
            require_bound(self.name, users, spellings, self.variables.values(), self._names)

    @cached_property
    def suspects(self) -> frozenset[str]:
        return frozenset().union(*(pattern.lookalikes for pattern in self.patterns))

    def look(self, node: Node | None, context: Context) -> Finding | None:
        assert node is not None
        return self.match(node, context) if self._applies_to_target(context) else None

    def glance(self, node: Node | None, context: Context) -> Proposal | bool:
        assert node is not None
        if self._cannot_fire(context):
            return True
        found, is_site = self._placements(node, 0), False
        if not found:
            return False
        tested = list(context.model.consulted)
        with self.blamed(node):
            for placement in found[:_MAX_JUDGED]:
                case, match = self.cases[placement.pattern], self.arguments(placement, context)
                context.model.consulted[:] = tested
                if case.only and not match.holds(case.only):
                    continue
                is_site, is_open = True, all(map(match.holds, case.guards)) and not any(escapes(placement))
                if is_open and (proposal := self._judge(placement, match, context, (), asks=False).proposal):
                    return proposal
        return is_site

    def match(self, node: Node, context: Context) -> Finding | None:
        """Like `look`, but also report a match that is blocked, if only by the target."""
        return self._best(self._placements(node, 0), context, ())

    def siblings(self, finding: Finding, context: Context) -> list[Finding]:
        """Return the other exact matches at a finding's anchor, such as a second norm that shares its statistics."""
        if finding.anchor is None or not any(blocker.kind is Kind.ESCAPES for blocker in finding.blockers):
            return []
        found, left = [finding], self._placements(finding.anchor, 0)
        while True:
            nodes = found[-1].nodes
            left = [p for p in left if p.root not in nodes and nodes[-1] not in p.alignment.nodes]
            if (sibling := self._best(left, context, ())) is None:
                return found[1:]
            found.append(sibling)

    def _cannot_fire(self, context: Context) -> bool:
        """Return True if the target or the opset blocks every site."""
        is_too_old = context.model.opset < self._opset and self._is_standard(context)
        return is_too_old or not self._applies_to_target(context)

    def _is_standard(self, context: Context) -> bool:
        return context.target is Target.ONNX or all(case.onnxruntime is None for case in self.cases.values())

    def _applies_to_target(self, context: Context) -> bool:
        return context.target is Target.ONNXRUNTIME or self._is_for_any_target

    def examine(self, node: Node | None, context: Context, waive: Collection[Blocker] = ()) -> Finding | None:
        assert node is not None and self.ops is not None
        limit = min(MAX_DISTANCE - (node.op not in self.ops), max(map(most_mismatches, self.patterns)))
        budgets = range(limit + 1 if self._applies_to_target(context) else 1)
        return next(filter(None, (self._best(self._placements(node, n), context, waive) for n in budgets)), None)

    def _placements(self, anchor: Node, budget: int) -> list[Placement]:
        anchor.graph.model.consulted.clear()
        screen = None if budget else Screen(anchor)
        if screen:
            patterns = [p for p in self._starting_at.get(anchor.op, ()) if screen.fits_anchor(p.anchor_skeleton)]
        else:
            patterns = [p for p in self.patterns if anchor.op in p.lookalikes]
        if not patterns:
            return []
        search = partial(alignments, screen=screen)
        try:
            found = [Placement(p, anchor, *pair) for p in patterns for pair in search(p, anchor, budget)]
        except Exception:
            with self.blamed(anchor):
                raise
        return sorted(found, key=lambda placement: placement.alignment.rank) if found[1:] else found

    def _best(self, found: Sequence[Placement], context: Context, waive: Collection[Blocker]) -> Finding | None:
        """Return the finding of the largest match that fires, or else that of the closest match."""
        if not found:
            return None
        findings, tested = [], list(context.model.consulted)
        with self.blamed(found[0].anchor):
            for placement in found[:_MAX_JUDGED]:
                context.model.consulted[:] = tested
                findings.append(self._judge(placement, self.arguments(placement, context), context, waive))
                if findings[-1].proposal or (not waive and self._is_as_good_as_any(findings[-1], context)):
                    return findings[-1]

        # `escapes` blockers only break ties. Otherwise a match could hide a mismatch by leaving that node out.
        closest = min(findings, key=lambda finding: (finding.distance, not finding.near, len(finding.faults)))
        alike = (finding for finding in findings if (finding.near, finding.faults) == (closest.near, closest.faults))
        return min(alike, key=lambda finding: len(finding.blockers))

    def _is_as_good_as_any(self, finding: Finding, context: Context) -> bool:
        """Return True if the finding's one blocker is the target or the opset, which blocks every other match too."""
        is_alone = finding.near and not finding.distance and len(finding.blockers) == 1
        return is_alone and self._cannot_fire(context) and not (finding.faults and self._applies_to_target(context))

    def _judge(
        self, placement: Placement, match: Match, context: Context, waive: Collection[Blocker], asks: bool = True
    ) -> Finding:
        """Return the finding of one match. `asks` is False where the guards are known to hold."""
        pattern, anchor, root, alignment = placement
        case, model = self.cases[pattern], context.model
        nodes = tuple(sorted(alignment.nodes, key=lambda node: (node is root, node.position)))
        filtered_out = match.ask(case.only) if case.only and asks else None
        refusals = (blocker for _, blocker in match.answers(case.guards if asks else ()) if blocker)
        objections = [filtered_out] if filtered_out else list(refusals)
        blockers = [*alignment.blockers, *(escapes(placement) if asks else ()), *objections]
        near = not filtered_out and is_near(pattern, anchor, alignment, bool(objections))
        edit, same_rounding = None, False
        if waive or near or (pattern.is_formula and not filtered_out):
            edit, obstacles, same_rounding = self._build(context, placement, nodes, match, bool(blockers))
            # For a near miss, a result of another shape or type only repeats what its other blockers say.
            blockers += [b for b in obstacles if not alignment.cost or b.kind is Kind.OPSET or b.value is not None]
        remaining = tuple(blocker for blocker in dict.fromkeys(blockers) if blocker not in waive)
        proposal = None
        if not remaining:
            if edit is None:
                raise RuleError("no replacement can be built, since the blockers leave part of it undefined")
            patch, rounds = edit.finish(), not (case.exact or same_rounding)
            remaining = tuple(patch_blockers(model, patch, root, rounds) if self.is_shipped and not waive else ())
        if not remaining:
            proposal = Proposal(self.name, anchor, nodes, patch, case.exact, match.bindings)
            proposal = replace(proposal, waived=tuple(blockers), state=model.state, consulted=tuple(model.consulted))
        return Finding(
            self.name, anchor, nodes, proposal, remaining, pattern.root, alignment.cost, alignment.evidence, near
        )

    def arguments(self, placement: Placement, context: Context) -> Match:
        """Return what the guards and the replacement get for one match."""
        alignment = placement.alignment
        defaults = {name: variable.default for name, variable in self.variables.items() if variable.optional}
        bindings = defaults | alignment.bindings
        # A name of another spelling, or of a choice not taken, is absent. In a near miss a variable may be unmatched.
        arguments: dict[str, Any] = dict.fromkeys(self._names - (self.variables.keys() if alignment.cost else set()))
        arguments |= {name: given(self.variables.get(name), bound) for name, bound in bindings.items()}
        return Match(
            placement.root,
            bindings,
            {"context": context, **arguments, "root": placement.results[0]},
            bool(alignment.cost),
        )

    def _build(
        self, context: Context, placement: Placement, nodes: Sequence[Node], match: Match, already_blocked: bool
    ) -> _Built:
        """Build the replacement. At a site that is already blocked, an exception is expected and is ignored."""
        case, root, edit = self.cases[placement.pattern], match.root, Edit(context.model)
        special = case.onnxruntime
        chosen = special if special is not None and context.target is Target.ONNXRUNTIME else case.replace
        if chosen is None:
            return _Built(None, [Blocker(Kind.GUARD, root, 'target="onnxruntime"', 'target="onnx"', other_target=True)])
        try:
            answer = match.call(chosen) if callable(chosen) else chosen
            if isinstance(answer, Blocker):
                return _Built(None, [answer if answer.at else replace(answer, at=root)])
            term: Any = answer.replacement if isinstance(answer, SameRounding) else answer
            term = term if callable(chosen) else filled_in(term, placement.alignment, {})
            if blockers := opset_blockers(term, context.model.opset, root):
                other_target = special is not None and chosen is not special
                return _Built(None, [replace(blocker, other_target=other_target) for blocker in blockers])
            terms, results = term.roots if isinstance(term, Together) else [term], placement.results
            if len(terms) != len(results):
                raise RuleError(f"it finds {count(len(results), 'value')}, and its replacement has {len(terms)}")
            Builder(context, edit, nodes, match.bindings).replace(dict(zip(results, terms)))
        except Blocked as blocked:
            # A result of another shape or type has been built, and can be waived; other obstacles leave nothing.
            return _Built(edit if edit.finish().equals else None, blocked.blockers)
        except Exception:
            if not already_blocked:
                raise
            return _Built(None, ())
        return _Built(edit, (), isinstance(answer, SameRounding))


def rule(function: Callable[..., Rewrite | Sequence[Rewrite]]) -> Rule:
    """Make a pass of a function that returns a `Rewrite`, or a list of them. Its parameters are the variables.

    Annotate one with `Constant` or `Scalar` to demand that; give it a default to let it be absent.
    """
    return Rule(function)
