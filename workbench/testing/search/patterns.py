"""Makes sketches without an example: from a rule's pattern, or from the operators that a visitor mentions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Set
from functools import singledispatchmethod
from typing import Any

import numpy as np

from workbench.graph import operators
from workbench.graph.data.dtypes import numpy_type
from workbench.rules.terms import (
    Call,
    Either,
    Family,
    Named,
    Operand,
    Output,
    Spread,
    Together,
    Variable,
    Wrapper,
    has_spread,
    is_optional,
    walk,
)
from workbench.testing.search.recipes import RECIPES
from workbench.testing.search.sketch import Leaf, Line, Misfit
from workbench.testing.search.slots import Draft, Tie


def instantiate(pattern: Operand, draft: Draft) -> None:
    """Add the nodes of one match of a pattern to an empty draft. Fitting then draws what the pattern leaves open."""
    instance, roots = _Instance(draft, pattern), pattern.roots if isinstance(pattern, Together) else [pattern]
    draft.sketch.outputs = list(dict.fromkeys(map(instance.value, roots)))


class _Instance:
    """Each kind of term has one method, which adds its lines and returns the name of its value."""

    def __init__(self, draft: Draft, root: Operand) -> None:
        self.draft, self.sketch, self.draws, self.root = draft, draft.sketch, draft.draws, root
        self._values: dict[int, str] = {}
        self._spreads: dict[str, list[str]] = {}
        self._variables = {term.name for term in walk(root) if isinstance(term, Variable)}
        self._names = {id(root): "y"} | {id(term.inner): term.name for term in walk(root) if isinstance(term, Named)}

    def value(self, term: Operand) -> str:
        """Return the name of a term's value, or "" where it is absent. A term that is used twice is built once."""
        if id(term) not in self._values:
            self._values[id(term)] = self._build(term)
        return self._values[id(term)]

    @singledispatchmethod
    def _build(self, term: Any) -> str:
        if term is None:
            return ""
        data = np.asarray(term)
        is_list = not isinstance(term, np.ndarray) and data.ndim and data.dtype.kind == "i"
        dtype = data.dtype if is_list or data.dtype.kind == "b" else numpy_type(self.draws.element)
        if dtype.kind != "f" and not np.array_equal(data.astype(dtype), data):
            raise Misfit
        return self.sketch.add(self._name("c"), Leaf.constant(data.astype(dtype)))

    @_build.register
    def _variable(self, term: Variable) -> str:
        self.draft.roles[term.name] = term.role
        return "" if is_optional(term) and self.draws.chance(0.35) else term.name

    @_build.register
    def _either(self, term: Either) -> str:
        return self.value(self.draws.choice(term.choices))

    @_build.register
    def _wrapper(self, term: Wrapper) -> str:
        return self.value(term.inner)

    @_build.register
    def _output(self, term: Output) -> str:
        if (line := self.sketch.producer(self.value(term.inner))) is None:
            raise Misfit
        while len(line.outputs) <= term.index:
            line.outputs.append(self._name(line.outputs[0]))
        return line.outputs[term.index]

    @_build.register
    def _call(self, term: Call) -> str:
        name = self._line(term, None, self._names.get(id(term)))
        for _ in range(self.draws.choice((0, 0, 1, 2)) if isinstance(term, Family) and term.repeats else 0):
            name = self._line(term, name, None)
        return name

    def _line(self, term: Call, before: str | None, stem: str | None) -> str:
        """Add one node of a term. Inside a run, `before` is its first input."""
        line = Line(self.draws.choice(sorted(term.ops)), [], [])
        spec = line.signature(self.sketch.opset)
        for operand in term.operands:
            line.inputs += self._spread(operand, line) if isinstance(operand, Spread) else [self.value(operand)]
        if before:
            line.inputs[0] = before
        if line.op in operators.BROADCASTING and "" in line.inputs:
            # An optional operand of a sum or a product is absent together with its node.
            return max(line.inputs)
        if line.op in operators.COMMUTATIVE and not isinstance(term, Family) and self.draws.chance(0.25):
            line.inputs.reverse()
        inputs = spec.inputs if spec else ()
        absent = () if has_spread(term) else inputs
        prescribed = {name for name in absent if name not in operators.ever_attributes(line.op)}
        prescribed.update(inputs[: len(line.inputs)], term.attributes)
        for name, wanted in term.attributes.items():
            setting = self.draws.choice(sorted(wanted, key=repr)) if isinstance(wanted, Set) else wanted
            if callable(setting):
                # The recipe draws it, and the matcher then says whether the test holds.
                prescribed.discard(name)
            elif name in inputs:
                line.inputs += [""] * (inputs.index(name) + 1 - len(line.inputs))
                line.inputs[inputs.index(name)] = self.value(setting)
            elif isinstance(setting, Variable):
                line.attributes[_attribute(line.op, name)] = Tie(setting.name)
            elif setting is not None:
                line.attributes[_attribute(line.op, name)] = _as_attribute(setting, name, spec)
        while line.inputs and not line.inputs[-1]:
            line.inputs.pop()
        self.draft.prescribed.update((line, name) for name in prescribed)
        self.sketch.lines.append(line)
        line.outputs = [self._name(stem or line.op.rpartition(".")[2].lower())]
        return line.outputs[0]

    def _spread(self, term: Spread, line: Line) -> list[str]:
        """Return new inputs: a few if the operator takes any number, and else those that it still needs."""
        stem, spec = "z" if term.variable is None else term.variable.name, line.signature(self.sketch.opset)
        if term.variable is not None and stem in self._spreads:
            return self._spreads[stem]
        count = (spec.schema.min_input if spec else 1) - len(line.inputs)
        count = self.draws.choice((0, 1, 1, 2, 2, 3, 4)) if spec and is_variadic(spec) else count
        names = self._spreads[stem] = []
        for _ in range(count):
            names.append(self._name(stem))
            self._variables.add(names[-1])
        return names

    def _name(self, stem: str) -> str:
        return self.sketch.fresh_name(stem, self._variables)


