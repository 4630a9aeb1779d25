"""Passes that run only when the user asks for them, because they change the model's interface or add work."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from workbench.errors import WorkbenchError
from workbench.graph.data import sizes
from workbench.graph.data.facts import show
from workbench.graph.edit import Edit, copy_of
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.rules.protocol import Context, Pass
from workbench.rules.visit import Answer, Draft, ModelVisitor


def fitting(shapes: Mapping[str, Sequence[int]], model: Model) -> dict[str, tuple[int, ...]]:
    """Return the shapes that the user gave, after checking that they fit the model's inputs."""
    inputs = {value.name: value for value in model.main.inputs}
    named: dict[sizes.Dim, int] = {}
    for name, shape in shapes.items():
        if name not in inputs or not inputs[name].element:
            raise WorkbenchError(f"The model has no tensor input {name!r}. Its inputs are: {', '.join(inputs)}.")
        declared = inputs[name].shape
        if not isinstance(shape, Sequence) or not all(isinstance(size, int) and size >= 0 for size in shape):
            raise WorkbenchError(f"The shape for {name!r} must be whole numbers, not {shape!r}.")
        if sizes.clash(declared, tuple(shape)):
            raise WorkbenchError(f"Input {name!r} has shape {show(declared)}, which {show(tuple(shape))} does not fit.")
        for axis, size in zip(declared or (), shape):
            if named.setdefault(axis, size) != size:
                raise WorkbenchError(f"The axis {axis} cannot be both {named[axis]} and {size}.")
    return {name: tuple(shape) for name, shape in shapes.items()}


def pin_shapes(shapes: Mapping[str, tuple[int, ...]]) -> Pass:
    def pin_shapes(context: Context) -> Answer:
        """Fix the shapes of inputs, and of other inputs' axes of the same names. The model then takes no others."""
        edit = Edit(context.model)
        tensors = {
            info.name: info.type.tensor_type for info in edit.header.graph.input if info.type.HasField("tensor_type")
        }
        named = {dim.dim_param: size for name in shapes for dim, size in zip(tensors[name].shape.dim, shapes[name])}
        for name, tensor in tensors.items():
            if name in shapes:
                tensor.shape.SetInParent()
                while len(tensor.shape.dim) < len(shapes[name]):
                    tensor.shape.dim.add()
            for axis, dim in enumerate(tensor.shape.dim):
                if name in shapes or (dim.dim_param.isidentifier() and dim.dim_param in named):
                    dim.dim_value = shapes[name][axis] if name in shapes else named[dim.dim_param]
        note = "fix " + ", ".join(f"{name} to {show(shape)}" for name, shape in shapes.items())
        return Draft(edit, note) if edit.header != context.model.header else None

    return ModelVisitor(pin_shapes)


def depends_on_sizes(nodes: Sequence[Node]) -> bool:
    return any(
        value.shape is not None and sizes.static(value.shape) is None for node in nodes for value in node.operands
    )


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
