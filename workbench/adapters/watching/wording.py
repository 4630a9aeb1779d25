"""Puts a matcher's decision into words: the condition, the values in it, and the cause inside its helpers."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import Message
from onnx import AttributeProto, helper

from workbench.adapters.watching.decisions import Decision
from workbench.adapters.watching.foreign_nodes import Directory, Shape, shape_of
from workbench.adapters.watching.source import is_literal
from workbench.adapters.watching.steps import UNKNOWN, Step
from workbench.words import some

_ITEMS, _LONGEST, _RIVALS = 6, 200, 3


def _code(expression: ast.expr) -> str:
    text = ast.unparse(expression)
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "…"


def expected(decision: Decision) -> str:
    """Say what would have let the matcher go on."""
    code = f"`{_code(decision.condition)}`"
    if decision.held is not None:
        return f"{code} to be {'false' if decision.held else 'true'}"
    if isinstance(decision.step.statement, ast.Match):
        return f"{code} to fit another case"
    return f"{code} not to raise" if decision.step.error else f"{code} not to be empty"


class Wording:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory

    def found(self, decision: Decision) -> str:
        """Say what the matcher found, down to the comparison that is the root of it."""
        facts = self._facts(decision)
        if decision.part is not decision.condition and not _is_negation(decision.condition, decision.part):
            facts = f"that `{_code(decision.part)}` is {str(decision.part_held).lower()}: {facts}"
        if (cause := decision.cause) is None:
            return facts
        helpers = [link.reading.call for link in cause.chain() if link.reading is not decision.reading]
        root = cause.chain()[-1]
        who = helpers[0].code.co_name if helpers else "it"
        where = f"{Path(root.reading.call.code.co_filename).name}:{root.step.statement.lineno}"
        tries = f", the closest of {decision.attempts} tries" if decision.attempts > 1 else ""
        return f"{facts}, because {who} {self._reason(cause)} ({where}{tries})"

    def culprit(self, decision: Decision) -> Shape | None:
        """Return the node that the root of the decision is about."""
        for link in reversed(decision.chain()):
            owners = (_owner(link.step, part) for part in _operands(link.step, link.part))
            given = link.reading.call.node if link is not decision else None
            if node := next(filter(None, owners), given):
                return node
        return None

    def _reason(self, cause: Decision) -> str:
        """Word the root of a cause. Other attempts are named only if they failed at its node, or got as far."""
        chain = cause.chain()
        root = chain[-1]
        if own := _mismatch(root):
            others = [
                other
                for link in chain
                for rival in link.rivals
                if (other := _mismatch(rival.chain()[-1])) and (other[0] == own[0] or rival.progress == link.progress)
            ]
            texts = (
                f"wanted {' or '.join(ops)} and found {node.op} at {self._directory.label(node)}"
                for node, ops in (own, *others)
            )
            return ", and in another try ".join(list(dict.fromkeys(texts))[:_RIVALS])
        node = root.reading.call.node
        at = f" at {self._directory.label(node)}" if node and not _mentions_a_node(root) else ""
        needed = expected(replace(root, condition=root.part, held=root.part_held))
        # A search through a list fails in each round, and one round's values alone would look like the cause.
        rounds = 1 + sum(r.reading is root.reading and r.step.statement is root.step.statement for r in root.rivals)
        found = f" in one of {rounds} rounds, and found for example" if rounds > 2 else ", and found"
        reason = f"needed {needed}{at}{found} {self._facts(root)}"
        # A helper that found no node at all may have been looking for one of a certain operator.
        for link in reversed(chain):
            for test in ast.walk(link.condition):
                if (sides := _operator_test(link.step, test)) and link.step.value(sides[0].value) is None:
                    return f"wanted {' or '.join(sides[1])} and found no node there: it {reason}"
        return reason

    def _facts(self, decision: Decision) -> str:
        step, facts = decision.step, []
        for operand in _operands(step, decision.part):
            if (text := self._value(step.value(operand))) is not None:
                owner = _owner(step, operand)
                is_part_of_node = owner and not shape_of(step.value(operand))
                at = f" at {self._directory.label(owner)}" if owner and is_part_of_node else ""
                call = step.call_of(operand)
                code = f"{call.code.co_name}(…)" if call and call.lines else _code(operand)
                facts.append(f"`{code}` = {text}{at}")
        if step.error and decision.held is None:
            facts.append(f"{type(step.error).__name__}: {step.error}"[:_LONGEST])
        return ", ".join(dict.fromkeys(facts)) or f"that it is {str(decision.part_held).lower()}"

    def _value(self, value: Any) -> str | None:
        """Return a value as text, or None for one that would tell a reader nothing, such as an index of the graph."""
        if node := shape_of(value):
            return f"{node.op} {self._directory.label(node)}"
        if isinstance(value, AttributeProto):
            return self._value(helper.get_attribute_value(value))
        if isinstance(value, np.ndarray | np.generic):
            if value.size > _ITEMS:
                return f"an array of shape {list(value.shape)}"
            return str(value.ravel()[0]) if not value.ndim else f"[{', '.join(map(str, value.ravel()))}]"
        if value is None or isinstance(value, bool | int | float | str | bytes):
            return f"{value:.8g}" if isinstance(value, float) else repr(value)[:_LONGEST]
        if value is UNKNOWN or isinstance(value, dict | Message) or not hasattr(value, "__len__") or callable(value):
            return None
        items = [self._value(item) for item in value] if hasattr(value, "__getitem__") or isinstance(value, set) else []
        return None if None in items or len(items) != len(value) else f"[{some(list(map(str, items)), _ITEMS)}]"


def _operator_test(step: Step, test: ast.AST) -> tuple[ast.Attribute, list[str]] | None:
    """If this compares a node's operator with names, return the expression of the operator and the names."""
    if isinstance(test, ast.Compare) and len(test.ops) == 1:
        for own, other in ((test.left, test.comparators[0]), (test.comparators[0], test.left)):
            if isinstance(own, ast.Attribute) and own.attr in ("op_type", "op"):
                wanted = step.value(other)
                names = [wanted] if isinstance(wanted, str) else wanted
                if isinstance(names, list | tuple | set | frozenset | dict):
                    return own, sorted(map(str, names))
    return None


