"""Sets up the trial of one patch: its two sides as programs, and the data for their inputs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from onnx import ModelProto, TensorProto

from workbench.check import samples
from workbench.check.captured import FEEDABLE, Activations, key_of
from workbench.check.feeds import as_fed
from workbench.check.sides import Side, sides
from workbench.check.trials import Source, Trial
from workbench.errors import FeedError
from workbench.graph import operators
from workbench.graph.data.dtypes import FLOATS
from workbench.graph.data.facts import Fact
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch
from workbench.worker.execute import Program
from workbench.worker.programs import fed_name

#: The relative tolerance for a region whose narrowest float type is this one.
TOLERANCE: dict[int, float] = {
    TensorProto.DOUBLE: 1e-7,
    TensorProto.FLOAT: 1e-5,
    TensorProto.FLOAT16: 2e-3,
    TensorProto.BFLOAT16: 1.6e-2,
}
#: A whole model gets this many times a region's tolerance, since the rounding of its steps adds up.
MODEL_FACTOR = 5
#: Their second operand may trap, or has a range to keep to.
_RESTRICTED = ("BitShift", "Div", "Mod", "Pow")
#: From their third input on, these add something.
_BIASED = ("BatchNormalization", "Conv", "ConvTranspose", "Gemm", "InstanceNormalization", "LayerNormalization")
_STEP_FUNCTIONS = {"Ceil", "Floor", "Round", "Shrink", "Sign", "ThresholdedRelu", "Where"} | operators.COMPARISONS
#: The batch size and the other sizes of each made-up run.
_MADE_UP = ((2, 7), (3, 5))


def _tolerance(elements: Iterable[int]) -> float:
    return max((TOLERANCE[element] for element in set(elements) & FLOATS), default=TOLERANCE[TensorProto.FLOAT])


def model_tolerance(model: Model) -> float:
    return MODEL_FACTOR * _tolerance(value.raw_fact.element for node in model.nodes.values() for value in node.results)


def _made_up(value: Value, among: Sequence[Value]) -> list[Any]:
    if value.rank is None and not value.fact.container and value.raw_producer:
        raise FeedError(f"{value.name!r} has no known shape, and no run of the model gave its data")
    sizings = (samples.sizing(among, batch, length, spread=0) for batch, length in _MADE_UP)
    return [as_fed(samples.sample(value, size_of, number), value) for number, size_of in enumerate(sizings)]


def _source(value: Value, name: str, data: Any, varied: bool) -> Source:
    shape = None if value.shape is None else tuple(size if isinstance(size, int) else None for size in value.shape)
    return Source(fed_name(name, value.element), value.name, data, varied, shape)


def _varied(old: Side, new: Side, facts: Mapping[Value, Fact]) -> set[Value]:
    """The inputs that may be given other data: floats, and integers and booleans that are nothing but data."""
    nodes = [*old.nodes, *new.nodes]
    as_data = {value for node in nodes if node.op not in ("Shape", "Size") for value in node.reads}
    as_data.update(old.outputs, new.outputs)
    floats = {value for value, fact in facts.items() if fact.element in FLOATS}
    if not all(node.op in operators.ELEMENTWISE for node in nodes):
        # An integer may then be a size or an index.
        return floats & as_data
    restricted: set[Value] = set()
    for node in reversed(nodes):
        if not restricted.isdisjoint(node.results):
            restricted.update(node.operands)
        elif node.op in _RESTRICTED:
            restricted.update(node.operands[1:])
    return (floats | {value for value, fact in facts.items() if not fact.content and value not in restricted}) & as_data


def trial_of(patch: Patch, matched: Sequence[Node], activations: Activations) -> tuple[Trial, dict[Hashable, int]]:
    """The trial, and the element type of each activation that it will leave. Raises FeedError where there is none."""
    old, new = sides(patch, matched)
    variables = list(dict.fromkeys([*old.variables, *new.variables]))
    real = activations.have(variables)
    data: dict[Value, Any] = {
        value: key_of(value, value.raw_producer) if real else _made_up(value, variables) for value in variables
    }
    facts = {value: value.raw_fact for value in variables}
    for value, fact in facts.items():
        if real and not fact.element:
            fact = facts[value] = fact._replace(element=activations.kept[data[value]])
        if fact.element not in FEEDABLE and not fact.container:
            raise FeedError(f"onnxruntime cannot be fed {value.name!r}, which is {fact}")
    own_names = any(node.bodies for node in (*old.nodes, *new.nodes))
    shared = {value: value.name if own_names else f"i{index}" for index, value in enumerate(variables)}
    running = set(new.nodes) if real else set()
    created = {value: node for node in patch.created if node in running for value in node.results}
    results = [*new.outputs, *(value for value in created if value not in new.outputs)]

    def names(side: Side) -> dict[Value, str]:
        return {v: shared.get(v) or (v.name if own_names else f"c{index}") for index, v in enumerate(side.inputs)}

    def program(side: Side, header: ModelProto, outputs: Sequence[Value]) -> Program:
        inputs = {value: facts[value] if fact.tensor is None else fact for value, fact in side.inputs.items()}
        known = [value.raw_fact for value in old.outputs]
        known += [patch.facts.get(value, Fact()) for value in outputs[len(known) :]]
        return activations.runtime.programs.part(header, side.nodes, names(side), inputs, list(zip(outputs, known)))

    varied = _varied(old, new, facts)
    biases = {value for node in old.nodes if node.op in _BIASED for value in node.operands[2:]}
    keep = tuple(key_of(value, created[value]) if value in created else None for value in results)
    headers = patch.header or (activations.model.header, activations.model.header)
    trial = Trial(
        old=program(old, headers[0], old.outputs),
        new=program(new, headers[1], results),
        sources=tuple(_source(value, shared[value], data[value], value in varied) for value in variables),
        outputs=tuple(value.name for value in old.outputs),
        keep=keep,
        biases=tuple(name for value, name in names(old).items() if value in biases),
        relative=_tolerance(value.raw_fact.element for node in old.nodes for value in (*node.operands, *node.results)),
        jumps=bool(old.nodes) and all(node.op in _STEP_FUNCTIONS for node in old.nodes),
        runs=len(activations.feeds) if real else len(_MADE_UP),
    )
    if trial.new.obstacle:
        raise FeedError(f"the new nodes cannot be run: {trial.new.obstacle}")
    elements = (patch.facts.get(value, value.raw_fact).element for value in results)
    return trial, {key: element for key, element in zip(keep, elements) if key is not None}
