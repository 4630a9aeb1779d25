"""The pass that raises a model's opset. It converts node by node, so that unaffected nodes stay untouched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    defs,
    helper,
    numpy_helper,
    version_converter,
)

from workbench.errors import WorkbenchError
from workbench.graph import operators
from workbench.graph.data.dtypes import numpy_type, type_name
from workbench.graph.data.facts import Fact, to_type
from workbench.graph.data.tensors import Tensor
from workbench.graph.edit import Edit
from workbench.graph.from_proto import body_protos
from workbench.graph.inference.shapes.windows import may_overhang
from workbench.graph.metadata.references import training_nodes
from workbench.graph.nodes import Node, Value
from workbench.graph.splice import constants, splice
from workbench.graph.to_proto import copy_except
from workbench.rules.blockers import Blocked, Blocker, Kind
from workbench.rules.protocol import Context, Pass
from workbench.rules.visit import Answer, Draft, ModelVisitor

_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
#: Later versions of these only take more types.
_WIDENED = frozenset({"Constant", "Identity", "If", "Loop", "Shape", "Size", "Transpose", "Gather", "Concat"})
#: A later version of these accepts the same inputs and attributes, but requires more or computes something else.
_REDEFINED = frozenset({"GridSample", "GroupNormalization", "RoiAlign", "Scatter", "Split", "Upsample"})
#: How these are converted depends on their inputs' types or values, or on which inputs are given.
_CONVERTED_BY_CONTEXT = frozenset({"Clip", "GroupNormalization", "Pad", "Resize", "Split", "Upsample", *_SOFTMAXES})


class _CannotConvert(Exception):
    """Raised with the reason why a node cannot be converted."""


def raise_opset(wanted: int) -> Pass:
    if not isinstance(wanted, int) or not 1 <= wanted <= defs.onnx_opset_version():
        raise WorkbenchError(
            f"There is no opset {wanted!r}: the installed onnx knows 1 to {defs.onnx_opset_version()}."
        )

    def raise_opset(context: Context) -> Answer:
        """Raise the model's opset, so that newer operators can be used.

        Each node whose operator has changed goes through onnx's version converter. The pass holds back, and the opset
        stays, where a node would compute something else or lose its onnxruntime kernel.
        """
        return _raised(context, wanted) if 0 < context.model.opset < wanted else None

    return ModelVisitor(raise_opset)


def _raised(context: Context, wanted: int) -> Answer:
    model, edit = context.model, Edit(context.model)
    if not context.runtime.knows(wanted) and context.runtime.knows(model.opset):
        newest = next(opset for opset in range(wanted, 0, -1) if context.runtime.knows(opset))
        return Blocker(Kind.OPSET, None, f"an opset that onnxruntime loads, which is at most {newest}", str(wanted))
    blockers: dict[str, Blocker] = {}
    for node in model.ordered():
        try:
            if "." not in node.op and node.op not in blockers:
                _raise_node(node, wanted, edit, context)
        except _CannotConvert as error:
            blockers[node.op] = Blocker(
                Kind.OPSET, node, f"a {node.op} that can be taken to opset {wanted}", str(error)
            )
    for proto in training_nodes(model.proto):
        op = operators.qualified(proto.domain, proto.op_type)
        if _changes(op, model.opset, wanted) and not _needs_no_conversion(op, model.opset, wanted):
            expected = f"training graphs that mean the same at opset {wanted}"
            blockers["training"] = Blocker(Kind.OPSET, None, expected, f"one with a {op}, which has changed")
    header = edit.header
    for function in header.functions:
        try:
            _raise_function(function, wanted)
        except _CannotConvert as error:
            expected = f"a function {function.name!r} that can be taken to opset {wanted}"
            blockers[function.name] = Blocker(Kind.OPSET, None, expected, str(error))
    if blockers:
        raise Blocked(*blockers.values())
    for entry in header.opset_import:
        entry.version = entry.version if operators.standard(entry.domain) else wanted
    header.ir_version = max(header.ir_version, helper.find_min_ir_version_for([helper.make_opsetid("", wanted)], True))
    edit.claim_nothing()
    # onnxruntime sums the windows of an AveragePool in another order from opset 19 on.
    exact = not (model.by_op["AveragePool"] and model.opset < 19 <= wanted)
    return Draft(edit, f"opset {model.opset} → {wanted}", exact)


def _changes(op: str, old: int, new: int) -> bool:
    before, after = operators.signature("", op, old), operators.signature("", op, new)
    return before is not None and op not in _WIDENED and (after is None or before.since != after.since)


def _needs_no_conversion(op: str, old: int, new: int) -> bool:
    """Return True if the later version only adds types, or optional inputs and attributes with neutral defaults."""
    before, after = operators.signature("", op, old), operators.signature("", op, new)
    if before is None or after is None or op in _REDEFINED or old < 7:
        return False
    return before.inputs == after.inputs[: len(before.inputs)] and before.defaults.items() <= after.defaults.items()


def _type_and_rank(fact: Fact) -> Fact:
    """Keep only the type and rank, which is all that the converter needs, so that similar nodes share a cache entry."""
    return Fact(fact.element, fact.shape and (-1,) * len(fact.shape), container=fact.container)


def _raise_node(node: Node, wanted: int, edit: Edit, context: Context) -> None:
    opset, given = context.model.opset, node.input_facts
    result = [node]
    if node.signature is None:
        _require_still_loads(node, wanted, context)
    if _changes(node.op, opset, wanted):
        _require_same_meaning(node, opset, wanted)
        flattened = node.op in _SOFTMAXES and opset < 13 <= wanted
        if flattened and node.attribute("axis") in (-1, (node.input.rank or 0) - 1):
            converted: GraphProto | None = GraphProto(node=[helper.make_node(node.op, ["i0"], ["o0"], axis=-1)])
        elif node.op == "MeanVarianceNormalization" and "axes" not in node.attributes:
            # From opset 13 on, onnx's checker refuses this operator unless its default is written out.
            converted = GraphProto(node=[helper.make_node(node.op, ["i0"], ["o0"], axes=node.attribute("axes"))])
        elif node.op == "AveragePool" and opset < 19 <= wanted and _may_count_overhang(node):
            converted = _pool_over_whole_kernel(node)
        elif node.bodies or _needs_no_conversion(node.op, opset, wanted):
            converted = None
        else:
            typing = tuple(_type_and_rank(value.fact) if value else None for value in node.inputs)
            converted = _convert(
                _with_explicit_defaults(node, opset), typing, tuple(map(bool, node.outputs)), opset, wanted
            )
        if converted is not None:
            result = _splice_converted(node, converted, edit, wanted)
    for new in (new for new in result if new.op != "Constant"):
        facts = edit.input_facts(new)
        if context.runtime.has_kernel(new, facts, wanted) is False and context.runtime.has_kernel(node, given):
            types = "".join(f" for {type_name(fact.element)}" for fact in given[:1])
            raise _CannotConvert(f"that onnxruntime has no {new.op} kernel{types} there; try a lower opset")


def _may_count_overhang(pool: Node) -> bool:
    """With `ceil_mode`, or without `count_include_pad`, onnxruntime divides by the part that fits at every opset."""
    counts_all = pool.attribute("count_include_pad") and not pool.attributes.get("ceil_mode")
    return bool(counts_all) and may_overhang(pool, pool.input.shape)


def _pool_over_whole_kernel(pool: Node) -> GraphProto:
    """Return an AveragePool, and a factor that is exactly 1 unless its input is shorter than its kernel.

    For such an input onnxruntime divides by the whole kernel up to opset 18, and from 19 on by the part that fits.
    """
    kernel = np.array(pool.attribute("kernel_shape"), np.float32)
    pads = pool.attribute("pads") if pool.attribute("auto_pad") == "NOTSET" else None
    padding = np.array(pads or [0] * 2 * len(kernel), np.float32).reshape(2, -1).sum(axis=0)
    nodes = [
        NodeProto(op_type=pool.op, input=["i0"], output=["pooled"], attribute=pool.proto.attribute),
        helper.make_node("Shape", ["i0"], ["sizes"], start=2),
        helper.make_node("CastLike", ["sizes", "i0"], ["lengths"]),
        helper.make_node("Add", ["lengths", "padding"], ["padded"]),
        helper.make_node("Min", ["padded", "kernel"], ["inside"]),
        helper.make_node("Div", ["inside", "kernel"], ["shares"]),
        helper.make_node("ReduceProd", ["shares"], ["share"], keepdims=0),
        helper.make_node("Mul", ["pooled", "share"], ["o0"]),
    ]
    constants = [numpy_helper.from_array(kernel, "kernel"), numpy_helper.from_array(padding, "padding")]
    return GraphProto(node=nodes, initializer=constants)


def _require_still_loads(node: Node, wanted: int, context: Context) -> None:
    """Refuse a node that onnx does not specify at the model's opset, if onnxruntime runs it only at that opset."""
    runtime, given = context.runtime, node.input_facts
    if node.op == "MeanVarianceNormalization" and context.model.opset < 9 <= wanted:
        raise _CannotConvert("the experimental operator of that name, whose attributes and axes differ from opset 9's")
    if runtime.has_kernel(node, given) and not runtime.has_kernel(node, given, wanted):
        raise _CannotConvert("an experimental operator that onnxruntime does not load there; try a lower opset")


