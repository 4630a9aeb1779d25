"""Writes files so that a failure at any moment leaves the old ones whole."""

from __future__ import annotations

import itertools
import mmap
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto, serialization

from workbench.errors import WorkbenchError
from workbench.graph import external
from workbench.graph.model import Model
from workbench.graph.tensors import SMALL, Tensor
from workbench.graph.write import inline, write_model

#: Protobuf cannot hold more than 2 GB. This leaves room for the graph itself.
MAX_INLINE_BYTES = 2**31 - 2**27


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is completely written."""
    target = Path(path).expanduser()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise WorkbenchError(f"Cannot write {target}: {error.strerror or error}. Nothing was overwritten.") from None
    finally:
        if draft.exists():
            draft.unlink()


def _tensors(model: Model) -> list[Tensor]:
    return [item.tensor for graph in model.graphs.values() for item in graph.initializers.values() if item.tensor]


def _too_large(model: Model) -> bool:
    return sum(tensor.nbytes for tensor in _tensors(model)) > MAX_INLINE_BYTES


def to_proto(model: Model) -> ModelProto:
    """The model with its data inside. Past 2 GB, tensors that were loaded from data files still refer to them."""

    def by_reference(tensor: Tensor, into: TensorProto) -> None:
        into.CopyFrom(tensor.proto if tensor.proto is not None else tensor.inline())

    return write_model(model, by_reference if _too_large(model) else inline)


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write the model in the form that the suffix names, with a data file if it had one or needs one.

    The data file takes a name that is not in use, so the model file's replacement is the one moment of change.
    """
    target = Path(path).expanduser()
    form = serialization.registry.get_format_from_file_extension(target.suffix.lower()) or "protobuf"
    all_weights, had_data = _too_large(model), any(tensor.extent for tensor in _tensors(model))
    names = (target.with_name(f"{target.name}{f'.{n}' if n else ''}.data") for n in itertools.count())
    data_path = next(name for name in names if not os.path.lexists(name))
    outdated = _own_data_files(target)
    saved = False
    try:
        with replacing(target) as file:
            with ExitStack() as stack:
                data = stack.enter_context(replacing(data_path)) if all_weights or had_data else None

                def store(tensor: Tensor, into: TensorProto) -> None:
                    weight = tensor.size > SMALL and tensor.element != TensorProto.STRING
                    if data and (tensor.extent or (weight and (all_weights or tensor.proto is None))):
                        _append(tensor, into, data, data_path.name)
                    else:
                        inline(tensor, into)

                proto = write_model(model, store)
            file.write(serialization.registry.get(form).serialize_proto(proto))
        saved = True
    finally:
        if not saved and data_path.is_file():
            data_path.unlink()
    for old in outdated:
        for source in model.folder.files.values():
            if source.path == old.resolve():
                source.hold()
        old.unlink(missing_ok=True)


def _own_data_files(target: Path) -> list[Path]:
    """The data files that are named after the model at `target`, and that it alone refers to."""
    if not target.is_file():
        return []
    own = re.compile(re.escape(target.name) + r"(\.\d+)?\.data")
    named = [path for path in target.parent.iterdir() if own.fullmatch(path.name) and _mentions(target, path.name)]
    # A copy of the model file, such as a backup, still names the original's data.
    others = (
        [path for path in target.parent.iterdir() if path != target and _may_be_copy(path, target)] if named else []
    )
    return [path for path in named if not any(_mentions(other, path.name) for other in others)]


def _may_be_copy(path: Path, model: Path) -> bool:
    return path.is_file() and path.suffix != ".data" and (model.suffix in path.suffixes or model.stem in path.name)


def _mentions(path: Path, name: str) -> bool:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(os.fsencode(name)) >= 0
    except (OSError, ValueError):
        return False


def _append(tensor: Tensor, into: TensorProto, file: BinaryIO, location: str) -> None:
    if tensor.extent and tensor.proto is not None:
        into.CopyFrom(tensor.proto)
        into.ClearField("external_data")
    else:
        into.data_type, into.dims[:] = tensor.element, tensor.shape
    data = tensor.data()
    external.refer(into, location, external.append(file, data), len(data))
