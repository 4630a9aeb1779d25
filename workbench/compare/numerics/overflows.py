"""Lists the values of the second model that leave the range of float16, and the nodes to keep in float32."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.compare.numerics.gaps import Gap, gaps_of
from workbench.compare.numerics.half import LARGEST, Arithmetic, Escape, Search, is_half, wrong_elements
from workbench.compare.numerics.runner import Data, NodeRunner, is_random, stored_array
from workbench.compare.numerics.subject import Subject
from workbench.graph.data.dtypes import Array
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.worker.client import Runtime

#: An infinity that only these absorb is a mask, or is clamped on purpose.
_CLAMPS = frozenset({"Attention", "Clip", "IsInf", "Max", "Min", "MultiHeadAttention", "Relu", "Softmax", "Where"})
#: Operators that add up their input, or its squares, and give something smaller.
_MEANS = frozenset({"GlobalAveragePool", "ReduceMean"})
_NORMS = frozenset({"GroupNormalization", "InstanceNormalization", "LpNormalization", "MeanVarianceNormalization"})
#: These do so in float32 unless their `stash_type` says otherwise.
_STASHING = frozenset({"GroupNormalization", "LayerNormalization", "RMSNormalization"})


@dataclass(frozen=True)
class Overflow:
    """A value of the second model that leaves the range of float16, although what it is computed from does not."""

    #: Its producer, or for an input or a constant its first reader.
    node: str
    op: str
    value: str
    #: "overflow", or "underflow" for a value that becomes zero on the way to a division.
    kind: str
    #: The largest magnitude that becomes inf, or that becomes zero.
    magnitude: float
    #: The first value that it makes wrong, and how, in words. It is "" if the results were right all the same.
    effect: str
    #: The nodes that have to run in float32 for the value to reach a node that brings it back into range.
    keep_in_float32: tuple[str, ...]

    def __str__(self) -> str:
        how = f"reaches {self.magnitude:.3g}" if self.kind == "overflow" else f"is {self.magnitude:.3g} and becomes 0"
        return f"{self.value!r} {how} at node {self.node}, which {self.effect or 'changed no result'}"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class OverflowSurvey:
    overflows: tuple[Overflow, ...] = ()
    #: Values that leave the range too, but as masks or on the way to a clamp, and without effect.
    clamped: tuple[str, ...] = ()
    #: Nodes whose results fit, but whose inner sums do not. Whether they overflow depends on the kernel.
    large_sums: tuple[str, ...] = ()
    #: The nodes to keep for all the overflows that have an effect, and whether a run with those in float32 was right.
    keep_in_float32: tuple[str, ...] = ()
    is_verified: bool = False
    gaps: tuple[Gap, ...] = ()
    #: The feeds that it rests on, in words. It is "" if nothing was run.
    feeds: str = ""

    def to_json(self) -> dict[str, Any]:
        return {key: item for key, item in asdict(self).items() if key != "overflows"}


def has_float16(model: Model) -> bool:
    values = (value for graph in model.graphs.values() for value in graph.values.values())
    return any(value.raw_fact.element == TensorProto.FLOAT16 for value in values)


def survey_overflows(subject: Subject, runtime: Runtime) -> OverflowSurvey:
    """Run the second model on the samples. Probes are left out: any model overflows on inputs that are large enough."""
    if not has_float16(subject.second):
        return OverflowSurvey()
    if not subject.samples:
        return OverflowSurvey(gaps=(Gap((), subject.why_no_samples),))
    runner = NodeRunner(subject.second, runtime)
    obstacles = dict(_closed_nodes(runner))
    escapes: dict[Value, list[Escape]] = {}
    large_sums: set[Node] = set()
    #: Each feed, with what the outputs and the harmed values should hold.
    trials: list[tuple[Data, Data]] = []
    for feed in map(subject.second_inputs, subject.samples):
        search = Search(runner, feed, partial(_unconverted, subject.first))
        for escape in search.escapes:
            escapes.setdefault(escape.value, []).append(escape)
        obstacles |= search.obstacles
        large_sums.update(node for node in runner.nodes if _inner_sum(node, search) > LARGEST)
        watched = [*subject.second.main.outputs, *(escape.harm[0] for escape in search.escapes if escape.harm)]
        trials.append((feed, {value: search.data[value] for value in watched if value in search.data}))
    groups = sorted(
        escapes.values(), key=lambda group: (group[0].node.position, group[0].value.raw_producer is not None)
    )
    kept = {node for group in groups if any(e.harm for e in group) for escape in group for node in escape.widened}
    can_verify = bool(kept) and not any(map(is_random, runner.nodes))
    return OverflowSurvey(
        overflows=tuple(_overflow(group) for group in groups if not _is_meant(group)),
        clamped=tuple(group[0].value.name for group in groups if _is_meant(group)),
        large_sums=_labels(large_sums),
        keep_in_float32=_labels(kept),
        is_verified=can_verify and all(_is_right(runner, kept, *trial) for trial in trials),
        gaps=gaps_of(obstacles),
        feeds=subject.describe(len(subject.samples)),
    )


def _labels(nodes: set[Node]) -> tuple[str, ...]:
    return tuple(node.label for node in sorted(nodes, key=lambda node: node.position))


def _closed_nodes(runner: NodeRunner) -> Iterator[tuple[Node, str]]:
    """Yield the nodes that have others inside, which run in onnxruntime's own way."""
    functions = {(function.domain, function.name) for function in runner.model.header.functions}
    for node in runner.nodes:
        if node.bodies or (node.proto.domain, node.proto.op_type) in functions:
            values = (value for inner in node.walk() for value in (*inner.operands, *inner.results))
            if any(value.element == TensorProto.FLOAT16 for value in values):
                yield node, "the values inside a body or a function are not seen"


