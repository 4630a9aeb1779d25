"""Finds, maps and writes the data files that hold a model's tensors outside the model file."""

from __future__ import annotations

import mmap
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import BinaryIO

from onnx import TensorProto

from workbench.errors import ModelError

_PAGE, _SMALL_ALIGNMENT = 4096, 64
_CHUNK = 2**26


class DataFile:
    """A file of tensor data, as it was when the model was loaded."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = path.stat().st_size
        self.stamp = self._stamp()
        self._held: mmap.mmap | None = None

    def _stamp(self) -> tuple[int, ...]:
        try:
            status = self.path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns

    @property
    def unchanged(self) -> bool:
        return self._stamp() == self.stamp

    def hold(self) -> None:
        """Keep the data readable after its file is replaced or removed."""
        if self.size:
            self._held = self._map()

    def _map(self) -> mmap.mmap:
        # Mapped afresh for each read, since a model may have more data files than a process has descriptors.
        if self._held is not None:
            return self._held
        if not self.unchanged:
            raise ModelError(f"{self.path} has changed since the model was loaded. Load the model again.")
        with self.path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def read(self, offset: int, length: int) -> memoryview:
        return memoryview(self._map())[offset : offset + length] if length else memoryview(b"")


@dataclass(frozen=True)
class Extent:
    """The range of a data file that holds one tensor's bytes."""

    file: DataFile
    offset: int
    length: int

    def read(self) -> memoryview:
        return self.file.read(self.offset, self.length)


class DataFolder:
    """Finds a model's data files, in the folder of its path or of that path's link target, and nowhere else."""

    def __init__(self, model_path: Path | None) -> None:
        paths = [model_path.absolute().parent.resolve(), model_path.resolve().parent] if model_path else []
        self._folders = list(dict.fromkeys(paths))
        self.model_path = model_path and model_path.absolute()
        self.files: dict[str, DataFile] = {}
        self.extents: list[Extent] = []

    def locate(self, tensor: TensorProto, needed: int) -> Extent:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in self.files:
            self.files[location] = DataFile(self._find(tensor.name, location))
        file = self.files[location]
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or needed)
        except ValueError:
            raise ModelError(f"Tensor {tensor.name!r} has an offset or length that is not a number.") from None
        if offset < 0 or length < needed or offset + length > file.size:
            raise ModelError(
                f"The external data in {file.path} is too short: tensor {tensor.name!r} needs {needed} bytes, and is "
                f"given {length} at offset {offset} of {file.size}. Copy or download the file again."
            )
        self.extents.append(Extent(file, offset, needed))
        return self.extents[-1]

    def _find(self, name: str, location: str) -> Path:
        if not self._folders:
            raise ModelError(
                f"Tensor {name!r} keeps its data in the file {location!r}. Pass the model's path, so that the file "
                "can be found."
            )
        relative = PurePosixPath(location.replace("\\", "/"))
        outside = ModelError(
            f"Tensor {name!r} names external data outside the model's folder: {location!r}. "
            f"Put the file itself in {self._folders[0]}."
        )
        if relative.is_absolute() or PureWindowsPath(location).drive or "\0" in location:
            raise outside
        for folder in self._folders:
            path = (folder / relative).resolve()
            if not any(path.is_relative_to(allowed) for allowed in self._folders):
                raise outside
            if path.is_file():
                return path
        raise ModelError(f"The external data file {location!r} of tensor {name!r} is missing from {self._folders[0]}.")


def append(file: BinaryIO, data: bytes | memoryview) -> int:
    """Append a tensor's bytes to a data file, and return their offset.

    Data of a page or more is aligned to a page, so that it can be mapped.
    """
    view = memoryview(data)
    file.write(bytes(-file.tell() % (_PAGE if len(view) >= _PAGE else _SMALL_ALIGNMENT)))
    offset = file.tell()
    for start in range(0, len(view), _CHUNK):
        file.write(view[start : start + _CHUNK])
    return offset


def refer(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    """Make a tensor's proto refer to a range of a data file."""
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
