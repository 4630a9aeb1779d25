"""Wraps a function from a ModelProto to a ModelProto as a pass whose result is one checked step."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace

from onnx import ModelProto, NodeProto, ValueInfoProto

from workbench.compare.interfaces import interface_changes
from workbench.compare.operator_counts import count_operators, exchange
from workbench.compare.pairing import Pairing
from workbench.compare.regions import changed_regions, correspondence
from workbench.errors import ModelError, RuleError
from workbench.graph.data.facts import Fact, constant_fact
from workbench.graph.from_proto import read_node
from workbench.graph.io.load import load
from workbench.graph.io.save import to_proto
from workbench.graph.metadata.references import quantisation_annotations
from workbench.graph.model import Model
from workbench.graph.nodes import Initializer, Node, Value
from workbench.graph.patch import Patch
from workbench.graph.to_proto import write_node
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Context, Pass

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


def _patch(model: Model, result: Model) -> Patch | None:
    """The patch that turns the model into the result, name for name; None where they are the same."""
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


class _Function(Pass):
    whole_model = True

    def __init__(self, function: Callable[[ModelProto], ModelProto | None], name: str) -> None:
        super().__init__(function, False, name)
        self.doc = f"Apply {name} to the whole model, as one step."
        self._patches: weakref.WeakSet[Patch] = weakref.WeakSet()

    def _result(self, model: Model) -> Model:
        given = to_proto(model)
        answer = self.function(given)
        if answer is not None and not isinstance(answer, ModelProto):
            raise RuleError(f"it returned {type(answer).__name__}, and must return an onnx.ModelProto")
        try:
            return load(given if answer is None else answer)
        except ModelError as error:
            raise RuleError(f"its result is not a valid model: {error}") from None

    def look(self, node: Node | None, context: Context) -> Finding | None:
        model = context.model
        # Most tools change their own result again, so the function is applied only once, or a run would never end.
        if any(patch in self._patches for patch in model.patches):
            return None
        with self.blamed(None):
            result = self._result(model)
            texts = [c.text for c in interface_changes(model, result) if c.breaking or c.of_default]
            # Only a constant can be kept without the tool's help.
            lost = (v for v in _lost_values(model, result) if not (v.initializer and v.is_constant))
            texts += [f"{value.name!r} is gone, which an annotation or a training graph needs" for value in lost]
            if texts:
                blockers = (Blocker(Kind.GUARD, None, "the same inputs and outputs", f"that {text}") for text in texts)
                return Finding(self.name, None, (), blockers=tuple(blockers))
            patch = _patch(model, result)
        if patch is None:
            return None
        self._patches.add(patch)
        note = (
            exchange(count_operators(patch.deleted), count_operators(patch.created))
            or "the same operators, written differently"
        )
        nodes = tuple(old for old in patch.deleted if old.op != "Constant")
        return Finding(
            self.name, None, nodes, Proposal(self.name, None, nodes, patch, False, note=note, state=model.state)
        )


def from_function(function: Callable[[ModelProto], ModelProto | None], name: str | None = None) -> Pass:
    """Make a pass of a function that optimises a whole model, such as `onnxslim.slim`.

    The function gets a copy, and returns a model or changes the copy. Its result is one step, which is drawn, checked
    and undone like any other. It is blocked where the result has other inputs or outputs.
    """
    if not callable(function):
        raise RuleError(
            f"Expected a function that takes and returns an onnx.ModelProto, not {type(function).__name__}."
        )
    own = getattr(getattr(function, "func", function), "__name__", "")
    return _Function(function, name or (own if own.isidentifier() else "function"))
