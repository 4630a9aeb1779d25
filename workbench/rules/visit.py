"""The `@visit` decorator: a pass written as a function of one node, or of the whole model."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from workbench.errors import RuleError
from workbench.graph.edit import Edit
from workbench.graph.nodes import Node
from workbench.rules.blockers import Blocked, Blocker, Kind
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Context, Pass
from workbench.rules.replacement import Builder, Replacements, SameRounding
from workbench.rules.safeguards import patch_blockers
from workbench.rules.terms import Operand, require_operator


@dataclass(frozen=True)
class Draft:
    """A visitor's answer that holds a ready-made edit, for changes that a formula cannot express."""

    edit: Edit
    note: str = ""
    #: False where this edit may change the rounding, although the pass's other edits do not.
    exact: bool = True


@dataclass(frozen=True)
class Remote:
    """Blockers at a node that is far from a match. `explain` reports them only when asked about that node."""

    #: A generator spares a run the work of putting them into words.
    blockers: Iterable[Blocker]


#: None where the node is no site; blockers; the replacement of its output; or replacements of several values.
Answer: TypeAlias = "Operand | Replacements | Blocker | list[Blocker] | Remote | Draft | SameRounding"


class Visitor(Pass):
    def __init__(
        self, function: Callable[..., Answer], ops: Sequence[str], exact: bool, name: str | None = None
    ) -> None:
        super().__init__(function, exact, name)
        self.ops = frozenset(ops) or None
        parameters = inspect.signature(function).parameters
        #: Shipped passes that draft an edit themselves need more than the node.
        self._wants_context = "context" in list(parameters)[1:]

    def _answer(self, node: Node | None, context: Context) -> Any:
        return self.function(node, context) if self._wants_context else self.function(node)

    def look(self, node: Node | None, context: Context) -> Finding | None:
        return self._visit(node, context, waived=False)

    def glance(self, node: Node | None, context: Context) -> Proposal | bool:
        finding = self._visit(node, context, waived=False, remote=False)
        return finding is not None and (finding.proposal or True)

    def examine(self, node: Node | None, context: Context, waive: Collection[Blocker] = ()) -> Finding | None:
        if any(blocker.kind is Kind.SIZE for blocker in waive):
            context = replace(context, may_grow=True)
        return self._visit(node, context, waived=True) if waive else self.look(node, context)

    def _visit(self, node: Node | None, context: Context, waived: bool, remote: bool = True) -> Finding | None:
        context.model.consulted.clear()
        try:
            answer = self._answer(node, context)
            is_wanted = answer is not None and (remote or not isinstance(answer, Remote))
            return self._finding(node, answer, context, waived) if is_wanted else None
        except Blocked as blocked:
            return self._blocked(node, blocked.blockers)
        except Exception:
            with self.blamed(node):
                raise

    def _finding(self, node: Node | None, answer: Any, context: Context, waived: bool) -> Finding:
        changes_rounding = not self.exact
        if isinstance(answer, SameRounding):
            answer, changes_rounding = answer.replacement, False
        if isinstance(answer, Remote):
            return self._blocked(node, list(answer.blockers), near=False)
        if isinstance(answer, Blocker) or (isinstance(answer, list) and answer and isinstance(answer[0], Blocker)):
            return self._blocked(node, answer if isinstance(answer, list) else [answer])
        if not isinstance(answer, Draft):
            assert node is not None
            if isinstance(answer, list | bool):
                raise RuleError(f"it returned {answer!r}: return None, blockers, or a replacement")
            replacements = answer if isinstance(answer, Mapping) else {node.output: answer}
            answer = Draft(Edit(context.model))
            Builder(context, answer.edit).replace(replacements)
        patch = answer.edit.finish()
        if (
            self.is_shipped
            and not waived
            and (blockers := patch_blockers(context.model, patch, node, changes_rounding))
        ):
            return self._blocked(node, blockers)
        nodes = [old for old in patch.deleted if old.op != "Constant"]
        nodes = nodes if node is None or node in nodes else [*nodes, node]
        proposal = Proposal(
            self.name,
            node,
            tuple(nodes),
            patch,
            self.exact and answer.exact,
            note=answer.note,
            state=context.model.state,
            consulted=tuple(context.model.consulted),
        )
        return Finding(self.name, node, proposal.nodes, proposal)

    def _blocked(self, node: Node | None, blockers: Sequence[Blocker], near: bool = True) -> Finding:
        nodes = dict.fromkeys(filter(None, [*(blocker.at for blocker in blockers), node]))
        return Finding(self.name, node, tuple(nodes), blockers=tuple(blockers), near=near)


class ModelVisitor(Visitor):
    """A pass whose only site is the whole model.

    The agenda looks at it again after every step if it is `restless`, and otherwise only when the model's header
    changes.
    """

    whole_model = True

    def __init__(
        self, function: Callable[[Context], Answer], exact: bool = True, restless: bool = False, name: str | None = None
    ) -> None:
        super().__init__(function, (), exact, name)
        self.restless = restless

    def _answer(self, node: Node | None, context: Context) -> Any:
        return self.function(context)


def visit(*ops: str, exact: bool = False) -> Callable[[Callable[..., Answer]], Pass]:
    """Make a pass of a function that is given each node of these operators, or each node at all.

    It returns None where the node is no site, a `Blocker` or a list of them, the replacement of the node's output,
    or a dict of values and their replacements. A tuple of values as a key stands for the outputs of one new node.
    `exact` says that results stay the same bit for bit.
    """
    if not all(isinstance(op, str) for op in ops):
        raise RuleError('`visit` takes the names of operators: write @visit("Relu"), or @visit() for every node.')
    for name in ops:
        if "." not in name:
            require_operator(name)
    return lambda function: Visitor(function, ops, exact)


def only_at(test: Callable[[Node], bool]) -> Callable[[Pass], Pass]:
    """Spare a visitor of every operator the nodes at which it would answer None anyway. See `Pass.may_have_site`."""

    def narrowed(owner: Pass) -> Pass:
        owner.may_have_site = test
        return owner

    return narrowed


def computes(node: Node) -> bool:
    """Return True for any node but a Constant."""
    return node.op != "Constant"


def visit_model(restless: bool = False) -> Callable[[Callable[[Context], Answer]], Pass]:
    return lambda function: ModelVisitor(function, restless=restless)
