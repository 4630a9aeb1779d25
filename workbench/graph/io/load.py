"""Loads a model from a path, a proto, bytes or text, and recognises files that are often mistaken for a model."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterable
from typing import TypeAlias

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from workbench.errors import ModelError
from workbench.graph.data.external import DataFolder
from workbench.graph.data.tensors import Tensor
from workbench.graph.from_proto import MAX_DEPTH, nested_protos, refuse_references
from workbench.graph.io.files import expanded
from workbench.graph.model import Model
from workbench.graph.operators import opsets, standard

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | ModelProto

OLDEST_OPSET = 7
#: How files start that are often mistaken for a model, and what to tell the user about each.
_OTHER_FORMATS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model. Fetch the model with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html|head|body|\?xml)": "a web page. Download the raw file instead",
    rb"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint. Export the model with torch.onnx.export",
    rb"\x80[\x02-\x05]": "a pickle, such as a PyTorch checkpoint. Export the model with torch.onnx.export",
    rb"(?s)....ORTM": "in onnxruntime's .ort format. Use the .onnx file that it was made from",
    rb"(?s)....TFL3": "a TensorFlow Lite model. Convert it to ONNX first",
    rb"\x89HDF": "an HDF5 file, such as a Keras model. Convert it to ONNX first",
    rb"GGUF": "a GGUF model, not an ONNX one",
    rb'(?s).{4}\0{4}\{"': "a safetensors file, which has weights and no graph",
    rb"\x1f\x8b": "compressed with gzip. Unpack it first",
    rb"(\0\0\xfe\xff|\xff\xfe\0\0)?\0{0,3}([\t-~]\0{1,3}){4}": (
        "text with zero bytes from line 1 on, as in UTF-32 or in UTF-16 without a byte order mark. Save it as UTF-8"
    ),
}


def load(source: ModelSource) -> Model:
    """Load the model at a path, or in a proto, bytes or ONNX text. The caller's object is never changed."""
    path = None
    if isinstance(source, ModelProto):
        proto, name = ModelProto(), "The model"
        proto.CopyFrom(source)
    elif isinstance(source, bytes | bytearray | memoryview):
        name = "The data"
        proto = _parse(bytes(source), name)
    elif isinstance(source, str) and ("=>" in source or "\n" in source or source.startswith('{"')):
        name = "The text"
        proto = _parse(source.encode(errors="surrogatepass"), name)
    elif isinstance(source, str | os.PathLike):
        path = expanded(source)
        name = str(path)
        try:
            proto = _parse(path.read_bytes(), name)
        except OSError as error:
            raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
    else:
        raise ModelError(f"A model is a path, an onnx.ModelProto, bytes or ONNX text, not {type(source).__name__}.")
    _require_model(proto, name)
    folder = DataFolder(path)
    _inline_attributes(proto.graph, folder, initializers=False)
    for function in proto.functions:
        defaults = NodeProto(attribute=function.attribute_proto)
        for node in nested_protos([defaults]):
            refuse_references(node.attribute, f"A default of function {function.name!r}")
        for attributes in (function.attribute_proto, *(node.attribute for node in function.node)):
            _inline_each(attributes, folder, initializers=True)
    for training in proto.training_info:
        for graph in (training.initialization, training.algorithm):
            _inline_attributes(graph, folder, initializers=True)
    return Model(proto, folder)


def _parse(data: bytes, name: str) -> ModelProto:
    if not data or (len(data) < 1024 and data.isspace()):
        raise ModelError(f"{name} is empty.")
    _refuse_other_formats(data, name)
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # A binary model has control bytes among its first fields, and text has none.
    if is_utf16 or not re.search(rb"[\x00-\x08\x0e-\x1f]", data[:4096]):
        text = _decode(data, "utf-16" if is_utf16 else "utf-8-sig", name)
        _refuse_other_formats(text[:256].encode(), name)
        return _parse_text(text, name)
    try:
        return ModelProto.FromString(data)
    except DecodeError:
        raise ModelError(
            f"{name} is not a whole ONNX model: it is truncated, damaged, nested too deeply or another kind of file. "
            "Copy or export it again."
        ) from None


