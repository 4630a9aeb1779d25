"""The conditions that every patch of a shipped pass must meet, whatever the pass itself has tested.

A user's own pass is not held to them: it fires where its author says, and the check shows what comes of that.
"""

from __future__ import annotations

from workbench.graph.model import Model
from workbench.graph.nodes import Node
from workbench.graph.patch import Patch
from workbench.rules.blockers import Blocker, collect_blockers
from workbench.rules.growth import growth_blocker
from workbench.rules.rounding import rounding_blocker
from workbench.rules.wrong_declarations import declaration_blocker, stale_output_blocker


def patch_blockers(model: Model, patch: Patch, at: Node | None, changes_rounding: bool) -> list[Blocker]:
    """Return the blockers that come from the patch's effect on the rest of the model."""
    return collect_blockers(
        rounding_blocker(patch) if changes_rounding else None,
        stale_output_blocker(patch, at) or declaration_blocker(model, patch, at),
        growth_blocker(model, patch, at),
    )