def _mismatch(decision: Decision) -> tuple[Shape, list[str]] | None:
    """If a node was refused for its operator, which is the commonest cause, return it and the wanted operators."""
    test = decision.part
    if not isinstance(test, ast.Compare) or not (sides := _operator_test(decision.step, test)):
        return None
    differs = isinstance(test.ops[0], (ast.NotEq | ast.NotIn) if decision.part_held else (ast.Eq | ast.In))
    node = _owner(decision.step, sides[0])
    return (node, sides[1]) if differs and node else None


def _is_negation(condition: ast.expr, part: ast.expr) -> bool:
    return isinstance(condition, ast.UnaryOp) and condition.operand is part


def _mentions_a_node(decision: Decision) -> bool:
    return any(_owner(decision.step, operand) for operand in _operands(decision.step, decision.part))


def _operands(step: Step, expression: ast.AST) -> Iterator[ast.expr]:
    """Yield the parts of an expression whose values a reader wants: variables, fields, items and results of calls."""
    if isinstance(expression, ast.expr) and is_literal(expression):
        return
    if isinstance(expression, ast.Call):
        yield expression
        # A helper's own decision says what it made of its arguments.
        call = step.call_of(expression)
        if not (call and call.lines):
            receiver = [expression.func.value] if isinstance(expression.func, ast.Attribute) else []
            yield from (part for argument in (*receiver, *expression.args) for part in _operands(step, argument))
    elif isinstance(expression, ast.Name | ast.Attribute | ast.Subscript):
        yield expression
        if isinstance(expression, ast.Subscript) and step.value(expression) is UNKNOWN:
            yield from _operands(step, expression.slice)
    elif isinstance(expression, ast.GeneratorExp | ast.ListComp | ast.SetComp):
        yield from _operands(step, expression.generators[0].iter)
    else:
        yield from (part for child in ast.iter_child_nodes(expression) for part in _operands(step, child))


def _owner(step: Step, expression: ast.expr) -> Shape | None:
    """Return the node that an expression is, or whose field it reads."""
    while not (node := shape_of(step.value(expression))) and isinstance(expression, ast.Attribute | ast.Subscript):
        expression = expression.value
    return node
