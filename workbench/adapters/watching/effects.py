"""Tells from a function's source which of its statements are about the node that it was given, and could rewrite it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence

from workbench.adapters.watching.source import LOOPS, Source, gives_up, is_idle, reports_a_match, walk


def names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _header(statement: ast.stmt) -> list[ast.AST]:
    """Return a statement's own parts, without the statements that are nested in it."""
    nested = ast.stmt | ast.ExceptHandler | ast.match_case
    return [part for part in ast.iter_child_nodes(statement) if not isinstance(part, nested)]


def _only_keeps_a_name(statement: ast.stmt) -> bool:
    """Return True for a statement like `misses.append(node.name)`."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(_, "append" | "add" | "write"), [ast.Attribute(_, "name" | "op_type")])):
            return True
    return False


class Effects:
    """`nodes` are the variables that were seen to hold nodes, and `arguments` those that the call began with."""

    def __init__(self, source: Source, nodes: Iterable[str], arguments: Collection[str]) -> None:
        self._source, self._derived = source, set(nodes)
        stores = (node for s in source.body for node in ast.walk(s) if isinstance(node, ast.Name))
        self._locals = {node.id for node in stores if isinstance(node.ctx, ast.Store)} - set(arguments)
        used = (part for s in walk(source.body) if not isinstance(s, ast.Return) for part in _header(s))
        names = (node for part in used for node in ast.walk(part) if isinstance(node, ast.Name))
        self._read = {node.id for node in names if isinstance(node.ctx, ast.Load)}
        flows = list(self._flows())
        while fresh := {name for read, set_ in flows if read & self._derived for name in set_} - self._derived:
            self._derived |= fresh

    def _flows(self) -> Iterator[tuple[set[str], set[str]]]:
        """Yield, for each statement, the variables that it depends on and those that it sets or fills."""
        for statement in walk(self._source.body):
            around = [statement, *(parent for parent, _ in self._source.ancestors(statement))]
            read = {name for each in around for part in _header(each) for name in names_in(part)}
            names = (node for part in _header(statement) for node in ast.walk(part) if isinstance(node, ast.Name))
            yield read, {node.id for node in names if isinstance(node.ctx, ast.Store)} | self._filled(statement)

    def _filled(self, statement: ast.stmt) -> set[str]:
        """Return the local collection that a statement such as `path.append(node)` adds to."""
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" | "add" | "insert" | "update"))):
                return {name} & self._locals
        return set()

    def is_about_the_node(self, tree: ast.AST) -> bool:
        return bool(names_in(tree) & self._derived)

    def acts(self, statement: ast.stmt) -> bool:
        """Return True if a statement may change the node or its neighbours, or hand them on to be changed."""
        if is_idle(statement) or self._filled(statement) or not self.is_about_the_node(statement):
            return False
        match statement:
            # A call whose result is only counted or returned is made for its effect.
            case ast.Assign([ast.Name(name)], ast.Call()) | ast.AugAssign(ast.Name(name), _, ast.Call()):
                return name not in self._read
        if isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign):
            targets = (node for node in ast.walk(statement) if isinstance(node, ast.Attribute | ast.Subscript))
            return any(isinstance(target.ctx, ast.Store) for target in targets)
        return isinstance(statement, ast.Expr | ast.Delete) and not _only_keeps_a_name(statement)

    def may_act(self, block: Sequence[ast.stmt]) -> bool:
        return any(map(self.acts, walk(block)))

    def may_matter(self, block: Sequence[ast.stmt]) -> bool:
        """Return False if a block neither reports a match nor has anything to do with the node."""
        for statement in walk(block):
            is_quiet = is_idle(statement) or (_only_keeps_a_name(statement) and not self._filled(statement))
            is_used = not is_quiet and any(map(self.is_about_the_node, _header(statement)))
            yields = any(isinstance(node, ast.Yield) for node in ast.walk(statement))
            if is_used or yields or reports_a_match(statement):
                return True
        return False

    def is_moot(self, test: ast.If, other: Sequence[ast.stmt]) -> bool:
        """Return True if the function would have given up just as well, had this test gone to its other block."""
        rest = list(other)
        for statement in (test, *(parent for parent, _ in self._source.ancestors(test))):
            if isinstance(statement, LOOPS) and not any(gives_up([later]) for later in rest):
                return not self.may_matter([*rest, statement])
            block = self._source.places[statement][1]
            rest += [*getattr(statement, "orelse", ())] if isinstance(statement, ast.Try) else []
            rest += block[block.index(statement) + 1 :]
        end = next((index for index, statement in enumerate(rest) if gives_up([statement])), len(rest))
        match rest[end:]:
            case [ast.Return(ast.Constant(False)), *_]:
                return not any(map(reports_a_match, walk(rest[:end])))
        return not self.may_matter(rest[:end])
