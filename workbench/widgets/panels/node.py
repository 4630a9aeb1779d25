"""Shows one node in the Inspector: its attributes, inputs, readers and numbers, and where it came from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from workbench.graph.data.tensors import Tensor
from workbench.graph.nodes import Node, Value
from workbench.ort.profiling.measuring import known_costs
from workbench.render.labels import INLINE, attribute_text, input_name, literal
from workbench.render.markup import Child, tag
from workbench.render.pictures.heat import cost_text
from workbench.render.pictures.scopes import size
from workbench.session.history import Step
from workbench.widgets.lineage import ancestry
from workbench.widgets.panels.controls import button, cut, link, node_link, pairs
from workbench.widgets.panels.values import numbers, readers, value_and_producer, value_line
from workbench.widgets.view import View
from workbench.words import clip, count

_LISTED, _WITH_NUMBERS = 12, 3


def _attribute(view: View, node: Node, name: str) -> Child:
    found = node.attributes[name]
    items = found.array.reshape(-1).tolist() if isinstance(found, Tensor) and found.size > INLINE else found
    if isinstance(items, list | tuple) and len(items) > INLINE:
        return tag("code.wb-elements", cut(view, f"attribute {node.id} {name}", items, 16, lambda x: [literal(x), " "]))
    return tag("code", attribute_text(node, name))


def _provenance(view: View, node: Node, nodes: Sequence[Node], steps: Sequence[Step]) -> Child:
    if not steps:
        return node.id in node.origins and tag("p.wb-faint", "This node is from the original model.")

    def step_line(step: Step) -> Child:
        shown = link(f"{step.number} {step.pass_name}", "review", step.number, title="Show this step")
        return tag("div", shown, " · ", link("rule", "inspect_rule", step.number, title=f"Show {step.pass_name}"))

    olds = cut(view, f"came from {node.id}", nodes, _LISTED, lambda old: tag("div", node_link(old)))
    return pairs("Came from", [("steps", cut(view, f"steps {node.id}", steps, 6, step_line)), ("nodes", olds)])


def _inputs(view: View, node: Node) -> Child:
    def row(given: tuple[int, Value]) -> Child:
        return [tag("dt", input_name(node, given[0])), tag("dd", value_and_producer(given[1], node.operands[:64]))]

    given = [(index, value) for index, value in enumerate(node.inputs) if value]
    return bool(given) and [
        tag("h4", "Inputs"),
        tag("dl.wb-stacked", cut(view, f"inputs {node.id}", given, _LISTED, row)),
    ]


def _outputs(view: View, node: Node) -> Child:
    def section(value: Value) -> Child:
        index = node.results.index(value)
        rows = [("value", value_line(value, node.results[:64])), ("readers", readers(view, value))]
        return [pairs("Output", rows), index < _WITH_NUMBERS and numbers(view, value, f"output {index}")]

    return cut(view, f"outputs {node.id}", node.results, _WITH_NUMBERS, section)


def _weights(view: View, node: Node) -> Child:
    tensors = ((index, value, value.raw_fact.tensor) for index, value in enumerate(node.inputs) if value)
    weights = [(index, value) for index, value, tensor in tensors if tensor and tensor.size > INLINE]
    return [
        [tag("h4", f"Weight {clip(input_name(node, index), 20)}"), numbers(view, value, f"weight {place}")]
        for place, (index, value) in enumerate(weights[:_WITH_NUMBERS])
    ]


def _costs(view: View, node: Node) -> Child:
    amounts = ((costs, costs.of([node])) for costs in known_costs(view.engine).values())
    return pairs("Cost", ((c.measure.noun, cost_text(c, amount)) for c, amount in amounts if amount is not None))


def node_details(view: View, node: Node) -> Iterator[Child]:
    current = view.engine.model.nodes.get(node.id)
    node = current if current and current.memo is node.memo else node
    nodes, steps = ancestry(node, view.engine.history.steps)
    rule = bool(steps) and link("Show the rule", "inspect_rule", steps[0].number)
    yield tag("h4.wb-heading", tag("span.wb-op", node.proto.op_type), rule)
    yield tag("p", tag("code", node.label), node.proto.domain and tag("span.wb-faint", f" of {node.proto.domain}"))
    if node.alive:
        bodies = (
            [button(f"Open {name}", "show_body", node.id, n), count(size(body.nodes.values()), "node")]
            for n, (name, body) in enumerate(zip(node.body_names, node.bodies))
        )
        here = (("Why not here?", "ask_node"), ("Show in graph", "show_node"), ("Extract…", "export_node"))
        yield tag("div.wb-group.wb-small", (button(label, name, node.id) for label, name in here))
        yield (tag("div.wb-group.wb-small.wb-faint", body) for body in bodies)
    else:
        yield tag("p.wb-faint", "This node is not in the current graph.")
    yield node.alive and _costs(view, node)
    yield pairs("Attributes", ((name, _attribute(view, node, name)) for name in node.attributes))
    yield _inputs(view, node)
    if node.alive:
        yield [_outputs(view, node), _weights(view, node)]
    yield _provenance(view, node, nodes, steps)
