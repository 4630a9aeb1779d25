"""Every respelling that the repair tries."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from workbench.compare.ort.annotation import annotate_shapes
from workbench.compare.ort.formulas import formulas
from workbench.compare.ort.respellings import Respelling
from workbench.compare.ort.rewordings import rewordings
from workbench.compare.ort.unfused import TIDYING
from workbench.passes import catalogue


@dataclass(frozen=True)
class Repertoire:
    """The respellings, with those that make the plainest explanation first."""

    rewordings: tuple[Respelling, ...]
    formulas: tuple[Respelling, ...]
    tidying: tuple[Respelling, ...]
    annotation: Respelling


@functools.cache
def repertoire() -> Repertoire:
    tidying = (Respelling(owner, TIDYING[owner.name], True) for owner in catalogue.resolve(list(TIDYING)))
    annotation = Respelling(annotate_shapes, "the shapes of inner values are declared")
    return Repertoire(tuple(rewordings()), tuple(formulas()), tuple(tidying), annotation)
