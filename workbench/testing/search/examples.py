"""Makes sketches of an author's examples. From a large model it cuts out the nodes of a site."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import AttributeProto, helper

from workbench.check.feeds.maker import FeedMaker
from workbench.check.feeds.sizing import size_lookup, sizes_in
from workbench.check.feeds.variations import Feed
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import NATIVE
from workbench.graph.data.facts import Fact
from workbench.graph.inference.infer import declared_fact
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.graph.to_proto import write_node
from workbench.rules.protocol import Target
from workbench.testing.search.fitting import note_facts
from workbench.testing.search.sketch import Leaf, Line, Misfit, Sketch


@dataclass(frozen=True)
class Example:
    model: Model
    target: Target
    feeds: Sequence[Feed] = ()

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        """Small sizes for the dynamic axes: those of the feeds, or else some that the graph's constraints allow."""
        maker = FeedMaker(self.model, self.feeds)
        return sizes_in(maker.inputs, next(maker.candidates()[0]))


def whole_sketch(example: Example) -> Sketch:
    return _sketch(example, example.model.main.ordered(), example.model.main.outputs)


def site_sketch(example: Example, nodes: Iterable[Node]) -> Sketch:
    """Return these nodes under short names, with inputs in the place of all else."""
    # Sizes that are computed at run time cannot be fed at random, so the nodes that compute them come along.
    for node in (todo := list(dict.fromkeys(nodes))):
        computed = (value.producer for value in node.reads if value.fact.content and not value.is_constant)
        todo += [producer for producer in computed if producer and producer not in todo]
    inside = set(todo)
    ordered = sorted((node for node in inside if node.op != "Constant"), key=lambda node: node.order)
    outputs = [v for node in ordered for v in node.results if v.is_output or not inside.issuperset(v.readers)]
    sketch = _sketch(example, ordered, outputs)
    return sketch if any(node.bodies for node in ordered) else _with_short_names(sketch)


def _with_short_names(sketch: Sketch) -> Sketch:
    names, counts = {"": ""}, Counter[str]()
    stems = [(name, "x" if leaf.data is None else "c") for name, leaf in sketch.leaves.items()]
    stems += [(name, line.op.rpartition(".")[2].lower()) for line in sketch.lines for name in line.outputs if name]
    for name, stem in stems:
        counts[stem] += 1
        names[name] = f"{stem}{counts[stem] if counts[stem] > 1 else ''}"
    for line in sketch.lines:
        line.inputs, line.outputs = [names[name] for name in line.inputs], [names[name] for name in line.outputs]
    sketch.leaves = {names[name]: leaf for name, leaf in sketch.leaves.items()}
    sketch.declared = {names[name]: fact for name, fact in sketch.declared.items()}
    sketch.outputs = [names[name] for name in sketch.outputs]
    return sketch


def _sketch(example: Example, nodes: Sequence[Node], outputs: Iterable[Value]) -> Sketch:
    """Raises Misfit where an input is not a tensor of a known rank and of a type that numpy has."""
    sketch = Sketch(example.model.opset, target=example.target, functions=tuple(example.model.proto.functions))
    for node in nodes:
        if node.op == "Constant":
            continue
        for value in node.reads:
            if value.name not in sketch.leaves and not sketch.producer(value.name):
                sketch.leaves[value.name] = _leaf(value, example.sizes)
        sketch.lines.append(_line(node))
        note_facts(sketch.lines[-1], sketch)
    for value in outputs:
        fact = value.fact if value.shape is not None else declared_fact(value)
        sketch.outputs.append(value.name)
        sketch.declared[value.name] = Fact(fact.element, fact.shape)
    return sketch


def _line(node: Node) -> Line:
    attributes = dict(node.attributes)
    for attribute in write_node(node, type(node.proto)()).attribute if node.bodies else ():
        if attribute.type == AttributeProto.GRAPH:
            attributes[attribute.name] = helper.get_attribute_value(attribute)
    return Line(node.op, *node.wiring, attributes)


def _leaf(value: Value, chosen: Mapping[str, int]) -> Leaf:
    tensor = value.initializer.tensor if value.initializer else value.fact.tensor
    if value.element not in NATIVE or (tensor is None and value.shape is None):
        raise Misfit
    if tensor is not None:
        return Leaf(tensor.element, tensor.shape, tensor.array, value.is_input)
    shape = value.shape or ()
    names = tuple("" if isinstance(size, int) else size.text if size.text.isidentifier() else "N" for size in shape)
    return Leaf(value.element, tuple(sizes.evaluate(size, size_lookup(chosen, 2)) for size in shape), axes=names)
