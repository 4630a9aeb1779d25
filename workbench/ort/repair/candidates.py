"""Lists every respelling that the repair tries."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from workbench.ort.repair.declare_shapes import annotate_shapes
from workbench.ort.repair.node_rewrites import node_rewrites, output_copy
from workbench.ort.repair.pattern_rewrites import formulas
from workbench.ort.repair.respellings import Respelling
from workbench.ort.unfused import TIDYING
from workbench.passes import catalogue

_HEAD_MOVES = {
    "unflatten_batch": "K is transposed without merging its batch and heads",
    "merge_transposes": "Transposes in a row are merged",
}


@dataclass(frozen=True)
class Candidates:
    """The respellings, with those that make the plainest explanation first."""

    node_rewrites: tuple[Respelling, ...]
    formulas: tuple[Respelling, ...]
    tidying: tuple[Respelling, ...]
    annotation: Respelling
    #: What brings the nodes around an attention block into the shape of the textbook's.
    around_attention: tuple[Respelling, ...]
    output_copy: Respelling


@functools.cache
def candidates() -> Candidates:
    tidying = (Respelling(owner, TIDYING[owner.name], True) for owner in catalogue.resolve(list(TIDYING)))
    annotation = Respelling(annotate_shapes, "the shapes of inner values are declared")
    small = tuple(node_rewrites())
    around = [Respelling(owner, _HEAD_MOVES[owner.name], True) for owner in catalogue.resolve(list(_HEAD_MOVES))]
    around += [respelling for respelling in small if respelling.owner.name == "bias_second"]
    return Candidates(small, tuple(formulas()), tuple(tidying), annotation, tuple(around), output_copy())
