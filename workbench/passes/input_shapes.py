"""The steps that fix the shapes of inputs. They run only when asked for, since they change the model's interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from workbench.errors import WorkbenchError
from workbench.graph.data import sizes
from workbench.graph.data.facts import show
from workbench.graph.edit import Edit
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
        # A later step may have made a constant of an input.
        pairs = (zip(tensors[name].shape.dim, shapes[name]) for name in shapes if name in tensors)
        named = {dim.dim_param: size for each in pairs for dim, size in each}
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


def pin_axis(name: str, size: int) -> Pass:
    def pin_axis(context: Context) -> Answer:
        """Fix the size of the inputs' axes of one name. The model then takes no other."""
        edit = Edit(context.model)
        for info in edit.header.graph.input:
            for dim in info.type.tensor_type.shape.dim:
                if dim.dim_param == name:
                    dim.dim_value = size
        return Draft(edit, f"fix {name} to {size}") if edit.header != context.model.header else None

    return ModelVisitor(pin_axis)


def batch_axis(value: Value) -> str | None:
    """Return the name of the inputs' axis that gives the value its first size, if there is one."""
    tensors = (info.type.tensor_type for info in value.graph.model.header.graph.input)
    names = (dim.dim_param for tensor in tensors for dim in tensor.shape.dim[:1] if dim.dim_param)
    return next((name for name in names if (sizes.symbol(name),) == (value.shape or ())[:1]), None)


def depends_on_sizes(nodes: Sequence[Node]) -> bool:
    return any(
        value.shape is not None and sizes.static(value.shape) is None for node in nodes for value in node.operands
    )
