"""Lists every respelling that the repair tries."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from workbench.ort.repair.declare_shapes import annotate_shapes
from workbench.ort.repair.limited_pass import Respelling
from workbench.ort.repair.node_rewrites import node_rewrites
from workbench.ort.repair.pattern_rewrites import formulas
from workbench.ort.unfused import TIDYING
from workbench.passes import catalogue


@dataclass(frozen=True)
class Candidates:
    """The respellings, with those that make the plainest explanation first."""

    node_rewrites: tuple[Respelling, ...]
    formulas: tuple[Respelling, ...]
    tidying: tuple[Respelling, ...]
    annotation: Respelling


@functools.cache
def candidates() -> Candidates:
    tidying = (Respelling(owner, TIDYING[owner.name], True) for owner in catalogue.resolve(list(TIDYING)))
    annotation = Respelling(annotate_shapes, "the shapes of inner values are declared")
    return Candidates(tuple(node_rewrites()), tuple(formulas()), tuple(tidying), annotation)
