"""Steps that turn inputs into constants, so that what depends on them can fold. They run only when asked for."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from onnx import TensorProto

from workbench.errors import WorkbenchError
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, numpy_type, type_name
from workbench.graph.data.facts import show
from workbench.graph.data.tensors import Tensor
from workbench.graph.edit import Edit
from workbench.graph.model import Model
from workbench.graph.nodes import Value
from workbench.rules.protocol import Context, Pass
from workbench.rules.terms import formula
from workbench.rules.visit import Answer, Draft, ModelVisitor
from workbench.words import did_you_mean, some


def _is_listed_constant(name: object, model: Model) -> bool:
    is_listed = model.proto.ir_version < 4 and isinstance(name, str)
    return is_listed and any(tensor.name == name for tensor in model.proto.graph.initializer)


def _input_named(name: object, model: Model) -> Value:
    inputs = {value.name: value for value in model.main.inputs}
    if _is_listed_constant(name, model):
        raise WorkbenchError(f"{name!r} is a constant already. Before IR version 4, constants are listed as inputs.")
    if not isinstance(name, str) or name not in inputs:
        hint = did_you_mean(str(name), inputs) or f" Its inputs are: {some(list(inputs), 12) or 'none'}."
        raise WorkbenchError(f"The model has no input {name!r}.{hint}")
    return inputs[name]


def _remove_inputs(edit: Edit, values: Collection[Value]) -> None:
    names, inputs = {value.name for value in values}, edit.header.graph.input
    for index in reversed(range(len(inputs))):
        if inputs[index].name in names:
            del inputs[index]


def overridable_sources(value: Value) -> list[Value]:
    """Return the overridable initializers that a value depends on, if they alone keep it from being constant."""
    found, todo = [], [value]
    for current in todo:
        if current.is_input and current.initializer and current.graph.parent is None:
            found.append(current)
        elif not current.fact.fixed:
            if current.producer is None or len(todo) > 32:
                return []
            reads = current.producer.operands[:1] if current.producer.op == "CastLike" else current.producer.reads
            todo += [read for read in reads if read not in todo]
    return found


def to_freeze(choice: bool | str | Sequence[str] | None, model: Model) -> list[Value]:
    """Return the inputs that the option `freeze` names. True stands for all that have an initializer."""
    if choice is None or isinstance(choice, bool):
        return [value for value in model.main.inputs if choice and value.initializer]
    if isinstance(choice, Mapping):
        raise WorkbenchError("freeze takes input names, and keeps their data. To give them other data, use values=.")
    if not isinstance(choice, Collection):
        raise WorkbenchError(f"freeze is True, False or a list of input names, not {choice!r}.")
    names = [choice] if isinstance(choice, str) else choice
    values = list(dict.fromkeys(_input_named(name, model) for name in names if not _is_listed_constant(name, model)))
    for value in values:
        if value.initializer is None:
            raise WorkbenchError(f"Input {value.name!r} has no initializer to freeze. Give it a value with values=.")
    return values


def freeze(values: Sequence[Value]) -> Pass:
    def freeze_initializer(context: Context) -> Answer:
        """Make constants of initializers that are also inputs. Callers can then no longer override them."""
        edit, open_values = Edit(context.model), [value for value in values if value.is_input]
        _remove_inputs(edit, open_values)
        return Draft(edit, f"freeze {some([value.name for value in open_values], 4)}") if open_values else None

    return ModelVisitor(freeze_initializer)


def fitting_values(given: Mapping[str, object], model: Model) -> dict[Value, Tensor]:
    """Return the constants that the option `values` asks for, after checking that they fit their inputs' types.

    Their shapes are checked by the step, since an earlier step may fix the sizes of the inputs.
    """
    if not isinstance(given, Mapping):
        raise WorkbenchError(f"values is a dict of input names and their values, not {type(given).__name__}.")
    return {(value := _input_named(name, model)): _tensor_for(value, data) for name, data in given.items()}


def _tensor_for(value: Value, data: object) -> Tensor:
    if not value.element:
        raise WorkbenchError(f"Input {value.name!r} is not a tensor of a known type, so it cannot be a constant.")
    unfit = WorkbenchError(f"Input {value.name!r} is {type_name(value.element)}, which cannot hold {data!r:.80}.")
    try:
        array = np.asarray(data)
        if array.dtype.kind == "c" and numpy_type(value.element).kind != "c":
            raise unfit
        with np.errstate(all="ignore"):
            cast = array.astype(numpy_type(value.element))
    except (OverflowError, TypeError, ValueError):
        raise unfit from None
    if value.element == TensorProto.STRING:
        is_kept = all(isinstance(item, str) for item in cast.flat)
    elif array.dtype.kind in "OSU":
        is_kept = False
    elif value.element in FLOATS:
        is_kept = np.array_equal(np.isinf(cast), np.isinf(array))
    else:
        is_kept = np.array_equal(cast, array)
    if not is_kept:
        raise unfit
    return Tensor(cast)


def _shaped(tensor: Tensor, value: Value) -> Tensor:
    """Return the tensor for an input as it is now. One number fills an input whose shape is static."""
    if not tensor.shape and (shape := sizes.static(value.shape)):
        return Tensor(np.full(shape, tensor.array))
    if sizes.clash(value.shape, tensor.shape):
        shapes = f"{show(value.shape)}, and its value has shape {show(tensor.shape)}"
        raise WorkbenchError(f"Input {value.name!r} has shape {shapes}.")
    return tensor


def set_values(tensors: Mapping[Value, Tensor]) -> Pass:
    def set_values(context: Context) -> Answer:
        """Replace inputs by constants. Callers can then no longer feed them."""
        edit = Edit(context.model)
        open_values = {value: _shaped(tensor, value) for value, tensor in tensors.items() if value.is_input}
        _remove_inputs(edit, open_values)
        for value, tensor in open_values.items():
            edit.set_initializer(value, tensor)
        notes = [f"{value.name} to {_short(tensor)}" for value, tensor in open_values.items()]
        return Draft(edit, f"set {some(notes, 4)}") if notes else None

    return ModelVisitor(set_values)


def _short(tensor: Tensor) -> str:
    return formula(tensor.array.item() if tensor.size == 1 else tensor.array)
