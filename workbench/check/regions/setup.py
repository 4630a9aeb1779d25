"""Sets up the trial of a region: its two sides as programs, and the data for their inputs."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from onnx import TensorProto

from workbench.check import flow
from workbench.check.allowances import allowances_for, region_tolerance, too_narrow
from workbench.check.captured import FEEDABLE, Activations, key_of
from workbench.check.comparer.pair import Pair
from workbench.check.feeds.inputs import describe
from workbench.check.feeds.limits import tested_for_nan, thresholds
from workbench.check.feeds.samples import sample
from workbench.check.feeds.sizing import size_lookup, wished_sizes
from workbench.check.regions.sides import Side, Sides
from workbench.check.regions.tables import changed_tables
from workbench.check.regions.trial import Source, Trial
from workbench.errors import FeedError
from workbench.graph import operators
from workbench.graph.data.dtypes import FLOATS
from workbench.graph.data.facts import Fact
from workbench.graph.nodes import Node, Value
from workbench.worker.execute import Program
from workbench.worker.programs import fed_name

#: Operators whose second operand may trap, or must stay in a range.
_RESTRICTED = ("BitShift", "Div", "Mod", "Pow")
#: Operators that take any numbers as their first input. Their other inputs may be axes, sizes or indices.
_TAKING_DATA_FIRST = operators.REDUCTIONS | flow.MOVING | flow.MEASURING | set(_RESTRICTED)
_TAKING_DATA_FIRST |= {"ArgMax", "ArgMin", "CumSum", "Pad", "TopK", "Trilu"}
#: Operators that take any numbers as each of their inputs.
_TAKING_DATA = (operators.ELEMENTWISE | {"Concat", "Einsum", "MatMul"}).difference(_RESTRICTED)
#: The usual variations get past thresholds up to this one.
_NEAR = 30
#: At most this many thresholds get probes of their own.
_MOST_THRESHOLDS = 6
#: Operators that add their third and later inputs to the data.
_BIASED = ("BatchNormalization", "Conv", "ConvTranspose", "Gemm", "InstanceNormalization", "LayerNormalization")
#: The batch size and the other sizes of each made-up sample.
_MADE_UP = ((2, 7), (3, 5))
#: Reading all rows of a table may take this many runs of a single node.
_SWEPT_NODES = 20_000

#: Asks for made-up inputs. It has one or two samples for each input whose data the caller chooses.
MadeUp: TypeAlias = Mapping[Value, Sequence[Any]]


def trial_of(
    sides: Sides, activations: Activations, relative: float | None = None, made_up: MadeUp | None = None
) -> tuple[Trial, dict[Hashable, int]]:
    """Return the trial, and the element type of each activation that it will leave.

    The inputs are the real activations, unless the worker lacks those or `made_up` is given. Raises FeedError where
    there are neither.
    """
    old, new = sides.old, sides.new
    theirs = {value: sides.counterparts.get(value, value) for value in new.variables}
    variables = list(dict.fromkeys([*old.variables, *theirs.values()]))
    real = made_up is None and activations.have(variables)
    data = {v: key_of(v, v.raw_producer) for v in variables} if real else _made_up(variables, made_up or {})
    facts = {value: _fed_fact(value, activations.kept[data[value]] if real else 0) for value in variables}
    old_nodes = [inner for node in old.nodes for inner in node.walk()]
    allowances = allowances_for(old_nodes, old.outputs)

    # Neutral names let the regions of all layers share one compiled program. Bodies and nudges need the real ones.
    own_names = bool(allowances.flips) or any(node.bodies for node in (*old.nodes, *new.nodes))
    shared = {value: value.name if own_names else f"i{index}" for index, value in enumerate(variables)}
    new_shared = {value: value.name if own_names else shared[ours] for value, ours in theirs.items()}
    old_names, new_names = _names(old, shared, own_names), _names(new, new_shared, own_names)
    running = set(new.nodes) if real else set()
    created = {value: node for node in sides.created if node in running for value in node.results}
    relative = region_tolerance(old.nodes) if relative is None else relative
    exposed = dict.fromkeys([*created, *too_narrow(new.nodes, relative)])
    results = [*new.outputs, *(value for value in exposed if value not in new.outputs)]
    result_facts = [value.raw_fact for value in old.outputs]
    result_facts += [sides.facts.get(value, Fact()) for value in results[len(result_facts) :]]

    def program(side: Side, names: Mapping[Value, str], outputs: Sequence[Value]) -> Program:
        inputs = {v: fact if fact.tensor else facts[theirs.get(v, v)] for v, fact in side.inputs.items()}
        typed = list(zip(outputs, result_facts))
        return activations.runtime.programs.part(side.header, side.nodes, names, inputs, typed, own_names)

    before, after = program(old, old_names, old.outputs), program(new, new_names, results)
    if after.obstacle:
        raise FeedError(f"the new nodes cannot be run: {after.obstacle}")
    varied = _varied(sides, theirs, facts)
    sources = tuple(_source(value, shared[value], data[value], value in varied) for value in variables)
    biases = {value for node in old.nodes if node.op in _BIASED for value in node.operands[2:]}
    fed = ((fed_name(new_shared[v], v.element), fed_name(shared[ours], ours.element)) for v, ours in theirs.items())
    pair = Pair(
        before,
        after,
        allowances.outputs,
        relative,
        renamed={new_name: old_name for new_name, old_name in fed if new_name != old_name},
        nudged=allowances.nudged(before, {inner.op for node in new.nodes for inner in node.walk()}),
        may_be_random=allowances.may_be_random,
        jumps=allowances.jumps,
        scaled=tuple(source.name for source in sources if source.varied),
        biases=tuple(name for value, name in old_names.items() if value in biases),
    )
    on_both = {value: name for value, name in old_names.items() if value not in shared or value in theirs.values()}
    tested = {theirs.get(value, value) for side in (old, new) for value in tested_for_nan(side.nodes)}
    keep = tuple(key_of(value, created[value]) if value in created else None for value in results)
    trial = Trial(
        pair,
        sources,
        runs=len(activations.feeds) if real else _runs(made_up or {}),
        keep=keep,
        tables=tuple(changed_tables(old, new, on_both, pair.relative)),
        sweeps=max(_SWEPT_NODES // (len(old_nodes) or 1), 1),
        branches=any(node.op == "If" for node in old_nodes),
        far_thresholds=_far_thresholds(sides) if varied else (),
        tested=tuple(source.name for value, source in zip(variables, sources) if source.varied and value in tested),
    )
    elements = (sides.facts.get(value, value.raw_fact).element for value in results)
    return trial, {key: element for key, element in zip(keep, elements) if key is not None}


def _names(side: Side, variables: Mapping[Value, str], own_names: bool) -> dict[Value, str]:
    return {v: variables.get(v) or (v.name if own_names else f"c{index}") for index, v in enumerate(side.inputs)}


def _fed_fact(value: Value, captured_element: int) -> Fact:
    fact = value.raw_fact if value.raw_fact.element else value.raw_fact._replace(element=captured_element)
    if fact.element not in FEEDABLE and not fact.container:
        raise FeedError(f"onnxruntime cannot be fed {value.name!r}, which is {fact}")
    return fact


def _made_up(variables: Sequence[Value], given: MadeUp) -> dict[Value, Any]:
    variables = [value for value in variables if value not in given]
    for value in variables:
        if value.rank is None and not value.fact.container and value.raw_producer:
            raise FeedError(f"{value.name!r} has no known shape, and no run of the model gave its data")
    inputs = [describe(value) for value in variables]
    lookups = [size_lookup(wished_sizes(inputs, batch, length, spread=0), length) for batch, length in _MADE_UP]
    data = {value: list(samples) for value, samples in given.items()} | {
        value: [sample(described, size_of, number) for number, size_of in enumerate(lookups)]
        for value, described in zip(variables, inputs)
    }
    return {value: [each[run % len(each)] for run in range(_runs(given))] for value, each in data.items()}


def _runs(given: MadeUp) -> int:
    return max([len(_MADE_UP), *map(len, given.values())])


def _source(value: Value, name: str, data: Any, varied: bool) -> Source:
    shape = None if value.shape is None else tuple(size if isinstance(size, int) else None for size in value.shape)
    is_flag = value.element == TensorProto.BOOL and not value.raw_fact.content
    return Source(fed_name(name, value.element), value.name, data, varied, is_flag, shape)


def _far_thresholds(sides: Sides) -> tuple[float, ...]:
    def of(side: Side) -> set[float]:
        return set(thresholds(side.nodes, lambda v: side.inputs.get(v) or sides.facts.get(v) or v.raw_fact))

    far = (number for number in of(sides.old) ^ of(sides.new) if abs(number) > _NEAR)
    return tuple(sorted(far, key=lambda number: (abs(number), number))[:_MOST_THRESHOLDS])


def _varied(sides: Sides, theirs: Mapping[Value, Value], facts: Mapping[Value, Fact]) -> set[Value]:
    """Return the inputs that may be given other data: floats, and integers and booleans that are only data."""
    nodes: list[Node] = [*sides.old.nodes, *sides.new.nodes]
    read = [value for node in nodes if node.op not in flow.MEASURING for value in node.reads]
    as_data = {theirs.get(value, value) for value in (*read, *sides.old.outputs, *sides.new.outputs)} - sides.held
    floats = {value for value, fact in facts.items() if fact.element in FLOATS}
    restricted: set[Value] = set()
    for node in reversed(nodes):
        if node.op not in flow.MEASURING and not restricted.isdisjoint(node.results):
            restricted.update(node.reads)
        elif node.op not in _TAKING_DATA:
            restricted.update(node.operands[1:] if node.op in _TAKING_DATA_FIRST else node.reads)
    restricted = {theirs.get(value, value) for value in restricted}
    return (floats | {value for value, fact in facts.items() if not fact.content and value not in restricted}) & as_data
