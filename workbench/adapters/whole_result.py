"""Turns what a function made of a model into one patch, or into the blockers that rule that out."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from onnx import ModelProto, NodeProto, ValueInfoProto

from workbench.compare.interfaces import interface_changes
from workbench.compare.pairing import Pairing
from workbench.compare.regions import changed_regions, correspondence
from workbench.errors import RuleError
from workbench.graph.data.facts import Fact, constant_fact
from workbench.graph.from_proto import read_node
from workbench.graph.metadata.references import quantisation_annotations
from workbench.graph.model import Model
from workbench.graph.nodes import Initializer, Node, Value
from workbench.graph.patch import Patch
from workbench.graph.to_proto import write_node
from workbench.rules.blockers import Blocker, Kind

#: A later replacement of a node is placed at that node's position plus an id. This sorts readers after any such id.
_LAST = 10**12


def _fingerprint(node: Node) -> bytes:
    proto = write_node(node, NodeProto())
    # Whether or not an empty domain is written out makes no difference.
    proto.domain = proto.domain
    return proto.SerializeToString(deterministic=True)


def _header(model: Model, result: Model) -> ModelProto:
    """Return a header with the result's opsets, functions and declared types, and the model's own inputs."""
    header = ModelProto(
        ir_version=max(model.header.ir_version, result.header.ir_version),
        opset_import=result.header.opset_import,
        functions=result.header.functions,
    )
    header.graph.input.extend(model.header.graph.input)
    loaded, wanted = ({info.name: info for info in each.proto.graph.value_info} for each in (model, result))
    header.graph.value_info.extend(info for name, info in wanted.items() if loaded.get(name) != info)
    header.graph.value_info.extend(ValueInfoProto(name=name) for name in loaded if name not in wanted)
    header.graph.node.extend(model.header.graph.node)
    header.graph.output.extend(model.header.graph.output)
    # Most tools know nothing of annotations, so those that the result lacks are kept.
    own, theirs = quantisation_annotations(model.main), result.proto.graph.quantization_annotation
    header.graph.quantization_annotation.extend(model.header.graph.quantization_annotation)
    header.graph.quantization_annotation.extend(note for note in theirs if note not in own)
    return header


def _lost_values(model: Model, result: Model) -> list[Value]:
    """Return the values that annotations or training graphs need, and that the result no longer defines."""
    return [value for value in model.main.needed if result.main.find(value.name) is None]


def _nodes(model: Model, result: Model, ids: Iterator[int]) -> tuple[list[Node], list[Node]]:
    """Return the node records to remove and to add. An unchanged node keeps its id and, if possible, its position."""
    main = model.main
    old = {_fingerprint(node): node for node in main.ordered()}
    removed, added = [], []
    #: The position of each value's producer, and the part of it that stems from a node of the old graph.
    places: dict[Value, tuple[tuple[int, ...], tuple[int, ...]]] = {}
    for theirs in result.main.ordered():
        reads = (places.get(main.slot(value.name), ((), ())) for value in theirs.reads)
        after, stem = max(reads, default=((), ()))
        node = old.pop(_fingerprint(theirs), None)
        if node is not None and node.position > after:
            stem = node.position
        else:
            former = next(filter(None, (main.slot(value.name).raw_producer for value in theirs.results)), None)
            stem = former.position if former and former.position > after else stem or (-1,)
            position = (*stem, _LAST, next(ids))
            if node is not None:
                removed.append(node)
                node = replace(node, position=position)
            else:
                origins = former.origins if former else None
                node = read_node(write_node(theirs, NodeProto()), main, ids, position, main.slot, origins)
            added.append(node)
        places |= dict.fromkeys(node.results, (node.position, stem))
    return sorted([*removed, *old.values()], key=lambda node: node.position), added


def whole_patch(model: Model, result: Model) -> Patch | None:
    """Return the patch that turns the model into the result, name for name, or None where they are the same."""
    main, ids = model.main, itertools.count(model.next_id)
    removed, added = _nodes(model, result, ids)

    def data(item: Initializer | None) -> object:
        return item and (item.tensor.identity if item.tensor else "sparse")

    mine, theirs = main.initializers, result.main.initializers
    # A tool takes the scale of an annotation for unused, since no node reads it.
    spared = set(_lost_values(model, result))
    dropped = [item for name, item in mine.items() if data(item) != data(theirs.get(name)) and item.value not in spared]
    stored = [
        Initializer(main.slot(name), item.tensor, next(ids))
        for name, item in theirs.items()
        if data(item) != data(mine.get(name))
    ]
    if any(item.tensor is None for item in stored):
        raise RuleError("it adds a sparse initializer, which a step cannot do")
    header = _header(model, result)
    if not (removed or added or dropped or stored) and header == model.header:
        return None
    facts: dict[Value, Fact] = {item.value: constant_fact(item.tensor) for item in stored if item.tensor}
    facts |= {value: result.main.values[value.name].raw_fact for node in added for value in node.results}
    # With a header and no claim about single values, the step is checked by a run of the whole model.
    headers, numbers = (model.header, header), (model.next_id, next(ids))
    pairing = Pairing(model, result)
    pairs = correspondence(pairing, changed_regions(pairing))
    return Patch(tuple(removed), tuple(added), tuple(dropped), tuple(stored), headers, numbers, (), facts, pairs)


def interface_blockers(model: Model, result: Model) -> tuple[Blocker, ...]:
    """Return a blocker for each change that the model's callers would notice."""
    texts = [c.text for c in interface_changes(model, result) if c.breaking or c.of_default]
    # Only a constant can be kept without the tool's help.
    lost = (v for v in _lost_values(model, result) if not (v.initializer and v.is_constant))
    texts += [f"{value.name!r} is gone, which an annotation or a training graph needs" for value in lost]
    return tuple(Blocker(Kind.GUARD, None, "the same inputs and outputs", f"that {text}") for text in texts)
