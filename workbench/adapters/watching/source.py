"""Reads the source of a function that is being watched: its statements, their nesting, and what each can do."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType

_Function = ast.FunctionDef | ast.Lambda
LOOPS = (ast.For, ast.While)
#: The names under which programs report something. Such a call decides nothing.
_REPORTING = {"print", "debug", "info", "warn", "warning", "error", "log"}


class Source:
    """One function's statements. The expression of a lambda counts as a return statement."""

    def __init__(self, function: _Function) -> None:
        if isinstance(function, ast.Lambda):
            self.body: list[ast.stmt] = [ast.copy_location(ast.Return(function.body), function.body)]
        else:
            self.body = function.body
        #: For each statement: the one that it is nested in, if any, and the block that holds it.
        self.places: dict[ast.stmt, tuple[ast.stmt | None, list[ast.stmt]]] = {}
        #: The innermost statement on each line. Where a header and its body share a line, it is the header.
        self.lines: dict[int, ast.stmt] = {}
        self._index(self.body, None)

    def _index(self, block: list[ast.stmt], parent: ast.stmt | None) -> None:
        for statement in block:
            self.places[statement] = parent, block
            first = statement.lineno + (parent is not None and statement.lineno == _header_end(parent))
            self.lines |= dict.fromkeys(range(first, (statement.end_lineno or 0) + 1), statement)
            for inner in _blocks(statement):
                self._index(inner, statement)

    def ancestors(self, statement: ast.stmt) -> Iterator[tuple[ast.stmt, list[ast.stmt]]]:
        """Yield each statement around this one, the nearest first, with its block that leads here."""
        parent, block = self.places[statement]
        while parent is not None:
            yield parent, block
            parent, block = self.places[parent]

    def is_cleanup(self, statement: ast.stmt) -> bool:
        """Return True inside a `finally` that does not return, since that runs whatever was decided."""
        return any(
            block is getattr(parent, "finalbody", None) and not any(isinstance(s, ast.Return) for s in walk(block))
            for parent, block in self.ancestors(statement)
        )

    def hurdles(self, statement: ast.stmt) -> int:
        """Return how many conditions must have gone the right way for a statement to be reached."""
        parent, block = self.places[statement]
        earlier = (other for other in block[: block.index(statement)] if isinstance(other, ast.If))
        own = sum(gives_up(other.body) or gives_up(other.orelse) for other in earlier)
        own += isinstance(parent, ast.If) and block is parent.body
        return own + (self.hurdles(parent) if parent else 0)


def _header_end(statement: ast.stmt) -> int:
    header = getattr(statement, "test", None) or getattr(statement, "iter", None) or statement
    return (statement.lineno if header is statement else header.end_lineno) or 0


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return []
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    own = [getattr(statement, field, []) for field in ("body", "orelse", "finalbody")]
    return [*own, *(clause.body for clause in clauses)]


@lru_cache(maxsize=64)
def _functions(text: str) -> list[_Function]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, _Function)]
    except SyntaxError:
        return []


def source_of(code: CodeType) -> Source | None:
    """Return the source of a function, or None if it cannot be found. That of a notebook's cell can."""
    found = [
        function
        for function in _functions("".join(linecache.getlines(code.co_filename)))
        if getattr(function, "name", "<lambda>") == code.co_name
        and min(node.lineno for node in (function, *getattr(function, "decorator_list", ()))) == code.co_firstlineno
    ]
    return Source(found[0]) if len(found) == 1 else None


def may_set(code: CodeType, attribute: str) -> bool:
    """Return True if a function assigns to an attribute of this name, or one that it calls in the same file does."""
    functions, names = _functions("".join(linecache.getlines(code.co_filename))), [code.co_name]
    for name in names:
        for node in (node for f in functions if getattr(f, "name", "") == name for node in ast.walk(f)):
            if isinstance(node, ast.Attribute) and node.attr == attribute and isinstance(node.ctx, ast.Store):
                return True
            if isinstance(node, ast.Call) and called_name(node) not in names:
                names.append(called_name(node))
    return False


def called_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def is_failure(value: object) -> bool:
    """Return True for what functions answer when they have found nothing: None, False, -1, or nothing but those."""
    if isinstance(value, tuple):
        return all(map(is_failure, value)) or value[0] is None or value[0] is False
    if isinstance(value, list | dict | set):
        return not value
    if type(value).__name__ in ("bool", "bool_"):
        return not value
    return value is None or (type(value) is int and value == -1)


def is_literal(expression: ast.expr | None) -> bool:
    if isinstance(expression, ast.Tuple | ast.List):
        return all(map(is_literal, expression.elts))
    if isinstance(expression, ast.UnaryOp):
        return is_literal(expression.operand)
    return expression is None or isinstance(expression, ast.Constant)


def gives_up(block: Sequence[ast.stmt]) -> bool:
    """Return True if a block ends by raising, by going on to the next item, or by returning a failure."""
    last = block[-1] if block else None
    if isinstance(last, ast.Return):
        return last.value is None or (is_literal(last.value) and is_failure(ast.literal_eval(last.value)))
    return isinstance(last, ast.Continue | ast.Raise)


def reports_a_match(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Return) and not gives_up([statement])


def is_idle(statement: ast.stmt) -> bool:
    """Return True for a statement that neither tests nor does anything: it reports, counts, or only passes control."""
    if isinstance(statement, ast.Expr):
        return not isinstance(statement.value, ast.Call) or called_name(statement.value) in _REPORTING
    if isinstance(statement, ast.If):
        return all(is_idle(inner) and not _leaves(inner) for inner in (*statement.body, *statement.orelse))
    if isinstance(statement, ast.Return):
        return is_literal(statement.value)
    return isinstance(statement, ast.Pass | ast.Continue | ast.Break | ast.Raise)


def _leaves(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Return | ast.Continue | ast.Break | ast.Raise)


def walk(block: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in block:
        yield statement
        for inner in _blocks(statement):
            yield from walk(inner)


def assigned_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign | ast.For):
        targets = [statement.target]
    else:
        return set()
    names = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def is_refusal(block: list[ast.stmt]) -> bool:
    match block:
        case [*_, ast.Return(ast.Constant(False)) | ast.Raise()]:
            return True
    return False


def sets_a_failure(statement: ast.stmt) -> bool:
    return sets_a_literal(statement) and gives_up([ast.Return(getattr(statement, "value", None))])


def sets_a_literal(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign | ast.AnnAssign) and is_literal(statement.value)


def own_names(expression: ast.AST) -> Sequence[str]:
    """Return the variables in an expression, other than those that it only passes to a function."""
    if isinstance(expression, ast.Name):
        return [expression.id]
    if isinstance(expression, ast.Call):
        return own_names(expression.args[0]) if ast.unparse(expression.func) == "len" and expression.args else []
    return list(dict.fromkeys(name for child in ast.iter_child_nodes(expression) for name in own_names(child)))