def _attribute(op: str, name: str) -> str:
    return operators.RENAMED.get((op, name), name)


def _as_attribute(setting: Any, name: str, spec: operators.Signature | None) -> Any:
    if isinstance(setting, list):
        return tuple(setting)
    return float(setting) if spec and isinstance(spec.defaults.get(name), float) else setting


def improvise(roots: frozenset[str] | None, draft: Draft) -> None:
    """Add a few nodes to an empty draft: one that a visitor is called with, and others that its code mentions."""
    sketch, draws = draft.sketch, draft.draws

    inputs, values = _names("xzuvw"), _names("abcde")

    def add(op: str, depth: int, name: str) -> str:
        line = new_line(op, draft)
        for index in range(len(line.inputs)):
            is_computed = depth and draws.chance(0.85 if index == 0 else 0.2)
            line.inputs[index] = add(any_operator(draft), depth - 1, next(values)) if is_computed else next(inputs)
        line.outputs = [name]
        sketch.lines.append(line)
        return name

    root = draws.choice(sorted(roots)) if roots else any_operator(draft)
    sketch.outputs = [add(root, draws.choice((0, 1, 1, 1, 2, 2, 3)), "y")]


def _names(letters: str) -> Iterator[str]:
    return (f"{letter}{number or ''}" for number in itertools.count() for letter in letters)


def any_operator(draft: Draft) -> str:
    draws = draft.draws
    return draws.choice(draws.hints.ops if draws.hints.ops and draws.chance(0.8) else list(RECIPES))


def new_line(op: str, draft: Draft) -> Line:
    """Return a line with room for the inputs that the operator needs. One that takes any number gets one to five."""
    line = Line(op, [""], [])
    if spec := line.signature(draft.sketch.opset):
        line.inputs *= draft.draws.choice((1, 2, 2, 2, 3, 4, 5)) if is_variadic(spec) else spec.schema.min_input
    return line


def is_variadic(spec: operators.Signature) -> bool:
    return spec.schema.max_input > len(spec.inputs)
