"""Says what the searches have established about a pass that has no site, and what they could not look for."""

from __future__ import annotations

from workbench.graph.nodes import Node
from workbench.rules.protocol import Pass
from workbench.rules.rewrite import Rule
from workbench.session.explain.hidden.lookahead import Lookahead
from workbench.session.explain.spellings.recognition import Recognised, Recogniser
from workbench.words import count, listed


def absence(owner: Pass, at: Node | None, recogniser: Recogniser, found: Recognised, ahead: Lookahead | None) -> str:
    """Return the words that follow the pass's name."""
    place = f"at {at.label}" if at else "in this graph"
    if not isinstance(owner, Rule):
        if ahead and (before := ahead.passes_before(owner)):
            return f"no site {place} yet. In a run it fires after {listed(before[-3:])}"
        return f"it finds no site {place}"
    if not at and (fused := found.fused.get(owner)):
        return f"nothing is left to fuse. {count(fused, 'single node')} already compute{'s' * (fused == 1)} its pattern"
    text, forms = f"nothing {place} looks like its pattern", recogniser.runnable_forms(owner)
    if not forms:
        return f"{text}. This rule is matched by its structure alone, so another spelling may have been missed"
    if untried := found.untried.get(owner):
        return f"{text}. {count(untried, 'region')} could not be run to see whether it is spelled in another way"
    if others := [variable.name for variable in forms[0].inputs[1:]]:
        return f"{text}. Other spellings were searched for only with a constant for {listed(others)}"
    return f"{text}, by its structure or by its results"