def _with_explicit_defaults(node: Node, opset: int) -> bytes:
    """Serialise the node, writing out the defaults that would change for its element type at a later opset."""
    proto = NodeProto.FromString(node.bare)
    if node.op == "Clip" and opset < 11 and node.input.element != TensorProto.FLOAT:
        absent = (name for name in ("min", "max") if name not in node.attributes)
        proto.attribute.extend(helper.make_attribute(name, node.attribute(name)) for name in absent)
    return proto.SerializeToString()


def _require_same_meaning(node: Node, old: int, new: int) -> None:
    """Refuse the cases where onnx's converter would silently change the result."""
    if node.op == "Scan" and old < 9:
        raise _CannotConvert("the batched form of opset 8")
    if node.op == "GroupNormalization" and old < 21 <= new:
        raise _CannotConvert("a scale for each group, where later opsets have one for each channel")
    if node.op == "Dropout" and old < 12 <= new and any(mask.uses for mask in node.results[1:]):
        raise _CannotConvert("that its mask is used, which later opsets define differently")
    if node.op == "Resize" and old < 11 and node.attribute("mode") == "nearest":
        scales = node.operands[1].constant
        if scales is None or (scales < 1).any():
            raise _CannotConvert("that it may shrink an axis, which later opsets round differently")
    if node.attributes.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn" and new >= 13:
        raise _CannotConvert("the mode tf_half_pixel_for_nn, which later opsets lack")


