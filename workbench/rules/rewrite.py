"""The `@rule` decorator and `Rewrite`: a pass written as a pattern, guards and a replacement."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from workbench.errors import RuleError
from workbench.graph.edit import Edit
from workbench.graph.nodes import Node, Value
from workbench.rules.alignment import Alignment
from workbench.rules.blockers import Blocked, Blocker, Kind, escape
from workbench.rules.findings import Finding, Proposal
from workbench.rules.guards import Guard, Match, parameters
from workbench.rules.pattern import Pattern, similar_ops
from workbench.rules.protocol import Context, Pass, Target
from workbench.rules.replacement import Builder, opset_blockers
from workbench.rules.root_search import alignments
from workbench.rules.safeguards import patch_blockers
from workbench.rules.terms import Named, Operand, Role, Term, Variable, walk

#: How far a near miss may be from the pattern.
MAX_DISTANCE = 3
_MAX_JUDGED = 24
_ROLES = {"Constant": Role.CONSTANT, "Scalar": Role.SCALAR}


@dataclass(frozen=True)
class Rewrite:
    """A rule's pattern, guards and replacement.

    A guard, or a replacement that is a function, names the rule's variables as its parameters and gets what they
    matched. A guard answers True, False, None for unknown, or a Blocker; its docstring says what it expects. A
    replacement function may answer with a Blocker too.
    """

    #: A formula, or a list of spellings.
    find: Term | Sequence[Term]
    replace: Operand | Callable[..., Operand | Blocker]
    _: KW_ONLY
    where: Guard | Sequence[Guard] = ()
    #: Whether results stay the same bit for bit.
    exact: bool = False
    #: A different replacement for target="onnxruntime". With `replace=None` the rule fires only for that target.
    onnxruntime: Operand | Callable[..., Operand] = None
    #: A filter: where it returns False, `explain` lists no near miss, and a run's summary does not count the site.
    only: Guard | None = None


class Placement(NamedTuple):
    """One match of one spelling, with the nodes at its anchor and its root."""

    pattern: Pattern
    anchor: Node
    root: Node
    alignment: Alignment


def _variable(parameter: inspect.Parameter) -> Variable:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        role = _ROLES.get(annotation.rpartition(".")[2], Role.ANY)
    else:
        role = next((mark for mark in getattr(annotation, "__metadata__", ()) if isinstance(mark, Role)), Role.ANY)
    optional = parameter.default is not parameter.empty
    return Variable(parameter.name, role, optional, parameter.default if optional else None)


class Rule(Pass):
    """A pass that is written as a formula. The anchor of a site is the node of the pattern's rarest operator."""

    def __init__(self, function: Callable[..., Rewrite]) -> None:
        self.variables = {name: _variable(parameter) for name, parameter in parameters(function).items()}
        rewrite = function(**self.variables)
        if not isinstance(rewrite, Rewrite):
            raise RuleError(f"Rule {function.__name__!r} must return a Rewrite, not {type(rewrite).__name__}.")
        super().__init__(function, rewrite.exact)
        self.rewrite = rewrite
        self.patterns = [
            Pattern(root) for root in (rewrite.find if isinstance(rewrite.find, Sequence) else [rewrite.find])
        ]
        self.guards = list(rewrite.where) if isinstance(rewrite.where, Sequence) else [rewrite.where]
        self.ops = frozenset().union(*(pattern.anchor_ops for pattern in self.patterns))
        self._names: set[str] = set().union(*(pattern.names for pattern in self.patterns))
        self._require_bound()

    def _require_bound(self) -> None:
        everywhere = set.intersection(*(pattern.names for pattern in self.patterns))
        defaulted = {name for name, variable in self.variables.items() if variable.optional}
        for part in (self.rewrite.replace, self.rewrite.onnxruntime, self.rewrite.only, *self.guards):
            if callable(part):
                unbound = set(parameters(part)) - self._names - defaulted - {"root"}
            else:
                unbound = (
                    {term.name for term in walk(part) if isinstance(term, Variable | Named)} - everywhere - defaulted
                )
            if unbound:
                user = getattr(part, "__name__", "the replacement")
                raise RuleError(f"In rule {self.name!r}, {user} uses {min(unbound)!r}, which `find` does not bind.")

    @cached_property
    def suspects(self) -> frozenset[str]:
        return frozenset().union(*(pattern.lookalikes for pattern in self.patterns))

    def look(self, node: Node | None, context: Context) -> Finding | None:
        assert node is not None
        return self.match(node, context) if self._applies_to_target(context) else None

    def match(self, node: Node, context: Context) -> Finding | None:
        """Like `look`, but also report a match of a rule that is only for another target."""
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

    def _applies_to_target(self, context: Context) -> bool:
        return self.rewrite.replace is not None or context.target is Target.ONNXRUNTIME

    def examine(self, node: Node | None, context: Context, waive: Collection[Blocker] = ()) -> Finding | None:
        assert node is not None and self.ops is not None
        limit = min(MAX_DISTANCE - (node.op not in self.ops), max(pattern.size for pattern in self.patterns))
        budgets = range(limit + 1 if self._applies_to_target(context) else 1)
        return next(filter(None, (self._best(self._placements(node, n), context, waive) for n in budgets)), None)

    def _placements(self, anchor: Node, budget: int) -> list[Placement]:
        found = (
            Placement(pattern, anchor, root, alignment)
            for pattern in self.patterns
            if anchor.op in (pattern.lookalikes if budget else pattern.anchor_ops)
            for root, alignment in alignments(pattern, anchor, budget)
        )
        return sorted(found, key=lambda placement: placement.alignment.rank)

    def _best(self, found: Sequence[Placement], context: Context, waive: Collection[Blocker]) -> Finding | None:
        """Return the finding of the largest match that fires, or else that of the closest match."""
        if not found:
            return None
        findings = []
        with self.blamed(found[0].anchor):
            for placement in found[:_MAX_JUDGED]:
                findings.append(self._judge(placement, context, waive))
                if findings[-1].proposal:
                    return findings[-1]

        # `escapes` blockers only break ties. Otherwise a match could hide a mismatch by leaving that node out.
        closest = min(findings, key=lambda finding: (finding.distance, not finding.near, len(finding.faults)))
        alike = (finding for finding in findings if (finding.near, finding.faults) == (closest.near, closest.faults))
        return min(alike, key=lambda finding: len(finding.blockers))

    def _judge(self, placement: Placement, context: Context, waive: Collection[Blocker]) -> Finding:
        pattern, anchor, root, alignment = placement
        nodes = tuple(sorted(alignment.nodes, key=lambda node: node.position))
        match, model = self.arguments(root, alignment), context.model
        model.consulted.clear()
        filtered_out = match.ask(self.rewrite.only) if self.rewrite.only else None
        objections = [filtered_out] if filtered_out else list(filter(None, map(match.ask, self.guards)))
        blockers = [*alignment.blockers, *_escapes(nodes, root, alignment.shared), *objections]
        edit = None
        if not filtered_out or waive:
            edit, obstacles = self._build(context, nodes, match, already_blocked=bool(blockers))
            # For a near miss, a result of another shape or type only repeats what its other blockers say.
            blockers += [b for b in obstacles if not alignment.cost or b.kind is Kind.OPSET or b.value is not None]
        remaining = tuple(blocker for blocker in dict.fromkeys(blockers) if blocker not in waive)
        proposal = None
        if not remaining:
            if edit is None:
                raise RuleError("no replacement can be built, since the blockers leave part of it undefined")
            patch = edit.finish()
            remaining = tuple(
                patch_blockers(model, patch, root, not self.exact) if self.is_shipped and not waive else ()
            )
        if not remaining:
            proposal = Proposal(self.name, anchor, nodes, patch, self.exact, match.bindings)
            proposal = replace(proposal, waived=tuple(blockers), state=model.state, consulted=tuple(model.consulted))
        near = not filtered_out and _is_near(pattern, anchor, alignment, bool(objections))
        return Finding(
            self.name, anchor, nodes, proposal, remaining, pattern.root, alignment.cost, alignment.evidence, near
        )

    def arguments(self, root: Node, alignment: Alignment) -> Match:
        """Return what the guards and the replacement get for one match."""
        defaults = {name: variable.default for name, variable in self.variables.items() if variable.optional}
        bindings = defaults | alignment.bindings
        # A name of another spelling, or of a choice not taken, is absent. In a near miss a variable may be unmatched.
        arguments: dict[str, Any] = dict.fromkeys(self._names - (self.variables.keys() if alignment.cost else set()))
        for name, bound in bindings.items():
            wants_data = name in self.variables and self.variables[name].role is Role.CONSTANT
            arguments[name] = bound.constant if wants_data and isinstance(bound, Value) else bound
        return Match(root, bindings, arguments | {"root": root.output}, bool(alignment.cost))

    def _build(
        self, context: Context, nodes: Sequence[Node], match: Match, already_blocked: bool
    ) -> tuple[Edit | None, Sequence[Blocker]]:
        """Build the replacement. At a site that is already blocked, an exception is expected and is ignored."""
        special, root, edit = self.rewrite.onnxruntime, match.root, Edit(context.model)
        chosen = special if special is not None and context.target is Target.ONNXRUNTIME else self.rewrite.replace
        if chosen is None:
            return None, [Blocker(Kind.GUARD, root, 'target="onnxruntime"', 'target="onnx"', other_target=True)]
        try:
            term = match.call(chosen) if callable(chosen) else chosen
            if isinstance(term, Blocker):
                return None, [term if term.at else replace(term, at=root)]
            if blockers := opset_blockers(term, context.model.opset, root):
                other_target = special is not None and chosen is not special
                return None, [replace(blocker, other_target=other_target) for blocker in blockers]
            Builder(context, edit, nodes, match.bindings).replace({root.output: term})
        except Blocked as blocked:
            # A result of another shape or type has been built, and can be waived; other obstacles leave nothing.
            return (edit if edit.finish().equals else None), blocked.blockers
        except Exception:
            if not already_blocked:
                raise
            return None, ()
        return edit, ()


