"""Writes a model to temporary files for onnxruntime's optimizer, which must see the weights as constants."""

from __future__ import annotations

import itertools
import tempfile
import weakref
from collections.abc import Callable, Hashable
from pathlib import Path

from onnx import GraphProto, TensorProto

from workbench.graph.data import external
from workbench.graph.data.dtypes import NATIVE
from workbench.graph.data.tensors import Tensor
from workbench.graph.model import Model
from workbench.graph.nodes import Graph
from workbench.graph.to_proto import inline, write_model
from workbench.worker.client import Runtime
from workbench.worker.programs import name_apart, temporary_space

#: A tensor with more elements than this goes to the data file. `write_model` keeps those that must be inline.
_INLINE = 1024


def obstacle_to_running(model: Model) -> str:
    """Return why the model cannot be run as it is, or "".

    The check adds Casts around bfloat16 inputs and outputs, but here those would change what the optimizer does.
    """
    if any(value.element == TensorProto.BFLOAT16 for value in (*model.main.inputs, *model.main.outputs)):
        return "onnxruntime cannot be fed bfloat16, or give it, through numpy"
    return ""


def _name_by_label(graph: Graph, proto: GraphProto) -> None:
    labels = {node.output.name: node.label for node in graph.nodes.values() if node.results}
    for node in proto.node:
        node.name = node.name or next((labels[name] for name in node.output if name in labels), "")
    name_apart(proto)


class ModelFiles:
    """A temporary folder of model files that share one data file, to which each weight is written once."""

    def __init__(self, runtime: Runtime) -> None:
        # This lies inside the session's temporary folder, which the worker removes if this process is killed.
        with temporary_space():
            self._folder = tempfile.TemporaryDirectory(dir=runtime.programs.folder, ignore_cleanup_errors=True)
        self.close = weakref.finalize(self, self._folder.cleanup)
        self.folder = Path(self._folder.name)
        self._offsets: dict[Hashable, int] = {}
        self._numbers = itertools.count()

    def fresh_path(self) -> Path:
        return self.folder / f"{next(self._numbers)}.onnx"

    def put(self, model: Model, rename: Callable[[Graph, GraphProto], None] = _name_by_label) -> Path:
        """Write the current model. `rename` gives its nodes the names by which they are found in the result."""
        path = self.fresh_path()
        with temporary_space():
            proto = write_model(model, self._store)
            rename(model.main, proto.graph)
            path.write_bytes(proto.SerializeToString())
        return path

    def _store(self, tensor: Tensor, into: TensorProto) -> None:
        if tensor.size <= _INLINE or tensor.element not in NATIVE:
            inline(tensor, into)
            return
        # Each experiment folds the same constants anew, so those are keyed by their data.
        key = tensor if tensor.proto is not None else tensor.identity
        if key not in self._offsets:
            with (self.folder / "weights").open("ab") as file:
                self._offsets[key] = external.append(file, tensor.checked_data())
        into.data_type, into.dims[:] = tensor.element, tensor.shape
        external.refer(into, "weights", self._offsets[key], tensor.nbytes)
