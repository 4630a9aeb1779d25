"""Removes branches that cannot run, for which onnxruntime would refuse the whole model."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from onnx import ModelProto, NodeProto, numpy_helper

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import NATIVE, Array, numpy_type
from workbench.graph.data.external import DataFolder
from workbench.graph.data.facts import Fact
from workbench.graph.data.tensors import SMALL
from workbench.graph.inference import infer
from workbench.graph.model import Model
from workbench.graph.nodes import Graph, Node
from workbench.graph.patch import Patch
from workbench.passes.inlining import inline_branch, inline_functions
from workbench.rules.findings import Finding
from workbench.rules.protocol import Context, Pass
from workbench.rules.visit import Answer, Draft, only_at, visit
from workbench.worker.process import RunError

#: The sizes that a suspect node is tried with where they are not known. Some kernels accept any empty operand.
_TRIAL_SIZES = (1, 0, 16)
_MAX_TRIAL_ELEMENTS = 2**27


@only_at(lambda node: node.graph.parent is not None)
@visit(exact=True)
def failing_branch(node: Node, context: Context) -> Answer:
    """Replace an If by one of its branches when a node of the other one can never run.

    Fixing an input's shape or value often makes the branch for other inputs invalid, and onnxruntime then refuses the
    whole model. Every input on which the model ran took the remaining branch, so its results stay. An input that took
    the removed branch no longer raises an error there. A node counts as failing only if its shapes or constant operands
    are invalid, and onnxruntime also fails on that node alone. It is a visitor because it moves the nodes of a body.
    """
    branch = _enclosing_branch(node)
    if branch is None or (choice := branch.owner) is None or not _always_fails(node, context):
        return None
    other = next(body for body in choice.bodies if body is not branch)
    kept = infer.taken_branch(choice, choice.input.fact) or other
    answer = inline_branch(choice, kept, context)
    if isinstance(answer, Draft) and kept is other:
        return replace(answer, note=f"{answer.note}, since {node.label} in the other cannot run")
    return answer


def _enclosing_branch(node: Node) -> Graph | None:
    """Return the innermost branch of an If that cannot run without running this node."""
    graph = node.graph
    while (owner := graph.owner) is not None:
        if owner.op == "If" and len(owner.bodies) == 2:
            return graph
        if not _runs_its_body(owner):
            return None
        graph = owner.graph
    return None


def _runs_its_body(node: Node) -> bool:
    """Return True for a Loop or Scan that provably makes at least one iteration."""
    counts: list[sizes.Dim | None] = [None]
    if node.op == "Loop":
        counts = [(value.fact.content or (None,))[0] for value in node.inputs[:2] if value]
    elif node.op == "Scan" and (shape := node.operands[-1].shape):
        axis = node.attributes.get("scan_input_axes", (0,))[-1]
        counts = [shape[axis] if -len(shape) <= axis < len(shape) else None]
    return all(isinstance(count, int) and count > 0 for count in counts)


def _known_data(fact: Fact) -> Array | None:
    if fact.tensor is not None:
        return fact.tensor.array if fact.tensor.size <= SMALL else None
    if fact.content is None or not all(isinstance(item, int) for item in fact.content):
        return None
    return np.array(fact.content, numpy_type(fact.element)).reshape(sizes.static(fact.shape) or ())


def _always_fails(node: Node, context: Context) -> bool:
    if node.bodies or not node.operands or not node.is_pure:
        return False
    if any(value.element not in NATIVE or value.shape is None for value in node.operands):
        return False
    given = node.input_facts
    # onnxruntime computes constant nodes as it loads a model. Where inference has the result, the node is valid.
    is_constant = all(_known_data(value.fact) is not None for value in node.operands)
    is_open = all(not value.fact.container and _known_data(value.fact) is None for value in node.results)
    if not (is_constant and is_open) and not infer.onnx_refuses(node):
        return False
    # onnxruntime's kernels accept a few shapes that the specification does not, so the kernel has the last word.
    return bool(context.runtime.has_kernel(node, given)) and all(_fails_alone(node, n, context) for n in _TRIAL_SIZES)


def _fails_alone(node: Node, unknown_size: int, context: Context) -> bool:
    """Return True if onnxruntime fails on the node alone, with zeros for the data that is not known."""
    header = context.model.header
    proto = ModelProto(ir_version=max(header.ir_version, 4), opset_import=header.opset_import)
    proto.graph.node.append(NodeProto.FromString(node.bare))
    proto.graph.node[0].input.extend(value.name if value else "" for value in node.inputs)
    proto.graph.node[0].output.extend(value.name if value else "" for value in node.outputs)
    for value in dict.fromkeys(node.operands):
        shape = [max(sizes.evaluate(size, lambda _: unknown_size), 0) for size in value.shape or ()]
        if math.prod(shape) > _MAX_TRIAL_ELEMENTS:
            # This size cannot be tried, so the others decide. The first one must be tried.
            return unknown_size != _TRIAL_SIZES[0]
        data = _known_data(value.fact)
        array = np.zeros(shape, value.dtype) if data is None else data
        proto.graph.initializer.append(numpy_helper.from_array(array, value.name))
    (alone,) = Model(proto, DataFolder(None)).nodes.values()
    try:
        context.runtime.evaluate([alone], alone.results)
    except RunError:
        return True
    return False


class WithoutFailingBranches(Pass):
    """A pass over the whole model whose step also removes the branches that it makes fail.

    It is for steps that narrow the inputs. onnxruntime would refuse the model between two separate steps.
    """

    whole_model = True

    def __init__(self, inner: Pass) -> None:
        super().__init__(inner.function, inner.exact, inner.name)
        self._inner = inner

    def look(self, node: Node | None, context: Context) -> Finding | None:
        finding, model = self._inner.look(node, context), context.model
        if finding is None or finding.proposal is None or not model.by_op["If"]:
            return finding
        proposal = finding.proposal
        patch = tried = proposal.patch
        with model.unnoticed():
            while True:
                with model.trying(tried):
                    removal = _first_patch(failing_branch, context)
                    # A call hides its nodes. Inlining it is kept only if a removal follows.
                    further = removal or _first_patch(inline_functions, context)
                if further is None or (longer := tried.then(further)) is None:
                    break
                tried = longer
                patch = tried if removal else patch
        if patch is proposal.patch:
            return finding
        note = f"{proposal.summary}, and remove the branches that then cannot run"
        return replace(finding, proposal=replace(proposal, patch=patch, note=note))


def _first_patch(owner: Pass, context: Context) -> Patch | None:
    """Return a pass's first patch inside a body, the deepest first, so that none changes an earlier one's copy."""
    inner = (node for node in context.model.ordered() if node.graph.parent and node.results)
    findings = (owner.look(node, context) for node in sorted(inner, key=lambda node: -node.graph.depth))
    return next((finding.proposal.patch for finding in findings if finding and finding.proposal), None)
