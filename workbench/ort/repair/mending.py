"""Searches for a respelling of a model that onnxruntime's optimizer breaks, such that it no longer does."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence

from onnx import ValueInfoProto

from workbench.graph.edit import Edit
from workbench.graph.metadata import declarations, overrides
from workbench.ort.repair.candidates import candidates
from workbench.ort.repair.node_rewrites import copy_result
from workbench.ort.repair.respellings import Plan, Respelling
from workbench.rules.protocol import Context
from workbench.rules.visit import Answer, Draft, Visitor, visit_model

#: Where halving the places of a respelling does not help, up to this many are tried without each one.
_ONE_BY_ONE = 12


@visit_model()
def forget_shapes(context: Context) -> Answer:
    """Remove the declared types and shapes of inner values, which onnxruntime trusts even where they are wrong."""
    model, edit = context.model, Edit(context.model)
    names = [info.name for info in declarations.declared(model.main, "value_info") if info.HasField("type")]
    if not names:
        return None
    overrides.declare(edit.header, model.main, "value_info", [ValueInfoProto(name=name) for name in names])
    return Draft(edit, f"remove the declared shapes of {len(names)} values")


_FORGETTING = Respelling(forget_shapes, "the declared shapes of inner values are removed", True)
_SEPARATING = Respelling(
    Visitor(copy_result, (), True, "separate"), "a copy stands between the nodes that it would merge"
)


def mending_plans() -> Iterator[Plan]:
    """Yield what may keep the optimizer from breaking a model. A copy costs time, so that comes last."""
    known = candidates()
    for respelling in (*known.tidying, _FORGETTING):
        yield {respelling: None}
    yield dict.fromkeys(known.tidying)
    for respelling in (*known.node_rewrites, _SEPARATING):
        yield {respelling: None}


def fewest(roles: Sequence[Hashable], suffice: Callable[[Sequence[Hashable]], bool]) -> list[Hashable]:
    """Return a small part of these roles that suffices, as all of them do."""
    kept, pieces = list(roles), 2
    while kept[1:] and pieces <= min(len(kept), _ONE_BY_ONE):
        cuts = [len(kept) * index // pieces for index in range(pieces + 1)]
        rests = (kept[:start] + kept[end:] for start, end in itertools.pairwise(cuts))
        if smaller := next(filter(suffice, rests), None):
            kept, pieces = smaller, max(pieces - 1, 2)
        else:
            pieces = len(kept) + 1 if pieces == len(kept) else min(2 * pieces, len(kept))
    return kept