def _unconverted(first: Model, value: Value) -> Array | None:
    """Return the data of the first model's constant of the same name, if this one is its float16 form."""
    original = first.main.values.get(value.name)
    if original is None or (original.element, value.element) != (TensorProto.FLOAT, TensorProto.FLOAT16):
        return None
    data: Array | None = stored_array(original) if original.shape == value.shape and value.is_constant else None
    return data


def _inner_sum(node: Node, search: Search) -> float:
    """Return a number that a kernel must reach on the way to this node's result, where that is the smaller one."""
    is_norm = node.attribute("stash_type") == TensorProto.FLOAT16 if node.op in _STASHING else node.op in _NORMS
    if not (is_norm or node.op in _MEANS or node.op == "ReduceL2"):
        return 0.0
    data, result = search.data.get(node.input), search.data.get(node.output)
    if not is_half(data) or data is None or result is None or not data.size or node.attributes.get("p") == 1:
        return 0.0
    wide = (data if is_norm else result).astype(np.float64)
    wide = np.where(np.isfinite(wide), wide, 0)
    if node.op in _MEANS:
        return float(np.abs(wide).max() * data.size / result.size)
    if node.op == "LpNormalization":
        return float(np.square(wide).sum(node.attribute("axis")).max())
    if node.op == "InstanceNormalization":
        return float(np.square(wide).reshape(*data.shape[:2], -1).sum(-1).max())
    return float(np.square(wide).sum(-1).max() if node.op in _STASHING else np.square(wide).max())


def _is_meant(group: list[Escape]) -> bool:
    absorbers = {node.proto.op_type for escape in group for node in escape.absorbers}
    is_idle = group[0].is_underflow or (bool(absorbers) and absorbers <= _CLAMPS)
    return is_idle and not any(escape.harm for escape in group)


def _overflow(group: list[Escape]) -> Overflow:
    """Merge what the feeds have shown of one value."""
    first = next((escape for escape in group if escape.harm), group[0])
    return Overflow(
        node=first.node.label,
        op=first.node.proto.op_type,
        value=first.value.name,
        kind="underflow" if first.is_underflow else "overflow",
        magnitude=max(escape.magnitude for escape in group if escape.is_underflow == first.is_underflow),
        effect=f"puts {first.harm[1]} in {first.harm[0].name!r}" if first.harm else "",
        keep_in_float32=_labels({node for escape in group for node in escape.widened}),
    )


def _is_right(runner: NodeRunner, kept: set[Node], feed: Data, wanted: Data) -> bool:
    run = Arithmetic(runner, feed)
    run.run(kept)
    return all(value in run.data and not wrong_elements(want, run.narrow(value)).size for value, want in wanted.items())
