"""Measures the time of each node with onnxruntime's profiler, and charges it to the nodes as they were loaded."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnx import TensorProto

from workbench.check.feeds.variations import Feed
from workbench.compare.operator_counts import count_operators, listed
from workbench.graph.io.load import load
from workbench.graph.model import Model
from workbench.graph.nodes import Graph, Node
from workbench.ort import optimizer, timers
from workbench.ort.experiments import Experiments
from workbench.ort.profiling.ancestors import Ancestors
from workbench.ort.profiling.kernels import Insertion, Origin, computes_in_float32, namesake, tag, trace
from workbench.ort.profiling.records import Inserted, NodeTime
from workbench.ort.timers import Event

_SECONDS = 0.4


@dataclass(frozen=True)
class NodeTimes:
    #: Slowest first.
    nodes: tuple[NodeTime, ...]
    inserted: tuple[Inserted, ...]
    #: The seconds of the model's current nodes, by id.
    current: Mapping[int, float]


def time_nodes(experiments: Experiments, model: Model, feed: Feed) -> NodeTimes:
    files, runtime = experiments.files, experiments.runtime
    path, result = str(files.put(model, tag)), files.fresh_path()
    runs = runtime.call(timers.profile_nodes, path, experiments.settings, feed, str(result), _SECONDS, model.node_count)
    optimised = load(result)
    return charged(model, optimised, kernel_seconds(optimised, runs), runtime.call(optimizer.float16_kernels))


def kernel_seconds(optimised: Model, runs: Sequence[Sequence[Event]]) -> dict[Node, float]:
    """Return the seconds of each kernel that ran. It is the lower quartile, since a busy machine only adds time."""
    totals = [Counter[Node]() for _ in runs]
    for total, events in zip(totals, runs):
        for kernel, microseconds in _matched(events, [optimised.main], None):
            total[kernel] += microseconds
    ran = dict.fromkeys(kernel for total in totals for kernel in total)
    return {kernel: sorted(total[kernel] for total in totals)[len(runs) // 4] / 1e6 for kernel in ran}


def _matched(events: Iterable[Event], graphs: Sequence[Graph], owner: Node | None) -> Iterator[tuple[Node, int]]:
    """Yield the kernel and the time of each event. Where the kernel is in doubt, the time stays with the If or Loop."""
    kernels: defaultdict[tuple[str, str], list[Node]] = defaultdict(list)
    for kernel in (kernel for graph in graphs for kernel in graph.ordered()):
        kernels[kernel.proto.name, kernel.proto.op_type].append(kernel)
    alike: defaultdict[tuple[str, str], defaultdict[int, list[Event]]] = defaultdict(lambda: defaultdict(list))
    for event in events:
        alike[event.name, event.op][event.index].append(event)
    for key, by_index in alike.items():
        # Kernels without a name are told apart by their order, which in the saved graph is that in which they run.
        candidates = kernels[key]
        is_sure = len(candidates) == len(by_index) and len({kernel.graph for kernel in candidates}) == 1
        for place, repeats in enumerate(by_index.values()):
            if found := candidates[place] if is_sure else owner:
                yield found, sum(event.microseconds for event in repeats)
                if inner := [each for event in repeats for each in event.inner]:
                    yield from _matched(inner, found.bodies if is_sure else (), found)


def charged(model: Model, optimised: Model, seconds: Mapping[Node, float], has_float16: Collection[str]) -> NodeTimes:
    """Charge the seconds of kernels to the model's nodes. `has_float16` names the operators with such a kernel."""
    origins, ancestors = trace(model, optimised), Ancestors(model)
    ran = {kernel: origin for kernel, origin in origins.items() if kernel in seconds}
    current: defaultdict[int, float] = defaultdict(float)
    groups: defaultdict[Node, list[Node]] = defaultdict(list)
    for kernel, origin in ran.items():
        if main := origin.main:
            current[main.id] += seconds[kernel]
            groups[namesake(main.proto.op_type, ancestors.nodes([main])) or main].append(kernel)

    def entry(node: Node, kernels: Sequence[Node]) -> NodeTime:
        computed = ancestors.nodes(each for kernel in kernels for each in ran[kernel].nodes)
        return NodeTime(
            node.label,
            node.proto.op_type,
            sum(seconds[kernel] for kernel in kernels),
            tuple(kernel.proto.op_type for kernel in kernels),
            tuple(each.label for each in computed if each.op != "Constant"),
            max(filter(None, (ran[kernel].main for kernel in kernels)), key=lambda main: current[main.id]).id,
        )

    nodes = sorted((entry(node, kernels) for node, kernels in groups.items()), key=lambda each: -each.seconds)
    return NodeTimes(tuple(nodes), tuple(_inserted(ran, seconds, has_float16)), dict(current))


def _inserted(
    origins: Mapping[Node, Origin], seconds: Mapping[Node, float], has_float16: Collection[str]
) -> Iterator[Inserted]:
    for kind in Insertion:
        if kernels := [kernel for kernel, origin in origins.items() if origin.insertion is kind]:
            reason = _why_casts(origins, has_float16) if kind is Insertion.CAST else _why_reorders(origins, kernels)
            operators = dict(count_operators(kernels).most_common())
            yield Inserted(kind, operators, sum(seconds[kernel] for kernel in kernels), reason)


def _why_casts(origins: Mapping[Node, Origin], has_float16: Collection[str]) -> str:
    def is_float16(node: Node) -> bool:
        return any(value.raw_fact.element == TensorProto.FLOAT16 for value in (*node.operands, *node.results))

    between = (k for k, origin in origins.items() if computes_in_float32(k) and any(map(is_float16, origin.nodes)))
    lacking = count_operators(kernel for kernel in between if kernel.proto.op_type not in has_float16)
    return "to compute float16 nodes in float32" + (f": it has no float16 kernel for {listed(lacking)}" * bool(lacking))


def _why_reorders(origins: Mapping[Node, Origin], kernels: Sequence[Node]) -> str:
    served = dict.fromkeys(filter(None, (origins[kernel].main for kernel in kernels)))
    return "to change the layout of data" + (f" beside {listed(count_operators(served))}" * bool(served))
