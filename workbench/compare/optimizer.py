"""Drives onnxruntime with its own optimizer on. This is the child's code, so it imports neither onnx nor the graph."""

from __future__ import annotations

import os
import re
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

LEVELS = {"basic": "ORT_ENABLE_BASIC", "extended": "ORT_ENABLE_EXTENDED", "all": "ORT_ENABLE_ALL"}
CPU = "CPUExecutionProvider"

_TIMING_SECONDS = 1.5
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 300


@dataclass(frozen=True)
class Settings:
    level: str = "all"
    provider: str = CPU
    #: Transformers to turn off. onnxruntime ignores names that it does not know.
    disabled: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()


def installed() -> tuple[str, list[str]]:
    """onnxruntime's version and providers."""
    import onnxruntime

    return onnxruntime.__version__, onnxruntime.get_available_providers()


def _options(settings: Settings) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, LEVELS[settings.level])
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    for library in settings.libraries:
        options.register_custom_ops_library(library)
    return options


def _session(path: str, settings: Settings, options: Any) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(
        path, options, [settings.provider], disabled_optimizers=set(settings.disabled), enable_fallback=False
    )


@contextmanager
def _listening(lines: list[str]) -> Iterator[None]:
    """onnxruntime logs from C++, straight to descriptor 2."""
    kept = os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept, 2)
            os.close(kept)
        file.seek(0)
        lines += file.read().decode(errors="replace").splitlines()


def optimize(path: str, settings: Settings, result: str) -> list[tuple[str, bool]]:
    """Write the optimised model. Gives each transformer that ran, in order, and whether it changed anything."""
    options = _options(settings)
    options.optimized_model_filepath, options.log_severity_level = result, 1
    options.add_session_config_entry("session.disable_prepacking", "1")
    lines: list[str] = []
    with _listening(lines):
        _session(path, settings, options)
    found = (re.search(r"GraphTransformer (\S+) modified: (\d)", line) for line in lines)
    return [(match[1], match[2] != "0") for match in found if match]


def race(paths: Sequence[str], settings: Settings, feed: Mapping[str, Any]) -> list[float]:
    """Each model's median seconds a run. They take turns, so that a busy machine slows all alike."""
    sessions = [_session(path, settings, _options(settings)) for path in paths]
    feeds = []
    for session in sessions:
        names = {value.name for value in (*session.get_inputs(), *session.get_overridable_initializers())}
        feeds.append({name: data for name, data in feed.items() if name in names})
        session.run(None, feeds[-1])
    times: list[list[float]] = [[] for _ in sessions]
    end = time.monotonic() + _TIMING_SECONDS
    while len(times[0]) < _FEWEST_ROUNDS or (time.monotonic() < end and len(times[0]) < _MOST_ROUNDS):
        turns = list(zip(sessions, feeds, times))
        for session, own, taken in turns[:: -1 if len(times[0]) % 2 else 1]:
            start = time.perf_counter()
            session.run(None, own)
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]
