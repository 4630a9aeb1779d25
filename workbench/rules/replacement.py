"""Builds the nodes of a replacement for the model's opset, and raises blockers if they could not run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, checker, defs, helper, numpy_helper

from workbench.errors import RuleError
from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, INTEGERS, numpy_type, type_name
from workbench.graph.data.facts import Fact, show
from workbench.graph.data.tensors import Tensor
from workbench.graph.edit import Edit, copy_of
from workbench.graph.nodes import Node, Value
from workbench.rules.blockers import Blocked, Blocker, Kind, not_constant
from workbench.rules.protocol import Context
from workbench.rules.terms import (
    Call,
    Family,
    Named,
    Operand,
    Output,
    Term,
    Variable,
    Wrapper,
    formula,
    holds_formula,
    walk,
)

#: Maps each value to its replacement. A tuple of values as a key maps to one new node with those outputs.
Replacements: TypeAlias = Mapping[Any, Operand]


@dataclass(frozen=True)
class SameRounding:
    """A replacement that rounds exactly as the old nodes did, from a pass whose other replacements may not."""

    replacement: Operand | Replacements


def opset_blockers(replacement: Operand, opset: int, at: Node) -> list[Blocker]:
    """Return a blocker if the opset lacks an operator or attribute of the replacement. It names the newest one."""
    needs: dict[int, str] = {}
    for call in walk(replacement):
        if isinstance(call, Family):
            raise RuleError(f"a replacement cannot have the family {call.op}. Write like(part, ...) to copy its node")
        if isinstance(call, Call) and "." not in call.op:
            _require_settings(call)
            versions = range(opset, max(opset, defs.onnx_opset_version()) + 1)
            needed = next((n for n in versions if _expressible(call, operators.signature("", call.op, n))), None)
            if needed is None:
                given = ", ".join([f"{len(call.operands)} inputs", *call.attributes])
                raise RuleError(f"no version of {call.op} from opset {opset} on takes {given}")
            needs[needed] = call.op
    latest = max(needs, default=opset)
    if latest == opset:
        return []
    return [Blocker(Kind.OPSET, at, f"opset {latest} or later, for {needs[latest]}", f"opset {opset}", opset=latest)]


def _require_settings(call: Call) -> None:
    newest = operators.signature("", call.op, defs.onnx_opset_version())
    for name, setting in call.attributes.items():
        is_input = isinstance(setting, Term) and newest is not None and name in newest.inputs
        if holds_formula(setting) and not (is_input or isinstance(setting, Variable)):
            raise RuleError(
                f"{call.op}'s {name} cannot be the formula {formula(setting)}. To compute it, make `replace` a "
                "function, which gets what the variables matched"
            )


def _expressible(call: Call, spec: operators.Signature | None) -> bool:
    count = sum(operand is not None for operand in call.operands)
    if spec is None or count > spec.schema.max_input:
        return False
    if count + sum(name in spec.inputs for name in call.attributes) < spec.schema.min_input:
        return False
    return all(
        value is None
        or name in spec.inputs
        or (operators.RENAMED.get((call.op, name), name) in spec.defaults and not _is_computed(value))
        or (isinstance(value, Variable) and name in spec.defaults)
        for name, value in call.attributes.items()
    )


def _is_computed(setting: object) -> bool:
    return isinstance(setting, Term) or (isinstance(setting, Value) and not setting.is_constant)


class Builder:
    """Adds the nodes of replacements to an edit. `matched` holds the nodes that are being replaced."""

    def __init__(
        self, context: Context, edit: Edit, matched: Sequence[Node] = (), bindings: Mapping[str, Any] | None = None
    ) -> None:
        self.context, self.edit, self.matched, self.bindings = context, edit, matched, bindings or {}
        self._built: dict[Term, Value] = {}
        #: For each call whose further outputs are used: the old value that each of those takes over, or None.
        self._outputs: dict[Term, dict[int, Value | None]] = {}
        self._results: dict[Term, Sequence[Value | None]] = {}
        #: The nodes that read an old value before its new definition, each with the place that it moves to.
        self._postponed: list[tuple[Node, Node]] = []

    def replace(self, replacements: Replacements) -> None:
        """Give each value a new definition. Raises Blocked where the result could not run or would differ in type."""
        places = {old: _place_of(old if isinstance(old, tuple) else (old,)) for old in replacements}
        self._plan_outputs(replacements, places)
        for old, at in sorted(places.items(), key=lambda pair: pair[1].order):
            term = self._resolved(replacements[old])
            if blockers := opset_blockers(term, self.context.model.opset, at):
                raise Blocked(*blockers)
            if isinstance(old, tuple):
                self._call(term, at, old)
                continue
            before = old.fact
            if isinstance(term, Call) and term not in self._built and term not in self._outputs:
                new = self._call(term, at, [old])
            elif isinstance(term, Value | Call | Output):
                new = self._value(term, at)
            else:
                new = old
                self.edit.set_constant(old, self._tensor(term, old.element, at))
            after = self.edit.fact(new)
            if new is not old:
                self.edit.alias(old, new)
            self._require_alike(before, after, at)
        for node, at in self._postponed:
            outputs = [value and self.edit.take_over(value) for value in node.outputs]
            self.edit.add(copy_of(node), node.inputs, outputs, at, node.origins)

    def _plan_outputs(self, replacements: Replacements, places: dict[Any, Node]) -> None:
        """Find the calls with several outputs. One that defines old values is placed where all their readers see it."""
        for picked in (part for term in replacements.values() for part in walk(term) if isinstance(part, Output)):
            self._outputs.setdefault(picked.inner, {0: None})[picked.index] = None
        for old, term in replacements.items() if self._outputs else ():
            term = self._resolved(term)
            call, index = (term.inner, term.index) if isinstance(term, Output) else (term, 0)
            if isinstance(call, Call) and call in self._outputs and self._outputs[call][index] is None:
                self._outputs[call][index] = old
        for call, outputs in self._outputs.items():
            if len(taken := [value for value in outputs.values() if value]) > 1:
                places |= dict.fromkeys(taken, self._common_place(call, taken))

    def _common_place(self, call: Term, taken: Sequence[Value]) -> Node:
        """Return the place for one node that defines all these values: after its inputs, and before their readers.

        If there is none, it goes where the last of the values was computed, and the earlier readers move behind it.
        """
        parts = (self._resolved(part) for term in walk(call) for part in term.parts)
        sources = [value.producer for value in parts if isinstance(value, Value) and value.producer]
        readers = [reader for value in taken for reader in value.readers if reader not in self.matched]
        for at in sorted((_place_of([value]) for value in taken), key=lambda node: node.order, reverse=True):
            if all(node.order < at.order for node in sources) and all(at.order < node.order for node in readers):
                return at
        last = max((_place_of([value]) for value in taken), key=lambda node: node.order)
        early = [reader for reader in dict.fromkeys(readers) if reader.order < last.order]
        for node in early:
            later = (reader for value in node.results for reader in value.readers if reader.order < last.order)
            early += [reader for reader in dict.fromkeys(later) if reader not in early and reader not in self.matched]
        for node in (*early, *sources):
            if node.order >= last.order or (node in early and (node in sources or node.graph is not last.graph)):
                expected = "inputs for the new node that are not computed from its results"
                raise Blocked(Blocker(Kind.WIRING, node, expected, f"that it needs {node.output.name!r}", node.output))
        self._postponed += [(node, last) for node in sorted(early, key=lambda node: node.order)]
        return last

    def _value(self, term: Value | Call | Output, at: Node) -> Value:
        if isinstance(term, Value):
            return term
        call = term.inner if isinstance(term, Output) else term
        # A run can be longer than Python's stack is deep, so its nodes are built from the far end.
        row = [call]
        while row[-1].operands and isinstance(first := row[-1].operands[0], Call) and first not in self._built:
            row.append(first)
        for link in reversed(row) if call not in self._built else ():
            self._call(link, at)
        value = self._results[call][term.index if isinstance(term, Output) else 0]
        assert value is not None
        return value

    def _resolved(self, term: Any) -> Any:
        while isinstance(term, Variable | Wrapper) and not isinstance(term, Output):
            if not isinstance(term, Variable | Named):
                term = term.inner
            elif term.name not in self.bindings:
                raise RuleError(f"the replacement uses {term.name!r}, which this match does not bind")
            else:
                term = self.bindings[term.name]
        return term

    def _tensor(self, data: Any, element: int, at: Node) -> Tensor:
        """Make a constant. Numbers, lists and float arrays get the type `element`, if that type can hold them."""
        array = np.asarray(data)
        if data is None or (array.dtype == object and element != TensorProto.STRING):
            raise RuleError(f"{formula(data)} is no formula, value or constant")
        is_float = array.dtype.kind == "f"
        if element and (not isinstance(data, np.ndarray) or (is_float and element in FLOATS)):
            with np.errstate(all="ignore"):
                cast = array.astype(numpy_type(element))
            if element in INTEGERS and not np.array_equal(cast, array):
                raise Blocked(Blocker(Kind.DTYPE, at, f"a type that holds {formula(data)}", type_name(element)))
            return Tensor(cast)
        if is_float and not isinstance(data, np.ndarray | np.generic):
            return Tensor(array.astype(np.float32 if array.size else np.int64))
        return Tensor(array)

    def _call(self, call: Call, at: Node, outputs: Sequence[Value | None] = (None,)) -> Value:
        model = self.context.model
        domain, _, op_type = call.op.rpartition(".")
        if domain:
            self.edit.import_domain(domain, 1)
        spec = operators.signature(domain, op_type, model.opsets.get(domain, 1))
        proto = copy_of(call.like) if call.like else NodeProto(op_type=op_type, domain=domain or None)
        operands = [self._resolved(operand) for operand in call.operands]
        # A keyword is an input or an attribute, as this version of the operator has it.
        for name, setting in call.attributes.items():
            setting = self._resolved(setting)
            if spec is not None and name in spec.inputs:
                index = spec.inputs.index(name)
                operands += [None] * (index + 1 - len(operands))
                operands[index] = setting
            else:
                _set_attribute(proto, operators.RENAMED.get((call.op, name), name), setting, spec, at)
        while operands and operands[-1] is None:
            operands.pop()
        inputs = self._inputs(operands, spec, at)
        heir = call.like or next((node for node in self.matched if node.op == call.op), None)
        scope = at.proto.name.rpartition("/")
        if not (call.like and any(outputs) and call.like is at):
            proto.name = self.edit.fresh_name(scope[0] + scope[1] + op_type)
        # Even an output that nothing reads gets a name, since onnxruntime crashes on a Split without one.
        wanted = self._outputs.get(call) or dict(enumerate(outputs))
        count = max(max(wanted) + 1, _least_outputs(call, spec) if call in self._outputs else 0)
        results: list[Value | None] = [None] * count
        for index in range(count):
            if old := wanted.get(index):
                results[index] = self.edit.take_over(old)
            elif index in wanted or not _is_optional_output(spec, index):
                results[index] = at.graph.slot(self.edit.fresh_name(op_type.lower()))
        node = self.edit.add(proto, inputs, results, at, heir.origins if heir else None)
        self._require_runnable(node, spec, at)
        self._built[call], self._results[call] = node.output, results
        return node.output

    def _inputs(self, operands: list[Any], spec: operators.Signature | None, at: Node) -> list[Value | None]:
        for index, operand in enumerate(operands):
            if isinstance(operand, Call | Output):
                operands[index] = self._value(operand, at)
        kinds = [spec.input_type(index) if spec else "" for index in range(len(operands))]
        typed: dict[str, int] = {}
        for kind, operand in zip(kinds, operands):
            if isinstance(operand, Value):
                typed[kind] = typed.get(kind) or self.edit.fact(operand).element
        for kind, operand in zip(kinds, operands):
            if isinstance(operand, int | float) and not isinstance(operand, np.generic) and typed.get(kind) == 0:
                expected = f"a known type to give the number {formula(operand)}"
                raise Blocked(Blocker(Kind.DTYPE, at, expected, type_name(0)))
        return [
            operand
            if operand is None or isinstance(operand, Value)
            else self.edit.constant(self._tensor(operand, typed.get(kind, operators.sole_element(kind)), at), at.graph)
            for kind, operand in zip(kinds, operands)
        ]

    def _require_runnable(self, node: Node, spec: operators.Signature | None, at: Node) -> None:
        given = self.edit.input_facts(node)
        if spec is not None:
            # onnx would check a body without the values that it captures.
            if not node.bodies:
                _require_valid(node, spec)
            seen: dict[str, int] = {}
            for index, fact in enumerate(given):
                if fact.element and not spec.allows(index, fact.element):
                    raise Blocked(Blocker(Kind.DTYPE, at, f"a type that {node.op} takes", type_name(fact.element)))
                first = seen.setdefault(spec.input_type(index), fact.element) if fact.element else 0
                if first != fact.element:
                    found = f"{type_name(first)} and {type_name(fact.element)}"
                    raise Blocked(Blocker(Kind.DTYPE, at, f"operands of one type for {node.op}", found))
        types = [fact.element for fact in given]
        if any(
            old.op == node.op and [v.element if v else 0 for v in old.inputs] == types for old in (at, *self.matched)
        ):
            return
        runtime = self.context.runtime
        # A model that onnxruntime cannot run anyway is meant for another runtime.
        if runtime.has_kernel(node, given) is False and all(
            runtime.has_kernel(old, old.input_facts) for old in (at, *self.matched)
        ):
            expected = f"a type that onnxruntime has a {node.proto.op_type} kernel for"
            raise Blocked(Blocker(Kind.DTYPE, at, expected, type_name(given[0].element)))

    def _require_alike(self, old: Fact, new: Fact, at: Node) -> None:
        if old.element and new.element and old.element != new.element:
            raise Blocked(Blocker(Kind.DTYPE, at, f"a result of type {type_name(new.element)}", type_name(old.element)))
        # One-element constants of a higher rank broadcast, which a replacement without them would not.
        for node in (node for node in self.matched if self.bindings and node.op in operators.BROADCASTING):
            for value in node.operands:
                if value.scalar is not None and (value.rank or 0) > len(new.shape or ()):
                    expected = f"a constant that cannot raise the rank of {show(new.shape)}"
                    raise Blocked(Blocker(Kind.SHAPE, node, expected, f"shape {show(value.shape)}", value))
        if sizes.clash(old.shape, new.shape):
            raise Blocked(Blocker(Kind.SHAPE, at, f"a result of shape {show(new.shape)}", show(old.shape)))


def _least_outputs(call: Call, spec: operators.Signature | None) -> int:
    """Return how many outputs the node needs, whichever of them are used."""
    lengths = (
        call.attributes.get("split", call.operands[1] if call.operands[1:] else None) if call.op == "Split" else None
    )
    listed = len(lengths) if isinstance(lengths, list | tuple | np.ndarray) else 0
    counted = count if isinstance(count := call.attributes.get("num_outputs"), int) else 0
    return max(listed, counted, len(call.like.outputs) if call.like else 0, spec.schema.min_output if spec else 0)


def _is_optional_output(spec: operators.Signature | None, index: int) -> bool:
    if spec is None:
        return True
    return (
        spec.schema.outputs[min(index, len(spec.schema.outputs) - 1)].option
        == defs.OpSchema.FormalParameterOption.Optional
    )


def _place_of(values: Sequence[Value | None]) -> Node:
    """The first of the nodes that compute these values."""
    producers = [value.producer for value in values if value is not None]
    if not producers or None in producers:
        raise RuleError("only a node's output can be replaced")
    return min(filter(None, producers), key=lambda node: node.order)


def _set_attribute(proto: NodeProto, name: str, setting: Any, spec: operators.Signature | None, at: Node) -> None:
    """Set an attribute of the proto, or remove it if the setting is None."""
    if isinstance(setting, Value):
        if not setting.is_constant:
            raise Blocked(not_constant(at, setting, f"a constant for {name}"))
        setting = setting.constant
    kept = [attribute for attribute in proto.attribute if attribute.name != name]
    if setting is not None:
        kind = spec.attribute_type(name) if spec else None
        if isinstance(setting, np.ndarray):
            if kind == AttributeProto.TENSOR or (kind is None and setting.ndim):
                setting = numpy_helper.from_array(setting)
            elif kind in (AttributeProto.FLOATS, AttributeProto.INTS, AttributeProto.STRINGS):
                setting = setting.ravel().tolist()
            elif setting.size == 1:
                setting = setting.item()
            else:
                raise Blocked(Blocker(Kind.SHAPE, at, f"one number for {name}", f"shape {show(setting.shape)}"))
        kept.append(
            helper.make_attribute(name, float(setting) if kind == AttributeProto.FLOAT else setting, None, kind)
        )
    del proto.attribute[:]
    proto.attribute.extend(kept)


def _require_valid(node: Node, spec: operators.Signature) -> None:
    context = checker.C.CheckerContext()
    context.ir_version = max(node.graph.model.header.ir_version, 4)
    context.opset_imports = {spec.schema.domain: spec.since}
    try:
        checker.check_node(node.proto, context)
    except checker.ValidationError as error:
        raise RuleError(f"the replacement is not a valid {node.op}: {str(error).splitlines()[0]}") from None
