"""Builds the two scenes of a proposal: the graph before it and the graph after it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx import ModelProto, helper

from workbench.graph.nodes import Initializer, Node
from workbench.graph.patch import Patch
from workbench.render.pictures.neighbourhood import Wiring, neighbourhood
from workbench.render.pictures.scene import Box, Mark, Scene
from workbench.rules.findings import Proposal
from workbench.words import clip

#: A change to the whole model is shown by at most this many of its nodes.
_SAMPLE = 6


def _is_current(proposal: Proposal) -> bool:
    """Return True if the graph is in its state just before or just after the patch, so its neighbours are right."""
    patch = proposal.patch
    graphs = [node.graph for node in (*patch.removed, *patch.added)]
    graphs += [item.value.graph for item in (*patch.removed_initializers, *patch.added_initializers)]
    return bool(graphs) and any(graphs[0].model.state is state for state in (proposal.state, patch))


def _header_lines(header: ModelProto) -> list[str]:
    return [
        *(f"opset {entry.domain} {entry.version}".replace("  ", " ") for entry in header.opset_import),
        f"IR version {header.ir_version}",
        *(f"function {function.name}" for function in header.functions),
        *(f"input {helper.printable_value_info(info).lstrip('%')}" for info in header.graph.input),
    ]


def _header_box(own: ModelProto, other: ModelProto) -> Box:
    same = set(_header_lines(other))
    lines = [clip(line, 48) for line in _header_lines(own) if line not in same]
    return Box("header", "Model", lines=(*lines[:8], *(["…"] if len(lines) > 8 else [])), mark=Mark.CHANGED)


def _marks(patch: Patch, gone: Mark, matched: Sequence[Node]) -> dict[Node, Mark]:
    """Return a mark for each node that `patch` removes or changes."""
    added = {node.id: node for node in patch.added}
    marks = {node: gone for node in patch.removed if node.id not in added and node.op != "Constant"}
    rewired, ids = [node for node in patch.removed if node.id in added], {node.id for node in matched}
    marks |= {node: Mark.CHANGED for node in rewired if node.id in ids or added[node.id].bare != node.bare}
    return marks


def _side(proposal: Proposal, after: bool, opened: Sequence[str]) -> Scene:
    patch = proposal.patch.inverse() if after else proposal.patch
    gone = Mark.ADDED if after else Mark.REMOVED
    hidden = {node.id for node in (*patch.removed, *patch.added)}
    stored: Sequence[Initializer] = patch.removed_initializers
    wiring = Wiring(patch.removed, stored, hidden, proposal.patch.facts if after else {}, _is_current(proposal))
    marks = _marks(patch, gone, proposal.nodes)
    if patch.header:
        # Show one node of each operator, which says more than the first few nodes would.
        sample = list({node.op: node for node in reversed(marks)}.values())[:_SAMPLE]
        scene = neighbourhood({node: marks[node] for node in sample}, wiring, context=False, opened=opened)
        note = f"and {len(marks) - len(sample):,} more nodes" if len(marks) > len(sample) else ""
        return replace(scene, boxes=(_header_box(*patch.header), *scene.boxes), note=note)

    # A constant gets its own box only if it replaces a computed value, or if nothing but constants changes.
    own = [*(item.value for item in stored), *(v for n in patch.deleted if n.op == "Constant" for v in n.results)]
    claimed = {value for value, _ in patch.equals}
    only_constants = not marks and not _marks(patch.inverse(), gone, ())
    constants = {value: gone for value in own if only_constants or value in claimed}
    # Both sides get the same neighbours, which makes the change easy to spot.
    other = Wiring(patch.added, patch.added_initializers, hidden, {}, wiring.current)
    removed = {node.id: node for node in patch.removed}
    neighbours = [n for node in list(_marks(patch.inverse(), gone, ()))[:20] for n in other.above(node)[:4]]
    neighbours += [n for value, _ in patch.equals[:20] for n in wiring.readers(value)[:4]]
    neighbours += [n for value, _ in patch.equals[:20] if (n := wiring.producer(value)) and n.op != "Constant"]
    beside = [removed.get(node.id, node) for node in neighbours if node.id in removed or node.id not in hidden]
    beside += [node for node in proposal.nodes if node.id not in hidden]
    scene = neighbourhood(marks, wiring, beside=beside, opened=opened, constants=constants)
    return scene if scene.boxes else Scene(note="nothing is left" if after else "no nodes")


def proposal_scenes(proposal: Proposal, opened: Sequence[str] = ()) -> tuple[Scene, Scene]:
    """Return the scenes before and after. If the graph has changed since, values are drawn in place of neighbours."""
    return _side(proposal, False, opened), _side(proposal, True, opened)
