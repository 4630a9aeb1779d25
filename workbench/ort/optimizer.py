"""The calls that the worker makes to onnxruntime with its optimizer on: optimise a file, and read the log.

This code runs in the worker, so it imports neither onnx nor the graph.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from workbench.worker.execute import cause, options_at, runner

LEVELS = {"basic": "ORT_ENABLE_BASIC", "extended": "ORT_ENABLE_EXTENDED", "all": "ORT_ENABLE_ALL"}
CPU = "CPUExecutionProvider"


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


def kernels() -> set[str]:
    """The names of the operators that onnxruntime has kernels for."""
    from onnxruntime.capi import _pybind_state

    return {kernel.op_name for kernel in _pybind_state.get_all_opkernel_def()}


def float16_kernels() -> set[str]:
    """The names of the operators that have a CPU kernel for float16."""
    from onnxruntime.capi import _pybind_state

    on_cpu = (kernel for kernel in _pybind_state.get_all_opkernel_def() if kernel.provider == CPU)
    return {k.op_name for k in on_cpu if any("tensor(float16)" in types for types in k.type_constraints.values())}


def options_for(settings: Settings) -> Any:
    return options_at(LEVELS[settings.level], settings.libraries)


def open_session(model: str | bytes, settings: Settings, options: Any) -> Any:
    import onnxruntime

    session = onnxruntime.InferenceSession(
        model, options, [settings.provider], disabled_optimizers=set(settings.disabled), enable_fallback=False
    )
    # In spite of enable_fallback, a provider whose libraries do not load leaves a session on the CPU.
    if settings.provider not in session.get_providers():
        raise RuntimeError(f"onnxruntime left out {settings.provider}")
    return session


def provider_failure(model: bytes, settings: Settings) -> str:
    """Return why the provider does not load with this trivial model, or "" if it does."""
    import onnxruntime

    lines: list[str] = []
    with _capturing_log(lines):
        # The provider's library is loaded before there is a session, so its error goes to the default logger.
        onnxruntime.set_default_logger_severity(2)
        try:
            open_session(model, settings, options_for(settings))
            return ""
        except Exception as error:
            failure = cause(error)
        finally:
            onnxruntime.set_default_logger_severity(4)
    logged = (re.search(r"\[[EW]:onnxruntime[^\]]*\] (.+)", line) for line in lines)
    return next((cause(RuntimeError(match[1])) for match in logged if match), failure)


@dataclass(frozen=True)
class Optimized:
    """A model file, to be run as onnxruntime's optimizer leaves it."""

    path: str
    settings: Settings

    def compiled(self) -> Callable[[Mapping[str, Any]], list[Any]]:
        return runner(open_session(self.path, self.settings, options_for(self.settings)))


@contextmanager
def _capturing_log(lines: list[str]) -> Iterator[None]:
    """Capture onnxruntime's log, which it writes from C++ straight to file descriptor 2."""
    kept = os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept, 2)
            os.close(kept)
        file.seek(0)
        lines += log_lines(file.read())


def log_lines(log: bytes) -> list[str]:
    """Decode the log, without its colours. On Windows it goes through a wide stream, which adds NUL bytes."""
    return re.sub(r"\x1b\[[\d;]*m", "", log.replace(b"\0", b"").decode(errors="replace")).splitlines()


def optimize(path: str, settings: Settings, result: str) -> tuple[list[tuple[str, bool]], str]:
    """Write the optimised model.

    Return each transformer that ran with whether it changed anything, and the error message if it failed.
    """
    options = options_for(settings)
    options.optimized_model_filepath, options.log_severity_level = result, 1
    options.add_session_config_entry("session.disable_prepacking", "1")
    lines: list[str] = []
    failure = ""
    with _capturing_log(lines):
        try:
            open_session(path, settings, options)
        except Exception as error:
            failure = cause(error)
    found = (re.search(r"GraphTransformer (\S+) modified: (\d)", line) for line in lines)
    return [(match[1], match[2] != "0") for match in found if match], failure
