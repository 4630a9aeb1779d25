"""Passes that simplify the arithmetic by which a model computes shapes at run time. Dynamic axes stay dynamic."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import TensorProto

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import numpy_type
from workbench.graph.data.sizes import Dim, Shape
from workbench.graph.edit import Edit
from workbench.graph.nodes import Node, Value
from workbench.passes.folding import known_tensor
from workbench.rules.blockers import Blocked, Blocker, Kind
from workbench.rules.protocol import Context
from workbench.rules.replacement import Builder
from workbench.rules.terms import Operand, op
from workbench.rules.visit import Answer, Draft, Remote, computes, only_at, visit

_MAX_SOURCES = 48


def _leaves_shape_arithmetic(value: Value) -> bool:
    """Return True if the value is used outside shape arithmetic. Earlier values are simplified along with it."""
    contents = (reader.output.fact.content if reader.results else None for reader in value.readers)
    return value.is_output or any(content is None or None in content for content in contents)


@only_at(computes)
@visit(exact=True)
def fold_shapes(node: Node, context: Context) -> Answer:
    """Replace shape arithmetic by a constant where inference knows the result, such as a static size from a Shape.

    Sizes are inferred from the model's inputs alone; the declared shapes of inner values are not trusted. The pass
    holds back if the result depends on a dynamic size. It is a visitor because it works from inferred sizes, at any
    operator.
    """
    fact = node.output.fact
    if fact.content is None or fact.fixed or len(node.results) > 1:
        return None
    if (tensor := known_tensor(node.output)) is None:
        return Remote(
            Blocker(Kind.SHAPE, node, "static sizes", str(list(found)), node.output) for found in [fact.content]
        )
    goes_with_readers = all(reader.results and known_tensor(reader.output) for reader in node.output.readers)
    if goes_with_readers and not node.output.is_output:
        return None
    edit = Edit(context.model)
    edit.set_constant(node.output, tensor)
    return Draft(edit)


@only_at(computes)
@visit(exact=True)
def merge_sizes(node: Node, context: Context) -> Answer:
    """Compute a run-time size once, however many tensors it is read from.

    Input axes of the same name are assumed to have the same size, as the specification says. If your feeds contradict
    that for a name, the pass does not rely on that name. It is a visitor because it compares nodes anywhere in the
    graph.
    """
    if not node.output.fact.is_symbolic or len(node.outputs) > 1:
        return None
    group = context.model.alike(node)
    if any(other.graph is node.graph and other.position < node.position for other in group):
        return None
    later = [other for other in group if other.graph is node.graph and other is not node and not other.output.is_output]
    edit = Edit(context.model)
    for other in sorted(later, key=lambda other: other.position):
        edit.alias(other.output, node.output)
    return Draft(edit, f"compute {list(node.output.fact.content or ())} once") if later else None


def _sources(node: Node) -> list[Value]:
    """Return the values with symbolic elements from which the node's result is computed, furthest first."""
    found = list(node.operands)
    for value in found:
        producer = value.producer
        if producer and value.fact.is_symbolic and producer.op != "Shape" and len(found) < _MAX_SOURCES:
            found += [operand for operand in producer.operands if operand not in found]
    return [value for value in reversed(found) if value.fact.is_symbolic]


def _proven_equal(old: Shape, new: Shape) -> Iterator[tuple[Dim, Dim]]:
    """Yield each new size that has a limit, with the size that it must equal for the element counts to match."""
    for axis, size in enumerate(new):
        if sizes.is_limited(size):
            n = sizes.exact_quotient(sizes.product(old), sizes.product(new[:axis] + new[axis + 1 :]))
            yield from [] if n is None or sizes.is_limited(n) else [(size, n)]


