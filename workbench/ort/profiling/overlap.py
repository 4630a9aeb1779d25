"""Finds out how much of a pass's work onnxruntime's optimizer does by itself, when the pass is left out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from workbench.compare.pairing import Pairing
from workbench.graph.model import Model
from workbench.graph.nodes import Node
from workbench.ort.experiments import works_on_data
from workbench.ort.profiling.ancestors import Ancestors
from workbench.ort.profiling.kernels import trace
from workbench.session.history import History

#: For each node that a step removed, the ids of the loaded nodes that it stood for.
Site = Sequence[set[int]]


def sites_by_pass(history: History) -> defaultdict[str, list[Site]]:
    """Return the sites of the steps that left fewer nodes to work on the data."""
    ancestors, sites = Ancestors(history.model), defaultdict[str, list[Site]](list)
    for step in history.steps:
        patch = step.proposal.patch
        removed, made = (list(filter(works_on_data, nodes)) for nodes in (patch.deleted, patch.created))
        if step.applied and not patch.is_global and len(made) < len(removed):
            sites[step.pass_name].append([ancestors.ids([node]) for node in removed])
    return sites


def is_same_graph(a: Model, b: Model) -> bool:
    return a.node_count == b.node_count and not any(Pairing(a, b).changed)


def fused_anyway(sites: Sequence[Site], model: Model, optimised: Model) -> Counter[str]:
    """Count, by operator, the sites that onnxruntime computes in one kernel. In `model` they are still unfused."""
    ancestors = Ancestors(model)
    parts = {k: [ancestors.ids([node]) for node in origin.nodes] for k, origin in trace(model, optimised).items()}
    computing: defaultdict[int, set[Node]] = defaultdict(set)
    for kernel, nodes in parts.items():
        for key in set().union(*nodes):
            computing[key].add(kernel)
    fused = Counter[str]()
    for site in (site for site in sites if site[1:]):
        kernels = [set().union(*(computing[key] for key in node)) for node in site]
        if all(kernels) and len(found := set().union(*kernels)) == 1:
            kernel, whole = found.pop(), set().union(*site)
            # If they are one node already, then another pass has fused them, and not onnxruntime.
            fused[kernel.proto.op_type] += sum(not whole.isdisjoint(node) for node in parts[kernel]) > 1
    return +fused
