"""Infers the facts of a node's outputs from those of its inputs.

onnx's own inference serves most operators. `shapes` has those whose sizes it cannot follow symbolically, and
`contents` follows the elements of shape tensors. Declared shapes of inner values are often stale, so they are never
used. The declared element type counts for an unknown operator, because runtimes refuse a model in which it is wrong.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from onnx import NodeProto, TensorProto, TypeProto, checker, helper, numpy_helper, shape_inference

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import numpy_type
from workbench.graph.data.facts import Fact, constant_fact, from_type, merged, shapeless, to_type
from workbench.graph.data.sizes import Size
from workbench.graph.data.tensors import SMALL, Tensor
from workbench.graph.inference import contents
from workbench.graph.inference.shapes import OUTPUTS_RULES, RULES
from workbench.graph.inference.shapes.registry import owner
from workbench.graph.nodes import Graph, Node, Value

#: Constant folding computes no tensor of more elements than this, even on the way to a small one.
MAX_COMPUTED = 2**28

_NOTHING = Fact()
_LIST_TYPES = {"value_int": np.int64, "value_ints": np.int64, "value_float": np.float32, "value_floats": np.float32}


def outputs(node: Node, given: Sequence[Fact] | None = None) -> Sequence[Fact]:
    """Return the fact of each output. `given` replaces the inputs' facts, for a node that is not yet in the model."""
    if given is None:
        given = [value.raw_fact if value else _NOTHING for value in node.inputs]
    if node.op == "Constant":
        node.memo.fact = node.memo.fact or _constant(node)
        return [node.memo.fact]
    facts = _inferred(node, given)
    fixed = all(fact.fixed or not value for value, fact in zip(node.inputs, given)) and _foldable(node, facts)
    return [fact._replace(fixed=True) for fact in facts] if fixed else facts


def _foldable(node: Node, facts: Sequence[Fact]) -> bool:
    # A quantised model's weights have to reach the runtime as they are.
    if node.op in operators.QUANTISERS or not node.is_pure:
        return False
    small = all(math.prod(sizes.static(fact.shape) or ()) <= MAX_COMPUTED for fact in facts)
    return small and (not node.bodies or all(value.raw_fact.fixed for value in node.reads))


def _inferred(node: Node, given: Sequence[Fact]) -> Sequence[Fact]:
    if node.bodies:
        return _through_bodies(node, given) if node.alive else [_type_alone(value) for value in node.outputs]
    try:
        if node.op in OUTPUTS_RULES and (facts := OUTPUTS_RULES[node.op](node, given)):
            return facts
        if node.signature is None and node.op not in RULES:
            return [_type_alone(value) for value in node.outputs]
        rule = RULES.get(node.op) if len(node.outputs) == 1 else None
        fact = rule(node, given) if rule else None
        if fact is None:
            return _by_onnx(node, given)
        return [contents.followed(node, given, fact)]
    except (ArithmeticError, IndexError, TypeError, ValueError):
        # Such a node fails when it runs, if it ever does: it may stand in a branch that is never taken.
        return [_NOTHING] * len(node.outputs)


def _constant(node: Node) -> Fact:
    for attribute in node.proto.attribute:
        if attribute.name == "value":
            return constant_fact(Tensor(attribute.t))
        if attribute.name in _LIST_TYPES:
            return constant_fact(Tensor(np.array(operators.decode(attribute), _LIST_TYPES[attribute.name])))
        if attribute.name == "sparse_value":
            return Fact(attribute.sparse_tensor.values.data_type, tuple(attribute.sparse_tensor.dims))
        if attribute.name.startswith("value_string"):
            return Fact(TensorProto.STRING)
    return _NOTHING


@lru_cache(maxsize=8)
def _declarations(graph: Graph) -> dict[str, TypeProto]:
    return {info.name: info.type for info in (*graph.proto.value_info, *graph.proto.input, *graph.proto.output)}