def _is_near(pattern: Pattern, anchor: Node, alignment: Alignment, objected: bool) -> bool:
    """Return True if far more of the pattern matches than differs. Whether a rare operator is there weighs most."""
    if anchor.op in pattern.anchor_ops:
        # One rare operator is half of a small pattern. That is too little if the other half is something unrelated.
        swaps = (b for b in alignment.blockers if b.kind is Kind.OPERATOR)
        is_related = all(blocker.found in similar_ops(blocker.expected) for blocker in swaps)
        is_enough = pattern.is_rare and pattern.size <= 2 and alignment.cost == 1 and is_related
        return alignment.evidence >= alignment.cost * (1 if is_enough else 2)
    return not objected and alignment.evidence >= 2 * alignment.cost + (pattern.size > 3)


def rule(function: Callable[..., Rewrite]) -> Rule:
    """Make a pass of a function that returns a `Rewrite`. Its parameters are the pattern's variables.

    Annotate one with `Constant` or `Scalar` to demand that; give it a default to let it be absent.
    """
    return Rule(function)


def _escapes(nodes: Sequence[Node], root: Node, shared: Collection[Node]) -> Iterator[Blocker]:
    inner = (value for node in nodes if node not in shared for value in node.results if value is not root.output)
    return filter(None, (escape(value, nodes) for value in inner))
