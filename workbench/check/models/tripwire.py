"""Tells whether a feed runs a body, by planting a node there that fails when it runs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx import ModelProto, TensorProto, helper

from workbench.check.models.jobs import TRIPWIRE
from workbench.graph.from_proto import body_protos
from workbench.graph.nodes import Graph
from workbench.worker.execute import Program


def describe_body(body: Graph) -> str:
    """Return a phrase that completes "none of which ..."."""
    owner = body.owner
    assert owner is not None
    if owner.op == "If":
        return f"took the {owner.body_names[body.id[1]].replace('_', ' ')} of {owner.label}"
    return f"ran the body of {owner.label}"


def with_tripwire(program: Program, body: Graph) -> Program:
    """Return the program of a whole model with a Gather in this body whose index is out of range."""
    proto = ModelProto.FromString(program.model)
    path, graph = [], proto.graph
    while body.owner is not None:
        path.append((body.owner.output.name, body.id[1]))
        body = body.owner.graph
    for name, index in reversed(path):
        graph = body_protos(next(node for node in graph.node if name in node.output))[index]
    graph.node.append(helper.make_node("Gather", [TRIPWIRE, TRIPWIRE], [f"{TRIPWIRE} result"], TRIPWIRE))
    proto.graph.input.append(helper.make_tensor_value_info(TRIPWIRE, TensorProto.INT64, [1]))
    constants = {**program.constants, TRIPWIRE: np.array([1], np.int64)}
    return replace(program, model=proto.SerializeToString(), constants=constants)
