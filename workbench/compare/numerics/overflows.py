"""Lists the values of the second model that leave the range of float16, and the nodes to keep in float32."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.check.comparer.tolerance import compare
from workbench.check.feeds.variations import Feed
from workbench.compare.interfaces import counterparts
from workbench.compare.numerics.constants import LostConstants, unconverted
from workbench.compare.numerics.distance import form
from workbench.compare.numerics.gaps import Gap, gaps_of
from workbench.compare.numerics.half import CLOSE, LARGEST, Arithmetic, Escape, Search, is_half, wrong_elements
from workbench.compare.numerics.runner import Data, NodeRunner, is_random, stored_array
from workbench.compare.numerics.subject import Subject
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.worker import execute
from workbench.worker.client import Runtime
from workbench.worker.process import RunError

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
    #: "overflow", or "underflow" for a value that becomes zero on the way to a division, or a tiny constant.
    kind: str
    #: The largest magnitude that becomes inf, or that becomes zero.
    magnitude: float
    #: The first value that it makes wrong, and how, in words. It is "" if the results were right all the same.
    effect: str
    #: The nodes that have to run in float32 for the value to reach a node that brings it back into range.
    keep_in_float32: tuple[str, ...]
    #: For a constant that the converter clamped, the magnitude that it has instead.
    stored: float | None = None

    def __str__(self) -> str:
        how = f"reaches {self.magnitude:.3g}" if self.kind == "overflow" else f"is {self.magnitude:.3g} and becomes 0"
        if self.stored is not None:
            how = f"is {self.magnitude:.3g} and is stored as {self.stored:.3g}"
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
    #: The nodes to keep for all the overflows that have an effect.
    keep_in_float32: tuple[str, ...] = ()
    #: Whether a run with those in float32 was free of that effect, and whether it also gave the first model's outputs.
    is_cured: bool = False
    is_verified: bool = False
    #: The relative tolerance for those outputs.
    tolerance: float = CLOSE
    gaps: tuple[Gap, ...] = ()
    #: The feeds that it rests on, in words. It is "" if nothing was run.
    feeds: str = ""

    def to_json(self) -> dict[str, Any]:
        return {key: item for key, item in asdict(self).items() if key != "overflows"}


def has_float16(model: Model) -> bool:
    values = (value for graph in model.graphs.values() for value in graph.values.values())
    return any(value.raw_fact.element == TensorProto.FLOAT16 for value in values)


def survey_overflows(subject: Subject, runtime: Runtime, tolerance: float | None) -> OverflowSurvey:
    """Run the second model on the samples. Probes are left out: any model overflows on inputs that are large enough."""
    if not has_float16(subject.second):
        return OverflowSurvey()
    if not subject.samples:
        return OverflowSurvey(gaps=(Gap((), subject.why_no_samples),))
    runner = NodeRunner(subject.second, runtime)
    obstacles = dict(_closed_nodes(runner))
    escapes: dict[Value, list[Escape]] = {}
    large_sums: set[Node] = set()
    constants = LostConstants(subject.first, runner)
    #: Each feed, with what the outputs and the harmed values should hold.
    trials: list[tuple[Feed, Data]] = []
    for feed in subject.samples:
        search = Search(runner, subject.second_inputs(feed), partial(unconverted, subject.first))
        for escape in (*search.escapes, *constants.escapes(search)):
            escapes.setdefault(escape.value, []).append(escape)
        obstacles |= search.obstacles
        large_sums.update(node for node in runner.nodes if _inner_sum(node, search) > LARGEST)
        watched = [*subject.second.main.outputs, *(escape.harm[0] for escape in search.escapes if escape.harm)]
        trials.append((feed, {value: search.data[value] for value in watched if value in search.data}))
    groups = sorted(
        escapes.values(), key=lambda group: (group[0].node.position, group[0].value.raw_producer is not None)
    )
    kept = {node for group in groups if any(e.harm for e in group) for escape in group for node in escape.widened}
    relative = CLOSE if tolerance is None else tolerance
    is_cured = is_verified = bool(kept) and not any(map(is_random, runner.nodes))
    restored = constants.restored_by(kept)
    for feed, wanted in trials if is_cured else ():
        run = Arithmetic(runner, subject.second_inputs(feed) | restored)
        run.run(kept)
        agrees = _agrees_with_first(subject, runtime, feed, run, relative)
        is_verified &= agrees
        is_cured &= agrees or all(
            value in run.data and not wrong_elements(want, run.narrow(value)).size for value, want in wanted.items()
        )
    return OverflowSurvey(
        overflows=tuple(_overflow(group) for group in groups if not _is_harmless(group)),
        clamped=tuple(group[0].value.name for group in groups if _is_harmless(group)),
        large_sums=_labels(large_sums),
        keep_in_float32=_labels(kept),
        is_cured=is_cured,
        is_verified=is_verified,
        tolerance=relative,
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


def _is_harmless(group: list[Escape]) -> bool:
    """Return True for an underflow, a clamped constant or an absorbed infinity that made no value wrong."""
    absorbers = {node.proto.op_type for escape in group for node in escape.absorbers}
    is_excusable = group[0].is_underflow or group[0].stored is not None or (bool(absorbers) and absorbers <= _CLAMPS)
    return is_excusable and not any(escape.harm for escape in group)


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
        stored=first.stored,
    )


def _agrees_with_first(subject: Subject, runtime: Runtime, feed: Feed, run: Arithmetic, relative: float) -> bool:
    """Return True if a run of the second model has all the outputs that the first one gives in onnxruntime."""
    outputs = subject.first.main.outputs
    pairs = counterparts(outputs, subject.second.main.outputs)
    try:
        wanted = runtime.call(execute.run, runtime.programs.whole(subject.first, outputs), feed)
    except RunError:
        return False

    def agrees(value: Value, want: Any) -> bool:
        got = run.narrow(pairs[value]) if pairs[value] in run.data else stored_array(pairs[value])
        if form(want) and form(want) == form(got):
            want, got = (each.astype(np.result_type(want, got)) for each in (want, got))
        return got is not None and compare(value.name, want, got, relative).agrees

    return all(value in pairs and agrees(value, want) for value, want in zip(outputs, wanted))
