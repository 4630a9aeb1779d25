"""Serialises a model in the format that a file's suffix names.

ONNX text cannot express every field, so it is parsed again to verify that nothing was lost.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from google.protobuf.message import Message
from onnx import ModelProto, TensorProto, parser, serialization

from workbench.errors import WorkbenchError
from workbench.graph.data.tensors import Tensor

#: A tensor's data may be in any of these.
DATA_FIELDS = {"raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data", "string_data"}


def format_of(target: Path) -> str:
    return serialization.registry.get_format_from_file_extension(target.suffix.lower()) or "protobuf"


def serialised(proto: ModelProto, target: Path) -> bytes:
    form = format_of(target)
    try:
        data: bytes = serialization.registry.get(form).serialize_proto(proto)
        lost = _lost(proto, parser.parse_model(data.decode())) if form == "onnxtxt" else ""
    except (parser.ParseError, RuntimeError, TypeError, ValueError):
        if form == "protobuf":
            raise
        lost = "some of its data"
    if lost:
        raise WorkbenchError(
            f"As {target.suffix} the model would lose {lost}, so {target} is not written. Save it as .onnx instead."
        )
    return data


def _lost(given: Any, read: Any, path: str = "") -> str:
    """Return the path of the first field that differs after the round trip, or "" if none does."""
    if not isinstance(given, Message):
        # NaN is not equal to itself.
        return "" if given == read or repr(given) == repr(read) else path
    if given == read:
        return ""
    stored = isinstance(given, TensorProto) and given.data_location != TensorProto.EXTERNAL
    if isinstance(given, TensorProto) and stored and Tensor(given).identity != Tensor(read).identity:
        return f"the data of {given.name!r}" if given.name else path
    for field, value in given.ListFields():
        if stored and field.name in DATA_FIELDS:
            continue
        place, other = f"{path}.{field.name}" if path else field.name, getattr(read, field.name)
        ours, theirs = (value, other) if hasattr(value, "extend") else ([value], [other])
        if len(ours) != len(theirs):
            return place
        if lost := next(filter(None, (_lost(a, b, place) for a, b in zip(ours, theirs))), ""):
            return lost
    return ""
