"""Corrects declared types and shapes that contradict the graph."""

from __future__ import annotations

from workbench import words
from workbench.graph.edit import Edit
from workbench.graph.metadata import declarations
from workbench.graph.metadata.overrides import declare
from workbench.rules.protocol import Context
from workbench.rules.visit import Answer, Draft, visit_model


@visit_model()
def stale_declarations(context: Context) -> Answer:
    """Take back declared types and shapes that contradict what the graph computes.

    Converters and editors often leave them behind, and onnxruntime then refuses the model or optimises it wrongly. No
    node changes, and a declaration stays wherever inference knows nothing against it. A model on which any other step
    was made is saved without such declarations too. It is a visitor because it changes declarations and no node.
    """
    edit, names = Edit(context.model), list[str]()
    for graph in context.model.graphs.values():
        for field in declarations.FIELDS:
            if corrected := declarations.corrections(graph, field):
                declare(edit.header, graph, field, corrected)
                names += [repr(info.name) for info in corrected]
    return Draft(edit, f"correct the stale declaration of {words.some(list(dict.fromkeys(names)))}") if names else None
