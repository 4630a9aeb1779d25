"""Runs the nodes of a model one at a time, so that a caller can look at each value and put another in its place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, helper

from workbench.graph import operators
from workbench.graph.data.dtypes import element_type
from workbench.graph.data.facts import Fact, constant_fact
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.worker import execute
from workbench.worker.client import Runtime
from workbench.worker.process import CrashError, RunError
from workbench.worker.programs import fed_name

#: What some values hold: arrays, and lists or dicts for sequences and maps.
Data: TypeAlias = dict[Value, Any]


class _NoInputError(RunError):
    """A node cannot run because an earlier one did not."""


def obstacle(error: RunError) -> str:
    """Say why a node did not run."""
    if isinstance(error, _NoInputError):
        return "an input could not be computed"
    return f"onnxruntime cannot run it: {execute.cause(error)}"


def is_random(node: Node) -> bool:
    return any(each.op in operators.RANDOM or (each.op == "Dropout" and not each.is_pure) for each in node.walk())


class NodeRunner:
    """Runs single nodes. Each result comes back in its declared type, so float16 is rounded and can overflow."""

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self._runtime = model, runtime
        self.nodes = [node for node in model.main.ordered() if node.results and node.op != "Constant"]
        self._crashes: dict[Node, CrashError] = {}

    def run(self, node: Node, data: Mapping[Value, Any], before: Sequence[Node] = ()) -> Data:
        """Return a node's results. It reads `data`, then the results of the nodes `before`, then stored tensors."""
        if node in self._crashes:
            raise self._crashes[node]
        nodes = [*before, node]
        made = {value for each in before for value in each.results}
        facts = {value: _fact(value, data) for each in nodes for value in each.reads if value not in made}
        names = {value: value.name if node.bodies else f"i{index}" for index, value in enumerate(facts)}
        feed = {fed_name(names[value], fact.element): data[value] for value, fact in facts.items() if value in data}
        outputs = [(value, value.raw_fact) for value in node.results]
        program = self._runtime.programs.part(self.model.header, nodes, names, facts, outputs)
        try:
            return dict(zip(node.results, self._runtime.call(execute.run, program, feed)))
        except CrashError as error:
            self._crashes[node] = error
            raise


def stored_array(value: Value) -> Any:
    """Return the data of a constant, or the default of an input, or None."""
    tensor = value.raw_fact.tensor or (value.initializer and value.initializer.tensor)
    return tensor.array if tensor else None


def _fact(value: Value, data: Mapping[Value, Any]) -> Fact:
    """Return the type of what a value holds now. Inference does not know the results of every operator."""
    fact = value.raw_fact
    if value not in data:
        if tensor := fact.tensor or (value.initializer and value.initializer.tensor):
            return constant_fact(tensor)
        raise _NoInputError(f"its input {value.name!r} was not computed")
    if fact.container or fact.element == TensorProto.BFLOAT16:
        return Fact(fact.element, container=fact.container)
    held = data[value]
    if isinstance(held, np.ndarray):
        return Fact(element_type(held.dtype))
    if isinstance(held, list) and held and isinstance(held[0], np.ndarray):
        item = helper.make_tensor_type_proto(element_type(held[0].dtype), None)
        return Fact(container=helper.make_sequence_type_proto(item).SerializeToString())
    raise RunError(f"the type of its input {value.name!r} is not known")
