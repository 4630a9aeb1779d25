"""Steps that free a pattern's inner value of its readers outside the pattern. They run only as remedies."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.graph.data.sizes import Dim
from workbench.graph.edit import Edit, copy_of
from workbench.graph.nodes import Node, Value
from workbench.rules.protocol import Context, Pass
from workbench.rules.replacement import Builder
from workbench.rules.terms import Operand, op
from workbench.rules.visit import Answer, Draft, ModelVisitor


def shape_from_operands(value: Value, site: Sequence[Node]) -> Pass:
    inner = {result for node in site for result in node.results}

    def size_from_operand(size: Dim | None, reader: Node) -> Operand:
        if size is None or isinstance(size, int):
            return None if size is None else np.array([size], np.int64)
        operands = (v for node in site if node.order < reader.order for v in node.operands if v not in inner)
        places = ((v, axis) for v in operands for axis, other in enumerate(v.shape or ()) if other == size)
        return next((op.Gather(op.Shape(v), np.array([axis], np.int64)) for v, axis in places), None)

    def shape_from_operands(context: Context) -> Answer:
        """Read a value's sizes from the inputs of the pattern that computes it, which inference shows to have them."""
        readers = [reader for reader in value.readers if reader.op == "Shape" and reader not in site]
        shapes = {r.output: [size_from_operand(size, r) for size in r.output.fact.content or [None]] for r in readers}
        if not shapes or any(part is None for parts in shapes.values() for part in parts):
            return None
        edit = Edit(context.model)
        Builder(context, edit).replace({shape: op.Concat(*parts, axis=0) for shape, parts in shapes.items()})
        return Draft(edit, f"take the shape of {value.name} from its operands")

    return ModelVisitor(shape_from_operands)


def copy_for_outside_readers(value: Value, site: Sequence[Node]) -> Pass:
    def copy_for_reader(context: Context) -> Answer:
        """Compute a value twice, once for a pattern and once for whatever else reads it."""
        # Outside readers keep the old nodes and their names. The rest of the site reads the copies.
        edit, needed = Edit(context.model), {value}
        for node in reversed(site):
            if needed & set(node.results):
                needed.update(node.operands)
        copies: dict[Value | None, Value] = {}
        for node in site:
            inputs = [copies.get(operand, operand) for operand in node.inputs]
            if needed & set(node.results):
                if not node.is_pure:
                    return None
                proto = copy_of(node)
                proto.name = edit.fresh_name(node.proto.name or node.op)
                copies |= {old: node.graph.slot(edit.fresh_name(old.name)) for old in node.results}
                edit.add(proto, inputs, [copies.get(old) for old in node.outputs], node)
                edit.disown(node)
            elif inputs != list(node.inputs):
                edit.rewire(node, inputs)
        if value not in copies:
            return None
        edit.claim(value, copies[value])
        return Draft(edit, f"copy {value.name} for its outside reader")

    return ModelVisitor(copy_for_reader)
