"""Rules: a formula to find, guards, and a formula to put in its place."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from workbench.errors import RuleError
from workbench.graph import operators
from workbench.graph.edit import Edit
from workbench.graph.nodes import Node, Value
from workbench.rules.build import Builder, opset_blockers
from workbench.rules.chains import INTERPOSERS
from workbench.rules.matcher import Alignment, Matcher
from workbench.rules.pattern import Pattern
from workbench.rules.protocol import Context, Pass, Target
from workbench.rules.sites import Blocked, Blocker, Finding, Kind, Proposal, escape
from workbench.rules.terms import Named, Operand, Role, Term, Variable, formula, walk

Guard = Callable[..., "bool | np.bool_ | Blocker | None"]

#: How far a near miss may be from the pattern.
MAX_DISTANCE = 3
_MAX_ROOTS = 24
_ROLES = {"Constant": Role.CONSTANT, "Scalar": Role.SCALAR}


@dataclass(frozen=True)
class Rewrite:
    """What a rule finds, and what it puts there.

    A guard, or a replacement that is a function, names the rule's variables as its parameters and gets what they
    matched. A guard answers True, False, None for unknown, or a Blocker; its docstring says what it expects.
    A replacement function may answer with a Blocker too.
    """

    #: A formula, or a list of spellings.
    find: Term | Sequence[Term]
    replace: Operand | Callable[..., Operand | Blocker]
    where: Guard | Sequence[Guard] = ()
    #: Whether results stay the same bit for bit.
    exact: bool = False
    #: The replacement for target="onnxruntime", where that is another one. With `replace=None` it is the only one.
    onnxruntime: Operand | Callable[..., Operand] = None
    #: A guard whose no means that this is no site at all, so that why-not reports it only on request.
    only: Guard | None = None


@cache
def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def _variable(parameter: inspect.Parameter) -> Variable:
    annotation = getattr(parameter.annotation, "__name__", str(parameter.annotation))
    role = next((role for word, role in _ROLES.items() if word in annotation), Role.ANY)
    optional = parameter.default is not parameter.empty
    return Variable(parameter.name, role, optional, parameter.default if optional else None)


class Rule(Pass):
    """A pass that is a formula. Its sites are known by the pattern's rarest operator."""

    def __init__(self, function: Callable[..., Rewrite]) -> None:
        self.variables = {name: _variable(parameter) for name, parameter in _parameters(function).items()}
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
        self._require_bound()

    def _require_bound(self) -> None:
        anywhere = set().union(*(pattern.names for pattern in self.patterns))
        everywhere = set.intersection(*(pattern.names for pattern in self.patterns))
        defaulted = {name for name, variable in self.variables.items() if variable.optional}
        for part in (self.rewrite.replace, self.rewrite.onnxruntime, self.rewrite.only, *self.guards):
            if callable(part):
                unbound = set(_parameters(part)) - anywhere - defaulted - {"root"}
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
        return self._best(node, context, 0, ()) if self._serves(context) else None

    def _serves(self, context: Context) -> bool:
        return self.rewrite.replace is not None or context.target is Target.ONNXRUNTIME

    def examine(self, node: Node | None, context: Context, waive: Collection[Blocker] = ()) -> Finding | None:
        assert node is not None and self.ops is not None
        limit = min(MAX_DISTANCE - (node.op not in self.ops), max(pattern.size for pattern in self.patterns))
        return next(filter(None, (self._best(node, context, budget, waive) for budget in range(limit + 1))), None)

    def _best(self, anchor: Node, context: Context, budget: int, waive: Collection[Blocker]) -> Finding | None:
        """The largest alignment that fires; failing that, the one that comes closest."""
        found = [
            (pattern, root, alignment)
            for pattern in self.patterns
            if anchor.op in (pattern.lookalikes if budget else pattern.anchor_ops)
            for root, alignment in _alignments(pattern, anchor, budget)
        ]
        if not found:
            return None
        found.sort(key=lambda item: (item[2].cost, -item[2].evidence, -len(item[2].nodes)))
        findings = []
        with self.blamed(anchor):
            for pattern, root, alignment in found[:_MAX_ROOTS]:
                findings.append(self._judge(pattern, anchor, root, alignment, context, waive))
                if findings[-1].proposal:
                    return findings[-1]
        return min(
            findings,
            key=lambda f: (f.distance, not f.near, sum(b.kind not in (Kind.ESCAPES, Kind.OPSET) for b in f.blockers)),
        )

    def _judge(
        self,
        pattern: Pattern,
        anchor: Node,
        root: Node,
        alignment: Alignment,
        context: Context,
        waive: Collection[Blocker],
    ) -> Finding:
        nodes = tuple(sorted(alignment.nodes, key=lambda node: node.position))
        bindings = {name: variable.default for name, variable in self.variables.items() if variable.optional}
        bindings |= {**alignment.bindings, "root": root.output}
        blockers = [*alignment.blockers, *_escapes(nodes, root, alignment.shared)]
        arguments = {name: self._argument(name, bound) for name, bound in bindings.items()}
        if not alignment.cost:
            # A variable of another spelling, or of a choice not taken, is absent rather than unmatched.
            arguments = dict.fromkeys(set().union(*(p.names for p in self.patterns))) | arguments
        else:
            named = {term.name for p in self.patterns for term in walk(p.root) if isinstance(term, Named)}
            arguments = dict.fromkeys(named) | arguments
        foreign = self.rewrite.only and _ask(self.rewrite.only, arguments, bindings, root, bool(alignment.cost))
        answers = (
            [foreign]
            if foreign
            else (_ask(guard, arguments, bindings, root, bool(alignment.cost)) for guard in self.guards)
        )
        blockers += filter(None, answers)
        edit = Edit(context.model)
        if not foreign or waive:
            blockers += self._build(context, edit, nodes, root, bindings, arguments, bool(blockers))
        standing = tuple(blocker for blocker in dict.fromkeys(blockers) if blocker not in waive)
        proposal = None
        if not standing:
            patch = edit.finish()
            if not patch.equals:
                raise RuleError("no replacement can be built, since the blockers leave part of it undefined")
            del bindings["root"]
            proposal = Proposal(
                self.name, anchor, nodes, patch, self.exact, bindings, tuple(blockers), state=context.model.state
            )
        floor = 1 if pattern.is_rare and pattern.size <= 2 and anchor.op in pattern.anchor_ops else 2
        near = alignment.evidence >= floor * alignment.cost and not foreign and self._serves(context)
        return Finding(
            self.name, anchor, nodes, proposal, standing, pattern.root, alignment.cost, alignment.evidence, near
        )

    def _argument(self, name: str, bound: Any) -> Any:
        variable = self.variables.get(name)
        return (
            bound.constant
            if variable is not None and variable.role is Role.CONSTANT and isinstance(bound, Value)
            else bound
        )

    def _build(
        self,
        context: Context,
        edit: Edit,
        nodes: Sequence[Node],
        root: Node,
        bindings: Mapping[str, Any],
        arguments: Mapping[str, Any],
        doubtful: bool,
    ) -> Sequence[Blocker]:
        """Draft the replacement. At a site that is already blocked it may fail for that reason, which is no news."""
        special = self.rewrite.onnxruntime
        term = special if special is not None and context.target is Target.ONNXRUNTIME else self.rewrite.replace
        if term is None:
            return [Blocker(Kind.GUARD, root, 'target="onnxruntime"', 'target="onnx"', other_target=True)]
        try:
            if callable(term):
                term = term(**{name: arguments[name] for name in _parameters(term)})
            if isinstance(term, Blocker):
                return [term]
            if blockers := opset_blockers(term, context.model.opset, root):
                return [replace(blocker, other_target=special is not None) for blocker in blockers]
            Builder(context, edit, nodes, bindings).replace({root.output: term})
        except Blocked as blocked:
            return blocked.blockers
        except Exception:
            if not doubtful:
                raise
        return ()


