"""Runs programs in onnxruntime. This runs in the worker, so it imports neither onnx nor the graph."""

from __future__ import annotations

import copy
import mmap
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

#: Larger models are not kept compiled.
_CACHED_BYTES = 2**14


@dataclass(frozen=True)
class Mapped:
    """An array in a file. It is fed without being read into memory or sent through the pipe."""

    path: str
    offset: int
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Program:
    """A serialised model whose constants are inputs, and the data for those."""

    model: bytes
    constants: Mapping[str, Any] = field(default_factory=dict)
    #: Custom operator libraries to register.
    libraries: tuple[str, ...] = ()
    #: Why it cannot be run, if that is known beforehand and is not the model's fault.
    obstacle: str = ""

    def compiled(self) -> Compiled:
        return Compiled(self)


def options_at(level: str, libraries: tuple[str, ...]) -> Any:
    """Session options for one quiet thread, at the GraphOptimizationLevel of this name."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    for library in libraries:
        settings.register_custom_ops_library(library)
    return settings


def options(libraries: tuple[str, ...] = ()) -> Any:
    """Settings under which onnxruntime computes what the graph says: its optimizer has bugs of its own."""
    settings = options_at("ORT_DISABLE_ALL", libraries)
    settings.enable_cpu_mem_arena = settings.enable_mem_pattern = False
    settings.add_session_config_entry("session.disable_prepacking", "1")
    return settings


def register(libraries: tuple[str, ...]) -> None:
    """Raise if one of these is not a custom operator library."""
    options(libraries)


def _compile(model: bytes, libraries: tuple[str, ...]) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(model, options(libraries), ["CPUExecutionProvider"], enable_fallback=False)


_compile_cached = lru_cache(maxsize=512)(_compile)


def _arrays(constants: Mapping[str, Any]) -> dict[str, Any]:
    files: dict[str, mmap.mmap] = {}
    arrays = dict(constants)
    many = len({item.path for item in constants.values() if isinstance(item, Mapped)}) > 200
    for name, item in constants.items():
        if not isinstance(item, Mapped):
            continue
        count = int(np.prod(item.shape))
        if many:
            # Each mapping holds a descriptor, and a model may have a file for every tensor.
            arrays[name] = np.fromfile(item.path, item.dtype, count, offset=item.offset).reshape(item.shape)
            continue
        if item.path not in files:
            with Path(item.path).open("rb") as file:
                files[item.path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        arrays[name] = np.frombuffer(files[item.path], item.dtype, count, item.offset).reshape(item.shape)
    return arrays


def runner(session: Any) -> Callable[[Mapping[str, Any]], list[Any]]:
    """Return a function that runs an InferenceSession on those entries of a feed that it has inputs for."""
    inputs = {value.name for value in (*session.get_inputs(), *session.get_overridable_initializers())}
    passed_through = [index for index, value in enumerate(session.get_outputs()) if value.name in inputs]

    def run(feed: Mapping[str, Any]) -> list[Any]:
        results: list[Any] = session.run(None, {name: feed[name] for name in inputs if name in feed})
        for index in passed_through:
            # For an output that is an input, older releases return the feed's own memory without keeping it alive.
            results[index] = copy.deepcopy(results[index])
        return results

    return run


class Compiled:
    """A program that is ready to run on many feeds."""

    def __init__(self, program: Program) -> None:
        if program.obstacle:
            raise ValueError(program.obstacle)
        make = _compile_cached if len(program.model) <= _CACHED_BYTES else _compile
        self._run = runner(make(program.model, program.libraries))
        self.constants = _arrays(program.constants)

    def __call__(self, feed: Mapping[str, Any]) -> list[Any]:
        return self._run({**self.constants, **feed})


def run(program: Program, feed: Mapping[str, Any]) -> list[Any]:
    return Compiled(program)(feed)


def refusal(program: Program) -> str | None:
    """Return why onnxruntime does not load the program, or None if it does."""
    try:
        _compile(program.model, program.libraries)
    except Exception as error:
        return str(error)
    return None


def cause(error: BaseException) -> str:
    """onnxruntime's message without its error codes, source paths and C++ signatures."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    text = re.sub(
        r"\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])?|\w+) ", "", text
    )
    return " ".join(text.split())[:400]
