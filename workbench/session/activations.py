"""Gives the data that values of the current model hold on the first feed, or says why there is none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.check.feeds.variations import Feed
from workbench.errors import WorkbenchError
from workbench.graph.data.dtypes import numpy_type
from workbench.graph.nodes import Value
from workbench.session.engine import Engine
from workbench.words import did_you_mean
from workbench.worker import execute
from workbench.worker.process import RunError


def value_named(engine: Engine, name: str) -> Value:
    """Return the value of this name, or else the first output of the node of this name."""
    model = engine.model
    values = {key: value for graph in reversed(model.graphs.values()) for key, value in graph.values.items()}
    known = {node.label: node.output for node in model.nodes.values() if node.results}
    known |= {key: value for key, value in values.items() if value.defined}
    if name in known:
        return known[name]
    if name in model.loaded_names:
        raise WorkbenchError(f"A step has removed {name!r}. Go back to before that step to see it.")
    raise WorkbenchError(f"The model has no value {name!r}.{did_you_mean(name, list(known)[:20_000])}")


def samples(engine: Engine, failure: str) -> list[Feed]:
    """Return the feeds that the model runs on, also with the check off. If there are none, say `failure` and why."""
    checker = engine.checker or engine.new_checker()
    try:
        if not checker.feeds:
            raise WorkbenchError(f"{failure}: {checker.why_no_feeds}")
        return checker.feeds
    finally:
        if checker is not engine.checker:
            checker.release()


def activations(engine: Engine, values: Sequence[Value]) -> list[Any]:
    """Run the model as it stands, and return the data of these values. Constants need no run."""
    wanted = list(dict.fromkeys(value for value in values if not value.is_constant))
    for value in wanted:
        if owner := value.graph.owner:
            raise WorkbenchError(
                f"{value.name!r} is inside a body of {owner.label!r}, whose values onnxruntime does not hand out."
            )
    found: dict[Value, Any] = {}
    if wanted:
        engine.require_open()
        feed = samples(engine, "There are no activations")[0]
        program = engine.runtime.programs.whole(engine.model, wanted)
        try:
            found = dict(zip(wanted, engine.runtime.call(execute.run, program, feed)))
        except RunError as error:
            raise WorkbenchError(f"onnxruntime cannot run the current model: {execute.cause(error)}") from None
    for value, data in found.items():
        if value.element == TensorProto.BFLOAT16 and isinstance(data, np.ndarray):
            found[value] = data.astype(numpy_type(value.element))
    return [value.constant if value.is_constant else found[value] for value in values]


def kept_activation(engine: Engine, value: Value) -> Any:
    """Like `activations`, but spare the run if the check has the value. That may differ by earlier steps' rounding."""
    is_trusted = engine.checker is not None and not any(step.forced for step in engine.history.steps)
    kept = engine.checker.activation(value) if engine.checker and is_trusted else None
    return activations(engine, [value])[0] if kept is None else kept