@lru_cache(maxsize=1024)
def _convert(
    bare: bytes, given: tuple[Fact | None, ...], outputs: tuple[bool, ...], old: int, new: int
) -> GraphProto | None:
    """Convert one node, with inputs i0, i1... and outputs o0, o1... Return None if it needs no change."""
    node = NodeProto.FromString(bare)
    node.input.extend(f"i{index}" if fact else "" for index, fact in enumerate(given))
    # The converter takes an input that is left empty for one that is given.
    while node.input and not node.input[-1]:
        node.input.pop()
    node.output.extend(f"o{index}" if used else "" for index, used in enumerate(outputs))
    model = ModelProto(
        ir_version=7, opset_import=[helper.make_opsetid("", old)], graph=GraphProto(name="one", node=[node])
    )
    for name, fact in zip(node.input, given):
        if fact:
            declared = model.graph.input.add(
                name=name, type=to_type(fact if fact.element or fact.container else Fact(TensorProto.FLOAT))
            )
            for dim in declared.type.tensor_type.shape.dim:
                if dim.dim_value < 0:
                    dim.Clear()
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in node.output if name)
    try:
        graph = version_converter.convert_version(model, new).graph
    except Exception as error:
        raise _CannotConvert(
            f"that onnx's converter refuses it: {str(error).rpartition('failed: ')[2].strip()[:200]}"
        ) from None

    def comparable(proto: NodeProto) -> object:
        return proto.op_type, list(proto.input), sorted(a.SerializeToString() for a in proto.attribute)

    return None if len(graph.node) == 1 and comparable(graph.node[0]) == comparable(node) else graph


