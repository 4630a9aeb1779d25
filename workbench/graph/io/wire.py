"""Serialises a model in binary form piece by piece, so that its weights are never gathered into a second model.

In protobuf's format a message is its fields one after another. A field that holds a message is a tag, a length, and
that message's bytes.
"""

from __future__ import annotations

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import GraphProto, ModelProto, TensorProto

from workbench.errors import WorkbenchError
from workbench.graph.data.tensors import Tensor
from workbench.graph.model import Model
from workbench.graph.to_proto import copy_except, stored_tensors, write_model

_MAX_BYTES = 2**31 - 1
_LENGTH_FOLLOWS = 2
#: From this many elements on, copying a tensor takes longer than taking its proto apart.
_LARGE = 2**14


def pieces(model: Model) -> list[bytes]:
    """Return pieces that together are the bytes of `write_model(model)`."""
    proto = write_model(model, with_initializers=False)
    tensors = [_initializer(tensor, value.name) for value, tensor in stored_tensors(model.main)]
    graph = _with_field(proto.graph, GraphProto.INITIALIZER_FIELD_NUMBER, tensors)
    whole = _with_field(proto, ModelProto.GRAPH_FIELD_NUMBER, [graph])
    if sum(map(len, whole)) > _MAX_BYTES:
        raise WorkbenchError("The model's nodes and inline data exceed 2 GB, which is the most that a file can hold.")
    return whole


def _initializer(tensor: Tensor, name: str) -> list[bytes]:
    proto, copy = tensor.inline(), TensorProto()
    if tensor.size > _LARGE and proto.HasField("raw_data") and not len(UnknownFieldSet(proto)):
        # Reading the data copies it once, and serialising it twice.
        copy_except(proto, copy, "raw_data")
        copy.name = name
        return _with_field(copy, TensorProto.RAW_DATA_FIELD_NUMBER, [[proto.raw_data]])
    copy.CopyFrom(proto)
    copy.name = name
    return [copy.SerializeToString()]


def _with_field(message: Message, number: int, values: list[list[bytes]]) -> list[bytes]:
    """Serialise a message with these values for one of its fields. It loses that field and the later ones."""
    later = type(message)()
    copy_except(message, later, *(field.name for field in message.DESCRIPTOR.fields if field.number <= number))
    for field in message.DESCRIPTOR.fields:
        if field.number >= number:
            message.ClearField(field.name)
    found = [message.SerializeToString()]
    for value in values:
        found += [_varint(number << 3 | _LENGTH_FOLLOWS) + _varint(sum(map(len, value))), *value]
    return [*found, later.SerializeToString()]


def _varint(number: int) -> bytes:
    """Seven bits to a byte, lowest first. The top bit says that another byte follows."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
