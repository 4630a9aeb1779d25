"""Writes the shapes that the workbench has worked out into the model, for tools that infer fewer."""

from __future__ import annotations

from onnx import ValueInfoProto

from workbench.graph.data import sizes
from workbench.graph.data.facts import to_type
from workbench.graph.edit import Edit
from workbench.graph.metadata import declarations, overrides
from workbench.graph.model import Model
from workbench.graph.to_proto import copy_except
from workbench.rules.protocol import Context
from workbench.rules.visit import Answer, Draft, visit_model


def _axis_names(model: Model) -> dict[str, str]:
    """For each size of an input that has a name, that name as the model writes it."""
    dims = (dim for info in model.header.graph.input for dim in info.type.tensor_type.shape.dim)
    return {sizes.symbol(dim.dim_param).text: dim.dim_param for dim in dims if dim.dim_param}


def _keep_description(old: ValueInfoProto, new: ValueInfoProto) -> None:
    """Copy the doc string, metadata and denotations of a declaration to the one that replaces it."""
    copy_except(old, new, "name", "type")
    if old.type.denotation:
        new.type.denotation = old.type.denotation
    for before, after in zip(old.type.tensor_type.shape.dim, new.type.tensor_type.shape.dim):
        if before.denotation:
            after.denotation = before.denotation


@visit_model()
def annotate_shapes(context: Context) -> Answer:
    """Declare the type and shape of every inner value. Sizes that are provably equal get one name.

    No node changes. onnxruntime fuses some patterns only where it can see that two shapes are the same.
    """
    model, edit = context.model, Edit(context.model)
    declared = {info.name: info for info in declarations.declared(model.main, "value_info")}
    names, notes = _axis_names(model), {}
    taken = set(names.values())
    for value in (value for node in model.main.ordered() if node.op != "Constant" for value in node.results):
        if value.element and value.shape is not None and not value.is_output:
            info = ValueInfoProto(name=value.name, type=to_type(value.fact))
            for dim in (dim for dim in info.type.tensor_type.shape.dim if dim.dim_param):
                if dim.dim_param not in names:
                    name = f"size_{len(names)}"
                    while name in taken:
                        name += "_"
                    names[dim.dim_param] = name
                dim.dim_param = names[dim.dim_param]
            if value.name in declared:
                _keep_description(declared[value.name], info)
            if value.name not in declared or declared[value.name].type != info.type:
                notes[value.name] = info
    if not notes:
        return None
    overrides.declare(edit.header, model.main, "value_info", list(notes.values()))
    return Draft(edit, f"declare the shapes of {len(notes)} values")