def _splice_converted(node: Node, converted: GraphProto, edit: Edit, wanted: int) -> list[Node]:
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in converted.initializer}
    arrays |= {n.output[0]: operators.decode(n.attribute[0]) for n in converted.node if n.op_type == "Constant"}
    protos = [NodeProto.FromString(n.SerializeToString()) for n in converted.node if n.op_type != "Constant"]
    for proto in protos:
        proto.name = node.proto.name if len(protos) == 1 or proto.op_type == node.op else ""
        spec = operators.signature("", proto.op_type, wanted)
        if node.op in _SOFTMAXES and proto.op_type == "Reshape" and wanted >= 14:
            # It restores the input's shape, in which a 0 is a size.
            proto.attribute.append(helper.make_attribute("allowzero", 1))
        # The converter leaves the fill value on a Pad that does not fill.
        for attribute in list(proto.attribute):
            if (proto.op_type, attribute.name) == ("Pad", "value"):
                proto.attribute.remove(attribute)
        for index, name in enumerate(proto.input):
            # The converter makes float32 bounds and fill values, whatever the data's type.
            if spec and name in arrays and spec.input_type(index) == spec.input_type(0) and node.input.element:
                with np.errstate(over="ignore"):
                    arrays[name] = arrays[name].astype(numpy_type(node.input.element))
    known: dict[str, Value | None] = {f"i{index}": value for index, value in enumerate(node.inputs)}
    known |= constants(edit, node, {name: Tensor(np.asarray(array)) for name, array in arrays.items()})
    return splice(edit, node, protos, known, [f"o{index}" for index in range(len(node.outputs))], keep_names=True)


def _raise_function(function: FunctionProto, wanted: int) -> None:
    for entry in function.opset_import:
        if not operators.standard(entry.domain) and entry.version < wanted:
            nodes = list(_raise_protos(function.node, entry.version, wanted))
            del function.node[:]
            function.node.extend(nodes)
            entry.version = wanted


def _raise_protos(nodes: Iterable[NodeProto], old: int, new: int) -> Iterator[NodeProto]:
    """A function's nodes at the new opset. Their types are not known, so only the plain cases are converted."""
    for node in nodes:
        inner = [n for body in body_protos(node) for n in body.node]
        if inner and list(_raise_protos(inner, old, new)) != inner:
            raise _CannotConvert(f"a {node.op_type} whose body would change; inline the function first")
        graph = None
        if not operators.standard(node.domain) and not inner and _changes(node.op_type, old, new):
            graph = _convert_untyped(node, old, new)
        if graph is None:
            yield NodeProto.FromString(node.SerializeToString())
            continue
        names = {f"i{i}": name for i, name in enumerate(node.input)}
        names |= {f"o{i}": name for i, name in enumerate(node.output)}
        stored = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer]
        for proto in [*stored, *(NodeProto.FromString(n.SerializeToString()) for n in graph.node)]:
            for side in (proto.input, proto.output):
                side[:] = [name and names.get(name, f"{node.output[0]}{name}") for name in side]
            if proto.op_type == node.op_type:
                copy_except(node, proto, "input", "output", "op_type", "domain", "attribute")
            yield proto


def _convert_untyped(node: NodeProto, old: int, new: int) -> GraphProto | None:
    referring = any(attribute.ref_attr_name for attribute in node.attribute)
    if _needs_no_conversion(node.op_type, old, new):
        return None
    has_mask = node.op_type == "Dropout" and any(node.output[1:])
    if referring or has_mask or node.op_type in _CONVERTED_BY_CONTEXT:
        raise _CannotConvert(f"a {node.op_type} whose conversion depends on its caller; inline the function first")
    bare = NodeProto(op_type=node.op_type, attribute=node.attribute).SerializeToString()
    return _convert(
        bare, tuple(Fact() if name else None for name in node.input), tuple(map(bool, node.output)), old, new
    )
