"""Follows the way that one call took through its source, and finds the tests at which it could have gone on."""

from __future__ import annotations

import ast
from functools import cached_property

from workbench.adapters.watching.effects import Effects
from workbench.adapters.watching.foreign_nodes import Shape, shapes_among
from workbench.adapters.watching.recorder import Call
from workbench.adapters.watching.source import (
    LOOPS,
    Source,
    assigned_names,
    gives_up,
    is_failure,
    is_idle,
    is_refusal,
    reports_a_match,
    sets_a_literal,
    walk,
)
from workbench.adapters.watching.steps import Step, steps_of


class Flow:
    """The statements that one call ran. It does not look into the calls that they made."""

    def __init__(self, call: Call, source: Source) -> None:
        self.call, self._source = call, source
        self._steps = steps_of(call, source)

    @cached_property
    def nodes(self) -> list[Shape]:
        """The nodes that its variables have held."""
        values = {id(value): value for step in self._steps for value in step.variables.values()}
        return list({shape.key: shape for shape in shapes_among(values.values())}.values())

    @cached_property
    def effects(self) -> Effects:
        variables = {(name, id(value)): value for step in self._steps for name, value in step.variables.items()}
        nodes = {name for (name, _), value in variables.items() if any(shapes_among([value]))}
        arguments = self._steps[0].variables if self._steps else {}
        # A helper that gets no node gets something of one, such as the name of a value.
        return Effects(self._source, nodes if self.call.node else {*nodes, *arguments} - {"self"}, arguments)

    def _last_busy_step(self) -> Step:
        busy = (s for s in reversed(self._steps) if not (is_idle(s.statement) or isinstance(s.statement, LOOPS)))
        return next(busy, self._steps[-1])

    def _is_option(self, test: ast.expr) -> bool:
        """Return True for a test of the matcher's own setting, or of a flag that it was called with."""
        test = test.operand if isinstance(test, ast.UnaryOp) else test
        if isinstance(test, ast.Name):
            return isinstance(self._steps[0].variables.get(test.id), bool)
        return isinstance(test, ast.Attribute) and ast.unparse(test.value) == "self"

    def _is_moot(self, step: Step) -> bool:
        """Return True for a test that only chose how to give up, such as quietly or with a message."""
        assert isinstance(step.statement, ast.If)
        gave_up = is_failure(self.call.result) and gives_up(step.taken)
        return gave_up and self.call.node is not None and self.effects.is_moot(step.statement, step.not_taken)

    def _passed_over(self) -> list[int]:
        """Return the tests whose other block may have rewritten the node, while the one they took did not."""
        return [
            index
            for index, step in enumerate(self._steps)
            if step.held is not None and self.effects.may_act(step.not_taken) and not is_refusal(step.not_taken)
            if not (gives_up(step.taken) or self.effects.may_act(step.taken))
        ]

    def _missed_chances(self, start: int = 0) -> list[int]:
        """Return the steps whose conditions, had they gone the other way, would have let the match go on."""
        found = []
        for index, step in enumerate(self._steps[start:], start):
            statement = step.statement
            if isinstance(statement, ast.Match) and self._leads_nowhere(index):
                found.append(index)
            if not isinstance(statement, ast.If) or step.held is None or is_idle(statement):
                continue
            taken, other = step.taken, step.not_taken
            succeeds = any(map(reports_a_match, walk(other)))
            if self._only_continuing_goes_on(statement):
                found += [] if step.held else [index]
                continue
            skips = self._skips(taken, index)
            only_gives_up = (gives_up(other) and all(map(is_idle, other))) or self._skips(other, index)
            matters = self.effects.may_matter(other) or any(isinstance(s, ast.Break) for s in other)
            if succeeds or skips or (matters and not only_gives_up and self._leads_nowhere(index)):
                found.append(index)
        return found

    def _only_continuing_goes_on(self, test: ast.If) -> bool:
        """Return True for `if fits: continue` in a loop that otherwise gives up on the match."""
        loop, block = self._source.places[test]
        rest = test.orelse or block[block.index(test) + 1 :]
        if not (
            isinstance(loop, LOOPS) and isinstance(test.body[-1], ast.Continue) and rest and all(map(is_idle, rest))
        ):
            return False
        if isinstance(rest[-1], ast.Break):
            return self.effects.may_matter(loop.orelse)
        return gives_up(rest) and not isinstance(rest[-1], ast.Continue)

    def _skips(self, block: list[ast.stmt], index: int) -> bool:
        """Return True if a block of the test at a step does nothing but give up on a round of a loop, or on all."""
        if not block or not all(map(is_idle, block)):
            return False
        return isinstance(block[-1], ast.Continue) or (isinstance(block[-1], ast.Break) and self._break_gives_up(index))

    def _break_gives_up(self, index: int) -> bool:
        """Return True if leaving the loop around a step ends the match, and False if it ends a search."""
        around = (parent for parent, _ in self._source.ancestors(self._steps[index].statement))
        if (loop := next((parent for parent in around if isinstance(parent, LOOPS)), None)) is None:
            return False
        if loop.orelse:
            return not gives_up(loop.orelse) and self.effects.may_matter(loop.orelse)
        block = self._source.places[loop][1]
        return not self.effects.may_matter(block[block.index(loop) + 1 :])

    def _leads_nowhere(self, index: int) -> bool:
        """Return True if nothing was done after a step, up to the end of the call or of a loop's round."""
        around = {parent for parent, _ in self._source.ancestors(self._steps[index].statement)}
        for step in self._steps[index + 1 :]:
            if step.statement in around:
                return True
            if not is_idle(step.statement):
                return isinstance(step.statement, ast.Return) and is_failure(self.call.result) and not step.calls
        return True

    def _settings(self, name: str, index: int) -> list[int]:
        """Return the steps that set a variable to a failure since it last held anything else, the latest first."""
        found = []
        for earlier in range(index - 1, -1, -1):
            step = self._steps[earlier]
            if name in assigned_names(step.statement):
                if not is_failure(step.after.get(name, True)):
                    break
                found.append(earlier)
        return found

    def _only_passes_on_a_failure(self, returned: ast.expr, index: int) -> bool:
        """Return True if a variable is returned that was set to a failure at the start and never again."""
        settings = self._settings(returned.id, index) if isinstance(returned, ast.Name) else []
        return bool(settings) and sets_a_literal(self._steps[settings[0]].statement)
