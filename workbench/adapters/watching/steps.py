"""Turns a call's recorded lines into the statements that it ran, and works out the values in their expressions."""

from __future__ import annotations

import ast
import builtins
import copy
from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any

from workbench.adapters.watching.recorder import Call
from workbench.adapters.watching.source import Source, called_name, is_literal

#: Stands for a value that was not recorded, and that cannot be computed again without running the matcher's code.
UNKNOWN: Any = object()
#: Built-in functions and methods that change nothing, so that calling them again is harmless.
_PURE = {
    *("abs", "all", "any", "bool", "float", "frozenset", "getattr", "hasattr", "int", "isinstance", "len", "list"),
    *("max", "min", "round", "set", "sorted", "str", "sum", "tuple", "isclose", "count", "endswith", "get", "index"),
    *("item", "items", "keys", "lower", "startswith", "tolist", "values", "HasField", "array", "asarray"),
}


@dataclass(eq=False)
class Step:
    """One run of one statement. Of a compound statement, that is its header."""

    statement: ast.stmt
    #: The local variables before it, and after it if the call went on.
    variables: dict[str, Any]
    module: dict[str, Any]
    after: dict[str, Any] = field(default_factory=dict)
    calls: dict[tuple[int | None, int | None], Call] = field(default_factory=dict)
    error: BaseException | None = None
    #: For an `if`: whether its condition held. None where that is not known.
    held: bool | None = None

    @property
    def taken(self) -> list[ast.stmt]:
        """For an `if`: the block that ran."""
        assert isinstance(self.statement, ast.If)
        return self.statement.body if self.held else self.statement.orelse

    @property
    def not_taken(self) -> list[ast.stmt]:
        assert isinstance(self.statement, ast.If)
        return self.statement.orelse if self.held else self.statement.body

    def call_of(self, expression: ast.AST) -> Call | None:
        """Return the recorded call that an expression is. A built-in's callback, such as a sort key, is none."""
        if not isinstance(expression, ast.Call):
            return None
        call, name = self.calls.get((expression.end_lineno, expression.end_col_offset)), called_name(expression)
        is_callback = call and call.code.co_name != name and isinstance(expression.func, ast.Name)
        return None if is_callback and hasattr(builtins, name) else call

    def value(self, expression: ast.expr) -> Any:
        """Return what an expression of this statement gave, or UNKNOWN."""
        results: dict[str, Any] = {}
        step = self

        class Recorded(ast.NodeTransformer):
            def visit_Call(self, node: ast.Call) -> ast.AST:
                if (call := step.call_of(node)) and not call.error:
                    results[name := f"<result {len(results)}>"] = call.result
                elif called_name(node) in _PURE and not call:
                    return self.generic_visit(node)
                else:
                    # Reading this name raises, unless the expression never comes to it.
                    name = "<unknown>"
                return ast.Name(name, ast.Load())

        tree = ast.fix_missing_locations(ast.Expression(Recorded().visit(copy.deepcopy(expression))))
        # A name that the statement itself binds with := is known only from afterwards.
        bound = {node.target.id for node in ast.walk(self.statement) if isinstance(node, ast.NamedExpr)}
        late = {name: self.after[name] for name in bound if name in self.after}
        try:
            for node in ast.walk(tree):
                node.__dict__.update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
            names = dict(ChainMap(results, late, self.variables, self.module))
            return eval(compile(tree, "<condition>", "eval"), names)
        except Exception:
            return UNKNOWN

    def truth(self, expression: ast.expr) -> bool | None:
        value = self.value(expression)
        try:
            return None if value is UNKNOWN else bool(value)
        except Exception:
            return None


def steps_of(call: Call, source: Source) -> list[Step]:
    steps: list[Step] = []
    for line in call.lines or ():
        if (statement := source.lines.get(line.number)) is None:
            continue
        if not steps or steps[-1].statement is not statement:
            if steps:
                steps[-1].after = line.variables
            steps.append(Step(statement, line.variables, call.module))
        steps[-1].calls |= line.calls
        steps[-1].error = steps[-1].error or line.error
    complete = []
    for step, following in zip(steps, [*steps[1:], None]):
        complete.append(step)
        if isinstance(branch := step.statement, ast.If):
            if source.lines[branch.body[0].lineno] is not branch:
                around = source.ancestors(following.statement) if following else ()
                step.held = any(block is branch.body for _, block in around)
                continue
            # A body on the line of its condition has no event of its own.
            step.held = step.truth(branch.test)
            if step.held is None and isinstance(branch.body[-1], ast.Return):
                step.held = following is None
            if step.held:
                complete += [Step(inner, step.variables, step.module, step.after, step.calls) for inner in branch.body]
    complete = [step for step in complete if not source.is_cleanup(step.statement)]
    # The line of a `with` runs again when its block is left.
    while complete[1:] and isinstance(complete[-1].statement, ast.With | ast.Try):
        complete.pop()
    return complete


def deciding_part(step: Step, expression: ast.expr, held: bool) -> tuple[ast.expr, bool, int]:
    """Return the operand of `and`, `or` and `not` that decided, its truth, and how many operands came before it."""
    if isinstance(expression, ast.UnaryOp) and isinstance(expression.op, ast.Not):
        return deciding_part(step, expression.operand, not held)
    if isinstance(expression, ast.IfExp) and (chose := step.truth(expression.test)) is not None:
        chosen = expression.body if chose else expression.orelse
        return deciding_part(step, *((expression.test, chose) if is_literal(chosen) else (chosen, held)))
    if isinstance(expression, ast.BoolOp) and held == isinstance(expression.op, ast.Or):
        for number, operand in enumerate(expression.values):
            truth = held if operand is expression.values[-1] else step.truth(operand)
            if truth is None:
                break
            if truth == held:
                part, part_held, passed = deciding_part(step, operand, held)
                return part, part_held, passed + number
    return expression, held, 0
