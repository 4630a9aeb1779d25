"""Passes that remove unused nodes and initializers."""

from __future__ import annotations

from workbench.graph.edit import Edit
from workbench.graph.nodes import Node
from workbench.rules.protocol import Context
from workbench.rules.visit import Answer, Draft, visit, visit_model
from workbench.words import count


@visit(exact=True)
def dead_code(node: Node, context: Context) -> Answer:
    """Remove a node whose outputs are unused, together with the nodes and constants that only it needed.

    No output of the model depends on such a node. A value counts as used if it is a graph output or a body reads it. It
    is a visitor because it has no replacement.
    """
    if any(value.uses for value in node.results):
        return None
    edit = Edit(context.model)
    edit.remove(node)
    return Draft(edit)


@visit_model(restless=True)
def unused_initializers(context: Context) -> Answer:
    """Remove the initializers that no node reads. One that is also an input stays, because callers may feed it.

    It is a visitor because it changes no node.
    """
    stored = (item.value for graph in context.model.graphs.values() for item in graph.initializers.values())
    unused = [value for value in stored if not value.uses and not value.is_input]
    edit = Edit(context.model)
    for value in unused:
        edit.drop(value)
    return Draft(edit, f"remove {count(len(unused), 'unused initializer')}") if unused else None