@visit("Reshape", exact=True)
def remove_size_limit(node: Node) -> Answer:
    """Replace `Min(limit, n)` of sizes by n where a Reshape would fail unless the two are equal.

    PyTorch's exporter writes such a Min, or a Max of several, for each slice of a fixed table, such as a causal mask.
    If a Reshape uses the result in the place of n, they are equal whenever the model runs on non-empty data. The pass
    holds back if that Reshape may not run, as in a branch. It is a visitor because it searches the shape arithmetic,
    to any depth.
    """
    old, new = node.input.shape, node.output.shape
    if old is None or new is None:
        return None
    for limited, n in _proven_equal(old, new):
        for value in _sources(node):
            limit = value.source("Min", "Max")
            if limit and limit.graph is node.graph and value.fact.content == (limited,):
                same = (v for v in _sources(limit) if v.fact.content == (n,) and v.shape == value.shape)
                return {value: operand} if (operand := next(same, None)) else None
    return None


def _pick(wanted: Sequence[Dim | None], sources: Sequence[Value], scalar: bool, opset: int) -> Iterator[Operand]:
    """Ways to get these run-time sizes from one source, with at most one node."""
    for source in sources:
        content = source.fact.content or ()
        if tuple(wanted) == content and source.rank == (0 if scalar else 1):
            yield source
    for source in sources:
        content, producer = source.fact.content or (), source.producer
        if source.rank == 1 and all(size in content for size in wanted):
            indices = [content.index(size) for size in wanted]
            yield op.Gather(source, np.array(indices[0] if scalar else indices, np.int64))
            whole = producer.input.shape if producer and producer.op == "Shape" and opset >= 15 and not scalar else None
            for start in range(len(whole or ())):
                if producer and whole and whole[start : start + len(wanted)] == tuple(wanted):
                    yield op.Shape(producer.input, start=start, end=start + len(wanted))


def _respellings(value: Value, sources: Sequence[Value], opset: int) -> Iterator[Operand]:
    content, dtype = value.fact.content or (), numpy_type(value.element)
    yield from _pick(content, sources, value.rank == 0, opset)
    numbers = [size for size in content if isinstance(size, int)]
    if value.rank != 1 or len(content) < 2:
        return
    pieces: list[Operand] = []
    for is_number, group in itertools.groupby(content, lambda size: isinstance(size, int)):
        run = list(group)
        whole = np.array(run, dtype) if is_number else next(_pick(run, sources, False, opset), None)
        pieces += [whole] if whole is not None else [next(_pick([size], sources, False, opset), None) for size in run]
    if len(pieces) > 1 and all(piece is not None for piece in pieces):
        yield op.Concat(*pieces, axis=0)
    for source in sources:
        pool = [*(source.fact.content or ()), *numbers]
        if source.rank == 1 and numbers and all(size in pool for size in content):
            yield op.Gather(
                op.Concat(source, np.array(numbers, dtype), axis=0),
                np.array([pool.index(size) for size in content], np.int64),
            )


@only_at(computes)
@visit(exact=True)
def simplify_sizes(node: Node, context: Context) -> Answer:
    """Compute a list of run-time sizes with fewer nodes, such as one Gather from a Shape for the whole list.

    Inference knows each element as a formula over the sizes of the inputs, so any nodes that give the same formulas are
    equivalent. The pass fires only if it leaves fewer nodes. It is a visitor because it tries several results and takes
    the smallest.
    """
    value = node.output
    is_sizes = value.fact.is_symbolic and value.rank in (0, 1) and value.element != TensorProto.BOOL
    if not is_sizes or node.op == "Shape":
        return None
    if not _leaves_shape_arithmetic(value) and value.uses < 2:
        return None
    sources = [source for source in _sources(node) if source.element == value.element]
    best, most = None, 0
    for term in itertools.islice(_respellings(value, sources, context.model.opset), 6):
        edit = Edit(context.model)
        try:
            Builder(context, edit).replace({value: term})
        except Blocked:
            continue
        patch = edit.finish()
        gain = sum(old.op != "Constant" for old in patch.deleted) - len(patch.created)
        if gain > most:
            best, most = term, gain
    # The gain depends on the sources' other readers. Reading `uses` makes the agenda look again when those change.
    for source in sources:
        _ = source.uses
    return best