def rule(function: Callable[..., Rewrite]) -> Rule:
    """Make a pass of a function that returns a `Rewrite`. Its parameters are the pattern's variables.

    Annotate one with `Constant` or `Scalar` to demand that; give it a default to let it be absent.
    """
    return Rule(function)


def _alignments(pattern: Pattern, anchor: Node, budget: int) -> Iterator[tuple[Node, Alignment]]:
    """Each way in which the pattern lies with its key on the anchor, and the node under its root."""
    if not anchor.results:
        return
    matcher = Matcher(pattern, anchor, budget)
    if pattern.reach and next(matcher.align(pattern.key, anchor.output), None) is None:
        return
    roots = {anchor: (0, 0)}
    for node in (todo := [anchor]):
        depth, strays = roots[node]
        if not budget and node.op not in pattern.root_ops:
            pass
        elif node is not anchor or not pattern.reach or node.op in pattern.root_ops or budget:
            yield from ((node, found) for found in matcher.align(pattern.root, node.output) if anchor in found.nodes)
        for reader in node.output.readers if depth < pattern.reach + budget and pattern.reach else ():
            stray = reader.op not in pattern.ops
            plausible = not stray or reader.op in INTERPOSERS or reader.op in operators.BROADCASTING | operators.UNARY
            fits = reader.graph is anchor.graph and reader.results and strays + stray <= budget and plausible
            if fits and reader not in roots and len(roots) < _MAX_ROOTS:
                roots[reader] = (depth + 1, strays + stray)
                todo.append(reader)


def _escapes(nodes: Sequence[Node], root: Node, shared: Collection[Node]) -> Iterator[Blocker]:
    inner = (value for node in nodes if node not in shared for value in node.results if value is not root.output)
    return filter(None, (escape(value, nodes) for value in inner))


def _ask(
    guard: Guard, arguments: Mapping[str, Any], bindings: Mapping[str, Any], root: Node, doubtful: bool
) -> Blocker | None:
    names = list(_parameters(guard))
    try:
        answer = guard(**{name: arguments[name] for name in names})
    except Exception:
        if doubtful:
            return None
        raise
    if isinstance(answer, Blocker):
        return answer if answer.at else replace(answer, at=root)
    if answer:
        return None
    expected = " ".join((guard.__doc__ or guard.__name__.replace("_", " ")).split("\n\n")[0].split()).rstrip(".")
    shown = [repr(bound) if isinstance(bound := bindings.get(name), Value) else formula(bound) for name in names]
    found = ", ".join(f"{name} = {text}" for name, text in zip(names, shown))
    return Blocker(
        Kind.GUARD,
        root,
        expected[:1].lower() + expected[1:],
        found if answer is not None else f"no proof of it for {found}",
    )
