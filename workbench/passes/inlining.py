"""Passes that inline local functions and always-taken If branches, so that other passes can see their nodes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from workbench.graph import operators
from workbench.graph.data.tensors import SMALL, Tensor
from workbench.graph.edit import Edit
from workbench.graph.from_proto import after_needs, nested_protos
from workbench.graph.inference.infer import taken_branch
from workbench.graph.metadata.declarations import to_write
from workbench.graph.metadata.references import quantisation_annotations, training_nodes
from workbench.graph.nodes import Graph, Node, Value
from workbench.graph.splice import constants, splice
from workbench.graph.to_proto import write_node
from workbench.rules.blockers import Blocker, Kind, not_constant
from workbench.rules.protocol import Context
from workbench.rules.visit import Answer, Draft, Remote, only_at, visit


@visit("If", exact=True)
def constant_if(node: Node, context: Context) -> Answer:
    """Replace an If whose condition is known by the branch that it takes.

    The other branch can never run. The branch's nodes and initializers move out under fresh names, so no names clash.
    The pass holds back if the branch has a sparse initializer. It is a visitor because it moves the nodes of a body.
    """
    branch = taken_branch(node, node.input.fact)
    if branch is None:
        blocker = not_constant(node, node.input, "a condition that is known")
        return blocker if node.input.initializer else Remote([blocker])
    return inline_branch(node, branch, context)


def inline_branch(node: Node, branch: Graph, context: Context) -> Draft | Blocker:
    """Replace an If by one of its branches."""
    tensors = {name: item.tensor for name, item in branch.initializers.items() if item.tensor}
    if len(tensors) < len(branch.initializers):
        return Blocker(Kind.GUARD, node, "a branch without sparse initializers", "one")
    edit = Edit(context.model)
    protos = [write_node(inner, NodeProto()) for inner in branch.ordered()]
    source = GraphProto(
        value_info=to_write(branch, "value_info"), quantization_annotation=quantisation_annotations(branch)
    )
    outputs = [value.name for value in branch.outputs]
    splice(edit, node, protos, constants(edit, node, tensors), outputs, source=source)
    return Draft(edit, f"keep the {node.body_names[node.bodies.index(branch)].removesuffix('_branch')} branch")


def _calls(node: NodeProto, function: FunctionProto) -> bool:
    return (node.domain, node.op_type, node.overload) == (function.domain, function.name, function.overload)


def _bind(nodes: Iterable[NodeProto], settings: Mapping[str, AttributeProto]) -> None:
    """Replace attribute references in a function's nodes by the caller's attributes."""
    for node in nested_protos(nodes):
        for attribute in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
            name, setting = attribute.name, settings.get(attribute.ref_attr_name)
            if setting is None:
                node.attribute.remove(attribute)
            else:
                attribute.CopyFrom(setting)
                attribute.name = name


def _sorted_topologically(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Sort the nodes topologically, keeping the stored order where possible. Nodes in a cycle come last."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    reads = ({name for inner in nested_protos([node]) for name in inner.input} for node in nodes)
    needs = [{makers[name] for name in names if name in makers} for names in reads]
    order = after_needs(needs)
    return [nodes[index] for index in order] + [node for node, needed in zip(nodes, needs) if needed]


def _recursive(function: FunctionProto, functions: Iterable[FunctionProto]) -> bool:
    reached = [function]
    for caller in reached:
        for callee in functions:
            if any(_calls(node, callee) for node in nested_protos(caller.node)):
                if callee == function:
                    return True
                if callee not in reached:
                    reached.append(callee)
    return False


def _stored_already(function: FunctionProto, call: Node) -> dict[str, Value]:
    """Return the function's weights that an earlier call has left in the graph, where this call can read them."""
    found: dict[str, Value] = {}
    for node in function.node:
        held = [Tensor(a.t) for a in node.attribute if (node.op_type, a.name) == ("Constant", "value")]
        for tensor in (each for each in held if each.size > SMALL and node.output[0] not in function.output):
            for other in call.graph.model.by_op["Constant"].values():
                own, is_visible = other.output.raw_fact.tensor, other.graph is call.graph and other.order < call.order
                if own and is_visible and own.sketch == tensor.sketch and own.identity == tensor.identity:
                    found[node.output[0]] = other.output
    return found


@only_at(lambda node: node.signature is None)
@visit(exact=True)
def inline_functions(node: Node, context: Context) -> Answer:
    """Replace a call of a local function by the function's body, and drop the function after its last call.

    A call means exactly its body. Its weights are stored once for all calls. The pass holds back if the function is
    recursive, or was written for an opset at which one of its operators is defined differently. It is a visitor because
    it copies in a function's nodes, whatever they are.
    """
    model = context.model
    function = next((f for f in model.header.functions if _calls(node.proto, f)), None)
    if function is None or node.signature is not None:
        return None
    if _recursive(function, model.header.functions):
        return Blocker(Kind.GUARD, node, "a function that does not call itself", "one that does")
    edit = Edit(model)
    versions = {operators.standard(entry.domain): entry.version for entry in function.opset_import}
    for inner in nested_protos(function.node):
        domain = operators.standard(inner.domain)
        edit.import_domain(domain, versions.get(domain, 1))
        ours = operators.signature(domain, inner.op_type, (versions | model.opsets).get(domain, 1))
        theirs = operators.signature(domain, inner.op_type, versions.get(domain, 1))
        if theirs and (ours is None or ours.since != theirs.since):
            expected = f"a {inner.op_type} of opset {model.opsets[domain]}"
            return Blocker(Kind.OPSET, node, expected, f"one of opset {versions[domain]}")
    body = FunctionProto.FromString(function.SerializeToString())
    _bind(body.node, {attribute.name: attribute for attribute in (*function.attribute_proto, *node.proto.attribute)})
    known: dict[str, Value | None] = {name: node.operand(index) for index, name in enumerate(function.input)}
    stored = _stored_already(body, node)
    nodes = [inner for inner in body.node if stored.keys().isdisjoint(inner.output)]
    splice(edit, node, _sorted_topologically(nodes), known | stored, function.output, source=body)
    called = any(_calls(other.proto, function) for other in model.by_op[node.op].values() if other is not node)
    elsewhere = (node for f in model.header.functions for node in (*f.node, NodeProto(attribute=f.attribute_proto)))
    callers = itertools.chain(nested_protos(elsewhere), training_nodes(model.proto))
    if not called and not any(_calls(inner, function) for inner in callers):
        edit.header.functions.remove(function)
    return Draft(edit, f"inline {function.name}")
