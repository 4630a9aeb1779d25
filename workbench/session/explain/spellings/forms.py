"""Turns a rule's pattern into functions of one tensor that can be run, and that can be written into the graph."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnx import TensorProto, helper

from workbench.errors import RuleError
from workbench.graph import operators
from workbench.graph.edit import Edit
from workbench.graph.io.load import load
from workbench.rules.blockers import Blocked
from workbench.rules.pattern import Pattern
from workbench.rules.protocol import Context, Target
from workbench.rules.replacement import Builder, opset_blockers
from workbench.rules.rewrite import Rule
from workbench.rules.terms import Call, Either, Named, Operand, Role, Shared, Term, Variable, walk
from workbench.session.explain.spellings.fitting import INPUT, Formula
from workbench.session.explain.spellings.regions import LAYERS, Character, Region
from workbench.worker.client import Runtime

#: A pattern is run at this opset unless it needs a later one, whatever the model's own is.
_OPSET = 21
_MAX_SETTINGS = 24


class Form:
    """One spelling of a rule, read as a function of its first variable. The other variables are constants to find."""

    def __init__(self, rule: Rule, pattern: Pattern) -> None:
        self.rule, self.pattern, self.case = rule, pattern.root, rule.cases[pattern]
        self.root = written_out(pattern.root, {})
        self.calls = [term for term in walk(self.root) if isinstance(term, Call)]
        #: The variables that stand for attributes, each with the attribute's name.
        self.settings = {v: name for c in self.calls for name, v in c.attributes.items() if isinstance(v, Variable)}
        operands = {operand for call in self.calls for operand in call.operands if isinstance(operand, Variable)}
        used = [variable for variable in rule.variables.values() if variable in operands]
        #: The variables that can stand for computed values and cannot be left out. The first is the input.
        self.inputs = [variable for variable in used if variable.role is Role.ANY and not variable.optional]
        self.scalars = [v for v in used if v.role is Role.SCALAR and v not in self.settings]
        self.tensors = [v for v in used if v.role is not Role.SCALAR and v not in self.inputs[:1]]
        self.names = {variable.name for variable in (*used, *self.settings)}
        self.character = Character.of([(call.op, [*map(self._varies, call.operands)]) for call in self.calls])
        self.keeps_shape = self._has_input_shape(self.root)
        self._formulas: dict[tuple[Any, ...], Formula | None] = {}

    def _varies(self, term: Operand) -> bool:
        return any(part in self.inputs[:1] for part in walk(term))

    @property
    def has_one_input(self) -> bool:
        """Return False if part of the pattern works on the other inputs alone, which constants would not need."""
        idle = (call for call in self.calls if not self._varies(call))
        return bool(self.inputs) and not any(part in self.inputs for call in idle for part in walk(call))

    def _has_input_shape(self, term: Operand) -> bool:
        if not isinstance(term, Call):
            return self._varies(term)
        return term.op in operators.ELEMENTWISE and any(map(self._has_input_shape, term.operands))

    def suits(self, region: Region) -> bool:
        return region.character == self.character and not (self.keeps_shape and region.changes_shape)

    def choices(self, region: Region) -> Iterator[dict[str, Any]]:
        """Yield the values to try for the variables that stand for attributes."""
        options = [_options(variable, name, region) for variable, name in self.settings.items()]
        for values in itertools.islice(itertools.product(*options), _MAX_SETTINGS):
            yield {variable.name: value for variable, value in zip(self.settings, values)}

    def is_runnable(self, runtime: Runtime) -> bool:
        """Return False if the pattern leaves open what a run needs, such as the size of a kernel."""
        usual = {"axes": (-1,), "axis": -1, "keepdims": 1}
        chosen = {v.name: usual.get(name, 1.0 if v.role is Role.SCALAR else None) for v, name in self.settings.items()}
        return self.formula(chosen, runtime) is not None

    def formula(self, chosen: Mapping[str, Any], runtime: Runtime) -> Formula | None:
        """Return the function for these attributes, with its constants as inputs, or None if it cannot be built."""
        key = tuple(chosen.items())
        if key not in self._formulas:
            try:
                self._formulas[key] = self._build(chosen, runtime)
            except (Blocked, RuleError):
                self._formulas[key] = None
        return self._formulas[key]

    def _build(self, chosen: Mapping[str, Any], runtime: Runtime) -> Formula:
        names = {self.inputs[0].name: INPUT} | {v.name: v.name for v in (*self.scalars, *self.tensors)}
        declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in (*names.values(), "y out")]
        graph = helper.make_graph([helper.make_node("Identity", [INPUT], ["y out"])], "", declared[:-1], declared[-1:])
        opset = _OPSET
        while True:
            model = load(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]))
            values = {name: model.main.values[own] for name, own in names.items()}
            term, (result,) = written_out(self.root, {**values, **chosen}), model.main.outputs
            if not (newer := opset_blockers(term, opset, model.ordered()[0])):
                break
            opset = newer[0].opset or opset
        edit = Edit(model)
        Builder(Context(model, Target.ONNXRUNTIME, runtime), edit).replace({result: term})
        model.apply(edit.finish())
        return Formula(
            runtime.programs.whole(model),
            {variable.name: variable.default for variable in self.scalars},
            {variable.name: variable.optional for variable in self.tensors},
            self.character.mixes,
        )


def forms_of(rule: Rule) -> list[Form]:
    """Return the first spelling with each set of variables.

    There is none for a pattern that holds a learned layer or works on several tensors, or for a rule that is not made
    of ordinary formulas.
    """
    forms: list[Form] = []
    for pattern in rule.patterns if rule.is_formula else ():
        form = Form(rule, pattern)
        is_new = not any(form.names <= known.names for known in forms if known.case is form.case)
        if is_new and form.has_one_input and LAYERS.isdisjoint(call.op for call in form.calls):
            forms.append(form)
    return forms


def _options(variable: Variable, name: str, region: Region) -> Sequence[Any]:
    rank, reduced = len(region.shape), region.reduced_axes
    singles = [axis for axis in range(-1, -rank - 1, -1) if not reduced or axis in reduced]
    if name == "axis":
        return singles
    if name == "axes":
        groups = [tuple(sorted(reduced))] if reduced else [tuple(range(first, 0)) for first in range(-2, -rank - 1, -1)]
        return list(dict.fromkeys([*((axis,) for axis in singles), *groups]))
    if name == "keepdims":
        return [int(region.x.rank == region.y.rank)]
    written = (node.attribute(name) for node in region.nodes)
    numbers = region.numbers if variable.role is Role.SCALAR else ()
    plain = (value for value in (*written, *numbers, variable.default) if isinstance(value, int | float | str | tuple))
    return list(dict.fromkeys(plain)) or [None]


def written_out(term: Operand, bindings: Mapping[str, Any]) -> Operand:
    """Return a pattern as a plain formula, with the first choice of each `either` and with these variables filled in.

    A variable that is bound to None is left out of its sum or product.
    """
    done: dict[Term, Operand] = {}

    def plain(part: Any) -> Any:
        if isinstance(part, Variable):
            return bindings.get(part.name, part)
        if isinstance(part, Either | Named | Shared):
            return plain(part.parts[0])
        if not isinstance(part, Call):
            return part
        if part not in done:
            operands = tuple(map(plain, part.operands))
            given = [operand for operand in operands if operand is not None]
            if part.op in ("Add", "Mul", "Div") and len(given) == 1:
                done[part] = Call("Reciprocal", (given[0],)) if part.op == "Div" and operands[0] is None else given[0]
            else:
                settings = {name: plain(setting) for name, setting in part.attributes.items()}
                done[part] = replace(part, operands=operands, attributes=settings)
        return done[part]

    return plain(term)  # type: ignore[no-any-return]