def declared_fact(value: Value | None) -> Fact:
    """What the file says about a value, which nothing has verified."""
    declared = _declarations(value.graph).get(value.name) if value else None
    return from_type(declared, owner(value), lambda _: None) if value and declared else _NOTHING


def _by_onnx(node: Node, given: Sequence[Fact]) -> list[Fact]:
    answers = _onnx_types(node, given) or [TypeProto()] * len(node.outputs)
    known = {size.text: size for fact in given for size in fact.shape or () if isinstance(size, Size)}
    return [
        from_type(answer, owner(value), known.get) if value else _NOTHING
        for value, answer in zip(node.outputs, answers)
    ]


def onnx_refuses(node: Node) -> bool:
    """Return True if onnx's own inference refuses the node's inputs, or finds a size below 1 that no input has."""
    given = node.input_facts
    if (answers := _onnx_types(node, given)) is None:
        return True
    dims = (dim for answer in answers for dim in answer.tensor_type.shape.dim if dim.HasField("dim_value"))
    return any(dim.dim_value <= 0 for dim in dims) and not any(0 in (fact.shape or ()) for fact in given)


def _onnx_types(node: Node, given: Sequence[Fact]) -> list[TypeProto] | None:
    operands = tuple(_onnx_operand(fact) if value else None for value, fact in zip(node.inputs, given))
    return _ask_onnx(node.bare, tuple(node.graph.model.opsets.items()), operands, len(node.outputs))


def _onnx_operand(fact: Fact) -> tuple[Fact, bytes | None]:
    """Reduce an operand's fact to what onnx's inference needs, so that repeated layers share a cache entry."""
    data = None
    if fact.content is not None and all(isinstance(item, int) for item in fact.content):
        data = np.array(fact.content, numpy_type(fact.element)).tobytes()
    elif fact.tensor is not None and fact.tensor.size <= SMALL and fact.element == TensorProto.FLOAT:
        data = bytes(fact.tensor.data())
    return Fact(fact.element, fact.shape, container=fact.container), data


@lru_cache(maxsize=4096)
def _ask_onnx(
    bare: bytes, opsets: tuple[tuple[str, int], ...], operands: tuple[tuple[Fact, bytes | None] | None, ...], count: int
) -> list[TypeProto] | None:
    """Return the types that onnx infers for a node's outputs, or None if it refuses the inputs."""
    proto = NodeProto.FromString(bare)
    proto.input.extend(f"i{index}" if operand else "" for index, operand in enumerate(operands))
    proto.output.extend(f"o{index}" for index in range(count))
    types, data = {}, {}
    for name, operand in zip(proto.input, operands):
        if operand:
            fact, raw = operand
            types[name] = to_type(fact)
            if raw is not None:
                array = np.frombuffer(raw, numpy_type(fact.element)).reshape(sizes.static(fact.shape) or ())
                data[name] = numpy_helper.from_array(array, name)
    spec = operators.signature(proto.domain, proto.op_type, dict(opsets).get(proto.domain, 0))
    found: dict[str, TypeProto] = {}
    if spec and all(kind.WhichOneof("value") for kind in types.values()):
        imports = [helper.make_opsetid(*entry) for entry in opsets]
        try:
            found = shape_inference.infer_node_outputs(spec.schema, proto, types, data, opset_imports=imports)
        except shape_inference.InferenceError:
            return None
        except (checker.ValidationError, RuntimeError, ValueError):
            found = {}
    return [found.get(name, TypeProto()) for name in proto.output]


def _infer_body(body: Graph, inputs: Sequence[Fact]) -> list[Fact]:
    for value, fact in zip(body.inputs, inputs):
        if value.raw_fact != fact:
            value.raw_fact = fact
            body.model.touched.add(value)
    for node in body.ordered():
        body.model.settle(node)
    return [value.raw_fact for value in body.outputs]


