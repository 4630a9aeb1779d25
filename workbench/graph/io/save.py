"""Saves a model and its data file, without overwriting or deleting data that another model uses."""

from __future__ import annotations

import contextlib
import itertools
import json
import mmap
import os
import re
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto

from workbench.errors import WorkbenchError
from workbench.graph.data import external
from workbench.graph.data.tensors import SMALL, Tensor
from workbench.graph.inline_data import must_stay_inline
from workbench.graph.io import wire
from workbench.graph.io.files import replacing, require_regular_file, target_of
from workbench.graph.io.formats import DATA_FIELDS, format_of, serialised
from workbench.graph.model import Model
from workbench.graph.nodes import Initializer
from workbench.graph.to_proto import copy_except, inline, write_model

#: Protobuf cannot hold more than 2 GB. This leaves room for the graph itself.
MAX_INLINE_BYTES = 2**31 - 2**27


def _initializers(model: Model) -> list[Initializer]:
    return [item for graph in model.graphs.values() for item in graph.initializers.values()]


def _too_large(model: Model) -> bool:
    return sum(item.tensor.nbytes for item in _initializers(model) if item.tensor) > MAX_INLINE_BYTES


def to_proto(model: Model) -> ModelProto:
    """The model with its data inside. Past 2 GB, tensors that were loaded from data files still refer to them."""

    def by_reference(tensor: Tensor, into: TensorProto) -> None:
        into.CopyFrom(tensor.proto if tensor.proto is not None else tensor.inline())

    return write_model(model, by_reference if _too_large(model) else inline)


def refuse_overwriting_weights(model: Model, path: str | os.PathLike[str]) -> None:
    """Refuse to overwrite a data file that the model was loaded from."""
    target = target_of(path)
    resolved = target.resolve()
    if any(file.path == resolved and file.unchanged for file in model.folder.files.values()):
        raise WorkbenchError(f"{target} holds the model's weights, and is not overwritten. Choose another name.")


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write the model in the form that the suffix names, with a data file if it had one or needs one.

    The data file gets an unused name, so the save takes effect atomically when the model file is replaced.
    """
    target = target_of(path)
    all_weights = _too_large(model)
    data_path = None
    on_disk = (item.value for item in _initializers(model) if item.tensor and item.tensor.extent)
    if all_weights or not all(map(must_stay_inline, on_disk)):
        require_regular_file(target)
        names = (target.with_name(f"{target.name}{f'.{n}' if n else ''}.data") for n in itertools.count())
        data_path = next(name for name in names if not os.path.lexists(name))
    outdated = _own_data_files(target, model)
    saved = False
    try:
        with replacing(target) as file:
            if data_path is None and format_of(target) == "protobuf":
                file.writelines(wire.pieces(model))
            else:
                proto = _with_data_file(model, data_path, target, all_weights) if data_path else write_model(model)
                file.write(serialised(proto, target))
        saved = True
    finally:
        if not saved and data_path and data_path.is_file():
            data_path.unlink()
    for old in outdated:
        for source in model.folder.files.values():
            if source.path == old.resolve():
                source.hold()
        # Windows does not remove a file that is mapped. The new model is whole without that, and has other data.
        with contextlib.suppress(PermissionError):
            old.unlink(missing_ok=True)


def _with_data_file(model: Model, data_path: Path, target: Path, all_weights: bool) -> ModelProto:
    """Write the data file, and return the model that refers to it.

    The file gets the tensors that were loaded from data files and the weights that steps made, or every weight if
    `all_weights` is set.
    """
    made = {item.tensor for item in _initializers(model) if not item.is_loaded}
    with replacing(data_path, mode_of=target) as data:

        def store(tensor: Tensor, into: TensorProto) -> None:
            weight = tensor.size > SMALL and tensor.element != TensorProto.STRING
            if tensor.extent or (weight and (all_weights or tensor in made)):
                _append(tensor, into, data, data_path.name)
            else:
                inline(tensor, into)

        return write_model(model, store)


def _own_data_files(target: Path, model: Model) -> list[Path]:
    """The data files that are named after the model at `target`, and that it alone refers to."""
    if not target.is_file():
        return []
    own = re.compile(re.escape(target.name) + r"(\.\d+)?\.data")
    folder = list(target.parent.iterdir())
    named = [path for path in folder if own.fullmatch(path.name) and _mentions(target, path.name)]
    # A copy of the model file, such as a backup, still names the original's data.
    copies = [path for path in folder if path.suffix != ".data" and _may_be_copy(path, target)]
    others = [path for path in (*copies, model.folder.model_path) if path and not _same_entry(path, target)]
    return [path for path in named if not any(_mentions(other, path.name) for other in others)]


def _may_be_copy(path: Path, model: Path) -> bool:
    return model.suffix in path.suffixes or model.stem in path.name


def _same_entry(a: Path, b: Path) -> bool:
    return a.name == b.name and a.parent.resolve() == b.parent.resolve()


def _mentions(path: Path, name: str) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return any(content.find(text) >= 0 for text in {os.fsencode(name), json.dumps(name)[1:-1].encode()})
    except (OSError, ValueError):
        return False


def _append(tensor: Tensor, into: TensorProto, file: BinaryIO, location: str) -> None:
    if tensor.proto is not None:
        copy_except(tensor.proto, into, "external_data", *DATA_FIELDS)
    else:
        into.data_type, into.dims[:] = tensor.element, tensor.shape
    data = tensor.data()
    external.refer(into, location, external.append(file, data), len(data))
