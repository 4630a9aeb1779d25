"""Lets the old and the new body of a local function stand in one model, so that each call can change by itself."""

from __future__ import annotations

from onnx import FunctionProto, ModelProto, NodeProto

from workbench.graph.from_proto import nested_protos
from workbench.graph.io.load import load
from workbench.graph.io.save import to_proto
from workbench.graph.model import Model

_Key = tuple[str, str, str]


def _key(item: FunctionProto | NodeProto) -> _Key:
    return item.domain, item.op_type if isinstance(item, NodeProto) else item.name, item.overload


def changed_functions(old: ModelProto, new: ModelProto) -> set[_Key]:
    """Return the functions that both models have and that differ, or that call one which does."""
    own = {_key(function): function for function in old.functions}
    shared = {_key(function): function for function in new.functions if _key(function) in own}
    changed = {key for key, function in shared.items() if function != own[key]}
    calls = {key: set(map(_key, nested_protos(function.node))) for key, function in shared.items()}
    while callers := {key for key, called in calls.items() if called & changed} - changed:
        changed |= callers
    return changed


def with_functions_apart(model: Model, result: Model) -> Model:
    """Return the result with a new name for each function that it has changed."""
    if not (changed := changed_functions(model.header, result.header)):
        return result
    proto, names = to_proto(result), {}
    taken = {function.name for function in (*model.header.functions, *proto.functions)}
    for key in sorted(changed):
        names[key] = f"{key[1]}_changed"
        while names[key] in taken:
            names[key] += "_"
        taken.add(names[key])
    for nodes in (proto.graph.node, *(function.node for function in proto.functions)):
        for node in nested_protos(nodes):
            node.op_type = names.get(_key(node), node.op_type)
    for function in proto.functions:
        function.name = names.get(_key(function), function.name)
    return load(proto)