def _type_alone(value: Value | None) -> Fact:
    declared = declared_fact(value)
    return Fact(declared.element, container=shapeless(declared.container))


def taken_branch(node: Node, condition: Fact) -> Graph | None:
    """Return the branch that an If takes on every input, or None if its condition is not known."""
    if not condition.content or not isinstance(condition.content[0], int):
        return None
    return node.bodies[node.body_names.index("then_branch" if condition.content[0] else "else_branch")]


def _through_bodies(node: Node, given: Sequence[Fact]) -> list[Fact]:
    names = [owner(value) if value else "" for value in node.outputs]
    found: list[Fact] = []
    if node.op == "If" and len(node.bodies) == 2:
        branches = [_infer_body(body, ()) for body in node.bodies]
        if taken := taken_branch(node, given[0]):
            branches = [branches[node.bodies.index(taken)]] * 2
        found = list(map(merged, branches[0], branches[1], names))
    elif node.op == "Loop" and len(node.bodies[0].inputs) == len(given):
        # The trip number and the condition keep the rank that the body declares.
        first = [declared_fact(value) for value in node.bodies[0].inputs[:2]]
        found = _through_iterations(node.bodies[0], first, given[2:], [], names)
    elif node.op == "Scan" and node.graph.model.opset > 8 and len(node.bodies[0].inputs) == len(given):
        count = len(given) - node.attributes.get("num_scan_inputs", 0)
        axes = node.attributes.get("scan_input_axes", (0,) * len(given))
        slices = [
            Fact(fact.element, fact.shape and tuple(np.delete(np.array(fact.shape, object), axis)))
            for fact, axis in zip(given[count:], axes)
        ]
        found = _through_iterations(node.bodies[0], [], given[:count], slices, names)
        if any(node.attributes.get("scan_output_axes", ())):
            found[count:] = [Fact(fact.element) for fact in found[count:]]
    else:
        for body in node.bodies:
            _infer_body(body, [_type_alone(value) for value in body.inputs])
    return found if len(found) == len(names) else [_type_alone(value) for value in node.outputs]


def _widened_as_before(start: Fact, before: Fact, name: str) -> Fact:
    """Return a carried value's first fact, without the sizes that an earlier inference of the loop found to vary."""
    if start.shape is not None and before.shape is not None and len(start.shape) == len(before.shape):
        pairs = enumerate(zip(start.shape, before.shape))
        before = before._replace(shape=tuple(old if old == sizes.unknown(name, i) else new for i, (new, old) in pairs))
    return merged(start, before, name)


def _through_iterations(
    body: Graph, first: list[Fact], start: Sequence[Fact], slices: list[Fact], names: list[str]
) -> list[Fact]:
    """Infer the outputs of a Loop or Scan.

    Carried values may change shape between iterations, so their facts are widened until they reach a fixed point.
    """
    owners = [owner(value) for value in body.inputs[len(first) :]]
    carried = list(map(merged, start, start, owners))
    # An inner loop is inferred again in each round of an outer one. If it had to find out each time which sizes vary,
    # the work would double with each level.
    earlier, outermost = body.model.carried, not body.model.carried
    carried = list(map(_widened_as_before, carried, earlier.setdefault(body, carried), owners))
    try:
        while True:
            results = _infer_body(body, [*first, *carried, *slices])[1 if first else 0 :]
            widened = list(map(merged, carried, results, owners))
            if widened == carried or len(widened) < len(carried):
                break
            carried = earlier[body] = widened
    finally:
        if outermost:
            earlier.clear()
    # A size that may vary inside the body says nothing about the last iteration's, and there may be no iteration.
    final = list(map(merged, start, carried, names))
    stacked = [
        Fact(
            fact.element,
            None if fact.shape is None else tuple(sizes.unknown(name, i) for i in range(len(fact.shape) + 1)),
        )
        for fact, name in zip(results[len(carried) :], names[len(carried) :])
    ]
    return final + stacked