def _refuse_other_formats(data: bytes, name: str) -> None:
    for start, what in _OTHER_FORMATS.items():
        if re.match(start, data[:256]):
            raise ModelError(f"{name} is {what}.")


def _decode(data: bytes, encoding: str, name: str) -> str:
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        lines = re.split(r"\r\n?|\n", error.object[: error.start].decode(encoding))
        raise ModelError(
            f"{name} has the byte 0x{error.object[error.start]:02x} at line {len(lines)}, column {len(lines[-1]) + 1}, "
            f"which is not {encoding.removesuffix('-sig').upper()}. Save the file as UTF-8."
        ) from None


def _parse_text(text: str, name: str) -> ModelProto:
    try:
        if text.lstrip().startswith("{"):
            return json_format.Parse(text, ModelProto())
        if re.match(r"(\s|#.*\n)*\w+\s*[:{]", text):
            return text_format.Parse(text, ModelProto())
        _require_shallow(text, name)
        return onnx.parser.parse_model(text)
    except (
        json_format.ParseError,
        text_format.ParseError,
        onnx.parser.ParseError,
        DecodeError,
        RuntimeError,
        ValueError,
        IndexError,
    ) as error:
        cause = (
            error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else str(error)
        )
        raise ModelError(f"{name} is text, but not an ONNX model: {' '.join(cause.split())[:400]}") from None


def _require_shallow(text: str, name: str) -> None:
    """Refuse text that is nested so deeply that onnx's recursive parser would overflow the stack."""
    depth = 0
    for bracket in re.findall(r"[{}()]", re.sub(r'"(?:\\.|[^"\\])*"|#.*', "", text)):
        depth += 1 if bracket in "{(" else -1
        if depth > 2 * MAX_DEPTH:
            raise ModelError(f"{name} nests bodies more than {MAX_DEPTH} deep, which is the limit.")


def _require_model(proto: ModelProto, name: str) -> None:
    if not proto.HasField("graph") or not proto.ir_version:
        raise ModelError(f"{name} has no graph or no IR version: it is truncated, or not an ONNX model.")
    if not proto.opset_import:
        raise ModelError(f"{name} names no opset: it is truncated, or older than IR version 3. Export it again.")
    opset = opsets(proto).get("", OLDEST_OPSET)
    if opset < OLDEST_OPSET and any(not standard(node.domain) for node in proto.graph.node):
        raise ModelError(
            f"{name} has opset {opset}, and the oldest that onnxruntime and the workbench support is {OLDEST_OPSET}. "
            "Raise it with onnx.version_converter."
        )


def _inline_attributes(graph: GraphProto, folder: DataFolder, initializers: bool) -> None:
    """Read in the external data of attributes and sparse tensors, and on request of initializers.

    Only the initializers of the main graph and its bodies stay on disk, because saving writes no others to a data file.
    """
    _inline(graph.initializer if initializers else (), folder)
    for sparse in graph.sparse_initializer:
        _inline([sparse.values, sparse.indices], folder)
    for node in graph.node:
        _inline_each(node.attribute, folder, initializers)


def _inline_each(attributes: Iterable[AttributeProto], folder: DataFolder, initializers: bool) -> None:
    for attribute in attributes:
        if attribute.type in (AttributeProto.TENSOR, AttributeProto.TENSORS, AttributeProto.UNDEFINED):
            _inline([attribute.t, *attribute.tensors], folder)
        elif attribute.type in (AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS):
            for sparse in (attribute.sparse_tensor, *attribute.sparse_tensors):
                _inline([sparse.values, sparse.indices], folder)
        elif attribute.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
            for body in (attribute.g, *attribute.graphs):
                _inline_attributes(body, folder, initializers)


def _inline(tensors: Iterable[TensorProto], folder: DataFolder) -> None:
    for tensor in tensors:
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(Tensor(tensor, folder).inline())
