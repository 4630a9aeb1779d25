"""Holds the data of constants, which is read on demand, shared between states of a model, and never edited."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable
from functools import cache, cached_property
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from workbench.errors import ModelError
from workbench.graph.data.dtypes import NATIVE, Array, element_type, numpy_type
from workbench.graph.data.external import DataFolder, Extent

#: Up to this many elements a tensor is kept decoded. A larger one is a weight.
SMALL = 64
_LAST_ELEMENT = max(TensorProto.DataType.values())


def all_equal(data: Array | None, number: Any) -> bool:
    """Return True if every element is this number, with the same sign if it is a zero."""
    return data is not None and bool((data == number).all() and (np.signbit(data) == np.signbit(number)).all())


@cache
def _bits(element: int) -> int:
    name = TensorProto.DataType.Name(element)
    packed = next((bits for bits in (2, 4, 6) if name.endswith(f"INT{bits}") or f"FLOAT{bits}E" in name), 0)
    return packed or numpy_type(element).itemsize * 8


class Tensor:
    """One tensor, held as the proto that it was loaded from, as an extent of a data file, or as an array."""

    def __init__(self, source: TensorProto | Array, folder: DataFolder | None = None) -> None:
        self.proto: TensorProto | None = None
        self.extent: Extent | None = None
        self._array: Array | None = None
        self.element: int
        self.shape: tuple[int, ...]
        if isinstance(source, TensorProto):
            self.proto, self.element, self.shape = source, source.data_type, tuple(source.dims)
            if not 0 < self.element <= _LAST_ELEMENT or min(self.shape, default=0) < 0:
                raise ModelError(f"Tensor {source.name!r} has no valid element type and shape.")
        else:
            self._array = np.array(source, order="C")
            self._array.flags.writeable = False
            self.element, self.shape = element_type(source.dtype), source.shape
        self.size = math.prod(self.shape)
        if self.proto is not None and self.proto.data_location == TensorProto.EXTERNAL:
            self.extent = (folder or DataFolder(None)).locate(self.proto, self.nbytes)

    @property
    def nbytes(self) -> int:
        return (self.size * _bits(self.element) + 7) // 8

    @property
    def array(self) -> Array:
        """The data, read-only."""
        if self._array is not None:
            return self._array
        assert self.proto is not None
        try:
            if self.element in NATIVE and (self.extent or self.proto.HasField("raw_data")):
                array = np.frombuffer(self.data(), numpy_type(self.element)).reshape(self.shape)
            else:
                array = numpy_helper.to_array(self.inline() if self.extent else self.proto)
        except ValueError as error:
            raise ModelError(f"The data of tensor {self.proto.name!r} does not fit its shape: {error}.") from None
        if self.size <= SMALL:
            array = self._array = array.copy()
        array.flags.writeable = False
        return array

    def data(self) -> bytes | memoryview:
        """Return the bytes in ONNX's layout. For strings, return bytes that differ whenever the strings do."""
        if self.extent:
            return self.extent.read()
        if self.proto is not None and self.proto.HasField("raw_data"):
            return self.proto.raw_data
        if self.element == TensorProto.STRING:
            return repr(self.array.tolist()).encode()
        return self.array.tobytes() if self.element in NATIVE else numpy_helper.from_array(self.array).raw_data

    def checked_data(self) -> bytes | memoryview:
        """The bytes of a numeric tensor, which must be as many as its shape says."""
        data = self.data()
        if len(data) != self.nbytes:
            name = self.proto.name if self.proto else ""
            raise ModelError(f"Tensor {name!r} has {len(data)} bytes of data, and its shape needs {self.nbytes}.")
        return data

    def inline(self) -> TensorProto:
        """A proto that holds the data itself. It may be shared: copy it before changing it."""
        if self.proto is None:
            return numpy_helper.from_array(self.array)
        if self.extent is None:
            return self.proto
        proto = TensorProto()
        proto.CopyFrom(self.proto)
        proto.ClearField("external_data")
        proto.ClearField("data_location")
        proto.raw_data = bytes(self.extent.read())
        return proto

    @cached_property
    def sketch(self) -> Hashable:
        """A cheap key that is equal for equal tensors. It does not read the data of a weight."""
        return self.element, self.shape, bytes(self.data()) if self.size <= SMALL else None

    @cached_property
    def ends(self) -> tuple[bytes, bytes]:
        """The first and the last bytes of the data, which tell most weights apart without hashing them."""
        data = self.data()
        return bytes(data[:SMALL]), bytes(data[-SMALL:])

    @cached_property
    def fill(self) -> Array | None:
        """The number that every element equals, also in the sign of a zero, as an array of rank 0; or None."""
        data = self.array
        uniform = data.size and data.flat[0] == data.flat[-1] and all_equal(data, data.flat[0])
        return np.array(data.flat[0]) if uniform else None

    @cached_property
    def identity(self) -> Hashable:
        """A key that is equal exactly for tensors of the same dtype, shape and bits."""
        return self.sketch if self.size <= SMALL else (self.sketch, hashlib.sha256(self.data()).digest())
