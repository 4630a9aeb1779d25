"""Cuts some nodes out of a model, as a small model that runs alone on the inputs that they really get."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from onnx import FunctionProto, ModelProto, NodeProto, TypeProto

from workbench.errors import StaleError, WorkbenchError
from workbench.graph.data.dtypes import element_type
from workbench.graph.data.facts import Fact, to_type
from workbench.graph.from_proto import nested_protos
from workbench.graph.io.files import replacing, require_regular_file, target_of
from workbench.graph.io.formats import serialised
from workbench.graph.nodes import Node, Value
from workbench.graph.to_proto import write_node
from workbench.rules.findings import Proposal
from workbench.session.activations import activations
from workbench.session.engine import Engine
from workbench.session.explain.explanation import Site
from workbench.session.sources import Sources, refuse_overwriting
from workbench.words import count

#: A site, a proposal, or nodes. A node may be given by its name, or by that of an output.
Piece: TypeAlias = Site | Proposal | str | Node | Sequence[str | Node]
#: The comment in the .npz file of an extract, by which a later extract knows that it may replace the file.
_MARK = b"feeds of a workbench extract"


@dataclass(frozen=True, eq=False, repr=False)
class Extract:
    """A piece of a model, and the data that its inputs hold when the whole model runs on the first feed."""

    model: ModelProto
    feeds: dict[str, Any]
    _sources: Sources = field(default_factory=dict)

    @staticmethod
    def feeds_path(path: str | os.PathLike[str]) -> Path:
        return target_of(path).with_suffix(".npz")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, and beside it the feeds, as an .npz file of the same name.

        It never replaces a file that the session was opened on, a journal, or an .npz file that is not an extract's.
        """
        self._save(path, replace_feeds=False)

    def _save(self, path: str | os.PathLike[str], replace_feeds: bool) -> None:
        target, beside = target_of(path), self.feeds_path(path)
        require_regular_file(target)
        if beside == target:
            raise WorkbenchError(f"{target} is where the feeds go. Give the model a name that ends in .onnx.")
        for each in (target, beside):
            refuse_overwriting(each, self._sources)
        if beside.is_file() and not replace_feeds and not _is_of_an_extract(beside):
            raise WorkbenchError(f"The feeds would replace {beside}, which no extract wrote. Choose another name.")
        for name, data in self.feeds.items():
            if not isinstance(data, np.ndarray):
                raise WorkbenchError(f"The input {name!r} is no tensor, so an .npz file cannot hold it. Add its node.")
        with replacing(target) as model_file, replacing(beside) as file, zipfile.ZipFile(file, "w") as archive:
            model_file.write(serialised(self.model, target))
            archive.comment = _MARK
            # numpy.savez takes the names as keywords, and so refuses an input that is called "file".
            for name, data in self.feeds.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, _storable(data), allow_pickle=False)

    def __repr__(self) -> str:
        graph = self.model.graph
        sizes = count(len(graph.node), "node"), count(len(graph.input), "input"), count(len(graph.output), "output")
        return f"<Extract: {', '.join(sizes)}>"


def save_replacing(piece: Extract, path: str | os.PathLike[str]) -> None:
    """Save an extract after the user has agreed to replace the .npz file beside it."""
    piece._save(path, replace_feeds=True)


def _is_of_an_extract(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == _MARK
    except (OSError, zipfile.BadZipFile):
        return False


def _storable(data: Any) -> Any:
    """Return an array in a type that an .npz file can hold: strings as text, and bfloat16 as float32."""
    return data.astype(str) if data.dtype == object else data.astype(np.float32) if data.dtype.kind == "V" else data


def nodes_of(engine: Engine, piece: Piece) -> list[Node]:
    """Return the nodes of the current graph that a piece stands for."""
    if isinstance(piece, Site):
        finding = engine.explainer.now(piece).finding
        return [*finding.nodes, *(blocker.at for blocker in finding.blockers if blocker.at)]
    if isinstance(piece, Proposal):
        return list(engine.current(piece).nodes)
    given = [piece] if isinstance(piece, str | Node) else piece
    if not isinstance(given, list | tuple | set) or not all(isinstance(each, str | Node) for each in given):
        raise WorkbenchError(f"Expected a site, a proposal or the names of nodes, not {type(piece).__name__}.")
    return [_node(engine, each) for each in given]


def _node(engine: Engine, given: str | Node) -> Node:
    if isinstance(given, str):
        node = engine.explainer.node_named(given)
        if node is None:
            raise StaleError(f"A step has removed {given!r}. `explain(at={given!r})` says which.")
        return node
    node = engine.model.nodes.get(given.id)
    if node is None or node.memo is not given.memo:
        raise StaleError(f"{given.label!r} is no longer in the graph, or belongs to another session.")
    return node


def _outermost(node: Node) -> Node:
    """A body's values cannot be read from outside, so a node inside one comes with the If, Loop or Scan around it."""
    return _outermost(node.graph.owner) if node.graph.owner else node


def extract(engine: Engine, chosen: Sequence[Node]) -> Extract:
    nodes = sorted({_outermost(node) for node in chosen if node.op != "Constant"}, key=lambda node: node.position)
    if not nodes:
        raise WorkbenchError("There is nothing to extract: this is about the model as a whole, or only its constants.")
    inside, made = set(nodes), {value for node in nodes for value in node.results}
    read = list(dict.fromkeys(value for node in nodes for value in node.reads if value not in made))
    inputs = [value for value in read if not value.is_constant]
    outputs = [
        value
        for node in nodes
        for value in node.results
        if value.exits or not value.raw_readers or any(_outermost(r) not in inside for r in value.raw_readers.values())
    ]
    data = dict(zip([*inputs, *outputs], activations(engine, [*inputs, *outputs])))

    header = engine.model.header
    model = ModelProto(ir_version=max(header.ir_version, 4), opset_import=header.opset_import)
    graph = model.graph
    graph.name = "extract"
    for node in nodes:
        write_node(node, graph.node.add())
    for value in read:
        if tensor := value.raw_fact.tensor:
            graph.initializer.append(tensor.inline())
            graph.initializer[-1].name = value.name
    for values, declared in ((inputs, graph.input), (outputs, graph.output)):
        for value in values:
            declared.add(name=value.name, type=_type(value, data[value]))
    model.functions.extend(_called(graph.node, header.functions))
    return Extract(model, {value.name: data[value] for value in inputs}, engine.sources)


def _type(value: Value, data: Any) -> TypeProto:
    """Declare what inference knows, so that passes see what they saw in the model. The data gives the rest."""
    fact = value.raw_fact
    if fact.container or not isinstance(data, np.ndarray):
        return to_type(fact)
    declared = to_type(Fact(fact.element or element_type(data.dtype), fact.shape))
    if fact.shape is None:
        declared.tensor_type.shape.SetInParent()
        for _ in data.shape:
            declared.tensor_type.shape.dim.add()
    return declared


def _called(nodes: Sequence[NodeProto], functions: Sequence[FunctionProto]) -> list[FunctionProto]:
    """Return the functions that these nodes call, directly or not."""
    wanted, todo = set[tuple[str, str]](), [nodes]
    for protos in todo:
        calls = {(node.domain, node.op_type) for node in nested_protos(protos)} - wanted
        wanted |= calls
        todo += [function.node for function in functions if (function.domain, function.name) in calls]
    return [function for function in functions if (function.domain, function.name) in wanted]
