"""Reads the feeds that the user gives, in any of their forms, and makes sure that they fit the model's inputs."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError
from onnx import OptionalProto, SequenceProto, TensorProto, TypeProto, numpy_helper

from workbench.check.feeds.variations import Feed
from workbench.errors import FeedError
from workbench.graph.data.dtypes import FLOATS, element_type, numpy_type, type_name
from workbench.graph.data.facts import show
from workbench.graph.data.sizes import clash
from workbench.graph.io.files import expanded
from workbench.graph.model import Model
from workbench.graph.nodes import Value
from workbench.worker.programs import fed_name

_One: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]
FeedSource: TypeAlias = _One | Sequence[_One]
#: The names in a folder of ONNX test data.
_DATA_SET, _INPUT_FILE = r"test_data_set_(\d+)", r"input_(\d+)\.pb"


def read_feeds(source: FeedSource | None, model: Model) -> list[Feed]:
    """Read feeds from a dict, an .npz file, test_data_set folders, or a list of those. Inputs may be left out."""
    return [] if source is None else [_fitted(feed, model) for feed in _read(source, model)]


def feed_files(source: FeedSource | None) -> Iterator[Path]:
    """Yield the files that hold these feeds, which `read_feeds` must have accepted."""
    if isinstance(source, list | tuple):
        for item in source:
            yield from feed_files(item)
    elif isinstance(source, str | os.PathLike):
        path = expanded(source).resolve()
        if path.is_dir():
            for folder in (path, *_numbered(path, _DATA_SET)):
                yield from _numbered(folder, _INPUT_FILE)
        else:
            yield path


def _read(source: FeedSource, model: Model) -> Iterator[Mapping[str, Any]]:
    if isinstance(source, Mapping):
        yield source
    elif isinstance(source, str | os.PathLike):
        path = expanded(source)
        try:
            yield from _read_folder(path, model) if path.is_dir() else [_read_npz(path)]
        except OSError as error:
            raise FeedError(f"Cannot read {path}: {error.strerror or error}.") from None
    elif isinstance(source, list | tuple):
        for item in source:
            yield from _read(item, model)
    else:
        raise FeedError(
            f"Feeds are a dict of input names and arrays, a path, or a list of those, not {type(source).__name__}."
        )


def _read_npz(path: Path) -> Feed:
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise FeedError(f"{path} is no .npz file. Write one with numpy.savez(path, input_name=array).")
            file.seek(0)
            return dict(np.load(file, allow_pickle=False))
    except (ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        if "pickle" in str(error):
            raise FeedError(f"{path} holds pickled objects, which are never loaded. Save plain arrays.") from None
        raise FeedError(f"{path} is damaged: {error}.") from None


def _numbered(folder: Path, pattern: str) -> list[Path]:
    found = ((re.fullmatch(pattern, path.name), path) for path in folder.iterdir())
    return [path for _, path in sorted((int(match[1]), path) for match, path in found if match)]


def _read_folder(folder: Path, model: Model) -> Iterator[Feed]:
    required = [value for value in model.main.inputs if value.initializer is None]
    for subfolder in _numbered(folder, _DATA_SET) or [folder]:
        files = _numbered(subfolder, _INPUT_FILE)
        if not files or len(files) > len(model.main.inputs):
            raise FeedError(f"{subfolder} has {len(files)} input_N.pb files, and the model has {len(required)} inputs.")
        inputs = required if len(files) <= len(required) else model.main.inputs
        yield dict(_read_proto(path, value, model) for path, value in zip(files, inputs))


def _read_proto(path: Path, value: Value, model: Model) -> tuple[str, Any]:
    kind = TypeProto.FromString(value.fact.container or b"").WhichOneof("value")
    try:
        if kind == "sequence_type":
            return value.name, numpy_helper.to_list(SequenceProto.FromString(path.read_bytes()))
        if kind == "optional_type":
            return value.name, numpy_helper.to_optional(OptionalProto.FromString(path.read_bytes()))
        tensor = TensorProto.FromString(path.read_bytes())
        if tensor.data_location == TensorProto.EXTERNAL:
            raise ValueError("it refers to another file")
        named = any(tensor.name == other.name for other in model.main.inputs)
        return tensor.name if named else value.name, numpy_helper.to_array(tensor)
    except (OSError, DecodeError, ValueError, TypeError, KeyError) as error:
        raise FeedError(f"{path} holds no tensor: {error}.") from None


def _fitted(feed: Mapping[str, Any], model: Model) -> Feed:
    inputs = {value.name: value for value in model.main.inputs}
    for name in feed:
        if name not in inputs:
            raise FeedError(
                f"The model has no input {name!r}. Its inputs are: {', '.join(list(inputs)[:20]) or 'none'}."
            )
    return {name: _fitted_array(data, inputs[name]) for name, data in feed.items()}


def _fitted_array(data: Any, value: Value) -> Any:
    if not value.element:
        return data
    if value.element == TensorProto.BFLOAT16 and getattr(data, "dtype", None) == np.dtype("V2"):
        # That is what an .npz file makes of bfloat16.
        data = data.view(numpy_type(value.element))
    try:
        array = np.array(data)
        element = element_type(array.dtype)
    except (ValueError, TypeError, KeyError):
        raise FeedError(f"The feed for {value.name!r} is no array of {type_name(value.element)}.") from None
    # Python's own numbers have no dtype, so they take that of the input.
    plain = not hasattr(data, "dtype") and (
        array.dtype.kind in "iub" or (element in FLOATS and value.element in FLOATS)
    )
    widened = (value.element, element) == (TensorProto.BFLOAT16, TensorProto.FLOAT)
    if element != value.element and not plain and not widened:
        raise FeedError(
            f"The feed for {value.name!r} is {type_name(element)}, and the input is {type_name(value.element)}. "
            "Convert it with astype."
        )
    if clash(value.shape, array.shape):
        raise FeedError(
            f"The feed for {value.name!r} has shape {show(array.shape)}, and the input has {show(value.shape)}."
        )
    return array.astype(numpy_type(value.element), copy=False)


def contradicted_axes(feeds: Sequence[Feed], model: Model) -> set[str]:
    """Return the axis names that have several sizes within one feed. Passes must not take those axes for equal."""
    found = set()
    for feed in feeds:
        sizes: dict[str, int] = {}
        for info in model.header.graph.input:
            for dim, size in zip(info.type.tensor_type.shape.dim, getattr(feed.get(info.name), "shape", ())):
                if dim.dim_param and sizes.setdefault(dim.dim_param, size) != size:
                    found.add(dim.dim_param)
    return found


def fits(data: Any, value: Value) -> bool:
    """Return True unless the data has a shape that the input does not take, as after its shape was fixed."""
    return not (isinstance(data, np.ndarray) and value.element and clash(value.shape, data.shape))


def ready_to_run(feed: Feed, model: Model) -> Feed:
    """Return the part of a given feed that fits the model's inputs as they are now, in the worker's form."""
    result = {}
    for value in model.main.inputs:
        if value.name in feed and fits(data := feed[value.name], value):
            widened = np.asarray(data, np.float32) if value.element == TensorProto.BFLOAT16 else data
            result[fed_name(value.name, value.element)] = widened
    return result
