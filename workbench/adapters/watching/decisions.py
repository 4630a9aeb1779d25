"""Finds the condition that made a call give up, and follows its cause into the helpers that it called."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from workbench.adapters.watching.effects import names_in
from workbench.adapters.watching.flow import Flow
from workbench.adapters.watching.recorder import Call
from workbench.adapters.watching.source import (
    LOOPS,
    Source,
    assigned_names,
    gives_up,
    is_failure,
    is_idle,
    is_literal,
    may_set,
    own_names,
    reports_a_match,
    sets_a_failure,
    sets_a_literal,
    source_of,
    walk,
)
from workbench.adapters.watching.steps import Step, deciding_part


@dataclass(frozen=True, eq=False)
class Decision:
    """A condition that went against the match."""

    reading: Reading
    step: Step
    #: The whole condition, and the smallest part of it that is known to have decided.
    condition: ast.expr
    part: ast.expr
    #: The truth that each had. None for an expression that raised, matched no case, or gave nothing to loop over.
    held: bool | None
    part_held: bool | None
    #: How many conditions had gone the right way before.
    hurdles: int
    #: Why the part had that value: the closest of the attempts that fed it, and how many there were.
    cause: Decision | None = None
    attempts: int = 0
    #: The other attempts in its place, which got no further.
    rivals: tuple[Decision, ...] = ()
    #: Other conditions that may as well have been the one. If there are any, no line is to be blamed.
    doubts: tuple[Decision, ...] = ()

    @property
    def progress(self) -> tuple[int, ...]:
        return len(self.reading.nodes), self.hurdles, *(self.cause.progress if self.cause else ())

    def chain(self) -> list[Decision]:
        return [self, *(self.cause.chain() if self.cause else ())]

    @property
    def is_firm(self) -> bool:
        """Whether it tests the node, and the matcher then gave up explicitly, with return, continue or raise."""
        step = self.step
        leaves = not isinstance(step.statement, ast.If) or gives_up(step.taken)
        return leaves and self.reading.effects.is_about_the_node(self.condition)


def closest(decisions: Iterable[Decision | None]) -> Decision | None:
    """Return the decision that got furthest, and of equals the first."""
    known = list(filter(None, decisions))
    best = max(known, key=lambda decision: decision.progress, default=None)
    return best and replace(best, rivals=(*best.rivals, *(other for other in known if other is not best)))


class Reader:
    """Reads calls, and keeps the sources of their functions."""

    def __init__(self) -> None:
        self._source_of = cache(source_of)

    def read(self, call: Call) -> Reading | None:
        """Return None where the call's lines or its function's source are not known."""
        source = self._source_of(call.code) if call.lines else None
        return Reading(self, call, source) if source else None

    def decision(self, call: Call) -> Decision | None:
        reading = self.read(call)
        return reading.decision() if reading else None


class Reading(Flow):
    """Finds what decided one call, also inside the helpers that it called."""

    def __init__(self, reader: Reader, call: Call, source: Source) -> None:
        super().__init__(call, source)
        self._reader = reader

    def has_acted(self) -> bool:
        """Return True if it ran a statement that may have rewritten the node, or noted it down for a rewrite."""
        for step in (step for step in self._steps if self.effects.acts(step.statement)):
            call = step.call_of(step.statement.value) if isinstance(step.statement, ast.Expr) else None
            if not (inner := call and self._reader.read(call)) or inner.has_acted():
                return True
        return False

    def decision(self) -> Decision | None:
        """Return what decided the call's result, or None if it simply ran to its end."""
        if not self._steps:
            return None
        if handed_over := self._handed_over() or self._tried_in_turn():
            return handed_over
        index, last = len(self._steps) - 1, self._steps[-1].statement
        if (self.call.error or self._steps[-1].error) and not isinstance(last, ast.Raise):
            return self._raised(next(i for i in range(index, -1, -1) if self._steps[i].error))
        computed = last.value if isinstance(last, ast.Return) and not is_literal(last.value) else None
        if computed and not self._only_passes_on_a_failure(computed, index):
            return self._decision(index, computed, not is_failure(self.call.result))
        if not is_failure(self.call.result):
            return self._guard(index)
        if isinstance(last, ast.Return | ast.Raise) and (guard := self._guard(index)):
            return guard if guard.cause else self._doubted(guard)
        acted = max((i for i, step in enumerate(self._steps) if self.effects.acts(step.statement)), default=-1)
        chances = sorted({*self._missed_chances(), *(i for i in self._passed_over() if i > acted)})
        missed = [self._decision_at(i) for i in chances]
        missed = [decision for decision in missed if not self._is_option(decision.condition)] or missed
        # Of equals the later line wins, since an earlier one that got no further only chose between cases.
        missed.sort(key=lambda decision: -decision.step.statement.lineno)
        best = closest(missed)
        return self._doubted(best) if best else self._empty_loop()

    def _doubted(self, decision: Decision) -> Decision:
        """Add the unrelated tests that also passed over a possible rewrite. Which of them was meant is not known."""
        own = decision.step.statement
        if decision.reading is not self or not isinstance(own, ast.If):
            return decision
        if any(map(reports_a_match, walk(decision.step.not_taken))):
            return decision

        def nested(inner: ast.stmt, outer: ast.stmt) -> bool:
            return inner is outer or any(parent is outer for parent, _ in self._source.ancestors(inner))

        others = {self._steps[i].statement: i for i in self._passed_over()}
        doubts = (self._decision_at(i) for other, i in others.items() if not (nested(own, other) or nested(other, own)))
        # A test of a flag stands for the condition that set it, which may be this very one.
        real = (doubt for doubt in doubts if doubt.step.statement is not own and not self._is_option(doubt.condition))
        return replace(decision, doubts=tuple(real))

    def _tried_in_turn(self) -> Decision | None:
        """Return the closest attempt, if the function ends in lines like `if fuse_one_way(node): return`."""
        attempts = []
        for step in reversed(self._steps):
            test = step.statement
            if not (isinstance(test, ast.If) and step.held is False and not test.orelse and gives_up(test.body)):
                break
            inner = (call := step.call_of(test.test)) and self._reader.read(call)
            if inner and inner.effects.may_act(inner._source.body):
                attempts.append(inner.decision())
        return closest(attempts[::-1])

    def _handed_over(self) -> Decision | None:
        """Return the closest attempt, if the call did no matching itself and only gave its node to other functions."""
        node = self.call.node
        attempts = [c for step in self._steps for c in step.calls.values() if node and c.node == node and c.lines]
        ends_in_one = any(call in attempts for call in self._last_busy_step().calls.values())
        if (
            not ends_in_one
            or self.nodes[1:]
            or not all(call.error or is_failure(call.result) for call in attempts[-1:])
        ):
            return None
        last = self._last_busy_step()
        is_own_guard = isinstance(last.statement, ast.If) and gives_up(last.taken)
        if is_own_guard and not attempts[-1].is_watched:
            return None
        return closest(self._reader.decision(call) for call in attempts if call.error or is_failure(call.result))

    def _guard(self, index: int) -> Decision | None:
        """Return the nearest condition, case or exception that led to a statement."""
        for parent, block in self._source.ancestors(self._steps[index].statement):
            earlier = range(index - 1, -1, -1)
            if isinstance(parent, ast.If | ast.Match):
                # After a loop or another test, the cause of giving up is there and not in this condition.
                entered = next(i for i in earlier if self._steps[i].statement is parent)
                if isinstance(parent, ast.If) and self._is_moot(self._steps[entered]):
                    continue
                between = (step.statement for step in self._steps[entered + 1 : index])
                tested = any(isinstance(s, (ast.If, *LOOPS)) and not is_idle(s) for s in between)
                return None if tested and self._missed_chances(entered + 1) else self._decision_at(entered)
            if isinstance(parent, ast.Try) and any(block is handler.body for handler in parent.handlers):
                return self._raised(next(i for i in earlier if self._steps[i].error))
            if isinstance(parent, LOOPS):
                break
        return None

    def _empty_loop(self) -> Decision | None:
        for index, step in reversed(list(enumerate(self._steps))):
            if isinstance(loop := step.statement, ast.For):
                is_empty = all(other.statement is not loop.body[0] for other in self._steps)
                return self._decision(index, loop.iter, None) if is_empty else None
            if not is_idle(step.statement):
                break
        return None

    def _raised(self, index: int) -> Decision | None:
        statement = self._steps[index].statement
        if isinstance(statement, ast.Raise):
            return self._guard(index)
        if isinstance(statement, ast.Assert):
            return self._decision(index, statement.test, False)
        parts = (part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr))
        expression = getattr(statement, "value", None) or next(parts, None)
        return self._decision(index, expression, None) if expression else None

    def _decision_at(self, index: int) -> Decision:
        step = self._steps[index]
        if isinstance(step.statement, ast.Match):
            return self._decision(index, step.statement.subject, None)
        assert isinstance(step.statement, ast.If)
        # An option such as `self.force` only fails to overrule the condition around it, if a helper said no there.
        if self._is_option(step.statement.test) and (outer := self._guard(index)) and outer.cause:
            return outer
        return self._decision(index, step.statement.test, step.held)

    def _decision(self, index: int, condition: ast.expr, held: bool | None) -> Decision:
        step = self._steps[index]
        part, part_held, passed = (condition, None, 0) if held is None else deciding_part(step, condition, held)
        if earlier := self._flag_behind(part, index) or self._helper_behind(part, index):
            return earlier
        # Where all operands of `and` or `or` were needed, the earlier ones mostly say which case this is.
        operands = part.values[::-1] if isinstance(part, ast.BoolOp) else [part]
        attempts = next(filter(None, (list(self._attempts(operand, index)) for operand in operands)), [])
        hurdles = self._source.hurdles(step.statement) + passed
        cause = closest(attempts)
        cause = None if cause and cause.doubts else cause
        return Decision(self, step, condition, part, held, part_held, hurdles, cause, len(attempts))

    def _flag_behind(self, test: ast.expr, index: int) -> Decision | None:
        """If a test only reads a flag, return the condition under which the flag was turned against the match."""
        names, now = names_in(test), self._steps[index].truth(test)
        if len(names) != 1 or now is None or any(isinstance(n, ast.Call | ast.Attribute) for n in ast.walk(test)):
            return None
        for earlier in range(index - 1, -1, -1):
            step = self._steps[earlier]
            if names <= assigned_names(step.statement):
                if not sets_a_literal(step.statement):
                    break
                if step.truth(test) == (not now):
                    # A flag that each round of a loop resets was not turned by any condition.
                    is_guarded = isinstance(self._source.places[step.statement][0], ast.If)
                    return self._guard(earlier) if is_guarded else None
        return None

    def _helper_behind(self, test: ast.expr, index: int) -> Decision | None:
        """If a test finds an attribute empty that a helper was just called to fill, return why the helper did not."""
        field = test.left if isinstance(test, ast.Compare) else test
        before = self._steps[index - 1]
        if not (index and isinstance(field, ast.Attribute) and isinstance(before.statement, ast.Expr)):
            return None
        call = before.call_of(before.statement.value)
        is_empty = is_failure(self._steps[index].value(field))
        return self._reader.decision(call) if call and is_empty and may_set(call.code, field.attr) else None

    def _attempts(self, expression: ast.expr, index: int) -> Iterator[Decision | None]:
        """Yield the decisions of the calls that gave an expression its value, directly or through variables."""
        step = self._steps[index]
        for node in ast.walk(expression):
            if (call := step.call_of(node)) and (call.error or is_failure(call.result) or call.result is True):
                yield from filter(None, [self._reader.decision(call)])
        operands = [name for name in own_names(expression) if name in step.variables]
        for name in (name for name in operands if type(step.variables[name]) is int and not step.variables[name]):
            yield from self._fallback_behind(name, index)
        for name in (name for name in operands if is_failure(step.variables[name])):
            settings = self._settings(name, index)[::-1]
            for setting in [i for i in settings if not sets_a_literal(self._steps[i].statement)] or settings:
                statement = self._steps[setting].statement
                if sets_a_literal(statement):
                    missed = (i for i in range(setting, index) if self._would_have_set(self._steps[i], name))
                    yield from map(self._decision_at, missed)
                elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                    if isinstance(statement.value, ast.Compare | ast.BoolOp | ast.UnaryOp):
                        yield self._decision(setting, statement.value, False)
                    else:
                        yield from self._attempts(statement.value, setting)

    def _fallback_behind(self, name: str, index: int) -> Iterator[Decision]:
        """Yield the condition on which a helper returned early, if that is where a variable's 0 comes from."""
        setting = next((s for s in self._steps[:index][::-1] if name in assigned_names(s.statement)), None)
        call = setting.call_of(getattr(setting.statement, "value", setting.statement)) if setting else None
        reading = self._reader.read(call) if call else None
        if reading and (decision := reading._why_it_returned(handed_on=False)):
            yield decision

    def _why_it_returned(self, handed_on: bool) -> Decision | None:
        """Return the condition that chose the call's `return`, in the innermost helper whose result it passes on."""
        if not self._steps:
            return None
        index, last = len(self._steps) - 1, self._steps[-1]
        call = last.call_of(getattr(last.statement, "value", None) or last.statement)
        inner = self._reader.read(call) if call else None
        missed = map(self._decision_at, self._missed_chances() if handed_on else ())
        return (inner and inner._why_it_returned(handed_on=True)) or self._guard(index) or closest(missed)

    def _would_have_set(self, step: Step, name: str) -> bool:
        if not isinstance(step.statement, ast.If) or step.held is None:
            return False
        setters = (statement for statement in walk(step.not_taken) if name in assigned_names(statement))
        return not all(map(sets_a_failure, setters))
