"""Finds the sites that the workbench's own patterns recognise and that onnxruntime's optimizer leaves unfused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench import display
from workbench.graph.model import Model
from workbench.graph.nodes import Node
from workbench.ort.unusual_spellings import UnusualSpellings
from workbench.passes import catalogue
from workbench.rules.blockers import Kind
from workbench.rules.findings import Finding
from workbench.rules.protocol import Pass
from workbench.rules.rewrite import Rule
from workbench.session.agenda import Agenda
from workbench.session.engine import Engine
from workbench.session.history import Decision
from workbench.session.stepper import NOT_CHECKED

#: The first opset with a standard Attention operator.
ATTENTION_OPSET = 23

#: Each pattern's key operator, which every fusion of the pattern removes.
KEY_OPERATORS = {
    "gelu_tanh": "Tanh",
    "gelu_erf": "Erf",
    "layer_norm": "Sqrt",
    "rms_norm": "Sqrt",
    "swish": "Sigmoid",
    "attention": "Softmax",
    "conv_bn": "BatchNormalization",
}
_BY_VALUES = "its spelling is unusual: it was recognised by its results, which agree with the pattern on sampled inputs"
#: The passes that clear away what exporters leave in and around a pattern, and what each brings about.
TIDYING = {
    "inline_functions": "local functions are inlined",
    "dead_code": "unused nodes are removed",
    "reshape_target": "Reshape's target is a constant",
    "fold_shapes": "sizes that are known are constants",
    "fold_constants": "constant expressions are folded",
    "remove_identity": "Identity and Dropout are removed",
    "remove_cast": "Casts that change nothing are removed",
    "merge_casts": "lossless Casts are merged",
    "remove_no_op": "nodes that change nothing are removed",
    "merge_duplicates": "equal nodes are merged",
    "sum_to_add": "Sum is written as Add",
}
#: Blockers that prevent our own replacement although the site does match the pattern.
_INCIDENTAL = (Kind.OPSET, Kind.ESCAPES, Kind.DTYPE)
#: Passes that take more steps than this for each node are assumed to undo each other.
_STEPS_PER_NODE = 4


@dataclass(frozen=True, eq=False, repr=False)
class Unfused(display.Shown):
    #: The name of the shipped rule for it, or "quantised" for a quantised operator that is left in float.
    pattern: str
    #: The label of the site's key operator, or else of its anchor.
    at: str
    nodes: tuple[Node, ...]
    #: What stands in the way, where that is known.
    cause: str = ""
    #: For attention: whether this onnxruntime loads the opset that has a standard operator for it.
    has_operator: bool = True

    def __repr__(self) -> str:
        return f"<Unfused {self.pattern} at {self.at}>"


def apply_unchecked(engine: Engine, passes: Sequence[Pass]) -> bool:
    """Accept all proposals of these passes without checks, and return True if they come to an end.

    Call it inside `History.temporary_steps`.
    """
    history = engine.history
    agenda = Agenda(history, engine.runtime, passes)
    for _ in range(_STEPS_PER_NODE * len(engine.model.nodes) + 16):
        if (proposal := agenda.next()) is None:
            return True
        history.record(Decision.ACCEPT, proposal, True, NOT_CHECKED)
    return False


def unfused(engine: Engine, optimised: Model, unusual: UnusualSpellings) -> tuple[Unfused, ...]:
    """Return the sites of the session's model that remain in onnxruntime's optimised model."""
    model, left = engine.model, optimised.nodes.values()
    names = {(node.op, name) for node in left for name in (node.label, *(value.name for value in node.results))}
    original_ids = set(model.nodes)

    def remains(node: Node) -> bool:
        if node.id not in original_ids:
            # It comes out of a local function, so onnxruntime has a name of its own for it.
            return len(optimised.by_op[node.op]) >= len(model.by_op[node.op])
        return (node.op, node.label) in names or (node.op, node.output.name) in names

    sites: dict[Node, Unfused] = {}
    matches: list[Finding] = []
    rules = [owner for owner in catalogue.resolve(list(KEY_OPERATORS)) if isinstance(owner, Rule)]
    with engine.history.temporary_steps():
        apply_unchecked(engine, catalogue.resolve(list(TIDYING)))
        context = engine.agenda.context
        for owner in rules:
            for node in model.ordered():
                finding = owner.look(node, context) if node.op in (owner.ops or ()) else None
                if not finding or not finding.near or any(b.kind not in _INCIDENTAL for b in finding.blockers):
                    continue
                matches.append(finding)
                mark = next((n for n in finding.nodes if n.op == KEY_OPERATORS[owner.name]), node)
                # Where onnxruntime lacks a kernel it expands an operator, which is not a fusion either.
                if remains(mark) or 2 * sum(map(remains, finding.nodes)) > len(finding.nodes):
                    sites.setdefault(mark, Unfused(owner.name, mark.label, finding.nodes))
        for site in unusual.find(rules, matches, list(filter(remains, model.ordered()))):
            nodes = site.finding.nodes
            if sum(map(remains, nodes)) > 1:
                # It takes the place of a smaller pattern inside it.
                sites = {mark: inner for mark, inner in sites.items() if mark not in nodes}
                sites[nodes[-1]] = Unfused(site.pass_name, nodes[-1].label, nodes, _BY_VALUES)
    return tuple(sites.values())
